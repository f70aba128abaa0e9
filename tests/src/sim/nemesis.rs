//! The nemesis: injects random faults, and undoes each one after a random time.
//!
//! Faults overlap, and are often aimed at a primary or the Raft leader, where they do the most
//! harm. The nemesis also enforces the fault budget that the [parent module](super) describes, by
//! skipping any fault that the cluster could not be expected to survive.

use std::collections::BTreeSet;
use std::time::Duration;

use pawl_cluster::Catalog;
use pawl_cluster::counters::Counter;
use pawl_cluster::timing::{
    JOURNAL_STALL_TIMEOUT, MACHINE_STALL_TIMEOUT, PEER_TIMEOUT, READ_STALL_TIMEOUT, RESIGN_TIMEOUT,
    TICK,
};
use pawl_proto::{PartitionId, ShardConfig};
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};
use tokio::sync::mpsc::UnboundedSender;

use super::bit_rot::BitRot;
use super::cluster::{NodeStatus, node_name};
use super::disk::{DirectoryKind, DiskSpeed, FileDamage};
use super::node::JOIN_TARGET;
use super::operator::OperatorCommand;
use super::rollback::Rollback;
use super::{KillType, SimCluster, SimPlan, Workload};
use crate::Rng;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    /// Kills a node's process, or cuts its power.
    Crash,
    /// Cuts the power of every node at once.
    CrashAll,
    /// Crashes several successive primaries, or Raft leaders, each soon after it takes over.
    CrashNewPrimaries,
    /// Suspends a node's state machines, as a long scheduling delay would.
    Pause,
    /// Suspends one data machine.
    StallMachine,
    GracefulStop,
    PartitionOneNode,
    PartitionTwoNodes,
    /// Cuts the link between two nodes, which can both still reach the others.
    PartialPartition,
    OneWayPartition,
    /// Cuts a primary off from its replicas but from no other node, for long enough that it
    /// resigns.
    PartitionPrimaryFromReplicas,
    FailSync,
    /// Cuts the power at one of the node's next file system calls.
    CutPowerAtCall,
    FillDisk,
    /// Makes a disk's syncs slow, or hangs them.
    StallDisk,
    /// Likewise its reads.
    StallReads,
    LoseDisk,
    /// Destroys a file of a table, or its manifest.
    LoseTableFile,
    /// Damages both copies of a journal.
    LoseJournal,
    /// Damages rows, on any number of disks.
    DamageTable,
    /// Damages one of the two copies of a journal.
    DamageJournal,
    /// Silently discards synced writes. See [`Rollback`].
    RollBackDisk,
    DamageSearchFiles,
    /// Moves the wall clock of one node, or of all nodes, by up to 400 days.
    BumpClock,
    Join,
    Remove,
    /// Cuts a node's power for good, and removes the node from the cluster.
    RemoveDead,
    ChangeReplicas,
}

impl Fault {
    /// The relative frequency of each fault, which each plan scales by a random factor.
    pub const WEIGHTS: &[(Self, usize)] = &[
        (Self::Crash, 3),
        (Self::CrashAll, 1),
        (Self::CrashNewPrimaries, 2),
        (Self::Pause, 2),
        (Self::StallMachine, 2),
        (Self::StallReads, 1),
        (Self::GracefulStop, 1),
        (Self::PartitionOneNode, 2),
        (Self::PartitionTwoNodes, 1),
        (Self::PartialPartition, 2),
        (Self::OneWayPartition, 2),
        (Self::PartitionPrimaryFromReplicas, 2),
        (Self::FailSync, 1),
        (Self::CutPowerAtCall, 2),
        (Self::FillDisk, 2),
        (Self::StallDisk, 2),
        (Self::LoseDisk, 1),
        (Self::LoseTableFile, 1),
        (Self::LoseJournal, 1),
        (Self::DamageTable, 5),
        (Self::DamageJournal, 2),
        (Self::RollBackDisk, 4),
        (Self::DamageSearchFiles, 2),
        (Self::BumpClock, 2),
        (Self::Join, 2),
        (Self::Remove, 2),
        (Self::RemoveDead, 2),
        (Self::ChangeReplicas, 1),
    ];
}

