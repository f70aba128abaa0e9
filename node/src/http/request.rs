//! A request, read and taken apart.

use std::net::IpAddr;

use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use hyper::header::{CONTENT_ENCODING, HOST, ORIGIN};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{HeaderMap, StatusCode};
use pawl_cluster::limits::BODY_BYTES;

use super::Api;
use super::error::{ApiError, Result};
use super::params::Params;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub(super) struct Request<'a> {
    pub head: &'a Parts,
    pub params: Params<'a>,
    /// Read as JSON whatever its Content-Type says, since curl's default is a form.
    pub body: Bytes,
    pub pretty: bool,
}

impl<'a> Request<'a> {
    pub async fn read(head: &'a Parts, body: Incoming, api: &Api) -> Result<Self> {
        check_origin(&head.headers, api)?;
        let body = read_body(&head.headers, body).await?;
        let mut params = Params::from_query(&head.uri)?;
        let pretty = params.flag("pretty")?.unwrap_or(false);
        params.ignore(&["human", "error_trace"]);
        Ok(Self { head, params, body, pretty })
    }

    pub fn has_body(&self) -> bool {
        !self.body.trim_ascii().is_empty()
    }

    pub fn required_body(&self) -> Result<Bytes> {
        match self.has_body() {
            true => Ok(self.body.clone()),
            false => Err(ApiError::bad("parse_exception", "request body is required")),
        }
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

async fn read_body(headers: &HeaderMap, body: Incoming) -> Result<Bytes> {
    if let Some(encoding) = headers.get(CONTENT_ENCODING).filter(|it| *it != "identity") {
        return Err(ApiError::unsupported(format!("Content-Encoding {encoding:?}")));
    }
    let too_large = || {
        let reason = format!("the request body is larger than the limit of {BODY_BYTES} bytes");
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "content_too_long_exception", reason)
    };
    if body.size_hint().lower() > BODY_BYTES as u64 {
        return Err(too_large());
    }
    let body = match Limited::new(body, BODY_BYTES).collect().await {
        Ok(collected) => collected.to_bytes(),
        Err(error) if error.is::<LengthLimitError>() => return Err(too_large()),
        Err(error) => {
            return Err(ApiError::illegal(format!("cannot read the request body: {error}")));
        }
    };
    Ok(body.slice_ref(body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&body)))
}

/// Keeps web pages out. A browser sends a form to any address, and a page can point its own name
/// at loopback.
fn check_origin(headers: &HeaderMap, api: &Api) -> Result<()> {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or("?"));
    let refuse = |reason| Err(ApiError::new(StatusCode::FORBIDDEN, "security_exception", reason));
    let host = text(HOST);
    if let Some(origin) = text(ORIGIN)
        && (host.is_none() || origin.split_once("://").map(|(_, authority)| authority) != host)
    {
        return refuse(format!("requests from the origin [{origin}] are not allowed"));
    }
    match host {
        Some(host)
            if api.is_local && host != api.client.profile().http_address && !is_local(host) =>
        {
            refuse(format!(
                "this node listens on loopback, and does not answer for the host [{host}]"
            ))
        }
        _ => Ok(()),
    }
}

fn is_local(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    })
}
