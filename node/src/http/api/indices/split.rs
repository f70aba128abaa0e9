//! Checks a request to split indices before it changes any of them.

use std::collections::{BTreeMap, BTreeSet};

use hyper::StatusCode;
use pawl_cluster::Catalog;
use pawl_cluster::limits::DISK_RESERVE_BYTES;
use pawl_proto::{Index, NodeId};

use crate::http::context::Api;
use crate::http::wire::admin::Deadline;
use crate::http::wire::error::{ApiError, Result};

/// Checks that each index can get this number of shards, and that the nodes have room for that.
///
/// A node keeps a copy until the switch, and builds its successors beside it. So it needs the size
/// of the copy again, and further room for the rows that every new shard gets. Splits that are in
/// progress are counted in full.
pub(super) async fn check(
    api: &Api,
    catalog: &Catalog,
    indices: &[&Index],
    shards: u32,
    deadline: Deadline,
) -> Result<()> {
    indices.iter().try_for_each(|index| catalog.check_shard_count(index, shards))?;
    let is_new = |index: &&&Index| index.split.is_none() && index.shards.len() != shards as usize;
    let new: Vec<&Index> = indices.iter().filter(is_new).copied().collect();
    let copies = new.iter().flat_map(|index| &index.shards).flat_map(|shard| &shard.assigned);
    let nodes: BTreeSet<NodeId> = copies.map(|copy| copy.node).collect();

    let in_progress = catalog.indices().filter_map(|it| Some((it, it.split.as_ref()?.shards)));
    let factors: BTreeMap<_, _> = (new.iter().map(|index| (*index, shards)).chain(in_progress))
        .map(|(index, shards)| (index.id, u64::from(shards) / index.shards.len() as u64))
        .collect();

    // A node that does not reply is down, and will get its copies by a rebuild.
    for (node, usage) in api.client.collect_usage(nodes, deadline.remaining() / 2).await {
        let needs =
            usage.copies.iter().filter(|it| catalog.shard(it.partition).is_some()).filter_map(
                |it| {
                    let factor = factors.get(&it.partition.index)?;
                    Some(it.table_bytes + it.segment_bytes + it.shared_bytes * (factor - 1))
                },
            );
        let needed_bytes: u64 = needs.sum();
        let free_bytes = usage.free_bytes.saturating_sub(DISK_RESERVE_BYTES);
        if needed_bytes > free_bytes {
            let name = catalog.members.get(&node).map_or("", |member| &member.info.name);
            let reason = format!(
                "the split needs about {} MiB on node [{name}], which has {} MiB to spare; free \
                 some disk space first",
                needed_bytes.div_ceil(1 << 20),
                free_bytes >> 20,
            );
            return Err(ApiError::new(
                StatusCode::BAD_REQUEST,
                "insufficient_disk_space_exception",
                reason,
            ));
        }
    }
    Ok(())
}
