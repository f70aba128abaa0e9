//! Rewrites the parts of a plan that depend on which terms the partition has: fuzzy terms, the
//! prefixes of phrases, and terms that are blended across fields.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::Searcher;
use super::fuzzy::FuzzyTerms;
use super::terms::inverted_index;
use crate::index::{InvertedIndex, encode_term};
use crate::limits::MAX_EXPANDED_TERMS;
use crate::query::{FuzzyPlan, Occur, PhrasePlan, QueryPlan, TermField, TermPlan};
use crate::{Error, Result};

impl Searcher<'_> {
    pub(super) fn rewrite(&self, plan: &mut QueryPlan) -> Result<()> {
        *plan = match plan {
            QueryPlan::Fuzzy(fuzzy) => {
                fuzzy.expansion = Some(self.expand_fuzzy(fuzzy)?.into());
                return Ok(());
            }
            QueryPlan::Phrase(phrase @ PhrasePlan { max_expansions: Some(_), .. }) => {
                self.expand_prefix(phrase.clone())?
            }
            QueryPlan::Blended { terms, tie_breaker } => {
                self.blend(std::mem::take(terms), *tie_breaker)?
            }
            _ => return plan.children_mut().into_iter().try_for_each(|it| self.rewrite(it)),
        };
        Ok(())
    }

    fn dictionaries<'s>(&'s self, field: &'s TermField) -> impl Iterator<Item = &'s InvertedIndex> {
        let segments = self.snapshot.segments().flat_map(|it| it.enclosing(&field.path));
        segments.map(|segment| inverted_index(segment, field))
    }

    fn count_expansions(&self, count: usize) -> Result<()> {
        self.expanded_terms.update(|total| total + count);
        if self.expanded_terms.get() > MAX_EXPANDED_TERMS {
            let reason = format!(
                "the fuzzy terms and prefixes of the query expand to more than the limit of {MAX_EXPANDED_TERMS} terms"
            );
            return Err(Error::invalid("too_many_clauses", reason));
        }
        Ok(())
    }

    /// Keeps the most similar terms, each boosted by its similarity. All of them score as if they
    /// were as frequent as the most frequent, so that a rare misspelling does not beat the word.
    fn expand_fuzzy(&self, plan: &FuzzyPlan) -> Result<QueryPlan> {
        let automaton = FuzzyTerms::new(plan);
        let length = plan.term.chars().count();
        let limit = plan.max_expansions.min(MAX_EXPANDED_TERMS + 1);
        // The document frequencies of the best terms so far, by descending similarity. The bits of
        // a float sort like its value unless it is negative, so 2 is added first.
        let mut best = BTreeMap::<(Reverse<u64>, String), (f32, u64)>::new();
        for dictionary in self.dictionaries(&plan.field) {
            self.check()?;
            automaton.for_each(dictionary, |term, edits, doc_freq| {
                let term = String::from_utf8_lossy(term).into_owned();
                let shorter = length.min(term.chars().count()) as f32;
                let similarity = if edits == 0 { 1.0 } else { 1.0 - f32::from(edits) / shorter };
                let order = Reverse((2.0 + f64::from(similarity.max(-2.0))).to_bits());
                best.entry((order, term)).or_insert((similarity.max(0.0), 0)).1 +=
                    u64::from(doc_freq);
                if best.len() > limit {
                    best.pop_last();
                }
                Ok(())
            })?;
        }
        self.count_expansions(best.len())?;

        let field = plan.field.clone();
        if plan.max_expansions > MAX_EXPANDED_TERMS {
            return Ok(QueryPlan::Terms {
                field,
                terms: best.into_keys().map(|(_, term)| term.into()).collect(),
            });
        }
        let doc_freq = best.values().map(|(_, doc_freq)| *doc_freq).max();
        let plans = best.into_iter().map(|((_, term), (similarity, _))| {
            QueryPlan::Term(TermPlan { field: field.clone(), synonyms: vec![term], doc_freq })
                .boosted(similarity)
        });
        Ok(QueryPlan::join(Occur::Should, plans))
    }

    /// Replaces the prefixes at the end of a phrase with the first terms that start with them.
    fn expand_prefix(&self, mut phrase: PhrasePlan) -> Result<QueryPlan> {
        let limit = phrase.max_expansions.take().unwrap_or_default();
        let Some(last) = phrase.slots.last_mut() else { return Ok(QueryPlan::MatchNone) };
        let mut expanded = Vec::new();
        for prefix in &last.terms {
            let remaining = limit - expanded.len();
            let mut first = BTreeSet::new();
            let start = encode_term(&phrase.field.path, prefix.as_bytes());
            for dictionary in self.dictionaries(&phrase.field) {
                let mut cursor = dictionary.dictionary.seek(&start)?;
                for _ in 0..remaining {
                    let Some((term, _)) = cursor.current().filter(|(it, _)| it.starts_with(&start))
                    else {
                        break;
                    };
                    first.insert(
                        String::from_utf8_lossy(&term[start.len() - prefix.len()..]).into_owned(),
                    );
                    if first.len() > remaining {
                        first.pop_last();
                    }
                    cursor.advance()?;
                }
            }
            first.retain(|term| !expanded.contains(term));
            expanded.extend(first);
        }
        self.count_expansions(expanded.len())?;

        last.terms = expanded;
        let term = |term: &String| {
            QueryPlan::Term(TermPlan {
                field: phrase.field.clone(),
                synonyms: vec![term.clone()],
                doc_freq: None,
            })
        };
        Ok(match &phrase.slots[..] {
            [only] => QueryPlan::join(Occur::Should, only.terms.iter().map(term)),
            _ => QueryPlan::Phrase(phrase),
        })
    }

    /// Gives every field the highest frequency that the term has in any of them. A field in which
    /// the term is rarer gets one more, so the field that usually has the term wins a tie.
    fn blend(&self, terms: Vec<(TermPlan, f32)>, tie_breaker: f32) -> Result<QueryPlan> {
        let statistics = self.local_statistics();
        let mut counted = Vec::new();
        let mut ceiling = u64::MAX;
        for (term, boost) in terms {
            let doc_freq = statistics.doc_freq(&term.field, &term.synonyms[0])?;
            if doc_freq > 0 {
                let (doc_count, total_terms) = statistics.field_totals(&term.field)?;
                ceiling = ceiling.min(total_terms);
                counted.push((doc_freq, doc_count, term, boost));
            }
        }
        counted.sort_by_key(|(doc_freq, ..)| Reverse(*doc_freq));

        let mut previous = counted.first().map_or(0, |(doc_freq, ..)| *doc_freq);
        let mut blended = previous.min(ceiling);
        let plans = counted.into_iter().map(|(doc_freq, doc_count, term, boost)| {
            blended += u64::from(std::mem::replace(&mut previous, doc_freq) > doc_freq);
            QueryPlan::Term(TermPlan { doc_freq: Some(blended.min(doc_count)), ..term })
                .boosted(boost)
        });
        Ok(QueryPlan::dis_max(plans.collect(), tie_breaker))
    }
}
