//! `_msearch`: pairs of lines, each a search of its own.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, stream};
use hyper::StatusCode;
use pawl_cluster::Claim;
use pawl_cluster::limits::{SEARCH_BYTES, SEARCH_ITEMS};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::body::Given;
use crate::http::document::Url;
use crate::http::error::{ApiError, Result};
use crate::http::params::{Params, Place};
use crate::http::reply::{Object, Reply};
use crate::http::request::Request;
use crate::http::{Api, json};

/// The searches of one request that run at a time.
const AT_ONCE: usize = 8;
/// The parameters that the URL gives each search, unless its header does.
const INHERITED: [&str; 8] = [
    "search_type",
    "typed_keys",
    "rest_total_hits_as_int",
    "routing",
    "timeout",
    "ignore_unavailable",
    "allow_no_indices",
    "expand_wildcards",
];

pub(in crate::http) async fn multi_search(
    api: &Api,
    mut request: Request<'_>,
    url: Url<'_>,
) -> Result<Reply> {
    let (start, mut inherited) = (Instant::now(), Vec::new());
    for name in INHERITED {
        inherited.extend(request.params.text(name)?.map(|value| (name, value.into_owned())));
    }
    super::body::accept_idle_options(&mut request.params)?;
    request.params.ignore(&["max_concurrent_searches"]);
    request.params.finish()?;
    let body = request.body_within(SEARCH_BYTES, "the msearch")?;
    // A header may be an empty line, so blank lines count, but for those at the end.
    let lines = body.trim_ascii_end().split(|byte| *byte == b'\n').take(2 * SEARCH_ITEMS + 2);
    let mut lines: Vec<Bytes> = lines.map(|line| body.slice_ref(line)).collect();
    if lines.len() % 2 == 1 && lines[0].trim_ascii().is_empty() {
        lines.remove(0);
    }
    if lines.len() > 2 * SEARCH_ITEMS {
        return Err(ApiError::illegal(format!("an msearch may have {SEARCH_ITEMS} searches")));
    }
    if lines.len() % 2 == 1 {
        let first = lines[0].clone();
        let layout = api.workers.run(first.len(), move || json::layout_fault(&first, true)).await;
        return Err(ApiError::illegal(
            layout.unwrap_or("the last header of the msearch has no body after it"),
        ));
    }
    let shows_type = request.is_compatible_with_7();
    let one = |pair| one(api, url, pair, &inherited, shows_type, request.claim);
    let searches: Vec<_> = lines.chunks(2).map(one).collect();
    let answers: Vec<Result<Vec<u8>>> = stream::iter(searches).buffered(AT_ONCE).collect().await;
    let with_status = |answer: Result<Vec<u8>>| match answer {
        Ok(json) => [&json[..json.len() - 1], br#","status":200}"#].concat(),
        Err(error) => {
            json!({ "error": error.to_json_with_root(), "status": error.status().as_u16() })
                .to_string()
                .into()
        }
    };
    let responses =
        [&b"["[..], &answers.into_iter().map(with_status).collect::<Vec<_>>().join(&b','), b"]"]
            .concat();
    let json = Object::bytes(|out| {
        out.field("took", start.elapsed().as_millis()).raw("responses", &responses);
    });
    Ok(Reply::raw(StatusCode::OK, json))
}

async fn one(
    api: &Api,
    url: Url<'_>,
    pair: &[Bytes],
    inherited: &[(&'static str, String)],
    shows_type: bool,
    claim: &Arc<Claim>,
) -> Result<Vec<u8>> {
    let Given(mut header) = Given::parse(api, pair[0].clone(), claim).await?;
    for value in header.values_mut() {
        if let Some(names) =
            value.as_array().and_then(|it| it.iter().map(Value::as_str).collect::<Option<Vec<_>>>())
        {
            *value = names.join(",").into();
        }
    }
    // An empty list of names leaves the choice to the URL.
    header.retain(|_, value| value != "");
    let mut params = Params::new(Place::Body("the header of a search"), Vec::new());
    params.add_values(&header)?;
    inherited.iter().for_each(|(name, value)| params.add_default(name, value));
    let mut either = |name, other| match (params.text(name)?, params.text(other)?) {
        (Some(_), Some(_)) => {
            Err(ApiError::illegal(format!("give [{name}] or [{other}], not both")))
        }
        (one, other) => Ok(one.or(other)),
    };
    let (index, doc_type) = (either("index", "indices")?, either("type", "types")?);
    let url = Url {
        index: index.as_deref().or(url.index),
        doc_type: doc_type.as_deref().or(url.doc_type),
        id: None,
    };
    let given = Given::parse(api, pair[1].clone(), claim).await?;
    super::run(api, url, given, &mut params, shows_type, claim).await
}
