//! Compares Pawl's responses to generated searches with OpenSearch's.

use std::path::Path;

use anyhow::{Result, ensure};
use rand::SeedableRng;
use serde_json::Value;

use super::estimates::check_estimates;
use super::{INDEX, JSON_HEADERS, catalogue, connect, load_catalogue, load_corpus, queries};
use crate::Rng;
use crate::http::HttpClient;
use crate::process::Cluster;

/// The relative tolerance for floats, because scores are rounded and sums are computed in a
/// different order. Integers must be equal.
const TOLERANCE: f64 = 1e-6;

/// Fails unless every search has the same hits, order, scores, counts and buckets in both systems,
/// and Pawl's estimates are within their stated errors.
pub async fn compare(
    program: &Path,
    opensearch: &str,
    documents: u64,
    searches: usize,
    seed: u64,
) -> Result<()> {
    let cluster = Cluster::start(program, 3, &[]).await;
    let mut theirs = connect(opensearch);
    load_corpus(&mut theirs, documents, |_| 1).await?;
    load_corpus(&mut cluster.client(0), documents, |_| 1).await?;
    load_catalogue(&mut theirs, documents / 5).await?;
    load_catalogue(&mut cluster.client(0), documents / 5).await?;

    let orders =
        compare_searches(&cluster, &mut theirs, INDEX, queries::search, searches, seed).await;
    let products = compare_searches(
        &cluster,
        &mut theirs,
        catalogue::INDEX,
        catalogue::search,
        searches,
        seed,
    )
    .await;
    let estimates = check_estimates(&mut cluster.client(0), documents, seed).await;
    orders.and(products).and(estimates)
}

/// Sends `count` searches from `generate` to both systems, and fails if any responses differ.
pub(super) async fn compare_searches(
    cluster: &Cluster,
    theirs: &mut HttpClient,
    index: &str,
    generate: fn(&mut Rng, usize) -> Value,
    count: usize,
    seed: u64,
) -> Result<()> {
    let mut rng = Rng::seed_from_u64(seed);
    let mut different = 0;
    let mut with_hits = 0;
    for number in 0..count {
        let request = format!(
            "POST /{index}/_search?filter_path=hits,aggregations {}",
            generate(&mut rng, number)
        );
        let ours = cluster.client(number % 3).request(&request).await;
        let theirs = theirs
            .send(&request, JSON_HEADERS)
            .await
            .map_err(|it| anyhow::anyhow!("{request}: {it:?}"))?;
        with_hits += usize::from(ours.json["hits"]["hits"][0].is_object());
        let difference = match (ours.status, theirs.status) {
            (200, 200) => difference(&ours.json, &theirs.json),
            _ => {
                Some(format!(": Pawl has {:.300}, and OpenSearch {:.300}", ours.text, theirs.text))
            }
        };
        if let Some(difference) = difference {
            println!("{request}\n  differs at {difference}");
            different += 1;
        }
    }

    println!("{index}: {} of {count} searches agree; {with_hits} have hits", count - different);
    ensure!(different == 0, "{different} searches of {index} differ");
    Ok(())
}

/// Describes the first difference between two values: its path, and the two values there.
fn difference(ours: &Value, theirs: &Value) -> Option<String> {
    let at = |step: String, ours: &Value, theirs: &Value| {
        difference(ours, theirs).map(|rest| format!("/{step}{rest}"))
    };
    match (ours, theirs) {
        (Value::Object(one), Value::Object(other)) => {
            one.keys().chain(other.keys()).find_map(|key| match key.as_str() {
                // OpenSearch lists these in the order of a hash table.
                "matched_queries" => at(key.clone(), &sorted(&ours[key]), &sorted(&theirs[key])),
                _ => at(key.clone(), &ours[key], &theirs[key]),
            })
        }
        (Value::Array(one), Value::Array(other)) => (0..one.len().max(other.len()))
            .find_map(|it| at(it.to_string(), &ours[it], &theirs[it])),
        (Value::Number(one), Value::Number(other)) if one.is_f64() && other.is_f64() => {
            let (one, other) = (one.as_f64()?, other.as_f64()?);
            ((one - other).abs() > TOLERANCE * one.abs())
                .then(|| format!(": Pawl has {one}, and OpenSearch {other}"))
        }
        _ => (ours != theirs).then(|| {
            format!(
                ": Pawl has {:.200}, and OpenSearch {:.200}",
                ours.to_string(),
                theirs.to_string()
            )
        }),
    }
}

fn sorted(names: &Value) -> Value {
    let mut names = names.as_array().cloned().unwrap_or_default();
    names.sort_by_key(Value::to_string);
    names.into()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_last_digits_of_a_float_may_differ() {
        assert_eq!(difference(&json!({ "a": [1, 0.1] }), &json!({ "a": [1, 0.100_000_01] })), None);
        for other in [
            json!({ "a": [1, 0.101] }),
            json!({ "a": [1] }),
            json!({ "a": [2, 0.1] }),
            json!({ "a": [1, 0.1], "b": 0 }),
        ] {
            assert!(difference(&json!({ "a": [1, 0.1] }), &other).is_some(), "{other}");
        }
    }
}
