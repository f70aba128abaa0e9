//! The parameters of a run, all derived from its seed.

use std::time::Duration;

use pawl_cluster::limits::Sizes;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::nemesis::Fault;
use crate::Rng;
use crate::workload::expiry::ClockAccuracy;
use crate::workload::{ClientOptions, Role};

/// The workload that the clients run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Workload {
    /// Every operation on documents, with faults aimed at primaries.
    Documents,
    /// Leases and fences, with faults aimed at the Raft leader too.
    Locks,
    /// Transactions beside other operations, with faults aimed at the sequencer too.
    Transactions,
    /// All of those, while indices are split and remapped, documents expire, and readers follow the
    /// change feeds.
    Changes,
}

impl Workload {
    /// Whether the clients run transactions.
    pub fn has_transactions(self) -> bool {
        matches!(self, Self::Transactions | Self::Changes)
    }
}

/// Whether a run takes and restores backups. Most runs do not do both, which keeps seeds cheap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BackupMode {
    /// No backups are taken.
    None,
    /// An extra client takes backups repeatedly.
    Take,
    /// As `Take`, and the last backup is also restored into a new cluster.
    TakeAndRestore,
}

/// The parameters of one run. Latencies are upper bounds, below which each delay is random.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the field names are self-explanatory")]
pub struct SimPlan {
    pub workload: Workload,
    pub seed: u64,
    pub nodes: usize,
    /// The number of extra machines that may join the cluster.
    pub spares: usize,
    pub shards: u32,
    pub replicas: u32,
    /// Each start of a node draws its number of data machines, up to this.
    pub max_data_machines: u32,
    pub sizes: Sizes,
    pub rebuild_delay_ms: u64,
    /// How much simulated time passes in one step.
    pub step_ms: u64,
    pub network_latency_ms: u64,
    pub disk_latency_ms: u64,
    /// The fraction by which a node's clock may run fast or slow.
    pub clock_drift: f64,
    /// If present, only this node's wall clock is ever wrong. Otherwise all are skewed, and may
    /// jump.
    pub wrong_clock: Option<usize>,
    pub clients: Vec<Role>,
    pub client_options: ClientOptions,
    /// Whether an extra client updates and deletes by query.
    pub writes_by_query: bool,
    pub backups: BackupMode,
    pub safety_phase_ms: u64,
    pub max_fault_interval_ms: u64,
    pub max_fault_duration_ms: u64,
    pub loss_rate: f64,
    pub duplication_rate: f64,
    /// The faults that the nemesis draws from, each repeated in proportion to its weight.
    ///
    /// Each run omits some kinds of fault, as in swarm testing. With every kind enabled, one fault
    /// would keep disrupting the states that another needs in order to expose a bug.
    pub(super) faults: Vec<Fault>,
}

impl SimPlan {
    /// Derives the plan from `seed`.
    pub fn new(workload: Workload, seed: u64) -> Self {
        fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
            *choices.choose(rng).expect("there are choices")
        }

        let rng = &mut Rng::seed_from_u64(seed);
        let mut faults = vec![Fault::Crash];
        for &(fault, weight) in Fault::WEIGHTS {
            faults.extend(std::iter::repeat_n(fault, weight * pick(rng, &[0, 0, 1, 1, 3])));
        }

