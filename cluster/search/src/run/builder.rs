//! Builds the tree of matchers that executes a plan on one segment.

use std::collections::BTreeMap;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use regex::bytes::Regex;
use tantivy::postings::TermInfo;
use tantivy::schema::IndexRecordOption;

use super::check_cancelled;
use super::compound::BooleanMatcher;
use super::matcher::{ConstantScoreMatcher, DocFilter, Matcher, NumericRangeFilter};
use super::statistics::{StatisticsSource, boolean_term};
use super::text::{Bm25Scorer, Bm25Statistics, PhraseMatcher, TermMatcher, average_length_score};
use crate::index::{Column, InvertedIndex, document_key, encode_term};
use crate::query::{BoolPlan, Occur, QueryPlan, TermField};
use crate::{Result, Segment};

/// Builds matchers, and caches the partition-wide statistics that all segments score with.
pub(super) struct MatcherBuilder<'a> {
    statistics_source: StatisticsSource<'a>,
    is_cancelled: &'a AtomicBool,
    statistics: BTreeMap<String, Arc<Bm25Statistics>>,
    idfs: BTreeMap<Vec<u8>, f32>,
}

impl<'a> MatcherBuilder<'a> {
    pub fn new(statistics_source: StatisticsSource<'a>, is_cancelled: &'a AtomicBool) -> Self {
        Self { statistics_source, is_cancelled, statistics: BTreeMap::new(), idfs: BTreeMap::new() }
    }

    /// Builds the matcher of `plan`. A `boost` of `None` means that its scores will not be used.
    pub fn matcher(
        &mut self,
        plan: &QueryPlan,
        segment: &Segment,
        boost: Option<f32>,
    ) -> Result<Box<dyn Matcher>> {
        let filter = match plan {
            QueryPlan::Boosted(inner, factor) => {
                return self.matcher(inner, segment, boost.map(|it| saturating_mul(it, *factor)));
            }
            QueryPlan::Bool(clauses) => return self.bool_matcher(clauses, segment, boost),
            QueryPlan::DisMax { plans, tie_breaker } => {
                let inner = plans.iter().map(|plan| self.matcher(plan, segment, boost));
                let inner = inner.collect::<Result<_>>()?;
                return Ok(Box::new(BooleanMatcher::new(
                    Vec::new(),
                    inner,
                    Vec::new(),
                    1,
                    Some(*tie_breaker),
                )));
            }

            // A single unscored term needs neither frequencies nor positions.
            QueryPlan::Phrase { path, terms, .. } if terms.len() == 1 && boost.is_none() => {
                let term = encode_term(path, terms[0].as_bytes());
                self.terms_filter(segment, &segment.text_terms, std::iter::once(term))?
            }
            QueryPlan::Phrase { path, terms, slop, has_norms } => {
                let scorer = boost
                    .map(|boost| self.scorer(path, terms, boost, has_norms.then_some(segment)));
                return text_matcher(segment, path, terms, *slop, scorer.transpose()?);
            }
            QueryPlan::BoolTerm { path, value } => {
                return self.bool_term_matcher(segment, path, *value, boost);
            }
            QueryPlan::MatchAll => DocFilter::All,
            QueryPlan::MatchNone => DocFilter::NONE,
            QueryPlan::ConstantScore(inner) => {
                DocFilter::Inner(self.matcher(inner, segment, None)?)
            }
            QueryPlan::Terms { field, terms } => self.terms_filter(
                segment,
                inverted_index(segment, field),
                terms.iter().map(|it| encode_term(&field.path, it)),
            )?,
            QueryPlan::Ids(ids) => {
                // A key includes the document's type, so try each id with every type in the
                // segment.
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
                let keys = types
                    .iter()
                    .flat_map(|doc_type| ids.iter().map(|id| document_key(id, doc_type)));
                self.terms_filter(segment, &segment.keys, keys)?
            }
            QueryPlan::TermRange { field, lower, upper, pattern } => {
                self.term_range_filter(segment, field, [lower, upper], pattern.as_ref())?
            }
            QueryPlan::NumericRange { path, codes } => match segment.column(path)? {
                Column::Numeric(column)
                    if column.min_value() <= *codes.end()
                        && *codes.start() <= column.max_value() =>
                {
                    let sketch = segment.sketch(path, &column);
                    DocFilter::NumericRange(NumericRangeFilter {
                        column,
                        sketch,
                        codes: codes.clone(),
                    })
                }
                _ => DocFilter::NONE,
            },
            QueryPlan::Exists { path } => match segment.column(path)? {
                Column::Numeric(column) => DocFilter::Exists(column.index),
                Column::Terms(column) => DocFilter::Exists(column.ords().index.clone()),
                Column::Empty => DocFilter::NONE,
            },
        };
        Ok(Box::new(ConstantScoreMatcher { filter, score: boost.unwrap_or(0.0) }))
    }

