//! Finds how many cores and how much memory a node may use, unless its flags say so.

use anyhow::{Context, Result};
use pawl_cluster::limits::MIN_MEMORY_BYTES;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// The cores that this process may use, within its CPU affinity and its cgroup's quota.
#[expect(clippy::disallowed_methods, reason = "a simulated node gets its cores from its seed")]
pub fn default_threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The memory for each of `nodes` that share this process's machine and cgroup.
pub fn default_memory_bytes(nodes: usize) -> Result<usize> {
    let mut system = System::new().context("cannot find the size of the memory; set --memory")?;
    system.refresh_memory();
    let pid = sysinfo::Pid::from_u32(std::process::id());
    let only_self = ProcessesToUpdate::Some(&[pid]);
    system.refresh_processes_specifics(only_self, false, ProcessRefreshKind::nothing());
    let cgroup = system.process(pid).and_then(|it| it.cgroup_limits()).map(|it| it.total_memory);
    Ok(memory_for(nodes, system.total_memory(), cgroup))
}

/// The rest is left to the operating system's cache of files, which a cgroup is charged for too.
fn memory_for(nodes: usize, machine_bytes: u64, cgroup_bytes: Option<u64>) -> usize {
    let bytes = cgroup_bytes.into_iter().map(|it| it / 4 * 3).fold(machine_bytes / 2, Ord::min);
    (usize::try_from(bytes).unwrap_or(usize::MAX) / nodes).max(MIN_MEMORY_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_memory_is_half_the_machine_or_most_of_the_cgroup() {
        let mib = |nodes, machine: u64, cgroup: Option<u64>| {
            memory_for(nodes, machine << 20, cgroup.map(|it| it << 20)) >> 20
        };
        assert_eq!(mib(1, 8192, None), 4096);
        assert_eq!(mib(1, 8192, Some(8192)), 4096);
        assert_eq!(mib(1, 8192, Some(1024)), 768);
        assert_eq!(mib(2, 8192, None), 2048);
        assert_eq!(mib(3, 1024, None), 256);
        assert!(default_memory_bytes(1).unwrap() >= MIN_MEMORY_BYTES);
    }
}
