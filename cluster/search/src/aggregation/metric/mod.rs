//! Aggregations that compute a value from the documents of a bucket.

pub(super) mod cardinality;
mod distinct;
pub(super) mod percentiles;
mod quantiles;
pub(super) mod stats;
pub(super) mod top_hits;
