//! The Elasticsearch HTTP API.
//!
//! [`routes`] picks the handler for a request. A handler reads the [`params`] that it knows,
//! refuses any others, and only then acts. Whatever goes wrong becomes an [`error::ApiError`].

mod cat;
mod document;
mod error;
mod health;
mod indices;
mod json;
mod nodes;
mod params;
mod reply;
mod request;
mod routes;
mod scripts;
mod server;
mod settings;

use std::path::PathBuf;

use pawl_cluster::Client;

pub(crate) use params::parse_duration;
pub use server::serve;

/// What the handlers work with.
pub struct Api {
    client: Client,
    scripts: Option<PathBuf>,
    is_local: bool,
}

impl Api {
    /// `scripts` is the folder of file scripts. `is_local` says that the node listens only on
    /// loopback, so that a request for any other host has come through a web page.
    pub fn new(client: Client, scripts: Option<PathBuf>, is_local: bool) -> Self {
        Self { client, scripts, is_local }
    }
}
