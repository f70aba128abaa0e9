//! Has the allocator return freed memory to the operating system when a node nears its budget.
//!
//! By default, mimalloc keeps freed pages for some seconds. Under bulks that doubles the resident
//! size of a small node. But returning every page at once costs a seventh of the throughput, so a
//! node does that only while it is close to its budget.

use std::time::Duration;
use std::{io, thread};

use mimalloc::sys::mi_option_purge_delay;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

/// The next check comes before a node that grows at this rate could cross the threshold.
const MAX_GROWTH_BYTES_PER_MS: usize = 1 << 20;
const MIN_INTERVAL: Duration = Duration::from_millis(20);
const MAX_INTERVAL: Duration = Duration::from_secs(1);

/// Starts the thread that watches the resident size.
pub fn watch_memory(budget_bytes: usize) -> io::Result<()> {
    let threshold = budget_bytes / 3 * 2;
    let default_delay = mimalloc::option_get(mi_option_purge_delay);
    let mut system = System::new().map_err(io::Error::other)?;
    let watch = move || {
        loop {
            let headroom = threshold.saturating_sub(resident_bytes(&mut system));
            mimalloc::option_set(
                mi_option_purge_delay,
                if headroom == 0 { 0 } else { default_delay },
            );
            if headroom == 0 {
                mimalloc::collect(true);
            }
            let interval = Duration::from_millis((headroom / MAX_GROWTH_BYTES_PER_MS) as u64);
            thread::sleep(interval.clamp(MIN_INTERVAL, MAX_INTERVAL));
        }
    };
    thread::Builder::new().name("memory".into()).spawn(watch).map(drop)
}

fn resident_bytes(system: &mut System) -> usize {
    let pid = Pid::from_u32(std::process::id());
    let only_memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, only_memory);
    system.process(pid).map_or(0, |process| process.memory() as usize)
}
