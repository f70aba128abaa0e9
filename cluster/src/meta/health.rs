//! How the cluster looks from one node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use pawl_proto::{Index, IndexId, NodeId, Placement, Shard};

use super::Catalog;
use crate::limits::VOTERS;

/// Health, in Elasticsearch's terms. A greater one is healthier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Color {
    /// Some shard cannot serve.
    Red,
    /// Every shard can serve, but some lack a copy.
    Yellow,
    /// Every copy is in sync.
    Green,
}

/// What an assigned copy is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyState {
    /// It is in sync, and its node is up.
    Started,
    /// Its node is up, and it is catching up.
    Initializing,
    /// Its node is down.
    Down,
}

/// The catalog, with what one node knows of who is up.
#[derive(Clone, Debug)]
pub struct Status {
    /// The metadata.
    pub catalog: Arc<Catalog>,
    /// The Raft leader.
    pub leader: Option<NodeId>,
    /// The members that vote in Raft.
    pub voters: BTreeSet<NodeId>,
    /// The members that are up, in the run that the catalog knows.
    pub running: BTreeSet<NodeId>,
    /// How many live lock documents each index has, if it ever had one.
    pub lock_documents: BTreeMap<IndexId, u64>,
}

impl Status {
    /// The health of the whole cluster.
    pub fn color(&self) -> Color {
        self.catalog
            .indices()
            .map(|index| self.index_color(index))
            .fold(self.raft_color(), Ord::min)
    }

    /// Yellow while a node that has joined still awaits its vote: its copies may be in sync, but
    /// it could not yet help to promote them.
    pub fn raft_color(&self) -> Color {
        let awaits_vote = |node| self.running.contains(&node) && !self.voters.contains(&node);
        match self.catalog.is_formed() {
            false => Color::Red,
            true if self.voters.len() < VOTERS && self.catalog.staying().any(awaits_vote) => {
                Color::Yellow
            }
            true => Color::Green,
        }
    }

    /// The health of one index.
    pub fn index_color(&self, index: &Index) -> Color {
        let color = |shard: &Shard| match self.started(shard) {
            _ if !self.is_serving(shard) => Color::Red,
            started if started < self.catalog.copies_asked(index) => Color::Yellow,
            _ => Color::Green,
        };
        index.shards.iter().map(color).fold(Color::Green, Ord::min)
    }

    /// Whether a shard has a primary that can commit.
    pub fn is_serving(&self, shard: &Shard) -> bool {
        self.catalog.is_primary_current(shard) && self.running.contains(&shard.primary.node)
    }

    /// What a copy is doing.
    pub fn copy_state(&self, shard: &Shard, copy: &Placement) -> CopyState {
        match (self.running.contains(&copy.node), shard.in_sync.contains(copy)) {
            (true, true) => CopyState::Started,
            (true, false) => CopyState::Initializing,
            (false, _) => CopyState::Down,
        }
    }

    /// How many copies of a shard are started.
    pub fn started(&self, shard: &Shard) -> usize {
        shard.assigned.iter().filter(|it| self.copy_state(shard, it) == CopyState::Started).count()
    }
}
