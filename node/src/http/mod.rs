//! The Elasticsearch HTTP API.
//!
//! [`server`] takes connections, and [`routes`] picks the handler for a request. A handler reads
//! the [`params`] that it knows, refuses any others, and only then acts. Whatever goes wrong
//! becomes an [`error::ApiError`].

mod aliases;
mod body;
mod by_query;
mod cat;
mod document;
mod error;
mod health;
mod indices;
mod json;
mod locks;
mod mapping;
mod nodes;
mod origin;
mod params;
mod patience;
mod reply;
mod request;
mod routes;
mod scripts;
mod search;
mod selection;
mod server;
mod settings;
mod style;
mod workers;

use std::path::PathBuf;
use std::time::Duration;

use pawl_cluster::Client;
use pawl_cluster::limits::CONNECTIONS;
use pawl_cluster::timing::IDLE_TIMEOUT;

#[cfg(feature = "fuzzing")]
pub use document::fuzz_bulk;
pub(crate) use params::parse_duration;
pub use server::serve;
pub(crate) use settings::check_setting;

/// How a node serves its clients.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The folder of file scripts.
    pub scripts: Option<PathBuf>,
    /// Whether the node listens only on loopback, so that a request for any other host has come
    /// through a web page.
    pub is_local: bool,
    /// How long a connection may be silent, between requests or within one.
    pub idle_timeout: Duration,
    /// How many connections may be open.
    pub connections: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            scripts: None,
            is_local: false,
            idle_timeout: IDLE_TIMEOUT,
            connections: CONNECTIONS,
        }
    }
}

/// What the handlers work with.
pub struct Api {
    client: Client,
    settings: Settings,
    workers: workers::Workers,
    seats: locks::Seats,
}

impl Api {
    /// The API of the node that `client` belongs to.
    pub fn new(client: Client, settings: Settings) -> Self {
        let seats = locks::Seats::among(settings.connections);
        Self { client, settings, workers: Default::default(), seats }
    }
}
