//! Replays transcripts: text files of HTTP requests and their expected responses.
//!
//! A transcript has these kinds of line:
//!
//! ```text
//! # comment               what the following lines test
//! @ name:password         the credentials of the following requests; `@` alone clears them
//! METHOD /path [body]     a request; ⏎ stands for a newline, and ␍ for a carriage return
//! + name: value           a header of the preceding request
//! -> status [json]        the expected response, matched loosely
//! => status json          the expected response, matched exactly
//! ```
//!
//! In a loose match, an object may have extra fields, `null` also matches a missing field, and
//! `"~text"` matches any string that contains `text`.
//!
//! Requests go to the nodes in round-robin order, so a transcript also checks that each change is
//! visible on another node as soon as it is acknowledged.

use pawl_tests::http::basic_auth;
use pawl_tests::process::{Cluster, TEST_TIMEOUT};
use serde_json::Value;

use crate::PAWL;

fn matches(expected: &Value, actual: &Value) -> bool {
    match (expected, actual) {
        (Value::Object(fields), Value::Object(_)) => {
            fields.iter().all(|(name, value)| matches(value, &actual[name]))
        }
        (Value::Array(expected), Value::Array(actual)) => {
            expected.len() == actual.len()
                && expected.iter().zip(actual).all(|(one, other)| matches(one, other))
        }
        (Value::String(pattern), Value::String(text)) if pattern.starts_with('~') => {
            text.contains(&pattern[1..])
        }
        _ => expected == actual,
    }
}

/// Replays a transcript on a new cluster.
pub async fn replay(transcript: &str) {
    let scripts = tempfile::tempdir().unwrap();
    std::fs::write(scripts.path().join("take.groovy"), "ctx._source.holders += who\r\n").unwrap();
    let cluster = Cluster::start(PAWL, 3, &["--scripts", scripts.path().to_str().unwrap()]).await;
    replay_on(&cluster, transcript).await;
}

pub async fn replay_on(cluster: &Cluster, transcript: &str) {
    let (mut request, mut headers, mut mismatches) = (String::new(), Vec::new(), Vec::new());
    let (mut nodes, mut user) = ((0..cluster.clients(TEST_TIMEOUT).0.len()).cycle(), None);
    for line in transcript.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if let Some(credentials) = line.strip_prefix('@') {
            user = credentials
                .trim()
                .split_once(':')
                .and_then(|(name, password)| basic_auth(name, password));
        } else if let Some(header) = line.strip_prefix("+ ") {
            headers.extend(header.split_once(": "));
        } else if let Some((arrow @ ("->" | "=>"), expected)) = line.split_once(' ') {
            let compare = if arrow == "=>" { Value::eq } else { matches };
            let (status, json) = expected.split_at(3);
            let response = cluster
                .client(nodes.next().unwrap())
                .with_authorization(user.clone())
                .send(&request, &headers)
                .await
                .unwrap();
            if response.status.to_string() != status
                || !(json.is_empty() || compare(&json.parse().unwrap(), &response.json))
            {
                mismatches.push(format!(
                    "{request}\n  expected {expected}\n  got      {} {}",
                    response.status, response.text
                ));
            }
        } else {
            (request, headers) = (line.replace('⏎', "\n").replace('␍', "\r"), Vec::new());
        }
    }
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
}
