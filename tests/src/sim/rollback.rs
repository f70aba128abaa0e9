//! A disk that acknowledges syncs and does not do them, so that a power cut silently takes its
//! journal, its table or both back in time.
//!
//! That is safe only if the node can then ask the others what it has forgotten. So from the power
//! cut until the node is a member again, all others run and nothing else strikes.

use std::collections::BTreeSet;
use std::time::Duration;

use rand::RngExt;

use super::cluster::NodeStatus;
use super::disk::{DirectoryKind, DiskImage};
use super::{KillType, SimCluster};
use crate::Rng;

#[derive(Debug)]
pub(super) enum Rollback {
    /// The power has yet to fail.
    Pending {
        victim: usize,
        image: DiskImage,
        at: Duration,
    },
    /// The victim starts once the others run.
    Stopped {
        victim: usize,
    },
    Rejoining {
        victim: usize,
    },
}

impl Rollback {
    /// Whether the power has failed, or is about to.
    pub fn is_due(&self, now: Duration) -> bool {
        !matches!(self, Self::Pending { at, .. } if now < *at)
    }

    /// Takes the next step once it is due, and returns itself unless that was the last. `stopping`
    /// are the machines that may be about to stop.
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
