//! The handlers.

pub(crate) mod backup;
pub(crate) mod by_query;
pub(crate) mod cluster;
pub(crate) mod document;
pub(crate) mod indices;
pub(crate) mod locks;
pub(crate) mod scripts;
pub(crate) mod search;
pub(crate) mod security;
pub(crate) mod tasks;
