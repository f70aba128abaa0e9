//! Failure detection. Every member sends heartbeats to every other and judges for itself, so a
//! new Raft leader knows at once who is down, and a primary knows which replicas *it* can reach.

use std::collections::BTreeMap;

use pawl_proto::{CopyFault, Heartbeat, Incarnation, NodeId, NodeInfo, Placement, copy_fault};

use crate::timing::{PEER_TIMEOUT, Ticks};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Liveness {
    /// It has not been heard yet, and has not had its time.
    Unknown,
    Up,
    Down,
}

#[derive(Debug)]
struct Peer {
    last_heartbeat: Heartbeat,
    heard_at: Option<Ticks>,
    /// When it last said that it hears this node. A link that works one way is no use.
    mutually_heard_at: Ticks,
    /// Its port refused a connection, and it has not been heard since.
    is_gone: bool,
    liveness: Liveness,
    liveness_since: Ticks,
}

/// What this node knows of the members, itself included.
#[derive(Debug)]
pub(crate) struct Peers {
    me: NodeId,
    own_heartbeat: Heartbeat,
    others: BTreeMap<NodeId, Peer>,
    names: BTreeMap<NodeId, String>,
    now: Ticks,
    revision: u64,
}

impl Peers {
    pub fn new(me: NodeId, incarnation: Incarnation) -> Self {
        let own_heartbeat = Heartbeat { incarnation, ..Heartbeat::default() };
        Self {
            me,
            own_heartbeat,
            others: BTreeMap::new(),
            names: BTreeMap::new(),
            now: Ticks(0),
            revision: 0,
        }
    }

    /// Rises when a peer goes up or down, restarts, begins to stop, or reports on its disk or copies.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// The name of a node for log messages, or its id if it is not a member.
    pub fn name(&self, node: NodeId) -> String {
        self.names.get(&node).cloned().unwrap_or_else(|| node.to_string())
    }

    pub fn is_up(&self, node: NodeId) -> bool {
        self.liveness(node).0 == Liveness::Up
    }

    /// A node that is no member is down. One that is neither up nor down has yet to be heard.
    pub fn is_down(&self, node: NodeId) -> bool {
        self.liveness(node).0 == Liveness::Down
    }

    /// Whether a node's process is known to have ended, rather than only to be silent.
    pub fn is_gone(&self, node: NodeId) -> bool {
        self.others.get(&node).is_some_and(|peer| peer.is_gone)
    }

    /// Whether this very run of a node is up.
    pub fn is_running(&self, info: &NodeInfo) -> bool {
        self.is_up(info.id) && self.incarnation(info.id) == info.incarnation
    }

    /// The latest run of a node that has been heard from.
    pub fn incarnation(&self, node: NodeId) -> Incarnation {
        self.last_heartbeat(node).map(|heartbeat| heartbeat.incarnation).unwrap_or_default()
    }

    pub fn up_for(&self, node: NodeId) -> Ticks {
        if self.is_up(node) { self.now - self.liveness(node).1 } else { Ticks(0) }
    }

    pub fn down_for(&self, node: NodeId) -> Option<Ticks> {
        self.is_down(node).then(|| self.now - self.liveness(node).1)
    }

    pub fn is_stopping(&self, node: NodeId) -> bool {
        self.last_heartbeat(node).is_some_and(|heartbeat| heartbeat.stopping)
    }

    pub fn is_disk_full(&self, node: NodeId) -> bool {
        self.last_heartbeat(node).is_some_and(|heartbeat| heartbeat.disk_full) && self.is_up(node)
    }

    /// Whether a node that is up says that its disk is slow or hung.
    pub fn is_disk_stalled(&self, node: NodeId) -> bool {
        self.last_heartbeat(node).is_some_and(|heartbeat| heartbeat.disk_stalled)
            && self.is_up(node)
    }

    /// What a node says is wrong with its copies.
    pub fn faults(&self, node: NodeId) -> &[CopyFault] {
        self.last_heartbeat(node).map_or(&[], |heartbeat| &heartbeat.faults)
    }

    pub fn fault(&self, copy: Placement) -> Option<copy_fault::Kind> {
        self.faults(copy.node).iter().find(|fault| fault.copy == copy.copy).map(CopyFault::kind)
    }

    /// Changes what this node says of its disk and its copies, and returns whether that is news.
    pub fn set_own_health(&mut self, disk_stalled: bool, faults: Vec<CopyFault>) -> bool {
        let has_changed = (self.own_heartbeat.disk_stalled, &self.own_heartbeat.faults)
            != (disk_stalled, &faults);
        (self.own_heartbeat.disk_stalled, self.own_heartbeat.faults) = (disk_stalled, faults);
        self.revision += u64::from(has_changed);
        has_changed
    }

    pub fn is_any_disk_full(&self) -> bool {
        self.own_heartbeat.disk_full || self.others.keys().any(|node| self.is_disk_full(*node))
    }

    pub fn durable_applied_index(&self, node: NodeId) -> u64 {
        self.last_heartbeat(node).map_or(0, |heartbeat| heartbeat.durable_applied_index)
    }

