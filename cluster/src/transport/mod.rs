//! Messages between nodes.
//!
//! A node dials each peer several times, and only sends on what it dials. Heartbeats and Raft have
//! one connection to themselves, so that no bulk can delay them. Everything else takes the other
//! connections in turn, and so arrives in any order. A message that finds no connection, or a full
//! queue, is dropped: its owner sends it again.

mod address_book;
mod discovery;
mod link;
mod listener;
mod predecessor;
mod wire;

use std::collections::BTreeMap;
use std::sync::Arc;

use pawl_proto::peer_message::Kind;
use pawl_proto::{Envelope, NodeId};
use tokio::task::JoinSet;

pub(crate) use address_book::AddressBook;
pub(crate) use discovery::{Discovery, discover, exchange_addresses, rediscover_until_admitted};
pub(crate) use listener::listen;
pub(crate) use predecessor::{ClusterConflict, await_conflict};
#[cfg(feature = "fuzzing")]
pub use wire::fuzz_frames;

use self::link::Link;
use crate::env::Inbox;
use crate::host::Network;
use crate::limits::{DATA_LINKS_PER_PEER, ENTRY_BATCH_BYTES};

const CONTROL_LINK: usize = 0;

/// The sending side.
pub(crate) struct Transport {
    network: Arc<dyn Network>,
    address_book: Arc<AddressBook>,
    inbox: Inbox,
    links: BTreeMap<(NodeId, usize), Link>,
    /// The data connection that each peer's last envelope took.
    last_link: BTreeMap<NodeId, usize>,
    tasks: JoinSet<()>,
}

impl Transport {
    pub fn new(network: Arc<dyn Network>, address_book: Arc<AddressBook>, inbox: Inbox) -> Self {
        let (links, last_link) = (BTreeMap::new(), BTreeMap::new());
        Self { network, address_book, inbox, links, last_link, tasks: JoinSet::new() }
    }

    /// Sends the messages of one turn, in as few envelopes as their sizes allow.
    pub fn send(&mut self, messages: Vec<(NodeId, Kind)>) {
        let mut pending: BTreeMap<(NodeId, bool), (Envelope, usize)> = BTreeMap::new();
        for (to, message) in messages {
            let is_control = matches!(
                message,
                Kind::Raft(_) | Kind::Heartbeat(_) | Kind::Announce(_) | Kind::JoinRejection(_)
            );
            let (envelope, bytes) = pending.entry((to, is_control)).or_default();
            *bytes += message.encoded_len();
            envelope.messages.push(message.into());
            if *bytes >= ENTRY_BATCH_BYTES
                && let Some((envelope, _)) = pending.remove(&(to, is_control))
            {
                self.send_envelope(to, is_control, &envelope);
            }
        }
        for ((to, is_control), (envelope, _)) in pending {
            self.send_envelope(to, is_control, &envelope);
        }
    }

    /// Closes the connections to all but these nodes.
    pub fn retain(&mut self, should_keep: impl Fn(NodeId) -> bool) {
        self.links.retain(|(node, _), _| should_keep(*node));
        self.last_link.retain(|node, _| should_keep(*node));
        while self.tasks.try_join_next().is_some() {}
    }

    fn send_envelope(&mut self, to: NodeId, is_control: bool, envelope: &Envelope) {
        let number = if is_control {
            CONTROL_LINK
        } else {
            let last = self.last_link.entry(to).or_default();
            *last = *last % DATA_LINKS_PER_PEER + 1;
            *last
        };
        let link = self.links.entry((to, number)).or_insert_with(|| {
            let (link, task) =
                Link::new(to, self.network.clone(), self.address_book.clone(), self.inbox.clone());
            self.tasks.spawn(task);
            link
        });
        link.send(wire::frame(envelope));
    }
}
