//! Full-text queries: `match`, `match_phrase` and `multi_match`, and what the two query languages
//! share with them.

use super::fields::{Fields, QueryFields};
use super::least::Least;
use super::leaves::Piece;
use super::{Compiler, Occur, Plan};
use crate::analyzer::Analyzer;
use crate::json::Options;
use crate::mapping::{Calendar, Kind};
use crate::{Error, Result};

const OPERATORS: &[(&str, Occur)] = &[("or", Occur::Should), ("and", Occur::Must)];

/// How text is looked for.
pub(super) struct Manner {
    pub operator: Occur,
    pub least: Least,
    pub calendar: Calendar,
    /// What the fields that score less than the best count for.
    pub tie_breaker: f32,
    /// `analyze_wildcard`.
    pub analyzes_prefixes: bool,
    /// Whether a value that does not fit a field's type is only no match.
    is_lenient: Option<bool>,
    /// In place of the field's own, also for a field that is no text.
    pub analyzer: Option<Analyzer>,
}

impl Compiler<'_> {
    /// `operator` is the name of that option in this query.
    pub(super) fn manner(&self, operator: &str, options: &mut Options<'_>) -> Result<Manner> {
        // These matter only for a fuzzy word or a synonym. A query that has either is refused.
        options.ignore(&["fuzzy_transpositions", "fuzzy_prefix_length", "fuzzy_max_expansions"]);
        options.ignore(&["fuzzy_rewrite", "prefix_length", "max_expansions"]);
        options.ignore(&["auto_generate_synonyms_phrase_query"]);
        Ok(Manner {
            operator: options.choice(operator, OPERATORS)?.unwrap_or(Occur::Should),
            least: Least::read(options)?,
            calendar: self.calendar(options)?,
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
        options: &mut Options<'_>,
    ) -> Result<Plan> {
        let (text, manner) = (options.required_text("query")?, self.manner("operator", options)?);
        options.only("fuzziness", &["0"])?;
        // Elasticsearch 2 has a `type` in `match`.
        let is_phrase = is_phrase
            || options.choice("type", &[("boolean", false), ("phrase", true)])? == Some(true);
        let slop = if is_phrase { Some(options.parsed("slop")?.unwrap_or(0)) } else { None };
        let plan = self.text_in(path, &text, slop, &manner)?;
        Ok(plan.map_or(without_words(options)?, |plan| manner.least.apply(plan)))
    }

    pub(super) fn multi_match(&mut self, options: &mut Options<'_>) -> Result<Plan> {
        let (text, mut manner) =
            (options.required_text("query")?, self.manner("operator", options)?);
        options.only("fuzziness", &["0"])?;
        let is_phrase = read_type(&mut manner, options)?;
        let slop = Some(options.parsed("slop")?.unwrap_or(0)).filter(|_| is_phrase);
        let fields = self.fields(options, &mut manner)?.fields;
        let wordless = without_words(options)?;
        let plan = self.across(&fields, &manner, |compiler, path| {
            let plan = compiler.text_in(path, &text, slop, &manner)?;
            Ok(Some(plan.map_or(wordless.clone(), |plan| manner.least.apply(plan))))
        });
        Ok(plan?.unwrap_or(wordless))
    }

    /// Reads the fields of a query. One that looks at all fields is lenient by default.
    pub(super) fn fields(
        &self,
        options: &mut Options<'_>,
        manner: &mut Manner,
    ) -> Result<QueryFields> {
        let fields = self.query_fields(options)?;
        manner.is_lenient = manner.is_lenient.or(Some(fields.is_all));
        Ok(fields)
    }

    /// The best of what `plan` makes of each field. There is none if the text has no word in any.
    pub(super) fn across(
        &mut self,
        fields: &Fields,
        manner: &Manner,
        mut plan: impl FnMut(&mut Self, &str) -> Result<Option<Plan>>,
    ) -> Result<Option<Plan>> {
        if fields.is_empty() {
            self.count_clause()?;
        }
        let mut plans = Vec::new();
        for (path, boost) in fields {
            plans.extend(manner.excuse(plan(self, path))?.map(|plan| plan.boosted(*boost)));
        }
        Ok((!plans.is_empty() || fields.is_empty()).then(|| Plan::best(plans, manner.tie_breaker)))
    }

    /// Text in one field, as a phrase if it has a `slop`. There is no plan if it has no word.
    pub(super) fn text_in(
        &mut self,
        path: &str,
        text: &str,
        slop: Option<u32>,
        manner: &Manner,
    ) -> Result<Option<Plan>> {
        let Some(analyzer) = self.analyzer(path, manner).or(manner.analyzer) else {
            self.count_clause()?;
            return manner.excuse(self.word_in(path, text, manner).map(Some));
        };
        let words = self.analyze(text, analyzer)?;
        let plan = match (self.searchable(path), slop) {
            (Err(error), _) => Err(error),
            _ if words.is_empty() => return Ok(None),
            (Ok(Some(field)), Some(slop)) if matches!(field.kind(), Kind::Text { .. }) => {
                Ok(Plan::Words { path: path.into(), words, slop, has_norms: field.has_norms })
            }
            (Ok(Some(field)), Some(_)) if words.len() > 1 => Err(Error::misfit(format!(
                "[{path}] is of type [{}], so it has no positions to match a phrase by",
                field.type_name
            ))),
            _ => {
                let plans = words.iter().map(|word| self.word_in(path, word, manner));
                plans.collect::<Result<Vec<_>>>().map(|plans| Plan::join(manner.operator, plans))
            }
        };
        manner.excuse(plan.map(Some))
    }

    /// Splits a text into words, each of which counts as a clause.
    fn analyze(&mut self, text: &str, analyzer: Analyzer) -> Result<Vec<String>> {
        let (mut words, mut counted) = (Vec::new(), Ok(()));
        analyzer.split(text, |word| {
            if counted.is_ok() {
                counted = self.count_clause();
                words.push(word.to_owned());
            }
        });
        counted.map(|()| words)
    }

    /// One word or value, which is not analyzed any further.
    pub(super) fn word_in(&self, path: &str, word: &str, manner: &Manner) -> Result<Plan> {
        match self.searchable(path)? {
            Some(field) if matches!(field.kind(), Kind::Text { .. }) => {
                let (path, has_norms) = (path.into(), field.has_norms);
                Ok(Plan::Words { path, words: vec![word.into()], slop: 0, has_norms })
            }
            _ => self.any_of(path, &[word], &manner.calendar),
        }
    }

    /// A word that ends with `*`. With `analyze_wildcard` it is split as the field's text is, and
    /// only the last word is a prefix. There is then no plan if it has no word.
    pub(super) fn prefix_in(
        &mut self,
        path: &str,
        prefix: &str,
        analyzer: Option<Analyzer>,
        manner: &Manner,
    ) -> Result<Option<Plan>> {
        let Some(analyzer) = analyzer.filter(|_| manner.analyzes_prefixes) else {
            return self.pattern_in(path, &Piece::prefix(prefix), analyzer);
        };
        self.searchable(path)?;
        let words = self.analyze(prefix, analyzer)?;
        let Some((last, others)) = words.split_last() else { return Ok(None) };
        let others = others.iter().map(|word| self.word_in(path, word, manner));
        let plans = others.chain([self.like(path, &Piece::prefix(last), false)]);
        Ok(Some(Plan::join(manner.operator, plans.collect::<Result<Vec<_>>>()?)))
    }

    /// A pattern from the text of a query, which is put in lower case if `analyzer` would.
    pub(super) fn pattern_in(
        &mut self,
        path: &str,
        pieces: &[Piece],
        analyzer: Option<Analyzer>,
    ) -> Result<Option<Plan>> {
        self.count_clause()?;
        let lower = |piece: &Piece| piece.lowercase();
        match analyzer.is_some_and(Analyzer::lowercases) {
            true => self.like(path, &pieces.iter().map(lower).collect::<Vec<_>>(), false).map(Some),
            false => self.like(path, pieces, false).map(Some),
        }
    }

    /// What a query's text goes through, if the field is a text.
    pub(super) fn analyzer(&self, path: &str, manner: &Manner) -> Option<Analyzer> {
        let field = self.mapping.field(path)?;
        let Kind::Text { analyzer, .. } = field.kind() else { return None };
        Some(manner.analyzer.or(field.search_analyzer).unwrap_or(*analyzer))
    }

    /// The same, or for a keyword the analyzer that the query names.
    pub(super) fn string_analyzer(&self, path: &str, manner: &Manner) -> Option<Analyzer> {
        match self.mapping.field(path)?.kind() {
            Kind::Keyword { .. } => manner.analyzer,
            _ => self.analyzer(path, manner),
        }
    }
}

impl Manner {
    fn excuse(&self, result: Result<Option<Plan>>) -> Result<Option<Plan>> {
        match result {
            Err(Error::Invalid { kind: "query_shard_exception", .. })
                if self.is_lenient == Some(true) =>
            {
                Ok(Some(Plan::Nothing))
            }
            result => result,
        }
    }
}

/// Reads how the fields' scores are joined, and returns whether the text is a phrase.
pub(super) fn read_type(manner: &mut Manner, options: &mut Options<'_>) -> Result<bool> {
    let types =
        [("best_fields", (0.0, false)), ("most_fields", (1.0, false)), ("phrase", (0.0, true))];
    let (tie_breaker, is_phrase) = options.choice("type", &types)?.unwrap_or_default();
    options.only("use_dis_max", &["true"])?;
    manner.tie_breaker = options.parsed("tie_breaker")?.unwrap_or(tie_breaker);
    if !(0.0..=1.0).contains(&manner.tie_breaker) {
        return Err(Error::illegal("[tie_breaker] must be from 0 to 1"));
    }
    Ok(is_phrase)
}

fn without_words(options: &mut Options<'_>) -> Result<Plan> {
    let is_all = options.choice("zero_terms_query", &[("none", false), ("all", true)])?;
    Ok(Plan::all_if(is_all.unwrap_or(false)))
}
