//! Chooses which of a partition's snapshots a search uses.
//!
//! Most searches use the latest snapshot. If the index has a `refresh_interval`, searches *may
//! lag*: they keep sharing one older snapshot for as long as it includes the last refresh.

use std::sync::Arc;

use pawl_proto::{SeqNo, TransactionProgress};
use pawl_search::{IndexSnapshot, Mapping, Segment};

/// A snapshot of a partition's index that searches can use.
#[derive(Clone, Debug)]
pub(super) struct PublishedSnapshot {
    pub snapshot: IndexSnapshot,
    /// The snapshot includes every entry below this position.
    pub point: SeqNo,
    /// It includes no entry at or above this one. If that is past `point`, the snapshot is inexact,
    /// which happens if the indexer had fallen far behind.
    pub horizon: SeqNo,
    /// The transactions that it may include. Those below `point` are whole.
    pub transactions: TransactionProgress,
    pub mapping: Arc<Mapping>,
    /// A random number, by which a replica knows whether it has this snapshot.
    pub version: u64,
}

#[derive(Debug, Default)]
pub(super) struct PublishedSnapshots {
    pub latest: Option<Arc<PublishedSnapshot>>,
    /// The snapshot that lagging searches share, for as long as it is recent enough.
    lagging: Option<Arc<PublishedSnapshot>>,
}

impl PublishedSnapshots {
    /// Returns an undamaged snapshot that has reached `point` and uses `mapping`, if one exists
    /// yet. Unless the search may lag, the snapshot has no part of a transaction without the rest.
    pub fn select(
        &mut self,
        point: SeqNo,
        may_lag: bool,
        mapping: &Arc<Mapping>,
    ) -> Option<Arc<PublishedSnapshot>> {
        let lagging = may_lag.then(|| self.lagging_at(point, mapping)).flatten();
        let selected = lagging.or_else(|| self.latest_at(point, mapping).cloned());
        let selected = selected.filter(|it| may_lag || it.transactions.end <= it.point)?;
        // An inexact snapshot is not reused, or it would outlast the load that caused it.
        self.lagging = (may_lag && selected.horizon <= selected.point).then(|| selected.clone());
        Some(selected)
    }

    /// Makes `latest` the latest snapshot. Drops the lagging snapshot if it would keep files on
    /// disk that `latest` no longer needs.
    pub fn publish(&mut self, latest: PublishedSnapshot) {
        let is_obsolete = |segment: &Arc<Segment>| {
            !segment.is_in_memory()
                && latest.snapshot.segment_names().all(|name| name != segment.name())
        };
        self.lagging.take_if(|it| it.snapshot.segments().any(is_obsolete));
        self.latest = Some(latest.into());
    }

    pub fn clear_lagging(&mut self) {
        self.lagging = None;
    }

    pub fn latest_at(
        &self,
        point: SeqNo,
        mapping: &Arc<Mapping>,
    ) -> Option<&Arc<PublishedSnapshot>> {
        let latest = self.latest.as_ref().filter(|it| !it.snapshot.is_damaged());
        latest.filter(|it| it.point >= point && Arc::ptr_eq(&it.mapping, mapping))
    }

    /// Returns the lagging snapshot if it is still usable, updated to `mapping` if necessary. A
    /// search that needs no entries at all can use an empty snapshot.
    fn lagging_at(&self, point: SeqNo, mapping: &Arc<Mapping>) -> Option<Arc<PublishedSnapshot>> {
        let (snapshot, reached) = match &self.lagging {
            Some(last) if last.point < point || last.snapshot.is_damaged() => return None,
            Some(last) if Arc::ptr_eq(&last.mapping, mapping) => return Some(last.clone()),
            Some(last) if last.snapshot.is_compatible(mapping) => {
                (last.snapshot.clone(), last.point)
            }
            None if point == SeqNo(0) => (IndexSnapshot::default(), point),
            _ => return None,
        };
        Some(
            PublishedSnapshot {
                snapshot,
                point: reached,
                horizon: reached,
                transactions: TransactionProgress::default(),
                mapping: mapping.clone(),
                version: 0,
            }
            .into(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct Fixture {
        snapshots: PublishedSnapshots,
        transactions: TransactionProgress,
        mapping: Arc<Mapping>,
    }

    impl Fixture {
        fn publish(&mut self, point: u64, is_inexact: bool) {
            let (snapshot, mapping) = (IndexSnapshot::default(), self.mapping.clone());
            self.snapshots.publish(PublishedSnapshot {
                snapshot,
                point: SeqNo(point),
                horizon: SeqNo(point + u64::from(is_inexact)),
                version: 0,
                transactions: self.transactions,
                mapping,
            });
        }

        fn select(&mut self, point: u64, may_lag: bool) -> Option<u64> {
            self.snapshots.select(SeqNo(point), may_lag, &self.mapping).map(|it| it.point.0)
        }
    }

    #[test]
    fn a_search_that_may_lag_reuses_its_snapshot_until_it_needs_a_newer_one() {
        let mut fixture = Fixture::default();
        fixture.publish(5, false);
        assert_eq!(fixture.select(0, true), Some(0));
        assert_eq!(fixture.select(3, true), Some(5));
        fixture.publish(9, false);
        assert_eq!(fixture.select(3, true), Some(5));
        assert_eq!(fixture.select(10, true), None);
        assert_eq!(fixture.select(6, true), Some(9));
    }

    #[test]
    fn an_inexact_snapshot_is_used_only_until_the_next_is_published() {
        let mut fixture = Fixture::default();
        fixture.publish(5, true);
        assert_eq!(fixture.select(3, true), Some(5));
        fixture.publish(9, false);
        assert_eq!(fixture.select(3, true), Some(9));
    }

    #[test]
    fn a_snapshot_that_may_have_part_of_a_transaction_is_not_used() {
        let mut fixture = Fixture::default();
        fixture.transactions.end = SeqNo(7);
        fixture.publish(5, true);
        assert_eq!(fixture.select(3, false), None);
        fixture.publish(7, true);
        assert_eq!(fixture.select(3, false), Some(7));
    }

    #[test]
    fn no_search_sees_less_than_a_fresh_one_before_it() {
        let mut fixture = Fixture::default();
        fixture.publish(5, false);
        assert_eq!(fixture.select(3, true), Some(5));
        fixture.publish(9, false);
        assert_eq!(fixture.select(9, false), Some(9));
        assert_eq!(fixture.select(3, true), Some(9));
    }
}
