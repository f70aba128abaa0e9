//! Field types, mapping options and index settings.
