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
//! `"~text"` matches any string that contains `text`. `"$name"` matches any string or number, which
//! then replaces `${name}` in all later lines.
//!
//! Requests go to the nodes in round-robin order, so a transcript also checks that each change is
//! visible on another node as soon as it is acknowledged.

use std::collections::BTreeMap;

use pawl_tests::http::basic_auth;
use pawl_tests::process::{Cluster, TEST_TIMEOUT};
use serde_json::Value;

use crate::PAWL;

type Variables = BTreeMap<String, String>;

fn matches(expected: &Value, actual: &Value, variables: &mut Variables) -> bool {
    match (expected, actual) {
        (Value::Object(fields), Value::Object(_)) => {
            fields.iter().all(|(name, value)| matches(value, &actual[name], variables))
        }
        (Value::Array(expected), Value::Array(actual)) => {
            expected.len() == actual.len()
                && expected.iter().zip(actual).all(|(one, other)| matches(one, other, variables))
        }
        (Value::String(pattern), Value::String(text)) if pattern.starts_with('~') => {
            text.contains(&pattern[1..])
        }
        (Value::String(name), Value::String(_) | Value::Number(_)) if name.starts_with('$') => {
            let text = actual.as_str().map_or_else(|| actual.to_string(), String::from);
            variables.insert(format!("${{{}}}", &name[1..]), text);
            true
        }
        _ => expected == actual,
    }
}

fn substitute(text: &str, variables: &Variables) -> String {
    variables.iter().fold(text.to_owned(), |text, (name, value)| text.replace(name, value))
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
    let mut variables = Variables::new();
    for line in transcript.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if let Some(credentials) = line.strip_prefix('@') {
            user = credentials
                .trim()
                .split_once(':')
                .and_then(|(name, password)| basic_auth(name, password));
        } else if let Some(header) = line.strip_prefix("+ ") {
            headers.extend(header.split_once(": "));
        } else if let Some((arrow @ ("->" | "=>"), expected)) = line.split_once(' ') {
            let expected = substitute(expected, &variables);
            let (status, json) = expected.split_at(3);
            let response = cluster
                .client(nodes.next().unwrap())
                .with_authorization(user.clone())
                .send(&request, &headers)
                .await
                .unwrap();
            let mut is_match = |json: Value| match arrow {
                "=>" => json == response.json,
                _ => matches(&json, &response.json, &mut variables),
            };
            if response.status.to_string() != status
                || !(json.is_empty() || is_match(json.parse().unwrap()))
            {
                mismatches.push(format!(
                    "{request}\n  expected {expected}\n  got      {} {}",
                    response.status, response.text
                ));
            }
        } else {
            request = substitute(line, &variables).replace('⏎', "\n").replace('␍', "\r");
            headers.clear();
        }
    }
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
}
