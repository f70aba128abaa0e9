//! Simulates a disk that acknowledges syncs without performing them, so that a power cut silently
//! rolls back its journal, its table or both.
//!
//! Pawl survives this only if the restarted node can learn from the other nodes what it has
//! forgotten. So from the power cut until the node has rejoined, all other members run and no other
//! fault is injected.

use std::collections::BTreeSet;
use std::time::Duration;

use rand::RngExt;

use super::cluster::NodeStatus;
use super::disk::{DirectoryKind, DiskImage};
use super::{KillType, SimCluster};
use crate::Rng;

/// The stages of a rollback, in order.
#[derive(Debug)]
pub(super) enum Rollback {
    /// The disk's `image` has been taken, and the power will fail at the time `at`.
    Pending { victim: usize, image: DiskImage, at: Duration },
    /// The disk has been rolled back. The victim starts once all other members are running.
    Stopped { victim: usize },
    /// The victim is running, but its catalog does not have its new incarnation yet.
    Rejoining { victim: usize },
}

impl Rollback {
    /// Whether the power has failed, or is about to.
    pub fn is_due(&self, now: Duration) -> bool {
        !matches!(self, Self::Pending { at, .. } if now < *at)
    }

    /// Advances a rollback that is due, and returns its next stage, or `None` once the victim has
    /// rejoined.
    ///
    /// `stopping` lists the machines that may be in the middle of a graceful stop. They are killed
    /// with the victim, so that none of them exits while the victim is rejoining.
    pub fn advance(
        self,
        members: &BTreeSet<usize>,
        stopping: &BTreeSet<usize>,
        cluster: &mut SimCluster,
        rng: &mut Rng,
    ) -> Option<Self> {
        let client =
            |cluster: &SimCluster, number: usize| cluster.world.lock().nodes[number].client.clone();
        match self {
            Self::Pending { victim, image, .. } => {
                let is_whole_cluster = rng.random_ratio(1, 3);
                for &number in members
                    .iter()
                    .filter(|it| is_whole_cluster || **it == victim || stopping.contains(it))
                {
                    cluster.kill(number, KillType::PowerCut);
                }

                let (kinds, fault_name): (&[DirectoryKind], _) = match rng.random_range(0..4) {
                    0 => (&[DirectoryKind::Table], "tables silently rolled back"),
                    1 => (
                        &[DirectoryKind::Journal, DirectoryKind::Table],
                        "disks silently rolled back",
                    ),
                    _ => (&[DirectoryKind::Journal], "journal tails silently lost"),
                };
                kinds.iter().for_each(|kind| cluster.disk(victim).roll_back(*kind, &image));
                tracing::info!("nemesis: {fault_name} (n{victim})");
                cluster.world.lock().count_fault(fault_name);
                Some(Self::Stopped { victim })
            }
            Self::Stopped { victim } => {
                let others = || members.iter().copied().filter(|number| *number != victim);
                others().for_each(|number| cluster.start(number));
                if others().any(|number| client(cluster, number).is_none()) {
                    return Some(self);
                }
                cluster.start(victim);
                Some(Self::Rejoining { victim })
            }
            Self::Rejoining { victim } => {
                if cluster.status(victim) != NodeStatus::Running {
                    return Some(Self::Stopped { victim });
                }
                let is_member = client(cluster, victim).is_some_and(|client| {
                    let catalog = client.catalog();
                    catalog.members.values().any(|member| member.info == *client.node_info())
                });
                (!is_member).then_some(self)
            }
        }
    }
}