    /// The wall clocks in the heartbeats that have come since the last tick.
    pub fn fresh_wall_clocks(&self) -> impl Iterator<Item = (NodeId, u64)> {
        let is_fresh = |peer: &Peer| peer.heard_at.is_some_and(|at| self.now - at <= Ticks(1));
        let fresh = self.others.iter().filter(move |(_, peer)| is_fresh(peer));
        fresh.filter_map(|(node, peer)| Some((*node, peer.last_heartbeat.wall_ms?)))
    }

    /// What this node says of itself.
    pub(crate) fn own_heartbeat_mut(&mut self) -> &mut Heartbeat {
        &mut self.own_heartbeat
    }

    /// Watches these members from now on, and no others.
    pub fn track<'a>(&mut self, members: impl Iterator<Item = (NodeId, &'a str)>) {
        self.names = members.map(|(node, name)| (node, name.to_owned())).collect();
        let mut known = std::mem::take(&mut self.others);
        let new = || Peer {
            last_heartbeat: Heartbeat::default(),
            heard_at: None,
            mutually_heard_at: self.now,
            is_gone: false,
            liveness: Liveness::Unknown,
            liveness_since: self.now,
        };
        let others = self.names.keys().copied().filter(|node| *node != self.me);
        self.others = others.map(|node| (node, known.remove(&node).unwrap_or_else(new))).collect();
    }

    pub fn tick(&mut self, now: Ticks) {
        self.now = now;
        let is_silent = |peer: &Peer| {
            peer.liveness != Liveness::Down && now - peer.mutually_heard_at >= PEER_TIMEOUT
        };
        let silent = self.others.iter().filter(|(_, peer)| is_silent(peer));
        for node in silent.map(|(node, _)| *node).collect::<Vec<_>>() {
            self.set_liveness(node, Liveness::Down);
        }
    }

    pub(super) fn heartbeats(&self) -> impl Iterator<Item = (NodeId, Heartbeat)> {
        self.others.iter().map(|(node, peer)| {
            let hears_you = peer.heard_at.is_some_and(|at| self.now - at < PEER_TIMEOUT);
            (
                *node,
                Heartbeat {
                    hears_you,
                    your_incarnation: peer.last_heartbeat.incarnation,
                    ..self.own_heartbeat.clone()
                },
            )
        })
    }

    /// Returns a heartbeat to send back at once, if the sender is new to this node.
    pub fn on_heartbeat(&mut self, from: NodeId, heartbeat: Heartbeat) -> Option<Heartbeat> {
        let peer = self
            .others
            .get_mut(&from)
            .filter(|peer| heartbeat.incarnation >= peer.last_heartbeat.incarnation)?;
        let has_restarted = heartbeat.incarnation > peer.last_heartbeat.incarnation;
        let is_new = has_restarted || peer.heard_at.is_none_or(|at| self.now - at >= PEER_TIMEOUT);
        let has_changed = (heartbeat.stopping, heartbeat.disk_stalled, &heartbeat.faults)
            != (
                peer.last_heartbeat.stopping,
                peer.last_heartbeat.disk_stalled,
                &peer.last_heartbeat.faults,
            );
        self.revision += u64::from(has_restarted || has_changed);
        let (hears_me, your_incarnation) = (heartbeat.hears_you, heartbeat.incarnation);
        (peer.last_heartbeat, peer.heard_at, peer.is_gone) = (heartbeat, Some(self.now), false);
        if has_restarted {
            peer.liveness_since = self.now;
        }
        if hears_me {
            peer.mutually_heard_at = self.now;
            self.set_liveness(from, Liveness::Up);
        }
        is_new.then(|| Heartbeat {
            hears_you: true,
            your_incarnation,
            ..self.own_heartbeat.clone()
        })
    }

    pub fn on_gone(&mut self, node: NodeId) {
        if let Some(peer) = self.others.get_mut(&node) {
            (peer.is_gone, peer.heard_at) = (true, None);
            self.set_liveness(node, Liveness::Down);
        }
    }

    fn set_liveness(&mut self, node: NodeId, liveness: Liveness) {
        if let Some(peer) = self.others.get_mut(&node).filter(|peer| peer.liveness != liveness) {
            if peer.liveness != Liveness::Unknown {
                let state = if liveness == Liveness::Up { "up" } else { "down" };
                tracing::info!(peer = self.names[&node], "a peer is {state}");
            }
            (peer.liveness, peer.liveness_since) = (liveness, self.now);
            self.revision += 1;
        }
    }

    fn liveness(&self, node: NodeId) -> (Liveness, Ticks) {
        match self.others.get(&node) {
            Some(peer) => (peer.liveness, peer.liveness_since),
            None if node == self.me => (Liveness::Up, Ticks(0)),
            None => (Liveness::Down, Ticks(0)),
        }
    }

    fn last_heartbeat(&self, node: NodeId) -> Option<&Heartbeat> {
        if node == self.me {
            Some(&self.own_heartbeat)
        } else {
            self.others.get(&node).map(|peer| &peer.last_heartbeat)
        }
    }
}
