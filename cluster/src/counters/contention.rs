//! Finds the documents with the most conflicts, in little memory.
//!
//! This is Misra and Gries's summary. A document that finds no room takes one off every count, so
//! no count is too high, and any document with more than its share of all conflicts keeps its place.

use std::cmp::Reverse;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pawl_proto::{Contended, IndexId};

use crate::limits::CONTENDED_DOCUMENTS;

/// The counts of the span that is running, and of the one before.
#[derive(Debug, Default)]
pub(crate) struct Contention(Mutex<[Vec<Contended>; 2]>);

impl Contention {
    pub fn note(&self, index: IndexId, doc_type: &str, id: &str) {
        let counts = &mut self.spans()[0];
        if let Some(known) = find(counts, index, doc_type, id) {
            known.conflicts += 1;
        } else if counts.len() < CONTENDED_DOCUMENTS {
            counts.push(Contended {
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

    pub fn start_span(&self) {
        let [running, last] = &mut *self.spans();
        *last = std::mem::take(running);
    }

    /// Of both spans together, those with the most first.
    pub fn worst(&self) -> Vec<Contended> {
        let [mut all, last] = self.spans().clone();
        for old in last {
            match find(&mut all, old.index, &old.doc_type, &old.id) {
                Some(known) => known.conflicts += old.conflicts,
                None => all.push(old),
            }
        }
        all.sort_by_key(|it| Reverse(it.conflicts));
        all
    }

    fn spans(&self) -> MutexGuard<'_, [Vec<Contended>; 2]> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn find<'a>(
    counts: &'a mut [Contended],
    index: IndexId,
    doc_type: &str,
    id: &str,
) -> Option<&'a mut Contended> {
    counts.iter_mut().find(|it| it.id == id && it.index == index && it.doc_type == doc_type)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hot_document_stands_out_of_a_crowd_and_is_forgotten_after_two_spans() {
        let contention = Contention::default();
        for number in 0..10_000 {
            let id = if number % 10 == 0 { "hot".into() } else { number.to_string() };
            contention.note(IndexId(1), "_doc", &id);
        }
        contention.start_span();
        let worst = contention.worst();
        assert!(worst.len() <= CONTENDED_DOCUMENTS);
        assert!(worst[0].id == "hot" && (690..=1000).contains(&worst[0].conflicts), "{worst:?}");
        contention.start_span();
        assert_eq!(contention.worst(), []);
    }
}
