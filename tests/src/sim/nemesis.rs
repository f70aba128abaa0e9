//! Strikes the cluster with faults, and undoes each after a while.

use std::collections::BTreeSet;
use std::time::Duration;

use pawl_cluster::counters::Counter;
use pawl_cluster::timing::{JOURNAL_STALL, RESIGN, SILENCE, TICK};
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};
use tokio::sync::mpsc::UnboundedSender;

use super::cluster::{Life, name};
use super::disk::{Harm, Part, Speed};
use super::node::CONTACT;
use super::operator::Order;
use super::rollback::Rollback;
use super::rot::Rot;
use super::{Cluster, Ending, Plan, Workload};
use crate::Rng;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    Crash,
    CrashAll,
    /// Strikes each new primary, or Raft leader, soon after its promotion.
    Hunt,
    Pause,
    Stop,
    Isolate,
    Split,
    CutLink,
    CutOneWay,
    /// Cuts a primary off from its replicas and from no other node, for long enough that it resigns.
    Strand,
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
    JumpClock,
    Join,
    Remove,
    RemoveDead,
    ChangeReplicas,
}

impl Fault {
    pub const WEIGHTS: &[(Self, usize)] = &[
        (Self::Crash, 3),
        (Self::CrashAll, 1),
        (Self::Hunt, 2),
        (Self::Pause, 2),
        (Self::Stop, 1),
        (Self::Isolate, 2),
        (Self::Split, 1),
        (Self::CutLink, 2),
        (Self::CutOneWay, 2),
        (Self::Strand, 2),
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
        (Self::JumpClock, 2),
        (Self::Join, 2),
        (Self::Remove, 2),
        (Self::RemoveDead, 2),
        (Self::ChangeReplicas, 1),
    ];
}

#[derive(Clone, Copy, Debug)]
enum Later {
    Repair(usize, usize),
    EmptyDisk(usize),
    SpeedUpDisk(usize),
    MoveClock(usize, i64),
}

/// The machines of a shard's in-sync copies.
struct Copies {
    term: u64,
    primary: usize,
    replicas: Vec<usize>,
}

pub(super) struct Nemesis {
    plan: Plan,
    rng: Rng,
    /// Takes orders, which it repeats until they succeed.
    operator: Option<UnboundedSender<Order>>,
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
    is_rotting: bool,
    rot: Rot,
    rollback: Option<Rollback>,
    /// The machines that have been told to stop.
    stopped: BTreeSet<usize>,
    strike_at: Duration,
    start_at: Vec<Option<Duration>>,
    later: Vec<(Duration, Later)>,
    /// Strikes left, the term that was last struck, and when to strike the next.
    hunt: (u32, u64, Option<Duration>),
    /// By each machine, in its present run.
    elections_won: Vec<u64>,
    winner: Option<(u64, usize)>,
}

