//! What all the segments and queries of one search on one partition share.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use pawl_proto::SearchSpec;
use serde_json::Value;

use super::statistics::{StatisticsByField, StatisticsSource};
use super::text::Bm25Statistics;
use super::{DocScorer, DocSelector};
use crate::mapping::FieldKind;
use crate::query::{QueryCompiler, QueryPlan, SharedCompilerState};
use crate::{Error, IndexSnapshot, Mapping, Result, Segment};

/// Where a matcher leaves an error that it finds in a document, such as a missing value. Matchers do
/// not return results, because that would slow down the many that cannot fail.
pub(super) type FailureSlot = Rc<RefCell<Option<Error>>>;

/// Compiles queries for one partition, and builds their matchers.
pub(crate) struct Searcher<'a> {
    pub mapping: &'a Mapping,
    /// The name of the index.
    pub index: &'a str,
    pub spec: &'a SearchSpec,
    pub snapshot: &'a IndexSnapshot,
    pub is_cancelled: &'a AtomicBool,
    /// The search's own query, which `top_hits` highlights. It matches everything until it is set.
    pub query: QueryPlan,
    compiler_state: SharedCompilerState,
    /// The partition-wide statistics that all segments score with, by path and by term.
    pub(super) field_statistics: RefCell<BTreeMap<String, Arc<Bm25Statistics>>>,
    pub(super) doc_freqs: RefCell<BTreeMap<Vec<u8>, u64>>,
    /// The number of terms that fuzzy terms and phrase prefixes have expanded to.
    pub(super) expanded_terms: Cell<usize>,
    pub(super) failure: FailureSlot,
}

pub(crate) fn check_cancelled(is_cancelled: &AtomicBool) -> Result<()> {
    if is_cancelled.load(Ordering::Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
}

impl<'a> Searcher<'a> {
    pub fn new(
        mapping: &'a Mapping,
        index: &'a str,
        spec: &'a SearchSpec,
        snapshot: &'a IndexSnapshot,
        is_cancelled: &'a AtomicBool,
    ) -> Self {
        Self {
            mapping,
            index,
            spec,
            snapshot,
            is_cancelled,
            query: QueryPlan::MatchAll,
            compiler_state: SharedCompilerState::default(),
            field_statistics: RefCell::default(),
            doc_freqs: RefCell::default(),
            expanded_terms: Cell::new(0),
            failure: FailureSlot::default(),
        }
    }

    /// Compiles a query into a plan that is ready to run. The plan has no nested scope of its own:
    /// it matches the documents of whichever segment or child segment it is run on.
    pub fn compile(&self, query: &Value) -> Result<QueryPlan> {
        let mut compiler =
            QueryCompiler::new(self.mapping, self.index, self.spec, &self.compiler_state);
        let mut plan = compiler.compile_root(query)?;
        // The coordinating node resolves the lookups of the queries that `ParsedSearch::check` sees.
        if !compiler.missing_lookups.is_empty() {
            return Err(Error::unsupported(
                "a terms lookup in this position, such as in the filter of an alias",
            ));
        }
        if self.spec.forbids_expensive_queries() {
            check_inexpensive(&plan, self.mapping)?;
        }
        self.rewrite(&mut plan).map(|()| plan)
    }

    /// Returns a test of whether documents of `segment` match `plan`, in any order.
    pub fn selector(&self, plan: &QueryPlan, segment: &Segment) -> Result<DocSelector> {
        Ok(DocSelector::new(self.matcher(plan, segment, None)?, segment.max_doc()))
    }

    /// Returns a scorer for documents of `segment`, in ascending order.
    pub fn scorer(&self, plan: &QueryPlan, segment: &Segment) -> Result<DocScorer> {
        Ok(DocScorer::new(self.matcher(plan, segment, Some(1.0))?))
    }

    /// Fails if the search is cancelled, or a matcher has failed. This must be called before the
    /// results of a matcher are returned.
    pub fn check(&self) -> Result<()> {
        self.failure.borrow().clone().map_or_else(|| check_cancelled(self.is_cancelled), Err)
    }

    /// Returns the partition's counts for the terms that contribute to the scores of `plan`.
    pub fn gather_statistics(&self, plan: &QueryPlan) -> Result<StatisticsByField> {
        let mut statistics = StatisticsByField::new();
        self.local_statistics().gather(plan, &mut statistics).map(|()| statistics)
    }

    pub(super) fn statistics(&self) -> StatisticsSource<'a> {
        StatisticsSource { snapshot: self.snapshot, global: Some(&self.spec.statistics) }
    }

    pub(super) fn local_statistics(&self) -> StatisticsSource<'a> {
        StatisticsSource { snapshot: self.snapshot, global: None }
    }
}

/// Rejects the queries that scan terms or join documents.
fn check_inexpensive(plan: &QueryPlan, mapping: &Mapping) -> Result<()> {
    let is_address = |path| mapping.field(path).is_some_and(|it| *it.kind() == FieldKind::Ip);
    let what = match plan {
        QueryPlan::Fuzzy(_) => "[fuzzy]",
        QueryPlan::Nested(_) => "[nested]",
        QueryPlan::TermRange { field, .. } if !is_address(&field.path) => {
            "[prefix], [wildcard], [regexp] and textual [range]"
        }
        _ => {
            return plan
                .children()
                .into_iter()
                .try_for_each(|(_, it)| check_inexpensive(it, mapping));
        }
    };
    Err(Error::illegal(format!(
        "{what} queries cannot be executed when 'search.allow_expensive_queries' is set to false."
    )))
}
