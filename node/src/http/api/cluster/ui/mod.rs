//! `_ui`: the web UI. Its files are compiled into the binary, and it fetches all its data from the
//! API.

use std::io::Write;

use serde_json::json;

use crate::http::context::Api;
use crate::http::wire::error::{ApiError, Result, abbreviate};
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;

pub(crate) fn get(mut request: Request<'_>, file: &str) -> Result<ApiResponse> {
    request.finish_without_body()?;
    let (content_type, text) = match file {
        "index.html" => ("text/html; charset=UTF-8", include_str!("index.html")),
        "page.css" => ("text/css; charset=UTF-8", include_str!("page.css")),
        "page.js" => ("text/javascript; charset=UTF-8", include_str!("page.js")),
        "icon.svg" => ("image/svg+xml", include_str!("icon.svg")),
        _ => {
            return Err(ApiError::not_found(format!(
                "the web UI has no file [{}]",
                abbreviate(file)
            )));
        }
    };
    Ok(ApiResponse::with_content_type(content_type, text))
}

/// Asks `pawl dev` to kill or restart a node, by writing a command to standard output.
pub(crate) fn command(
    api: &Api,
    mut request: Request<'_>,
    name: &str,
    command: &str,
) -> Result<ApiResponse> {
    request.finish_without_body()?;
    if !api.settings.is_dev || !matches!(command, "kill" | "start") {
        return Err(ApiError::illegal_argument("only `pawl dev` accepts [kill] and [start]"));
    }
    if api.client.catalog().member_named(name).is_none() {
        return Err(ApiError::not_found(format!("no node is named [{}]", abbreviate(name))));
    }
    writeln!(std::io::stdout(), "{command} {name}").map_err(|error| {
        ApiError::illegal_argument(format!("`pawl dev` cannot be reached: {error}"))
    })?;
    Ok(ApiResponse::ok(&json!({ "acknowledged": true })))
}
