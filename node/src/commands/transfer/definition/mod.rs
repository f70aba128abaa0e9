//! Translates a source index's definition into one that Pawl accepts, and reports what is lost.
//!
//! Pawl's own mapping and settings code decides what is supported. This module keeps no list of
//! supported features that could fall out of date.
//!
//! [`settings`] and [`mapping`] translate the two halves of a definition, and [`analysis`] finds the
//! analyzers that are lost. [`inferred`] preserves
//! the inferred fields of a Pawl source, and [`tree`] has helpers for the JSON of a mapping.

pub(crate) mod analysis;
pub(crate) mod inferred;
pub(crate) mod mapping;
pub(crate) mod settings;
pub(crate) mod tree;

pub(crate) use settings::is_under;
