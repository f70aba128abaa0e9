//! Protects a node from web pages that are open in a user's browser.
//!
//! There are two attacks. In cross-site request forgery, a page makes the browser send a request,
//! such as a form, to the node's address. In DNS rebinding, a page points its own host name at a
//! loopback address, so that the browser treats the node as part of that site.

use std::net::IpAddr;

use hyper::header::{HOST, HeaderName, ORIGIN};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;

use super::cors;
use crate::http::authorize;
use crate::http::context::Api;
use crate::http::wire::error::{ApiError, Result};

/// The header in which a browser reports which site caused a request. Unlike `Origin`, it is also
/// sent for links and images.
const FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");

pub(crate) fn check(head: &Parts, api: &Api) -> Result<()> {
    let Parts { headers, uri, .. } = head;
    let is_allowed = cors::allowed_origin(head, api).is_some();
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or("?"));
    let reject = |reason: String| Err(ApiError::forbidden(reason));
    let host = text(HOST);

    if let Some(origin) = text(ORIGIN)
        && !is_allowed
        && (host.is_none() || origin.split_once("://").map(|(_, authority)| authority) != host)
    {
        return reject(format!(
            "requests from the origin [{origin}] are not allowed; see --allowed-origins"
        ));
    }

    // The browser would attach the credentials that it has stored for this node. A link to the web
    // UI is harmless, and is allowed.
    if text(FETCH_SITE).is_some_and(|site| site.ends_with("-site"))
        && uri.path() != "/_ui"
        && !is_allowed
    {
        return reject("requests from the pages of other sites are not allowed".into());
    }

    // A foreign `Host` on a loopback listener suggests DNS rebinding. If authentication is enabled,
    // the page gains nothing, because it has no credentials.
    match host {
        Some(host)
            if api.settings.is_loopback
                && host != api.client.node_info().http_address
                && !is_loopback_host(host)
                && !authorize::is_auth_enabled(api, &api.client.catalog()) =>
        {
            reject(format!(
                "this node listens on loopback, and rejects requests for the host [{host}]"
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
