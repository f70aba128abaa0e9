//! Turns the definition of an index elsewhere into one that Pawl accepts, and says what is lost.
//!
//! What Pawl supports is decided by its own mapping and settings code, never by a list here.

pub(super) mod inferred;
pub(super) mod mapping;
pub(super) mod settings;
pub(super) mod tree;
