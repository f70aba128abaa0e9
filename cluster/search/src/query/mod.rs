//! Compiles the query DSL into a [`Plan`], against one index's mapping.
//!
//! A field that the mapping lacks matches nothing. So a query that compiles against an empty mapping
//! is well formed, and any error after that is about a field's type.

mod classic;
mod exact;
mod fields;
mod least;
mod leaves;
mod plan;
mod simple;
mod text;

use std::cell::Cell;

use pawl_proto::Question;
use serde_json::Value;

pub use exact::Lookup;
pub(crate) use plan::{Bool, Occur, Plan, Target};

use crate::json::{self, Options};
use crate::limits::CLAUSES;
use crate::{Error, Mapping, Result};

/// What a query is compiled against, and what has been found on the way.
pub(crate) struct Compiler<'a> {
    pub mapping: &'a Mapping,
    pub index: &'a str,
    question: &'a Question,
    /// The terms lookups whose values the question does not have.
    pub wanted: Vec<Lookup>,
    /// Whether any clause is on `_index`.
    pub queries_index: Cell<bool>,
    clauses: usize,
}

impl<'a> Compiler<'a> {
    pub fn new(mapping: &'a Mapping, index: &'a str, question: &'a Question) -> Self {
        let queries_index = Cell::new(false);
        Self { mapping, index, question, wanted: Vec::new(), queries_index, clauses: 0 }
    }

    pub fn compile(&mut self, query: &Value) -> Result<Plan> {
        let (name, body) = json::only_field("query", query)?;
        let before = self.clauses;
        let plan = self.named(name, body)?;
        // A query that has counted no word, field or inner query is a clause itself.
        if self.clauses == before {
            self.count_clause()?;
        }
        Ok(plan)
    }

    fn named(&mut self, name: &str, body: &Value) -> Result<Plan> {
        let mut options = match name {
            "term" | "prefix" | "wildcard" | "range" | "match" | "match_phrase" => {
                return self.on_field(name, body);
            }
            _ => Options::of(name, body)?,
        };
        let boost = boost(&mut options)?;
        let plan = match name {
            "match_all" => Plan::All,
            "match_none" => Plan::Nothing,
            "ids" => self.ids(&mut options)?,
            "terms" => self.terms(&mut options)?,
            "exists" => self.exists(&options.required_text("field")?)?,
            "multi_match" => self.multi_match(&mut options)?,
            "query_string" => self.query_string(&mut options)?,
            "simple_query_string" => self.simple_query_string(&mut options)?,
            "bool" => self.bool(
                &mut options,
                &[
                    ("must", Occur::Must),
                    ("filter", Occur::Filter),
                    ("should", Occur::Should),
                    ("must_not", Occur::MustNot),
                ],
            )?,
            // Elasticsearch 2's way to filter.
            "filtered" => {
                self.bool(&mut options, &[("query", Occur::Must), ("filter", Occur::Filter)])?
            }
            "constant_score" => self.compile(options.required("filter")?)?.constant(),
            _ => return Err(Error::unsupported(format!("the query [{name}]"))),
        };
        options.finish()?;
        Ok(plan.boosted(boost))
    }

    /// A query of the form `{"term":{"field":…}}`.
    fn on_field(&mut self, name: &str, body: &Value) -> Result<Plan> {
        let (path, body) = json::only_field(name, body)?;
        let main = if name.starts_with("match") { "query" } else { "value" };
        let mut options = Options::or_short(name, main, body)?;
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

    fn bool(&mut self, options: &mut Options<'_>, keys: &[(&str, Occur)]) -> Result<Plan> {
        let mut clauses = Vec::new();
        for (key, occur) in keys {
            for query in options.get(key).map(json::list).unwrap_or_default() {
                clauses.push((*occur, self.compile(query)?));
            }
        }
        options.only("adjust_pure_negative", &["true"])?;
        // BM25 has no coordination factor to disable.
        self.flag(options, "disable_coord")?;
        let least = least::Least::read(options)?;
        if clauses.is_empty() {
            return Ok(Plan::All);
        }
        let only_excludes = clauses.iter().all(|(occur, _)| *occur == Occur::MustNot);
        let plan = Plan::Bool(Bool { clauses, least: 0 });
        // Elasticsearch drops the minimum of a query that only excludes.
        Ok(if only_excludes { plan } else { least.apply(plan) })
    }

    fn flag(&self, options: &mut Options<'_>, name: &str) -> Result<Option<bool>> {
        options.flag(name, self.question.is_typed())
    }

    fn count_clause(&mut self) -> Result<()> {
        self.clauses += 1;
        if self.clauses > CLAUSES {
            let reason = format!("the query has more than the limit of {CLAUSES} clauses");
            return Err(Error::invalid("too_many_clauses", reason));
        }
        Ok(())
    }
}

fn boost(options: &mut Options<'_>) -> Result<f32> {
    options.text("boost")?.map_or(Ok(1.0), |text| parse_boost(&text))
}

fn parse_boost(text: &str) -> Result<f32> {
    let boost = text.parse().ok().filter(|boost: &f32| boost.is_finite() && *boost >= 0.0);
    boost.ok_or_else(|| Error::illegal(format!("a boost must be a number from 0 up, not [{text}]")))
}

/// Whether a name fits a pattern in which `*` is any text.
pub fn matches_pattern(pattern: &str, name: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name.strip_prefix(first).and_then(|name| name.strip_suffix(last));
    let mut pieces = middle.split('*');
    between.is_some_and(|text| {
        pieces.try_fold(text, |text, it| Some(text.split_once(it)?.1)).is_some()
    })
}
