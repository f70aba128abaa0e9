//! Asks the operating system about this process and its machine, for the node's statistics.
#![expect(clippy::disallowed_methods, reason = "a simulated node has no process to measure")]

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use pawl_proto::{DiskUsage, ProcessUsage, ResourceUsage};
use rustix::process::{Resource, getrlimit};

/// Linux reports processor time to programs in ticks of this length.
const TICK_MS: u64 = 10;
/// Over a shorter time, a single tick would dominate the share of the processors.
const MIN_CPU_INTERVAL: Duration = Duration::from_secs(1);

pub struct ProcessProbe {
    data: PathBuf,
    started: Instant,
    last_cpu: Mutex<CpuReading>,
}

struct CpuReading {
    at: Instant,
    cpu_ms: u64,
    percent: Option<u32>,
}

impl ProcessProbe {
    pub fn new(data: &Path) -> Self {
        let started = Instant::now();
        let first = CpuReading { at: started, cpu_ms: cpu_ms().unwrap_or(0), percent: None };
        Self { data: data.into(), started, last_cpu: first.into() }
    }

    pub fn read(&self) -> ProcessUsage {
        let system = rustix::system::uname();
        let processors = std::thread::available_parallelism().map_or(1, |it| it.get() as u32);
        ProcessUsage {
            pid: std::process::id(),
            uptime_ms: self.started.elapsed().as_millis() as u64,
            processors,
            os_name: system.sysname().to_string_lossy().into(),
            os_version: system.release().to_string_lossy().into(),
            architecture: std::env::consts::ARCH.into(),
            max_open_files: getrlimit(Resource::Nofile).current,
            disk: rustix::fs::statvfs(&self.data).ok().map(|disk| DiskUsage {
                path: self.data.to_string_lossy().into(),
                total_bytes: disk.f_blocks.saturating_mul(disk.f_frsize),
                free_bytes: disk.f_bfree.saturating_mul(disk.f_frsize),
                available_bytes: disk.f_bavail.saturating_mul(disk.f_frsize),
            }),
            resources: self.resources(processors),
        }
    }

    /// Returns `None` on a system without Linux's `/proc`.
    fn resources(&self, processors: u32) -> Option<ResourceUsage> {
        let status = fs::read_to_string("/proc/self/status").ok()?;
        let memory = fs::read_to_string("/proc/meminfo").ok()?;
        let cpu_ms = cpu_ms()?;
        Some(ResourceUsage {
            cpu_ms,
            cpu_percent: self.cpu_percent(cpu_ms, processors),
            threads: field(&status, "Threads:")?,
            open_files: fs::read_dir("/proc/self/fd").ok()?.count() as u64,
            resident_bytes: field(&status, "VmRSS:")? << 10,
            virtual_bytes: field(&status, "VmSize:")? << 10,
            total_memory_bytes: field(&memory, "MemTotal:")? << 10,
            free_memory_bytes: field(&memory, "MemAvailable:")? << 10,
        })
    }

    fn cpu_percent(&self, cpu_ms: u64, processors: u32) -> u32 {
        let mut last = self.last_cpu.lock().unwrap_or_else(PoisonError::into_inner);
        let elapsed = last.at.elapsed();
        if let Some(percent) = last.percent.filter(|_| elapsed < MIN_CPU_INTERVAL) {
            return percent;
        }
        let available_ms = (elapsed.as_millis() as u64 * u64::from(processors)).max(1);
        let percent = (100 * cpu_ms.saturating_sub(last.cpu_ms) / available_ms).min(100) as u32;
        *last = CpuReading { at: Instant::now(), cpu_ms, percent: Some(percent) };
        percent
    }
}

/// The processor time that this process has used, in user and kernel mode.
fn cpu_ms() -> Option<u64> {
    let stat = fs::read_to_string("/proc/self/stat").ok()?;
    // The program's name may contain spaces, so count the fields from the parenthesis after it.
    let ticks = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    Some(TICK_MS * ticks.map(|it| it.parse::<u64>().ok()).sum::<Option<u64>>()?)
}

/// Returns the number on the line that begins with `name`.
fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}
