//! Compiles the query DSL into a [`QueryPlan`], against the mapping of one index.
//!
//! The compiler resolves field names, analyzes text and encodes values, so the DSL's many query
//! types reduce to a few kinds of plan node. It counts the leaf clauses as it goes, which stops a
//! small query from expanding into a huge plan.
//!
//! An unmapped field matches nothing, rather than being an error. So the coordinating node can
//! validate a query by compiling it against an empty mapping. Any error that a partition finds
//! after that depends on the index, such as on a field's type.
//!
//! | file | contents |
//! | --- | --- |
//! | `plan.rs` | The output of the compiler. |
//! | `exact.rs` | Term-level queries, whose values are not analyzed. |
//! | `text.rs`, `analyzed.rs`, `graph.rs` | Full-text queries, and the plan for the tokens of a text. |
//! | `fuzzy.rs`, `regexp.rs` | Fuzziness and regular expressions. |
//! | `nested.rs`, `geo.rs`, `function.rs` | `nested`, the geo queries and `function_score`. |
//! | `classic/`, `simple.rs` | The `query_string` and `simple_query_string` languages. |
//! | `fields.rs` | Field names and patterns, and `exists`. |
//! | `leaves.rs` | The plan for a value, range or pattern, for each field type. |
//! | `minimum_should_match.rs` | The option of that name. |

mod analyzed;
mod classic;
mod exact;
mod fields;
mod function;
mod fuzzy;
mod geo;
mod graph;
mod leaves;
mod minimum_should_match;
mod nested;
mod plan;
pub(crate) mod regexp;
mod simple;
mod text;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use base64::Engine;
use pawl_proto::SearchSpec;
use serde_json::Value;

pub use exact::TermsLookup;
pub(crate) use function::{Combination, FieldFunction, FunctionScorePlan};
pub(crate) use nested::NestedPlan;
pub(crate) use plan::{
    BoolPlan, FuzzyPlan, Occur, PhrasePlan, PhraseSlot, QueryPlan, TermField, TermPlan,
};
pub(crate) use regexp::TermPattern;

use self::regexp::RegexpSyntax;
use self::text::MatchKind;
use crate::json::{self, JsonOptions};
use crate::limits::{MAX_CLAUSES, MAX_QUERY_NESTING, MAX_TOTAL_CLAUSES};
use crate::{Error, Mapping, Result};

/// The name of the query that selects one slice of a scroll.
pub const SLICE_QUERY: &str = "_slice";

/// What the compilers of all the queries of one search share.
#[derive(Default)]
pub(crate) struct SharedCompilerState {
    clause_count: Cell<usize>,
    /// Each expression is compiled once, however many fields it is matched against.
    regexps: RefCell<BTreeMap<(String, RegexpSyntax), TermPattern>>,
}

/// Compiles the queries of one search, and records what they depend on.
pub(crate) struct QueryCompiler<'a> {
    pub mapping: &'a Mapping,
    /// The name of the index. Empty while a query is only being validated.
    pub index: &'a str,
    spec: &'a SearchSpec,
    /// The terms lookups whose values are not in `spec`.
    pub missing_lookups: Vec<TermsLookup>,
    /// Whether any clause is on `_index`.
    pub queries_index: Cell<bool>,
    clause_count: usize,
    /// The number of queries around the current one.
    depth: usize,
    shared: &'a SharedCompilerState,
}

impl<'a> QueryCompiler<'a> {
    pub fn new(
        mapping: &'a Mapping,
        index: &'a str,
        spec: &'a SearchSpec,
        shared: &'a SharedCompilerState,
    ) -> Self {
        let queries_index = Cell::new(false);
        Self {
            mapping,
            index,
            spec,
            missing_lookups: Vec::new(),
            queries_index,
            clause_count: 0,
            depth: 0,
            shared,
        }
    }

