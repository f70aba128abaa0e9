//! Strikes the cluster with faults, and undoes each after a while.

use std::collections::BTreeSet;
use std::time::Duration;

use pawl_cluster::counters::Counter;
use pawl_cluster::timing::{JOURNAL_STALL_TIMEOUT, PEER_TIMEOUT, RESIGN_TIMEOUT, TICK};
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};
use tokio::sync::mpsc::UnboundedSender;

use super::bit_rot::BitRot;
use super::cluster::{NodeStatus, node_name};
use super::disk::{DirectoryKind, FileDamage, SyncSpeed};
use super::node::JOIN_TARGET;
use super::operator::OperatorCommand;
use super::rollback::Rollback;
use super::{KillType, SimCluster, SimPlan, Workload};
use crate::Rng;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    Crash,
    CrashAll,
    /// Strikes each new primary, or Raft leader, soon after its promotion.
    CrashNewPrimaries,
    Pause,
    GracefulStop,
    PartitionOneNode,
    PartitionTwoNodes,
    PartialPartition,
    OneWayPartition,
    /// Cuts a primary off from its replicas and from no other node, for long enough that it resigns.
    PartitionPrimaryFromReplicas,
    FailSync,
    CutPowerAtCall,
    FillDisk,
    /// Makes a disk slow, or hang.
    StallDisk,
    LoseDisk,
    /// Destroys a file of a table, or its manifest.
    LoseTableFile,
    /// Damages both copies of a journal.
    LoseJournal,
    /// Damages rows, on any number of disks.
    DamageTable,
    /// Damages one of the two copies of a journal.
    DamageJournal,
    RollBackDisk,
    DamageSearchFiles,
    /// Moves the wall clock of one node, or of all, by up to years.
    BumpClock,
    Join,
    Remove,
    RemoveDead,
    ChangeReplicas,
}

impl Fault {
    pub const WEIGHTS: &[(Self, usize)] = &[
        (Self::Crash, 3),
        (Self::CrashAll, 1),
        (Self::CrashNewPrimaries, 2),
        (Self::Pause, 2),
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

/// The machines of a shard's in-sync copies.
struct InSyncCopies {
    term: u64,
    primary: usize,
    replicas: Vec<usize>,
}

pub(super) struct Nemesis {
    plan: SimPlan,
    rng: Rng,
    /// Takes orders, which it repeats until they succeed.
    operator: Option<UnboundedSender<OperatorCommand>>,
    /// The machines that should end up as members.
    pub members: BTreeSet<usize>,
    pub replicas: u32,
    next_spare: usize,
    /// Three copies survive the loss of one disk, so a run loses at most one, and only if it never
    /// has fewer copies.
    may_lose_data: bool,
    has_lost_data: bool,
    has_removed: bool,
    /// Whether the run's one loss is damage to rows, which may then go on.
    has_bit_rot: bool,
    bit_rot: BitRot,
    rollback: Option<Rollback>,
    /// The machines that have been told to stop.
    stopped: BTreeSet<usize>,
    next_fault_at: Duration,
    restart_at: Vec<Option<Duration>>,
    pending_undos: Vec<(Duration, UndoAction)>,
    /// Strikes left, the term that was last struck, and when to strike the next.
    primary_crashes: (u32, u64, Option<Duration>),
    /// By each machine, in its present run.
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

    /// Does what is due in the safety phase.
    pub fn step(&mut self, cluster: &mut SimCluster) {
        let now = cluster.sim.elapsed();
        if self.rollback.as_ref().is_some_and(|rollback| rollback.is_due(now)) {
            self.undo_faults(cluster);
            return self.advance_rollback(cluster);
        }
        for (_, action) in self.pending_undos.extract_if(.., |(at, _)| *at <= now) {
            undo(action, cluster);
        }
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

    /// Undoes every fault, and keeps the members running.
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

    /// Says that there will be no more orders.
    pub fn stop_operator(&mut self) {
        self.operator = None;
    }

    fn command(&self, command: OperatorCommand) {
        self.operator.as_ref().and_then(|operator| operator.send(command).ok());
    }

    /// Returns what it did, unless the fault cannot strike now.
    fn inject(
        &mut self,
        fault: Fault,
        victim: usize,
        cluster: &mut SimCluster,
    ) -> Option<&'static str> {
        let others: Vec<usize> =
            (0..self.restart_at.len()).filter(|other| *other != victim).collect();
        let other = *self.members.iter().filter(|other| **other != victim).choose(&mut self.rng)?;
        let (until, disk) =
            (self.pick_fault_end(cluster), cluster.world.lock().nodes[victim].disk.clone());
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
                "primaries cut from their replicas"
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
                // The last is below the reserve, and yet enough for any write.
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
                let slow = SyncSpeed::Slow(Duration::from_millis(self.rng.random_range(200..4000)));
                let (speed, fault_name) = *[(SyncSpeed::Hung, "hung disks"), (slow, "slow disks")]
                    .choose(&mut self.rng)?;
                disk.set_speed(speed);
                fault_name
            }
            Fault::DamageJournal
                if disk.directory(DirectoryKind::Journal).free_bytes().ok()? == u64::MAX =>
            {
                self.bit_rot.damage_journal(victim, &disk, &mut self.rng)?
            }
            Fault::DamageTable if self.may_lose_data || self.has_bit_rot => {
                let mut fault_name = self.bit_rot.damage_table(victim, &disk, &mut self.rng)?;
                (self.may_lose_data, self.has_lost_data, self.has_bit_rot) = (false, true, true);
                // Damage seldom comes alone.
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
            Fault::BumpClock => {
                let hours = *[1, 25, 24 * 400].choose(&mut self.rng)?;
                let by_ms = 3_600_000 * if self.rng.random() { hours } else { -hours };
                // One wrong clock is outvoted, so only all of them show that purges use none.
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
                // This is in the header of each file's first frame.
                let names = disk.directory(DirectoryKind::Journal).list().ok()?;
                names.iter().for_each(|name| {
                    disk.damage(DirectoryKind::Journal, name, 16, FileDamage::BitFlip)
                });
                // A joiner's journal may be a single frame, which then looks torn and not damaged.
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

    /// One initial node may go, once the cluster has taken in a fourth. It may crash for good on
    /// its way out, which is as if its disk were lost.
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

    fn crash_next_primary(&mut self, cluster: &mut SimCluster) {
        let (now, (remaining, last_term, crash_at)) = (cluster.sim.elapsed(), self.primary_crashes);
        let target = || match self.plan.workload {
            Workload::Documents => self.copies(0, cluster).map(|it| (it.term, it.primary)),
            Workload::Locks => self.leader(),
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

    /// Half of all faults are aimed at a primary. Under the lock workload, half go to the Raft
    /// leader first.
    fn pick_victim(&mut self, cluster: &SimCluster) -> usize {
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

    /// How many elections have been won, and the machine that won the last.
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

    /// Those of the latest term that any node knows.
    fn copies(&self, shard: usize, cluster: &SimCluster) -> Option<InSyncCopies> {
        let known = cluster.clients().into_iter().filter_map(|client| {
            let catalog = client.catalog();
            let shard = &catalog.index_named("docs")?.shards[shard];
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
        UndoAction::ResetDiskSpeed(number) => cluster.disk(number).set_speed(SyncSpeed::Normal),
        UndoAction::BumpClock(number, by_ms) => cluster.bump_clock(number, by_ms),
    }
}
