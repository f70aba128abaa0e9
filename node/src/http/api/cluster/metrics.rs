//! `_metrics`: this node's metrics in the Prometheus text format.

use std::collections::BTreeMap;
use std::time::Duration;

use hyper::Method;
use hyper::header::ACCEPT;
use hyper::http::request::Parts;
use pawl_cluster::counters::Counter;
use pawl_cluster::{ClusterStatus, HealthColor};
use pawl_proto::copy_fault::Kind as Fault;
use pawl_proto::{CopyId, CopyStats, CopyUsage, NodeStats};
use prometheus::core::Collector;
use prometheus::{IntCounter, IntGaugeVec, Opts, Registry, TEXT_FORMAT, TextEncoder};

use super::health::color_name;
use crate::http::context::{Api, VALID_NAMES};
use crate::http::wire::error::Result;
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;

const USAGE_TIMEOUT: Duration = Duration::from_secs(2);

/// Whether a request for `/metrics` is a Prometheus scrape, or refers to an index named `metrics`.
/// Prometheus accepts text, and Elasticsearch's clients accept JSON. Any other client gets the
/// index if it exists.
pub(crate) fn is_scrape(head: &Parts, api: &Api) -> bool {
    let accepted = head.headers.get(ACCEPT).and_then(|it| it.to_str().ok()).unwrap_or("");
    let catalog = api.client.catalog();
    let is_index = catalog.index_named("metrics").is_some() || catalog.is_alias("metrics");
    head.method == Method::GET
        && !accepted.contains("json")
        && (accepted.contains("text/plain") || !is_index)
}

pub(crate) async fn get(api: &Api, mut request: Request<'_>) -> Result<ApiResponse> {
    request.finish_without_body()?;
    let stats = api.client.local_stats().await?;
    let status = api.client.local_status().await?;
    let scrape = Scrape(Registry::new_custom(Some("pawl".into()), None).expect(VALID_NAMES));
    let counters = api.client.counters();

    scrape.add(api.http_metrics.counts.clone());
    scrape.add(api.http_metrics.durations.clone());
    counters.histograms().into_iter().for_each(|histogram| drop(scrape.add(histogram.clone())));
    for counter in Counter::ALL {
        let name = format!("{}_total", counter.name().replace('.', "_"));
        scrape
            .add(IntCounter::new(name, counter.help()).expect(VALID_NAMES))
            .inc_by(counters.get(*counter));
    }
    scrape.add_cluster(api, &status, &stats);
    scrape.add_shards(&status, &stats);
    let node = api.client.node_info().id;
    let usage = api.client.collect_usage([node].into(), USAGE_TIMEOUT).await;
    scrape.add_search_lag(&status, usage.get(&node).map_or(&[], |it| &it.copies));
    Ok(ApiResponse::with_content_type(
        TEXT_FORMAT,
        TextEncoder.encode_to_string(&scrape.0.gather()).expect(VALID_NAMES),
    ))
}

/// A registry that is built afresh for each scrape, so that deleted indices leave no stale series.
struct Scrape(Registry);

impl Scrape {
    fn add<C: Collector + Clone + 'static>(&self, collector: C) -> C {
        self.0.register(Box::new(collector.clone())).expect(VALID_NAMES);
        collector
    }

    /// Registers a gauge, and returns a function that sets its value for given label values.
    fn gauge<const N: usize>(
        &self,
        name: &str,
        help: &str,
        labels: [&str; N],
    ) -> impl Fn([&str; N], u64) {
        let gauges = self.add(IntGaugeVec::new(Opts::new(name, help), &labels).expect(VALID_NAMES));
        move |labels, value| gauges.with_label_values(&labels).set(value.cast_signed())
    }

    fn add_cluster(&self, api: &Api, status: &ClusterStatus, stats: &NodeStats) {
        let node = api.client.node_info();
        let members = status.catalog.members.len();
        let info = self.gauge("node_info", "This node's name and release.", ["name", "version"]);
        info([&node.name, env!("CARGO_PKG_VERSION")], 1);
        let health =
            self.gauge("cluster_health", "1 for the colour that this node sees.", ["status"]);
        for color in [HealthColor::Green, HealthColor::Yellow, HealthColor::Red] {
            health([color_name(color)], (color == status.color()).into());
        }
        let is_damaged = |copy: &CopyStats| {
            let fault = status.faults.get(&copy.copy);
            fault.is_some_and(|fault| !matches!(fault, Fault::Unverified | Fault::Incomplete))
        };
        for (name, help, value) in [
            (
                "memory_budget_bytes",
                "The memory that this node stays within.",
                api.client.sizes().memory_bytes,
            ),
            ("cluster_members", "The nodes of the cluster, up or down.", members),
            (
                "cluster_members_up",
                "The nodes that this node considers to be up.",
                status.running.len(),
            ),
            (
                "raft_has_leader",
                "1 if this node knows of a Raft leader.",
                status.leader.is_some().into(),
            ),
            (
                "raft_is_leader",
                "1 if this node is the Raft leader.",
                (status.leader == Some(node.id)).into(),
            ),
            (
                "disk_full",
                "1 if this node rejects writes for lack of disk space.",
                stats.disk_full.into(),
            ),
            (
                "disk_stalled",
                "1 if this node finds its disk slow or hung.",
                status.stalled.contains(&node.id).into(),
            ),
            (
                "copies_damaged",
                "The copies on this node with damage that has not been repaired.",
                stats.copies.iter().filter(|it| is_damaged(it)).count(),
            ),
            ("locks_leases", "The leases that are held in the cluster.", status.leases.leases),
            (
                "locks_waiters",
                "The requests in the cluster that wait for locks.",
                status.leases.waiters,
            ),
        ] {
            self.gauge(name, help, [])([], value as u64);
        }
    }

    fn add_search_lag(&self, status: &ClusterStatus, copies: &[CopyUsage]) {
        let labels = ["index", "shard"];
        let bytes = self.gauge(
            "search_lag_bytes",
            "The writes that a copy on this node has applied, and its search index lacks.",
            labels,
        );
        let age = self.gauge(
            "search_lag_seconds",
            "For how long the search index of a copy on this node has lacked a write, rounded up.",
            labels,
        );
        for copy in copies.iter().filter(|it| status.catalog.shard(it.partition).is_some()) {
            if let Some(index) = status.catalog.index(copy.partition.index) {
                let number = copy.partition.shard().to_string();
                bytes([&index.name, &number], copy.lag_bytes);
                age([&index.name, &number], copy.lag_ms.div_ceil(1000));
            }
        }
    }

    fn add_shards(&self, status: &ClusterStatus, stats: &NodeStats) {
        let documents = self.gauge(
            "shard_documents",
            "The documents of a primary on this node.",
            ["index", "shard"],
        );
        let lag = self.gauge(
            "replication_lag_writes",
            "The writes of a primary on this node that another copy has not acknowledged.",
            ["index", "shard", "replica"],
        );
        let copies: BTreeMap<CopyId, &CopyStats> =
            stats.copies.iter().map(|it| (it.copy, it)).collect();
        for (partition, index, shard) in status.catalog.shards() {
            let Some(primary) = copies.get(&shard.primary.copy) else { continue };
            let number = partition.shard().to_string();
            documents([&index.name, &number], primary.docs);
            for replica_lag in &primary.lags {
                let copy = shard.assigned.iter().find(|it| it.copy == replica_lag.copy);
                if let Some(member) = copy.and_then(|it| status.catalog.members.get(&it.node)) {
                    lag([&index.name, &number, &member.info.name], replica_lag.entries);
                }
            }
        }
    }
}
