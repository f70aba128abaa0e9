//! The Elasticsearch-compatible HTTP API.
//!
//! This module translates between HTTP and the cluster [`Client`](pawl_cluster::Client). It parses
//! and validates requests, checks privileges, and renders responses and errors as Elasticsearch
//! would. Replication, retries and failover all happen behind the client.
//!
//! Two API styles are served side by side. A *typed* request names a document type, as in
//! Elasticsearch 2 (`PUT /stock/item/1`). A *typeless* request does not (`PUT /stock/_doc/1`). The
//! style selects the accepted parameters and the format of the response. Both styles operate on the
//! same data.
//!
//! # Layers
//!
//! Each module imports only from those below it in this table. A test enforces that order.
//!
//! | module | job |
//! | --- | --- |
//! | `server` | Accepts connections, reads requests within limits, and writes responses. |
//! | `router` | Selects the handler for a resource and a method. |
//! | `validate` | Offers the API's checks to `pawl import`. No request passes through it. |
//! | `api` | The handlers, one directory for each family of endpoints. |
//! | `resolve` | Expands index names, aliases and wildcards to indices. |
//! | `authorize` | Decides whether the caller may do what the request asks. |
//! | `context` | [`Api`], the state that every handler receives. |
//! | `auth` | Verifies passwords and API keys, and lists the privilege of each route. |
//! | `wire` | The formats: paths, parameters, JSON, responses and errors. |
//!
//! # The life of a request
//!
//! Suppose that a client sends `POST /logs-*/_search?size=5` with a query in the body.
//!
//! 1. `server` accepts the connection and checks the request head. It rejects a request that a
//!    browser has sent on behalf of another site.
//! 2. `wire` parses the query string into `Params`, and the path into a `Resource`: here, a search
//!    of `logs-*`.
//! 3. `authorize` has `auth` verify the credentials, and checks that the caller has `read` on at
//!    least one index. It returns an [`Api`] (see `context`) whose cluster client carries the
//!    caller's privileges.
//! 4. Only now does `server` read and decompress the body. It charges the bytes to the request's
//!    memory reservation as they arrive.
//! 5. `router` calls the handler in `api::search`. The handler takes each parameter that it knows
//!    out of `Params`, and rejects the request if any remain.
//! 6. `resolve` expands `logs-*` to indices. It asks `authorize` about each one, and omits those
//!    that the caller may not read.
//! 7. The handler runs the search through the cluster client, and renders the hits as a `wire`
//!    response. If any step has failed, its `ApiError` becomes the response instead.
//! 8. `server` applies `pretty` and `filter_path`, records the request's metrics, and writes the
//!    response. The memory reservation is released once the response has been sent.
//!
//! # Rules that every handler follows
//!
//! | rule | without it |
//! | --- | --- |
//! | Parse all parameters and reject unknown ones before acting. | A misspelt `if_seq_no` turns a conditional write into an unconditional one. |
//! | Return 429 or 503 only if the request was certainly not applied. An unknown outcome is 500. | Elasticsearch's clients retry automatically, and a write is applied twice. |
//! | Charge large allocations to the request's memory reservation. | Many large requests together exhaust the node's memory. |
//! | Run long computations on the worker pool, or yield between small ones. | One large request delays heartbeats and every other client. |
//! | Keep documents as bytes, and never parse them into a tree. | A document takes many times its size in memory, and its numbers are reformatted. |

mod api;
mod auth;
mod authorize;
mod context;
mod resolve;
mod router;
mod server;
pub(crate) mod validate;
mod wire;

use pawl_cluster::host::Listener;

#[cfg(feature = "fuzzing")]
pub use api::document::fuzz_bulk;
pub(crate) use api::indices::check_setting;
pub(crate) use auth::{check_password, hash_password};
pub use context::{Api, HttpSettings};
pub(crate) use wire::params::{closest_match, parse_bytes, parse_duration};

/// Serves the API until `stop` completes. Then finishes the requests in progress, and stops any
/// tasks that are still running.
pub async fn serve(listener: Box<dyn Listener>, api: Api, stop: impl Future<Output = ()>) {
    server::serve(listener, api.clone(), stop).await;
    api.tasks.stop_all().await;
}
