//! Full-text queries: `match` and its variants, `multi_match`, and the options that `query_string`
//! and `simple_query_string` share with them.

use pawl_analysis::Analyzer;

use super::fields::{BoostedFields, QueryFields};
use super::fuzzy::{Fuzziness, FuzzyOptions};
use super::minimum_should_match::MinimumShouldMatch;
use super::{Occur, QueryCompiler, QueryPlan};
use crate::json::JsonOptions;
use crate::mapping::DateContext;
use crate::{Error, Result};

const OPERATORS: &[(&str, Occur)] = &[("or", Occur::Should), ("and", Occur::Must)];

/// How the tokens of a text must occur in a field. A phrase has a slop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum MatchKind {
    Boolean,
    /// Like `Boolean`, with the last token as a prefix.
    BoolPrefix,
    Phrase(u32),
    PhrasePrefix(u32),
}

impl MatchKind {
    /// The slop of a phrase, or `None` if this is not one.
    pub fn slop(self) -> Option<u32> {
        if let Self::Phrase(slop) | Self::PhrasePrefix(slop) = self { Some(slop) } else { None }
    }

    pub fn with_slop(self, slop: u32) -> Self {
        match self {
            Self::Phrase(_) => Self::Phrase(slop),
            Self::PhrasePrefix(_) => Self::PhrasePrefix(slop),
            other => other,
        }
    }
}

/// The options that all full-text queries share.
#[derive(Clone)]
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
    /// Overrides `analyzer` for phrases.
    pub quote_analyzer: Option<Analyzer>,
    /// A phrase searches the field with this suffix instead, where there is one.
    pub quote_field_suffix: Option<String>,
    pub fuzzy: FuzzyOptions,
    /// Whether `fuzziness` applies to every term. In a query string, it applies only after a `~`.
    pub is_always_fuzzy: bool,
    /// Whether a synonym of several words must occur as a phrase.
    pub has_synonym_phrases: bool,
    /// Whether a removed stop word keeps its position in a phrase.
    pub keeps_holes: bool,
    /// Whether fields with the same analyzer are searched as if they were one.
    pub blends_fields: bool,
}

impl QueryCompiler<'_> {
    /// Parses the options of `match` and `multi_match`.
    fn parse_match_options(&self, options: &mut JsonOptions<'_>) -> Result<MatchOptions> {
        let fuzzy = ["prefix_length", "max_expansions", "fuzzy_transpositions", "fuzzy_rewrite"];
        Ok(MatchOptions {
            is_always_fuzzy: true,
            ..self.parse_shared_options("operator", fuzzy, options)?
        })
    }

    /// Parses the options of `query_string` and `simple_query_string`.
    pub(super) fn parse_string_options(
        &self,
        options: &mut JsonOptions<'_>,
    ) -> Result<MatchOptions> {
        let fuzzy = [
            "fuzzy_prefix_length",
            "fuzzy_max_expansions",
            "fuzzy_transpositions",
            "fuzzy_rewrite",
        ];
        Ok(MatchOptions {
            analyzes_prefixes: self.flag(options, "analyze_wildcard")?.unwrap_or(false),
            quote_analyzer: self.named_analyzer(options, "quote_analyzer")?,
            quote_field_suffix: options.text("quote_field_suffix")?.map(Into::into),
            keeps_holes: self.flag(options, "enable_position_increments")?.unwrap_or(true),
            ..self.parse_shared_options("default_operator", fuzzy, options)?
        })
    }

    fn parse_shared_options(
        &self,
        operator_key: &str,
        fuzzy_keys: [&str; 4],
        options: &mut JsonOptions<'_>,
    ) -> Result<MatchOptions> {
        Ok(MatchOptions {
            operator: options.choice(operator_key, OPERATORS)?.unwrap_or(Occur::Should),
            minimum_should_match: MinimumShouldMatch::from_options(options)?,
            date_context: self.date_context(options)?,
            tie_breaker: 0.0,
            analyzes_prefixes: false,
            is_lenient: self.flag(options, "lenient")?,
            analyzer: self.named_analyzer(options, "analyzer")?,
            quote_analyzer: None,
            quote_field_suffix: None,
            fuzzy: self.fuzzy_options(options, fuzzy_keys)?,
            is_always_fuzzy: false,
            has_synonym_phrases: self
                .flag(options, "auto_generate_synonyms_phrase_query")?
                .unwrap_or(true),
            keeps_holes: true,
            blends_fields: false,
        })
    }

    fn named_analyzer(&self, options: &mut JsonOptions<'_>, key: &str) -> Result<Option<Analyzer>> {
        match options.text(key)?.map(|name| self.mapping.settings().analysis().analyzer(&name)) {
            // Only an index knows its custom analyzers.
            Some(Err(_)) if self.is_validating() => Ok(None),
            analyzer => Ok(analyzer.transpose()?),
        }
    }

    pub(super) fn match_query(
        &mut self,
        path: &str,
        kind: MatchKind,
        options: &mut JsonOptions<'_>,
    ) -> Result<QueryPlan> {
        let text = options.required_text("query")?;
        let match_options = self.parse_match_options(options)?;
        // Elasticsearch 2 has a `type` in `match`.
        let types = [
            ("boolean", kind),
            ("phrase", MatchKind::Phrase(0)),
            ("phrase_prefix", MatchKind::PhrasePrefix(0)),
        ];
        let mut kind = options.choice("type", &types)?.unwrap_or(kind);
        if kind.slop().is_some() {
            kind = kind.with_slop(options.parsed("slop")?.unwrap_or(0));
            match_options.forbid_fuzziness("phrase")?;
        }
        let plan = self.text_plan(path, &text, kind, &match_options)?;
        Ok(plan.map_or(zero_terms_query(options)?, |plan| {
            match_options.minimum_should_match.apply(plan)
        }))
    }

    pub(super) fn multi_match(&mut self, options: &mut JsonOptions<'_>) -> Result<QueryPlan> {
        let text = options.required_text("query")?;
        let mut match_options = self.parse_match_options(options)?;
        let kind = parse_type(&mut match_options, options)?;
        let slop = options.parsed("slop")?.unwrap_or(0);
        if kind == MatchKind::BoolPrefix && slop > 0 {
            return Err(Error::parsing("[slop] not allowed for type [bool_prefix]"));
        }
        if kind.slop().is_some() || match_options.blends_fields {
            match_options.forbid_fuzziness(if match_options.blends_fields {
                "cross_fields"
            } else {
                "phrase"
            })?;
        }
        let fields = self.parse_fields(options, &mut match_options)?.fields;
        let zero_terms = zero_terms_query(options)?;
        let finish =
            |plan: Option<QueryPlan>| {
                Some(plan.map_or(zero_terms.clone(), |plan| {
                    match_options.minimum_should_match.apply(plan)
                }))
            };
        let plan =
            self.text_in_fields(&fields, &text, kind.with_slop(slop), &match_options, finish)?;
        Ok(plan.unwrap_or(zero_terms))
    }

    /// Searches for `text` in several fields. `finish` is applied to the plan of each field, or of
    /// each group of blended fields.
    pub(super) fn text_in_fields(
        &mut self,
        fields: &BoostedFields,
        text: &str,
        kind: MatchKind,
        options: &MatchOptions,
        finish: impl Fn(Option<QueryPlan>) -> Option<QueryPlan>,
    ) -> Result<Option<QueryPlan>> {
        if !options.blends_fields || kind != MatchKind::Boolean || fields.is_empty() {
            let suffix = options.quote_field_suffix.as_ref().filter(|_| kind.slop().is_some());
            return self.dis_max_over_fields(fields, options, |compiler, path| {
                let quoted = suffix
                    .map(|it| format!("{path}{it}"))
                    .filter(|it| compiler.mapping.field(it).is_some());
                compiler
                    .text_plan(quoted.as_deref().unwrap_or(path), text, kind, options)
                    .map(&finish)
            });
        }

        let mut groups: Vec<(Option<Analyzer>, BoostedFields)> = Vec::new();
        for field in fields {
            let analyzer = options.analyzer.clone().or(self.analyzer(&field.0, kind, options));
            match groups.iter_mut().find(|(shared, _)| *shared == analyzer) {
                Some((_, group)) => group.push(field.clone()),
                None => groups.push((analyzer, vec![field.clone()])),
            }
        }
        let mut plans = Vec::new();
        for (_, mut group) in groups {
            // `minimum_should_match` needs the plan without its boost.
            let boost =
                if let [(_, boost)] = &mut group[..] { std::mem::replace(boost, 1.0) } else { 1.0 };
            plans.extend(
                finish(self.blended_text_plan(&group, text, kind, options)?)
                    .map(|it| it.boosted(boost)),
            );
        }
        Ok((!plans.is_empty()).then(|| QueryPlan::dis_max(plans, options.tie_breaker)))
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
}

