//! Runs a handler in its own async task, so that it continues if the client disconnects.

use std::sync::Arc;

use bytes::Bytes;
use hyper::http::request::Parts;
use pawl_cluster::{MemoryReservation, RequestFailure};
use tokio::sync::mpsc;

use crate::http::context::Api;
use crate::http::wire::error::Result;
use crate::http::wire::params::{ParamLocation, Params};
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;

/// An owned copy of a request, and the channel for its response.
pub(crate) struct DetachedRequest {
    pub api: Api,
    pub(super) head: Parts,
    /// The query parameters that had not been consumed when the request was detached.
    pub(super) params: Vec<(String, String)>,
    allows_legacy_booleans: bool,
    reports_version_7: bool,
    pub(super) body: Bytes,
    reservation: Arc<MemoryReservation>,
    response_tx: mpsc::Sender<Result<ApiResponse>>,
}

/// Spawns `handler`, and returns its result, or an earlier response that it sends with
/// [`DetachedRequest::respond`].
pub(crate) async fn detach<F>(
    api: &Api,
    request: Request<'_>,
    handler: impl FnOnce(Arc<DetachedRequest>) -> F,
) -> Result<ApiResponse>
where
    F: Future<Output = Result<ApiResponse>> + Send + 'static,
{
    let permit = api.tasks.open_permit()?;
    let Request { head, params, body, reservation, reports_version_7 } = request;
    let query_params =
        form_urlencoded::parse(head.uri.query().unwrap_or("").as_bytes()).into_owned();
    let (response_tx, mut response_rx) = mpsc::channel(1);
    let detached = Arc::new(DetachedRequest {
        api: api.clone(),
        head: head.clone(),
        params: query_params.filter(|(name, _)| params.peek(name).is_some()).collect(),
        allows_legacy_booleans: params.allows_legacy_booleans,
        reports_version_7,
        body,
        reservation: reservation.clone(),
        response_tx,
    });

    let handling = handler(detached.clone());
    tokio::spawn(async move {
        detached.respond(handling.await);
        drop(permit);
    });
    response_rx.recv().await.unwrap_or_else(|| Err(RequestFailure::OutcomeUnknown.into()))
}

impl DetachedRequest {
    pub fn request(&self) -> Request<'_> {
        let values = self.params.iter().map(|(name, value)| (name.into(), value.into()));
        let mut params =
            Params::new(ParamLocation::Query { path: self.head.uri.path() }, values.collect());
        params.allows_legacy_booleans = self.allows_legacy_booleans;
        Request {
            head: &self.head,
            params,
            body: self.body.clone(),
            reservation: &self.reservation,
            reports_version_7: self.reports_version_7,
        }
    }

    /// Sends a response to the client. Only the first response is delivered.
    pub(super) fn respond(&self, result: Result<ApiResponse>) {
        self.response_tx.try_send(result).ok();
    }

    pub(super) fn is_client_gone(&self) -> bool {
        self.response_tx.is_closed()
    }

    pub(super) async fn client_gone(&self) {
        self.response_tx.closed().await;
    }
}
