//! Failure detection. Every member sends heartbeats to every other and judges for itself, so a
//! new Raft leader knows at once who is down, and a primary knows which replicas *it* can reach.

use std::collections::BTreeMap;

use pawl_proto::{Boot, CopyFault, Heartbeat, NodeId, Placement, Profile, copy_fault};

use crate::timing::{SILENCE, Ticks};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verdict {
    /// It has not been heard yet, and has not had its time.
    Pending,
    Up,
    Down,
}

#[derive(Debug)]
struct Peer {
    last: Heartbeat,
    heard_at: Option<Ticks>,
    /// When it last said that it hears this node. A link that works one way is no use.
    mutual_at: Ticks,
    /// Its port refused a connection, and it has not been heard since.
    is_gone: bool,
    verdict: Verdict,
    verdict_at: Ticks,
}

/// What this node knows of the members, itself included.
#[derive(Debug)]
pub(crate) struct Peers {
    me: NodeId,
    own: Heartbeat,
    others: BTreeMap<NodeId, Peer>,
    now: Ticks,
    revision: u64,
}

impl Peers {
    pub fn new(me: NodeId, boot: Boot) -> Self {
        let own = Heartbeat { boot, ..Heartbeat::default() };
        Self { me, own, others: BTreeMap::new(), now: Ticks(0), revision: 0 }
    }

