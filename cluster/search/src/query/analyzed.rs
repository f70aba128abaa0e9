//! Analyzes the text of a full-text query, and builds the plan for its tokens.
//!
//! A plan of `None` means that the text has no terms after analysis. That differs from matching
//! nothing: `zero_terms_query` decides the result, and a query string omits the clause.

use pawl_analysis::Analyzer;

use super::graph::{self, Edge};
use super::leaves::{WildcardElement, term_field};
use super::plan::{PhrasePlan, PhraseSlot, TermPlan};
use super::text::{MatchKind, MatchOptions};
use super::{BoolPlan, Occur, QueryCompiler, QueryPlan};
use crate::mapping::{DateContext, FieldKind};
use crate::{Error, Result};

/// The fields that are searched for the same tokens, with their boosts. There are several only in a
/// `cross_fields` query, which treats them as one field.
type Targets<'a> = &'a [(String, f32)];

impl QueryCompiler<'_> {
    /// Searches for `text` in one field.
    pub(super) fn text_plan(
        &mut self,
        path: &str,
        text: &str,
        kind: MatchKind,
        options: &MatchOptions,
    ) -> Result<Option<QueryPlan>> {
        self.blended_text_plan(&[(path.into(), 1.0)], text, kind, options)
    }

    /// Searches for `text` in fields that have the same analyzer.
    pub(super) fn blended_text_plan(
        &mut self,
        targets: Targets<'_>,
        text: &str,
        kind: MatchKind,
        options: &MatchOptions,
    ) -> Result<Option<QueryPlan>> {
        let edges = match self.analyzer(&targets[0].0, kind, options).or(options.analyzer.clone()) {
            Some(analyzer) => self.analyze(text, &analyzer, targets.len())?,
            None => {
                self.count_clauses(targets.len())?;
                vec![Edge { term: text.into(), start: 0, end: 1, ends_text: true }]
            }
        };
        let searchable =
            targets.iter().try_for_each(|(path, _)| self.searchable_field(path).map(drop));
        let plan = searchable.and_then(|()| match (kind.slop(), graph::has_side_paths(&edges)) {
            _ if edges.is_empty() => Ok(None),
            (Some(_), false) => {
                self.phrase_plan(targets, graph::slots(&edges), kind, options).map(Some)
            }
            (Some(_), true) => self.paths_plan(targets, &edges, kind, options).map(Some),
            (None, false) => {
                // A word that something follows, even a space or a stop word, is complete.
                let is_complete = edges.last().is_some_and(|edge| !edge.ends_text);
                let kind = if is_complete { MatchKind::Boolean } else { kind };
                self.slots_plan(targets, &graph::slots(&edges), options.operator, kind, options)
                    .map(Some)
            }
            (None, true) => self.graph_plan(targets, &edges, kind, options).map(Some),
        });
        options.apply_leniency(plan)
    }

    /// Splits a text into tokens, each of which counts as a clause in each of `field_count` fields.
    fn analyze(
        &mut self,
        text: &str,
        analyzer: &Analyzer,
        field_count: usize,
    ) -> Result<Vec<Edge>> {
        let mut edges = Vec::new();
        let mut counted = Ok(());
        analyzer.analyze(text, |token| {
            if counted.is_ok() {
                counted = self.count_clauses(field_count);
                let end = token.position.saturating_add(token.position_length.max(1));
                edges.push(Edge {
                    term: token.text.into(),
                    start: token.position,
                    end,
                    ends_text: token.offsets.end == text.len(),
                });
            }
        })?;
        counted.map(|()| edges)
    }

    /// Has a clause for each position.
    fn slots_plan(
        &self,
        targets: Targets<'_>,
        slots: &[PhraseSlot],
        occur: Occur,
        kind: MatchKind,
        options: &MatchOptions,
    ) -> Result<QueryPlan> {
        let plans = slots.iter().enumerate().map(|(at, slot)| {
            let is_prefix = kind == MatchKind::BoolPrefix && at + 1 == slots.len();
            self.position_plan(targets, &slot.terms, is_prefix, options)
        });
        Ok(QueryPlan::join(occur, plans.collect::<Result<Vec<_>>>()?))
    }

    /// Has a clause for each section of a graph, which matches any path through that section.
    fn graph_plan(
        &mut self,
        targets: Targets<'_>,
        edges: &[Edge],
        kind: MatchKind,
        options: &MatchOptions,
    ) -> Result<QueryPlan> {
        let mut clauses = Vec::new();
        let mut sections = graph::sections(edges).peekable();
        while let Some(section) = sections.next() {
            let is_prefix = kind == MatchKind::BoolPrefix && sections.peek().is_none();
            let plan = if section.iter().all(|edge| edge.start == section[0].start) {
                let terms: Vec<String> = section.iter().map(|edge| edge.term.clone()).collect();
                self.position_plan(targets, &terms, is_prefix, options)?
            } else {
                let kind = match (options.has_synonym_phrases, is_prefix) {
                    (true, true) => MatchKind::PhrasePrefix(0),
                    (true, false) => MatchKind::Phrase(0),
                    (false, true) => MatchKind::BoolPrefix,
                    (false, false) => MatchKind::Boolean,
                };
                self.paths_plan(targets, section, kind, options)?
            };
            clauses.push((options.operator, plan));
        }
        Ok(QueryPlan::Bool(BoolPlan { clauses, minimum_should_match: 0 }))
    }

    /// Matches all the tokens of any one path through a graph.
    fn paths_plan(
        &mut self,
        targets: Targets<'_>,
        edges: &[Edge],
        kind: MatchKind,
        options: &MatchOptions,
    ) -> Result<QueryPlan> {
        let mut plans = Vec::new();
        graph::for_each_path(edges, |slots| {
            // The tokens of the first path have been counted, but later paths repeat tokens.
            self.count_clauses(if plans.is_empty() { 0 } else { slots.len() * targets.len() })?;
            plans.push(match kind.slop() {
                Some(_) => self.phrase_plan(targets, slots, kind, options)?,
                None => self.slots_plan(targets, &slots, Occur::Must, kind, options)?,
            });
            Ok::<_, Error>(())
        })?;
        // This sums the scores as a `bool` would, but `minimum_should_match` does not apply to it.
        Ok(QueryPlan::DisMax { plans, tie_breaker: 1.0 })
    }

    fn phrase_plan(
        &self,
        targets: Targets<'_>,
        mut slots: Vec<PhraseSlot>,
        kind: MatchKind,
        options: &MatchOptions,
    ) -> Result<QueryPlan> {
        let is_prefix = matches!(kind, MatchKind::PhrasePrefix(_));
        if slots.len() == 1 && !is_prefix {
            return self.position_plan(targets, &slots[0].terms, false, options);
        }
        if !options.keeps_holes {
            (0..).zip(&mut slots).for_each(|(offset, slot)| slot.offset = offset);
        }
        let plan = |(path, boost): &(String, f32)| match self.searchable_field(path)? {
            None => Ok(QueryPlan::MatchNone),
            Some(field) if matches!(field.kind(), FieldKind::Text { .. }) => {
                Ok(QueryPlan::Phrase(PhrasePlan {
                    field: term_field(path, field),
                    slots: slots.clone(),
                    slop: kind.slop().unwrap_or(0),
                    max_expansions: is_prefix.then_some(options.fuzzy.max_expansions),
                })
                .boosted(*boost))
            }
            Some(field) => Err(Error::incompatible(format!(
                "[{path}] is of type [{}], which has no positions for a phrase query",
                field.type_name
            ))),
        };
        Ok(QueryPlan::dis_max(
            targets.iter().map(plan).collect::<Result<_>>()?,
            options.tie_breaker,
        ))
    }

    /// Matches any of the terms at one position.
    fn position_plan(
        &self,
        targets: Targets<'_>,
        terms: &[String],
        is_prefix: bool,
        options: &MatchOptions,
    ) -> Result<QueryPlan> {
        let plan_in = |path: &str, terms: &[String]| match (
            terms,
            options.fuzzy.fuzziness.filter(|_| options.is_always_fuzzy),
        ) {
            _ if is_prefix && self.is_string(path) => {
                let prefixes = terms
                    .iter()
                    .map(|it| self.wildcard_plan(path, &WildcardElement::prefix(it), false));
                Ok(QueryPlan::join(Occur::Should, prefixes.collect::<Result<Vec<_>>>()?))
            }
            ([term], Some(fuzziness)) => self.fuzzy_plan(path, term, fuzziness, &options.fuzzy),
            _ => self.term_plan(path, terms, &options.date_context),
        };
        if let [(path, boost)] = targets {
            return Ok(plan_in(path, terms)?.boosted(*boost));
        }

        // Only the terms of text fields have frequencies to blend.
        let mut blended = Vec::new();
        let mut plans = Vec::new();
        for (term, (path, boost)) in
            terms.iter().flat_map(|term| targets.iter().map(move |it| (term, it)))
        {
            match options.apply_leniency(plan_in(path, std::slice::from_ref(term)).map(Some))? {
                Some(QueryPlan::Term(term)) => blended.push((term, *boost)),
                other => plans.extend(other.map(|plan| plan.boosted(*boost))),
            }
        }
        let tie_breaker = options.tie_breaker;
        plans.extend(
            (!blended.is_empty()).then_some(QueryPlan::Blended { terms: blended, tie_breaker }),
        );
        Ok(QueryPlan::dis_max(plans, tie_breaker))
    }

    /// Matches any of `terms`, without analyzing them further. In a text field they score as if
    /// they were one term.
    pub(super) fn term_plan(
        &self,
        path: &str,
        terms: &[String],
        date_context: &DateContext,
    ) -> Result<QueryPlan> {
        match self.searchable_field(path)? {
            Some(field) if matches!(field.kind(), FieldKind::Text { .. }) => {
                Ok(QueryPlan::Term(TermPlan {
                    field: term_field(path, field),
                    synonyms: terms.into(),
                    doc_freq: None,
                }))
            }
            _ => self.terms_plan(path, terms, date_context),
        }
    }

    /// Matches a term that ends with `*`. With `analyze_wildcard`, the text is analyzed and only
    /// its last position is a prefix, and the result is `None` if it has no terms.
    pub(super) fn prefix_plan(
        &mut self,
        path: &str,
        prefix: &str,
        analyzer: Option<Analyzer>,
        options: &MatchOptions,
    ) -> Result<Option<QueryPlan>> {
        let Some(analyzer) = analyzer.as_ref().filter(|_| options.analyzes_prefixes) else {
            return self.pattern_plan(path, &WildcardElement::prefix(prefix), analyzer);
        };
        self.searchable_field(path)?;
        let slots = graph::slots(&self.analyze(prefix, analyzer, 1)?);
        let plan = || {
            self.slots_plan(
                &[(path.into(), 1.0)],
                &slots,
                options.operator,
                MatchKind::BoolPrefix,
                options,
            )
        };
        (!slots.is_empty()).then(plan).transpose()
    }

    /// Matches a wildcard pattern from a query string, which `analyzer` normalises.
    pub(super) fn pattern_plan(
        &mut self,
        path: &str,
        wildcard: &[WildcardElement],
        analyzer: Option<Analyzer>,
    ) -> Result<Option<QueryPlan>> {
        self.count_clause()?;
        self.wildcard_plan(path, &WildcardElement::normalize(wildcard, analyzer.as_ref()), false)
            .map(Some)
    }

    /// Returns the analyzer for the query's text, if the field is a `text`.
    pub(super) fn analyzer(
        &self,
        path: &str,
        kind: MatchKind,
        options: &MatchOptions,
    ) -> Option<Analyzer> {
        let field = self.mapping.field(path)?;
        let FieldKind::Text { analyzer, .. } = field.kind() else { return None };
        let [query_quote, field_quote] = [&options.quote_analyzer, &field.quote_analyzer]
            .map(|it| it.as_ref().filter(|_| kind.slop().is_some()));
        let chosen = query_quote
            .or(options.analyzer.as_ref())
            .or(field_quote)
            .or(field.search_analyzer.as_ref());
        Some(chosen.unwrap_or(analyzer).clone())
    }

    /// Like [`analyzer`](Self::analyzer), but for a keyword field returns the analyzer that the
    /// query names, if any.
    pub(super) fn string_analyzer(&self, path: &str, options: &MatchOptions) -> Option<Analyzer> {
        match self.mapping.field(path)?.kind() {
            FieldKind::Keyword { .. } => options.analyzer.clone(),
            _ => self.analyzer(path, MatchKind::Boolean, options),
        }
    }

    /// Normalises a term of a query string that is not tokenized, such as a fuzzy term.
    pub(super) fn normalize(&self, path: &str, text: &str, options: &MatchOptions) -> String {
        self.string_analyzer(path, options).map_or(text.into(), |it| it.normalize(text).into())
    }

    fn is_string(&self, path: &str) -> bool {
        self.mapping.field(path).is_some_and(|it| {
            matches!(it.kind(), FieldKind::Keyword { .. } | FieldKind::Text { .. })
        })
    }
}
