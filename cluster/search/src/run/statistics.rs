//! The counts that scores are based on: those of one lane, or with `dfs_query_then_fetch` their sums
//! over all lanes.

use std::collections::BTreeMap;

use pawl_proto::FieldStatistics;

use crate::index::{Inverted, Part, code_term, term};
use crate::query::{Occur, Plan};
use crate::{Result, Segment, View};

/// Statistics by the path of their field.
pub(crate) type ByField = BTreeMap<String, FieldStatistics>;

/// Reads counts from `global` where that has them, and otherwise from the lane.
#[derive(Clone, Copy)]
pub(super) struct Counts<'a> {
    pub view: &'a View,
    pub global: &'a ByField,
}

impl Counts<'_> {
    /// The documents that have a text field, and the words in it.
    pub fn text_field(self, path: &str) -> Result<(u64, u64)> {
        if let Some(field) = self.global_field(path) {
            return Ok((field.documents, field.words));
        }
        self.view.parts.iter().try_fold((0, 0), |(documents, words), part| {
            let lengths = part.segment.lengths(path)?;
            Ok((documents + lengths.documents, words + lengths.words))
        })
    }

    /// The documents that have a word in a text field.
    pub fn word(self, path: &str, word: &str) -> Result<u64> {
        let local = || self.local_term(&term(path, word.as_bytes()), |segment| &segment.words);
        self.global_term(path, word).map_or_else(local, Ok)
    }

    /// The documents that have a value in a boolean field.
    pub fn boolean(self, path: &str, value: bool) -> Result<u64> {
        let local = || self.local_term(&boolean_term(path, value), |segment| &segment.terms);
        self.global_term(path, &value.to_string()).map_or_else(local, Ok)
    }

    /// A field may have got its first document since the statistics were gathered.
    fn global_field(&self, path: &str) -> Option<&FieldStatistics> {
        self.global.get(path).filter(|field| field.documents > 0)
    }

    fn global_term(self, path: &str, term: &str) -> Option<u64> {
        self.global_field(path)?.terms.get(term).copied()
    }

    fn local_term(self, term: &[u8], reader: fn(&Segment) -> &Inverted) -> Result<u64> {
        let count = |part: &Part| reader(&part.segment).dictionary.get(term);
        self.view.parts.iter().map(|it| Ok(count(it)?.map_or(0, |it| u64::from(it.doc_freq)))).sum()
    }

    fn gather(self, plan: &Plan, found: &mut ByField) -> Result<()> {
        match plan {
            Plan::Words { path, words, .. } => {
                let field = found.entry(path.clone()).or_default();
                (field.documents, field.words) = self.text_field(path)?;
                for word in words {
                    field.terms.insert(word.clone(), self.word(path, word)?);
                }
            }
            Plan::Truth { path, .. } => {
                let field = found.entry(path.clone()).or_default();
                for value in [false, true] {
                    field.terms.insert(value.to_string(), self.boolean(path, value)?);
                }
                field.documents = field.terms.values().sum();
                field.words = field.documents;
            }
            Plan::Bool(plan) => {
                for (occur, clause) in &plan.clauses {
                    if matches!(occur, Occur::Must | Occur::Should) {
                        self.gather(clause, found)?;
                    }
                }
            }
            Plan::Best { plans, .. } => plans.iter().try_for_each(|it| self.gather(it, found))?,
            Plan::Boosted(inner, _) => self.gather(inner, found)?,
            Plan::All
            | Plan::Nothing
            | Plan::Terms { .. }
            | Plan::Span { .. }
            | Plan::Ids(_)
            | Plan::Codes { .. }
            | Plan::Exists { .. }
            | Plan::Constant(_) => {}
        }
        Ok(())
    }
}

/// One lane's counts for the terms that a plan scores by.
pub(crate) fn gather_statistics(plan: &Plan, view: &View) -> Result<ByField> {
    let mut found = ByField::new();
    Counts { view, global: &ByField::new() }.gather(plan, &mut found)?;
    Ok(found)
}

pub(super) fn boolean_term(path: &str, value: bool) -> Vec<u8> {
    term(path, &code_term(value.into()))
}
