//! Keeps long computations off the thread that serves everyone.

use std::sync::Arc;

use pawl_cluster::host;
use tokio::sync::Semaphore;

/// Work on this much text takes well under a millisecond, and is not worth a change of thread.
const MAX_INLINE_BYTES: usize = 32 << 10;
/// Handling one item of a bulk or mget takes about as long as parsing this much.
const ITEM_COST_BYTES: usize = 256;

/// Breaks a long run of small computations up, so that heartbeats and other clients get a turn.
#[derive(Default)]
pub(crate) struct YieldBudget {
    bytes: usize,
}

impl YieldBudget {
    /// Counts an item with this much text.
    pub async fn charge(&mut self, bytes: usize) {
        self.bytes += ITEM_COST_BYTES + bytes;
        if self.bytes > 2 * MAX_INLINE_BYTES {
            self.bytes = 0;
            tokio::task::yield_now().await;
        }
    }
}

/// No more computations run at once than there are cores, which also bounds their memory.
pub(crate) struct WorkerPool {
    threads: Arc<dyn host::Workers>,
    cores: Arc<Semaphore>,
}

impl WorkerPool {
    pub fn new(threads: Arc<dyn host::Workers>) -> Self {
        Self { cores: Semaphore::new(threads.cores()).into(), threads }
    }

    /// Does `work`, which costs about as much as parsing `bytes`.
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
        let permit = self.cores.clone().acquire_owned().await.expect("the semaphore stays open");
        self.threads.run(move || (work(), permit).0).await
    }
}