    /// Compiles one of the queries of a search. Each has its own limit on clauses.
    pub fn compile_root(&mut self, query: &Value) -> Result<QueryPlan> {
        self.clause_count = 0;
        let plan = self.compile(query)?;
        self.shared.clause_count.update(|total| total + self.clause_count);
        if self.shared.clause_count.get() > MAX_TOTAL_CLAUSES {
            let reason = format!(
                "the queries of the search have more than the limit of {MAX_TOTAL_CLAUSES} clauses"
            );
            return Err(Error::invalid("too_many_clauses", reason));
        }
        Ok(plan)
    }

    fn compile(&mut self, query: &Value) -> Result<QueryPlan> {
        let (name, body) = json::single_field("query", query)?;
        let before = self.clause_count;
        // The JSON parser limits the depth of a request, but a `wrapper` starts it afresh.
        if self.depth == MAX_QUERY_NESTING {
            return Err(Error::illegal(format!(
                "queries may be nested at most {MAX_QUERY_NESTING} deep"
            )));
        }
        self.depth += 1;
        let plan = self.compile_kind(name, body)?;
        self.depth -= 1;
        // A query that counted no term, field or inner query counts as one clause itself.
        if self.clause_count == before {
            self.count_clause()?;
        }
        Ok(plan)
    }

    fn compile_kind(&mut self, name: &str, body: &Value) -> Result<QueryPlan> {
        let mut options = match name {
            "term"
            | "prefix"
            | "wildcard"
            | "regexp"
            | "fuzzy"
            | "range"
            | "match"
            | "match_phrase"
            | "match_phrase_prefix"
            | "match_bool_prefix" => {
                return self.compile_field_query(name, body);
            }
            _ => JsonOptions::new(name, body)?,
        };
        let wrap = boost_and_name(&mut options)?;
        let plan = match name {
            "match_all" => QueryPlan::MatchAll,
            "match_none" => QueryPlan::MatchNone,
            "ids" => self.ids(&mut options)?,
            "terms" => self.terms(&mut options)?,
            "exists" => self.exists(&options.required_text("field")?)?,
            "multi_match" => self.multi_match(&mut options)?,
            "query_string" => self.query_string(&mut options)?,
            "simple_query_string" => self.simple_query_string(&mut options)?,
            "bool" => self.compile_bool(
                &mut options,
                &[
                    ("must", Occur::Must),
                    ("filter", Occur::Filter),
                    ("should", Occur::Should),
                    ("must_not", Occur::MustNot),
                ],
            )?,
            // Elasticsearch 2's way to filter.
            "filtered" => self
                .compile_bool(&mut options, &[("query", Occur::Must), ("filter", Occur::Filter)])?,
            "constant_score" => self.compile(options.required("filter")?)?.constant_score(),
            "dis_max" => self.dis_max(&mut options)?,
            "wrapper" => self.wrapper(&options.required_text("query")?)?,
            "nested" => self.nested(&mut options)?,
            "function_score" => self.function_score(&mut options)?,
            "boosting" => self.boosting(&mut options)?,
            "geo_distance" => self.geo_distance(&mut options)?,
            "geo_bounding_box" => self.geo_bounding_box(&mut options)?,
            SLICE_QUERY => match (options.parsed("id")?, options.parsed("max")?) {
                (Some(id), Some(max)) if id < max => QueryPlan::Slice { id, max },
                _ => return Err(Error::parsing("a slice needs an [id] that is below its [max]")),
            },
            _ => return Err(Error::unsupported(format!("the query [{name}]"))),
        };
        options.finish()?;
        Ok(wrap(plan))
    }

    fn dis_max(&mut self, options: &mut JsonOptions<'_>) -> Result<QueryPlan> {
        let queries = json::as_list(options.required("queries")?);
        let plans = queries.iter().map(|query| self.compile(query)).collect::<Result<_>>()?;
        Ok(QueryPlan::DisMax { plans, tie_breaker: text::parse_tie_breaker(options, 0.0)? })
    }

    /// Compiles a query that is given as JSON in Base64.
    fn wrapper(&mut self, encoded: &str) -> Result<QueryPlan> {
        let invalid = |cause: &dyn std::fmt::Display| {
            Error::parsing(format!("[wrapper] needs a query in Base64: {cause}"))
        };
        let json =
            base64::prelude::BASE64_STANDARD.decode(encoded.trim()).map_err(|it| invalid(&it))?;
        self.compile(&serde_json::from_slice(&json).map_err(|it| invalid(&it))?)
    }

