//! Collects the occurrences of one field's terms in memory, and writes them as postings in term
//! order.

use std::io;

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use tantivy::DocId;
use tantivy::postings::FieldSerializer;

#[derive(Clone, Copy, Default)]
struct Occurrence {
    term: u32,
    doc: DocId,
    position: u32,
}

/// A term of up to 15 bytes: those bytes, padded with zeros, and then the length. As a number, it
/// is compared without following a pointer, and sorts like its bytes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct ShortTerm(u128);

impl ShortTerm {
    const MAX_BYTES: usize = size_of::<u128>() - 1;

    /// Cuts off a longer term. That keeps the order of terms, but makes some equal.
    fn prefix_of(term: &[u8]) -> Self {
        let mut bytes = [0; size_of::<u128>()];
        let length = term.len().min(Self::MAX_BYTES);
        bytes[..length].copy_from_slice(&term[..length]);
        bytes[Self::MAX_BYTES] = length as u8;
        Self(u128::from_be_bytes(bytes))
    }

    fn append_to(self, out: &mut Vec<u8>) {
        let bytes = self.0.to_be_bytes();
        out.extend_from_slice(&bytes[..bytes[Self::MAX_BYTES].into()]);
    }
}

/// Short terms have the even ids, and long terms the odd ones.
#[derive(Default)]
pub(super) struct PostingsWriter {
    short_terms: IndexSet<ShortTerm, RandomState>,
    long_terms: IndexSet<Box<[u8]>, RandomState>,
    /// Sorted by document, then by position.
    occurrences: Vec<Occurrence>,
}

impl PostingsWriter {
    pub fn add(&mut self, term: &[u8], doc: DocId, position: u32) {
        let term = if term.len() <= ShortTerm::MAX_BYTES {
            2 * self.short_terms.insert_full(ShortTerm::prefix_of(term)).0
        } else {
            let existing = self.long_terms.get_index_of(term);
            2 * existing.unwrap_or_else(|| self.long_terms.insert_full(term.into()).0) + 1
        };
        self.occurrences.push(Occurrence { term: term as u32, doc, position });
    }

    /// Returns each term's first bytes, its other bytes and its id, in the order of the terms.
    fn sorted_terms(&self) -> Vec<(ShortTerm, &[u8], usize)> {
        let short = self.short_terms.iter().enumerate().map(|(at, term)| (*term, &[][..], 2 * at));
        let long = self.long_terms.iter().enumerate().map(|(at, term)| {
            (ShortTerm::prefix_of(term), &term[ShortTerm::MAX_BYTES..], 2 * at + 1)
        });
        let mut terms: Vec<_> = short.chain(long).collect();
        terms.sort_unstable();
        terms
    }

    /// Writes the postings of every term, with `prefix` prepended to the term.
    pub fn write(
        &self,
        prefix: &[u8],
        with_positions: bool,
        out: &mut FieldSerializer<'_>,
    ) -> io::Result<()> {
        let (grouped, starts) = self.group_by_term();
        let mut prefixed_term = prefix.to_vec();
        let mut deltas = Vec::new();
        for (head, tail, term_id) in self.sorted_terms() {
            let documents =
                || grouped[starts[term_id]..starts[term_id + 1]].chunk_by(|a, b| a.doc == b.doc);
            prefixed_term.truncate(prefix.len());
            head.append_to(&mut prefixed_term);
            prefixed_term.extend_from_slice(tail);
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
        let mut starts = vec![0; 2 * self.short_terms.len().max(self.long_terms.len()) + 1];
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_and_long_terms_sort_like_their_bytes() {
        let lengths = [0, 1, 2, 14, 15, 16, 17];
        let padded =
            |byte: u8, last: u8| lengths.map(|length| [vec![byte; length], vec![last]].concat());
        let mut terms =
            [padded(0, 0), padded(0, 1), padded(1, 0), padded(255, 0), padded(255, 255)].concat();
        terms.push(Vec::new());
        let mut writer = PostingsWriter::default();
        terms.iter().for_each(|term| writer.add(term, 0, 0));
        terms.sort();
        terms.dedup();

        let join = |(head, tail, _): (ShortTerm, &[u8], usize)| {
            let mut term = Vec::new();
            head.append_to(&mut term);
            [&term, tail].concat()
        };
        assert_eq!(writer.sorted_terms().into_iter().map(join).collect::<Vec<_>>(), terms);
    }
}
