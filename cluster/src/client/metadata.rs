//! Reads and changes of the metadata, and statistics.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use pawl_proto::admin_request::Change;
use pawl_proto::{CreateIndex, Index, IndexId, NodeId, Stats, StoredScript};

use super::{Client, Deadline};
use crate::machine::{Applied, Call, Failure, Reply};
use crate::meta::{Catalog, Status};
use crate::timing::ANSWER_GRACE;

impl Client {
    /// The cluster with every change that was committed before this call.
    pub async fn status(&self, timeout: Duration) -> Result<Status, Failure> {
        let deadline = Deadline::after(timeout);
        self.formed(deadline).await?;
        self.ask_status(Call::FreshStatus(deadline.ticks().max(ANSWER_GRACE))).await
    }

    /// A fresh catalog, in which any of these indices that is missing is gone on every node.
    pub async fn catalog_for(
        &self,
        names: &[&str],
        timeout: Duration,
    ) -> Result<Arc<Catalog>, Failure> {
        let deadline = Deadline::after(timeout);
        self.status(timeout).await?;
        let is_sealed = |catalog: &Catalog| {
            !names.iter().any(|name| catalog.is_sealing(name) && !catalog.is_alias(name))
        };
        self.catalog_where(is_sealed, deadline, Failure::Sealing).await
    }

    /// The cluster as this node last heard of it, which needs no majority.
    pub async fn local_status(&self) -> Result<Status, Failure> {
        self.catalog().cluster.ok_or(Failure::NoLeader)?;
        self.ask_status(Call::LocalStatus).await
    }

    /// A stored script. That there is none is said only after a fresh look.
    pub async fn script(
        &self,
        id: &str,
        timeout: Duration,
    ) -> Result<Option<StoredScript>, Failure> {
        match self.catalog().scripts.get(id) {
            Some(script) => Ok(Some(script.clone())),
            None => Ok(self.status(timeout).await?.catalog.scripts.get(id).cloned()),
        }
    }

    /// Makes an index with the name, settings, mapping and aliases of `index`, and with its copies on
    /// the nodes that are up.
    pub async fn create_index(
        &self,
        index: Index,
        shards: u32,
        timeout: Duration,
    ) -> Result<Applied, Failure> {
        let deadline = Deadline::after(timeout);
        self.catalog_for(&[&index.name], timeout).await?;
        let status = self.local_status().await?;
        let members = status.catalog.members.keys().copied();
        let avoid = members.filter(|node| !status.running.contains(node)).collect();
        let index = Index { id: IndexId(self.random()), created_ms: self.wall_ms(), ..index };
        self.change(Change::CreateIndex(CreateIndex { index, shards, avoid }), deadline.left())
            .await
    }

    /// Changes the metadata, and waits until every node that is up has acted on it.
    pub async fn change(&self, change: Change, timeout: Duration) -> Result<Applied, Failure> {
        let deadline = Deadline::after(timeout);
        self.formed(deadline).await?;
        match self.0.inbox.call(Call::Change(change, deadline.ticks().max(ANSWER_GRACE))).await {
            Some(Reply::Applied(result)) => result,
            _ => Err(Failure::Unknown),
        }
    }

    /// The statistics of the members that answer in time.
    pub async fn survey(&self) -> Result<BTreeMap<NodeId, Stats>, Failure> {
        self.survey_of(self.catalog().members.keys().copied().collect()).await
    }

    /// Those of this node.
    pub async fn stats(&self) -> Result<Stats, Failure> {
        let mut survey = self.survey_of(vec![self.profile().id]).await?;
        survey.remove(&self.profile().id).ok_or(Failure::Stopping)
    }

    async fn survey_of(&self, nodes: Vec<NodeId>) -> Result<BTreeMap<NodeId, Stats>, Failure> {
        self.catalog().cluster.ok_or(Failure::NoLeader)?;
        match self.0.inbox.call(Call::Survey(nodes)).await {
            Some(Reply::Surveyed(stats)) => Ok(stats),
            _ => Err(Failure::Stopping),
        }
    }

    async fn ask_status(&self, call: Call) -> Result<Status, Failure> {
        match self.0.inbox.call(call).await {
            Some(Reply::Status(result)) => result,
            _ => Err(Failure::Stopping),
        }
    }
}
