//! Tests of the journal and the table alone on the simulated disk, with a fault at each point in
//! turn.

mod disk;
mod journal;
mod table;

use futures::FutureExt;

/// Runs a future that must complete at once, as it does on a disk without latency.
fn poll_once<T>(work: impl Future<Output = T>) -> T {
    work.now_or_never().unwrap()
}
