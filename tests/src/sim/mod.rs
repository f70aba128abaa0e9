//! The simulator: the shipped node, HTTP included, on turmoil's network and a simulated disk.
//!
//! One seed picks a [`SimPlan`]: the cluster, the workload, the timing and how often each fault
//! strikes. [`run`] has a safety phase, in which the nemesis does its worst, and then a healed
//! phase, in which the cluster must turn green, serve every document and end with equal copies.
//! Some runs then restore a backup into a second cluster, under the same faults. The same seed gives the same run.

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

pub use cluster::{KillType, SimCluster, now};
pub use plan::{BackupMode, SimPlan, Workload};
pub use run::{SimReport, run};
pub use seeds::run_seeds;
