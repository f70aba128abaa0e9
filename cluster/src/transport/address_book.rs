//! Tracks this node's identity, the addresses of its peers, and which of them it is connected to.
//! The `Hello` of each handshake is built from this state.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};

use pawl_proto::{ClusterId, Hello, NodeId, NodeInfo, WIRE_FORMAT};
use prost::Message;

use crate::limits::{MAX_FOREIGN_PEERS, MAX_HELLO_NODE_INFO_BYTES};

#[derive(Debug, Default)]
struct State {
    own: Hello,
    peers: BTreeMap<NodeId, NodeInfo>,
    /// The other members of this node's cluster.
    members: BTreeSet<NodeId>,
    /// How many outgoing connections are open to each peer that has any.
    connections: BTreeMap<NodeId, usize>,
    /// Members of other clusters that are looking for this node's predecessor, oldest first.
    foreign_peers: VecDeque<NodeInfo>,
    /// The number of `Hello`s built, which rotates the list of members in them.
    hello_count: usize,
}

/// The peer addresses and connection state that all of a node's connections share.
#[derive(Debug)]
pub(crate) struct AddressBook(Mutex<State>);

/// Counts one open connection to a peer, until it is dropped.
pub(super) struct ConnectedGuard<'a>(&'a AddressBook, NodeId);

impl AddressBook {
    pub fn new(info: NodeInfo) -> Self {
        let own = Hello { format: WIRE_FORMAT, info, ..Hello::default() };
        Self(Mutex::new(State { own, ..State::default() }))
    }

    /// Builds the `Hello` for a handshake.
    pub fn hello(&self) -> Hello {
        let State { own, peers, members, connections, hello_count, .. } = &mut *self.state();
        *hello_count += 1;
        let connected_count = members.iter().filter(|node| connections.contains_key(node)).count();
        let mut hello = own.clone();
        hello.reaches_majority =
            Some(own.is_member && 2 * (connected_count + 1) > members.len() + 1);

        // A large cluster's members do not all fit. Start with a different member each time, so
        // that every member is listed eventually.
        let rotated = members.iter().cycle().skip(*hello_count % members.len().max(1));
        let mut bytes = 0;
        for info in rotated.take(members.len()).filter_map(|node| peers.get(node)) {
            bytes += info.encoded_len();
            if bytes > MAX_HELLO_NODE_INFO_BYTES {
                break;
            }
            let is_connected = connections.contains_key(&info.id);
            let list = if is_connected { &mut hello.connected } else { &mut hello.disconnected };
            list.push(info.clone());
        }
        hello
    }

    pub(super) fn is_member(&self) -> bool {
        self.state().own.is_member
    }

    /// Sets the cluster that this node is trying to join. Does nothing once it is a member.
    pub fn set_target_cluster(&self, cluster: Option<ClusterId>) {
        let own = &mut self.state().own;
        if !own.is_member {
            own.cluster = cluster;
        }
    }

    /// Records that this node is a member of `cluster`, with the members that the catalog lists.
    pub fn set_member_of<'a>(
        &self,
        cluster: ClusterId,
        members: impl Iterator<Item = &'a NodeInfo>,
    ) {
        let state = &mut *self.state();
        state.own.cluster = Some(cluster);
        state.own.is_member = true;
        state.members.clear();
        for info in members {
            state.learn(info);
            state.members.insert(info.id);
        }
        state.members.remove(&state.own.info.id);
    }

    /// Records a peer's address. The latest incarnation wins, so replies reach a node that has
    /// moved even before the catalog has its new address.
    pub(super) fn learn(&self, info: &NodeInfo) {
        self.state().learn(info);
    }

    /// Records the addresses of the members that `peer` is connected to, if `peer` is in this
    /// node's cluster.
    pub(super) fn learn_connected(&self, peer: &Hello) {
        let state = &mut *self.state();
        for info in &peer.connected {
            if peer.cluster == state.own.cluster && state.members.contains(&info.id) {
                state.learn(info);
            }
        }
    }

    pub(super) fn address(&self, node: NodeId) -> Option<String> {
        self.state().peers.get(&node).map(|info| info.transport_address.clone())
    }

    /// The name of a peer for log messages, or its id if the name is not known.
    pub(super) fn name(&self, node: NodeId) -> String {
        self.state().peers.get(&node).map_or_else(|| node.to_string(), |info| info.name.clone())
    }

    pub(super) fn connected(&self, node: NodeId) -> ConnectedGuard<'_> {
        *self.state().connections.entry(node).or_default() += 1;
        ConnectedGuard(self, node)
    }

    pub(super) fn is_connected_to_all_members(&self) -> bool {
        let state = self.state();
        state.members.iter().all(|node| state.connections.contains_key(node))
    }

    /// Whether `peer` is a member of another cluster that cannot reach this node's predecessor: a
    /// member with this node's name and address, but a different id.
    pub(super) fn seeks_predecessor(&self, peer: &Hello) -> bool {
        let Hello { info: own, cluster, is_member, .. } = &self.state().own;
        let is_predecessor = |member: &NodeInfo| {
            member.id != own.id
                && member.name == own.name
                && member.transport_address == own.transport_address
        };
        let is_own_cluster = *is_member && peer.cluster == *cluster;
        peer.is_member && !is_own_cluster && peer.disconnected.iter().any(is_predecessor)
    }

    /// Records a peer that has dialled this node, if it is looking for this node's predecessor.
    pub(super) fn record_foreign_peer(&self, peer: &Hello) {
        if self.seeks_predecessor(peer) {
            let foreign_peers = &mut self.state().foreign_peers;
            foreign_peers.retain(|foreign_peer| foreign_peer.id != peer.info.id);
            if foreign_peers.len() == MAX_FOREIGN_PEERS {
                foreign_peers.pop_front();
            }
            foreign_peers.push_back(peer.info.clone());
        }
    }

    pub(super) fn foreign_peers(&self) -> Vec<NodeInfo> {
        self.state().foreign_peers.iter().cloned().collect()
    }

    pub(super) fn take_foreign_peers(&self) -> VecDeque<NodeInfo> {
        std::mem::take(&mut self.state().foreign_peers)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn learn(&mut self, info: &NodeInfo) {
        if self.peers.get(&info.id).is_none_or(|known| known.incarnation < info.incarnation) {
            self.peers.insert(info.id, info.clone());
        }
    }
}

