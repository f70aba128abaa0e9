//! The second backlog that a partition has during a [remap](crate::indexing::remap).

use std::sync::Arc;

use pawl_proto::SearchFailure;
use pawl_search::Mapping;

use super::Backlog;
use crate::metadata::Catalog;

/// How an indexer treats the documents that its mapping was not made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::indexing) enum BuildMode {
    /// It infers their new fields, and leaves out incompatible values.
    Lenient,
    /// It leaves out their new fields too, because the next mapping declares them.
    WithoutNewFields,
    /// It fails the remap.
    Strict,
}

impl Backlog {
    /// The mapping by which this backlog is indexed. `None` if its index or its remap is gone.
    pub fn mapping(&self) -> Option<Arc<Mapping>> {
        // The catalog changes before a successor's remap is cleared, so it must be read second.
        let remap = self.remap();
        self.mapping_in(&self.shared.client.catalog(), remap)
    }

    /// The mapping for the given value of [`Self::remap`]. This takes no lock.
    pub fn mapping_in(&self, catalog: &Catalog, remap: Option<u64>) -> Option<Arc<Mapping>> {
        match remap {
            Some(remap) => catalog.remap_mapping(self.partition.index, remap).cloned(),
            None => catalog.mapping(self.partition.index).cloned(),
        }
    }

    pub fn build_mode(&self) -> BuildMode {
        let is_successor = self.is_successor();
        let catalog = self.shared.client.catalog();
        let remap = catalog.index(self.partition.index).and_then(|index| index.remap.as_ref());
        match (remap.map(|it| it.may_fail), is_successor) {
            (Some(true), true) => BuildMode::Strict,
            (Some(false), false) => BuildMode::WithoutNewFields,
            _ => BuildMode::Lenient,
        }
    }

    /// The remap for which this backlog is a successor.
    pub fn remap(&self) -> Option<u64> {
        self.state().remap
    }

    pub fn is_successor(&self) -> bool {
        self.state().remap.is_some()
    }

    pub fn successor(&self, remap: u64) -> Option<Arc<Self>> {
        self.state().successor.clone().filter(|it| it.state().remap == Some(remap))
    }

    /// Creates the successor for a remap, unless this backlog is closed, has one, or is a
    /// replica's.
    pub fn start_successor(&self, remap: u64) -> Option<Arc<Self>> {
        let mut state = self.state();
        // The catalog is read under the lock, so that `end_remap` cannot miss the successor.
        if state.is_closed
            || !state.is_primary
            || state.successor.is_some()
            || self.running_remap() != Some(remap)
        {
            return None;
        }

        let successor = Self::new(
            self.partition,
            self.split_shards,
            state.source.clone(),
            state.point,
            self.shared.clone(),
        );
        {
            let mut new = successor.state();
            new.point_transactions = state.point_transactions;
            new.horizon = state.horizon;
            new.transactions = state.transactions;
            new.term_history = state.term_history.clone();

            new.remap = Some(remap);
        }
        Some(state.successor.insert(successor.into()).clone())
    }

    /// If the successor's remap has ended, returns the backlog that must replace this one, if any.
    /// The other of the two is closed.
    pub fn end_remap(&self) -> Option<Arc<Self>> {
        let running = self.running_remap();
        let successor = self.state().successor.take_if(|it| it.state().remap != running)?;
        if successor.mapping().is_none() || successor.is_closed() {
            successor.close();
            return None;
        }

        let progress = self.progress();
        self.close();
        {
            let state = &mut *successor.state();
            state.remap = None;
            state.progress = progress;
            successor.report_progress(state);
        }
        successor.wakeup.notify_one();
        Some(successor)
    }

    fn running_remap(&self) -> Option<u64> {
        Some(self.shared.client.catalog().index(self.partition.index)?.remap.as_ref()?.id)
    }

    /// Stops a successor, because a document does not fit its mapping.
    pub fn fail(&self, failure: SearchFailure) {
        self.state().failure = Some(failure);
        self.close();
    }

    pub fn failure(&self) -> Option<SearchFailure> {
        self.state().failure.clone()
    }
}
