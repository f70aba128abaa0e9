//! Compares how many documents have each field, in the source and in the copy.
//!
//! Equal mappings do not make equal results. Elasticsearch does not index a field in documents that
//! were written before it was mapped, and Pawl does. With `ignore_malformed`, the two may also leave
//! out different values. Neither shows before the documents are copied.

use anyhow::Result;
use serde_json::json;

use crate::remote::{Remote, escape};

/// The fields among `paths` whose counts differ, each as text with both counts.
pub(super) fn differences(
    source: &Remote,
    target: &Remote,
    index: &str,
    paths: &[String],
) -> Result<Vec<String>> {
    let mut found = Vec::new();
    for path in paths {
        // Without `min_score`, Lucene counts by a statistic that leaves out texts with no words.
        let theirs = count(source, index, "?min_score=0", path)?;
        if let (Some(theirs), Some(ours)) = (theirs, count(target, index, "", path)?)
            && theirs != ours
        {
            found.push(format!("{path} ({ours} here, {theirs} in the source)"));
        }
    }
    Ok(found)
}

/// `None` if the field cannot be searched.
fn count(cluster: &Remote, index: &str, params: &str, path: &str) -> Result<Option<u64>> {
    let query = json!({ "query": { "exists": { "field": path } } });
    let answer =
        cluster.ask("POST", &format!("/{}/_count{params}", escape(index)), &query.to_string())?;
    if answer.status == 400 {
        return Ok(None);
    }
    let answer = answer.json()?;
    Ok(answer["count"].as_u64().filter(|_| answer["_shards"]["failed"] == 0))
}
