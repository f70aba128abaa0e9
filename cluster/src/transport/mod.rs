//! Messages between nodes.
//!
//! A node dials each peer several times, and only sends on what it dials. Heartbeats and Raft have
//! one connection to themselves, so that no bulk can delay them. Everything else takes the other
//! connections in turn, and so arrives in any order. A message that finds no connection, or a full
//! queue, is dropped: its owner sends it again.

mod directory;
mod discovery;
mod link;
mod listener;
mod predecessor;
mod wire;

#[cfg(feature = "fuzzing")]
pub use wire::fuzz_frames;

use std::collections::BTreeMap;
use std::sync::Arc;

use pawl_proto::peer_message::Kind;
use pawl_proto::{Envelope, NodeId};
use tokio::task::JoinSet;

pub(crate) use directory::Directory;
pub(crate) use discovery::{Discovery, discover, introduce, persevere};
pub(crate) use listener::listen;
pub(crate) use predecessor::{Conflict, await_conflict};

use self::link::Link;
use crate::engine::Inbox;
use crate::host::Network;
use crate::limits::{BATCH_BYTES, DATA_LINKS};

const CONTROL_LINK: usize = 0;

/// The sending side.
pub(crate) struct Transport {
    network: Arc<dyn Network>,
    directory: Arc<Directory>,
    inbox: Inbox,
    links: BTreeMap<(NodeId, usize), Link>,
    /// The data connection that each peer's last envelope took.
    turns: BTreeMap<NodeId, usize>,
    tasks: JoinSet<()>,
}

impl Transport {
    pub fn new(network: Arc<dyn Network>, directory: Arc<Directory>, inbox: Inbox) -> Self {
        let (links, turns) = (BTreeMap::new(), BTreeMap::new());
        Self { network, directory, inbox, links, turns, tasks: JoinSet::new() }
    }

    /// Sends the messages of one turn, in as few envelopes as their sizes allow.
    pub fn send(&mut self, messages: Vec<(NodeId, Kind)>) {
        let mut open: BTreeMap<(NodeId, bool), (Envelope, usize)> = BTreeMap::new();
        for (to, message) in messages {
            let is_control = matches!(
                message,
                Kind::Raft(_) | Kind::Heartbeat(_) | Kind::Announce(_) | Kind::Rejection(_)
            );
            let (envelope, bytes) = open.entry((to, is_control)).or_default();
            *bytes += message.encoded_len();
            envelope.messages.push(message.into());
            if *bytes >= BATCH_BYTES
                && let Some((envelope, _)) = open.remove(&(to, is_control))
            {
                self.post(to, is_control, &envelope);
            }
        }
        for ((to, is_control), (envelope, _)) in open {
            self.post(to, is_control, &envelope);
        }
    }

    /// Closes the connections to all but these nodes.
    pub fn retain(&mut self, is_wanted: impl Fn(NodeId) -> bool) {
        self.links.retain(|(node, _), _| is_wanted(*node));
        self.turns.retain(|node, _| is_wanted(*node));
        while self.tasks.try_join_next().is_some() {}
    }

    fn post(&mut self, to: NodeId, is_control: bool, envelope: &Envelope) {
        let number = if is_control {
            CONTROL_LINK
        } else {
            let turn = self.turns.entry(to).or_default();
            *turn = *turn % DATA_LINKS + 1;
            *turn
        };
        let link = self.links.entry((to, number)).or_insert_with(|| {
            let (link, task) =
                Link::new(to, self.network.clone(), self.directory.clone(), self.inbox.clone());
            self.tasks.spawn(task);
            link
        });
        link.send(wire::frame(envelope));
    }
}
