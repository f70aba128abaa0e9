//! Validates a search on the coordinating node, and completes it for the partitions.

use std::sync::Arc;
use std::time::Duration;

use pawl_cluster::search::limits::MAX_RESULT_WINDOW;
use pawl_cluster::{Catalog, MemoryReservation, SearchTarget, search};
use pawl_proto::{AliasNames, SearchSpec};

use super::lookups;
use crate::http::context::Api;
use crate::http::wire::error::{ApiError, Result};

/// Validates a search, and adds what the partitions cannot find out for themselves: the values of
/// its terms lookups and, if the query may refer to them, the names of aliases.
pub(crate) async fn prepare(
    spec: &mut SearchSpec,
    api: &Api,
    timeout: Duration,
    reservation: &Arc<MemoryReservation>,
) -> Result<search::ParsedSearch> {
    let (dependencies, request) = validate(spec, api).await?;
    let is_forbidden =
        api.client.catalog().cluster_setting("search.allow_expensive_queries") == Some("false");
    spec.forbids_expensive_queries = is_forbidden.then_some(true);
    if dependencies.needs_aliases {
        for index in api.client.catalog().indices().filter(|index| !index.aliases.is_empty()) {
            let names: Vec<String> = index.aliases.keys().cloned().collect();
            reservation.grow(names.iter().map(|name| size_of::<String>() + name.len()).sum())?;
            spec.aliases.insert(index.name.clone(), AliasNames { names });
        }
    }
    spec.has_details = dependencies.has_details.then_some(true);
    spec.lookups = lookups::fetch(dependencies.lookups, api, timeout, reservation).await?;
    Ok(request)
}

pub(super) async fn validate(
    spec: &SearchSpec,
    api: &Api,
) -> Result<(search::SearchDependencies, search::ParsedSearch)> {
    let body = spec.body.clone();
    let is_typed = spec.is_typed();
    let check = move || {
        search::ParsedSearch::parse(&body)
            .and_then(|request| Ok((request.check(is_typed)?, request)))
    };
    Ok(api.workers.run(spec.body.len(), check).await?)
}

/// Rejects a page that reaches beyond the lowest `max_result_window` of the target indices.
pub(crate) fn check_window(
    catalog: &Catalog,
    targets: &[SearchTarget],
    requested: usize,
    is_batch: bool,
) -> Result<()> {
    let windows = targets.iter().filter_map(|target| {
        Some(catalog.mapping(target.partition.index)?.settings().max_result_window)
    });
    match windows.min().unwrap_or(MAX_RESULT_WINDOW) {
        limit if requested <= limit => Ok(()),
        MAX_RESULT_WINDOW => Err(ApiError::illegal_argument(format!(
            "from + size must be at most {MAX_RESULT_WINDOW}, regardless of [index.max_result_window], \
             but was [{requested}]. Use a scroll or [search_after] with smaller pages."
        ))),
        limit if is_batch => Err(ApiError::illegal_argument(format!(
            "Batch size is too large, size must be less than or equal to: [{limit}] but was [{requested}]. \
             Scroll batch sizes cost as much memory as result windows so they are controlled by the \
             [index.max_result_window] index level setting."
        ))),
        limit => Err(ApiError::illegal_argument(format!(
            "Result window is too large, from + size must be less than or equal to: [{limit}] but was \
             [{requested}]. See the scroll api for a more efficient way to request large data sets. This \
             limit can be set by changing the [index.max_result_window] index level setting."
        ))),
    }
}

/// Rejects a sort whose values cannot be compared across the target indices.
pub(crate) fn check_sort(
    catalog: &Catalog,
    targets: &[SearchTarget],
    sort: &search::Sort,
) -> Result<()> {
    let mappings = targets.iter().filter_map(|target| catalog.mapping(target.partition.index));
    Ok(sort.check_comparable(&Vec::from_iter(mappings.map(Arc::as_ref)))?)
}
