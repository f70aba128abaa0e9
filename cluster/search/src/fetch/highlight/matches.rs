//! Finds the tokens of a text that a query matches.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, Range, RangeBounds};
use std::rc::Rc;

use crate::Result;
use crate::mapping::FieldKind;
use crate::matcher::FuzzyTerms;
use crate::query::{Occur, PhrasePlan, QueryPlan, TermField, TermPattern};

/// A token to highlight.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Match {
    /// The index of the field's value.
    pub value: usize,
    pub bytes: Range<usize>,
    pub term: String,
}

/// What a query looks for in a field.
#[derive(Clone, Default)]
pub(super) struct QueryTerms(Rc<Wanted>);

/// A lower and an upper bound, and a pattern that the terms between them must match.
type TermRange = ([Bound<Vec<u8>>; 2], Option<TermPattern>);

#[derive(Default)]
struct Wanted {
    terms: BTreeSet<Vec<u8>>,
    ranges: Vec<TermRange>,
    /// These highlight every similar term, not only those that the query expanded to.
    fuzzy: Vec<FuzzyTerms>,
    phrases: Vec<PhrasePlan>,
    /// The terms of all the phrases.
    phrase_terms: BTreeSet<String>,
}

impl Wanted {
    fn add(&mut self, plan: &QueryPlan, path: Option<&str>) {
        let applies = |field: &TermField| path.is_none_or(|path| path == field.path);
        match plan {
            QueryPlan::Term(plan) if applies(&plan.field) => {
                self.terms.extend(plan.synonyms.iter().map(|it| it.clone().into()))
            }
            QueryPlan::Terms { field, terms } if applies(field) => {
                self.terms.extend(terms.iter().cloned())
            }
            QueryPlan::TermRange { field, lower, upper, pattern } if applies(field) => {
                self.ranges.push(([lower.clone(), upper.clone()], pattern.clone()));
            }
            QueryPlan::Fuzzy(plan) if applies(&plan.field) => {
                self.fuzzy.push(FuzzyTerms::new(plan))
            }
            QueryPlan::Phrase(plan) if applies(&plan.field) => {
                self.phrase_terms.extend(plan.slots.iter().flat_map(|slot| slot.terms.clone()));
                self.phrases.push(plan.clone());
            }
            // The filters of its functions select no documents.
            QueryPlan::FunctionScore(plan) => self.add(&plan.query, path),
            _ => {
                let children =
                    plan.children().into_iter().filter(|(occur, _)| *occur != Occur::MustNot);
                children.for_each(|(_, child)| self.add(child, path));
            }
        }
    }

    fn matches_anywhere(&self, term: &[u8]) -> bool {
        let is_within = |([lower, upper], pattern): &TermRange| {
            let range = (lower.as_ref().map(Vec::as_slice), upper.as_ref().map(Vec::as_slice));
            RangeBounds::<[u8]>::contains(&range, term)
                && pattern.as_ref().is_none_or(|it| it.is_match(term))
        };
        self.terms.contains(term)
            || self.ranges.iter().any(is_within)
            || self.fuzzy.iter().any(|it| it.is_match(term))
    }
}

impl QueryTerms {
    /// Extracts what `plan` looks for in the field at `path`, or in any field.
    pub fn of(plan: &QueryPlan, path: Option<&str>) -> Self {
        let mut wanted = Wanted::default();
        wanted.add(plan, path);
        Self(wanted.into())
    }

    pub fn is_empty(&self) -> bool {
        let Wanted { terms, ranges, fuzzy, phrases, .. } = &*self.0;
        terms.is_empty() && ranges.is_empty() && fuzzy.is_empty() && phrases.is_empty()
    }

    /// Analyzes the values of a field, and returns its matches in any order.
    pub fn find(&self, kind: &FieldKind, values: &[&str]) -> Result<Vec<Match>> {
        let mut found = Vec::new();
        for (value, text) in values.iter().enumerate() {
            let FieldKind::Text { analyzer, .. } = kind else {
                let term = kind.term(text)?;
                let to_match = || Match {
                    value,
                    bytes: 0..text.len(),
                    term: String::from_utf8_lossy(&term).into(),
                };
                found.extend(self.0.matches_anywhere(&term).then(to_match));
                continue;
            };

            // The term of a phrase matches only where the rest of the phrase does.
            let mut candidates = BTreeMap::<String, Vec<(u32, Range<usize>)>>::new();
            analyzer.analyze(text, |token| {
                if self.0.matches_anywhere(token.text.as_bytes()) {
                    found.push(Match {
                        value,
                        bytes: token.offsets.clone(),
                        term: token.text.into(),
                    });
                }
                if self.0.phrase_terms.contains(token.text) {
                    candidates
                        .entry(token.text.into())
                        .or_default()
                        .push((token.position, token.offsets));
                }
            })?;
            for phrase in &self.0.phrases {
                find_phrase(phrase, &candidates, |term, bytes| {
                    found.push(Match { value, bytes, term: term.into() })
                });
            }
        }
        Ok(found)
    }
}

/// Calls `visit` with each token that is part of an occurrence of `phrase`.
///
/// Lucene highlights the terms if no more other positions lie among them than the slop and the
/// phrase's stop words allow. Without a slop, they must also be in order.
fn find_phrase(
    phrase: &PhrasePlan,
    candidates: &BTreeMap<String, Vec<(u32, Range<usize>)>>,
    mut visit: impl FnMut(&str, Range<usize>),
) {
    let tokens_of = |terms: &[String]| {
        let listed = terms.iter().filter_map(|term| candidates.get_key_value(term));
        let mut tokens: Vec<_> = listed
            .flat_map(|(term, it)| it.iter().map(move |(position, bytes)| (*position, term, bytes)))
            .collect();
        tokens.sort_by_key(|(position, ..)| *position);
        tokens
    };
    let slots: Vec<_> =
        phrase.slots.iter().map(|slot| (slot.offset, tokens_of(&slot.terms))).collect();
    let width = slots.last().map_or(0, |(offset, _)| *offset).saturating_add(phrase.slop);
    let starts: BTreeSet<u32> =
        slots.iter().flat_map(|(_, tokens)| tokens).map(|(position, ..)| *position).collect();

    let mut visited = BTreeSet::new();
    for start in starts {
        let last = start.saturating_add(width);
        let mut first = start;
        let first_from_start = |(_, tokens): &(u32, Vec<(u32, _, _)>)| {
            let token = *tokens.get(tokens.partition_point(|it| it.0 < first))?;
            if phrase.slop == 0 {
                first = token.0.saturating_add(1);
            }
            (token.0 <= last).then_some(token)
        };
        for (position, term, bytes) in slots
            .iter()
            .map(first_from_start)
            .collect::<Option<Vec<(u32, &String, &Range<usize>)>>>()
            .unwrap_or_default()
        {
            if visited.insert((position, term)) {
                visit(term, bytes.clone());
            }
        }
    }
}
