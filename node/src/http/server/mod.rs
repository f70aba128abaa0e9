//! Connections: taking them, and letting them finish.

mod body;
mod connection;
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

/// Before accepting again after a failure, such as running out of file descriptors.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
/// How long a stopping node keeps idle connections. A busy client sends its next request within
/// this time and is told to close, rather than racing with the close.
const SHUTDOWN_LINGER: Duration = Duration::from_millis(250);

/// Connections past the limit that are being told so. Any more are closed without a word.
const MAX_PENDING_REJECTIONS: usize = 64;
/// How long one of those may take to send its request.
const REJECTION_TIMEOUT: Duration = Duration::from_secs(1);

/// Serves until `stop` ends, and then finishes the requests that it has taken.
pub async fn serve(mut listener: Box<dyn Listener>, api: Api, stop: impl Future<Output = ()>) {
    let (idle_timeout, limit) = (api.settings.idle_timeout, api.settings.max_connections);
    let [connection_slots, rejection_slots] =
        [limit, MAX_PENDING_REJECTIONS].map(|count| Arc::new(Semaphore::new(count)));
    let shared = Arc::new((api, AtomicBool::new(false)));
    let (connections, mut stop) = (GracefulShutdown::new(), pin!(stop));
    loop {
        // Connections that are waiting come first: their clients think that they were accepted.
        let accepted = tokio::select! {
            biased;
            accepted = listener.accept() => accepted,
            () = &mut stop => break,
        };
        match accepted.map(|stream| (stream, connection_slots.clone().try_acquire_owned())) {
            Ok((stream, Ok(permit))) => {
                let (shared, state) = (shared.clone(), Arc::<ConnectionState>::default());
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
                tracing::warn!(%error, "cannot accept a client's connection");
                sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }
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