#[derive(Clone, Copy, Debug)]
enum UndoAction {
    HealLink(usize, usize),
    FreeDiskSpace(usize),
    ResetDiskSpeed(usize),
    BumpClock(usize, i64),
}

/// The machines that hold a shard's in-sync copies.
struct InSyncCopies {
    term: u64,
    primary: usize,
    replicas: Vec<usize>,
}

pub(super) struct Nemesis {
    plan: SimPlan,
    rng: Rng,
    /// Sends commands to the operator, which retries each one until it succeeds.
    operator: Option<UnboundedSender<OperatorCommand>>,
    /// The machines that should be members at the end of the run.
    pub members: BTreeSet<usize>,
    /// The replica count that was requested last.
    pub replicas: u32,
    next_spare: usize,
    /// Whether a fault may still lose data. Three copies survive the loss of one disk, so a run
    /// loses at most one, and only if it never has fewer than three copies.
    may_lose_data: bool,
    has_lost_data: bool,
    has_removed: bool,
    /// Whether the run's one data loss is damage to rows. If so, more rows may be damaged.
    has_bit_rot: bool,
    bit_rot: BitRot,
    rollback: Option<Rollback>,
    /// The machines that have been asked to stop gracefully at some time in this run.
    stopped: BTreeSet<usize>,
    next_fault_at: Duration,
    restart_at: Vec<Option<Duration>>,
    pending_undos: Vec<(Duration, UndoAction)>,
    /// The state of [`Fault::CrashNewPrimaries`]: the number of crashes left, the term of the last
    /// victim, and the time of the next crash.
    primary_crashes: (u32, u64, Option<Duration>),
    /// The number of elections that each machine has won in its current incarnation.
    elections_won: Vec<u64>,
    last_election: Option<(u64, usize)>,
}

impl Nemesis {
    pub fn new(
        plan: &SimPlan,
        cluster: &SimCluster,
        operator: UnboundedSender<OperatorCommand>,
    ) -> Self {
        let mut state = cluster.world.lock();
        (state.loss_rate, state.duplication_rate) = (plan.loss_rate, plan.duplication_rate);
        Self {
            plan: plan.clone(),
            rng: Rng::seed_from_u64(state.rng.random()),
            operator: Some(operator),
            members: (0..plan.nodes).collect(),
            replicas: plan.replicas,
            next_spare: plan.nodes,
            may_lose_data: plan.replicas == 2,
            has_lost_data: false,
            has_removed: false,
            has_bit_rot: false,
            bit_rot: BitRot::default(),
            rollback: None,
            stopped: BTreeSet::new(),
            next_fault_at: cluster.sim.elapsed() + Duration::from_millis(300),
            restart_at: vec![None; plan.nodes + plan.spares],
            pending_undos: Vec::new(),
            primary_crashes: (0, 0, None),
            elections_won: vec![0; plan.nodes + plan.spares],
            last_election: None,
        }
    }

