//! Reads and changes the cluster metadata, and collects statistics.
//!
//! `creation` creates indices, and `blocks` waits for a write block to take full effect.

mod blocks;
mod creation;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use pawl_proto::admin_request::Change;
use pawl_proto::{NodeId, NodeStats, StoredScript};

use super::{Client, Deadline};
use crate::env::{Call, MetadataChangeResult, Reply, RequestFailure};
use crate::metadata::{Catalog, ClusterStatus};
use crate::timing::REPLY_GRACE_PERIOD;

impl Client {
    /// Returns the cluster's status, including every change that was committed before this call.
    pub async fn status(&self, timeout: Duration) -> Result<ClusterStatus, RequestFailure> {
        let deadline = Deadline::after(timeout);
        self.wait_until_formed(deadline).await?;
        self.request_status(Call::FreshStatus(deadline.ticks().max(REPLY_GRACE_PERIOD))).await
    }

    /// Returns an up-to-date catalog in which none of `names` is pending deletion. If one of these
    /// indices is missing from it, no node can still be serving that index.
    pub async fn fresh_catalog_for(
        &self,
        names: &[&str],
        timeout: Duration,
    ) -> Result<Arc<Catalog>, RequestFailure> {
        let deadline = Deadline::after(timeout);
        self.status(timeout).await?;
        let has_no_pending_deletion = |catalog: &Catalog| {
            !names.iter().any(|name| catalog.is_pending_deletion(name) && !catalog.is_alias(name))
        };
        self.wait_for_catalog_until(
            has_no_pending_deletion,
            deadline,
            RequestFailure::IndexBeingDeleted,
        )
        .await
    }

    /// Returns the cluster's status as this node last saw it. This needs no majority.
    pub async fn local_status(&self) -> Result<ClusterStatus, RequestFailure> {
        self.catalog().cluster.ok_or(RequestFailure::NoLeader)?;
        self.request_status(Call::LocalStatus).await
    }

    /// Returns a stored script. A script is reported missing only after the catalog has been
    /// confirmed with the Raft leader.
    pub async fn script(
        &self,
        id: &str,
        timeout: Duration,
    ) -> Result<Option<StoredScript>, RequestFailure> {
        match self.catalog().scripts.get(id) {
            Some(script) => Ok(Some(script.clone())),
            None => Ok(self.status(timeout).await?.catalog.scripts.get(id).cloned()),
        }
    }

    /// Changes the metadata, and waits until every node that is up has applied the change.
    pub async fn change(
        &self,
        change: Change,
        timeout: Duration,
    ) -> Result<MetadataChangeResult, RequestFailure> {
        let deadline = Deadline::after(timeout);
        self.wait_until_formed(deadline).await?;
        match self
            .0
            .inbox
            .call(Call::ChangeMetadata(change.into(), deadline.ticks().max(REPLY_GRACE_PERIOD)))
            .await
        {
            Some(Reply::MetadataChanged(result)) => result,
            _ => Err(RequestFailure::OutcomeUnknown),
        }
    }

    /// Returns the statistics of the members that reply in time.
    pub async fn collect_stats(&self) -> Result<BTreeMap<NodeId, NodeStats>, RequestFailure> {
        self.collect_stats_from(self.catalog().members.keys().copied().collect()).await
    }

    /// Returns the statistics of this node.
    pub async fn local_stats(&self) -> Result<NodeStats, RequestFailure> {
        let mut stats = self.collect_stats_from(vec![self.node_info().id]).await?;
        stats.remove(&self.node_info().id).ok_or(RequestFailure::Stopping)
    }

    async fn collect_stats_from(
        &self,
        nodes: Vec<NodeId>,
    ) -> Result<BTreeMap<NodeId, NodeStats>, RequestFailure> {
        self.catalog().cluster.ok_or(RequestFailure::NoLeader)?;
        match self.0.inbox.call(Call::CollectStats(nodes)).await {
            Some(Reply::StatsCollected(stats)) => Ok(stats),
            _ => Err(RequestFailure::Stopping),
        }
    }

    async fn request_status(&self, call: Call) -> Result<ClusterStatus, RequestFailure> {
        match self.0.inbox.call(call).await {
            Some(Reply::Status(result)) => result,
            _ => Err(RequestFailure::Stopping),
        }
    }
}