    /// Compiles a query of the form `{"term":{"field":…}}`.
    fn compile_field_query(&mut self, name: &str, body: &Value) -> Result<QueryPlan> {
        let (path, body) = json::single_field(name, body)?;
        let main_field = if name.starts_with("match") { "query" } else { "value" };
        let mut options = JsonOptions::with_shorthand(name, main_field, body)?;
        let wrap = boost_and_name(&mut options)?;
        let path = self.mapping.resolve(path);
        let plan = match name {
            "range" => self.range_query(path, &mut options)?,
            "match" => self.match_query(path, MatchKind::Boolean, &mut options)?,
            "match_bool_prefix" => self.match_query(path, MatchKind::BoolPrefix, &mut options)?,
            "match_phrase" => self.match_query(path, MatchKind::Phrase(0), &mut options)?,
            "match_phrase_prefix" => {
                self.match_query(path, MatchKind::PhrasePrefix(0), &mut options)?
            }
            "fuzzy" => self.fuzzy_query(path, &mut options)?,
            "regexp" => self.regexp_query(path, &mut options)?,
            _ => self.term_query(name, path, &mut options)?,
        };
        options.finish()?;
        Ok(wrap(plan))
    }

    fn compile_bool(
        &mut self,
        options: &mut JsonOptions<'_>,
        keys: &[(&str, Occur)],
    ) -> Result<QueryPlan> {
        let mut clauses = Vec::new();
        for (key, occur) in keys {
            for query in options.take(key).map(json::as_list).unwrap_or_default() {
                clauses.push((*occur, self.compile(query)?));
            }
        }

        options.allow_only("adjust_pure_negative", &["true"])?;
        // BM25 has no coordination factor to disable.
        self.flag(options, "disable_coord")?;
        let minimum_should_match = minimum_should_match::MinimumShouldMatch::from_options(options)?;

        if clauses.is_empty() {
            return Ok(QueryPlan::MatchAll);
        }
        let only_excludes = clauses.iter().all(|(occur, _)| *occur == Occur::MustNot);
        let plan = QueryPlan::Bool(BoolPlan { clauses, minimum_should_match: 0 });
        // Elasticsearch ignores `minimum_should_match` in a query that has only `must_not` clauses.
        Ok(if only_excludes { plan } else { minimum_should_match.apply(plan) })
    }

    fn flag(&self, options: &mut JsonOptions<'_>, name: &str) -> Result<Option<bool>> {
        options.flag(name, self.spec.is_typed())
    }

    /// Whether the query is only being validated, against an empty mapping.
    fn is_validating(&self) -> bool {
        self.index.is_empty()
    }

    fn count_clause(&mut self) -> Result<()> {
        self.count_clauses(1)
    }

    fn count_clauses(&mut self, count: usize) -> Result<()> {
        self.clause_count += count;
        if self.clause_count > MAX_CLAUSES {
            let reason = format!("the query has more than the limit of {MAX_CLAUSES} clauses");
            return Err(Error::invalid("too_many_clauses", reason));
        }
        Ok(())
    }
}

/// Takes the options that every query has, and returns a function that applies them to its plan.
fn boost_and_name(
    options: &mut JsonOptions<'_>,
) -> Result<impl FnOnce(QueryPlan) -> QueryPlan + use<>> {
    let boost = options.text("boost")?.map_or(Ok(1.0), |text| parse_boost(&text))?;
    let name = options.text("_name")?.map(String::from);
    Ok(move |plan: QueryPlan| match name {
        Some(name) => QueryPlan::Named(name, plan.boosted(boost).into()),
        None => plan.boosted(boost),
    })
}

fn parse_boost(text: &str) -> Result<f32> {
    let boost = text.parse().ok().filter(|boost: &f32| boost.is_finite() && *boost >= 0.0);
    boost.ok_or_else(|| {
        Error::illegal(format!("a boost must be a non-negative number, not [{text}]"))
    })
}
