//! The figures of some shard copies, and their sections in a response.

use std::iter::Sum;
use std::ops::AddAssign;

use pawl_proto::{Activity, CopyUsage, OperationStats};
use serde_json::{Value, json};

use super::Metrics;

/// Elasticsearch's metrics of an index. [`Totals::to_json`] has the sections that apply to Pawl.
pub(super) const INDEX_METRICS: &str = "docs store indexing get search merge refresh segments flush \
    warmer query_cache fielddata completion translog request_cache recovery bulk suggest \
    shard_stats mappings dense_vector sparse_vector";

/// Figures that are summed over copies.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Totals {
    /// Live documents.
    pub docs: u64,
    /// The deleted and replaced documents that the search segments still contain.
    pub deleted_docs: u64,
    /// The space of the table's rows and of the search segments.
    pub bytes: u64,
    pub segments: u64,
    segment_memory_bytes: u64,
    waiters: u64,
    noops: u64,
    rejected: u64,
    indexed: Activity,
    deleted: Activity,
    found: Activity,
    missing: Activity,
    queries: Activity,
    fetches: Activity,
    scrolls: Activity,
    refreshes: Activity,
    merges: Activity,
}

impl Totals {
    pub(super) fn of_copy(docs: u64, usage: &CopyUsage) -> Self {
        let CopyUsage { deleted_docs, segments, segment_memory_bytes, waiters, .. } = *usage;
        let CopyUsage { queries, fetches, scrolls, refreshes, merges, .. } = *usage;
        Self {
            docs,
            deleted_docs,
            bytes: usage.table_bytes.saturating_add(usage.segment_bytes),
            segments,
            segment_memory_bytes,
            waiters,
            queries,
            fetches,
            scrolls,
            refreshes,
            merges,
            ..Self::default()
        }
    }

    pub(super) fn query_count(&self) -> u64 {
        self.queries.total
    }

    pub(super) fn to_json(self, metrics: &Metrics) -> Value {
        let names = ["docs", "store", "indexing", "get", "search", "merge", "refresh", "segments"];
        let key = |metric| if metric == "merge" { "merges" } else { metric };
        let selected = names.into_iter().filter(|metric| metrics.includes(metric));
        selected.map(|metric| (key(metric), self.section(metric))).collect()
    }

    pub(super) fn section(&self, metric: &str) -> Value {
        let Self { indexed, deleted, found, missing, .. } = self;
        let Self { queries, fetches, scrolls, refreshes, merges, .. } = self;
        let millis = |activity: &Activity| activity.micros / 1000;
        match metric {
            "docs" => json!({
                "count": self.docs,
                "deleted": self.deleted_docs,
                "total_size_in_bytes": self.bytes,
            }),
            "store" => json!({
                "size_in_bytes": self.bytes,
                "total_data_set_size_in_bytes": self.bytes,
                "reserved_in_bytes": 0,
            }),
            "indexing" => json!({
                "index_total": indexed.total,
                "index_time_in_millis": millis(indexed),
                "index_current": indexed.current,
                "index_failed": self.rejected,
                "delete_total": deleted.total,
                "delete_time_in_millis": millis(deleted),
                "delete_current": deleted.current,
                "noop_update_total": self.noops,
                // Elasticsearch throttles writes when merges fall behind. No write waits for
                // Pawl's search index.
                "is_throttled": false,
                "throttle_time_in_millis": 0,
            }),
            "get" => json!({
                "total": found.total.saturating_add(missing.total),
                "time_in_millis": millis(found) + millis(missing),
                "exists_total": found.total,
                "exists_time_in_millis": millis(found),
                "missing_total": missing.total,
                "missing_time_in_millis": millis(missing),
                "current": found.current,
            }),
            "search" => json!({
                "open_contexts": scrolls.current,
                "query_total": queries.total,
                "query_time_in_millis": millis(queries),
                "query_current": queries.current,
                "fetch_total": fetches.total,
                "fetch_time_in_millis": millis(fetches),
                "fetch_current": fetches.current,
                "scroll_total": scrolls.total,
                "scroll_time_in_millis": millis(scrolls),
                "scroll_current": scrolls.current,
                "suggest_total": 0,
                "suggest_time_in_millis": 0,
                "suggest_current": 0,
            }),
            "merge" => json!({
                "current": merges.current,
                "current_size_in_bytes": merges.current_bytes(),
                "total": merges.total,
                "total_time_in_millis": millis(merges),
                "total_size_in_bytes": merges.total_bytes(),
                // A merge that has started is never paused.
                "total_stopped_time_in_millis": 0,
                "total_throttled_time_in_millis": 0,
                "total_auto_throttle_in_bytes": 0,
            }),
            // Every refresh is visible to searches, which is what `external` means.
            "refresh" => json!({
                "total": refreshes.total,
                "total_time_in_millis": millis(refreshes),
                "external_total": refreshes.total,
                "external_total_time_in_millis": millis(refreshes),
                "listeners": self.waiters,
            }),
            // The zeros are for structures on Lucene's heap, which typed clients require.
            _ => json!({
                "count": self.segments,
                "memory_in_bytes": self.segment_memory_bytes,
                "terms_memory_in_bytes": 0,
                "stored_fields_memory_in_bytes": 0,
                "term_vectors_memory_in_bytes": 0,
                "norms_memory_in_bytes": 0,
                "points_memory_in_bytes": 0,
                "doc_values_memory_in_bytes": 0,
                "index_writer_memory_in_bytes": 0,
                "version_map_memory_in_bytes": 0,
                "fixed_bit_set_memory_in_bytes": 0,
                "max_unsafe_auto_id_timestamp": -1,
                "file_sizes": {},
            }),
        }
    }
}

impl From<&OperationStats> for Totals {
    fn from(stats: &OperationStats) -> Self {
        let OperationStats { indexed, deleted, found, missing, noops, rejected, .. } = *stats;
        Self { indexed, deleted, found, missing, noops, rejected, ..Self::default() }
    }
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        let add = |sum: &mut u64, amount: u64| *sum = sum.saturating_add(amount);
        add(&mut self.docs, other.docs);
        add(&mut self.deleted_docs, other.deleted_docs);
        add(&mut self.bytes, other.bytes);
        add(&mut self.segments, other.segments);
        add(&mut self.segment_memory_bytes, other.segment_memory_bytes);
        add(&mut self.waiters, other.waiters);
        add(&mut self.noops, other.noops);
        add(&mut self.rejected, other.rejected);
        for (sum, other) in [
            (&mut self.indexed, other.indexed),
            (&mut self.deleted, other.deleted),
            (&mut self.found, other.found),
            (&mut self.missing, other.missing),
            (&mut self.queries, other.queries),
            (&mut self.fetches, other.fetches),
            (&mut self.scrolls, other.scrolls),
            (&mut self.refreshes, other.refreshes),
            (&mut self.merges, other.merges),
        ] {
            add(&mut sum.current, other.current);
            add(&mut sum.total, other.total);
            add(&mut sum.micros, other.micros);
            add(sum.current_bytes.get_or_insert(0), other.current_bytes());
            add(sum.total_bytes.get_or_insert(0), other.total_bytes());
        }
    }
}

impl Sum for Totals {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        let mut sum = Self::default();
        all.for_each(|totals| sum += totals);
        sum
    }
}
