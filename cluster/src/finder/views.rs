//! Which of a lane's views a search is shown.

use std::sync::Arc;

use pawl_proto::SeqNo;
use pawl_search::{Mapping, Segment, View};

/// A lane's index, as searches see it.
#[derive(Clone, Debug)]
pub(super) struct Published {
    pub view: View,
    /// It has every entry below this.
    pub point: SeqNo,
    /// It may have some later ones too, all committed: the follower was a replica's, or had fallen
    /// far behind.
    pub is_uneven: bool,
    pub mapping: Arc<Mapping>,
}

#[derive(Debug, Default)]
pub(super) struct Views {
    pub latest: Option<Arc<Published>>,
    /// What the searches that may lag are shown, for as long as that is enough.
    lagging: Option<Arc<Published>>,
}

impl Views {
    /// An undamaged view that has come to `point` and is in step with `mapping`, if there is one yet.
    pub fn show(
        &mut self,
        point: SeqNo,
        may_lag: bool,
        mapping: &Arc<Mapping>,
    ) -> Option<Arc<Published>> {
        let lagging = may_lag.then(|| self.lagging_at(point, mapping)).flatten();
        let shown = lagging.or_else(|| self.latest_at(point, mapping).cloned())?;
        // An uneven view is not kept, or it would outlast the load that caused it.
        self.lagging = (may_lag && !shown.is_uneven).then(|| shown.clone());
        Some(shown)
    }

    /// The lagging view is given up rather than keep files that the latest has no use for.
    pub fn publish(&mut self, latest: Published) {
        let is_obsolete = |segment: &Arc<Segment>| {
            !segment.is_in_memory() && latest.view.names().all(|name| name != segment.name())
        };
        self.lagging.take_if(|it| it.view.segments().any(is_obsolete));
        self.latest = Some(latest.into());
    }

    pub fn forget_lagging(&mut self) {
        self.lagging = None;
    }

    pub fn latest_at(&self, point: SeqNo, mapping: &Arc<Mapping>) -> Option<&Arc<Published>> {
        let latest = self.latest.as_ref().filter(|it| !it.view.is_damaged());
        latest.filter(|it| it.point >= point && Arc::ptr_eq(&it.mapping, mapping))
    }

    fn lagging_at(&self, point: SeqNo, mapping: &Arc<Mapping>) -> Option<Arc<Published>> {
        let (view, reached) = match &self.lagging {
            Some(last) if last.point < point || last.view.is_damaged() => return None,
            Some(last) if Arc::ptr_eq(&last.mapping, mapping) => return Some(last.clone()),
            Some(last) if last.view.fits(mapping) => (last.view.clone(), last.point),
            None if point == SeqNo(0) => (View::default(), point),
            _ => return None,
        };
        Some(Published { view, point: reached, is_uneven: false, mapping: mapping.clone() }.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct Lane {
        views: Views,
        mapping: Arc<Mapping>,
    }

    impl Lane {
        fn publish(&mut self, point: u64, is_uneven: bool) {
            let (view, mapping) = (View::default(), self.mapping.clone());
            self.views.publish(Published { view, point: SeqNo(point), is_uneven, mapping });
        }

        fn show(&mut self, point: u64, may_lag: bool) -> Option<u64> {
            self.views.show(SeqNo(point), may_lag, &self.mapping).map(|it| it.point.0)
        }
    }

    #[test]
    fn a_search_that_may_lag_keeps_its_view_until_it_needs_more() {
        let mut lane = Lane::default();
        lane.publish(5, false);
        assert_eq!(lane.show(0, true), Some(0));
        assert_eq!(lane.show(3, true), Some(5));
        lane.publish(9, false);
        assert_eq!(lane.show(3, true), Some(5));
        assert_eq!(lane.show(10, true), None);
        assert_eq!(lane.show(6, true), Some(9));
    }

    #[test]
    fn an_uneven_view_is_shown_only_until_there_is_another() {
        let mut lane = Lane::default();
        lane.publish(5, true);
        assert_eq!(lane.show(3, true), Some(5));
        lane.publish(9, false);
        assert_eq!(lane.show(3, true), Some(9));
    }

    #[test]
    fn no_search_sees_less_than_a_fresh_one_before_it() {
        let mut lane = Lane::default();
        lane.publish(5, false);
        assert_eq!(lane.show(3, true), Some(5));
        lane.publish(9, false);
        assert_eq!(lane.show(9, false), Some(9));
        assert_eq!(lane.show(3, true), Some(9));
    }
}
