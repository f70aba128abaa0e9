//! `/{index}/_import`: imports what `_bulk` cannot express, for `pawl import`.
//!
//! That is tombstones, the fencing tokens of documents, idempotency records and inferred field
//! types. The request body is protobuf.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use pawl_cluster::Catalog;
use pawl_cluster::limits::{ITEM_OVERHEAD_BYTES, MAX_DEFINITION_BYTES};
use pawl_cluster::search::{self, Mapping};
use pawl_proto::admin_request::Change;
use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use pawl_proto::{
    Document, FencingToken, ImportedRow, ImportedRows, Index, InferFields, InferredField,
    PartitionId, Row, row,
};
use prost::Message;
use serde_json::json;

use crate::http::api::{backup, tasks};
use crate::http::authorize;
use crate::http::context::Api;
use crate::http::wire::admin;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;

/// How far an imported fence may be ahead of the current time in microseconds and still count as a
/// fencing token. A restore starts tokens at that time, and a salvage moves them ahead of it. A
/// fence beyond this lead is a number that the client chose itself.
const MAX_TOKEN_LEAD: u64 = 1 << 40;

/// Returns what an import needs to know before it writes: the lock document types. The index need
/// not exist.
pub(crate) fn import_info(api: &Api, mut request: Request<'_>, name: &str) -> Result<ApiResponse> {
    request.finish_without_body()?;
    authorize::check_can_manage(api, name)?;
    Ok(ApiResponse::ok(&json!({ "lock_types": api.client.catalog().lock_types })))
}

/// Merges rows into a live index. Responds with the position, status and reason of each rejected
/// row.
pub(crate) async fn merge(api: &Api, mut request: Request<'_>, name: &str) -> Result<ApiResponse> {
    authorize::check_can_manage(api, name)?;
    let (ImportedRows { rows, inferred }, timeout) = backup::decode_request(&mut request)?;
    let catalog = api.client.fresh_catalog_for(&[name], timeout).await?;
    let index = catalog.index_named(name).ok_or_else(|| ApiError::index_not_found(name))?;
    if !inferred.is_empty() {
        add_inferred(api, index, inferred, timeout).await?;
    }

    // Group the rows by partition. One row may go to several.
    let mut batches: BTreeMap<PartitionId, (Vec<usize>, Vec<Row>)> = BTreeMap::new();
    for (position, imported) in rows.iter().enumerate() {
        for partition in target_partitions(imported, index, &catalog)? {
            request.reservation.grow(ITEM_OVERHEAD_BYTES + imported.row.encoded_len())?;
            let (positions, rows) = batches.entry(partition).or_default();
            positions.push(position);
            rows.push(imported.row.clone());
        }
    }

    raise_tokens(api, &rows, timeout).await?;
    let mut rejected = BTreeMap::new();
    for (partition, (positions, batch)) in batches {
        let outcomes =
            api.client.merge_rows(partition, batch, timeout, request.reservation).await?;
        for (position, outcome) in positions.into_iter().zip(outcomes) {
            let Some(Kind::Rejected(rejection)) = outcome.kind else { continue };
            // When several indices are merged into one, each may have a task marker for the same
            // key. One marker is enough, so the duplicate is not an error.
            let is_reused = matches!(rejection.reason, Some(Reason::IdempotencyKeyReused(_)));
            if !(is_reused && tasks::is_marker(&rows[position].row)) {
                rejected.insert(position, ApiError::from(rejection));
            }
        }
    }
    let rejected = rejected.iter().map(|(position, error)| {
        json!({ "position": position, "status": error.status().as_u16(), "reason": error.reason() })
    });
    Ok(ApiResponse::ok(&json!({ "refused": Vec::from_iter(rejected) })))
}

