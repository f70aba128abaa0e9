//! The document and term counts that BM25 scores are based on.
//!
//! By default each partition uses its own counts. With `dfs_query_then_fetch`, the coordinating
//! node first gathers them from every partition and sends back the sums. As in Lucene, a deleted
//! document is counted until a merge removes it.

use std::collections::BTreeMap;

use pawl_proto::FieldStatistics;

use crate::index::{InvertedIndex, LeafSegment, encode_term, numeric_term};
use crate::query::{Occur, QueryPlan};
use crate::{IndexSnapshot, Result, Segment};

/// Statistics by the path of their field.
pub(crate) type StatisticsByField = BTreeMap<String, FieldStatistics>;

/// Reads counts from `global` if it has them, and otherwise from the partition's snapshot.
#[derive(Clone, Copy)]
pub(super) struct StatisticsSource<'a> {
    pub snapshot: &'a IndexSnapshot,
    pub global: &'a StatisticsByField,
}

impl StatisticsSource<'_> {
    /// Returns the number of documents that have a text field, and the total number of its tokens.
    pub fn field_totals(self, path: &str) -> Result<(u64, u64)> {
        if let Some(field) = self.global_field(path) {
            return Ok((field.documents, field.total_terms));
        }
        self.snapshot.leaves.iter().try_fold((0, 0), |(doc_count, total_terms), leaf| {
            let field_norms = leaf.segment.field_norms(path)?;
            Ok((doc_count + field_norms.doc_count, total_terms + field_norms.total_terms))
        })
    }

    /// Returns the document frequency of a term in a text field.
    pub fn doc_freq(self, path: &str, term: &str) -> Result<u64> {
        let local = || {
            self.local_doc_freq(&encode_term(path, term.as_bytes()), |segment| &segment.text_terms)
        };
        self.global_doc_freq(path, term).map_or_else(local, Ok)
    }

    /// Returns the document frequency of a value in a boolean field.
    pub fn boolean_doc_freq(self, path: &str, value: bool) -> Result<u64> {
        let local =
            || self.local_doc_freq(&boolean_term(path, value), |segment| &segment.exact_terms);
        self.global_doc_freq(path, &value.to_string()).map_or_else(local, Ok)
    }

    /// Ignores global statistics that count no documents, because the field may have received its
    /// first document after they were gathered.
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

    /// Adds the counts of every scored term in `plan` to `statistics`.
    fn gather(self, plan: &QueryPlan, statistics: &mut StatisticsByField) -> Result<()> {
        match plan {
            QueryPlan::Phrase { path, terms, .. } => {
                let field = statistics.entry(path.clone()).or_default();
                (field.documents, field.total_terms) = self.field_totals(path)?;
                for term in terms {
                    field.terms.insert(term.clone(), self.doc_freq(path, term)?);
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

/// Returns one partition's counts for the terms that contribute to the scores of `plan`.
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
