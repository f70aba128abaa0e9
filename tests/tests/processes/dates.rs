//! Dates and words, as mappings, queries and scripts read them.
