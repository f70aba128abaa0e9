//! Failure detection by heartbeats.
//!
//! Every member sends heartbeats to every other, and decides for itself which peers are up. So a
//! new Raft leader knows at once who is down, and a primary knows which replicas *it* can reach.
//!
//! A peer is up while its heartbeats say that it also hears this node, since a link that works in
//! one direction is useless. It is down after [`PEER_TIMEOUT`] without such a heartbeat, or at once
//! if its port refuses a connection. A wrong suspicion can cause a needless failover, but never
//! breaks a guarantee.
//!
//! Heartbeats also carry the sender's incarnation, its wall clock, and the health of its disk and
//! its copies. [`Peers`] keeps the latest heartbeat of each member.

use std::collections::BTreeMap;

use pawl_proto::{
    CopyFault, CopyId, Heartbeat, Incarnation, NodeId, NodeInfo, Placement, copy_fault,
};

use crate::timing::{PEER_TIMEOUT, Ticks};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Liveness {
    /// The peer has not been heard from yet, and its timeout has not passed.
    Unknown,
    Up,
    Down,
}

#[derive(Clone, Debug)]
struct Peer {
    last_heartbeat: Heartbeat,
    heard_at: Option<Ticks>,
    /// When the peer last reported that it hears this node.
    mutually_heard_at: Ticks,
    /// Whether the peer's port has refused a connection since its last heartbeat.
    is_gone: bool,
    liveness: Liveness,
    liveness_since: Ticks,
}

/// This node's knowledge of the members' health, including its own.
#[derive(Clone, Debug)]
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

    /// A number that increases when a peer goes up or down, restarts or begins to stop, and when
    /// the reported health of a disk or a copy changes.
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

    /// Whether a node is down. A non-member is down. A member that has yet to be heard from is
    /// neither up nor down.
    pub fn is_down(&self, node: NodeId) -> bool {
        self.liveness(node).0 == Liveness::Down
    }

    /// Returns the other members that are not down.
    pub fn not_down(&self) -> impl Iterator<Item = NodeId> {
        self.others.keys().copied().filter(|node| !self.is_down(*node))
    }

    /// Whether a node's process is known to have ended, as opposed to being merely silent.
    pub fn is_gone(&self, node: NodeId) -> bool {
        self.others.get(&node).is_some_and(|peer| peer.is_gone)
    }

    /// Whether this particular incarnation of a node is up.
    pub fn is_running(&self, info: &NodeInfo) -> bool {
        self.is_up(info.id) && self.incarnation(info.id) == info.incarnation
    }

    /// The latest incarnation of a node that has been heard from.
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

    /// Whether a node is up and reports that its disk is slow or hung.
    pub fn is_disk_stalled(&self, node: NodeId) -> bool {
        self.last_heartbeat(node).is_some_and(|heartbeat| heartbeat.disk_stalled)
            && self.is_up(node)
    }

    /// The faults that a node reports for its copies.
    pub fn faults(&self, node: NodeId) -> &[CopyFault] {
        self.last_heartbeat(node).map_or(&[], |heartbeat| &heartbeat.faults)
    }

    pub fn fault(&self, copy: Placement) -> Option<copy_fault::Kind> {
        self.faults(copy.node).iter().find(|fault| fault.copy == copy.copy).map(CopyFault::kind)
    }

    /// The copies whose search index a node reports to be far behind.
    pub fn lagging_indices(&self, node: NodeId) -> &[CopyId] {
        self.last_heartbeat(node).map_or(&[], |heartbeat| &heartbeat.lagging_indices)
    }

    pub fn is_index_lagging(&self, copy: Placement) -> bool {
        self.lagging_indices(copy.node).contains(&copy.copy)
    }

    /// Sets the health that this node reports for its disk and copies. Returns whether it changed.
    pub fn set_own_health(&mut self, disk_stalled: bool, faults: Vec<CopyFault>) -> bool {
        let has_changed = (self.own_heartbeat.disk_stalled, &self.own_heartbeat.faults)
            != (disk_stalled, &faults);
        self.own_heartbeat.disk_stalled = disk_stalled;
        self.own_heartbeat.faults = faults;
        self.revision += u64::from(has_changed);
        has_changed
    }

    pub fn is_any_disk_full(&self) -> bool {
        self.own_heartbeat.disk_full || self.others.keys().any(|node| self.is_disk_full(*node))
    }

    pub fn durable_applied_index(&self, node: NodeId) -> u64 {
        self.last_heartbeat(node).map_or(0, |heartbeat| heartbeat.durable_applied_index)
    }

    /// The template for the heartbeats that this node sends.
    pub(crate) fn own_heartbeat_mut(&mut self) -> &mut Heartbeat {
        &mut self.own_heartbeat
    }

    /// Sets the members to monitor. Members that were already known keep their state.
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

    /// Records a heartbeat. If the sender is new, has restarted or was silent, returns a heartbeat
    /// to send back at once, so that the sender need not wait an interval to see this node as up.
    pub fn on_heartbeat(&mut self, from: NodeId, heartbeat: Heartbeat) -> Option<Heartbeat> {
        // Ignore non-members, and delayed heartbeats from an earlier incarnation.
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

        let hears_me = heartbeat.hears_you;
        let your_incarnation = heartbeat.incarnation;
        peer.last_heartbeat = heartbeat;
        peer.heard_at = Some(self.now);
        peer.is_gone = false;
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

    /// Marks a peer as down without waiting for the timeout, because its process has ended.
    pub fn on_gone(&mut self, node: NodeId) {
        if let Some(peer) = self.others.get_mut(&node) {
            peer.is_gone = true;
            peer.heard_at = None;
            self.set_liveness(node, Liveness::Down);
        }
    }

    fn set_liveness(&mut self, node: NodeId, liveness: Liveness) {
        if let Some(peer) = self.others.get_mut(&node).filter(|peer| peer.liveness != liveness) {
            if peer.liveness != Liveness::Unknown {
                let state = if liveness == Liveness::Up { "up" } else { "down" };
                tracing::info!(peer = self.names[&node], "a peer is {state}");
            }
            peer.liveness = liveness;
            peer.liveness_since = self.now;
            self.revision += 1;
        }
    }

    /// Returns a node's liveness, and the time at which it began.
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