async fn add_inferred(
    api: &Api,
    index: &Index,
    mut fields: Vec<InferredField>,
    timeout: Duration,
) -> Result<()> {
    let bytes = fields.iter().map(Message::encoded_len).sum();
    ApiError::check_size("the list of inferred fields", bytes, MAX_DEFINITION_BYTES)?;
    let known: BTreeSet<&str> = index.inferred.iter().map(|field| field.path.as_str()).collect();
    fields.retain(|field| !known.contains(field.path.as_str()));

    let copy = index.clone();
    let all = [&index.inferred[..], &fields].concat();
    let check = move || {
        let settings = search::SearchSettings::from_raw(&copy.settings.raw);
        let old = Mapping::new(&copy.mapping, &copy.inferred, settings.clone());
        Mapping::new(&copy.mapping, &all, settings).check_update(&old)
    };
    api.workers.run(MAX_DEFINITION_BYTES, check).await?;

    let infer =
        InferFields { index: index.id, known: index.inferred.len() as u32, fields, remap: None };
    admin::acknowledged(api.client.change(Change::InferFields(infer), timeout).await?, |_| None)
        .map(drop)
}

/// Returns the partitions that must receive a row. A tombstone includes its routing, so it has
/// exactly one. Other rows do not, so they go to every shard that their document could be on.
fn target_partitions(
    imported: &ImportedRow,
    index: &Index,
    catalog: &Catalog,
) -> Result<Vec<PartitionId>> {
    let ImportedRow { row, shard, shards } = imported;
    if shard.is_some_and(|shard| shard >= *shards) {
        return Err(ApiError::illegal_argument("a row names a shard that its source did not have"));
    }
    let document = row.value.clone().filter(|_| row.kind() == row::Kind::Document);
    let routing = document.and_then(|value| Document::decode(value).ok()?.routing);
    let partition =
        catalog.partition_for(index, &row.doc_type, routing.as_ref().unwrap_or(&row.id));
    if partition.shard.is_none() || row.kind() == row::Kind::Document {
        return Ok(vec![partition]);
    }
    let (shard, shards) = shard.map_or((0, 1), |shard| (shard, *shards));
    let possible = possible_shards(shard, shards, index.shards.len() as u32);
    Ok(possible.map(|shard| PartitionId { shard: Some(shard), ..partition }).collect())
}

/// Returns the shards, out of `to`, that a routing value can map to if it maps to `shard` out of
/// `from`. A shard number is a hash modulo the shard count, so the old and new numbers are
/// congruent modulo the greatest common divisor of the two counts.
fn possible_shards(shard: u32, from: u32, to: u32) -> impl Iterator<Item = u32> {
    let (mut divisor, mut rest) = (from, to);
    while rest != 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    (shard % divisor..to).step_by(divisor as usize)
}

/// Raises this cluster's token counter above the imported fences. Otherwise those fences would
/// reject writes by the holders of this cluster's locks.
async fn raise_tokens(api: &Api, rows: &[ImportedRow], timeout: Duration) -> Result<()> {
    let limit = api.client.wall_ms().saturating_mul(1000).saturating_add(MAX_TOKEN_LEAD);
    let fences = rows.iter().map(|it| &it.row).filter(|row| row.kind() == row::Kind::Fence);
    let fences = fences.filter_map(|row| FencingToken::decode(row.value.clone()?).ok());
    if let Some(highest) = fences.filter(|fence| fence.0 <= limit).max() {
        let applied = api.client.change(Change::RaiseTokens(highest), timeout).await?;
        admin::acknowledged(applied, |_| None)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use pawl_cluster::shard_of;

    use super::*;

    #[test]
    fn the_possible_shards_are_exactly_those_that_routing_values_reach() {
        for (from, to) in [(1, 1), (1, 4), (4, 1), (4, 4), (2, 3), (4, 6), (6, 3), (3, 9)] {
            for shard in 0..from {
                let routings = (0..500).map(|number| number.to_string());
                let routings = routings.filter(|it| shard_of(it, from) == shard);
                let reached: BTreeSet<u32> = routings.map(|it| shard_of(&it, to)).collect();
                assert_eq!(BTreeSet::from_iter(possible_shards(shard, from, to)), reached);
            }
        }
    }
}
