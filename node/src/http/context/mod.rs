//! The context that every handler receives.
//!
//! [`Api`] has two parts. The caller's identity, and a cluster client that acts with the caller's
//! privileges, belong to one request. [`SharedState`] belongs to the node, and holds the settings,
//! the worker pool, the password cache, and these:
//!
//! - `http_metrics`: request counts and durations.
//! - `local_tasks`: the limits on running tasks, and their shutdown signal.
//! - `waiter_slots`: the limit on requests that wait for locks.

mod http_metrics;
mod local_tasks;
mod waiter_slots;

use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hyper::http::request::Parts;
use pawl_cluster::Client;

use pawl_cluster::timing::IDLE_TIMEOUT;
use pawl_proto::{Accounts, Level};

pub(crate) use http_metrics::{RouteLabel, VALID_NAMES};
pub(crate) use local_tasks::too_many_tasks;

use super::auth;
use super::wire::{request, workers};

/// The configuration of the HTTP server.
#[derive(Clone, Debug)]
pub struct HttpSettings {
    /// The directory that holds file scripts.
    pub scripts_dir: Option<PathBuf>,
    /// Whether the node listens only on loopback. A request for any other host name is then assumed
    /// to come from a web page, through DNS rebinding.
    pub is_loopback: bool,
    /// How long a connection may be idle, between requests or in the middle of one.
    pub idle_timeout: Duration,

    /// Whether every request needs credentials, even before the cluster has a user.
    pub requires_auth: bool,
    /// Whether the node runs under `pawl dev`, which reads commands to kill and start nodes from
    /// this node's standard output.
    pub is_dev: bool,
    /// The version of Elasticsearch to report to every client, as major, minor and patch numbers.
    pub reported_version: Option<[u32; 3]>,
    /// The origins of the web pages that may send requests, such as `https://app.example.com`.
    pub allowed_origins: Vec<String>,
}

impl Default for HttpSettings {
    fn default() -> Self {
        Self {
            scripts_dir: None,
            is_loopback: false,
            idle_timeout: IDLE_TIMEOUT,

            requires_auth: false,
            is_dev: false,
            reported_version: None,
            allowed_origins: Vec::new(),
        }
    }
}

/// A handler's access to the node and the cluster. Each request gets its own, which acts on behalf
/// of the caller.
#[derive(Clone)]
pub struct Api {
    pub(crate) client: Client,
    pub(crate) caller: auth::Caller,
    /// The accounts that the caller's credentials were checked against.
    pub(crate) accounts: Arc<Accounts>,
    /// The privilege that the request requires on each index that it names. `None` for other
    /// requests, such as cluster monitoring, which may see the names of all indices.
    pub(crate) index_level: Option<Level>,
    pub(crate) shared: Arc<SharedState>,
}

/// The state that all requests on a node share.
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
    /// Creates the API for the node that `client` belongs to.
    pub fn new(client: Client, settings: HttpSettings) -> Self {
        let shared = SharedState {
            waiter_slots: waiter_slots::WaiterSlots::for_connections(client.sizes().connections),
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

    /// The version of Elasticsearch to report in response to a request. Some programs accept only
    /// their own major version, so by default a client of version 9 is told that one.
    pub(crate) fn reported_version(&self, head: &Parts) -> String {
        let [major, minor, patch] =
            self.settings.reported_version.unwrap_or_else(
                || match request::requested_major_version(head) {
                    Some(9) => [9, 0, 0],
                    _ => [8, 15, 0],
                },
            );
        format!("{major}.{minor}.{patch}")
    }
}

impl Deref for Api {
    type Target = SharedState;

    fn deref(&self) -> &SharedState {
        &self.shared
    }
}
