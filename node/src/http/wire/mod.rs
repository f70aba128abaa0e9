//! The formats of requests and responses. This is the lowest layer, and makes no cluster calls.
//!
//! | file | job |
//! | --- | --- |
//! | `request` | A request as a handler receives it. |
//! | `resource` | Parses a URL path into the resource that it names. |
//! | `unsupported` | Recognises the Elasticsearch routes that Pawl does not serve. |
//! | `params` | Parses named parameters, and rejects unknown ones. |
//! | `names` | Validates index names and the lengths of ids. |
//! | `json` | Validates, filters and formats JSON without building a tree. |
//! | `response` | Responses, and a streaming JSON writer. |
//! | `output_format` | `pretty` and `filter_path`. |
//! | `error` | Errors in Elasticsearch's format, and the status of each cluster failure. |
//! | `admin` | Helpers for requests that change metadata. |
//! | `workers` | Moves expensive parsing and rendering to other threads. |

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
