//! Finds the documents that have any of a set of terms, without scoring them.

use std::ops::{Bound, RangeBounds};

use tantivy::postings::TermInfo;
use tantivy::schema::IndexRecordOption;

use super::constant::DocFilter;
use super::{Searcher, check_cancelled};
use crate::index::{InvertedIndex, document_key, encode_term};
use crate::query::{QueryPlan, TermField, TermPattern};
use crate::{Result, Segment};

impl Searcher<'_> {
    /// Matches any of `terms`. A single posting list is read lazily, and several are merged into a
    /// bitset in advance.
    pub(super) fn terms_filter(
        &self,
        segment: &Segment,
        inverted: &InvertedIndex,
        terms: impl Iterator<Item = Vec<u8>>,
    ) -> Result<DocFilter> {
        let infos = terms.filter_map(|term| inverted.dictionary.get(&term).transpose());
        match &infos.collect::<std::io::Result<Vec<TermInfo>>>()?[..] {
            [] => Ok(DocFilter::NONE),
            [only] => Ok(DocFilter::Postings(
                inverted
                    .postings
                    .read_block_postings_from_terminfo(only, IndexRecordOption::Basic)?
                    .into(),
            )),
            several => {
                let mut union = PostingsUnion::new(segment, inverted);
                several.iter().try_for_each(|info| union.add(info))?;
                Ok(union.finish())
            }
        }
    }

    pub(super) fn term_range_filter(
        &self,
        segment: &Segment,
        field: &TermField,
        bounds: [&Bound<Vec<u8>>; 2],
        pattern: Option<&TermPattern>,
    ) -> Result<DocFilter> {
        let mut union = PostingsUnion::new(segment, inverted_index(segment, field));
        scan_terms(union.inverted, &field.path, bounds, |value, info| {
            check_cancelled(self.is_cancelled)?;
            if pattern.is_none_or(|pattern| pattern.is_match(value)) {
                union.add(info)
            } else {
                Ok(())
            }
        })?;
        Ok(union.finish())
    }

    pub(super) fn ids_filter(&self, segment: &Segment, ids: &[String]) -> Result<DocFilter> {
        if !segment.scope().is_empty() {
            return self.nested_ids_filter(segment, ids);
        }
        // A key includes the document's type, so try each id with every type in the segment.
        let mut types = Vec::new();
        scan_terms(
            &segment.exact_terms,
            segment.type_path(),
            [&Bound::Unbounded; 2],
            |name, _| {
                types.push(String::from_utf8_lossy(name).into_owned());
                Ok(())
            },
        )?;
        let keys =
            types.iter().flat_map(|doc_type| ids.iter().map(|id| document_key(id, doc_type)));
        self.terms_filter(segment, &segment.keys, keys)
    }

    /// A nested document has the id of its root document.
    fn nested_ids_filter(&self, segment: &Segment, ids: &[String]) -> Result<DocFilter> {
        let root = self.snapshot.segments().find(|it| it.name() == segment.name());
        let root = root.expect("a child segment has the name of its root");
        let nested = root.nested(segment.scope())?.expect("a root contains its child segments");
        let roots = self.scorer(&QueryPlan::Ids(ids.into()), root)?.score(0..root.max_doc());
        let mut bits = vec![0; segment.max_doc().div_ceil(64) as usize];
        let mut count = 0;
        for doc in roots.into_iter().flat_map(|(parent, _)| nested.children(parent)) {
            bits[doc as usize / 64] |= 1 << (doc % 64);
            count += 1;
        }
        Ok(DocFilter::BitSet { bits, count })
    }

    /// A document's slice depends only on its key, so it is the same in every snapshot.
    pub(super) fn slice_filter(&self, segment: &Segment, id: u32, max: u32) -> Result<DocFilter> {
        let build = || {
            let mut union = PostingsUnion::new(segment, &segment.keys);
            let mut keys = segment.keys.dictionary.seek(&[])?;
            while let Some((key, info)) = keys.current() {
                if xxhash_rust::xxh3::xxh3_64(key) % u64::from(max) == u64::from(id) {
                    union.add(info)?;
                }
                keys.advance()?;
            }
            Ok(union.bits)
        };
        segment.slice(id, max, build).map(DocFilter::Cached)
    }
}

pub(super) fn inverted_index<'a>(segment: &'a Segment, field: &TermField) -> &'a InvertedIndex {
    if field.is_text { &segment.text_terms } else { &segment.exact_terms }
}

/// Visits the terms of one path that lie between two bounds.
fn scan_terms(
    inverted: &InvertedIndex,
    path: &str,
    [lower, upper]: [&Bound<Vec<u8>>; 2],
    mut visit: impl FnMut(&[u8], &TermInfo) -> Result<()>,
) -> Result<()> {
    let prefix = encode_term(path, &[]);
    let mut terms = inverted.dictionary.seek(&match lower {
        Bound::Included(value) => encode_term(path, value),
        // Appending a zero byte gives the smallest term that is greater.
        Bound::Excluded(value) => [encode_term(path, value), vec![0]].concat(),
        Bound::Unbounded => prefix.clone(),
    })?;
    let range = (Bound::Unbounded, upper.as_ref().map(Vec::as_slice));
    while let Some((term, info)) = terms.current()
        && let Some(value) = term.strip_prefix(&prefix[..])
        && RangeBounds::<[u8]>::contains(&range, value)
    {
        visit(value, info)?;
        terms.advance()?;
    }
    Ok(())
}

/// The union of any number of posting lists, as a bitset.
struct PostingsUnion<'a> {
    inverted: &'a InvertedIndex,
    bits: Vec<u64>,
    count: u32,
}

impl<'a> PostingsUnion<'a> {
    fn new(segment: &Segment, inverted: &'a InvertedIndex) -> Self {
        Self { inverted, bits: vec![0; segment.max_doc() as usize / 64 + 1], count: 0 }
    }

    fn add(&mut self, term: &TermInfo) -> Result<()> {
        let mut postings = self
            .inverted
            .postings
            .read_block_postings_from_terminfo(term, IndexRecordOption::Basic)?;
        while !postings.docs().is_empty() {
            postings.docs().iter().for_each(|doc| self.bits[*doc as usize / 64] |= 1 << (doc % 64));
            postings.advance();
        }
        self.count = self.count.saturating_add(term.doc_freq);
        Ok(())
    }

    fn finish(self) -> DocFilter {
        DocFilter::BitSet { bits: self.bits, count: self.count }
    }
}
