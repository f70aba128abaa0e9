//! Compares how many documents have each field, in the source and in the copy.
//!
//! Equal mappings do not make equal results. Elasticsearch does not index a field in documents that
//! were written before it was mapped, and Pawl does. With `ignore_malformed`, the two may also leave
//! out different values. Neither shows before the documents are copied.

use anyhow::Result;
use serde_json::json;

use crate::remote::{RemoteCluster, escape_segment};

/// The fields among `paths` whose counts differ, each as text with both counts.
pub(super) fn differences(
    source: &RemoteCluster,
    target: &RemoteCluster,
    index: &str,
    paths: &[String],
) -> Result<Vec<String>> {
    let mut differences = Vec::new();
    for path in paths {
        // Without `min_score`, Lucene counts by a statistic that leaves out texts with no words.
        let source_count = count_with_field(source, index, "?min_score=0", path)?;
        if let (Some(source_count), Some(target_count)) =
            (source_count, count_with_field(target, index, "", path)?)
            && source_count != target_count
        {
            differences.push(format!("{path} ({target_count} here, {source_count} in the source)"));
        }
    }
    Ok(differences)
}

/// `None` if the field cannot be searched.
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
