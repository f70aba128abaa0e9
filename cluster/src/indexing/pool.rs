//! Threads for work that blocks.

use std::io;
use std::sync::Arc;

use futures::FutureExt;
use pawl_script::{Phase, panic_guard};
use pawl_search::Error;
use tokio::sync::{Mutex, mpsc, oneshot};

use crate::host::Workers;

type Job = Box<dyn FnOnce() + Send>;

/// Each task has at most one job in the queue, and the tasks are bounded. The removals of files come
/// on top of that.
///
/// A thread ends only when the last handle is dropped, so that no job can come any more. A panic outside
/// of [`ThreadPool::run`] ends the node.
#[derive(Clone)]
pub(super) struct ThreadPool(mpsc::UnboundedSender<Job>);

impl ThreadPool {
    pub fn start(name: &str, threads: usize, workers: &dyn Workers) -> io::Result<Self> {
        let (sender, jobs) = mpsc::unbounded_channel::<Job>();
        let jobs = Arc::new(Mutex::new(jobs));
        for jobs in std::iter::repeat_n(jobs, threads) {
            let work = async move {
                loop {
                    let Some(job) = jobs.lock().await.recv().await else { return };
                    job();
                }
            };
            workers.spawn(name, work.boxed())?;
        }
        Ok(Self(sender))
    }

    /// Queues `work` at once. It is left undone if the result is dropped before its turn.
    ///
    /// A panic fails only that work. Or else a search or a document that ended one node would be
    /// taken to the next, and end them all.
    pub fn run<T: Send + 'static, F>(
        &self,
        work: F,
    ) -> impl Future<Output = Result<T, Error>> + use<T, F>
    where
        F: FnOnce() -> Result<T, Error> + Send + 'static,
    {
        let (sender, result) = oneshot::channel();
        let job = move || {
            if !sender.is_closed() {
                let panic_error = |_| {
                    Error::Unreadable("Pawl has met a bug, which the node's log describes".into())
                };
                sender
                    .send(
                        panic_guard::catch_panic(Phase::Run, || Ok(work()))
                            .unwrap_or_else(|it| Err(panic_error(it))),
                    )
                    .ok();
            }
        };
        self.spawn(job);
        result.map(|result| result.unwrap_or(Err(Error::Cancelled)))
    }

    /// Queues work that nobody waits for.
    pub fn spawn(&self, job: impl FnOnce() + Send + 'static) {
        self.0.send(Box::new(job)).ok();
    }
}
