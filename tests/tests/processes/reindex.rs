//! `_reindex`.
