//! A simulated cluster that a test drives step by step.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use pawl_cluster::counters::Counter;
use pawl_cluster::limits::Sizes;
use pawl_tests::Rng;
use pawl_tests::http::{HttpResponse, NodeClients};
use pawl_tests::sim::blob_store::SimBlobStore;
use pawl_tests::sim::{KillType, SimCluster, SimPlan, Workload};
use pawl_tests::workload::search::agrees_with_get;
use rand::SeedableRng;
use rand::distr::{Alphanumeric, SampleString};
use serde_json::json;

const TIMEOUT: Duration = Duration::from_secs(120);
/// This many documents make a search segment that is large enough to be written to a file.
pub const SEGMENT_DOCUMENTS: usize = 50;

/// A cluster with the index `docs`, which has one shard and a copy on every node.
pub struct Scenario {
    pub cluster: SimCluster,
    steps: usize,
}

impl Scenario {
    pub fn new(nodes: usize, sizes: Sizes) -> Self {
        let mut plan = SimPlan::new(Workload::Documents, 0);
        (plan.nodes, plan.spares, plan.clock_drift, plan.sizes) = (nodes, 0, 0.0, sizes);
        (plan.network_latency_ms, plan.disk_latency_ms, plan.max_data_machines) = (5, 1, 1);
        let mut scenario = Self { cluster: SimCluster::new(&plan), steps: 0 };
        let index = json!({
            "settings": { "number_of_shards": 1, "number_of_replicas": nodes - 1 },
            "mappings": { "properties": { "pad": { "type": "keyword", "ignore_above": 1 } } },
        });
        scenario.retry_until_ok(format!("PUT /docs {index}"));
        scenario
    }

    /// Runs the simulation until `work` finishes, and returns its result.
    pub fn run<T: 'static>(&mut self, work: impl AsyncFnOnce(NodeClients) -> T + 'static) -> T {
        let nodes = self.cluster.client_factory(TIMEOUT)();
        let result = Rc::new(RefCell::new(None));
        let slot = result.clone();
        self.steps += 1;
        let work = async move { drop(slot.replace(Some(work(nodes).await))) };
        self.cluster.run_client(&format!("step{}", self.steps), TIMEOUT, work).unwrap();
        result.take().unwrap()
    }

    pub fn request(&mut self, request: &'static str) -> HttpResponse {
        self.run(async |mut nodes| nodes.0[0].request(request).await)
    }

    pub fn retry_until_ok(&mut self, request: String) -> HttpResponse {
        self.run(async move |mut nodes| nodes.retry_until(&request, |it| it.status == 200).await)
    }

    pub fn wait(&mut self, seconds: u64) {
        self.run(async move |_| tokio::time::sleep(Duration::from_secs(seconds)).await);
    }

    pub fn bulk(&mut self, lines: String) {
        assert_eq!(self.retry_until_ok(format!("POST /docs/_bulk {lines}")).json["errors"], false);
    }

    /// The content of a document: 1,000 incompressible bytes.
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
        for segment in 0..3 {
            self.write(segment * SEGMENT_DOCUMENTS..(segment + 1) * SEGMENT_DOCUMENTS);
            self.wait(7);
        }
    }

    /// Asserts that search finds this many documents, and agrees with get on each.
    pub fn assert_finds(&mut self, documents: usize) {
        let check = async |mut nodes| agrees_with_get(&mut nodes, "docs", [].into()).await;
        assert_eq!(self.run(check), Ok(documents));
    }

    pub fn counter(&self, counter: Counter) -> u64 {
        self.cluster.coverage()[counter.name()]
    }

    /// The node with the primary of `docs`.
    pub fn primary(&self) -> usize {
        let catalog = self.cluster.clients()[0].catalog();
        let node = catalog.index_named("docs").unwrap().shards[0].primary.node;
        catalog.members[&node].info.name[1..].parse().unwrap()
    }

    pub fn blob_store(&self, node: usize) -> SimBlobStore {
        self.cluster.disk(node).blob_store()
    }

    /// Kills node 0, and starts it again.
    pub fn restart(&mut self) {
        self.cluster.kill(0, KillType::Kill);
        self.cluster.start(0);
    }
}
