//! Full-text queries: `match`, `match_phrase` and `multi_match`, and the parts that `query_string`
//! and `simple_query_string` share with them.
//!
//! A plan of `None` means that the text has no terms after analysis. That differs from matching
//! nothing: `zero_terms_query` decides the result, and a query string omits the clause.

use super::fields::{BoostedFields, QueryFields};
use super::leaves::WildcardElement;
use super::minimum_should_match::MinimumShouldMatch;
use super::{Occur, QueryCompiler, QueryPlan};
use crate::analyzer::Analyzer;
use crate::json::JsonOptions;
use crate::mapping::{DateContext, FieldKind};
use crate::{Error, Result};

const OPERATORS: &[(&str, Occur)] = &[("or", Occur::Should), ("and", Occur::Must)];

/// The options that all full-text queries share.
pub(super) struct MatchOptions {
    pub operator: Occur,
    pub minimum_should_match: MinimumShouldMatch,
    pub date_context: DateContext,
    /// The factor for the scores of all fields but the best.
    pub tie_breaker: f32,
    /// `analyze_wildcard`.
    pub analyzes_prefixes: bool,
    /// Whether a value that is incompatible with a field matches nothing, instead of being an
    /// error.
    is_lenient: Option<bool>,
    /// Overrides the field's analyzer. It also applies to fields that are not `text`.
    pub analyzer: Option<Analyzer>,
}

