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
//! | `text.rs` | Full-text queries. |
//! | `classic/`, `simple.rs` | The `query_string` and `simple_query_string` languages. |
//! | `fields.rs` | Field names and patterns, and `exists`. |
//! | `leaves.rs` | The plan for a value, range or pattern, for each field type. |
//! | `minimum_should_match.rs` | The option of that name. |

mod classic;
mod exact;
mod fields;
mod leaves;
mod minimum_should_match;
mod plan;
mod simple;
mod text;

use std::cell::Cell;

use pawl_proto::SearchSpec;
use serde_json::Value;

pub use exact::TermsLookup;
pub(crate) use plan::{BoolPlan, Occur, QueryPlan, TermField};

use crate::json::{self, JsonOptions};
use crate::limits::MAX_CLAUSES;
use crate::{Error, Mapping, Result};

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
}

impl<'a> QueryCompiler<'a> {
    pub fn new(mapping: &'a Mapping, index: &'a str, spec: &'a SearchSpec) -> Self {
        let queries_index = Cell::new(false);
        Self { mapping, index, spec, missing_lookups: Vec::new(), queries_index, clause_count: 0 }
    }

    pub fn compile(&mut self, query: &Value) -> Result<QueryPlan> {
        let (name, body) = json::single_field("query", query)?;
        let before = self.clause_count;
        let plan = self.compile_named(name, body)?;
        // A query that counted no term, field or inner query counts as one clause itself.
        if self.clause_count == before {
            self.count_clause()?;
        }
        Ok(plan)
    }

    fn compile_named(&mut self, name: &str, body: &Value) -> Result<QueryPlan> {
        let mut options = match name {
            "term" | "prefix" | "wildcard" | "range" | "match" | "match_phrase" => {
                return self.compile_field_query(name, body);
            }
            _ => JsonOptions::new(name, body)?,
        };
        let boost = boost(&mut options)?;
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
            _ => return Err(Error::unsupported(format!("the query [{name}]"))),
        };
        options.finish()?;
        Ok(plan.boosted(boost))
    }

    /// Compiles a query of the form `{"term":{"field":…}}`.
    fn compile_field_query(&mut self, name: &str, body: &Value) -> Result<QueryPlan> {
        let (path, body) = json::single_field(name, body)?;
        let main_field = if name.starts_with("match") { "query" } else { "value" };
        let mut options = JsonOptions::with_shorthand(name, main_field, body)?;
        let boost = boost(&mut options)?;
        let plan = match name {
            "range" => self.range_query(path, &mut options)?,
            "match" | "match_phrase" => {
                self.match_query(path, name == "match_phrase", &mut options)?
            }
            _ => self.term_query(name, path, &mut options)?,
        };
        options.finish()?;
        Ok(plan.boosted(boost))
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

    fn count_clause(&mut self) -> Result<()> {
        self.clause_count += 1;
        if self.clause_count > MAX_CLAUSES {
            let reason = format!("the query has more than the limit of {MAX_CLAUSES} clauses");
            return Err(Error::invalid("too_many_clauses", reason));
        }
        Ok(())
    }
}

fn boost(options: &mut JsonOptions<'_>) -> Result<f32> {
    options.text("boost")?.map_or(Ok(1.0), |text| parse_boost(&text))
}

fn parse_boost(text: &str) -> Result<f32> {
    let boost = text.parse().ok().filter(|boost: &f32| boost.is_finite() && *boost >= 0.0);
    boost.ok_or_else(|| {
        Error::illegal(format!("a boost must be a non-negative number, not [{text}]"))
    })
}

/// Whether `name` matches a pattern in which `*` stands for any text.
pub fn matches_pattern(pattern: &str, name: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name.strip_prefix(first).and_then(|name| name.strip_suffix(last));
    let mut literals = middle.split('*');
    between.is_some_and(|text| {
        literals.try_fold(text, |text, it| Some(text.split_once(it)?.1)).is_some()
    })
}
