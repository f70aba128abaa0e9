//! A request, read and taken apart.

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
    /// Read as JSON whatever its Content-Type says, since curl's default is a form.
    pub body: Bytes,
    pub reservation: &'a Arc<MemoryReservation>,
}

/// In the extensions of a request: whether its client has closed the connection, or only its own
/// sending side. A server cannot tell the two apart.
#[derive(Clone, Debug)]
pub(crate) struct EndOfInput(pub watch::Receiver<bool>);

impl EndOfInput {
    /// Returns when the client of the request with this head has stopped sending.
    pub async fn wait(head: &Parts) {
        match head.extensions.get::<Self>().cloned() {
            Some(Self(mut has_ended)) => drop(has_ended.wait_for(|has_ended| *has_ended).await),
            None => std::future::pending().await,
        }
    }
}

impl Request<'_> {
    /// Whether the client asks for the answers of Elasticsearch 7, which always have a `_type`.
    pub fn is_compatible_with_7(&self) -> bool {
        let headers = &self.head.headers;
        let media_types = headers.get_all(ACCEPT).iter().chain(headers.get(CONTENT_TYPE));
        let mut parameters =
            media_types.filter_map(|it| it.to_str().ok()).flat_map(|it| it.split([';', ',']));
        parameters.any(|parameter| parameter.trim().eq_ignore_ascii_case("compatible-with=7"))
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

    /// A required body that has a lower limit than most.
    pub fn body_within(&self, limit_bytes: usize, what: &str) -> Result<Bytes> {
        ApiError::check_size(what, self.body.len(), limit_bytes)?;
        self.required_body()
    }

    /// Refuses whatever the handler has not read: parameters, and a body.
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
