//! The Elasticsearch HTTP API.
//!
//! [`server`] takes connections, and [`exchange`] sees each request through: [`access`] says who has
//! sent it and whether they may, and [`routes`] picks its handler. A handler reads the [`params`]
//! that it knows, refuses any others, and only then acts. Whatever goes wrong becomes an
//! [`error::ApiError`].

mod access;
mod accounts;
mod aliases;
mod backup;
mod body;
mod by_query;
mod cat;
mod concerns;
mod document;
mod error;
mod exchange;
mod health;
mod import;
mod indices;
mod json;
mod locks;
mod mapping;
mod metrics;
mod nodes;
mod origin;
mod overview;
mod params;
mod patience;
mod reply;
mod request;
mod resource;
mod routes;
mod scripts;
mod search;
mod selection;
mod server;
mod settings;
mod style;
mod tasks;
mod ui;
mod unsupported;
pub(crate) mod validate;
mod workers;

use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use pawl_cluster::Client;
use pawl_cluster::host::Listener;
use pawl_cluster::limits::CONNECTIONS;
use pawl_cluster::timing::IDLE_TIMEOUT;
use pawl_proto::{Accounts, Level};

pub(crate) use access::{check_password, hash_password};
#[cfg(feature = "fuzzing")]
pub use document::fuzz_bulk;
pub(crate) use params::{nearest, parse_duration};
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
    /// Whether it takes no request without credentials, even before the cluster has a user.
    pub is_closed: bool,
    /// Whether `pawl dev` reads its standard output, for nodes to kill and to start.
    pub is_dev: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            scripts: None,
            is_local: false,
            idle_timeout: IDLE_TIMEOUT,
            connections: CONNECTIONS,
            is_closed: false,
            is_dev: false,
        }
    }
}

/// What the handlers work with. Each request has its own, which acts for the caller.
#[derive(Clone)]
pub struct Api {
    client: Client,
    caller: access::Caller,
    /// The accounts that the caller's credentials were checked against.
    accounts: Arc<Accounts>,
    /// What the request needs on each index that it names. One about the cluster sees all names.
    index_level: Option<Level>,
    shared: Arc<Shared>,
}

/// What all requests on a node share.
#[doc(hidden)]
pub struct Shared {
    settings: Settings,
    workers: workers::Workers,
    seats: locks::Seats,
    passwords: access::Passwords,
    traffic: metrics::Traffic,
    tasks: tasks::LocalTasks,
}

impl Api {
    /// The API of the node that `client` belongs to.
    pub fn new(client: Client, settings: Settings) -> Self {
        let shared = Shared {
            seats: locks::Seats::among(settings.connections),
            settings,
            workers: workers::Workers::new(client.workers()),
            passwords: access::Passwords::new(client.workers()),
            traffic: Default::default(),
            tasks: Default::default(),
        };
        Self {
            client,
            caller: access::Caller::Anyone,
            accounts: Arc::default(),
            index_level: None,
            shared: shared.into(),
        }
    }
}

/// Serves until `stop` ends. Then it finishes the open requests, and stops the tasks that remain.
pub async fn serve(listener: Box<dyn Listener>, api: Api, stop: impl Future<Output = ()>) {
    server::serve(listener, api.clone(), stop).await;
    api.tasks.stop_all().await;
}

impl Deref for Api {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.shared
    }
}
