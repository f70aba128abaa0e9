//! Requests and responses.

pub(crate) mod admin;
pub(crate) mod error;
pub(crate) mod json;
pub(crate) mod names;
pub(crate) mod output_format;
pub(crate) mod params;
pub(crate) mod request;
pub(crate) mod resource;
pub(crate) mod response;
pub(crate) mod unsupported;
pub(crate) mod workers;
