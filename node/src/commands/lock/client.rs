//! Sends hedged requests: if one node is slow or fails, the request also goes to the next, and the
//! first definitive response wins.

use std::cell::Cell;
use std::io;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use bytes::Bytes;
use futures::stream::{FuturesUnordered, StreamExt};
use http_body_util::{BodyExt, Limited};
use hyper::client::conn::http1;
use hyper::{Method, StatusCode};
use hyper_util::rt::TokioIo;
use pawl_cluster::host::Stream;
use serde_json::Value;
use tokio::time::{Instant, sleep, sleep_until};

use crate::remote::{Endpoint, printable};

/// The delay before retrying a node that has failed.
const RETRY_DELAY: Duration = Duration::from_millis(200);
const MAX_RESPONSE_BYTES: usize = 1 << 20;

/// A request that is safe to execute more than once.
#[derive(Clone, Debug)]
pub struct LockRequest {
    pub method: Method,
    pub path: String,
    pub body: Option<Value>,
}

/// A definitive response: neither a 5xx nor a 429, so trying another node would not help.
#[derive(Debug)]
pub struct LockResponse {
    pub status: StatusCode,
    pub json: Value,
    /// When the attempt that got this response was sent.
    pub sent_at: Instant,
}

impl LockResponse {
    /// Returns the reason for an error response, in a form that is safe to print.
    pub fn reason(&self) -> String {
        match self.json["error"]["reason"].as_str() {
            Some(reason) => printable(reason),
            None => format!("the response ({}) does not come from a Pawl node", self.status),
        }
    }
}

pub struct HedgedClient {
    /// The node that responded most recently comes first.
    endpoints: Vec<Endpoint>,
    /// Whether any node has ever accepted a connection from this client.
    has_connected: bool,
    was_resent: bool,
    last_failure: Option<Error>,
}

/// Why one attempt got no definitive response.
enum AttemptError {
    NoConnection(io::Error),
    NoResponse(Error),
}

impl HedgedClient {
    pub fn new(endpoints: Vec<Endpoint>) -> Self {
        Self { endpoints, has_connected: false, was_resent: false, last_failure: None }
    }

    /// Sends the request to one node, and adds another node after each failure and after each
    /// `hedge_delay` without a response. Earlier attempts stay open, and failed ones are retried.
    ///
    /// Fails only if this client has never connected and every node is unreachable, which suggests
    /// a wrong address rather than an outage. Otherwise it keeps trying, so the caller must apply
    /// any deadline.
    pub async fn send(
        &mut self,
        make_request: impl Fn() -> LockRequest,
        hedge_delay: Duration,
    ) -> Result<LockResponse> {
        // One entry for each node that has been tried so far.
        let mut is_unreachable = Vec::new();
        let sent = Cell::new(0);
        let attempt_on = async |node: usize, endpoint: Endpoint, delay: Duration| {
            sleep(delay).await;
            let attempt = async {
                let stream = endpoint.connect().await.map_err(AttemptError::NoConnection)?;
                sent.set(sent.get() + 1);
                exchange(stream, endpoint, make_request()).await.map_err(AttemptError::NoResponse)
            };
            (node, attempt.await)
        };

        let mut attempts = FuturesUnordered::new();
        let mut next_at = Instant::now();
        self.last_failure = None;
        loop {
            let next = is_unreachable.len();
            let (node, result) = tokio::select! {
                Some(result) = attempts.next() => result,
                () = sleep_until(next_at), if next < self.endpoints.len() => {
                    attempts.push(attempt_on(next, self.endpoints[next].clone(), Duration::ZERO));
                    is_unreachable.push(false);
                    next_at = Instant::now() + hedge_delay;
                    continue;
                }
            };

            self.has_connected |= sent.get() > 0;
            is_unreachable[node] = matches!(result, Err(AttemptError::NoConnection(_)));
            let error = match result {
                Ok(response) => {
                    self.endpoints.rotate_left(node);
                    self.was_resent = sent.get() > 1;
                    return Ok(response);
                }
                Err(AttemptError::NoConnection(error)) => error.into(),
                Err(AttemptError::NoResponse(error)) => error,
            };

            self.last_failure = Some(error.context(self.endpoints[node].to_string()));
            if !self.has_connected && is_unreachable == vec![true; self.endpoints.len()] {
                let hint = "cannot reach the cluster; set its address with --url";
                return Err(self.take_last_failure().context(hint));
            }

            // Retry this node after a delay, and try the next unused node immediately.
            attempts.push(attempt_on(node, self.endpoints[node].clone(), RETRY_DELAY));
            next_at = Instant::now();
        }
    }

    /// Whether the last request was sent more than once. If so, another attempt may have been
    /// executed before the one that produced the response.
    pub fn was_resent(&self) -> bool {
        self.was_resent
    }

    /// Returns the most recent failure of the last request, to explain why it got no response.
    pub fn take_last_failure(&mut self) -> Error {
        self.last_failure.take().unwrap_or_else(|| anyhow!("no node responded"))
    }
}

/// Sends one attempt on its own connection. Dropping the future closes the connection, which
/// removes a waiting request from the lock's queue.
async fn exchange(
    stream: Box<dyn Stream>,
    endpoint: Endpoint,
    lock_request: LockRequest,
) -> Result<LockResponse> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    let body = lock_request.body.map(|body| Bytes::from(body.to_string())).unwrap_or_default();
    let request = endpoint.build_request(lock_request.method.as_str(), &lock_request.path, body)?;
    let sent_at = Instant::now();
    let receive = async move {
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body =
            Limited::new(body, MAX_RESPONSE_BYTES).collect().await.map_err(Error::from_boxed);
        let json = serde_json::from_slice(&body.context("cannot read the response")?.to_bytes());
        anyhow::Ok(LockResponse { status: head.status, json: json.unwrap_or_default(), sent_at })
    };

    // The connection ends when the sender is dropped, and reports its errors through the sender.
    let response = tokio::join!(receive, connection).0?;
    match response.status {
        status if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
            Err(anyhow!(response.reason()))
        }
        _ => Ok(response),
    }
}