impl Drop for ConnectedGuard<'_> {
    fn drop(&mut self) {
        let connections = &mut self.0.state().connections;
        let count = connections.get_mut(&self.1).expect("an open connection is counted");
        *count -= 1;
        if *count == 0 {
            connections.remove(&self.1);
        }
    }
}

#[cfg(test)]
mod tests {
    use pawl_proto::Incarnation;

    use super::*;
    use crate::limits::MAX_HELLO_BYTES;

    const CLUSTER: ClusterId = ClusterId(1);

    fn node_info(number: u64) -> NodeInfo {
        NodeInfo {
            id: NodeId(number),
            name: format!("n{number}"),
            incarnation: Incarnation(1),
            transport_address: format!("n{number}.example.com:9300"),
            http_address: format!("n{number}.example.com:9200"),
        }
    }

    /// Returns the address book of one member in a cluster of the members 1 to `count`.
    fn member(number: u64, count: u64) -> AddressBook {
        let address_book = AddressBook::new(node_info(number));
        address_book.set_member_of(CLUSTER, (1..=count).map(node_info).collect::<Vec<_>>().iter());
        address_book
    }

    #[test]
    fn only_a_member_with_the_same_name_and_address_is_a_predecessor() {
        let successor = NodeInfo { id: NodeId(9), ..node_info(1) };
        let foreign_peer = member(2, 3);
        let is_predecessor =
            |own: &NodeInfo| AddressBook::new(own.clone()).seeks_predecessor(&foreign_peer.hello());
        assert!(is_predecessor(&successor));
        assert!(!is_predecessor(&node_info(1)));
        assert!(!is_predecessor(&NodeInfo { name: "other".into(), ..successor.clone() }));
        assert!(!is_predecessor(&NodeInfo {
            transport_address: "other:1".into(),
            ..successor.clone()
        }));
        let _connected = foreign_peer.connected(NodeId(1));
        assert!(!is_predecessor(&successor));
    }

    #[test]
    fn a_majority_is_reached_only_while_its_connections_are_open() {
        let address_book = member(1, 4);
        let mut open = Vec::from([2, 2, 3].map(|node| address_book.connected(NodeId(node))));
        open.remove(0);
        assert!(address_book.hello().reaches_majority());
        open.remove(0);
        assert!(!address_book.hello().reaches_majority());
    }

    #[test]
    fn hellos_of_a_large_cluster_fit_the_limit_and_rotate_through_all_members() {
        let address_book = member(1, 200);
        let hellos: Vec<Hello> = (0..200).map(|_| address_book.hello()).collect();
        assert!(hellos.iter().all(|hello| hello.encoded_len() <= MAX_HELLO_BYTES));
        let named: BTreeSet<_> =
            hellos.iter().flat_map(|it| &it.disconnected).map(|it| it.id).collect();
        assert_eq!(named.len(), 199);
    }

    #[test]
    fn a_moved_member_is_learnt_from_a_member_and_not_from_another_cluster() {
        let moved = NodeInfo {
            incarnation: Incarnation(2),
            transport_address: "moved:1".into(),
            ..node_info(3)
        };
        let seed = Hello { connected: vec![moved], ..member(1, 3).hello() };
        let address_book = member(2, 3);
        address_book.learn_connected(&Hello { cluster: Some(ClusterId(2)), ..seed.clone() });
        assert_eq!(address_book.address(NodeId(3)), Some(node_info(3).transport_address));
        address_book.learn_connected(&seed);
        assert_eq!(address_book.address(NodeId(3)).as_deref(), Some("moved:1"));
    }
}
