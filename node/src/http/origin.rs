//! Keeps web pages away from a node. A browser sends a form to any address, and a page can point
//! its own name at loopback.

use std::net::IpAddr;

use hyper::header::{HOST, ORIGIN};
use hyper::http::uri::Authority;
use hyper::{HeaderMap, StatusCode};

use super::Api;
use super::error::{ApiError, Result};

pub(super) fn check(headers: &HeaderMap, api: &Api) -> Result<()> {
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
            if api.settings.is_local
                && host != api.client.profile().http_address
                && !is_local(host) =>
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