impl QueryCompiler<'_> {
    /// Parses the shared options. `operator_key` is this query's name for the operator option.
    pub(super) fn parse_match_options(
        &self,
        operator_key: &str,
        options: &mut JsonOptions<'_>,
    ) -> Result<MatchOptions> {
        // These matter only for fuzzy terms or synonyms, and a query that uses either is rejected.
        options.ignore(&["fuzzy_transpositions", "fuzzy_prefix_length", "fuzzy_max_expansions"]);
        options.ignore(&["fuzzy_rewrite", "prefix_length", "max_expansions"]);
        options.ignore(&["auto_generate_synonyms_phrase_query"]);
        Ok(MatchOptions {
            operator: options.choice(operator_key, OPERATORS)?.unwrap_or(Occur::Should),
            minimum_should_match: MinimumShouldMatch::from_options(options)?,
            date_context: self.date_context(options)?,
            tie_breaker: 0.0,
            analyzes_prefixes: false,
            is_lenient: self.flag(options, "lenient")?,
            analyzer: options.choice("analyzer", Analyzer::NAMES)?,
        })
    }

    pub(super) fn match_query(
        &mut self,
        path: &str,
        is_phrase: bool,
        options: &mut JsonOptions<'_>,
    ) -> Result<QueryPlan> {
        let text = options.required_text("query")?;
        let match_options = self.parse_match_options("operator", options)?;
        options.allow_only("fuzziness", &["0"])?;
        // Elasticsearch 2 has a `type` in `match`.
        let is_phrase = is_phrase
            || options.choice("type", &[("boolean", false), ("phrase", true)])? == Some(true);
        let slop = if is_phrase { Some(options.parsed("slop")?.unwrap_or(0)) } else { None };
        let plan = self.text_plan(path, &text, slop, &match_options)?;
        Ok(plan.map_or(zero_terms_query(options)?, |plan| {
            match_options.minimum_should_match.apply(plan)
        }))
    }

    pub(super) fn multi_match(&mut self, options: &mut JsonOptions<'_>) -> Result<QueryPlan> {
        let text = options.required_text("query")?;
        let mut match_options = self.parse_match_options("operator", options)?;
        options.allow_only("fuzziness", &["0"])?;
        let is_phrase = parse_type(&mut match_options, options)?;
        let slop = Some(options.parsed("slop")?.unwrap_or(0)).filter(|_| is_phrase);
        let fields = self.parse_fields(options, &mut match_options)?.fields;
        let zero_terms = zero_terms_query(options)?;
        let plan =
            self.dis_max_over_fields(&fields, &match_options, |compiler, path| {
                let plan = compiler.text_plan(path, &text, slop, &match_options)?;
                Ok(Some(plan.map_or(zero_terms.clone(), |plan| {
                    match_options.minimum_should_match.apply(plan)
                })))
            });
        Ok(plan?.unwrap_or(zero_terms))
    }

    /// Parses the fields of a query. A query on all fields is lenient by default.
    pub(super) fn parse_fields(
        &self,
        options: &mut JsonOptions<'_>,
        match_options: &mut MatchOptions,
    ) -> Result<QueryFields> {
        let fields = self.query_fields(options)?;
        match_options.is_lenient = match_options.is_lenient.or(Some(fields.is_all));
        Ok(fields)
    }

    /// Calls `plan_field` for each field, and combines the plans in a dis-max query. Returns `None`
    /// if the text has no terms in any of the fields.
    pub(super) fn dis_max_over_fields(
        &mut self,
        fields: &BoostedFields,
        match_options: &MatchOptions,
        mut plan_field: impl FnMut(&mut Self, &str) -> Result<Option<QueryPlan>>,
    ) -> Result<Option<QueryPlan>> {
        if fields.is_empty() {
            self.count_clause()?;
        }
        let mut plans = Vec::new();
        for (path, boost) in fields {
            plans.extend(
                match_options
                    .apply_leniency(plan_field(self, path))?
                    .map(|plan| plan.boosted(*boost)),
            );
        }
        Ok((!plans.is_empty() || fields.is_empty())
            .then(|| QueryPlan::dis_max(plans, match_options.tie_breaker)))
    }

    /// Searches for `text` in one field, as a phrase if there is a `slop`. Returns `None` if the
    /// text has no terms.
    pub(super) fn text_plan(
        &mut self,
        path: &str,
        text: &str,
        slop: Option<u32>,
        match_options: &MatchOptions,
    ) -> Result<Option<QueryPlan>> {
        let Some(analyzer) = self.analyzer(path, match_options).or(match_options.analyzer) else {
            self.count_clause()?;
            return match_options
                .apply_leniency(self.term_plan(path, text, match_options).map(Some));
        };
        let terms = self.analyze(text, analyzer)?;
        let plan = match (self.searchable_field(path), slop) {
            (Err(error), _) => Err(error),
            _ if terms.is_empty() => return Ok(None),
            (Ok(Some(field)), Some(slop)) if matches!(field.kind(), FieldKind::Text { .. }) => {
                Ok(QueryPlan::Phrase { path: path.into(), terms, slop, has_norms: field.has_norms })
            }
            (Ok(Some(field)), Some(_)) if terms.len() > 1 => Err(Error::incompatible(format!(
                "[{path}] is of type [{}], which has no positions for a phrase query",
                field.type_name
            ))),
            _ => {
                let plans = terms.iter().map(|term| self.term_plan(path, term, match_options));
                plans
                    .collect::<Result<Vec<_>>>()
                    .map(|plans| QueryPlan::join(match_options.operator, plans))
            }
        };
        match_options.apply_leniency(plan.map(Some))
    }

    /// Splits a text into terms, each of which counts as a clause.
    fn analyze(&mut self, text: &str, analyzer: Analyzer) -> Result<Vec<String>> {
        let mut terms = Vec::new();
        let mut counted = Ok(());
        analyzer.tokenize(text, |term| {
            if counted.is_ok() {
                counted = self.count_clause();
                terms.push(term.to_owned());
            }
        });
        counted.map(|()| terms)
    }

    /// Matches one term or value, without analyzing it further.
    pub(super) fn term_plan(
        &self,
        path: &str,
        term: &str,
        match_options: &MatchOptions,
    ) -> Result<QueryPlan> {
        match self.searchable_field(path)? {
            Some(field) if matches!(field.kind(), FieldKind::Text { .. }) => {
                let path = path.into();
                let has_norms = field.has_norms;
                Ok(QueryPlan::Phrase { path, terms: vec![term.into()], slop: 0, has_norms })
            }
            _ => self.terms_plan(path, &[term], &match_options.date_context),
        }
    }

    /// Matches a term that ends with `*`. With `analyze_wildcard`, the text is analyzed and only
    /// its last term is a prefix, and the result is `None` if it has no terms.
    pub(super) fn prefix_plan(
        &mut self,
        path: &str,
        prefix: &str,
        analyzer: Option<Analyzer>,
        match_options: &MatchOptions,
    ) -> Result<Option<QueryPlan>> {
        let Some(analyzer) = analyzer.filter(|_| match_options.analyzes_prefixes) else {
            return self.pattern_plan(path, &WildcardElement::prefix(prefix), analyzer);
        };
        self.searchable_field(path)?;
        let terms = self.analyze(prefix, analyzer)?;
        let Some((last, others)) = terms.split_last() else { return Ok(None) };
        let others = others.iter().map(|term| self.term_plan(path, term, match_options));
        let plans = others.chain([self.wildcard_plan(path, &WildcardElement::prefix(last), false)]);
        Ok(Some(QueryPlan::join(match_options.operator, plans.collect::<Result<Vec<_>>>()?)))
    }

    /// Matches a wildcard pattern from a query string. It is lowercased if `analyzer` lowercases.
    pub(super) fn pattern_plan(
        &mut self,
        path: &str,
        wildcard: &[WildcardElement],
        analyzer: Option<Analyzer>,
    ) -> Result<Option<QueryPlan>> {
        self.count_clause()?;
        let lower = |element: &WildcardElement| element.lowercase();
        match analyzer.is_some_and(Analyzer::lowercases) {
            true => self
                .wildcard_plan(path, &wildcard.iter().map(lower).collect::<Vec<_>>(), false)
                .map(Some),
            false => self.wildcard_plan(path, wildcard, false).map(Some),
        }
    }

    /// Returns the analyzer for the query's text, if the field is a `text`.
    pub(super) fn analyzer(&self, path: &str, match_options: &MatchOptions) -> Option<Analyzer> {
        let field = self.mapping.field(path)?;
        let FieldKind::Text { analyzer, .. } = field.kind() else { return None };
        Some(match_options.analyzer.or(field.search_analyzer).unwrap_or(*analyzer))
    }

    /// Like [`analyzer`](Self::analyzer), but for a keyword field returns the analyzer that the
    /// query names, if any.
    pub(super) fn string_analyzer(
        &self,
        path: &str,
        match_options: &MatchOptions,
    ) -> Option<Analyzer> {
        match self.mapping.field(path)?.kind() {
            FieldKind::Keyword { .. } => match_options.analyzer,
            _ => self.analyzer(path, match_options),
        }
    }
}

