//! A blocking client for a cluster, with retries and failover between its nodes.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use serde_json::Value;
use tokio::runtime::{self, Runtime};

use super::{BinaryResponse, Connection, Endpoint, Response, escape_segment};

/// The delays before successive retries of a request, about 31 s in total.
pub const RETRY_DELAYS: [Duration; 6] = {
    let second = Duration::from_secs;
    [Duration::from_millis(100), second(1), second(2), second(4), second(8), second(16)]
};

/// A client that any number of threads can share. It sends every request to the same node until
/// that node fails to respond.
pub struct RemoteCluster {
    runtime: Runtime,
    /// Each node, with its pool of idle connections.
    nodes: Vec<(Endpoint, Mutex<Vec<Connection>>)>,
    /// The position of the node in use, modulo the number of nodes. It only increases.
    current: AtomicUsize,
}

impl RemoteCluster {
    pub fn new(nodes: Vec<Endpoint>) -> Result<Self> {
        ensure!(!nodes.is_empty(), "no node URL was given");
        Ok(Self {
            runtime: runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?,
            nodes: nodes.into_iter().map(|node| (node, Mutex::default())).collect(),
            current: 0.into(),
        })
    }

    /// Sends a request, and retries it after transient failures. The request must be idempotent.
    pub fn request(&self, method: &str, path: &str, body: &str) -> Result<Response> {
        self.request_bytes(method, path, body.to_owned().into(), is_transient_failure)?.try_into()
    }

    pub fn request_once(&self, method: &str, path: &str, body: &str) -> Result<Response> {
        self.request_bytes(method, path, body.to_owned().into(), |_| false)?.try_into()
    }

    /// Sends a request, and retries it after each of the [`RETRY_DELAYS`] while `should_retry`
    /// returns true. Returns the result of the last attempt.
    pub fn request_bytes(
        &self,
        method: &str,
        path: &str,
        body: Bytes,
        should_retry: fn(&Result<BinaryResponse>) -> bool,
    ) -> Result<BinaryResponse> {
        for delay in RETRY_DELAYS {
            match self.request_bytes_once(method, path, body.clone()) {
                response if should_retry(&response) => std::thread::sleep(delay),
                response => return response,
            }
        }
        self.request_bytes_once(method, path, body)
    }

    /// Sends a request to the current node. If there is no response, later requests go to the next
    /// node.
    fn request_bytes_once(&self, method: &str, path: &str, body: Bytes) -> Result<BinaryResponse> {
        let current = self.current.load(Relaxed);
        let (node, idle) = &self.nodes[current % self.nodes.len()];
        let idle = || idle.lock().unwrap_or_else(PoisonError::into_inner);
        let mut connection = idle().pop().unwrap_or_else(|| Connection::new(node));
        let response = self.runtime.block_on(connection.request_bytes(method, path, body));
        idle().push(connection);

        // With `fetch_max`, concurrent failures on one node advance by only one node.
        self.current.fetch_max(current + usize::from(response.is_err()), Relaxed);
        response
    }

    /// Returns the response to `GET /`. Tries each node once, so a wrong address fails immediately.
    pub fn fetch_info(&self) -> Result<Value> {
        self.fetch_info_retrying_if(|_| false)
    }

    /// Like [`fetch_info`](Self::fetch_info), but retries while the cluster responds that it is
    /// busy.
    pub fn fetch_info_with_retry(&self) -> Result<Value> {
        self.fetch_info_retrying_if(|response| response.is_ok() && is_transient_failure(response))
    }

    fn fetch_info_retrying_if(
        &self,
        should_retry: fn(&Result<BinaryResponse>) -> bool,
    ) -> Result<Value> {
        let request_info =
            |_| Response::try_from(self.request_bytes("GET", "/", Bytes::new(), should_retry)?);
        let mut responses = self.nodes.iter().map(request_info);
        let first = responses.next().expect("the list of nodes is not empty");
        match first.or_else(|error| responses.find(Result::is_ok).unwrap_or(Err(error)))?.json()? {
            info if info["version"]["number"].is_string() => Ok(info),
            _ => bail!("{} is not Elasticsearch, OpenSearch or Pawl", self.nodes[0].0),
        }
    }

    pub fn refresh(&self, index: &str) -> Result<()> {
        self.request_all_shards("POST", &format!("/{}/_refresh", escape_segment(index)), "")
            .map(drop)
    }

    pub fn count(&self, index: &str) -> Result<u64> {
        let response =
            self.request_all_shards("GET", &format!("/{}/_count", escape_segment(index)), "")?;
        response["count"].as_u64().context("the response has no count")
    }

    /// Like [`request`](Self::request), but also retries if the response reports failed shards.
    pub fn request_all_shards(&self, method: &str, path: &str, body: &str) -> Result<Value> {
        let mut delays = RETRY_DELAYS.into_iter();
        loop {
            let response = self.request(method, path, body)?.json()?;
            if response["_shards"]["failed"].as_u64().unwrap_or(0) == 0 {
                return Ok(response);
            }
            let cause = &response["_shards"]["failures"][0]["reason"];
            std::thread::sleep(delays.next().with_context(|| format!("shards failed: {cause}"))?);
        }
    }
}

/// Whether a request with this status may succeed if it is sent again.
pub fn is_transient_status(status: u16) -> bool {
    matches!(status, 429 | 500 | 502..=504)
}

/// Whether a request got no response, or a response with a [transient](is_transient_status) status.
pub fn is_transient_failure(response: &Result<BinaryResponse>) -> bool {
    response.as_ref().map_or(true, |response| is_transient_status(response.status))
}
