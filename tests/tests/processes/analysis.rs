//! Custom analyzers and normalizers, and `_analyze`.
