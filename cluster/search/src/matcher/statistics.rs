//! The document and term counts that BM25 scores are based on.
//!
//! By default each partition uses its own counts. With `dfs_query_then_fetch`, the coordinating
//! node first gathers them from every partition and sends back the sums. As in Lucene, a deleted
//! document is counted until a merge removes it, and so is each nested document.

use std::collections::BTreeMap;

use pawl_proto::FieldStatistics;
use tantivy::columnar::Cardinality;

use super::terms::inverted_index;
use crate::index::{Column, encode_term, numeric_term};
use crate::query::{Occur, QueryPlan, TermField};
use crate::{IndexSnapshot, Result, Segment};

/// Statistics by the path of their field.
pub(crate) type StatisticsByField = BTreeMap<String, FieldStatistics>;

/// Reads counts from `global` if it has them, and otherwise from the partition's snapshot.
#[derive(Clone, Copy)]
pub(super) struct StatisticsSource<'a> {
    pub snapshot: &'a IndexSnapshot,
    pub global: Option<&'a StatisticsByField>,
}

impl<'a> StatisticsSource<'a> {
    /// Returns the number of documents that have a field, and the total number of its terms.
    pub fn field_totals(self, field: &TermField) -> Result<(u64, u64)> {
        if let Some(field) = self.global_field(&field.path) {
            return Ok((field.documents, field.total_terms));
        }
        self.segments(&field.path).try_fold((0, 0), |(doc_count, total_terms), segment| {
            let (documents, terms) = match field.is_text {
                true => {
                    segment.field_norms(&field.path).map(|it| (it.doc_count, it.total_terms))?
                }
                false => keyword_totals(&segment.column(&field.path)?),
            };
            Ok((doc_count + documents, total_terms + terms))
        })
    }

    pub fn doc_freq(self, field: &TermField, term: &str) -> Result<u64> {
        self.global_doc_freq(&field.path, term)
            .map_or_else(|| self.local_doc_freq(field, term.as_bytes()), Ok)
    }

    /// Returns the document frequency of a value in a boolean field.
    pub fn boolean_doc_freq(self, path: &str, value: bool) -> Result<u64> {
        let field = TermField { path: path.into(), is_text: false, has_norms: false };
        let local = || self.local_doc_freq(&field, &numeric_term(value.into()));
        self.global_doc_freq(path, &value.to_string()).map_or_else(local, Ok)
    }

    pub fn global_doc_freq(self, path: &str, term: &str) -> Option<u64> {
        self.global_field(path)?.terms.get(term).copied()
    }

    /// Ignores global statistics that count no documents, because the field may have received its
    /// first document after they were gathered.
    fn global_field(self, path: &str) -> Option<&'a FieldStatistics> {
        self.global?.get(path).filter(|field| field.documents > 0)
    }

    fn segments(self, path: &str) -> impl Iterator<Item = &'a Segment> {
        self.snapshot.segments().flat_map(move |segment| segment.enclosing(path))
    }

    fn local_doc_freq(self, field: &TermField, term: &[u8]) -> Result<u64> {
        let term = encode_term(&field.path, term);
        let infos =
            self.segments(&field.path).map(|it| inverted_index(it, field).dictionary.get(&term));
        infos.map(|info| Ok(info?.map_or(0, |it| u64::from(it.doc_freq)))).sum()
    }

    /// Adds the counts of every scored term in `plan` to `statistics`.
    pub fn gather(self, plan: &QueryPlan, statistics: &mut StatisticsByField) -> Result<()> {
        let mut add = |field: &TermField, terms: &[String], doc_freq: Option<u64>| {
            let counts = statistics.entry(field.path.clone()).or_default();
            (counts.documents, counts.total_terms) = self.field_totals(field)?;
            terms.iter().try_for_each(|term| {
                counts
                    .terms
                    .insert(term.clone(), doc_freq.map_or_else(|| self.doc_freq(field, term), Ok)?);
                Ok(())
            })
        };
        match plan {
            QueryPlan::Term(term) => add(&term.field, &term.synonyms, term.doc_freq),
            QueryPlan::Phrase(phrase) => {
                phrase.slots.iter().try_for_each(|it| add(&phrase.field, &it.terms, None))
            }
            QueryPlan::BoolTerm { path, .. } => {
                let field = statistics.entry(path.clone()).or_default();
                for value in [false, true] {
                    field.terms.insert(value.to_string(), self.boolean_doc_freq(path, value)?);
                }
                field.documents = field.terms.values().sum();
                field.total_terms = field.documents;
                Ok(())
            }
            _ => {
                let mut scored = plan
                    .children()
                    .into_iter()
                    .filter(|(it, _)| matches!(it, Occur::Must | Occur::Should));
                scored.try_for_each(|(_, child)| self.gather(child, statistics))
            }
        }
    }
}

/// The number of documents with a value in a keyword column, and the number of their distinct values.
fn keyword_totals(column: &Column) -> (u64, u64) {
    let Column::Terms(terms) = column else { return (0, 0) };
    let column = terms.ords();
    if column.get_cardinality() != Cardinality::Multivalued {
        return (column.values.num_vals().into(), column.values.num_vals().into());
    }
    let mut ords = Vec::new();
    (0..column.num_docs()).fold((0, 0), |(documents, values), doc| {
        ords.clear();
        ords.extend(column.values_for_doc(doc));
        ords.sort_unstable();
        ords.dedup();
        (documents + u64::from(!ords.is_empty()), values + ords.len() as u64)
    })
}
