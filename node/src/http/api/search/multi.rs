//! `_msearch`: several independent searches, each given as a header line and a body line.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, stream};
use hyper::StatusCode;
use pawl_cluster::MemoryReservation;
use pawl_cluster::limits::{MAX_SEARCH_BODY_BYTES, MAX_SEARCH_ITEMS};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::RawSearchBody;
use crate::http::context::Api;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::json;
use crate::http::wire::params::{ParamLocation, Params};
use crate::http::wire::request::Request;
use crate::http::wire::resource::UrlParts;
use crate::http::wire::response::{ApiResponse, JsonWriter};

/// How many searches of one request run concurrently.
const MAX_CONCURRENT_SEARCHES: usize = 8;
/// The URL parameters that apply to each search, unless its header overrides them.
const INHERITED_PARAMS: [&str; 8] = [
    "search_type",
    "typed_keys",
    "rest_total_hits_as_int",
    "routing",
    "timeout",
    "ignore_unavailable",
    "allow_no_indices",
    "expand_wildcards",
];

pub(crate) async fn multi_search(
    api: &Api,
    mut request: Request<'_>,
    url: UrlParts<'_>,
) -> Result<ApiResponse> {
    let start = Instant::now();
    let mut inherited = Vec::new();
    for name in INHERITED_PARAMS {
        inherited.extend(request.params.text(name)?.map(|value| (name, value.into_owned())));
    }
    super::common_params::accept_noop_options(&mut request.params)?;
    request.params.ignore(&["max_concurrent_searches"]);
    request.params.finish()?;

    let body = request.body_within(MAX_SEARCH_BODY_BYTES, "the msearch")?;
    // A header may be an empty line, so blank lines are significant, except at the end.
    let lines = body.trim_ascii_end().split(|byte| *byte == b'\n').take(2 * MAX_SEARCH_ITEMS + 2);
    let mut lines: Vec<Bytes> = lines.map(|line| body.slice_ref(line)).collect();
    if lines.len() % 2 == 1 && lines[0].trim_ascii().is_empty() {
        lines.remove(0);
    }
    if lines.len() > 2 * MAX_SEARCH_ITEMS {
        return Err(ApiError::illegal_argument(format!(
            "an msearch may have at most {MAX_SEARCH_ITEMS} searches"
        )));
    }
    if lines.len() % 2 == 1 {
        let first = lines[0].clone();
        let layout_error =
            api.workers.run(first.len(), move || json::layout_error(&first, true)).await;
        return Err(ApiError::illegal_argument(
            layout_error.unwrap_or("the last header of the msearch has no body after it"),
        ));
    }

    let includes_type = request.is_compatible_with_7();
    let run_pair = |pair| run_one(api, url, pair, &inherited, includes_type, request.reservation);
    let searches: Vec<_> = lines.chunks(2).map(run_pair).collect();
    let results: Vec<Result<Vec<u8>>> =
        stream::iter(searches).buffered(MAX_CONCURRENT_SEARCHES).collect().await;

    // Each response gets its own `status`, spliced in before the closing brace.
    let with_status = |result: Result<Vec<u8>>| match result {
        Ok(json) => [&json[..json.len() - 1], br#","status":200}"#].concat(),
        Err(error) => {
            json!({ "error": error.to_json_with_root(), "status": error.status().as_u16() })
                .to_string()
                .into()
        }
    };
    let responses =
        [&b"["[..], &results.into_iter().map(with_status).collect::<Vec<_>>().join(&b','), b"]"]
            .concat();
    let json = JsonWriter::bytes(|out| {
        out.field("took", start.elapsed().as_millis()).raw("responses", &responses);
    });
    Ok(ApiResponse::raw(StatusCode::OK, json))
}

async fn run_one(
    api: &Api,
    url: UrlParts<'_>,
    pair: &[Bytes],
    inherited: &[(&'static str, String)],
    includes_type: bool,
    reservation: &Arc<MemoryReservation>,
) -> Result<Vec<u8>> {
    let RawSearchBody(mut header) = RawSearchBody::parse(api, pair[0].clone(), reservation).await?;
    // Convert arrays of names to comma-separated lists, as in a URL.
    for value in header.values_mut() {
        if let Some(names) =
            value.as_array().and_then(|it| it.iter().map(Value::as_str).collect::<Option<Vec<_>>>())
        {
            *value = names.join(",").into();
        }
    }
    // An empty list of names means that the URL's value applies.
    header.retain(|_, value| value != "");
    let mut params = Params::new(ParamLocation::Body("the header of a search"), Vec::new());
    params.add_values(&header)?;
    inherited.iter().for_each(|(name, value)| params.add_default(name, value));

    let mut either = |name, other| match (params.text(name)?, params.text(other)?) {
        (Some(_), Some(_)) => {
            Err(ApiError::illegal_argument(format!("give [{name}] or [{other}], not both")))
        }
        (one, other) => Ok(one.or(other)),
    };
    let index = either("index", "indices")?;
    let doc_type = either("type", "types")?;
    let url = UrlParts {
        index: index.as_deref().or(url.index),
        doc_type: doc_type.as_deref().or(url.doc_type),
        id: None,
    };

    let raw_body = RawSearchBody::parse(api, pair[1].clone(), reservation).await?;
    super::run(api, url, raw_body, &mut params, includes_type, reservation).await
}
