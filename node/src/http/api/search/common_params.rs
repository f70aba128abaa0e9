//! Parses the parameters that several search APIs share.

use std::time::Duration;

use pawl_cluster::Catalog;
use pawl_cluster::timing::MAX_KEEP_ALIVE;

use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::params::{self, Params};

const DEFAULT_COUNT_LIMIT: u64 = 10_000;

/// Consumes a number of documents, which must fit a Java `int` and not be negative.
pub(crate) fn parse_count(params: &mut Params<'_>, name: &'static str) -> Result<Option<usize>> {
    let Some(text) = params.text(name)? else { return Ok(None) };
    match text.parse::<i128>() {
        Ok(count @ 0..=0x7FFF_FFFF) => Ok(Some(count as usize)),
        Ok(count @ ..0) => Err(ApiError::illegal_argument(format!(
            "[{name}] parameter cannot be negative, found [{count}]"
        ))),
        Ok(count) => Err(ApiError::bad_request(
            "input_coercion_exception",
            format!("Numeric value ({count}) out of range of int"),
        )),
        Err(_) => Err(ApiError::illegal_argument(format!(
            "Failed to parse int parameter [{name}] with value [{text}]"
        ))),
    }
}

pub(crate) fn parse_keep_alive(
    params: &mut Params<'_>,
    name: &'static str,
    catalog: &Catalog,
) -> Result<Option<Duration>> {
    let given = params.peek(name).map(str::to_owned);
    let keep_alive = params.duration_within(name, Duration::ZERO..=MAX_KEEP_ALIVE)?;
    match given.zip(catalog.cluster_setting("search.max_keep_alive")) {
        Some((given, limit)) if keep_alive > params::parse_duration(limit) => {
            Err(ApiError::illegal_argument(format!(
                "Keep alive for request ({given}) is too large. It must be less than ({limit}). This limit can be \
             set by changing the [search.max_keep_alive] cluster level setting."
            )))
        }
        _ => Ok(keep_alive),
    }
}

/// Consumes the options that only tune Elasticsearch, and unsupported options whose values turn
/// them off.
pub(crate) fn accept_noop_options(params: &mut Params<'_>) -> Result<()> {
    for name in ["explain", "profile"] {
        if params.flag(name)? == Some(true) {
            return Err(ApiError::unsupported(format!("[{name}] in a search")));
        }
    }
    // `_search` and `_count` support this option, and do not leave it to be found here.
    if parse_count(params, "terminate_after")?.is_some_and(|limit| limit > 0) {
        return Err(ApiError::unsupported("[terminate_after] in this request"));
    }
    params.ignore(&[
        "request_cache",
        "batched_reduce_size",
        "max_concurrent_shard_requests",
        "stats",
    ]);
    params.ignore(&[
        "pre_filter_shard_size",
        "ccs_minimize_roundtrips",
        "allow_partial_search_results",
    ]);
    Ok(())
}

/// Parses `track_total_hits` into the number of matches to count. `None` disables counting.
pub(super) fn parse_count_limit(
    track_total_hits: Option<&str>,
    is_plain_number: bool,
) -> Result<Option<u64>> {
    match track_total_hits.map(|text| (text, text.parse::<i64>())) {
        None if is_plain_number => Ok(Some(u64::MAX)),
        None => Ok(Some(DEFAULT_COUNT_LIMIT)),
        Some(("true" | "", _) | (_, Ok(0x7FFF_FFFF))) => Ok(Some(u64::MAX)),
        Some(("false", _) | (_, Ok(-1))) => Ok(None),
        Some((_, Ok(count @ 0..))) if is_plain_number => Err(ApiError::illegal_argument(format!(
            "[rest_total_hits_as_int] cannot be used if the tracking of total hits is not accurate, got {count}"
        ))),
        Some((_, Ok(count @ 0..))) => Ok(Some(count.cast_unsigned())),
        Some((text, _)) => Err(ApiError::illegal_argument(format!(
            "[track_total_hits] parameter must be positive or equals to -1, got {text}"
        ))),
    }
}
