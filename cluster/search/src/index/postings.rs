//! Collects the occurrences of one field's terms in memory, and writes them as postings in term
//! order.

use std::io;

use indexmap::IndexSet;
use tantivy::DocId;
use tantivy::postings::FieldSerializer;

#[derive(Clone, Copy, Default)]
struct Occurrence {
    term: u32,
    doc: DocId,
    position: u32,
}

#[derive(Default)]
pub(super) struct PostingsWriter {
    terms: IndexSet<Box<[u8]>, foldhash::fast::RandomState>,
    /// Sorted by document, then by position.
    occurrences: Vec<Occurrence>,
}

impl PostingsWriter {
    pub fn add(&mut self, term: &[u8], doc: DocId, position: u32) {
        let existing = self.terms.get_index_of(term);
        let term = existing.unwrap_or_else(|| self.terms.insert_full(term.into()).0) as u32;
        self.occurrences.push(Occurrence { term, doc, position });
    }

    /// Writes the postings of every term, with `prefix` prepended to the term.
    pub fn write(
        &self,
        prefix: &[u8],
        with_positions: bool,
        out: &mut FieldSerializer<'_>,
    ) -> io::Result<()> {
        let (grouped, starts) = self.group_by_term();
        let mut terms: Vec<(&[u8], usize)> =
            self.terms.iter().map(AsRef::as_ref).zip(0..).collect();
        terms.sort_unstable();
        let mut prefixed_term = prefix.to_vec();
        let mut deltas = Vec::new();
        for (term, term_id) in terms {
            let documents =
                || grouped[starts[term_id]..starts[term_id + 1]].chunk_by(|a, b| a.doc == b.doc);
            prefixed_term.truncate(prefix.len());
            prefixed_term.extend_from_slice(term);
            out.new_term(&prefixed_term, documents().count() as u32, with_positions)?;
            for occurrences in documents() {
                let mut last = 0;
                let delta =
                    |it: &Occurrence| it.position - std::mem::replace(&mut last, it.position);
                deltas.clear();
                deltas.extend(occurrences.iter().map(delta));
                out.write_doc(occurrences[0].doc, deltas.len() as u32, &deltas);
            }
            out.close_term()?;
        }
        Ok(())
    }

    /// Groups the occurrences by term with a stable counting sort, which keeps each term's
    /// documents in order. Also returns the index at which each term's group starts.
    fn group_by_term(&self) -> (Vec<Occurrence>, Vec<usize>) {
        let mut starts = vec![0; self.terms.len() + 1];
        self.occurrences.iter().for_each(|it| starts[it.term as usize] += 1);
        (1..starts.len()).for_each(|at| starts[at] += starts[at - 1]);
        let mut grouped = vec![Occurrence::default(); self.occurrences.len()];
        for occurrence in self.occurrences.iter().rev() {
            let start = &mut starts[occurrence.term as usize];
            *start -= 1;
            grouped[*start] = *occurrence;
        }
        (grouped, starts)
    }
}
