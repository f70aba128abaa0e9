//! Fuzziness: matching the terms within a few edits of a given one.

use super::leaves::term_field;
use super::{FuzzyPlan, QueryCompiler, QueryPlan};
use crate::json::JsonOptions;
use crate::limits::{MAX_CLAUSES, MAX_FUZZY_CHARS};
use crate::mapping::{DateContext, FieldKind, ID, INDEX};
use crate::{Error, Result};

/// The number of edits that a term may differ by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fuzziness {
    Edits(u8),
    /// The lengths from which a term is allowed one edit, and two.
    ByLength(usize, usize),
}

impl Fuzziness {
    pub const AUTO: Self = Self::ByLength(3, 6);

    pub fn parse(text: &str) -> Result<Self> {
        let parsed = match text.trim().to_ascii_uppercase().strip_prefix("AUTO") {
            Some("") => Some(Self::AUTO),
            Some(lengths) => lengths.strip_prefix(':').and_then(|it| it.split_once(',')).and_then(
                |(one, two)| {
                    let (one, two) = (one.trim().parse().ok()?, two.trim().parse().ok()?);
                    (one <= two).then_some(Self::ByLength(one, two))
                },
            ),
            None => text
                .trim()
                .parse::<f32>()
                .ok()
                .filter(|it| *it >= 0.0)
                .map(|it| Self::Edits((it as u8).min(2))),
        };
        parsed.ok_or_else(|| {
            Error::illegal(format!(
                "[{text}] is not a valid [fuzziness]; use 0, 1, 2, AUTO or AUTO:low,high"
            ))
        })
    }

    fn edits(self, term: &str) -> u8 {
        match self {
            Self::Edits(edits) => edits,
            Self::ByLength(one, two) => {
                [one, two].map(|it| u8::from(term.chars().count() >= it)).iter().sum()
            }
        }
    }
}

/// The options of fuzzy terms. Each query has its own names for them.
#[derive(Clone, Copy, Debug)]
pub(super) struct FuzzyOptions {
    pub fuzziness: Option<Fuzziness>,
    /// Also limits the terms that the prefix of a phrase expands to.
    pub max_expansions: usize,
    prefix_length: usize,
    transposes: bool,
    has_constant_score: bool,
}

impl QueryCompiler<'_> {
    pub(super) fn fuzzy_options(
        &self,
        options: &mut JsonOptions<'_>,
        names: [&str; 4],
    ) -> Result<FuzzyOptions> {
        let [prefix_length, max_expansions, transpositions, rewrite] = names;
        let max_expansions = options.parsed(max_expansions)?.unwrap_or(50);
        if max_expansions == 0 {
            return Err(Error::illegal("[max_expansions] must be above 0"));
        }
        let rewrites = [
            ("constant_score", true),
            ("constant_score_blended", true),
            ("top_terms_blended_freqs_50", false),
        ];
        Ok(FuzzyOptions {
            fuzziness: options
                .text("fuzziness")?
                .map(|text| Fuzziness::parse(&text))
                .transpose()?,
            max_expansions: MAX_CLAUSES.min(max_expansions),
            prefix_length: options.parsed(prefix_length)?.unwrap_or(0),
            transposes: self.flag(options, transpositions)?.unwrap_or(true),
            has_constant_score: options.choice(rewrite, &rewrites)?.unwrap_or(false),
        })
    }

    pub(super) fn fuzzy_query(
        &self,
        path: &str,
        options: &mut JsonOptions<'_>,
    ) -> Result<QueryPlan> {
        let term = options.required_text("value")?;
        let fuzzy = self.fuzzy_options(
            options,
            ["prefix_length", "max_expansions", "transpositions", "rewrite"],
        )?;
        self.fuzzy_plan(path, &term, fuzzy.fuzziness.unwrap_or(Fuzziness::AUTO), &fuzzy)
    }

    /// Matches the terms near `term`, which is not analyzed.
    pub(super) fn fuzzy_plan(
        &self,
        path: &str,
        term: &str,
        fuzziness: Fuzziness,
        options: &FuzzyOptions,
    ) -> Result<QueryPlan> {
        let Some(field) = self.searchable_field(path)? else { return Ok(QueryPlan::MatchNone) };
        let term = match field.kind() {
            FieldKind::Keyword { normalizer: Some(normalizer) } => normalizer.normalize(term),
            FieldKind::Keyword { .. } | FieldKind::Text { .. } if path != ID && path != INDEX => {
                term.into()
            }
            _ if fuzziness == Fuzziness::Edits(0) => {
                return self.terms_plan(path, &[term], &DateContext::at(self.spec.now_ms));
            }
            _ => {
                return Err(Error::incompatible(format!(
                    "Can only use fuzzy queries on keyword and text fields - not on [{path}] which is of type [{}]",
                    field.type_name
                )));
            }
        };
        if term.chars().count() > MAX_FUZZY_CHARS {
            return Err(Error::illegal(format!(
                "a fuzzy term may have at most {MAX_FUZZY_CHARS} characters"
            )));
        }
        let plan = QueryPlan::Fuzzy(FuzzyPlan {
            field: term_field(path, field),
            edits: fuzziness.edits(&term),
            expansion: None,
            prefix_bytes: term.chars().take(options.prefix_length).map(char::len_utf8).sum(),
            term: term.into(),
            transposes: options.transposes,
            max_expansions: if options.has_constant_score {
                usize::MAX
            } else {
                options.max_expansions
            },
        });
        Ok(if options.has_constant_score { plan.constant_score() } else { plan })
    }
}
