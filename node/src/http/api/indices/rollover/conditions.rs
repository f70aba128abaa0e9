//! The conditions of a rollover, which is due when any `max_*` and every `min_*` condition holds.

use std::collections::BTreeMap;

use pawl_cluster::{ClusterStatus, RequestFailure};
use pawl_proto::Index;
use serde_json::Value;

use crate::http::api::indices::definition::JsonObject;
use crate::http::context::Api;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::params::parse_duration;

/// What a condition measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Measure {
    AgeMs,
    Docs,
    LargestShardDocs,
}

#[derive(Debug)]
struct Condition {
    /// How the response names it, such as `[max_docs: 5]`.
    label: String,
    is_minimum: bool,
    measure: Measure,
    threshold: u64,
}

#[derive(Debug)]
pub(super) struct Conditions(Vec<Condition>);

impl Conditions {
    pub fn parse(conditions: &JsonObject) -> Result<Self> {
        let given = conditions.iter().filter(|(_, value)| !value.is_null());
        let all: Vec<_> =
            given.map(|(name, it)| Condition::parse(name, it)).collect::<Result<_>>()?;
        if !all.is_empty() && all.iter().all(|it| it.is_minimum) {
            return Err(ApiError::validation_failed(
                "at least one max_* rollover condition must be set when using min_* conditions",
            ));
        }
        Ok(Self(all))
    }

    /// Returns whether the rollover is due, and the result of each condition by its label.
    pub async fn evaluate(
        &self,
        api: &Api,
        status: &ClusterStatus,
        index: &Index,
    ) -> Result<(bool, JsonObject)> {
        let needs_statistics = self.0.iter().any(|it| it.measure != Measure::AgeMs);
        let docs = if needs_statistics { shard_docs(api, index).await? } else { Vec::new() };
        let lock_documents = status.lock_documents.get(&index.id).copied().unwrap_or(0);
        let now_ms = api.client.wall_ms();
        let holds = |condition: &Condition| {
            let value = match condition.measure {
                Measure::AgeMs => now_ms.saturating_sub(index.created_ms),
                Measure::Docs => lock_documents + docs.iter().sum::<u64>(),
                Measure::LargestShardDocs => docs.iter().copied().max().unwrap_or(0),
            };
            value >= condition.threshold
        };

        let (minima, maxima): (Vec<_>, Vec<_>) = self.0.iter().partition(|it| it.is_minimum);
        let is_due =
            minima.into_iter().all(holds) && (maxima.is_empty() || maxima.into_iter().any(holds));
        Ok((is_due, self.0.iter().map(|it| (it.label.clone(), holds(it).into())).collect()))
    }
}

impl Condition {
    fn parse(name: &str, value: &Value) -> Result<Self> {
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        let (measure, expected) = match name.strip_prefix("max_").or(name.strip_prefix("min_")) {
            Some("age") => (Measure::AgeMs, "a number and a unit, such as 7d"),
            Some("docs") => (Measure::Docs, "a whole number"),
            Some("primary_shard_docs") => (Measure::LargestShardDocs, "a whole number"),
            _ => return Err(ApiError::unsupported(format!("the rollover condition [{name}]"))),
        };
        let threshold = match measure {
            Measure::AgeMs => parse_duration(&text).map(|age| age.as_millis() as u64),
            Measure::Docs | Measure::LargestShardDocs => text.parse().ok(),
        };
        let threshold = threshold.ok_or_else(|| {
            ApiError::illegal_argument(format!(
                "Failed to parse value [{text}] for condition [{name}], must be {expected}"
            ))
        })?;
        let label = format!("[{name}: {text}]");
        Ok(Self { label, is_minimum: name.starts_with("min_"), measure, threshold })
    }
}

/// The number of documents in each shard. Fails if a primary does not report it.
async fn shard_docs(api: &Api, index: &Index) -> Result<Vec<u64>> {
    let copies = api.client.collect_stats().await?.into_values().flat_map(|node| node.copies);
    let docs: BTreeMap<_, _> = copies.map(|it| (it.copy, it.docs)).collect();
    let primaries = index.shards.iter().map(|shard| docs.get(&shard.primary.copy).copied());
    Ok(primaries.collect::<Option<_>>().ok_or(RequestFailure::NoPrimary)?)
}
