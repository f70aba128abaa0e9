//! Connections: taking them, and letting them finish.

mod connection;
mod framing;
mod head;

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
use pawl_cluster::limits::HEAD_BYTES;
use pawl_cluster::timing::DRAIN;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

use self::connection::{Connection, Progress};
use super::error::ApiError;
use super::patience::Impatient;
use super::reply::{HttpResponse, Reply};
use super::{Api, exchange};

/// Before accepting again after a failure, such as running out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// How long a stopping node keeps idle connections. A busy client sends its next request within
/// this time and is told to close, rather than racing with the close.
const LINGER: Duration = Duration::from_millis(250);

/// Connections past the limit that are being told so. Any more are closed without a word.
const REFUSALS: usize = 64;
/// How long one of those may take to send its request.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(1);

/// Serves until `stop` ends, and then finishes the requests that it has taken.
pub async fn serve(mut listener: Box<dyn Listener>, api: Api, stop: impl Future<Output = ()>) {
    let (idle, limit) = (api.settings.idle_timeout, api.settings.connections);
    let [seats, refusals] = [limit, REFUSALS].map(|count| Arc::new(Semaphore::new(count)));
    let shared = Arc::new((api, AtomicBool::new(false)));
    let (connections, mut stop) = (GracefulShutdown::new(), pin!(stop));
    loop {
        // Connections that are waiting come first: their clients think that they were accepted.
        let accepted = tokio::select! {
            biased;
            accepted = listener.accept() => accepted,
            () = &mut stop => break,
        };
        match accepted.map(|stream| (stream, seats.clone().try_acquire_owned())) {
            Ok((stream, Ok(seat))) => {
                let (shared, progress) = (shared.clone(), Arc::<Progress>::default());
                let stream = Connection::new(Impatient::new(stream, idle), progress.clone(), idle);
                let stream = TokioIo::new(stream);
                let service =
                    service_fn(move |request| respond(shared.clone(), progress.clone(), request));
                let connection = connections.watch(builder(idle).serve_connection(stream, service));
                tokio::spawn(async move { (connection.await, seat) });
            }
            Ok((stream, Err(_))) => {
                if let Ok(seat) = refusals.clone().try_acquire_owned() {
                    tokio::spawn(timeout(REFUSAL_TIMEOUT, refuse(stream, limit, seat)));
                }
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a client's connection");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
    drop(listener);
    shared.1.store(true, Ordering::Relaxed);
    sleep(LINGER).await;
    timeout(DRAIN, connections.shutdown()).await.ok();
}

fn builder(idle: Duration) -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder.auto_date_header(false).max_buf_size(HEAD_BYTES);
    builder.timer(TokioTimer::new()).header_read_timeout(idle);
    builder
}

async fn refuse(stream: Box<dyn Stream>, limit: usize, _seat: OwnedSemaphorePermit) {
    let service = service_fn(|_| async move {
        let reason = format!("this node has reached its limit of {limit} connections");
        let error =
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, "es_rejected_execution_exception", reason);
        Ok::<_, Infallible>(Reply::from(error).into_response())
    });
    let stream = Connection::new(stream, Arc::default(), REFUSAL_TIMEOUT);
    builder(REFUSAL_TIMEOUT)
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), service)
        .await
        .ok();
}

async fn respond(
    shared: Arc<(Api, AtomicBool)>,
    progress: Arc<Progress>,
    mut request: hyper::Request<Incoming>,
) -> Result<HttpResponse, Infallible> {
    let (api, is_stopping) = &*shared;
    request.extensions_mut().insert(progress.end_of_input());
    let mut response = match progress.rejection() {
        Some(error) => Reply::from(error.clone()).into_response(),
        None => exchange::answer(api, request).await,
    };
    progress.note_answered();
    if is_stopping.load(Ordering::Relaxed) {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    Ok(response)
}
