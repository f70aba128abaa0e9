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
    /// Requests that were sent and got an error, or no answer.
    pub failed: u64,
    /// The longest that an acknowledged request took.
    pub slowest: Duration,
}

/// A running load on the document `1` of one index.
pub struct CounterLoad {
    totals: Arc<Mutex<Totals>>,
    stop: Arc<AtomicBool>,
    clients: JoinSet<()>,
}

impl CounterLoad {
    /// Starts `clients_per_node` clients on each of `nodes`. One whose node is down waits for it.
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
        *self.totals.lock().expect("no client panics")
    }

    /// Waits until `more` further increments are acknowledged.
    pub async fn wait_for(&self, more: u64) {
        let (start, target) = (Instant::now(), self.totals().acknowledged + more);
        while self.totals().acknowledged < target {
            assert!(start.elapsed() < crate::process::TEST_TIMEOUT, "writes go on");
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    /// Lets the open requests finish.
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
        let mut totals = totals.lock().expect("no client panics");
        match result {
            Ok(response) if response.status < 300 => {
                totals.acknowledged += 1;
                totals.slowest = totals.slowest.max(start.elapsed());
            }
            _ => totals.failed += 1,
        }
    }
}
