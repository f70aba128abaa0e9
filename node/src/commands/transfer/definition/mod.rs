//! Turns the definition of an index elsewhere into one that Pawl accepts, and says what is lost.
//!
//! What Pawl supports is decided by its own mapping and settings code, never by a list here.

pub(crate) mod inferred;
pub(crate) mod mapping;
pub(crate) mod settings;
pub(crate) mod tree;

pub(crate) use settings::is_under;
