//! Who this node says it is, and where it believes its peers are.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pawl_proto::{ClusterId, Hello, NodeId, Profile, WIRE_FORMAT};

#[derive(Debug)]
struct Entries {
    own: Hello,
    peers: BTreeMap<NodeId, Profile>,
}

/// Shared by all of a node's connections.
#[derive(Debug)]
pub(crate) struct Directory(Mutex<Entries>);

impl Directory {
    pub fn new(profile: Profile) -> Self {
        let own = Hello { format: WIRE_FORMAT, profile, cluster: None, is_member: false };
        Self(Mutex::new(Entries { own, peers: BTreeMap::new() }))
    }

    pub fn hello(&self) -> Hello {
        self.entries().own.clone()
    }

    /// Says which cluster this node is trying to join, unless it has joined one.
    pub fn set_goal(&self, cluster: Option<ClusterId>) {
        let own = &mut self.entries().own;
        if !own.is_member {
            own.cluster = cluster;
        }
    }

    pub fn set_member_of(&self, cluster: ClusterId) {
        let own = &mut self.entries().own;
        (own.cluster, own.is_member) = (Some(cluster), true);
    }

    /// Takes a peer's address, from the catalog or from the peer. Its latest run wins, so a node
    /// that moves can be answered before the catalog knows.
    pub fn learn(&self, profile: &Profile) {
        let peers = &mut self.entries().peers;
        if peers.get(&profile.id).is_none_or(|known| known.boot < profile.boot) {
            peers.insert(profile.id, profile.clone());
        }
    }

    pub fn address(&self, node: NodeId) -> Option<String> {
        self.entries().peers.get(&node).map(|profile| profile.transport_address.clone())
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