    /// Runs one step of the safety phase: undoes expired faults, restarts stopped nodes, and
    /// injects the next fault if it is due.
    pub fn step(&mut self, cluster: &mut SimCluster) {
        let now = cluster.sim.elapsed();

        // A rollback is survivable only on its own, so it suspends all other faults.
        if self.rollback.as_ref().is_some_and(|rollback| rollback.is_due(now)) {
            self.undo_faults(cluster);
            return self.advance_rollback(cluster);
        }

        for (_, action) in self.pending_undos.extract_if(.., |(at, _)| *at <= now) {
            undo(action, cluster);
        }

        // Restart every stopped member after a random delay, whatever stopped it.
        for number in self.members.clone() {
            let until = self.pick_fault_end(cluster);
            if cluster.status(number) == NodeStatus::Running {
                self.restart_at[number] = None;
            } else if *self.restart_at[number].get_or_insert(until) <= now {
                cluster.start(number);
            }
        }

        self.track_elections(cluster);
        self.crash_next_primary(cluster);

        if now >= self.next_fault_at {
            self.next_fault_at = now
                + Duration::from_millis(self.rng.random_range(0..=self.plan.max_fault_interval_ms));
            let fault = *self.plan.faults.choose(&mut self.rng).expect("a plan has faults");
            let victim = self.pick_victim(cluster);
            if let Some(fault_name) = self.inject(fault, victim, cluster) {
                tracing::info!("nemesis: {fault_name} ({})", node_name(victim));
                cluster.world.lock().count_fault(fault_name);
            }
        }
    }

    /// Runs one step of the liveness phase: undoes every fault, and restarts stopped members.
    pub fn heal(&mut self, cluster: &mut SimCluster) {
        self.undo_faults(cluster);
        {
            let state = &mut *cluster.world.lock();
            (state.loss_rate, state.duplication_rate) = (0.0, 0.0);
        }
        self.advance_rollback(cluster);
        if self.rollback.is_none() {
            self.members.iter().for_each(|number| cluster.start(*number));
        }
    }

    fn undo_faults(&mut self, cluster: &SimCluster) {
        self.pending_undos.drain(..).for_each(|(_, action)| undo(action, cluster));
        for node in &mut cluster.world.lock().nodes {
            node.disk.fail_next_sync(false);
            node.paused_until = Duration::ZERO;
            node.stuck_machine = None;

            // A power cut that has begun must run its course, because the node may already have
            // seen a call fail.
            if !node.disk.is_power_cut() {
                node.disk.cut_power_after(None);
            }
        }
    }

    fn advance_rollback(&mut self, cluster: &mut SimCluster) {
        let rollback = self.rollback.take();
        self.rollback = rollback
            .and_then(|it| it.advance(&self.members, &self.stopped, cluster, &mut self.rng));
    }

    /// Closes the operator's channel, so that the operator returns after its last command.
    pub fn stop_operator(&mut self) {
        self.operator = None;
    }

    fn command(&self, command: OperatorCommand) {
        self.operator.as_ref().and_then(|operator| operator.send(command).ok());
    }

    /// Injects a fault, and returns its name for the coverage report. Returns `None` if the fault
    /// is not allowed now, or if it takes effect later and is counted then.
    fn inject(
        &mut self,
        fault: Fault,
        victim: usize,
        cluster: &mut SimCluster,
    ) -> Option<&'static str> {
        let others: Vec<usize> =
            (0..self.restart_at.len()).filter(|other| *other != victim).collect();
        let other = *self.members.iter().filter(|other| **other != victim).choose(&mut self.rng)?;
        let until = self.pick_fault_end(cluster);
        let disk = cluster.world.lock().nodes[victim].disk.clone();

