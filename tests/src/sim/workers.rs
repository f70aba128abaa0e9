//! A node's threads, as tasks that are delayed whenever they wake.

use std::cell::Cell;
use std::io;
use std::pin::pin;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, poll_fn};
use pawl_cluster::host::Workers;
use rand::RngExt;
use tokio::time::sleep;

use super::cluster::World;
use super::disk::SimDisk;

thread_local! {
    static IS_IN_MACHINE: Cell<bool> = const { Cell::new(false) };
}

/// Whether the caller is a state machine, which must not wait for the disk.
pub(super) fn is_in_machine() -> bool {
    IS_IN_MACHINE.get()
}

#[derive(Clone)]
pub(super) struct SimWorkers {
    pub world: World,
    pub node: usize,
    pub disk: SimDisk,
}

impl SimWorkers {
    pub async fn run_control_machine<T>(&self, task: impl Future<Output = T>) -> T {
        with_wake_delay(as_machine(task), || self.await_resume(None)).await
    }

    /// Waits while the node is paused, or while the data machine of this name is stuck.
    async fn await_resume(&self, machine: Option<&str>) {
        loop {
            let until = {
                let node = &self.world.lock().nodes[self.node];
                let stuck =
                    node.stuck_machine.as_ref().filter(|(name, _)| Some(&**name) == machine);
                stuck.map_or(node.paused_until, |(_, until)| node.paused_until.max(*until))
            };
            match until.saturating_sub(turmoil::sim_elapsed().unwrap_or_default()) {
                Duration::ZERO => return,
                remaining => sleep(remaining.min(Duration::from_millis(200))).await,
            }
        }
    }
}

impl Workers for SimWorkers {
    fn spawn(&self, name: &str, task: BoxFuture<'static, ()>) -> io::Result<()> {
        let (disk, name) = (self.disk.clone(), name.to_owned());
        tokio::spawn(async move {
            with_wake_delay(task, || disk.wait(|it| it.worker_speed(&name))).await;
        });
        Ok(())
    }

    /// A data machine sometimes wakes a few milliseconds late, so that the machines of a node
    /// overtake each other.
    fn spawn_machine(&self, name: &str, task: BoxFuture<'static, ()>) -> io::Result<()> {
        let (workers, name) = (self.clone(), name.to_owned());
        tokio::spawn(async move {
            let delay = || async {
                let late_ms = workers.world.lock().rng.random_range(0..100_u64).saturating_sub(90);
                if late_ms > 0 {
                    sleep(Duration::from_millis(late_ms)).await;
                }
                workers.await_resume(Some(&name)).await;
            };
            with_wake_delay(as_machine(task), delay).await;
        });
        Ok(())
    }

    fn compute(&self, work: Box<dyn FnOnce() + Send>) {
        tokio::spawn(sleep(self.disk.latency()).map(|()| work()));
    }

    fn cores(&self) -> usize {
        1
    }
}

/// Runs `task`, but awaits `delay()` each time that it is woken, before polling it again.
async fn with_wake_delay<T, D: Future<Output = ()>>(
    task: impl Future<Output = T>,
    delay: impl Fn() -> D,
) -> T {
    let mut task = pin!(task);
    loop {
        if let std::task::Poll::Ready(result) = futures::poll!(&mut task) {
            return result;
        }
        futures::pending!();
        delay().await;
    }
}

async fn as_machine<T>(task: impl Future<Output = T>) -> T {
    struct Guard;
    impl Drop for Guard {
        fn drop(&mut self) {
            IS_IN_MACHINE.set(false);
        }
    }

    let mut task = pin!(task);
    poll_fn(|context| {
        let _guard = Guard;
        IS_IN_MACHINE.set(true);
        task.as_mut().poll(context)
    })
    .await
}
