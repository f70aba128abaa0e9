//! The matcher of `function_score`, `boosting` and `min_score`.

use tantivy::DocId;
use tantivy::columnar;

use super::searcher::FailureSlot;
use super::{DocMask, Matcher, Scores, Searcher, new_scores};
use crate::index::Column;
use crate::query::{Combination, FieldFunction, FunctionScorePlan};
use crate::{Error, Result, Segment};

pub(super) struct FunctionMatcher {
    inner: Box<dyn Matcher>,
    functions: Vec<BoundFunction>,
    score_mode: Combination,
    boost_mode: Combination,
    max_boost: f64,
    min_score: Option<f32>,
    query_scores: Box<Scores>,
    /// For each document, the combined value and the total weight of the functions so far.
    values: Box<Scores>,
    weights: Box<Scores>,
    failure: FailureSlot,
}

struct BoundFunction {
    filter: Option<Box<dyn Matcher>>,
    weight: f64,
    field: Option<(String, FieldFunction)>,
    column: Option<columnar::Column<i64>>,
}

impl Searcher<'_> {
    pub(super) fn function_matcher(
        &self,
        plan: &FunctionScorePlan,
        segment: &Segment,
        boost: Option<f32>,
    ) -> Result<Box<dyn Matcher>> {
        if boost.is_none() && plan.min_score.is_none() {
            return self.matcher(&plan.query, segment, None);
        }
        let mut functions = Vec::new();
        for function in &plan.functions {
            let column =
                function.field.as_ref().map(|(path, _)| segment.column(path)).transpose()?;
            functions.push(BoundFunction {
                filter: function
                    .filter
                    .as_ref()
                    .map(|it| self.matcher(it, segment, None))
                    .transpose()?,
                weight: function.weight.into(),
                field: function.field.clone(),
                column: if let Some(Column::Numeric(codes)) = column { Some(codes) } else { None },
            });
        }
        Ok(Box::new(FunctionMatcher {
            // As in Elasticsearch, the boost applies to the query's score, before the functions do.
            inner: self.matcher(&plan.query, segment, boost.or(Some(1.0)))?,
            functions,
            score_mode: plan.score_mode,
            boost_mode: plan.boost_mode,
            max_boost: plan.max_boost.into(),
            min_score: plan.min_score,
            query_scores: new_scores(),
            values: new_scores(),
            weights: new_scores(),
            failure: self.failure.clone(),
        }))
    }
}

impl BoundFunction {
    fn evaluate(&self, doc: DocId) -> Result<f64> {
        let Some((path, function)) = &self.field else { return Ok(self.weight) };
        match function.evaluate(self.column.iter().flat_map(|it| it.values_for_doc(doc))) {
            Some(value) if value >= 0.0 => Ok(value * self.weight),
            Some(value) => Err(Error::illegal(format!(
                "a score function must not produce a negative score, but got [{value}] for the field [{path}]"
            ))),
            None => Err(Error::illegal(format!(
                "Missing value for field [{path}]; give [field_value_factor] a [missing] value or a filter"
            ))),
        }
    }
}

impl FunctionMatcher {
    /// Evaluates the functions, and returns the documents that any of them applies to.
    fn evaluate(&mut self, base: DocId, mask: &DocMask) -> DocMask {
        let mut applied = DocMask::default();
        for function in &mut self.functions {
            let mut matched = *mask;
            if self.score_mode == Combination::First {
                matched.combine(&applied, |matched, applied| matched & !applied);
            }
            function.filter.iter_mut().for_each(|it| it.filter_window(base, &mut matched, None));
            matched.for_each(|at| {
                let value = function.evaluate(base + at as DocId).unwrap_or_else(|error| {
                    self.failure.borrow_mut().get_or_insert(error);
                    0.0
                });
                (self.values[at], self.weights[at]) = match applied.contains(at) {
                    true => (
                        self.score_mode.fold(self.values[at], value),
                        self.weights[at] + function.weight,
                    ),
                    false => (value, function.weight),
                };
            });
            applied.combine(&matched, |applied, matched| applied | matched);
        }
        applied
    }
}

impl Matcher for FunctionMatcher {
    fn filter_window(&mut self, base: DocId, mask: &mut DocMask, mut scores: Option<&mut Scores>) {
        self.inner.filter_window(base, mask, Some(&mut self.query_scores));
        let applied = self.evaluate(base, mask);
        mask.retain(|at| {
            let query_score = f64::from(self.query_scores[at] as f32);
            let value = match self.score_mode {
                _ if !applied.contains(at) => 1.0,
                Combination::Sum | Combination::Average if self.weights[at] == 0.0 => 1.0,
                Combination::Average => self.values[at] / self.weights[at],
                _ => self.values[at],
            };
            let score = match self.boost_mode {
                _ if self.functions.is_empty() => query_score,
                Combination::Average => value.min(self.max_boost).midpoint(query_score),
                mode => mode.fold(value.min(self.max_boost), query_score),
            };
            let score = (score as f32).min(f32::MAX);
            scores.iter_mut().for_each(|scores| scores[at] = score.into());
            self.min_score.is_none_or(|min_score| score >= min_score)
        });
    }

    fn max_score(&self) -> f64 {
        if self.functions.is_empty() { self.inner.max_score() } else { f64::INFINITY }
    }

    fn cost(&self) -> u32 {
        self.inner.cost()
    }
}
