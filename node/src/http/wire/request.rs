//! A request as a handler receives it: the head, the unconsumed parameters and the whole body.

use std::sync::Arc;

use bytes::Bytes;
use hyper::header::{ACCEPT, CONTENT_TYPE};
use hyper::http::request::Parts;
use pawl_cluster::MemoryReservation;
use tokio::sync::watch;

use super::error::{ApiError, Result};
use super::params::Params;

pub(crate) struct Request<'a> {
    pub head: &'a Parts,
    pub params: Params<'a>,
    /// Parsed as JSON regardless of `Content-Type`, because curl sends a form's type by default.
    pub body: Bytes,
    pub reservation: &'a Arc<MemoryReservation>,
    /// Whether the node reports a version of Elasticsearch before 8.
    pub reports_version_7: bool,
}

/// A request extension that reports when the client has closed the connection, or only its sending
/// side. A server cannot distinguish the two.
#[derive(Clone, Debug)]
pub(crate) struct EndOfInput(pub watch::Receiver<bool>);

impl EndOfInput {
    /// Waits until the client that sent this request has closed its sending side.
    pub async fn wait(head: &Parts) {
        match head.extensions.get::<Self>().cloned() {
            Some(Self(mut has_ended)) => drop(has_ended.wait_for(|has_ended| *has_ended).await),
            None => std::future::pending().await,
        }
    }
}

/// The version of Elasticsearch that the client names in a media type's `compatible-with`.
pub(crate) fn requested_major_version(head: &Parts) -> Option<u32> {
    let headers = &head.headers;
    let media_types = headers.get_all(ACCEPT).iter().chain(headers.get(CONTENT_TYPE));
    let parameters =
        media_types.filter_map(|it| it.to_str().ok()).flat_map(|it| it.split([';', ',']));
    parameters
        .filter_map(|parameter| parameter.trim().split_once('='))
        .find(|(name, _)| name.eq_ignore_ascii_case("compatible-with"))
        .and_then(|(_, version)| version.parse().ok())
}

impl Request<'_> {
    /// Whether the client expects Elasticsearch 7 responses, which always include `_type`: it asks
    /// for them, or it asks for no version and the node reports that one.
    pub fn is_compatible_with_7(&self) -> bool {
        requested_major_version(self.head).map_or(self.reports_version_7, |major| major == 7)
    }

    pub fn has_body(&self) -> bool {
        !self.body.trim_ascii().is_empty()
    }

    pub fn required_body(&self) -> Result<Bytes> {
        match self.has_body() {
            true => Ok(self.body.clone()),
            false => Err(ApiError::bad_request("parse_exception", "request body is required")),
        }
    }

    /// Returns a required body, which must be no larger than `limit_bytes`.
    pub fn body_within(&self, limit_bytes: usize, what: &str) -> Result<Bytes> {
        ApiError::check_size(what, self.body.len(), limit_bytes)?;
        self.required_body()
    }

    /// Rejects the request if it has a body or any unconsumed parameter.
    pub fn finish_without_body(&mut self) -> Result<()> {
        self.params.finish()?;
        if self.has_body() {
            let (method, path) = (&self.head.method, self.head.uri.path());
            return Err(ApiError::illegal_argument(format!(
                "request [{method} {path}] does not support having a body"
            )));
        }
        Ok(())
    }
}
