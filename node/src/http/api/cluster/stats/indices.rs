//! `_stats`: the statistics of indices and of their shards.

use pawl_cluster::{ClusterStatus, CopyState};
use pawl_proto::Index;
use serde_json::{Value, json};

use super::{IndexStatistics, Metrics, Totals, copy_count, ignore_detail_params, index_statistics};
use crate::http::api::cluster::health::{color_name, recent_status};
use crate::http::context::Api;
use crate::http::resolve;
use crate::http::wire::error::Result;
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;

/// The memory that the sections of one index or copy take while the response is built.
const ENTRY_BYTES: usize = 8 << 10;

pub(crate) async fn get(
    api: &Api,
    mut request: Request<'_>,
    names: &str,
    metrics: Option<&str>,
) -> Result<ApiResponse> {
    let metrics = Metrics::parse_for_indices(metrics, &request)?;
    let (timeout, indices_options) = resolve::common_params(&mut request)?;
    let levels = [("cluster", None), ("indices", Some(false)), ("shards", Some(true))];
    let level = request.params.choice("level", &levels)?.unwrap_or(Some(false));
    request.params.flag("forbid_closed_indices")?;
    ignore_detail_params(&mut request)?;
    request.finish_without_body()?;

    let status = recent_status(api, timeout).await?;
    let indices = indices_options.resolve_indices(api, &status.catalog, names)?;
    let statistics = index_statistics(api, &status, &indices).await?;

    let total = copy_count(&status, &indices);
    let successful = statistics.values().map(|index| index.copies().count()).sum::<usize>();
    // An unassigned replica is no failure, but a missing primary leaves the sums too low.
    let failed: usize = statistics.values().map(IndexStatistics::missing_primaries).sum();
    let sum = |part: fn(&IndexStatistics) -> Totals| {
        statistics.values().map(part).sum::<Totals>().to_json(&metrics)
    };
    let mut body = json!({
        "_shards": { "total": total.max(successful), "successful": successful, "failed": failed },
        "_all": {
            "primaries": sum(IndexStatistics::primaries),
            "total": sum(IndexStatistics::total),
        },
    });

    if let Some(with_shards) = level {
        let entries = 2 * indices.len() + if with_shards { successful } else { 0 };
        request.reservation.grow(entries * ENTRY_BYTES)?;
        let entry = |index: &&Index| {
            let statistics = &statistics[&index.id];
            let mut entry = json!({
                "uuid": index.id.to_string(),
                "health": color_name(status.index_color(index)),
                "status": "open",
                "primaries": statistics.primaries().to_json(&metrics),
                "total": statistics.total().to_json(&metrics),
            });
            if with_shards {
                entry["shards"] = shards_to_json(&status, index, statistics, &metrics);
            }
            (index.name.clone(), entry)
        };
        body["indices"] = indices.iter().map(entry).collect();
    }
    Ok(ApiResponse::ok(&body))
}

fn shards_to_json(
    status: &ClusterStatus,
    index: &Index,
    statistics: &IndexStatistics,
    metrics: &Metrics,
) -> Value {
    let shards = index.shards.iter().zip(&statistics.shards).enumerate();
    let entries = shards.map(|(number, (shard, copies))| {
        let copies = copies.iter().map(|copy| {
            let is_started = status.copy_state(shard, &copy.placement) == CopyState::Started;
            let mut entry = copy.totals.to_json(metrics);
            entry["routing"] = json!({
                "state": if is_started { "STARTED" } else { "INITIALIZING" },
                "primary": copy.is_primary,
                "node": copy.placement.node.to_string(),
                "relocating_node": null,
            });
            entry
        });
        (number.to_string(), copies.collect::<Value>())
    });
    entries.collect()
}