        Self {
            workload,
            seed,
            nodes: pick(rng, &[3, 3, 5]),
            spares: if faults.contains(&Fault::Join) { 2 } else { 0 },
            shards: pick(
                rng,
                if workload == Workload::Transactions { &[1, 2, 3, 4] } else { &[1, 1, 2, 3] },
            ),
            replicas: pick(rng, &[2, 2, 2, 2, 1]),
            sizes: Sizes {
                journal_segment_bytes: pick(rng, &[4000, 30_000, 1 << 20]),
                journal_padding_bytes: pick(rng, &[0, 8000]),
                memtable_bytes: pick(rng, &[3000, 1 << 20]),
                table_file_bytes: pick(rng, &[1500, 1 << 20]),
                table_block_bytes: pick(rng, &[100, 4096]),
                table_cache_bytes: pick(rng, &[0, 5000, 1 << 20]),
                retained_bytes: pick(rng, &[0, 3000, 1 << 20]),
                raft_retained_bytes: pick(rng, &[0, 5000, 1 << 20]),
                apply_batch_bytes: pick(rng, &[500, 2000, 1 << 20]),
                entry_batch_bytes: pick(rng, &[1, 600, 1 << 20]),
                search_segment_source_bytes: [100, 1000, 1 << 20][seed as usize % 3],
                search_backlog_bytes: [0, 600, 1 << 20, 1 << 20][seed as usize % 4],
                search_buffered_bytes: [0, 1000, 1 << 20][seed as usize / 3 % 3],
                min_search_file_bytes: [0, 0, 3000, 0, 6000][seed as usize % 5],
                search_unwritten_bytes: [0, 1 << 20][seed as usize / 7 % 2],
                buffered_segment_bytes: [0, 6000, 1 << 20][seed as usize / 23 % 3],
                scrub_pause: Duration::from_millis([500, 3000, 20_000][seed as usize / 5 % 3]),
                pinned_bytes: [1, 1 << 20, 1 << 20][seed as usize / 11 % 3],
                search_chunk_bytes: [400, 2000, 1 << 20][seed as usize / 13 % 3],
                merged_segment_bytes: [30_000, 1 << 20][seed as usize / 17 % 2],
                index_lag_bytes: [1500, 1 << 20, 1 << 20][seed as usize / 19 % 3],
                ..Sizes::default()
            },
            rebuild_delay_ms: pick(rng, &[500, 2000, 60_000]),
            step_ms: 5,
            // A transaction takes several round trips, so a slow network would leave time for few.
            network_latency_ms: match workload {
                Workload::Transactions | Workload::Changes => pick(rng, &[10, 10, 20, 50, 150]),
                _ => pick(rng, &[20, 50, 150]),
            },
            disk_latency_ms: pick(rng, &[1, 8, 25]),
            // A clock that is off by a fifth is as wrong as one that jumps, and only one may be
            // wrong.
            clock_drift: pick(
                rng,
                if workload == Workload::Changes { &[0.0, 0.0, 0.001] } else { &[0.0, 0.01, 0.2] },
            ),
            wrong_clock: (workload == Workload::Changes).then_some(seed as usize % 3),
            clients: match (workload, rng.random_range(3..=8_usize)) {
                (Workload::Documents, count) => vec![Role::Writer; count],
                (Workload::Locks, count) => {
                    [vec![Role::Locker; count + 2], vec![Role::Watcher]].concat()
                }
                (Workload::Changes, count) => {
                    let others =
                        [Role::Writer, Role::Writer, Role::Bystander, Role::Locker, Role::Locker];
                    [&vec![Role::Transactor; count / 2][..], &others].concat()
                }
                (Workload::Transactions, count) => {
                    let others = [Role::Writer, Role::Bystander, Role::Bystander, Role::Bystander];
                    [&vec![Role::Transactor; count][..], &others].concat()
                }
            },
            client_options: ClientOptions {
                max_think_ms: pick(rng, &[10, 50]),
                timeout_ms: pick(rng, &[300, 1500, 4000]),
                lock_document_ratio: pick(rng, &[0.05, 0.25, 0.6]),
                node_switch_probability: pick(rng, &[0.05, 0.5]),
            },
            safety_phase_ms: if workload == Workload::Locks { 30_000 } else { 10_000 },
            max_fault_interval_ms: pick(rng, &[600, 1500, 3000]),
            max_fault_duration_ms: pick(rng, &[400, 2500, 5000]),
            loss_rate: pick(rng, &[0.0, 0.0, 0.003, 0.02]),
            duplication_rate: pick(rng, &[0.0, 0.02, 0.2]),
            writes_by_query: matches!(workload, Workload::Documents | Workload::Changes)
                && rng.random_ratio(1, 3),
            backups: match (workload, rng.random_range(0..8)) {
                (Workload::Locks, _) | (_, 4..) => BackupMode::None,
                (_, 0) => BackupMode::TakeAndRestore,
                _ => BackupMode::Take,
            },
            max_data_machines: pick(rng, &[1, 2, 4]),
            faults,
        }
    }

    /// What the clients of [`Workload::Changes`] may assume about the nodes' clocks.
    pub(super) fn clock_accuracy(&self) -> ClockAccuracy {
        ClockAccuracy {
            now_ms: || turmoil::since_epoch().unwrap_or_default().as_millis() as u64,
            error_ms: self.network_latency_ms + self.step_ms + 50,
            has_wrong_clock: self.faults.contains(&Fault::BumpClock),
        }
    }
}
