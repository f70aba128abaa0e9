//! The limits on aggregations.

pub use crate::limits::{MAX_AGGREGATIONS, MAX_BUCKETS, MAX_COLLECTED_BUCKETS};

/// The memory of all the aggregations of a search on one partition, including their results.
pub const MAX_MEMORY_BYTES: usize = 256 << 20;
/// The size of the `aggregations` object of a response.
pub const MAX_RESPONSE_BYTES: usize = 100 << 20;

/// The number of ranges, filters, percents or ranked values in one aggregation.
pub const MAX_LIST_ITEMS: usize = 1000;
/// The number of sources of a `composite` aggregation, and of criteria in an `order`.
pub const MAX_KEY_PARTS: usize = 32;
/// The highest `precision_threshold` that takes effect.
pub const MAX_PRECISION_THRESHOLD: usize = 40_000;
/// The highest t-digest `compression` that takes effect.
pub const MAX_COMPRESSION: f64 = 5000.0;
