//! Connections: taking them, and letting them finish.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use hyper_util::server::graceful::GracefulShutdown;
use pawl_cluster::host::Listener;
use tokio::time::{sleep, timeout};

use super::request::Request;
use super::{Api, routes};

/// Before accepting again after a failure, such as running out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// How long a stopping node keeps idle connections. A busy client sends its next request within
/// this time and is told to close, rather than racing with the close.
const LINGER: Duration = Duration::from_millis(250);
/// How long a stopping node waits for its open requests.
const DRAIN: Duration = Duration::from_secs(15);

/// Serves until `stop` ends, and then finishes the requests that it has taken.
pub async fn serve(mut listener: Box<dyn Listener>, api: Api, stop: impl Future<Output = ()>) {
    let shared = Arc::new((api, AtomicBool::new(false)));
    let (connections, mut stop) = (GracefulShutdown::new(), pin!(stop));
    loop {
        // Connections that are waiting come first: their clients think that they were accepted.
        let accepted = tokio::select! {
            biased;
            accepted = listener.accept() => accepted,
            () = &mut stop => break,
        };
        match accepted {
            Ok(stream) => {
                let shared = shared.clone();
                let service = service_fn(move |request| respond(shared.clone(), request));
                let mut builder = http1::Builder::new();
                let connection =
                    builder.auto_date_header(false).serve_connection(TokioIo::new(stream), service);
                tokio::spawn(connections.watch(connection));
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

async fn respond(
    shared: Arc<(Api, AtomicBool)>,
    request: hyper::Request<hyper::body::Incoming>,
) -> Result<super::reply::HttpResponse, Infallible> {
    let (api, is_stopping) = &*shared;
    let (head, body) = request.into_parts();
    let mut response = match Request::read(&head, body, api).await {
        Ok(request) => {
            let pretty = request.pretty;
            routes::dispatch(api, request).await.unwrap_or_else(Into::into).into_response(pretty)
        }
        Err(error) => super::reply::Reply::from(error).into_response(false),
    };
    if is_stopping.load(Ordering::Relaxed) {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    Ok(response)
}
