//! The deterministic simulator: a whole cluster, its clients and its faults, on one thread.
//!
//! The hard bugs of a replicated store need a rare ordering of messages, syncs and crashes. Real
//! clusters seldom produce that ordering, and never twice. So, like FoundationDB's simulator and
//! TigerBeetle's VOPR, this one runs the production code in a simulated world in which a seed makes
//! every choice. Time is simulated too, so waiting costs nothing, and a seed that fails once fails
//! the same way again with logging turned on.
//!
//! # What is simulated
//!
//! A node gets its network, files, clock, threads and random seed only from its
//! [`Host`](pawl_cluster::Host). The simulator supplies each of them. Everything else is production
//! code, including the HTTP server, the transport, the journal and the table.
//!
//! - The **network** is turmoil's TCP, with random latency and network partitions. On top of it,
//!   frames between nodes are lost, delayed and duplicated.
//! - The [**disk**](disk) tracks which writes have been synced, so that a power cut can lose or
//!   tear the others. It can also fill up, hang, fail a sync, corrupt data or go back in time.
//! - Each node's **clock** runs at its own rate, and its wall time can jump.
//! - **Worker threads** become tasks, which are delayed by a random time whenever they wake. That
//!   gives every read of the disk a latency. A state machine that reads the disk itself fails the
//!   run.
//!
//! # One run
//!
//! A seed selects a [`SimPlan`]: the size of the cluster, the workload, the latencies, the storage
//! sizes and the frequency of each fault. Buffers and files are often tiny, so that a run of a few
//! seconds reaches checkpoints, merges and rebuilds. [`run()`] then has these phases:
//!
//! 1. **Setup.** The nodes bootstrap a cluster, and a client creates the indices.
//! 2. **Safety.** The clients of the [`workload`](crate::workload) send requests and record a
//!    history, while the nemesis injects faults. Requests may fail, but no response may be wrong.
//! 3. **Liveness.** The nemesis undoes every fault and restarts the stopped nodes. The cluster must
//!    turn green, accept writes, serve every document, and converge to identical copies.
//! 4. **Checking.** The workload's checkers verify the history.
//! 5. **Restore**, in some runs. The last backup is restored into a second cluster, under the same
//!    kinds of fault, and must come back unchanged.
//!
//! A run also fails if a node panics, or halts for a reason that no injected fault explains.
//!
//! # The fault budget
//!
//! No replicated store survives every combination of faults. The nemesis stays within what Pawl
//! guarantees to survive, so that any lost write is a bug:
//!
//! | rule | without it |
//! | --- | --- |
//! | A run has at most one data loss, and only with three copies. | A write loses its last copy. |
//! | No row is damaged on two nodes. | No intact value is left to repair it from. |
//! | Bit rot never hits both a journal file and its mirror. | It amounts to a second lost disk. |
//! | No fault is injected while a rolled-back node rejoins. | No peer can say what it forgot. |
//!
//! All the damage to rows in a run counts as its one data loss. Crashes, pauses, network
//! partitions, clock jumps and full or hung disks lose no synced data, so any number may overlap.
//!
//! # Determinism and coverage
//!
//! Every random choice comes from a generator that derives from the seed, and nothing may depend on
//! real time, on threads or on the order of a hash map. [`run_seeds`] can verify this by running
//! each seed twice. Any change to the code alters what a seed does, so turn a failing seed into a
//! directed test: [`SimCluster`] also works without the nemesis.
//!
//! A run that passes proves little unless it reached the rare paths. So each run reports how often
//! each fault occurred and the totals of the nodes' counters, and the test `simulation/seeds.rs`
//! fails if its sample of seeds misses an expected fault or path.
//!
//! # Files
//!
//! | file | contents |
//! | --- | --- |
//! | `plan.rs` | Everything that a seed decides before the run starts. |
//! | `run.rs`, `restore.rs` | The phases of one run. |
//! | `seeds.rs` | Runs many seeds in parallel, and prints their coverage. |
//! | `cluster.rs`, `node.rs` | The simulated machines, and the node that runs on each. |
//! | `network.rs`, `disk/`, `blob_store.rs` | The network, the file system and the search files. |
//! | `workers.rs` | The threads, and the state machines. |
//! | `nemesis.rs` | Chooses, injects and undoes faults. |
//! | `bit_rot.rs`, `rollback.rs` | Two faults that need care to stay within the budget. |
//! | `operator.rs` | Changes membership and replica counts through the API. |

mod bit_rot;
pub mod blob_store;
mod cluster;
pub mod disk;
mod nemesis;
mod network;
mod node;
mod operator;
mod plan;
mod restore;
mod rollback;
mod run;
mod seeds;
mod workers;

pub use cluster::{KillType, SimCluster, now};
pub use plan::{BackupMode, SimPlan, Workload};
pub use run::{SimReport, run};
pub use seeds::run_seeds;
