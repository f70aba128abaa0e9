//! Keeps web pages away from a node. A browser sends a form to any address, and a page can point
//! its own name at loopback.

use std::net::IpAddr;

use hyper::header::{HOST, HeaderName, ORIGIN};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;

use crate::http::authorize;
use crate::http::context::Api;
use crate::http::wire::error::{ApiError, Result};

/// A browser says with this where a request comes from, also for a link or an image.
const FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");

pub(crate) fn check(Parts { headers, uri, .. }: &Parts, api: &Api) -> Result<()> {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or("?"));
    let reject = |reason: String| Err(ApiError::forbidden(reason));
    let host = text(HOST);
    if let Some(origin) = text(ORIGIN)
        && (host.is_none() || origin.split_once("://").map(|(_, authority)| authority) != host)
    {
        return reject(format!("requests from the origin [{origin}] are not allowed"));
    }
    // The browser would add the credentials that it has been given for this node.
    if text(FETCH_SITE).is_some_and(|site| site.ends_with("-site")) && uri.path() != "/_ui" {
        return reject("requests from the pages of other sites are not allowed".into());
    }
    match host {
        Some(host)
            if api.settings.is_loopback
                && host != api.client.node_info().http_address
                && !is_loopback_host(host)
                && !authorize::is_auth_enabled(api, &api.client.catalog()) =>
        {
            reject(format!(
                "this node listens on loopback, and does not answer for the host [{host}]"
            ))
        }
        _ => Ok(()),
    }
}

fn is_loopback_host(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    })
}