impl Nemesis {
    pub fn new(plan: &Plan, cluster: &Cluster, operator: UnboundedSender<Order>) -> Self {
        let mut state = cluster.world.lock();
        (state.loss, state.duplication) = (plan.loss, plan.duplication);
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
            is_rotting: false,
            rot: Rot::default(),
            rollback: None,
            stopped: BTreeSet::new(),
            strike_at: cluster.sim.elapsed() + Duration::from_millis(300),
            start_at: vec![None; plan.nodes + plan.spares],
            later: Vec::new(),
            hunt: (0, 0, None),
            elections_won: vec![0; plan.nodes + plan.spares],
            winner: None,
        }
    }

    /// Does what is due in the safety phase.
    pub fn act(&mut self, cluster: &mut Cluster) {
        let now = cluster.sim.elapsed();
        if self.rollback.as_ref().is_some_and(|rollback| rollback.is_due(now)) {
            self.undo_faults(cluster);
            return self.advance_rollback(cluster);
        }
        for (_, later) in self.later.extract_if(.., |(at, _)| *at <= now) {
            undo(later, cluster);
        }
        for number in self.members.clone() {
            let until = self.until(cluster);
            if cluster.life(number) == Life::Running {
                self.start_at[number] = None;
            } else if *self.start_at[number].get_or_insert(until) <= now {
                cluster.start(number);
            }
        }
        self.follow_elections(cluster);
        self.go_on_hunting(cluster);
        if now >= self.strike_at {
            self.strike_at =
                now + Duration::from_millis(self.rng.random_range(0..=self.plan.between_faults_ms));
            let fault = *self.plan.faults.choose(&mut self.rng).expect("a plan has faults");
            let victim = self.victim(cluster);
            if let Some(done) = self.strike(fault, victim, cluster) {
                tracing::info!("nemesis: {done} ({})", name(victim));
                cluster.world.lock().count(done);
            }
        }
    }

    /// Undoes every fault, and keeps the members running.
    pub fn heal(&mut self, cluster: &mut Cluster) {
        self.undo_faults(cluster);
        {
            let state = &mut *cluster.world.lock();
            (state.loss, state.duplication) = (0.0, 0.0);
        }
        self.advance_rollback(cluster);
        if self.rollback.is_none() {
            self.members.iter().for_each(|number| cluster.start(*number));
        }
    }

    fn undo_faults(&mut self, cluster: &Cluster) {
        self.later.drain(..).for_each(|(_, later)| undo(later, cluster));
        for node in &mut cluster.world.lock().nodes {
            node.disk.fail_next_sync(false);
            node.paused_until = Duration::ZERO;
            if !node.disk.is_power_cut() {
                node.disk.cut_power_after(None);
            }
        }
    }

    fn advance_rollback(&mut self, cluster: &mut Cluster) {
        let rollback = self.rollback.take();
        self.rollback = rollback
            .and_then(|it| it.advance(&self.members, &self.stopped, cluster, &mut self.rng));
    }

    /// Says that there will be no more orders.
    pub fn dismiss_operator(&mut self) {
        self.operator = None;
    }

    fn order(&self, order: Order) {
        self.operator.as_ref().and_then(|operator| operator.send(order).ok());
    }

    /// Returns what it did, unless the fault cannot strike now.
    fn strike(
        &mut self,
        fault: Fault,
        victim: usize,
        cluster: &mut Cluster,
    ) -> Option<&'static str> {
        let others: Vec<usize> =
            (0..self.start_at.len()).filter(|other| *other != victim).collect();
        let other = *self.members.iter().filter(|other| **other != victim).choose(&mut self.rng)?;
        let (until, disk) = (self.until(cluster), cluster.world.lock().nodes[victim].disk.clone());
        Some(match fault {
            Fault::Crash => self.crash(victim, cluster),
            Fault::CrashAll => {
                self.members.iter().for_each(|number| cluster.end(*number, Ending::PowerCut));
                "power cuts of the whole cluster"
            }
            Fault::Hunt => {
                self.hunt = (self.rng.random_range(2..=4), 0, None);
                return None;
            }
            Fault::Pause => {
                cluster.world.lock().nodes[victim].paused_until = until;
                "pauses"
            }
            Fault::Stop => {
                cluster.world.lock().nodes[victim].stop.notify_one();
                self.stopped.insert(victim);
                "graceful stops"
            }
            Fault::Isolate => {
                self.cut(&[victim], &others, false, until, cluster);
                "partitions of one node"
            }
            Fault::Split => {
                let rest: Vec<usize> = others.into_iter().filter(|it| *it != other).collect();
                self.cut(&[victim, other], &rest, false, until, cluster);
                "partitions of two nodes"
            }
            Fault::CutLink => {
                self.cut(&[victim], &[other], false, until, cluster);
                "partial partitions"
            }
            Fault::CutOneWay => {
                let (one, rest) = ([victim], if self.rng.random() { others } else { vec![other] });
                let (from, to) =
                    if self.rng.random() { (&one[..], &rest[..]) } else { (&rest[..], &one[..]) };
                self.cut(from, to, true, until, cluster);
                "one-way partitions"
            }
            Fault::Strand => {
                let shard = self.rng.random_range(0..self.plan.shards);
                let Copies { primary, replicas, .. } = self.copies(shard as usize, cluster)?;
                let until = until + TICK * (SILENCE + RESIGN).0 as u32;
                self.cut(&[primary], &replicas, false, until, cluster);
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
                let spared =
                    if self.rot.has_struck_journal(victim) { choices.len() - 1 } else { 0 };
                disk.set_free_bytes(choices[spared..].choose(&mut self.rng).copied());
                disk.shelf().set_full(true);
                self.later.push((until, Later::EmptyDisk(victim)));
                "full disks"
            }
            Fault::StallDisk => {
                let until = until + TICK * self.rng.random_range(0..2 * JOURNAL_STALL.0) as u32;
                self.later.push((until, Later::SpeedUpDisk(victim)));
                let slow = Speed::Slow(Duration::from_millis(self.rng.random_range(200..4000)));
                let (speed, done) =
                    *[(Speed::Hung, "hung disks"), (slow, "slow disks")].choose(&mut self.rng)?;
                disk.set_speed(speed);
                done
            }
            Fault::DamageJournal if disk.folder(Part::Journal).free_bytes().ok()? == u64::MAX => {
                self.rot.strike_journal(victim, &disk, &mut self.rng)?
            }
            Fault::DamageTable if self.may_lose_data || self.is_rotting => {
                let mut done = self.rot.strike_table(victim, &disk, &mut self.rng)?;
                (self.may_lose_data, self.has_lost_data, self.is_rotting) = (false, true, true);
                // Damage seldom comes alone.
                for other in self.members.iter().copied().filter(|other| *other != victim) {
                    let disk = cluster.disk(other);
                    done = self.rot.strike_table(other, &disk, &mut self.rng).unwrap_or(done);
                }
                done
            }
            Fault::RollBackDisk if self.may_lose_data && victim < self.plan.nodes => {
                (self.may_lose_data, self.has_lost_data) = (false, true);
                self.rollback = Some(Rollback::Pending { victim, image: disk.image(), at: until });
                return None;
            }
            Fault::DamageSearchFiles => {
                disk.shelf().damage_some().then_some("damaged search files")?
            }
            Fault::JumpClock => {
                let hours = *[1, 25, 24 * 400].choose(&mut self.rng)?;
                let by_ms = 3_600_000 * if self.rng.random() { hours } else { -hours };
                // One wrong clock is outvoted, so only all of them show that purges use none.
                let is_one: bool = self.rng.random();
                for number in self.members.iter().copied().filter(|it| !is_one || *it == victim) {
                    cluster.move_clock(number, by_ms);
                    self.later.push((until, Later::MoveClock(number, -by_ms)));
                }
                if is_one { "jumps of one wall clock" } else { "jumps of all wall clocks" }
            }
            Fault::LoseDisk | Fault::LoseTableFile | Fault::LoseJournal | Fault::RemoveDead => {
                return self.destroy(fault, victim, cluster);
            }
            Fault::Join if self.next_spare < self.start_at.len() => {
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
                self.order(Order::SetReplicas(self.replicas));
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

    fn destroy(
        &mut self,
        fault: Fault,
        victim: usize,
        cluster: &mut Cluster,
    ) -> Option<&'static str> {
        if !self.may_lose_data || (fault == Fault::RemoveDead && !self.can_remove(victim, cluster))
        {
            return None;
        }
        (self.may_lose_data, self.has_lost_data) = (false, true);
        if fault != Fault::LoseTableFile || self.rng.random() {
            cluster.end(victim, Ending::PowerCut);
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
                let names = disk.folder(Part::Journal).list().ok()?;
                names.iter().for_each(|name| disk.harm(Part::Journal, name, 16, Harm::Flip));
                // A joiner's journal may be a single frame, which then looks torn and not damaged.
                if victim >= self.plan.nodes {
                    state.forget_frames(victim);
                }
                Some("damage to both copies of a journal")
            }
            Fault::LoseTableFile => {
                let names = disk.files(Part::Table).into_keys();
                let (manifests, rows): (Vec<_>, Vec<_>) =
                    names.partition(|it| it.starts_with("manifest"));
                let (names, done) = match self.rng.random_ratio(1, 4) {
                    true => (manifests, "lost manifests"),
                    false => (vec![rows.choose(&mut self.rng)?.clone()], "lost table files"),
                };
                names.iter().for_each(|name| disk.harm(Part::Table, name, 0, Harm::Truncate));
                Some(done)
            }
            _ => {
                state.wipe(victim);
                Some("lost disks")
            }
        }
    }

    /// One initial node may go, once the cluster has taken in a fourth. It may crash for good on
    /// its way out, which is as if its disk were lost.
    fn can_remove(&self, victim: usize, cluster: &Cluster) -> bool {
        let members = cluster.clients().first().map_or(0, |client| client.catalog().members.len());
        !self.has_removed
            && victim != CONTACT
            && victim < self.plan.nodes
            && members > 3
            && self.may_lose_data
    }

    fn remove(&mut self, victim: usize) {
        (self.has_removed, self.may_lose_data, self.has_lost_data) = (true, false, true);
        self.members.remove(&victim);
        self.order(Order::Remove(name(victim)));
    }

    fn crash(&mut self, victim: usize, cluster: &mut Cluster) -> &'static str {
        let (ending, done) = if self.rng.random() {
            (Ending::Kill, "kills")
        } else {
            (Ending::PowerCut, "power cuts")
        };
        cluster.end(victim, ending);
        done
    }

    fn cut(
        &mut self,
        from: &[usize],
        to: &[usize],
        one_way: bool,
        until: Duration,
        cluster: &Cluster,
    ) {
        for (&a, &b) in from.iter().flat_map(|a| to.iter().map(move |b| (a, b))) {
            match one_way {
                true => cluster.sim.partition_oneway(name(a), name(b)),
                false => cluster.sim.partition(name(a), name(b)),
            }
            self.later.push((until, Later::Repair(a, b)));
        }
    }

    fn go_on_hunting(&mut self, cluster: &mut Cluster) {
        let (now, (left, last_term, strike_at)) = (cluster.sim.elapsed(), self.hunt);
        let quarry = || match self.plan.workload {
            Workload::Documents => self.copies(0, cluster).map(|it| (it.term, it.primary)),
            Workload::Locks => self.leader(),
        };
        let Some((term, primary)) = (left > 0).then(quarry).flatten() else { return };
        match strike_at {
            None if term > last_term => {
                self.hunt.2 = Some(now + Duration::from_millis(self.rng.random_range(0..300)))
            }
            Some(at) if at <= now => {
                self.hunt = (left - 1, term, None);
                self.crash(primary, cluster);
                self.start_at[primary] =
                    Some(now + Duration::from_millis(self.rng.random_range(0..600)));
                cluster.world.lock().count("crashes of one new primary after another");
            }
            _ => {}
        }
    }

    /// Half of all faults are aimed at a primary. Under the lock workload, half go to the Raft
    /// leader first.
    fn victim(&mut self, cluster: &Cluster) -> usize {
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
        self.winner.filter(|(_, number)| self.members.contains(number))
    }

    fn follow_elections(&mut self, cluster: &Cluster) {
        for (number, node) in cluster.world.lock().nodes.iter().enumerate() {
            let won = node.client.as_ref().map_or(0, |it| it.counters().get(Counter::ElectionsWon));
            if won > std::mem::replace(&mut self.elections_won[number], won) {
                self.winner = Some((self.winner.map_or(1, |(count, _)| count + 1), number));
            }
        }
    }

    /// Those of the latest term that any node knows.
    fn copies(&self, shard: usize, cluster: &Cluster) -> Option<Copies> {
        let known = cluster.clients().into_iter().filter_map(|client| {
            let catalog = client.catalog();
            let shard = &catalog.index_named("docs")?.shards[shard];
            let machine = |node| catalog.members.get(&node)?.profile.name[1..].parse().ok();
            let replicas = shard.in_sync.iter().filter(|it| **it != shard.primary);
            let replicas = replicas.filter_map(|it| machine(it.node)).collect();
            Some(Copies { term: shard.term.0, primary: machine(shard.primary.node)?, replicas })
        });
        known.max_by_key(|it| it.term).filter(|it| self.members.contains(&it.primary))
    }

    fn until(&mut self, cluster: &Cluster) -> Duration {
        cluster.sim.elapsed() + Duration::from_millis(self.rng.random_range(0..=self.plan.fault_ms))
    }
}

fn undo(later: Later, cluster: &Cluster) {
    match later {
        Later::Repair(a, b) => cluster.sim.repair(name(a), name(b)),
        Later::EmptyDisk(number) => {
            cluster.disk(number).set_free_bytes(None);
            cluster.disk(number).shelf().set_full(false);
        }
        Later::SpeedUpDisk(number) => cluster.disk(number).set_speed(Speed::Normal),
        Later::MoveClock(number, by_ms) => cluster.move_clock(number, by_ms),
    }
}
