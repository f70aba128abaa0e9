//! The page at `/_ui`. Its files are built in, and it asks the API for all that it shows.

use std::io::Write;

use serde_json::json;

use super::Api;
use super::error::{ApiError, Result, brief};
use super::reply::Reply;
use super::request::Request;

pub(super) fn get(mut request: Request<'_>, file: &str) -> Result<Reply> {
    request.finish_without_body()?;
    let (kind, text) = match file {
        "index.html" => ("text/html; charset=UTF-8", include_str!("index.html")),
        "page.css" => ("text/css; charset=UTF-8", include_str!("page.css")),
        "page.js" => ("text/javascript; charset=UTF-8", include_str!("page.js")),
        "icon.svg" => ("image/svg+xml", include_str!("icon.svg")),
        _ => return Err(ApiError::not_found(format!("the page has no file [{}]", brief(file)))),
    };
    Ok(Reply::typed(kind, text))
}

/// Has `pawl dev` kill a node or start it again.
pub(super) fn order(api: &Api, mut request: Request<'_>, name: &str, order: &str) -> Result<Reply> {
    request.finish_without_body()?;
    if !api.settings.is_dev || !matches!(order, "kill" | "start") {
        return Err(ApiError::illegal("only `pawl dev` takes orders: [kill] and [start]"));
    }
    if api.client.catalog().member_named(name).is_none() {
        return Err(ApiError::not_found(format!("no node is named [{}]", brief(name))));
    }
    writeln!(std::io::stdout(), "{order} {name}")
        .map_err(|error| ApiError::illegal(format!("`pawl dev` cannot be reached: {error}")))?;
    Ok(Reply::ok(&json!({ "acknowledged": true })))
}
