//! Flushes tables, forces merges, prepares remaps, ends scrolls, and collects each node's disk
//! usage.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::{StreamExt, stream};
use pawl_proto::operation::Action;
use pawl_proto::outcome::Kind;
use pawl_proto::search::{Freshness, Phase};
use pawl_proto::{
    ForceMerge, IndexId, NodeId, NodeUsage, Operation, PartitionId, Remap, Search, SearchResult,
    UsageRequest,
};

use super::{Client, Deadline, SearchError};
use crate::env::{Batch, Call, Reply, RequestFailure, ServedBy};
use crate::limits::MAX_CONCURRENT_SHARD_REQUESTS;
use crate::timing::{REPLY_GRACE_PERIOD, TICK};

impl Client {
    /// Returns the usage of those `nodes` that reply in time.
    pub async fn collect_usage(
        &self,
        nodes: BTreeSet<NodeId>,
        timeout: Duration,
    ) -> BTreeMap<NodeId, NodeUsage> {
        self.collect_usage_with_segments(nodes, Vec::new(), timeout).await
    }

    /// Like [`collect_usage`](Self::collect_usage), but also lists the segments of `indices`.
    pub async fn collect_usage_with_segments(
        &self,
        nodes: BTreeSet<NodeId>,
        indices: Vec<IndexId>,
        timeout: Duration,
    ) -> BTreeMap<NodeId, NodeUsage> {
        let phase = Phase::Usage(UsageRequest { with_segments: indices });
        let replies = self.ask_nodes(nodes, phase, timeout).await;
        replies.into_iter().filter_map(|(node, result)| Some((node, result.usage?))).collect()
    }

    /// Has `nodes` write their tables' memory buffers to files, and returns the nodes that did so
    /// in time.
    pub async fn flush(&self, nodes: BTreeSet<NodeId>, timeout: Duration) -> BTreeSet<NodeId> {
        self.ask_nodes(nodes, Phase::Flush(true), timeout).await.into_keys().collect()
    }

    /// Ends every scroll on those `nodes` that reply in time, and returns the number of search
    /// contexts that each released.
    pub async fn release_scrolls(&self, nodes: BTreeSet<NodeId>, timeout: Duration) -> Vec<u64> {
        let replies = self.ask_nodes(nodes, Phase::ReleaseScrolls(true), timeout).await;
        replies.into_values().map(|result| result.total).collect()
    }

    /// Has the primary of each partition merge its search index. Returns a result for each
    /// partition.
    pub async fn force_merge(
        &self,
        partitions: &[PartitionId],
        request: ForceMerge,
        timeout: Duration,
    ) -> Vec<Result<(), SearchError>> {
        let deadline = Deadline::after(timeout);
        let merge = |partition: PartitionId| async move {
            self.check_partition(partition).map_err(SearchError::Failed)?;
            self.maintain(
                partition,
                ServedBy::Primary,
                Phase::ForceMerge(request),
                Freshness::Refresh,
                deadline,
            )
            .await?;
            Ok(())
        };
        let merges: Vec<_> = partitions.iter().copied().map(merge).collect();
        stream::iter(merges).buffered(MAX_CONCURRENT_SHARD_REQUESTS).collect().await
    }

    /// Waits until the primary of each partition could switch its searches to the mapping of
    /// `remap`.
    pub(crate) async fn prepare_remap(
        &self,
        partitions: impl Iterator<Item = PartitionId>,
        remap: &Remap,
        timeout: Duration,
    ) -> Result<(), SearchError> {
        // Only a remap that checks the documents must wait for all of them.
        let freshness = if remap.may_fail { Freshness::Refresh } else { Freshness::Default };
        let prepare = |partition| {
            let phase = Phase::PrepareRemap(remap.id);
            self.maintain(partition, ServedBy::Primary, phase, freshness, Deadline::after(timeout))
        };

        // Every partition is asked, even after a timeout, so that they all work at the same time.
        let requests: Vec<_> = partitions.map(prepare).collect();
        let replies: Vec<_> =
            stream::iter(requests).buffered(MAX_CONCURRENT_SHARD_REQUESTS).collect().await;
        let errors = replies.into_iter().filter_map(Result::err);
        errors.max_by_key(|error| matches!(error, SearchError::Rejected(_))).map_or(Ok(()), Err)
    }

    /// Sends a request about a partition to the search service of one node.
    pub(crate) async fn ask_search_service(
        &self,
        node: NodeId,
        partition: PartitionId,
        phase: Phase,
        timeout: Duration,
    ) -> Option<SearchResult> {
        let deadline = Deadline::after(timeout);
        self.maintain(partition, ServedBy::Node(node), phase, Freshness::Default, deadline)
            .await
            .ok()
    }

    async fn ask_nodes(
        &self,
        nodes: BTreeSet<NodeId>,
        phase: Phase,
        timeout: Duration,
    ) -> BTreeMap<NodeId, SearchResult> {
        let phase = &phase;
        let ask = |node| async move {
            let result =
                self.ask_search_service(node, PartitionId::default(), phase.clone(), timeout);
            Some((node, result.await?))
        };
        futures::future::join_all(nodes.into_iter().map(ask)).await.into_iter().flatten().collect()
    }

    async fn maintain(
        &self,
        partition: PartitionId,
        served_by: ServedBy,
        phase: Phase,
        freshness: Freshness,
        deadline: Deadline,
    ) -> Result<SearchResult, SearchError> {
        let search = Search {
            freshness: freshness.into(),
            timeout_ms: deadline.ticks().max(REPLY_GRACE_PERIOD).0 * TICK.as_millis() as u64,
            phase: Some(phase),
            ..Search::default()
        };
        let action = Some(Action::Search(search.into()));
        let batch = Batch {
            partition,
            operations: vec![Operation { action, ..Operation::default() }],
            served_by,
            active_copies: 1,
            reservation: Default::default(),
            opaque_id: self.opaque_id(),
        };
        let failure = match self.0.inbox.call(Call::Execute(batch, deadline.ticks())).await {
            Some(Reply::Executed { unfinished: Some((failure, _)), .. }) => failure,
            Some(Reply::Executed { mut outcomes, .. }) => {
                match outcomes.pop().and_then(|outcome| outcome.kind) {
                    Some(Kind::SearchResult(mut result)) => {
                        let failure = result.failure.take();
                        return failure.map_or(Ok(*result), |it| Err(SearchError::Rejected(it)));
                    }
                    _ => RequestFailure::NoPrimary,
                }
            }
            _ => RequestFailure::Stopping,
        };
        Err(SearchError::Failed(failure))
    }
}