impl MatchOptions {
    /// In a lenient query, turns a value that is incompatible with its field into no match.
    pub(super) fn apply_leniency(
        &self,
        result: Result<Option<QueryPlan>>,
    ) -> Result<Option<QueryPlan>> {
        match result {
            Err(Error::Invalid { kind: "query_shard_exception", .. })
                if self.is_lenient == Some(true) =>
            {
                Ok(Some(QueryPlan::MatchNone))
            }
            result => result,
        }
    }

    fn forbid_fuzziness(&self, type_name: &str) -> Result<()> {
        match self.fuzzy.fuzziness {
            None | Some(Fuzziness::Edits(0)) => Ok(()),
            Some(_) => Err(Error::parsing(format!("Fuzziness not allowed for type [{type_name}]"))),
        }
    }
}

/// Parses `type` and `tie_breaker`, which decide how a text is matched and how the scores of several
/// fields combine.
pub(super) fn parse_type(
    match_options: &mut MatchOptions,
    options: &mut JsonOptions<'_>,
) -> Result<MatchKind> {
    let types = [
        ("best_fields", (MatchKind::Boolean, 0.0, false)),
        ("most_fields", (MatchKind::Boolean, 1.0, false)),
        ("cross_fields", (MatchKind::Boolean, 0.0, true)),
        ("phrase", (MatchKind::Phrase(0), 0.0, false)),
        ("phrase_prefix", (MatchKind::PhrasePrefix(0), 0.0, false)),
        ("bool_prefix", (MatchKind::BoolPrefix, 1.0, false)),
    ];
    let (kind, tie_breaker, blends_fields) = options.choice("type", &types)?.unwrap_or(types[0].1);
    options.allow_only("use_dis_max", &["true"])?;
    match_options.blends_fields = blends_fields;
    match_options.tie_breaker = parse_tie_breaker(options, tie_breaker)?;
    Ok(kind)
}

pub(super) fn parse_tie_breaker(options: &mut JsonOptions<'_>, default: f32) -> Result<f32> {
    let tie_breaker = options.parsed("tie_breaker")?.unwrap_or(default);
    if !(0.0..=1.0).contains(&tie_breaker) {
        return Err(Error::illegal("[tie_breaker] must be from 0 to 1"));
    }
    Ok(tie_breaker)
}

fn zero_terms_query(options: &mut JsonOptions<'_>) -> Result<QueryPlan> {
    let is_all = options.choice("zero_terms_query", &[("none", false), ("all", true)])?;
    Ok(QueryPlan::match_all_if(is_all.unwrap_or(false)))
}
