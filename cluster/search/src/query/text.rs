//! Full-text queries: `match`, `match_phrase` and `multi_match`, and what the two query languages
//! share with them.

use super::least::Least;
use super::leaves::Piece;
use super::{Compiler, Occur, Plan, matches_pattern, parse_boost};
use crate::analyzer::{Analyzer, lowercase};
use crate::json::{self, Options};
use crate::mapping::{Calendar, Kind};
use crate::{Error, Result};

const OPERATORS: &[(&str, Occur)] = &[("or", Occur::Should), ("and", Occur::Must)];

/// Fields by their paths, each with its boost.
pub(super) type Fields = Vec<(String, f32)>;

/// How text is looked for.
pub(super) struct Manner {
    pub operator: Occur,
    pub least: Least,
    pub calendar: Calendar,
    /// What the fields that score less than the best count for.
    pub tie_breaker: f32,
    /// Whether a value that does not fit a field's type is only no match.
    is_lenient: Option<bool>,
    analyzer: Option<Analyzer>,
}

impl Compiler<'_> {
    /// `operator` is the name of that option in this query.
    pub(super) fn manner(&self, operator: &str, options: &mut Options<'_>) -> Result<Manner> {
        options.only("fuzziness", &["0"])?;
        // These matter only beside fuzziness or synonyms, or for how fast a query runs.
        options.ignore(&["fuzzy_transpositions", "fuzzy_prefix_length", "fuzzy_max_expansions"]);
        options.ignore(&["prefix_length", "max_expansions", "auto_generate_synonyms_phrase_query"]);
        Ok(Manner {
            operator: options.choice(operator, OPERATORS)?.unwrap_or(Occur::Should),
            least: Least::read(options)?,
            calendar: self.calendar(options)?,
            tie_breaker: 0.0,
            is_lenient: options.parsed("lenient")?,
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
        let slop = if is_phrase { Some(options.parsed("slop")?.unwrap_or(0)) } else { None };
        let plan = self.text_in(path, &text, slop, &manner)?;
        Ok(plan.map_or(without_words(options)?, |plan| manner.least.apply(plan)))
    }

    pub(super) fn multi_match(&mut self, options: &mut Options<'_>) -> Result<Plan> {
        let (text, mut manner) =
            (options.required_text("query")?, self.manner("operator", options)?);
        let is_phrase = read_type(&mut manner, options)?;
        let slop = Some(options.parsed("slop")?.unwrap_or(0)).filter(|_| is_phrase);
        let fields = self.fields(options, &mut manner)?;
        let plan = self.across(&fields, &manner, |compiler, path| {
            Ok(compiler.text_in(path, &text, slop, &manner)?.map(|plan| manner.least.apply(plan)))
        });
        Ok(plan?.unwrap_or(without_words(options)?))
    }

    /// The fields that a query names, or else the default ones of the index.
    pub(super) fn fields(&self, options: &mut Options<'_>, manner: &mut Manner) -> Result<Fields> {
        let given = options.get("fields").or(options.get("default_field")).map(json::list);
        let names =
            given.unwrap_or_default().iter().map(|name| Ok(json::text("fields", name)?.into()));
        let mut names: Vec<String> = names.collect::<Result<_>>()?;
        if names.is_empty() {
            names.clone_from(&self.mapping.settings().default_fields);
        }
        let mut fields = Fields::new();
        for name in &names {
            let (pattern, boost) = name.split_once('^').unwrap_or((name, "1"));
            if pattern == "*" || pattern == "_all" {
                manner.is_lenient.get_or_insert(true);
            }
            let boost = parse_boost(boost)?;
            for (path, _) in self.expand(pattern) {
                match fields.iter_mut().find(|(known, _)| *known == path) {
                    Some((_, known)) => *known *= boost,
                    None => fields.push((path, boost)),
                }
            }
            if fields.len().max(names.len()) > crate::limits::CLAUSES {
                return Err(Error::illegal(format!(
                    "a query may look at {} fields",
                    crate::limits::CLAUSES
                )));
            }
        }
        Ok(fields)
    }

    /// The fields that a name stands for, which may have wildcards.
    pub(super) fn expand(&self, pattern: &str) -> Fields {
        let pattern = if pattern == "_all" { "*" } else { pattern };
        if !pattern.contains('*') {
            return vec![(pattern.into(), 1.0)];
        }
        let fields = self.mapping.fields();
        let named = fields
            .filter(|(path, field)| field.recipe.is_searchable && matches_pattern(pattern, path));
        named.map(|(path, _)| (path.into(), 1.0)).collect()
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
        let field = match self.searchable(path) {
            Ok(Some(field)) if matches!(field.kind(), Kind::Text { .. }) => field,
            _ => {
                self.count_clause()?;
                return manner.excuse(self.any_of(path, &[text], &manner.calendar).map(Some));
            }
        };
        let (mut words, mut counted) = (Vec::new(), Ok(()));
        self.analyzer(path, manner).unwrap_or(Analyzer::Keyword).split(text, |word| {
            if counted.is_ok() {
                counted = self.count_clause();
                words.push(word.to_owned());
            }
        });
        counted?;
        let has_norms = field.has_norms;
        let plan =
            |words| Plan::Words { path: path.into(), words, slop: slop.unwrap_or(0), has_norms };
        Ok((!words.is_empty()).then(|| match slop {
            Some(_) => plan(words),
            None => Plan::join(manner.operator, words.into_iter().map(|word| plan(vec![word]))),
        }))
    }

    /// A pattern from the text of a query, which is put in lower case where the field's words are.
    pub(super) fn pattern_in(
        &mut self,
        path: &str,
        pieces: &[Piece],
        manner: &Manner,
    ) -> Result<Option<Plan>> {
        self.count_clause()?;
        let lower =
            |piece: &Piece| piece.letter().map_or(*piece, |it| Piece::Letter(lowercase(it)));
        match self.analyzer(path, manner).is_some_and(Analyzer::lowercases) {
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
