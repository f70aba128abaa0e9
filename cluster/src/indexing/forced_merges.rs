//! The merges that clients have asked one copy for.
//!
//! A request is planned once, so that it ends even while writes add segments. It is planned only
//! when no merge is running, because that merge would replace some of the planned inputs.

use pawl_search::{IndexSnapshot, SegmentMerge};

#[derive(Debug, Default)]
pub(super) struct ForcedMerges {
    /// The lowest number of segments among the requests that are not planned yet.
    requested: Option<usize>,
    /// The names of the inputs of each planned merge.
    planned: Vec<Vec<u64>>,
}

impl ForcedMerges {
    pub fn is_empty(&self) -> bool {
        self.requested.is_none() && self.planned.is_empty()
    }

    pub fn request(&mut self, max_segments: usize) {
        self.requested = Some(self.requested.map_or(max_segments, |it| it.min(max_segments)));
    }

    /// Plans the requests if the previous plan is finished, and returns whether it did.
    pub fn plan(&mut self, snapshot: &IndexSnapshot) -> bool {
        let Some(max_segments) = self.requested.take_if(|_| self.planned.is_empty()) else {
            return false;
        };
        self.planned = snapshot.forced_merges(max_segments);
        true
    }

    pub fn remaining(&self, snapshot: &IndexSnapshot) -> Vec<SegmentMerge> {
        self.planned.iter().filter_map(|inputs| snapshot.merge_of(inputs)).collect()
    }

    pub fn drop_finished(&mut self, snapshot: &IndexSnapshot) {
        self.planned.retain(|inputs| snapshot.merge_of(inputs).is_some());
    }
}
