//! What handlers share.

mod http_metrics;
mod local_tasks;
mod waiter_slots;

use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use pawl_cluster::Client;
use pawl_cluster::limits::MAX_CONNECTIONS;
use pawl_cluster::timing::IDLE_TIMEOUT;
use pawl_proto::{Accounts, Level};

pub(crate) use http_metrics::{RouteLabel, VALID_NAMES};
pub(crate) use local_tasks::too_many_tasks;

use super::auth;
use super::wire::workers;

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
    pub(crate) client: Client,
    pub(crate) caller: auth::Caller,
    /// The accounts that the caller's credentials were checked against.
    pub(crate) accounts: Arc<Accounts>,
    /// What the request needs on each index that it names. One about the cluster sees all names.
    pub(crate) index_level: Option<Level>,
    pub(crate) shared: Arc<SharedState>,
}

/// What all requests on a node share.
#[doc(hidden)]
pub struct SharedState {
    pub(crate) settings: HttpSettings,
    pub(crate) workers: workers::WorkerPool,
    pub(crate) waiter_slots: waiter_slots::WaiterSlots,
    pub(crate) passwords: auth::PasswordHasher,
    pub(crate) http_metrics: http_metrics::HttpMetrics,
    pub(crate) tasks: local_tasks::LocalTasks,
}

impl Api {
    /// The API of the node that `client` belongs to.
    pub fn new(client: Client, settings: HttpSettings) -> Self {
        let shared = SharedState {
            waiter_slots: waiter_slots::WaiterSlots::for_connections(settings.max_connections),
            settings,
            workers: workers::WorkerPool::new(client.workers()),
            passwords: auth::PasswordHasher::new(client.workers()),
            http_metrics: Default::default(),
            tasks: Default::default(),
        };
        Self {
            client,
            caller: auth::Caller::Anyone,
            accounts: Arc::default(),
            index_level: None,
            shared: shared.into(),
        }
    }
}

impl Deref for Api {
    type Target = SharedState;

    fn deref(&self) -> &SharedState {
        &self.shared
    }
}
