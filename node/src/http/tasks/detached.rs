//! Runs a handler apart from its connection, so that it goes on if the client disconnects.

use std::sync::Arc;

use bytes::Bytes;
use hyper::http::request::Parts;
use pawl_cluster::{Claim, Failure};
use tokio::sync::mpsc;

use crate::http::Api;
use crate::http::error::Result;
use crate::http::params::{Params, Place};
use crate::http::reply::Reply;
use crate::http::request::Request;

/// An owned copy of a request, and the channel for its answer.
pub(in crate::http) struct Detached {
    pub api: Api,
    pub(super) head: Parts,
    /// The parameters that are left for the handler.
    pub(super) params: Vec<(String, String)>,
    pub(super) body: Bytes,
    claim: Arc<Claim>,
    answer: mpsc::Sender<Result<Reply>>,
}

/// Returns the handler's result, or an [earlier answer](Detached::answer).
pub(in crate::http) async fn detach<F>(
    api: &Api,
    request: Request<'_>,
    handler: impl FnOnce(Arc<Detached>) -> F,
) -> Result<Reply>
where
    F: Future<Output = Result<Reply>> + Send + 'static,
{
    let permit = api.tasks.open_permit()?;
    let Request { head, params, body, claim } = request;
    let given = form_urlencoded::parse(head.uri.query().unwrap_or("").as_bytes()).into_owned();
    let (answer, mut answers) = mpsc::channel(1);
    let detached = Arc::new(Detached {
        api: api.clone(),
        head: head.clone(),
        params: given.filter(|(name, _)| params.peek(name).is_some()).collect(),
        body,
        claim: claim.clone(),
        answer,
    });
    let handling = handler(detached.clone());
    tokio::spawn(async move {
        detached.answer(handling.await);
        drop(permit);
    });
    answers.recv().await.unwrap_or_else(|| Err(Failure::Unknown.into()))
}

impl Detached {
    pub fn request(&self) -> Request<'_> {
        let values = self.params.iter().map(|(name, value)| (name.into(), value.into()));
        let params = Params::new(Place::Query { path: self.head.uri.path() }, values.collect());
        Request { head: &self.head, params, body: self.body.clone(), claim: &self.claim }
    }

    /// Answers the client. Only the first answer is sent.
    pub(super) fn answer(&self, result: Result<Reply>) {
        self.answer.try_send(result).ok();
    }

    pub(super) fn is_client_gone(&self) -> bool {
        self.answer.is_closed()
    }

    pub(super) async fn client_gone(&self) {
        self.answer.closed().await;
    }
}
