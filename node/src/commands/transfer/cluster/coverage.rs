//! Compares how many documents have each field in the source and in the copy.
//!
//! Equal mappings do not guarantee equal search results. Elasticsearch does not index a field in
//! documents that were written before the field was mapped, but Pawl does. With `ignore_malformed`,
//! the two may also skip different values. Neither difference is visible until the documents have
//! been copied.

use anyhow::Result;
use serde_json::json;

use crate::remote::{RemoteCluster, escape_segment};

/// Returns a description, with both counts, of each field in `paths` whose counts differ.
pub(super) fn differences(
    source: &RemoteCluster,
    target: &RemoteCluster,
    index: &str,
    paths: &[String],
) -> Result<Vec<String>> {
    let mut differences = Vec::new();
    for path in paths {
        // Without `min_score`, Lucene takes the count from an index statistic, which omits text
        // values that have no tokens.
        let source_count = count_with_field(source, index, "?min_score=0", path)?;
        if let (Some(source_count), Some(target_count)) =
            (source_count, count_with_field(target, index, "", path)?)
            && source_count != target_count
        {
            differences.push(format!(
                "{path} ({target_count} in the target, {source_count} in the source)"
            ));
        }
    }
    Ok(differences)
}

/// Counts the documents that have the field. Returns `None` if the field cannot be searched, or if
/// a shard failed.
fn count_with_field(
    cluster: &RemoteCluster,
    index: &str,
    params: &str,
    path: &str,
) -> Result<Option<u64>> {
    let query = json!({ "query": { "exists": { "field": path } } });
    let response = cluster.request(
        "POST",
        &format!("/{}/_count{params}", escape_segment(index)),
        &query.to_string(),
    )?;
    if response.status == 400 {
        return Ok(None);
    }
    let response = response.json()?;
    Ok(response["count"].as_u64().filter(|_| response["_shards"]["failed"] == 0))
}