    fn bool_matcher(
        &mut self,
        plan: &BoolPlan,
        segment: &Segment,
        boost: Option<f32>,
    ) -> Result<Box<dyn Matcher>> {
        let mut required = Vec::new();
        let mut optional = Vec::new();
        let mut excluded = Vec::new();
        for (occur, plan) in &plan.clauses {
            match occur {
                Occur::Must => required.push(self.matcher(plan, segment, boost)?),
                Occur::Should => optional.push(self.matcher(plan, segment, boost)?),
                Occur::MustNot => excluded.push(self.matcher(plan, segment, None)?),
                Occur::Filter => {
                    let filter = DocFilter::Inner(self.matcher(plan, segment, None)?);
                    required.push(Box::new(ConstantScoreMatcher { filter, score: 0.0 }));
                }
            }
        }

        // Without a required clause, at least one optional clause must match.
        let minimum_should_match =
            plan.minimum_should_match.max(usize::from(required.is_empty() && !optional.is_empty()));
        Ok(Box::new(BooleanMatcher::new(required, optional, excluded, minimum_should_match, None)))
    }

    /// Matches one value of a boolean field. It scores by BM25, like a term in a one-token text.
    fn bool_term_matcher(
        &mut self,
        segment: &Segment,
        path: &str,
        value: bool,
        boost: Option<f32>,
    ) -> Result<Box<dyn Matcher>> {
        let term = boolean_term(path, value);
        if boost.is_some() && !self.idfs.contains_key(&term) {
            let doc_freq = self.statistics_source.boolean_doc_freq(path, value)?;
            let doc_count = doc_freq + self.statistics_source.boolean_doc_freq(path, !value)?;
            self.idfs.insert(term.clone(), Bm25Statistics::new(doc_count, doc_count).idf(doc_freq));
        }
        let score = boost
            .map_or(0.0, |boost| average_length_score(saturating_mul(boost, self.idfs[&term])));
        let filter = self.terms_filter(segment, &segment.exact_terms, std::iter::once(term))?;
        Ok(Box::new(ConstantScoreMatcher { filter, score }))
    }

    /// Matches any of `terms`. A single posting list is read lazily, and several are merged into a
    /// bitset in advance.
    fn terms_filter(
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

    fn term_range_filter(
        &self,
        segment: &Segment,
        field: &TermField,
        bounds: [&Bound<Vec<u8>>; 2],
        pattern: Option<&Regex>,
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

    /// Builds the BM25 scorer of a term or a phrase. `norms_segment` supplies the field lengths,
    /// and is `None` if the field has no norms.
    fn scorer(
        &mut self,
        path: &str,
        terms: &[String],
        boost: f32,
        norms_segment: Option<&Segment>,
    ) -> Result<Bm25Scorer> {
        if !self.statistics.contains_key(path) {
            let (doc_count, total_terms) = self.statistics_source.field_totals(path)?;
            self.statistics.insert(path.into(), Bm25Statistics::new(doc_count, total_terms).into());
        }
        let statistics = self.statistics[path].clone();

        // As in Lucene, the IDF of a phrase is the sum of the IDFs of its terms.
        let mut idf = 0.0;
        for token in terms {
            let term = encode_term(path, token.as_bytes());
            if !self.idfs.contains_key(&term) {
                let doc_freq = self.statistics_source.doc_freq(path, token)?;
                self.idfs.insert(term.clone(), statistics.idf(doc_freq));
            }
            idf += f64::from(self.idfs[&term]);
        }
        let field_norms =
            norms_segment.map(|segment| segment.field_norms(path)).transpose()?.unwrap_or_default();
        Ok(Bm25Scorer { weight: saturating_mul(boost, idf as f32), statistics, field_norms })
    }
}

/// Multiplies without overflowing. An infinite weight would produce NaN scores, which have no
/// order.
fn saturating_mul(weight: f32, factor: f32) -> f32 {
    (weight * factor).min(f32::MAX)
}

fn text_matcher(
    segment: &Segment,
    path: &str,
    terms: &[String],
    slop: u32,
    scorer: Option<Bm25Scorer>,
) -> Result<Box<dyn Matcher>> {
    let mut infos = Vec::new();
    for token in terms {
        match segment.text_terms.dictionary.get(&encode_term(path, token.as_bytes()))? {
            Some(info) => infos.push(info),
            None => {
                return Ok(Box::new(ConstantScoreMatcher { filter: DocFilter::NONE, score: 0.0 }));
            }
        }
    }
    Ok(match (&infos[..], scorer) {
        ([only], Some(scorer)) => {
            let option = IndexRecordOption::WithFreqs;
            let postings =
                segment.text_terms.postings.read_block_postings_from_terminfo(only, option)?;
            Box::new(TermMatcher { postings, scorer })
        }
        (_, scorer) => {
            let option = IndexRecordOption::WithFreqsAndPositions;
            let postings = infos
                .iter()
                .map(|it| segment.text_terms.postings.read_postings_from_terminfo(it, option));
            Box::new(PhraseMatcher::new(
                terms,
                postings.collect::<std::io::Result<_>>()?,
                slop,
                scorer,
            ))
        }
    })
}

fn inverted_index<'a>(segment: &'a Segment, field: &TermField) -> &'a InvertedIndex {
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