impl MatchOptions {
    /// In a lenient query, turns a value that is incompatible with its field into no match.
    fn apply_leniency(&self, result: Result<Option<QueryPlan>>) -> Result<Option<QueryPlan>> {
        match result {
            Err(Error::Invalid { kind: "query_shard_exception", .. })
                if self.is_lenient == Some(true) =>
            {
                Ok(Some(QueryPlan::MatchNone))
            }
            result => result,
        }
    }
}

/// Parses `type` and `tie_breaker`, which decide how the scores of several fields combine. Returns
/// whether the text is a phrase.
pub(super) fn parse_type(
    match_options: &mut MatchOptions,
    options: &mut JsonOptions<'_>,
) -> Result<bool> {
    let types =
        [("best_fields", (0.0, false)), ("most_fields", (1.0, false)), ("phrase", (0.0, true))];
    let (tie_breaker, is_phrase) = options.choice("type", &types)?.unwrap_or_default();
    options.allow_only("use_dis_max", &["true"])?;
    match_options.tie_breaker = options.parsed("tie_breaker")?.unwrap_or(tie_breaker);
    if !(0.0..=1.0).contains(&match_options.tie_breaker) {
        return Err(Error::illegal("[tie_breaker] must be from 0 to 1"));
    }
    Ok(is_phrase)
}

fn zero_terms_query(options: &mut JsonOptions<'_>) -> Result<QueryPlan> {
    let is_all = options.choice("zero_terms_query", &[("none", false), ("all", true)])?;
    Ok(QueryPlan::match_all_if(is_all.unwrap_or(false)))
}
