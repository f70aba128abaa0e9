//! Pawl.
