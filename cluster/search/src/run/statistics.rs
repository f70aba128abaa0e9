//! The counts that scores are based on: those of one lane, or with `dfs_query_then_fetch` their sums
//! over all lanes.

use std::collections::BTreeMap;

use pawl_proto::FieldStatistics;

use crate::index::{InvertedIndex, LeafSegment, encode_term, numeric_term};
use crate::query::{Occur, QueryPlan};
use crate::{IndexSnapshot, Result, Segment};

/// Statistics by the path of their field.
pub(crate) type StatisticsByField = BTreeMap<String, FieldStatistics>;

/// Reads counts from `global` where that has them, and otherwise from the lane.
#[derive(Clone, Copy)]
pub(super) struct StatisticsSource<'a> {
    pub snapshot: &'a IndexSnapshot,
    pub global: &'a StatisticsByField,
}

impl StatisticsSource<'_> {
    /// The documents that have a text field, and the words in it.
    pub fn field_totals(self, path: &str) -> Result<(u64, u64)> {
        if let Some(field) = self.global_field(path) {
            return Ok((field.documents, field.total_terms));
        }
        self.snapshot.leaves.iter().try_fold((0, 0), |(doc_count, total_terms), leaf| {
            let field_norms = leaf.segment.field_norms(path)?;
            Ok((doc_count + field_norms.doc_count, total_terms + field_norms.total_terms))
        })
    }

    /// The documents that have a word in a text field.
    pub fn term(self, path: &str, term: &str) -> Result<u64> {
        let local = || {
            self.local_doc_freq(&encode_term(path, term.as_bytes()), |segment| &segment.text_terms)
        };
        self.global_doc_freq(path, term).map_or_else(local, Ok)
    }

    /// The documents that have a value in a boolean field.
    pub fn boolean_doc_freq(self, path: &str, value: bool) -> Result<u64> {
        let local =
            || self.local_doc_freq(&boolean_term(path, value), |segment| &segment.exact_terms);
        self.global_doc_freq(path, &value.to_string()).map_or_else(local, Ok)
    }

    /// A field may have got its first document since the statistics were gathered.
    fn global_field(&self, path: &str) -> Option<&FieldStatistics> {
        self.global.get(path).filter(|field| field.documents > 0)
    }

    fn global_doc_freq(self, path: &str, term: &str) -> Option<u64> {
        self.global_field(path)?.terms.get(term).copied()
    }

    fn local_doc_freq(self, term: &[u8], inverted: fn(&Segment) -> &InvertedIndex) -> Result<u64> {
        let term_info = |leaf: &LeafSegment| inverted(&leaf.segment).dictionary.get(term);
        self.snapshot
            .leaves
            .iter()
            .map(|it| Ok(term_info(it)?.map_or(0, |it| u64::from(it.doc_freq))))
            .sum()
    }

    fn gather(self, plan: &QueryPlan, statistics: &mut StatisticsByField) -> Result<()> {
        match plan {
            QueryPlan::Phrase { path, terms, .. } => {
                let field = statistics.entry(path.clone()).or_default();
                (field.documents, field.total_terms) = self.field_totals(path)?;
                for term in terms {
                    field.terms.insert(term.clone(), self.term(path, term)?);
                }
            }
            QueryPlan::BoolTerm { path, .. } => {
                let field = statistics.entry(path.clone()).or_default();
                for value in [false, true] {
                    field.terms.insert(value.to_string(), self.boolean_doc_freq(path, value)?);
                }
                field.documents = field.terms.values().sum();
                field.total_terms = field.documents;
            }
            QueryPlan::Bool(plan) => {
                for (occur, clause) in &plan.clauses {
                    if matches!(occur, Occur::Must | Occur::Should) {
                        self.gather(clause, statistics)?;
                    }
                }
            }
            QueryPlan::DisMax { plans, .. } => {
                plans.iter().try_for_each(|it| self.gather(it, statistics))?
            }
            QueryPlan::Boosted(inner, _) => self.gather(inner, statistics)?,
            QueryPlan::MatchAll
            | QueryPlan::MatchNone
            | QueryPlan::Terms { .. }
            | QueryPlan::TermRange { .. }
            | QueryPlan::Ids(_)
            | QueryPlan::NumericRange { .. }
            | QueryPlan::Exists { .. }
            | QueryPlan::ConstantScore(_) => {}
        }
        Ok(())
    }
}

/// One lane's counts for the terms that a plan scores by.
pub(crate) fn gather_statistics(
    plan: &QueryPlan,
    snapshot: &IndexSnapshot,
) -> Result<StatisticsByField> {
    let mut statistics = StatisticsByField::new();
    StatisticsSource { snapshot, global: &StatisticsByField::new() }
        .gather(plan, &mut statistics)?;
    Ok(statistics)
}

pub(super) fn boolean_term(path: &str, value: bool) -> Vec<u8> {
    encode_term(path, &numeric_term(value.into()))
}