    /// Rises when a peer goes up or down, restarts, begins to stop, or reports on its disk or copies.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn is_up(&self, node: NodeId) -> bool {
        self.verdict(node).0 == Verdict::Up
    }

    /// A node that is no member is down. One that is neither up nor down has yet to be heard.
    pub fn is_down(&self, node: NodeId) -> bool {
        self.verdict(node).0 == Verdict::Down
    }

    /// Whether a node's process is known to have ended, rather than only to be silent.
    pub fn is_gone(&self, node: NodeId) -> bool {
        self.others.get(&node).is_some_and(|peer| peer.is_gone)
    }

    /// Whether this very run of a node is up.
    pub fn is_running(&self, profile: &Profile) -> bool {
        self.is_up(profile.id) && self.boot(profile.id) == profile.boot
    }

    /// The latest run of a node that has been heard from.
    pub fn boot(&self, node: NodeId) -> Boot {
        self.last(node).map(|beat| beat.boot).unwrap_or_default()
    }

    pub fn up_for(&self, node: NodeId) -> Ticks {
        if self.is_up(node) { self.now - self.verdict(node).1 } else { Ticks(0) }
    }

    pub fn down_for(&self, node: NodeId) -> Option<Ticks> {
        self.is_down(node).then(|| self.now - self.verdict(node).1)
    }

    pub fn is_stopping(&self, node: NodeId) -> bool {
        self.last(node).is_some_and(|beat| beat.stopping)
    }

    pub fn is_disk_full(&self, node: NodeId) -> bool {
        self.last(node).is_some_and(|beat| beat.disk_full) && self.is_up(node)
    }

    /// Whether a node that is up says that its disk is slow or hung.
    pub fn is_disk_stalled(&self, node: NodeId) -> bool {
        self.last(node).is_some_and(|beat| beat.disk_stalled) && self.is_up(node)
    }

    /// What a node says is wrong with its copies.
    pub fn faults(&self, node: NodeId) -> &[CopyFault] {
        self.last(node).map_or(&[], |beat| &beat.faults)
    }

    pub fn fault(&self, copy: Placement) -> Option<copy_fault::Kind> {
        self.faults(copy.node).iter().find(|fault| fault.copy == copy.copy).map(CopyFault::kind)
    }

    /// Changes what this node says of its disk and its copies, and returns whether that is news.
    pub fn report(&mut self, disk_stalled: bool, faults: Vec<CopyFault>) -> bool {
        let is_news = (self.own.disk_stalled, &self.own.faults) != (disk_stalled, &faults);
        (self.own.disk_stalled, self.own.faults) = (disk_stalled, faults);
        self.revision += u64::from(is_news);
        is_news
    }

    pub fn is_any_disk_full(&self) -> bool {
        self.own.disk_full || self.others.keys().any(|node| self.is_disk_full(*node))
    }

    pub fn settled_index(&self, node: NodeId) -> u64 {
        self.last(node).map_or(0, |beat| beat.settled_index)
    }

    /// The wall clocks in the heartbeats that have come since the last tick.
    pub fn fresh_clocks(&self) -> impl Iterator<Item = (NodeId, u64)> {
        let is_fresh = |peer: &Peer| peer.heard_at.is_some_and(|at| self.now - at <= Ticks(1));
        let fresh = self.others.iter().filter(move |(_, peer)| is_fresh(peer));
        fresh.filter_map(|(node, peer)| Some((*node, peer.last.wall_ms?)))
    }

    /// What this node says of itself.
    pub(super) fn own(&mut self) -> &mut Heartbeat {
        &mut self.own
    }

    /// Watches these members from now on, and no others.
    pub fn track(&mut self, members: impl Iterator<Item = NodeId>) {
        let mut known = std::mem::take(&mut self.others);
        let new = || Peer {
            last: Heartbeat::default(),
            heard_at: None,
            mutual_at: self.now,
            is_gone: false,
            verdict: Verdict::Pending,
            verdict_at: self.now,
        };
        let others = members.filter(|node| *node != self.me);
        self.others = others.map(|node| (node, known.remove(&node).unwrap_or_else(new))).collect();
    }

    pub fn tick(&mut self, now: Ticks) {
        self.now = now;
        let is_silent =
            |peer: &Peer| peer.verdict != Verdict::Down && now - peer.mutual_at >= SILENCE;
        let silent = self.others.iter().filter(|(_, peer)| is_silent(peer));
        for node in silent.map(|(node, _)| *node).collect::<Vec<_>>() {
            self.judge(node, Verdict::Down);
        }
    }

    pub(super) fn heartbeats(&self) -> impl Iterator<Item = (NodeId, Heartbeat)> {
        self.others.iter().map(|(node, peer)| {
            let hears_you = peer.heard_at.is_some_and(|at| self.now - at < SILENCE);
            (*node, Heartbeat { hears_you, your_boot: peer.last.boot, ..self.own.clone() })
        })
    }

    /// Returns a heartbeat to send back at once, if the sender is new to this node.
    pub fn on_heartbeat(&mut self, from: NodeId, beat: Heartbeat) -> Option<Heartbeat> {
        let peer = self.others.get_mut(&from).filter(|peer| beat.boot >= peer.last.boot)?;
        let has_restarted = beat.boot > peer.last.boot;
        let is_new = has_restarted || peer.heard_at.is_none_or(|at| self.now - at >= SILENCE);
        let has_news = (beat.stopping, beat.disk_stalled, &beat.faults)
            != (peer.last.stopping, peer.last.disk_stalled, &peer.last.faults);
        self.revision += u64::from(has_restarted || has_news);
        let (hears_me, your_boot) = (beat.hears_you, beat.boot);
        (peer.last, peer.heard_at, peer.is_gone) = (beat, Some(self.now), false);
        if has_restarted {
            peer.verdict_at = self.now;
        }
        if hears_me {
            peer.mutual_at = self.now;
            self.judge(from, Verdict::Up);
        }
        is_new.then(|| Heartbeat { hears_you: true, your_boot, ..self.own.clone() })
    }

    pub fn on_gone(&mut self, node: NodeId) {
        if let Some(peer) = self.others.get_mut(&node) {
            (peer.is_gone, peer.heard_at) = (true, None);
            self.judge(node, Verdict::Down);
        }
    }

    fn judge(&mut self, node: NodeId, verdict: Verdict) {
        if let Some(peer) = self.others.get_mut(&node).filter(|peer| peer.verdict != verdict) {
            if peer.verdict != Verdict::Pending {
                let state = if verdict == Verdict::Up { "up" } else { "down" };
                tracing::info!(%node, "a peer is {state}");
            }
            (peer.verdict, peer.verdict_at) = (verdict, self.now);
            self.revision += 1;
        }
    }

    fn verdict(&self, node: NodeId) -> (Verdict, Ticks) {
        match self.others.get(&node) {
            Some(peer) => (peer.verdict, peer.verdict_at),
            None if node == self.me => (Verdict::Up, Ticks(0)),
            None => (Verdict::Down, Ticks(0)),
        }
    }

    fn last(&self, node: NodeId) -> Option<&Heartbeat> {
        if node == self.me {
            Some(&self.own)
        } else {
            self.others.get(&node).map(|peer| &peer.last)
        }
    }
}
