//! The Elasticsearch HTTP API.
//!
//! [`server`] takes connections, and [`exchange`] sees each request through: [`access`] says who has
//! sent it and whether they may, and [`routes`] picks its handler. A handler reads the [`params`]
//! that it knows, refuses any others, and only then acts. Whatever goes wrong becomes an
//! [`error::ApiError`].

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
pub(crate) use wire::params::{closest_match, parse_duration};

/// Serves until `stop` ends. Then it finishes the open requests, and stops the tasks that remain.
pub async fn serve(listener: Box<dyn Listener>, api: Api, stop: impl Future<Output = ()>) {
    server::serve(listener, api.clone(), stop).await;
    api.tasks.stop_all().await;
}
