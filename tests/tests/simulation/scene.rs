//! A simulated cluster that a test drives step by step.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use pawl_cluster::counters::Counter;
use pawl_cluster::limits::Sizes;
use pawl_tests::Rng;
use pawl_tests::http::{Answer, Nodes};
use pawl_tests::sim::shelf::SimShelf;
use pawl_tests::sim::{Cluster, Ending, Plan, Workload};
use pawl_tests::workload::search::agrees_with_get;
use rand::SeedableRng;
use rand::distr::{Alphanumeric, SampleString};
use serde_json::json;

const LIMIT: Duration = Duration::from_secs(120);
/// So many documents make a search segment that is large enough for a file.
pub const BATCH: usize = 50;

/// A cluster with the index `docs`, which has one shard and a copy on every node.
pub struct Scene {
    pub cluster: Cluster,
    steps: usize,
}

impl Scene {
    pub fn new(nodes: usize, sizes: Sizes) -> Self {
        let mut plan = Plan::new(Workload::Documents, 0);
        (plan.nodes, plan.spares, plan.drift, plan.sizes) = (nodes, 0, 0.0, sizes);
        (plan.network_latency_ms, plan.disk_latency_ms) = (5, 1);
        let mut scene = Self { cluster: Cluster::new(&plan), steps: 0 };
        let index = json!({
            "settings": { "number_of_shards": 1, "number_of_replicas": nodes - 1 },
            "mappings": { "properties": { "pad": { "type": "keyword", "ignore_above": 1 } } },
        });
        scene.insist(format!("PUT /docs {index}"));
        scene
    }

    pub fn run<T: 'static>(&mut self, work: impl AsyncFnOnce(Nodes) -> T + 'static) -> T {
        let nodes = self.cluster.connector(LIMIT)();
        let result = Rc::new(RefCell::new(None));
        let slot = result.clone();
        self.steps += 1;
        let work = async move { drop(slot.replace(Some(work(nodes).await))) };
        self.cluster.drive(&format!("step{}", self.steps), LIMIT, work).unwrap();
        result.take().unwrap()
    }

    pub fn ask(&mut self, request: &'static str) -> Answer {
        self.run(async |mut nodes| nodes.0[0].ask(request).await)
    }

    pub fn insist(&mut self, request: String) -> Answer {
        self.run(async move |mut nodes| nodes.insist(&request, |it| it.status == 200).await)
    }

    pub fn wait(&mut self, seconds: u64) {
        self.run(async move |_| tokio::time::sleep(Duration::from_secs(seconds)).await);
    }

    pub fn bulk(&mut self, lines: String) {
        assert_eq!(self.insist(format!("POST /docs/_bulk {lines}")).json["errors"], false);
    }

    /// What a document holds: 1,000 bytes that do not compress.
    pub fn padding(id: usize) -> String {
        Alphanumeric.sample_string(&mut Rng::seed_from_u64(id as u64), 1000)
    }

    pub fn write(&mut self, ids: Range<usize>) {
        let line = |id| {
            let pad = Self::padding(id);
            format!("{}\n{}\n", json!({ "index": { "_id": id } }), json!({ "pad": pad }))
        };
        self.bulk(ids.map(line).collect());
    }

    pub fn delete(&mut self, ids: impl Iterator<Item = usize>) {
        self.bulk(ids.map(|id| format!("{}\n", json!({ "delete": { "_id": id } }))).collect());
    }

    /// Writes three batches, each of which becomes a segment.
    pub fn write_segments(&mut self) {
        for batch in 0..3 {
            self.write(batch * BATCH..(batch + 1) * BATCH);
            self.wait(7);
        }
    }

    pub fn assert_finds(&mut self, documents: usize) {
        let check = async |mut nodes| agrees_with_get(&mut nodes, "docs", [].into()).await;
        assert_eq!(self.run(check), Ok(documents));
    }

    pub fn count(&self, counter: Counter) -> u64 {
        self.cluster.reached()[counter.name()]
    }

    pub fn shelf(&self, node: usize) -> SimShelf {
        self.cluster.disk(node).shelf()
    }

    pub fn restart(&mut self) {
        self.cluster.end(0, Ending::Kill);
        self.cluster.start(0);
    }
}
