//! Who this node says it is, where it believes its peers are, and which of them it reaches.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};

use pawl_proto::{ClusterId, Hello, NodeId, Profile, WIRE_FORMAT};
use prost::Message;

use crate::limits::{CALLERS, HELLO_PROFILE_BYTES};

#[derive(Debug, Default)]
struct Entries {
    own: Hello,
    peers: BTreeMap<NodeId, Profile>,
    /// The other members of this node's cluster.
    members: BTreeSet<NodeId>,
    /// How many outgoing connections are open to each peer that has any.
    connections: BTreeMap<NodeId, usize>,
    /// Members of other clusters that seek this node's predecessor, the latest last.
    callers: VecDeque<Profile>,
    /// Counts the greetings, so that each begins with another member when not all fit.
    greetings: usize,
}

/// Shared by all of a node's connections.
#[derive(Debug)]
pub(crate) struct Directory(Mutex<Entries>);

/// Marks a peer as reached, until it is dropped.
pub(super) struct Connected<'a>(&'a Directory, NodeId);

impl Directory {
    pub fn new(profile: Profile) -> Self {
        let own = Hello { format: WIRE_FORMAT, profile, ..Hello::default() };
        Self(Mutex::new(Entries { own, ..Entries::default() }))
    }

    pub fn hello(&self) -> Hello {
        let Entries { own, peers, members, connections, greetings, .. } = &mut *self.entries();
        *greetings += 1;
        let reached = members.iter().filter(|node| connections.contains_key(node)).count();
        let mut hello = own.clone();
        hello.reaches_majority = Some(own.is_member && 2 * (reached + 1) > members.len() + 1);
        let rotated = members.iter().cycle().skip(*greetings % members.len().max(1));
        let mut bytes = 0;
        for profile in rotated.take(members.len()).filter_map(|node| peers.get(node)) {
            bytes += profile.encoded_len();
            if bytes > HELLO_PROFILE_BYTES {
                break;
            }
            let is_reached = connections.contains_key(&profile.id);
            let list = if is_reached { &mut hello.reached } else { &mut hello.sought };
            list.push(profile.clone());
        }
        hello
    }

    pub(super) fn is_member(&self) -> bool {
        self.entries().own.is_member
    }

    /// Says which cluster this node is trying to join, unless it has joined one.
    pub fn set_goal(&self, cluster: Option<ClusterId>) {
        let own = &mut self.entries().own;
        if !own.is_member {
            own.cluster = cluster;
        }
    }

    /// Takes the cluster and the members that the catalog has.
    pub fn set_member_of<'a>(
        &self,
        cluster: ClusterId,
        members: impl Iterator<Item = &'a Profile>,
    ) {
        let entries = &mut *self.entries();
        (entries.own.cluster, entries.own.is_member) = (Some(cluster), true);
        entries.members.clear();
        for profile in members {
            entries.learn(profile);
            entries.members.insert(profile.id);
        }
        entries.members.remove(&entries.own.profile.id);
    }

    /// Takes a peer's address. Its latest run wins, so a node that moves can be answered before
    /// the catalog knows.
    pub(super) fn learn(&self, profile: &Profile) {
        self.entries().learn(profile);
    }

    /// Takes the addresses at which a member of this node's cluster reaches the other members.
    pub(super) fn learn_reached(&self, peer: &Hello) {
        let entries = &mut *self.entries();
        for profile in &peer.reached {
            if peer.cluster == entries.own.cluster && entries.members.contains(&profile.id) {
                entries.learn(profile);
            }
        }
    }

    pub(super) fn address(&self, node: NodeId) -> Option<String> {
        self.entries().peers.get(&node).map(|profile| profile.transport_address.clone())
    }

    pub(super) fn connected(&self, node: NodeId) -> Connected<'_> {
        *self.entries().connections.entry(node).or_default() += 1;
        Connected(self, node)
    }

    pub(super) fn reaches_all_members(&self) -> bool {
        let entries = self.entries();
        entries.members.iter().all(|node| entries.connections.contains_key(node))
    }

    /// Whether a member of another cluster seeks a member with this node's name and address.
    pub(super) fn seeks_predecessor(&self, peer: &Hello) -> bool {
        let Hello { profile: own, cluster, is_member, .. } = &self.entries().own;
        let is_predecessor = |sought: &Profile| {
            sought.id != own.id
                && sought.name == own.name
                && sought.transport_address == own.transport_address
        };
        let is_own_cluster = *is_member && peer.cluster == *cluster;
        peer.is_member && !is_own_cluster && peer.sought.iter().any(is_predecessor)
    }

    /// Remembers a peer that has dialled this node, if it seeks its predecessor.
    pub(super) fn note_caller(&self, peer: &Hello) {
        if self.seeks_predecessor(peer) {
            let callers = &mut self.entries().callers;
            callers.retain(|caller| caller.id != peer.profile.id);
            if callers.len() == CALLERS {
                callers.pop_front();
            }
            callers.push_back(peer.profile.clone());
        }
    }

    pub(super) fn callers(&self) -> Vec<Profile> {
        self.entries().callers.iter().cloned().collect()
    }

    pub(super) fn take_callers(&self) -> VecDeque<Profile> {
        std::mem::take(&mut self.entries().callers)
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Entries {
    fn learn(&mut self, profile: &Profile) {
        if self.peers.get(&profile.id).is_none_or(|known| known.boot < profile.boot) {
            self.peers.insert(profile.id, profile.clone());
        }
    }
}

impl Drop for Connected<'_> {
    fn drop(&mut self) {
        let connections = &mut self.0.entries().connections;
        let count = connections.get_mut(&self.1).expect("an open connection is counted");
        *count -= 1;
        if *count == 0 {
            connections.remove(&self.1);
        }
    }
}

