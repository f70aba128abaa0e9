//! Finds the documents with the most conflicts, in constant memory.
//!
//! This is the Misra-Gries summary for frequent items. It keeps counts for at most k =
//! [`MAX_CONTENDED_DOCUMENTS`] documents. When all k are in use, a conflict on another document
//! decrements every count instead, and counts that reach zero are dropped. So no count is ever too
//! high, and any document with more than 1/(k + 1) of all conflicts is sure to be listed.

use std::cmp::Reverse;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pawl_proto::{ContendedDocument, IndexId};

use crate::limits::MAX_CONTENDED_DOCUMENTS;

/// The conflict counts of the current time window, and of the previous one.
#[derive(Debug, Default)]
pub(crate) struct ContentionTracker(Mutex<[Vec<ContendedDocument>; 2]>);

impl ContentionTracker {
    pub fn record_conflict(&self, index: IndexId, doc_type: &str, id: &str) {
        let counts = &mut self.windows()[0];
        if let Some(known) = find(counts, index, doc_type, id) {
            known.conflicts += 1;
        } else if counts.len() < MAX_CONTENDED_DOCUMENTS {
            counts.push(ContendedDocument {
                index,
                doc_type: doc_type.into(),
                id: id.into(),
                conflicts: 1,
            });
        } else {
            counts.iter_mut().for_each(|it| it.conflicts -= 1);
            counts.retain(|it| it.conflicts > 0);
        }
    }

    pub fn start_window(&self) {
        let [current, previous] = &mut *self.windows();
        *previous = std::mem::take(current);
    }

    /// Returns the counts of both windows added together, highest first.
    pub fn most_contended(&self) -> Vec<ContendedDocument> {
        let [mut all, previous] = self.windows().clone();
        for old in previous {
            match find(&mut all, old.index, &old.doc_type, &old.id) {
                Some(known) => known.conflicts += old.conflicts,
                None => all.push(old),
            }
        }
        all.sort_by_key(|it| Reverse(it.conflicts));
        all
    }

    fn windows(&self) -> MutexGuard<'_, [Vec<ContendedDocument>; 2]> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn find<'a>(
    counts: &'a mut [ContendedDocument],
    index: IndexId,
    doc_type: &str,
    id: &str,
) -> Option<&'a mut ContendedDocument> {
    counts.iter_mut().find(|it| it.id == id && it.index == index && it.doc_type == doc_type)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hot_document_ranks_first_and_is_dropped_after_two_windows() {
        let contention = ContentionTracker::default();
        for number in 0..10_000 {
            let id = if number % 10 == 0 { "hot".into() } else { number.to_string() };
            contention.record_conflict(IndexId(1), "_doc", &id);
        }
        contention.start_window();
        let top = contention.most_contended();
        assert!(top.len() <= MAX_CONTENDED_DOCUMENTS);
        assert!(top[0].id == "hot" && (690..=1000).contains(&top[0].conflicts), "{top:?}");
        contention.start_window();
        assert_eq!(contention.most_contended(), []);
    }
}
