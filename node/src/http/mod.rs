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
mod deadline;
mod document;
mod error;
mod exchange;
mod health;
mod health_reasons;
mod import;
mod index_resolver;
mod indices;
mod json;
mod locks;
mod mapping;
mod metrics;
mod nodes;
mod origin;
mod output_format;
mod overview;
mod params;
mod request;
mod resource;
mod response;
mod routes;
mod scripts;
mod search;
mod server;
mod settings;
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
use pawl_cluster::limits::MAX_CONNECTIONS;
use pawl_cluster::timing::IDLE_TIMEOUT;
use pawl_proto::{Accounts, Level};

pub(crate) use access::{check_password, hash_password};
#[cfg(feature = "fuzzing")]
pub use document::fuzz_bulk;
pub(crate) use params::{closest_match, parse_duration};
pub(crate) use settings::check_setting;

/// How a node serves its clients.
#[derive(Clone, Debug)]
pub struct HttpSettings {
    /// The folder of file scripts.
    pub scripts_dir: Option<PathBuf>,
    /// Whether the node listens only on loopback, so that a request for any other host has come
    /// through a web page.
    pub is_loopback: bool,
    /// How long a connection may be silent, between requests or within one.
    pub idle_timeout: Duration,
    /// How many connections may be open.
    pub max_connections: usize,
    /// Whether it takes no request without credentials, even before the cluster has a user.
    pub requires_auth: bool,
    /// Whether `pawl dev` reads its standard output, for nodes to kill and to start.
    pub is_dev: bool,
}

impl Default for HttpSettings {
    fn default() -> Self {
        Self {
            scripts_dir: None,
            is_loopback: false,
            idle_timeout: IDLE_TIMEOUT,
            max_connections: MAX_CONNECTIONS,
            requires_auth: false,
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
    shared: Arc<SharedState>,
}

/// What all requests on a node share.
#[doc(hidden)]
pub struct SharedState {
    settings: HttpSettings,
    workers: workers::WorkerPool,
    waiter_slots: locks::WaiterSlots,
    passwords: access::PasswordHasher,
    http_metrics: metrics::HttpMetrics,
    tasks: tasks::LocalTasks,
}

impl Api {
    /// The API of the node that `client` belongs to.
    pub fn new(client: Client, settings: HttpSettings) -> Self {
        let shared = SharedState {
            waiter_slots: locks::WaiterSlots::for_connections(settings.max_connections),
            settings,
            workers: workers::WorkerPool::new(client.workers()),
            passwords: access::PasswordHasher::new(client.workers()),
            http_metrics: Default::default(),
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
    type Target = SharedState;

    fn deref(&self) -> &SharedState {
        &self.shared
    }
}
