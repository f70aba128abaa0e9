//! How a node founds a cluster, joins one, says that it has restarted, or learns that it may not.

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

/// What a cluster is founded with.
#[derive(Debug)]
pub(crate) struct BootstrapConfig {
    pub cluster: ClusterId,
    /// The other initial members, which join like any node.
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

/// Announces this run of this node until the catalog has it.
#[derive(Debug)]
pub(crate) struct Admission {
    announce: Announce,
    /// Members to ask, for a node that has no catalog yet.
    pub contacts: Vec<NodeId>,
    /// When this node was first told that its name is in use.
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
        // Not through its own Raft node, which hears of no leader if it is no longer a voter.
        let contacts = if known.is_some() { Vec::new() } else { self.contacts.clone() };
        for node in catalog.members.keys().copied().chain(contacts) {
            env.send(node, Kind::Announce(self.announce.clone()));
        }
    }

    /// Whether a rejection is final. A node that replaces itself may be told that its name is in
    /// use until the others notice that its old self is down.
    pub fn is_final(&mut self, rejection: &JoinRejection, env: &Env) -> bool {
        rejection.node == env.me
            && (rejection.cause() == Cause::Removed
                || env.now - *self.rejected_at.get_or_insert(env.now) > PEER_TIMEOUT + PEER_TIMEOUT)
    }

    /// Passes another node's announcement on to Raft, or turns it away.
    pub fn on_announce(mut announce: Announce, catalog: &Catalog, env: &mut Env) {
        let node = announce.info.id;
        let same_name = catalog.member_named(&announce.info.name).map(|it| &it.info);
        match same_name.filter(|same_name| same_name.id != node) {
            _ if catalog.was_removed(node) => Self::reject(node, Cause::Removed, env),
            // One that had the same address is gone, whatever this node last heard of it.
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
