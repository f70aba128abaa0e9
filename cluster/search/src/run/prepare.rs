//! From a plan to its matcher for one segment.

use std::collections::BTreeMap;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use regex::bytes::Regex;
use tantivy::postings::TermInfo;
use tantivy::schema::IndexRecordOption;

use super::check_cancelled;
use super::compound::Joined;
use super::matcher::{Codes, Flat, Matcher, Test};
use super::statistics::{Counts, boolean_term};
use super::words::{Phrase, Scorer, Statistics, Word, plain_score};
use crate::index::{Column, Inverted, key, term};
use crate::query::{Bool, Occur, Plan, Target};
use crate::{Result, Segment};

/// Remembers what scoring needs of the whole lane.
pub(super) struct Preparer<'a> {
    counts: Counts<'a>,
    is_cancelled: &'a AtomicBool,
    statistics: BTreeMap<String, Arc<Statistics>>,
    rarities: BTreeMap<Vec<u8>, f32>,
}

impl<'a> Preparer<'a> {
    pub fn new(counts: Counts<'a>, is_cancelled: &'a AtomicBool) -> Self {
        Self { counts, is_cancelled, statistics: BTreeMap::new(), rarities: BTreeMap::new() }
    }

    /// Without a `boost`, its scores are never asked for.
    pub fn matcher(
        &mut self,
        plan: &Plan,
        segment: &Segment,
        boost: Option<f32>,
    ) -> Result<Box<dyn Matcher>> {
        let test = match plan {
            Plan::Boosted(inner, by) => {
                return self.matcher(inner, segment, boost.map(|it| times(it, *by)));
            }
            Plan::Bool(clauses) => return self.bool(clauses, segment, boost),
            Plan::Best { plans, tie_breaker } => {
                let inner = plans.iter().map(|plan| self.matcher(plan, segment, boost));
                let inner = inner.collect::<Result<_>>()?;
                return Ok(Box::new(Joined::new(
                    Vec::new(),
                    inner,
                    Vec::new(),
                    1,
                    Some(*tie_breaker),
                )));
            }
            Plan::Words { path, words, .. } if words.len() == 1 && boost.is_none() => {
                let word = term(path, words[0].as_bytes());
                self.any_of(segment, &segment.words, std::iter::once(word))?
            }
            Plan::Words { path, words, slop, has_norms } => {
                let scorer = boost
                    .map(|boost| self.scorer(path, words, boost, has_norms.then_some(segment)));
                return words_matcher(segment, path, words, *slop, scorer.transpose()?);
            }
            Plan::Truth { path, value } => return self.truth(segment, path, *value, boost),
            Plan::All => Test::All,
            Plan::Nothing => Test::NOTHING,
            Plan::Constant(inner) => Test::Inner(self.matcher(inner, segment, None)?),
            Plan::Terms { field, terms } => self.any_of(
                segment,
                reader(segment, field),
                terms.iter().map(|it| term(&field.path, it)),
            )?,
            Plan::Ids(ids) => {
                let mut types = Vec::new();
                scan(&segment.terms, segment.type_path(), [&Bound::Unbounded; 2], |name, _| {
                    types.push(String::from_utf8_lossy(name).into_owned());
                    Ok(())
                })?;
                let keys = types.iter().flat_map(|doc_type| ids.iter().map(|id| key(id, doc_type)));
                self.any_of(segment, &segment.keys, keys)?
            }
            Plan::Span { field, lower, upper, pattern } => {
                self.span(segment, field, [lower, upper], pattern.as_ref())?
            }
            Plan::Codes { path, codes } => match segment.column(path)? {
                Column::Codes(column)
                    if column.min_value() <= *codes.end()
                        && *codes.start() <= column.max_value() =>
                {
                    let sketch = segment.sketch(path, &column);
                    Test::Codes(Codes { column, sketch, codes: codes.clone() })
                }
                _ => Test::NOTHING,
            },
            Plan::Exists { path } => match segment.column(path)? {
                Column::Codes(column) => Test::Present(column.index),
                Column::Terms(column) => Test::Present(column.ords().index.clone()),
                Column::Empty => Test::NOTHING,
            },
        };
        Ok(Box::new(Flat { test, score: boost.unwrap_or(0.0) }))
    }

    fn bool(
        &mut self,
        plan: &Bool,
        segment: &Segment,
        boost: Option<f32>,
    ) -> Result<Box<dyn Matcher>> {
        let (mut required, mut optional, mut excluded) = (Vec::new(), Vec::new(), Vec::new());
        for (occur, plan) in &plan.clauses {
            match occur {
                Occur::Must => required.push(self.matcher(plan, segment, boost)?),
                Occur::Should => optional.push(self.matcher(plan, segment, boost)?),
                Occur::MustNot => excluded.push(self.matcher(plan, segment, None)?),
                Occur::Filter => {
                    let test = Test::Inner(self.matcher(plan, segment, None)?);
                    required.push(Box::new(Flat { test, score: 0.0 }));
                }
            }
        }
        let least = plan.least.max(usize::from(required.is_empty() && !optional.is_empty()));
        Ok(Box::new(Joined::new(required, optional, excluded, least, None)))
    }

    fn truth(
        &mut self,
        segment: &Segment,
        path: &str,
        value: bool,
        boost: Option<f32>,
    ) -> Result<Box<dyn Matcher>> {
        let own = boolean_term(path, value);
        if boost.is_some() && !self.rarities.contains_key(&own) {
            let having = self.counts.boolean(path, value)?;
            let all = having + self.counts.boolean(path, !value)?;
            self.rarities.insert(own.clone(), Statistics::new(all, all).rarity(having));
        }
        let score = boost.map_or(0.0, |boost| plain_score(times(boost, self.rarities[&own])));
        let test = self.any_of(segment, &segment.terms, std::iter::once(own))?;
        Ok(Box::new(Flat { test, score }))
    }

