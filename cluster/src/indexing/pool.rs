//! A thread pool for blocking work.

use std::io;
use std::sync::Arc;

use futures::FutureExt;
use pawl_script::{Phase, panic_guard};
use pawl_search::Error;
use tokio::sync::{Mutex, mpsc, oneshot};

use crate::host::Workers;

type Job = Box<dyn FnOnce() + Send>;

/// A fixed number of threads that share one job queue.
///
/// The queue needs no limit: each task has at most one job in it, and the number of tasks is
/// bounded. File removals are the only addition to that.
///
/// The threads exit only when the last handle is dropped, so that no further job can arrive. A
/// panic outside of [`ThreadPool::run`] stops the node.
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

    /// Queues `work` immediately. It is skipped if the returned future is dropped before it starts.
    ///
    /// A panic fails only this job. Otherwise a search or a document that crashed one node would be
    /// retried on the next, and crash them all.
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
                    Error::Unreadable(
                        "internal error in Pawl; see the node's log for details".into(),
                    )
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

    /// Queues a job whose result is not needed.
    pub fn spawn(&self, job: impl FnOnce() + Send + 'static) {
        self.0.send(Box::new(job)).ok();
    }
}
