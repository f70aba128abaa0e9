//! The journal and the table alone, on the simulated disk, with a fault at every place in turn.

mod disk;
mod journal;
mod table;

use futures::FutureExt;

/// A disk without latency never makes anything wait.
fn poll_once<T>(work: impl Future<Output = T>) -> T {
    work.now_or_never().unwrap()
}