    fn any_of(
        &self,
        segment: &Segment,
        reader: &Inverted,
        terms: impl Iterator<Item = Vec<u8>>,
    ) -> Result<Test> {
        let found = terms.filter_map(|term| reader.dictionary.get(&term).transpose());
        match &found.collect::<std::io::Result<Vec<TermInfo>>>()?[..] {
            [] => Ok(Test::NOTHING),
            [only] => Ok(Test::Postings(
                reader
                    .postings
                    .read_block_postings_from_terminfo(only, IndexRecordOption::Basic)?
                    .into(),
            )),
            several => {
                let mut union = Union::new(segment, reader);
                several.iter().try_for_each(|found| union.add(found))?;
                Ok(union.finish())
            }
        }
    }

    fn span(
        &self,
        segment: &Segment,
        field: &Target,
        bounds: [&Bound<Vec<u8>>; 2],
        pattern: Option<&Regex>,
    ) -> Result<Test> {
        let mut union = Union::new(segment, reader(segment, field));
        scan(union.reader, &field.path, bounds, |value, found| {
            check_cancelled(self.is_cancelled)?;
            if pattern.is_none_or(|pattern| pattern.is_match(value)) {
                union.add(found)
            } else {
                Ok(())
            }
        })?;
        Ok(union.finish())
    }

    /// `measured` is the segment whose texts' lengths count.
    fn scorer(
        &mut self,
        path: &str,
        words: &[String],
        boost: f32,
        measured: Option<&Segment>,
    ) -> Result<Scorer> {
        if !self.statistics.contains_key(path) {
            let (documents, words) = self.counts.text_field(path)?;
            self.statistics.insert(path.into(), Statistics::new(documents, words).into());
        }
        let (statistics, mut rarity) = (self.statistics[path].clone(), 0.0);
        for word in words {
            let term = term(path, word.as_bytes());
            if !self.rarities.contains_key(&term) {
                let having = self.counts.word(path, word)?;
                self.rarities.insert(term.clone(), statistics.rarity(having));
            }
            rarity += f64::from(self.rarities[&term]);
        }
        let lengths =
            measured.map(|segment| segment.lengths(path)).transpose()?.unwrap_or_default();
        Ok(Scorer { weight: times(boost, rarity as f32), statistics, lengths })
    }
}

/// An infinite weight would give scores that are not numbers, and have no order.
fn times(weight: f32, factor: f32) -> f32 {
    (weight * factor).min(f32::MAX)
}

fn words_matcher(
    segment: &Segment,
    path: &str,
    words: &[String],
    slop: u32,
    scorer: Option<Scorer>,
) -> Result<Box<dyn Matcher>> {
    let mut found = Vec::new();
    for word in words {
        match segment.words.dictionary.get(&term(path, word.as_bytes()))? {
            Some(info) => found.push(info),
            None => return Ok(Box::new(Flat { test: Test::NOTHING, score: 0.0 })),
        }
    }
    Ok(match (&found[..], scorer) {
        ([only], Some(scorer)) => {
            let option = IndexRecordOption::WithFreqs;
            let postings =
                segment.words.postings.read_block_postings_from_terminfo(only, option)?;
            Box::new(Word { postings, scorer })
        }
        (_, scorer) => {
            let option = IndexRecordOption::WithFreqsAndPositions;
            let all = found
                .iter()
                .map(|it| segment.words.postings.read_postings_from_terminfo(it, option));
            Box::new(Phrase::new(words, all.collect::<std::io::Result<_>>()?, slop, scorer))
        }
    })
}

fn reader<'a>(segment: &'a Segment, field: &Target) -> &'a Inverted {
    if field.is_text { &segment.words } else { &segment.terms }
}

/// Visits the terms of one path that lie between two bounds.
fn scan(
    reader: &Inverted,
    path: &str,
    [lower, upper]: [&Bound<Vec<u8>>; 2],
    mut visit: impl FnMut(&[u8], &TermInfo) -> Result<()>,
) -> Result<()> {
    let prefix = term(path, &[]);
    let mut terms = reader.dictionary.seek(&match lower {
        Bound::Included(value) => term(path, value),
        // The least value that is above it.
        Bound::Excluded(value) => [term(path, value), vec![0]].concat(),
        Bound::Unbounded => prefix.clone(),
    })?;
    let wanted = (Bound::Unbounded, upper.as_ref().map(Vec::as_slice));
    while let Some((term, found)) = terms.current()
        && let Some(value) = term.strip_prefix(&prefix[..])
        && RangeBounds::<[u8]>::contains(&wanted, value)
    {
        visit(value, found)?;
        terms.advance()?;
    }
    Ok(())
}

/// The documents of any number of terms.
struct Union<'a> {
    reader: &'a Inverted,
    bits: Vec<u64>,
    count: u32,
}

impl<'a> Union<'a> {
    fn new(segment: &Segment, reader: &'a Inverted) -> Self {
        Self { reader, bits: vec![0; segment.documents() as usize / 64 + 1], count: 0 }
    }

    fn add(&mut self, term: &TermInfo) -> Result<()> {
        let mut postings = self
            .reader
            .postings
            .read_block_postings_from_terminfo(term, IndexRecordOption::Basic)?;
        while !postings.docs().is_empty() {
            postings.docs().iter().for_each(|doc| self.bits[*doc as usize / 64] |= 1 << (doc % 64));
            postings.advance();
        }
        self.count = self.count.saturating_add(term.doc_freq);
        Ok(())
    }

    fn finish(self) -> Test {
        Test::Bits { bits: self.bits, count: self.count }
    }
}
