//! Bootstraps a cluster, and admits nodes to it.
//!
//! Joining and restarting use the same protocol. The node sends an `Announce` to the members until
//! its own catalog shows its current incarnation. A member that receives the announcement proposes
//! it to Raft, or rejects it if the node was removed or another live member has its name.
//!
//! A node that lost its data directory comes back with a new id and its old name. It replaces the
//! member of that name, provided that the member is down or had the same address.

use pawl_proto::join_rejection::Cause;
use pawl_proto::peer_message::Kind;
use pawl_proto::{
    Announce, ClusterId, JoinRejection, Member, NodeId, NodeInfo, RaftRecord, command,
};
use prost::Message;

use super::Consensus;
use crate::env::Env;
use crate::metadata::Catalog;
use crate::timing::{HEARTBEAT_INTERVAL, PEER_TIMEOUT, Ticks};

/// The initial configuration of a new cluster.
#[derive(Debug)]
pub(crate) struct BootstrapConfig {
    pub cluster: ClusterId,
    /// The names of the other initial members, which join like any other node.
    pub awaited_members: Vec<String>,
    pub lock_types: Vec<String>,
}

impl BootstrapConfig {
    /// The first Raft record of a cluster whose only member so far is `first_member`.
    pub fn initial_record(self, first_member: &NodeInfo) -> RaftRecord {
        let member = Member { info: first_member.clone(), leaving: false };
        let mut catalog = Catalog::default();
        catalog.cluster = Some(self.cluster);
        catalog.members.insert(first_member.id, member);
        catalog.awaited_members = self.awaited_members;
        catalog.lock_types = self.lock_types;
        Consensus::initial_record(
            first_member.id,
            1,
            1,
            catalog.to_snapshot().encode_to_vec().into(),
        )
    }
}

/// Announces this node's current incarnation until the catalog has recorded it.
#[derive(Debug)]
pub(crate) struct Admission {
    announce: Announce,
    /// The members to announce to while this node is not in its own catalog.
    pub contacts: Vec<NodeId>,
    /// When this node was first rejected because its name was in use.
    rejected_at: Option<Ticks>,
}

impl Admission {
    pub fn new(info: NodeInfo, contacts: Vec<NodeId>) -> Self {
        Self { announce: Announce { info, ..Announce::default() }, contacts, rejected_at: None }
    }

    pub fn tick(&self, catalog: &Catalog, env: &mut Env) {
        let known = catalog.members.get(&env.me).map(|member| member.info.incarnation);
        if known.is_some_and(|incarnation| incarnation >= env.incarnation)
            || !env.now.is_multiple_of(HEARTBEAT_INTERVAL)
        {
            return;
        }

        // The announcement is sent to the members instead of being proposed locally. If this node
        // has been removed from the Raft group, it never hears from a leader to propose to.
        let contacts = if known.is_some() { Vec::new() } else { self.contacts.clone() };
        for node in catalog.members.keys().copied().chain(contacts) {
            env.send(node, Kind::Announce(self.announce.clone()));
        }
    }

    /// Whether this node should give up after a rejection. A node that replaces a member of the
    /// same name is rejected until the others notice that the old member is down, so "name in use"
    /// is final only after twice the peer timeout.
    pub fn is_final(&mut self, rejection: &JoinRejection, env: &Env) -> bool {
        rejection.node == env.me
            && (rejection.cause() == Cause::Removed
                || env.now - *self.rejected_at.get_or_insert(env.now) > PEER_TIMEOUT + PEER_TIMEOUT)
    }

    /// Proposes a node's announcement to Raft, or rejects it.
    pub fn on_announce(mut announce: Announce, catalog: &Catalog, env: &mut Env) {
        let node = announce.info.id;
        let same_name = catalog.member_named(&announce.info.name).map(|it| &it.info);
        match same_name.filter(|same_name| same_name.id != node) {
            _ if catalog.was_removed(node) => Self::reject(node, Cause::Removed, env),
            // A member with the same address must be gone, since the new node now listens there.
            // That holds even if this node still considers the member up.
            Some(same_name)
                if same_name.transport_address != announce.info.transport_address
                    && !env.peers.is_down(same_name.id) =>
            {
                Self::reject(node, Cause::NameInUse, env);
            }
            same_name => {
                announce.replaces = same_name.map(|same_name| same_name.id);
                env.propose(command::Kind::Announce(announce));
            }
        }
    }

    pub fn reject(node: NodeId, cause: Cause, env: &mut Env) {
        env.send(node, Kind::JoinRejection(JoinRejection { node, cause: cause.into() }));
    }
}
