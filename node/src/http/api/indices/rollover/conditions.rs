//! The conditions of a rollover, which is due when any `max_*` and every `min_*` condition holds.

use pawl_cluster::{ClusterStatus, RequestFailure};
use pawl_proto::Index;
use serde_json::Value;

use crate::http::api::cluster::stats::{IndexStatistics, index_statistics};
use crate::http::api::indices::definition::JsonObject;
use crate::http::context::Api;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::params::{parse_bytes, parse_duration};

/// What a condition measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Measure {
    AgeMs,
    Docs,
    /// The size of the primaries.
    Bytes,
    LargestShardDocs,
    LargestShardBytes,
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
        let mut statistics = IndexStatistics::default();
        if needs_statistics {
            statistics = index_statistics(api, status, &[index])
                .await?
                .remove(&index.id)
                .unwrap_or_default();
        }
        if statistics.missing_primaries() > 0 {
            return Err(RequestFailure::NoPrimary.into());
        }
        let primaries = || statistics.copies().filter(|it| it.is_primary).map(|it| it.totals);
        let now_ms = api.client.wall_ms();
        let holds = |condition: &Condition| {
            let value = match condition.measure {
                Measure::AgeMs => now_ms.saturating_sub(index.created_ms),
                Measure::Docs => statistics.primaries().docs,
                Measure::Bytes => statistics.primaries().bytes,
                Measure::LargestShardDocs => primaries().map(|it| it.docs).max().unwrap_or(0),
                Measure::LargestShardBytes => primaries().map(|it| it.bytes).max().unwrap_or(0),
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
            Some("size") => (Measure::Bytes, "a size, such as 50gb"),
            Some("primary_shard_size") => (Measure::LargestShardBytes, "a size, such as 50gb"),
            _ => return Err(ApiError::unsupported(format!("the rollover condition [{name}]"))),
        };
        let threshold = match measure {
            Measure::AgeMs => parse_duration(&text).map(|age| age.as_millis() as u64),
            Measure::Docs | Measure::LargestShardDocs => text.parse().ok(),
            Measure::Bytes | Measure::LargestShardBytes => parse_bytes(&text),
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
