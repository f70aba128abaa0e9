//! Checks Pawl's approximate aggregations against the true values, which the generator knows.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::{INDEX, corpus, request_ok};
use crate::Rng;
use crate::http::HttpClient;

const SEARCHES: usize = 100;
/// The manual's figures: up to these sizes a result is exact.
const MAX_EXACT_CARDINALITY: usize = 3000;
const MAX_EXACT_VALUES: usize = 1000;
/// Four times the standard error that the manual states.
const MAX_CARDINALITY_ERROR: f64 = 4.0 * 0.008;
/// In percentage points.
const MAX_RANK_ERROR: f64 = 1.0;
const PERCENTS: [f64; 7] = [0.1, 1.0, 25.0, 50.0, 75.0, 99.0, 99.9];

/// Fails unless `cardinality` and `percentiles` are within their stated errors on random ranges of
/// the loaded orders.
pub(super) async fn check_estimates(
    http: &mut HttpClient,
    documents: u64,
    seed: u64,
) -> Result<()> {
    let orders: Vec<Value> = (0..documents).map(corpus::document).collect();
    let rng = &mut Rng::seed_from_u64(seed);
    let (mut worst_count, mut worst_rank) = (0.0_f64, 0.0_f64);
    for _ in 0..SEARCHES {
        let first = rng.random_range(0..orders.len());
        let end = rng.random_range(first..orders.len()) + 1;
        let selected = &orders[first..end];
        let distinct = ["number", "price", "at", "client", "seller"];
        let mut aggregations = json!({
            "percentiles": { "percentiles": { "field": "tax", "percents": PERCENTS, "keyed": false } },
        });
        for field in distinct {
            aggregations[field] = json!({ "cardinality": { "field": field } });
        }
        let query = json!({ "range": { "number": { "gte": first, "lt": end } } });
        let body = json!({ "size": 0, "query": query, "aggs": aggregations });
        let response = request_ok(http, &format!("POST /{INDEX}/_search {body}")).await?;
        let results = &response["aggregations"];

        for field in distinct {
            let values = selected.iter().filter_map(|it| it.get(field).map(Value::to_string));
            let count = values.collect::<BTreeSet<_>>().len();
            let estimate = results[field]["value"].as_f64().unwrap_or(f64::NAN);
            let error = (estimate - count as f64).abs() / count.max(1) as f64;
            let limit = if count > MAX_EXACT_CARDINALITY { MAX_CARDINALITY_ERROR } else { 0.0 };
            ensure!(error <= limit, "{field} has {count} values in {query}, not {estimate}");
            worst_count = worst_count.max(error);
        }

        let taxes: Vec<f64> = selected.iter().filter_map(|it| it["tax"].as_f64()).collect();
        for (at, percent) in PERCENTS.into_iter().enumerate() {
            let estimate = results["percentiles"]["values"][at]["value"].as_f64();
            let error = rank_error(&taxes, percent, estimate.unwrap_or(f64::NAN));
            let limit = if taxes.len() > MAX_EXACT_VALUES { MAX_RANK_ERROR } else { 0.0 };
            ensure!(error <= limit, "percentile {percent} in {query} is {error} points off");
            worst_rank = worst_rank.max(error);
        }
    }
    println!(
        "{SEARCHES} searches have estimates within their errors: at worst {:.2}% for a \
         cardinality, and {worst_rank:.2} points for a percentile",
        100.0 * worst_count
    );
    Ok(())
}

/// How many percentage points `percent` is from the ranks that `estimate` has among `values`. It may
/// be interpolated between two neighbouring values.
fn rank_error(values: &[f64], percent: f64, estimate: f64) -> f64 {
    // Values are stored with less precision than they are written with.
    let below = values.iter().filter(|it| **it < estimate - 1e-4).count() as f64;
    let not_above = values.iter().filter(|it| **it <= estimate + 1e-4).count() as f64;
    let points = |count: f64| 100.0 * count / values.len() as f64;
    (points(below - 1.0) - percent).max(percent - points(not_above + 1.0)).max(0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rank_error_is_the_distance_from_the_neighbouring_values() {
        let values: Vec<f64> = (0..100).map(f64::from).collect();
        assert_eq!(rank_error(&values, 50.0, 49.5), 0.0);
        assert_eq!(rank_error(&values, 50.0, 59.5), 9.0);
        assert_eq!(rank_error(&values, 50.0, 39.5), 9.0);
        assert_eq!(rank_error(&values, 50.0, f64::NAN), 49.0);
    }
}