#[cfg(test)]
mod tests {
    use pawl_proto::Boot;

    use super::*;
    use crate::limits::HELLO_BYTES;

    const CLUSTER: ClusterId = ClusterId(1);

    fn profile(number: u64) -> Profile {
        Profile {
            id: NodeId(number),
            name: format!("n{number}"),
            boot: Boot(1),
            transport_address: format!("n{number}.example.com:9300"),
            http_address: format!("n{number}.example.com:9200"),
        }
    }

    /// The directory of one of the members 1 to `count`.
    fn member(number: u64, count: u64) -> Directory {
        let directory = Directory::new(profile(number));
        directory.set_member_of(CLUSTER, (1..=count).map(profile).collect::<Vec<_>>().iter());
        directory
    }

    #[test]
    fn only_a_member_with_the_same_name_and_address_is_a_predecessor() {
        let successor = Profile { id: NodeId(9), ..profile(1) };
        let caller = member(2, 3);
        let is_sought =
            |own: &Profile| Directory::new(own.clone()).seeks_predecessor(&caller.hello());
        assert!(is_sought(&successor));
        assert!(!is_sought(&profile(1)));
        assert!(!is_sought(&Profile { name: "other".into(), ..successor.clone() }));
        assert!(!is_sought(&Profile { transport_address: "other:1".into(), ..successor.clone() }));
        let _connected = caller.connected(NodeId(1));
        assert!(!is_sought(&successor));
    }

    #[test]
    fn a_majority_is_reached_only_while_its_connections_are_open() {
        let directory = member(1, 4);
        let mut open = Vec::from([2, 2, 3].map(|node| directory.connected(NodeId(node))));
        open.remove(0);
        assert!(directory.hello().reaches_majority());
        open.remove(0);
        assert!(!directory.hello().reaches_majority());
    }

    #[test]
    fn the_greetings_of_a_large_cluster_fit_and_name_every_member_in_turn() {
        let directory = member(1, 200);
        let hellos: Vec<Hello> = (0..200).map(|_| directory.hello()).collect();
        assert!(hellos.iter().all(|hello| hello.encoded_len() <= HELLO_BYTES));
        let named: BTreeSet<_> = hellos.iter().flat_map(|it| &it.sought).map(|it| it.id).collect();
        assert_eq!(named.len(), 199);
    }

    #[test]
    fn a_moved_member_is_learnt_from_a_member_and_not_from_another_cluster() {
        let moved = Profile { boot: Boot(2), transport_address: "moved:1".into(), ..profile(3) };
        let seed = Hello { reached: vec![moved], ..member(1, 3).hello() };
        let directory = member(2, 3);
        directory.learn_reached(&Hello { cluster: Some(ClusterId(2)), ..seed.clone() });
        assert_eq!(directory.address(NodeId(3)), Some(profile(3).transport_address));
        directory.learn_reached(&seed);
        assert_eq!(directory.address(NodeId(3)).as_deref(), Some("moved:1"));
    }
}
