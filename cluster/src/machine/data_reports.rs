//! The control machine's view of the data machines, from which it fills the node's heartbeats.

use pawl_proto::{CopyFault, CopyId};

use crate::env::MachineHealth;
use crate::limits::MAX_FAULTS_PER_HEARTBEAT;
use crate::storage::MachineId;
use crate::timing::{DISK_RECOVERY_PERIOD, MACHINE_STALL_TIMEOUT, Ticks};

#[derive(Debug)]
struct Report {
    health: MachineHealth,
    received_at: Ticks,
    durable_index: u64,
}

#[derive(Debug)]
pub(super) struct DataReports {
    reports: Vec<Report>,
    /// When a machine was last found to be silent, while that still counts as a stall.
    silent_at: Option<Ticks>,
}

impl DataReports {
    /// Starts from the health of each data machine, in order.
    pub fn new(health: Vec<MachineHealth>) -> Self {
        let report = |health| Report { health, received_at: Ticks(0), durable_index: 0 };
        Self { reports: health.into_iter().map(report).collect(), silent_at: None }
    }

    pub fn on_health(&mut self, machine: MachineId, health: MachineHealth, now: Ticks) {
        let report = self.report_mut(machine);
        report.health = health;
        report.received_at = now;
    }

    pub fn on_applied(&mut self, machine: MachineId, durable_index: u64) {
        self.report_mut(machine).durable_index = durable_index;
    }

    /// Checks for a silent machine. A stall lasts a while longer than the silence, so that a
    /// machine near the limit does not make the node's roles flap.
    pub fn tick(&mut self, now: Ticks) {
        self.silent_at = match self.longest_silence(now) >= MACHINE_STALL_TIMEOUT {
            true => Some(now),
            false => self.silent_at.filter(|at| now - *at < DISK_RECOVERY_PERIOD),
        };
    }

    pub fn longest_silence(&self, now: Ticks) -> Ticks {
        self.reports.iter().map(|report| now - report.received_at).max().unwrap_or_default()
    }

    pub fn has_stalled_machine(&self) -> bool {
        self.silent_at.is_some()
    }

    pub fn is_disk_stalled(&self) -> bool {
        self.reports.iter().any(|report| report.health.is_disk_stalled)
    }

    /// The Raft index up to which every data machine has durably acted on the catalog.
    pub fn durable_index(&self) -> u64 {
        self.reports.iter().map(|report| report.durable_index).min().unwrap_or_default()
    }

    pub fn table_writes(&self) -> u64 {
        self.reports.iter().map(|report| report.health.table_writes).sum()
    }

    /// The faults of the node's copies, the most severe first.
    pub fn faults(&self) -> Vec<CopyFault> {
        let faults = self.reports.iter().flat_map(|report| &report.health.faults);
        let mut faults: Vec<CopyFault> = faults.copied().collect();
        faults.sort_by_key(|fault| std::cmp::Reverse(fault.kind));
        faults.truncate(MAX_FAULTS_PER_HEARTBEAT);
        faults
    }

    /// The copies whose search index is behind.
    pub fn lagging_indices(&self) -> Vec<CopyId> {
        let lagging = self.reports.iter().flat_map(|report| &report.health.lagging_indices);
        lagging.copied().take(MAX_FAULTS_PER_HEARTBEAT).collect()
    }

    fn report_mut(&mut self, machine: MachineId) -> &mut Report {
        &mut self.reports[machine.0 as usize - 1]
    }
}
