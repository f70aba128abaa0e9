//! Aggregations that group documents into buckets.
//!
//! Each aggregator turns the values of a batch into *key numbers*, which count from 0 and are the
//! same in every segment. `buckets.rs` does the rest: it counts the documents of each parent and
//! key, and passes them to the sub-aggregations.

mod buckets;
pub(super) mod composite;
mod composite_source;
mod date_keys;
pub(super) mod filter;
pub(super) mod global;
pub(super) mod histogram;
mod interval;
mod merge;
pub(super) mod missing;
pub(super) mod nested;
mod order;
pub(super) mod range;
mod range_bounds;
mod rounding;
mod term_filter;
mod term_keys;
pub(super) mod terms;