        Some(match fault {
            Fault::Crash => self.crash(victim, cluster),
            Fault::CrashAll => {
                self.members.iter().for_each(|number| cluster.kill(*number, KillType::PowerCut));
                "power cuts of the whole cluster"
            }
            Fault::CrashNewPrimaries => {
                self.primary_crashes = (self.rng.random_range(2..=4), 0, None);
                return None;
            }
            Fault::Pause => {
                cluster.world.lock().nodes[victim].paused_until = until;
                "pauses"
            }
            Fault::StallMachine => {
                let extra = TICK * self.rng.random_range(0..2 * MACHINE_STALL_TIMEOUT.0) as u32;
                let machine = self.rng.random_range(1..=self.plan.max_data_machines.min(2));
                cluster.stall_data_machine(victim, machine, extra);
                "stuck data machines"
            }
            Fault::StallReads => {
                let until = until + TICK * self.rng.random_range(0..READ_STALL_TIMEOUT.0) as u32;
                self.pending_undos.push((until, UndoAction::ResetDiskSpeed(victim)));
                let slow = DiskSpeed::Slow(Duration::from_millis(self.rng.random_range(50..1000)));
                disk.set_read_speed(*[DiskSpeed::Hung, slow].choose(&mut self.rng)?);
                "slow or hung reads"
            }
            Fault::GracefulStop => {
                cluster.world.lock().nodes[victim].stop.notify_one();
                self.stopped.insert(victim);
                "graceful stops"
            }
            Fault::PartitionOneNode => {
                self.partition_network(&[victim], &others, false, until, cluster);
                "partitions of one node"
            }
            Fault::PartitionTwoNodes => {
                let rest: Vec<usize> = others.into_iter().filter(|it| *it != other).collect();
                self.partition_network(&[victim, other], &rest, false, until, cluster);
                "partitions of two nodes"
            }
            Fault::PartialPartition => {
                self.partition_network(&[victim], &[other], false, until, cluster);
                "partial partitions"
            }
            Fault::OneWayPartition => {
                let (one, rest) = ([victim], if self.rng.random() { others } else { vec![other] });
                let (from, to) =
                    if self.rng.random() { (&one[..], &rest[..]) } else { (&rest[..], &one[..]) };
                self.partition_network(from, to, true, until, cluster);
                "one-way partitions"
            }
            Fault::PartitionPrimaryFromReplicas => {
                let shard = self.rng.random_range(0..self.plan.shards);
                let InSyncCopies { primary, replicas, .. } =
                    self.copies(shard as usize, cluster)?;
                let until = until + TICK * (PEER_TIMEOUT + RESIGN_TIMEOUT).0 as u32;
                self.partition_network(&[primary], &replicas, false, until, cluster);
                "primaries cut off from their replicas"
            }
            Fault::FailSync => {
                disk.fail_next_sync(true);
                "failed syncs"
            }
            Fault::CutPowerAtCall => {
                disk.cut_power_after(Some(self.rng.random_range(0..40)));
                return None;
            }
            Fault::FillDisk => {
                // The last choice is below the disk reserve, but enough for any write. It is the
                // only choice if the journal is damaged, because a node that runs out of space
                // deletes the mirror, which may hold the only intact copy.
                let choices = [0, 300, 3000, 30_000, 100 << 20];
                let first_choice =
                    if self.bit_rot.has_damaged_journal(victim) { choices.len() - 1 } else { 0 };
                disk.set_free_bytes(choices[first_choice..].choose(&mut self.rng).copied());
                disk.blob_store().set_full(true);
                self.pending_undos.push((until, UndoAction::FreeDiskSpace(victim)));
                "full disks"
            }
            Fault::StallDisk => {
                let until =
                    until + TICK * self.rng.random_range(0..2 * JOURNAL_STALL_TIMEOUT.0) as u32;
                self.pending_undos.push((until, UndoAction::ResetDiskSpeed(victim)));
                let slow = DiskSpeed::Slow(Duration::from_millis(self.rng.random_range(200..4000)));
                let (speed, fault_name) = *[(DiskSpeed::Hung, "hung disks"), (slow, "slow disks")]
                    .choose(&mut self.rng)?;
                disk.set_speed(speed);
                fault_name
            }
            // A disk that is short of space may lose its mirror, so its journal is left intact.
            Fault::DamageJournal
                if disk.directory(DirectoryKind::Journal).free_bytes().ok()? == u64::MAX =>
            {
                self.bit_rot.damage_journal(victim, &disk, &mut self.rng)?
            }
            Fault::DamageTable if self.may_lose_data || self.has_bit_rot => {
                let mut fault_name = self.bit_rot.damage_table(victim, &disk, &mut self.rng)?;
                (self.may_lose_data, self.has_lost_data, self.has_bit_rot) = (false, true, true);
                // Damage other rows on the other members too, so that repairs must go both ways.
                for other in self.members.iter().copied().filter(|other| *other != victim) {
                    let disk = cluster.disk(other);
                    fault_name = self
                        .bit_rot
                        .damage_table(other, &disk, &mut self.rng)
                        .unwrap_or(fault_name);
                }
                fault_name
            }
            Fault::RollBackDisk if self.may_lose_data && victim < self.plan.nodes => {
                (self.may_lose_data, self.has_lost_data) = (false, true);
                self.rollback = Some(Rollback::Pending { victim, image: disk.image(), at: until });
                return None;
            }
            Fault::DamageSearchFiles => {
                disk.blob_store().damage_some().then_some("damaged search files")?
            }
            Fault::BumpClock if let Some(number) = self.plan.wrong_clock => {
                let seconds = *[2, 4, 3600, 400 * 24 * 3600].choose(&mut self.rng)?;
                let by_ms = 1000 * if self.rng.random() { seconds } else { -seconds };
                cluster.bump_clock(number, by_ms);
                self.pending_undos.push((until, UndoAction::BumpClock(number, -by_ms)));
                "jumps of one wall clock"
            }
            Fault::BumpClock => {
                let hours = *[1, 25, 24 * 400].choose(&mut self.rng)?;
                let by_ms = 3_600_000 * if self.rng.random() { hours } else { -hours };
                // The other nodes outvote a single wrong clock. So only moving all the clocks shows
                // that purges do not depend on wall time.
                let is_single_node: bool = self.rng.random();
                for number in
                    self.members.iter().copied().filter(|it| !is_single_node || *it == victim)
                {
                    cluster.bump_clock(number, by_ms);
                    self.pending_undos.push((until, UndoAction::BumpClock(number, -by_ms)));
                }
                if is_single_node { "jumps of one wall clock" } else { "jumps of all wall clocks" }
            }
            Fault::LoseDisk | Fault::LoseTableFile | Fault::LoseJournal | Fault::RemoveDead => {
                return self.inject_data_loss(fault, victim, cluster);
            }
            Fault::Join if self.next_spare < self.restart_at.len() => {
                self.members.insert(self.next_spare);
                cluster.start(self.next_spare);
                self.next_spare += 1;
                "joins"
            }
            Fault::Remove if self.can_remove(victim, cluster) => {
                self.remove(victim);
                "removals of a running node"
            }
            Fault::ChangeReplicas if !self.has_lost_data => {
                (self.replicas, self.may_lose_data) =
                    ((self.replicas + self.rng.random_range(1..=2)) % 3, false);
                self.command(OperatorCommand::SetReplicas(self.replicas));
                "changes of number_of_replicas"
            }
            Fault::Join
            | Fault::Remove
            | Fault::ChangeReplicas
            | Fault::DamageJournal
            | Fault::DamageTable
            | Fault::RollBackDisk => return None,
        })
    }

    /// Injects a fault that destroys one node's data, if the fault budget still allows that.
    fn inject_data_loss(
        &mut self,
        fault: Fault,
        victim: usize,
        cluster: &mut SimCluster,
    ) -> Option<&'static str> {
        if !self.may_lose_data || (fault == Fault::RemoveDead && !self.can_remove(victim, cluster))
        {
            return None;
        }

        (self.may_lose_data, self.has_lost_data) = (false, true);
        if fault != Fault::LoseTableFile || self.rng.random() {
            cluster.kill(victim, KillType::PowerCut);
        }
        if fault == Fault::RemoveDead {
            self.remove(victim);
            return Some("removals of a dead node");
        }

        let state = &mut *cluster.world.lock();
        state.is_damage_expected = fault == Fault::LoseJournal;
        let disk = state.nodes[victim].disk.clone();
        match fault {
            Fault::LoseJournal => {
                // Byte 16 is in the header of each file's first frame.
                let names = disk.directory(DirectoryKind::Journal).list().ok()?;
                names.iter().for_each(|name| {
                    disk.damage(DirectoryKind::Journal, name, 16, FileDamage::BitFlip)
                });
                // The journal of a node that joined may be a single frame, which then looks torn
                // rather than damaged. The node then restarts as a new member without being wiped.
                if victim >= self.plan.nodes {
                    state.drop_saved_frames(victim);
                }
                Some("damage to both copies of a journal")
            }
            Fault::LoseTableFile => {
                let names = disk.files(DirectoryKind::Table).into_keys();
                let (manifests, rows): (Vec<_>, Vec<_>) =
                    names.partition(|it| it.starts_with("manifest"));
                let (names, fault_name) = match self.rng.random_ratio(1, 4) {
                    true => (manifests, "lost manifests"),
                    false => (vec![rows.choose(&mut self.rng)?.clone()], "lost table files"),
                };
                names.iter().for_each(|name| {
                    disk.damage(DirectoryKind::Table, name, 0, FileDamage::Truncate)
                });
                Some(fault_name)
            }
            _ => {
                state.wipe(victim);
                Some("lost disks")
            }
        }
    }

    /// Whether `victim` may be removed. A run removes at most one initial node, and only once the
    /// cluster has at least four members. The node may crash for good while it is leaving, so a
    /// removal counts as the run's one data loss.
    fn can_remove(&self, victim: usize, cluster: &SimCluster) -> bool {
        let members = cluster.clients().first().map_or(0, |client| client.catalog().members.len());
        !self.has_removed
            && victim != JOIN_TARGET
            && victim < self.plan.nodes
            && members > 3
            && self.may_lose_data
    }

    fn remove(&mut self, victim: usize) {
        (self.has_removed, self.may_lose_data, self.has_lost_data) = (true, false, true);
        self.members.remove(&victim);
        self.command(OperatorCommand::Remove(node_name(victim)));
    }

    fn crash(&mut self, victim: usize, cluster: &mut SimCluster) -> &'static str {
        let (kill_type, fault_name) = if self.rng.random() {
            (KillType::Kill, "kills")
        } else {
            (KillType::PowerCut, "power cuts")
        };
        cluster.kill(victim, kill_type);
        fault_name
    }

    fn partition_network(
        &mut self,
        from: &[usize],
        to: &[usize],
        one_way: bool,
        until: Duration,
        cluster: &SimCluster,
    ) {
        for (&a, &b) in from.iter().flat_map(|a| to.iter().map(move |b| (a, b))) {
            match one_way {
                true => cluster.sim.partition_oneway(node_name(a), node_name(b)),
                false => cluster.sim.partition(node_name(a), node_name(b)),
            }
            self.pending_undos.push((until, UndoAction::HealLink(a, b)));
        }
    }

    /// Continues [`Fault::CrashNewPrimaries`]: waits for a new term, and then crashes its primary
    /// within 300 ms, when the failover may still be in progress.
    fn crash_next_primary(&mut self, cluster: &mut SimCluster) {
        let now = cluster.sim.elapsed();
        let (remaining, last_term, crash_at) = self.primary_crashes;
        let target = || match self.plan.workload {
            Workload::Documents => self.copies(0, cluster).map(|it| (it.term, it.primary)),
            Workload::Locks => self.leader(),
            Workload::Transactions | Workload::Changes => {
                self.sequencer(cluster).map(|it| (it.term, it.primary))
            }
        };
        let Some((term, primary)) = (remaining > 0).then(target).flatten() else { return };
        match crash_at {
            None if term > last_term => {
                self.primary_crashes.2 =
                    Some(now + Duration::from_millis(self.rng.random_range(0..300)))
            }
            Some(at) if at <= now => {
                self.primary_crashes = (remaining - 1, term, None);
                self.crash(primary, cluster);
                self.restart_at[primary] =
                    Some(now + Duration::from_millis(self.rng.random_range(0..600)));
                cluster.world.lock().count_fault("crashes of one new primary after another");
            }
            _ => {}
        }
    }

    /// Picks the target of a fault: a shard's primary half of the time, and otherwise any member.
    /// Under the lock workload, the Raft leader is picked first, with a probability of one half.
    /// So is the sequencer under the transaction workload, with one third.
    fn pick_victim(&mut self, cluster: &SimCluster) -> usize {
        if let Some(sequencer) = self.sequencer(cluster)
            && self.rng.random_ratio(1, 3)
        {
            return sequencer.primary;
        }
        if let Some((_, leader)) = self.leader()
            && self.plan.workload == Workload::Locks
            && self.rng.random()
        {
            return leader;
        }
        let shard = self.rng.random_range(0..self.plan.shards);
        let copies = self.copies(shard as usize, cluster).filter(|_| self.rng.random());
        let any = *self.members.iter().choose(&mut self.rng).expect("there are members");
        copies.map_or(any, |it| it.primary)
    }

    /// Returns the number of elections so far, which stands in for the Raft term, and the machine
    /// that won the last one.
    fn leader(&self) -> Option<(u64, usize)> {
        self.last_election.filter(|(_, number)| self.members.contains(number))
    }

    fn track_elections(&mut self, cluster: &SimCluster) {
        for (number, node) in cluster.world.lock().nodes.iter().enumerate() {
            let won = node.client.as_ref().map_or(0, |it| it.counters().get(Counter::ElectionsWon));
            if won > std::mem::replace(&mut self.elections_won[number], won) {
                self.last_election =
                    Some((self.last_election.map_or(1, |(count, _)| count + 1), number));
            }
        }
    }

    /// Returns the in-sync copies of a shard of `docs`.
    fn copies(&self, shard: usize, cluster: &SimCluster) -> Option<InSyncCopies> {
        self.in_sync_copies(
            |catalog| {
                // After a split, take the last of the shards that have replaced this one.
                let index = catalog.index_named("docs")?;
                index.shards.get(shard + index.shards.len() - self.plan.shards as usize)
            },
            cluster,
        )
    }

    fn sequencer(&self, cluster: &SimCluster) -> Option<InSyncCopies> {
        self.in_sync_copies(|catalog| catalog.shard(PartitionId::SEQUENCER), cluster)
    }

    /// Returns the in-sync copies of a shard, in the latest term that any node knows.
    fn in_sync_copies(
        &self,
        shard: impl Fn(&Catalog) -> Option<&ShardConfig>,
        cluster: &SimCluster,
    ) -> Option<InSyncCopies> {
        let known = cluster.clients().into_iter().filter_map(|client| {
            let catalog = client.catalog();
            let shard = shard(&catalog)?;
            let machine = |node| catalog.members.get(&node)?.info.name[1..].parse().ok();
            let replicas = shard.in_sync.iter().filter(|it| **it != shard.primary);
            let replicas = replicas.filter_map(|it| machine(it.node)).collect();
            Some(InSyncCopies {
                term: shard.term.0,
                primary: machine(shard.primary.node)?,
                replicas,
            })
        });
        known.max_by_key(|it| it.term).filter(|it| self.members.contains(&it.primary))
    }

    fn pick_fault_end(&mut self, cluster: &SimCluster) -> Duration {
        cluster.sim.elapsed()
            + Duration::from_millis(self.rng.random_range(0..=self.plan.max_fault_duration_ms))
    }
}

fn undo(action: UndoAction, cluster: &SimCluster) {
    match action {
        UndoAction::HealLink(a, b) => cluster.sim.repair(node_name(a), node_name(b)),
        UndoAction::FreeDiskSpace(number) => {
            cluster.disk(number).set_free_bytes(None);
            cluster.disk(number).blob_store().set_full(false);
        }
        UndoAction::ResetDiskSpeed(number) => {
            cluster.disk(number).set_speed(DiskSpeed::Normal);
            cluster.disk(number).set_read_speed(DiskSpeed::Normal);
        }
        UndoAction::BumpClock(number, by_ms) => cluster.bump_clock(number, by_ms),
    }
}
