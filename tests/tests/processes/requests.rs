//! Parameters and query options: each is honoured or refused by name.
