//! Clients that increment one counter as fast as they can.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use crate::http::{HttpClient, NoResponse};
use crate::process::Cluster;

/// What the clients have seen.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    /// Increments that were acknowledged.
    pub acknowledged: u64,
    /// Requests that were sent and got an error or no response.
    pub failed: u64,
    /// The duration of the slowest acknowledged request.
    pub slowest: Duration,
}

/// A running load on the document `1` of one index.
pub struct CounterLoad {
    totals: Arc<Mutex<Totals>>,
    stop: Arc<AtomicBool>,
    clients: JoinSet<()>,
}

impl CounterLoad {
    /// Starts `clients_per_node` clients for each of `nodes`. A client whose node is down waits for
    /// the node to return.
    pub fn start(cluster: &Cluster, index: &str, nodes: &[usize], clients_per_node: usize) -> Self {
        let mut load =
            Self { totals: Arc::default(), stop: Arc::default(), clients: JoinSet::new() };
        let request =
            format!(r#"POST /{index}/_update/1 {{"script":"ctx._source.n++","upsert":{{"n":1}}}}"#);
        for &node in nodes.iter().cycle().take(clients_per_node * nodes.len()) {
            load.clients.spawn(increment_loop(
                cluster.client(node),
                request.clone(),
                load.totals.clone(),
                load.stop.clone(),
            ));
        }
        load
    }

    /// The totals so far.
    pub fn totals(&self) -> Totals {
        *self.totals.lock().expect("the totals are not poisoned")
    }

    /// Waits until `more` further increments are acknowledged.
    pub async fn wait_for(&self, more: u64) {
        let start = Instant::now();
        let target = self.totals().acknowledged + more;
        while self.totals().acknowledged < target {
            assert!(start.elapsed() < crate::process::TEST_TIMEOUT, "writes have stalled");
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    /// Stops the clients, waits for their requests in flight, and returns the totals.
    pub async fn finish(mut self) -> Totals {
        self.stop.store(true, Ordering::Relaxed);
        std::mem::take(&mut self.clients).join_all().await;
        self.totals()
    }
}

async fn increment_loop(
    mut http: HttpClient,
    request: String,
    totals: Arc<Mutex<Totals>>,
    stop: Arc<AtomicBool>,
) {
    while !stop.load(Ordering::Relaxed) {
        let start = Instant::now();
        let result = http.send(&request, &[]).await;
        if matches!(result, Err(NoResponse::NotSent(_))) {
            tokio::time::sleep(Duration::from_millis(20)).await;
            continue;
        }
        let mut totals = totals.lock().expect("the totals are not poisoned");
        match result {
            Ok(response) if response.status < 300 => {
                totals.acknowledged += 1;
                totals.slowest = totals.slowest.max(start.elapsed());
            }
            _ => totals.failed += 1,
        }
    }
}
