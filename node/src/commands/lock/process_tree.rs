//! Tracks the processes that a command starts. This relies on Linux features; on other systems,
//! only the command itself is stopped.

pub use system::*;

#[cfg(target_os = "linux")]
mod system {
    use std::collections::BTreeSet;
    use std::io;
    use std::path::PathBuf;

    use rustix::process::{
        Pid, Signal, getpid, set_child_subreaper, set_parent_process_death_signal,
    };

    /// Returns a path to this program that works even if the binary was replaced during the wait
    /// for the lock.
    pub fn own_program() -> io::Result<PathBuf> {
        Ok("/proc/self/exe".into())
    }

    /// Makes this process a subreaper, so that a process whose parent exits remains among the
    /// [`descendants`].
    pub fn adopt_orphans() -> io::Result<()> {
        Ok(set_child_subreaper(Some(getpid()))?)
    }

    pub fn die_with_parent() -> io::Result<()> {
        Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
    }

    /// Returns all descendants of this process, with parents before their children.
    pub fn descendants() -> Vec<Pid> {
        let link = |entry: std::fs::DirEntry| {
            let child: i32 = entry.file_name().to_str()?.parse().ok()?;
            let stat = std::fs::read(entry.path().join("stat")).ok()?;
            // The parent's pid is the second field after the process name. The name is in
            // parentheses and may contain any bytes, so look for the last `)`.
            let fields = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
            Some((fields.split_whitespace().nth(1)?.parse().ok()?, child))
        };
        let processes = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let mut links: BTreeSet<(i32, i32)> = processes.filter_map(link).collect();

        // Search the (parent, child) links breadth first.
        let mut pids = vec![getpid().as_raw_pid()];
        let mut next = 0;
        while let Some(&parent) = pids.get(next) {
            let children = links.extract_if((parent, 0)..=(parent, i32::MAX), |_| true);
            pids.extend(children.map(|(_, child)| child));
            next += 1;
        }
        pids.into_iter().skip(1).filter_map(Pid::from_raw).collect()
    }

    /// Whether this process was started with the signal ignored, as by `nohup`.
    pub fn ignores(signal: Signal) -> bool {
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
        let mask = mask.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok());
        mask.is_some_and(|mask| mask >> (signal.as_raw() - 1) & 1 == 1)
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub use std::env::current_exe as own_program;
    use std::io;

    use rustix::process::{Pid, Signal};

    pub fn adopt_orphans() -> io::Result<()> {
        Ok(())
    }

    pub fn die_with_parent() -> io::Result<()> {
        Ok(())
    }

    pub fn descendants() -> Vec<Pid> {
        Vec::new()
    }

    pub fn ignores(_: Signal) -> bool {
        false
    }
}
