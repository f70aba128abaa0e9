//! Keeps long computations from blocking the async runtime, which also serves other clients and the
//! cluster's heartbeats.
//!
//! Costs are estimated in one unit: the number of bytes of JSON that would take as long to parse.
//! [`WorkerPool`] moves one large computation to another thread. [`YieldBudget`] makes a long
//! series of small computations yield regularly.

use std::sync::Arc;

use pawl_cluster::host;
use tokio::sync::Semaphore;

/// Parsing this much takes well under a millisecond, which is not worth a switch of threads.
const MAX_INLINE_BYTES: usize = 32 << 10;
/// Handling one item of a bulk or mget takes about as long as parsing this much.
const ITEM_COST_BYTES: usize = 256;

/// Makes a loop yield to the runtime after a fixed amount of work.
#[derive(Default)]
pub(crate) struct YieldBudget {
    bytes: usize,
}

impl YieldBudget {
    /// Accounts for one item with `bytes` of text, and yields if the budget is used up.
    pub async fn charge(&mut self, bytes: usize) {
        self.bytes += ITEM_COST_BYTES + bytes;
        if self.bytes > 2 * MAX_INLINE_BYTES {
            self.bytes = 0;
            tokio::task::yield_now().await;
        }
    }
}

/// Runs at most one computation per core at a time, which also bounds their memory.
pub(crate) struct WorkerPool {
    threads: Arc<dyn host::Workers>,
    cores: Arc<Semaphore>,
}

impl WorkerPool {
    pub fn new(threads: Arc<dyn host::Workers>) -> Self {
        Self { cores: Semaphore::new(threads.cores()).into(), threads }
    }

    /// Runs `work`, which costs about as much as parsing `bytes` of JSON. Cheap work runs inline.
    pub async fn run<T: Send + 'static>(
        &self,
        bytes: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        if bytes <= MAX_INLINE_BYTES { work() } else { Box::pin(self.run_on_thread(work)).await }
    }

    async fn run_on_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let permit =
            self.cores.clone().acquire_owned().await.expect("the semaphore is never closed");
        // The permit moves into the closure, so it is held even if this future is dropped.
        self.threads.run(move || (work(), permit).0).await
    }
}
