//! The `nested` query, which matches a document by its nested documents.

use serde_json::Value;

use super::{Combination, QueryCompiler, QueryPlan};
use crate::json::JsonOptions;
use crate::{Error, Result};

#[derive(Clone, Debug)]
pub(crate) struct NestedPlan {
    pub path: String,
    pub query: QueryPlan,
    /// Combines the scores of the matching children. With `None`, the score is 0.
    pub score_mode: Option<Combination>,
    /// The option `inner_hits`, which the fetch phase interprets, with a number that is unique within
    /// the search.
    pub inner_hits: Option<(usize, Value)>,
}

const SCORE_MODES: [(&str, Option<Combination>); 6] = [
    ("avg", Some(Combination::Average)),
    ("sum", Some(Combination::Sum)),
    ("total", Some(Combination::Sum)),
    ("max", Some(Combination::Max)),
    ("min", Some(Combination::Min)),
    ("none", None),
];

impl QueryCompiler<'_> {
    pub(super) fn nested(&mut self, options: &mut JsonOptions<'_>) -> Result<QueryPlan> {
        let path = options.required_text("path")?.into_owned();
        let ignores_unmapped = self.flag(options, "ignore_unmapped")?.unwrap_or(false);
        let score_mode = options.choice("score_mode", &SCORE_MODES)?.unwrap_or(SCORE_MODES[0].1);
        let inner_hits = options
            .take("inner_hits")
            .map(|it| (self.shared.clause_count.get() + self.clause_count, it.clone()));
        self.count_clause()?;
        let query = options.required("query")?;

        self.mapping.check_searchable(&path).map_err(Error::into_strict)?;
        if self.mapping.nested_options(&path).is_none() && !self.is_validating() {
            return match self.mapping.is_plain_object(&path) {
                false if ignores_unmapped => Ok(QueryPlan::MatchNone),
                false => Err(Error::incompatible(format!(
                    "[nested] failed to find nested object under path [{path}]"
                ))),
                true => Err(Error::incompatible(format!(
                    "[nested] nested object under path [{path}] is not of nested type"
                ))),
            };
        }
        // A query that names a disabled object is rejected where a write depends on it.
        self.searchable_field(&path)?;
        Ok(QueryPlan::Nested(
            NestedPlan { path, query: self.compile(query)?, score_mode, inner_hits }.into(),
        ))
    }
}
