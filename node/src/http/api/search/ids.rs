//! Encodes and decodes the id of a scroll or a point in time.
//!
//! The id lists the node and the search context of each partition, so any node can continue the
//! search.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use pawl_cluster::SearchTarget;
use pawl_cluster::limits::MAX_CLUSTER_SHARDS;
use pawl_proto::{ContextRef, ContextRefs, PartitionId};
use prost::Message;

use crate::http::wire::error::{ApiError, Result, abbreviate};

/// Starts every id, so that the id of a search over no shards is not empty.
const FORMAT_PREFIX: char = '1';

pub(super) fn encode(targets: &[SearchTarget]) -> String {
    let to_context_ref = |SearchTarget { partition, filters, context }: &SearchTarget| {
        let (node, context) = (*context)?;
        Some(ContextRef {
            index: partition.index,
            shard: partition.shard,
            generation: partition.generation,
            node,
            context,
            filters: filters.clone(),
        })
    };
    let contexts = ContextRefs { contexts: targets.iter().filter_map(to_context_ref).collect() };
    format!("{FORMAT_PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(contexts.encode_to_vec()))
}

pub(super) fn decode(id: &str) -> Result<Vec<SearchTarget>> {
    let bytes =
        id.trim().strip_prefix(FORMAT_PREFIX).and_then(|id| BASE64_URL_SAFE_NO_PAD.decode(id).ok());
    let contexts = bytes
        .and_then(|bytes| ContextRefs::decode(&bytes[..]).ok())
        .filter(|it| it.contexts.len() <= 2 * MAX_CLUSTER_SHARDS);
    let contexts = contexts
        .ok_or_else(|| {
            ApiError::illegal_argument(format!("Cannot parse the id [{}]", abbreviate(id)))
        })?
        .contexts;
    let to_target =
        |ContextRef { index, shard, generation, node, context, filters }| SearchTarget {
            partition: PartitionId { index, shard, generation },
            filters,
            context: Some((node, context)),
        };
    Ok(contexts.into_iter().map(to_target).collect())
}
