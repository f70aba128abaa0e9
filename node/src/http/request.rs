//! A request, read and taken apart.

use std::sync::Arc;

use bytes::Bytes;
use hyper::http::request::Parts;
use pawl_cluster::Claim;

use super::error::{ApiError, Result};
use super::params::Params;

pub(super) struct Request<'a> {
    pub head: &'a Parts,
    pub params: Params<'a>,
    /// Read as JSON whatever its Content-Type says, since curl's default is a form.
    pub body: Bytes,
    pub claim: &'a Arc<Claim>,
}

impl Request<'_> {
    pub fn has_body(&self) -> bool {
        !self.body.trim_ascii().is_empty()
    }

    pub fn required_body(&self) -> Result<Bytes> {
        match self.has_body() {
            true => Ok(self.body.clone()),
            false => Err(ApiError::bad("parse_exception", "request body is required")),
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
            return Err(ApiError::illegal(format!(
                "request [{method} {path}] does not support having a body"
            )));
        }
        Ok(())
    }
}
