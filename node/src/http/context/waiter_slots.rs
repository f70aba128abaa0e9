//! Limits how many connections may wait for locks or changes at once.

use hyper::StatusCode;
use pawl_cluster::limits::MAX_WAITING_CONNECTIONS_PERCENT;
use tokio::sync::Semaphore;

use crate::http::wire::error::ApiError;

/// One permit for each connection that may wait for a lock or a change. If waiters could occupy
/// every connection, a lock's holder could not connect to release it.
#[derive(Debug)]
pub(crate) struct WaiterSlots {
    pub free: Semaphore,
    limit: usize,
}

impl WaiterSlots {
    pub fn for_connections(connections: usize) -> Self {
        let limit = connections * MAX_WAITING_CONNECTIONS_PERCENT / 100;
        Self { free: Semaphore::new(limit), limit }
    }

    pub fn limit_error(&self) -> ApiError {
        ApiError::new(
            StatusCode::TOO_MANY_REQUESTS,
            "es_rejected_execution_exception",
            format!(
                "this node has reached its limit of {} requests that wait for locks or changes",
                self.limit
            ),
        )
    }
}
