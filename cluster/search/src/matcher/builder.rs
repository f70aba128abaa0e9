//! Builds the tree of matchers that executes a plan on one segment.

use std::sync::Arc;

use tantivy::postings::TermInfo;
use tantivy::schema::IndexRecordOption;

use super::compound::BooleanMatcher;
use super::constant::{ConstantScoreMatcher, DocFilter, NumericRangeFilter};
use super::nested::NestedMatcher;
use super::phrase::PhraseMatcher;
use super::terms::inverted_index;
use super::text::{Bm25Scorer, Bm25Statistics, SynonymMatcher, TermMatcher, average_length_score};
use super::{Matcher, Searcher};
use crate::index::{Column, encode_term, numeric_term};
use crate::query::{BoolPlan, FuzzyPlan, Occur, PhrasePlan, QueryPlan, TermField, TermPlan};
use crate::{Result, Segment};

impl Searcher<'_> {
    /// Builds the matcher of `plan`. A `boost` of `None` means that its scores will not be used.
    pub fn matcher(
        &self,
        plan: &QueryPlan,
        segment: &Segment,
        boost: Option<f32>,
    ) -> Result<Box<dyn Matcher>> {
        let filter = match plan {
            QueryPlan::Boosted(inner, factor) => {
                return self.matcher(inner, segment, boost.map(|it| saturating_mul(it, *factor)));
            }
            QueryPlan::Named(_, inner) => return self.matcher(inner, segment, boost),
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
            QueryPlan::FunctionScore(plan) => return self.function_matcher(plan, segment, boost),
            QueryPlan::Nested(plan) => match segment.nested(&plan.path)? {
                Some(nested) => {
                    let inner =
                        self.matcher(&plan.query, nested.segment, plan.score_mode.and(boost))?;
                    return Ok(Box::new(NestedMatcher::new(inner, nested.join, plan.score_mode)));
                }
                None => DocFilter::NONE,
            },
            QueryPlan::Term(plan) => match boost {
                Some(boost) => return self.term_matcher(plan, segment, boost),
                None => self.term_filter(plan, segment)?,
            },
            QueryPlan::Phrase(plan) => return self.phrase_matcher(plan, segment, boost),
            QueryPlan::BoolTerm { path, value } => {
                return self.bool_term_matcher(segment, path, *value, boost);
            }
            QueryPlan::Fuzzy(FuzzyPlan { expansion: Some(inner), .. }) => {
                return self.matcher(inner, segment, boost);
            }
            QueryPlan::Fuzzy(_) | QueryPlan::Blended { .. } => {
                unreachable!("the plan has been rewritten")
            }
            QueryPlan::MatchAll => DocFilter::All,
            QueryPlan::MatchNone => DocFilter::NONE,
            QueryPlan::ConstantScore(inner) => {
                DocFilter::Inner(self.matcher(inner, segment, None)?)
            }
            QueryPlan::Terms { field, terms } => {
                let terms = terms.iter().map(|it| encode_term(&field.path, it));
                self.terms_filter(segment, inverted_index(segment, field), terms)?
            }
            QueryPlan::Ids(ids) => self.ids_filter(segment, ids)?,
            QueryPlan::Slice { id, max } => self.slice_filter(segment, *id, *max)?,
            QueryPlan::TermRange { field, lower, upper, pattern } => {
                self.term_range_filter(segment, field, [lower, upper], pattern.as_ref())?
            }
            QueryPlan::Geo { path, area } => match segment.column(path)? {
                Column::Numeric(column) => DocFilter::Geo(column, *area),
                _ => DocFilter::NONE,
            },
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
        Ok(constant(filter, boost.unwrap_or(0.0)))
    }

    fn bool_matcher(
        &self,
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
        &self,
        segment: &Segment,
        path: &str,
        value: bool,
        boost: Option<f32>,
    ) -> Result<Box<dyn Matcher>> {
        let term = |value: bool| encode_term(path, &numeric_term(value.into()));
        let doc_freq = |value| {
            self.cached_doc_freq(term(value), || self.statistics().boolean_doc_freq(path, value))
        };
        let mut score = 0.0;
        if let Some(boost) = boost {
            let doc_count = doc_freq(value)? + doc_freq(!value)?;
            let idf = Bm25Statistics::new(doc_count, doc_count).idf(doc_freq(value)?);
            score = average_length_score(saturating_mul(boost, idf));
        }
        Ok(constant(
            self.terms_filter(segment, &segment.exact_terms, std::iter::once(term(value)))?,
            score,
        ))
    }

    fn term_filter(&self, plan: &TermPlan, segment: &Segment) -> Result<DocFilter> {
        let terms = plan.synonyms.iter().map(|it| encode_term(&plan.field.path, it.as_bytes()));
        self.terms_filter(segment, inverted_index(segment, &plan.field), terms)
    }

    fn term_matcher(
        &self,
        plan: &TermPlan,
        segment: &Segment,
        boost: f32,
    ) -> Result<Box<dyn Matcher>> {
        let TermPlan { field, synonyms, doc_freq } = plan;
        let infos = term_infos(segment, field, synonyms)?;
        if infos.is_empty() {
            return Ok(constant(DocFilter::NONE, 0.0));
        }
        let mut highest = 0;
        for term in synonyms {
            let given = self.statistics().global_doc_freq(&field.path, term).or(*doc_freq);
            highest = given.map_or_else(|| self.doc_freq(field, term), Ok)?.max(highest);
        }
        let scorer = self.bm25_scorer(field, segment, boost, &[highest])?;
        // A keyword has neither frequencies nor lengths, so every match has the same score.
        if !field.is_text {
            return Ok(constant(self.term_filter(plan, segment)?, scorer.score(0, 1.0) as f32));
        }

        let read = |info| {
            segment
                .text_terms
                .postings
                .read_block_postings_from_terminfo(info, IndexRecordOption::WithFreqs)
        };
        Ok(match &infos[..] {
            [only] => Box::new(TermMatcher { postings: read(only)?, scorer }),
            _ => Box::new(SynonymMatcher {
                postings: infos.iter().map(read).collect::<std::io::Result<_>>()?,
                scorer,
            }),
        })
    }

    fn phrase_matcher(
        &self,
        plan: &PhrasePlan,
        segment: &Segment,
        boost: Option<f32>,
    ) -> Result<Box<dyn Matcher>> {
        let PhrasePlan { field, slots, slop, .. } = plan;
        let read = |info| {
            segment
                .text_terms
                .postings
                .read_postings_from_terminfo(info, IndexRecordOption::WithFreqsAndPositions)
        };
        let infos = slots
            .iter()
            .map(|slot| term_infos(segment, field, &slot.terms))
            .collect::<Result<Vec<_>>>()?;
        if infos.iter().any(Vec::is_empty) {
            return Ok(constant(DocFilter::NONE, 0.0));
        }
        let postings = infos
            .iter()
            .map(|slot| slot.iter().map(read).collect())
            .collect::<std::io::Result<_>>()?;
        let scorer = boost.map(|boost| {
            let terms = slots.iter().flat_map(|slot| &slot.terms);
            let doc_freqs =
                terms.map(|term| self.doc_freq(field, term)).collect::<Result<Vec<_>>>()?;
            self.bm25_scorer(field, segment, boost, &doc_freqs)
        });
        Ok(Box::new(PhraseMatcher::new(slots, postings, *slop, scorer.transpose()?)))
    }

    /// As in Lucene, the IDF of a phrase is the sum of the IDFs of those of its terms that occur.
    fn bm25_scorer(
        &self,
        field: &TermField,
        segment: &Segment,
        boost: f32,
        doc_freqs: &[u64],
    ) -> Result<Bm25Scorer> {
        let mut cached = self.field_statistics.borrow_mut();
        if !cached.contains_key(&field.path) {
            let (doc_count, total_terms) = self.statistics().field_totals(field)?;
            cached.insert(field.path.clone(), Bm25Statistics::new(doc_count, total_terms).into());
        }
        let statistics = cached[&field.path].clone();
        let idf: f64 =
            doc_freqs.iter().filter(|it| **it > 0).map(|it| f64::from(statistics.idf(*it))).sum();
        let field_norms =
            if field.has_norms { segment.field_norms(&field.path)? } else { Arc::default() };
        Ok(Bm25Scorer { weight: saturating_mul(boost, idf as f32), statistics, field_norms })
    }

    fn doc_freq(&self, field: &TermField, term: &str) -> Result<u64> {
        self.cached_doc_freq(encode_term(&field.path, term.as_bytes()), || {
            self.statistics().doc_freq(field, term)
        })
    }

    fn cached_doc_freq(&self, term: Vec<u8>, count: impl FnOnce() -> Result<u64>) -> Result<u64> {
        let mut cached = self.doc_freqs.borrow_mut();
        let doc_freq = cached.get(&term).copied().map_or_else(count, Ok)?;
        cached.insert(term, doc_freq);
        Ok(doc_freq)
    }
}

fn constant(filter: DocFilter, score: f32) -> Box<dyn Matcher> {
    Box::new(ConstantScoreMatcher { filter, score })
}

/// Looks up the terms that the segment has.
fn term_infos(segment: &Segment, field: &TermField, terms: &[String]) -> Result<Vec<TermInfo>> {
    let dictionary = &inverted_index(segment, field).dictionary;
    let infos = terms.iter().map(|term| dictionary.get(&encode_term(&field.path, term.as_bytes())));
    Ok(infos.filter_map(std::io::Result::transpose).collect::<std::io::Result<_>>()?)
}

/// Multiplies without overflowing. An infinite weight would produce NaN scores, which have no
/// order.
fn saturating_mul(weight: f32, factor: f32) -> f32 {
    (weight * factor).min(f32::MAX)
}
