//! Nested fields, full-text queries and the options that shape hits.
