//! The merges that clients have asked one copy for.
//!
//! A request is planned once, so that it ends even while writes add segments. It is planned only
//! when no merge is running, because that merge would replace some of the planned inputs. The
//! requests that arrive during one plan share the next.

use std::collections::BTreeMap;

use pawl_search::{IndexSnapshot, MergeLimits, SegmentMerge};

#[derive(Debug, Default)]
pub(super) struct ForcedMerges {
    last_request: u64,
    /// The requests that are not finished, by number.
    requests: BTreeMap<u64, Progress>,
    /// The names of the inputs of each planned merge.
    planned: Vec<Vec<u64>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Progress {
    Waiting { max_segments: usize },
    Planned,
}

impl ForcedMerges {
    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    /// Adds a request, and returns its number.
    pub fn request(&mut self, max_segments: usize) -> u64 {
        self.last_request += 1;
        self.requests.insert(self.last_request, Progress::Waiting { max_segments });
        self.last_request
    }

    pub fn is_finished(&self, request: u64) -> bool {
        !self.requests.contains_key(&request)
    }

    /// Removes a request. A plan that nobody waits for is dropped, so that one which lacks disk
    /// space cannot block later requests.
    pub fn cancel(&mut self, request: u64) {
        self.requests.remove(&request);
        if !self.requests.values().any(|it| *it == Progress::Planned) {
            self.planned.clear();
        }
    }

    /// Plans the waiting requests if the previous plan is finished, and returns whether it did.
    pub fn plan(&mut self, snapshot: &IndexSnapshot, limits: MergeLimits) -> bool {
        let waiting = self.requests.values().filter_map(|progress| match progress {
            Progress::Waiting { max_segments } => Some(*max_segments),
            Progress::Planned => None,
        });
        let Some(max_segments) = waiting.min().filter(|_| self.planned.is_empty()) else {
            return false;
        };
        self.requests.values_mut().for_each(|it| *it = Progress::Planned);
        self.planned = snapshot.forced_merges(max_segments, limits);
        self.drop_finished(snapshot);
        true
    }

    pub fn remaining(&self, snapshot: &IndexSnapshot) -> Vec<SegmentMerge> {
        self.planned.iter().filter_map(|inputs| snapshot.merge_of(inputs)).collect()
    }

    pub fn drop_finished(&mut self, snapshot: &IndexSnapshot) {
        self.planned.retain(|inputs| snapshot.merge_of(inputs).is_some());
        if self.planned.is_empty() {
            self.requests.retain(|_, it| *it != Progress::Planned);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: MergeLimits = MergeLimits { bytes: 1000, documents: 10 };

    /// Returns a request whose plan is in progress.
    fn with_plan() -> (ForcedMerges, u64) {
        let mut merges = ForcedMerges { planned: vec![vec![1, 2]], ..ForcedMerges::default() };
        let request = merges.request(1);
        merges.requests.insert(request, Progress::Planned);
        (merges, request)
    }

    #[test]
    fn a_request_ends_with_its_own_plan() {
        let (mut merges, first) = with_plan();
        let second = merges.request(1);
        let without_inputs = IndexSnapshot::default();
        assert!(!merges.plan(&without_inputs, LIMITS) && !merges.is_finished(first));
        merges.drop_finished(&without_inputs);
        assert!(merges.is_finished(first) && !merges.is_finished(second));
        assert!(merges.plan(&without_inputs, LIMITS) && merges.is_empty());
    }

    #[test]
    fn an_abandoned_plan_does_not_block_the_next() {
        let (mut merges, first) = with_plan();
        merges.request(1);
        merges.cancel(first);
        assert!(merges.plan(&IndexSnapshot::default(), LIMITS));
    }
}
