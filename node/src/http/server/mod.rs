//! The HTTP/1.1 server: accepts connections, runs hyper on each, and shuts down gracefully.
//!
//! This layer protects the node from its clients. It limits the number of connections, the size of
//! heads and bodies, and how slowly a client may send or read. A request that breaks a limit gets a
//! JSON error in Elasticsearch's format wherever that is possible.
//!
//! | file | job |
//! | --- | --- |
//! | `connection` | Sits between the socket and hyper, and passes on one validated request at a time. |
//! | `head` | Validates a request head, and explains what is wrong with a malformed one. |
//! | `framing` | Finds the end of a body, and so the start of the next head. |
//! | `deadline` | Times out slow transfers in both directions. |
//! | `exchange` | Takes one request through parsing, authorisation and routing to its response. |
//! | `origin` | Rejects requests that a browser sends on behalf of another site. |
//! | `cors` | Lets the pages of the allowed origins send requests. |
//! | `body` | Reads and decompresses a body. |

mod body;
mod connection;
mod cors;
mod deadline;
mod exchange;
mod framing;
mod head;
mod origin;

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hyper::StatusCode;
use hyper::body::Incoming;
use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use pawl_cluster::host::{Listener, Stream};
use pawl_cluster::limits::MAX_REQUEST_HEAD_BYTES;
use pawl_cluster::timing::DRAIN_TIMEOUT;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

use self::connection::{Connection, ConnectionState};
use self::deadline::WriteTimeoutStream;
use super::context::Api;
use super::wire::error::ApiError;
use super::wire::response::{ApiResponse, HttpResponse};

/// The pause after `accept` fails, for example because the process is out of file descriptors.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
/// How long a stopping node keeps idle connections open. A busy client sends its next request
/// within this time and gets `Connection: close` in the response, instead of racing with the close.
const SHUTDOWN_LINGER: Duration = Duration::from_millis(250);

/// How many connections over the limit may be waiting for their 429 response. Any more are closed
/// without a response.
const MAX_PENDING_REJECTIONS: usize = 64;
/// How long a connection over the limit may take to send its request.
const REJECTION_TIMEOUT: Duration = Duration::from_secs(1);

/// Serves until `stop` completes, and then finishes the requests in progress.
pub async fn serve(mut listener: Box<dyn Listener>, api: Api, stop: impl Future<Output = ()>) {
    let idle_timeout = api.settings.idle_timeout;
    let limit = api.client.sizes().connections;
    let [connection_slots, rejection_slots] =
        [limit, MAX_PENDING_REJECTIONS].map(|count| Arc::new(Semaphore::new(count)));
    let shared = Arc::new((api, AtomicBool::new(false)));
    let connections = GracefulShutdown::new();
    let mut stop = pin!(stop);

    loop {
        // Accept queued connections before stopping: the kernel has completed their handshakes, so
        // their clients may already have sent a request.
        let accepted = tokio::select! {
            biased;
            accepted = listener.accept() => accepted,
            () = &mut stop => break,
        };
        match accepted.map(|stream| (stream, connection_slots.clone().try_acquire_owned())) {
            Ok((stream, Ok(permit))) => {
                let shared = shared.clone();
                let state = Arc::<ConnectionState>::default();
                let stream = Connection::new(
                    WriteTimeoutStream::new(stream, idle_timeout),
                    state.clone(),
                    idle_timeout,
                );
                let stream = TokioIo::new(stream);
                let service =
                    service_fn(move |request| respond(shared.clone(), state.clone(), request));
                let connection =
                    connections.watch(builder(idle_timeout).serve_connection(stream, service));
                tokio::spawn(async move { (connection.await, permit) });
            }
            Ok((stream, Err(_))) => {
                if let Ok(permit) = rejection_slots.clone().try_acquire_owned() {
                    tokio::spawn(timeout(
                        REJECTION_TIMEOUT,
                        reject_connection(stream, limit, permit),
                    ));
                }
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a client connection");
                sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }

    // Stop accepting, add `Connection: close` to every further response, and then drain.
    drop(listener);
    shared.1.store(true, Ordering::Relaxed);
    sleep(SHUTDOWN_LINGER).await;
    timeout(DRAIN_TIMEOUT, connections.shutdown()).await.ok();
}

fn builder(idle_timeout: Duration) -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder.auto_date_header(false).max_buf_size(MAX_REQUEST_HEAD_BYTES);
    builder.timer(TokioTimer::new()).header_read_timeout(idle_timeout);
    builder
}

/// Responds with 429 on a connection over the limit, and closes it.
async fn reject_connection(stream: Box<dyn Stream>, limit: usize, _permit: OwnedSemaphorePermit) {
    let service = service_fn(|_| async move {
        let reason = format!("this node has reached its limit of {limit} connections");
        let error =
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, "es_rejected_execution_exception", reason);
        Ok::<_, Infallible>(ApiResponse::from(error).into_http())
    });
    let stream = Connection::new(stream, Arc::default(), REJECTION_TIMEOUT);
    builder(REJECTION_TIMEOUT)
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), service)
        .await
        .ok();
}

async fn respond(
    shared: Arc<(Api, AtomicBool)>,
    state: Arc<ConnectionState>,
    mut request: hyper::Request<Incoming>,
) -> Result<HttpResponse, Infallible> {
    let (api, is_stopping) = &*shared;
    request.extensions_mut().insert(state.end_of_input());
    let mut response = match state.rejection() {
        Some(error) => ApiResponse::from(error.clone()).into_http(),
        None => exchange::handle_request(api, request).await,
    };
    state.mark_responded();
    if is_stopping.load(Ordering::Relaxed) {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    Ok(response)
}
