//! How a node founds a cluster, joins one, says that it has restarted, or learns that it may not.

use pawl_proto::peer_message::Kind;
use pawl_proto::rejection::Cause;
use pawl_proto::{Announce, ClusterId, Member, NodeId, Profile, RaftRecord, Rejection, command};
use prost::Message;

use super::{Catalog, Consensus};
use crate::machine::Env;
use crate::timing::{HEARTBEAT, SILENCE, Ticks};

/// What a cluster is founded with.
#[derive(Debug)]
pub(crate) struct Charter {
    pub cluster: ClusterId,
    /// The other initial members, which join like any node.
    pub awaited: Vec<String>,
    pub lock_types: Vec<String>,
}

impl Charter {
    /// The first Raft record of a cluster whose only member so far is `founder`.
    pub fn genesis(self, founder: &Profile) -> RaftRecord {
        let member = Member { profile: founder.clone(), leaving: false };
        let catalog = Catalog {
            cluster: Some(self.cluster),
            members: [(founder.id, member)].into(),
            awaited: self.awaited,
            lock_types: self.lock_types,
            ..Catalog::default()
        };
        Consensus::genesis(founder.id, 1, 1, catalog.to_snapshot().encode_to_vec().into())
    }
}

/// Announces this run of this node until the catalog has it.
#[derive(Debug)]
pub(crate) struct Admission {
    announce: Announce,
    /// Members to ask, for a node that has no catalog yet.
    pub contacts: Vec<NodeId>,
    /// When this node was first told that its name is in use.
    refused_at: Option<Ticks>,
}

impl Admission {
    pub fn new(profile: Profile, contacts: Vec<NodeId>) -> Self {
        Self { announce: Announce { profile, ..Announce::default() }, contacts, refused_at: None }
    }

    pub fn tick(&self, catalog: &Catalog, env: &mut Env) {
        let known = catalog.members.get(&env.me).map(|member| member.profile.boot);
        if known.is_some_and(|boot| boot >= env.boot) || !env.now.is_every(HEARTBEAT) {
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
    pub fn is_final(&mut self, rejection: &Rejection, env: &Env) -> bool {
        rejection.node == env.me
            && (rejection.cause() == Cause::Removed
                || env.now - *self.refused_at.get_or_insert(env.now) > SILENCE + SILENCE)
    }

    /// Passes another node's announcement on to Raft, or turns it away.
    pub fn on_announce(mut announce: Announce, catalog: &Catalog, env: &mut Env) {
        let node = announce.profile.id;
        let namesake = catalog.member_named(&announce.profile.name).map(|it| &it.profile);
        match namesake.filter(|namesake| namesake.id != node) {
            _ if catalog.was_removed(node) => Self::reject(node, Cause::Removed, env),
            // One that had the same address is gone, whatever this node last heard of it.
            Some(namesake)
                if namesake.transport_address != announce.profile.transport_address
                    && !env.peers.is_down(namesake.id) =>
            {
                Self::reject(node, Cause::NameInUse, env);
            }
            namesake => {
                announce.replaces = namesake.map(|namesake| namesake.id);
                env.propose(command::Kind::Announce(announce));
            }
        }
    }

    pub fn reject(node: NodeId, cause: Cause, env: &mut Env) {
        env.send(node, Kind::Rejection(Rejection { node, cause: cause.into() }));
    }
}
