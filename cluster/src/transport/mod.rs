//! Carries messages between nodes, and finds the cluster when a node starts.
//!
//! # Delivery
//!
//! The transport is best-effort. A message can be lost, or overtaken by a later one. The protocols
//! above it tolerate both, and resend what they need, so the transport has no acknowledgements of
//! its own. A message is dropped if its peer cannot be reached or its queue is full.
//!
//! The transport does report two events, so that the state machine need not wait for a timeout:
//!
//! | input                | meaning                                                           |
//! | -------------------- | ----------------------------------------------------------------- |
//! | `Input::Reconnected` | A connection broke or was opened, so messages may have been lost. |
//! | `Input::PeerGone`    | The peer's port refused a connection, or another node now has it. |
//!
//! # Connections
//!
//! A connection carries messages in one direction only, from the node that dialled it. A node opens
//! several connections, called *links*, to each peer:
//!
//! - The control link carries heartbeats, Raft and join messages, so that bulk data cannot delay
//!   them and cause a needless failover.
//! - The data links carry everything else, in round-robin order. That is why messages can arrive in
//!   any order.
//!
//! Each connection begins with a handshake, in which both sides send a `Hello` with their identity
//! and their cluster. Messages flow only between different nodes of the same cluster. Both sides
//! then send keepalives, and close a connection that stays silent.
//!
//! # Files
//!
//! | module           | contents                                                     |
//! | ---------------- | ------------------------------------------------------------ |
//! | [`wire`]         | Framing and the handshake.                                   |
//! | [`link`]         | An outgoing connection, with its queue and its reconnection. |
//! | [`listener`]     | Incoming connections.                                        |
//! | [`address_book`] | This node's `Hello`, and the addresses of its peers.         |
//! | [`discovery`]    | Whether a node with an empty directory bootstraps or joins.  |
//! | [`predecessor`]  | Detects a cluster that was bootstrapped by mistake.          |

mod address_book;
mod discovery;
mod link;
mod listener;
mod predecessor;
mod wire;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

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
use crate::counters::{Counter, Counters};
use crate::env::{Inbox, NodeContext};
use crate::host::Network;
use crate::limits::{DATA_LINKS_PER_PEER, ENTRY_BATCH_BYTES};

const CONTROL_LINK: usize = 0;

/// The sending side of the transport, which all machines share. It opens links on demand.
pub(crate) struct Transport {
    me: NodeId,
    network: Arc<dyn Network>,
    address_book: Arc<AddressBook>,
    inbox: Inbox,
    max_queue_bytes: usize,
    counters: Arc<Counters>,
    links: Mutex<Links>,
}

#[derive(Default)]
struct Links {
    links: BTreeMap<(NodeId, usize), Link>,
    /// For each peer, the data link that carried the last envelope.
    last_link: BTreeMap<NodeId, usize>,
    tasks: JoinSet<()>,
}

impl Transport {
    pub fn new(
        node: &NodeContext,
        network: Arc<dyn Network>,
        address_book: Arc<AddressBook>,
        inbox: Inbox,
    ) -> Self {
        Self {
            me: node.me,
            network,
            address_book,
            inbox,
            max_queue_bytes: node.sizes.link_queue_bytes,
            counters: node.counters.clone(),
            links: Mutex::default(),
        }
    }

    /// Sends the messages of one turn, in as few envelopes as their sizes allow.
    pub fn send(&self, messages: Vec<(NodeId, Kind)>) {
        let mut pending: BTreeMap<(NodeId, bool), (Envelope, usize)> = BTreeMap::new();
        for (to, message) in messages {
            if to == self.me {
                self.inbox.deliver_local(to, message);
                continue;
            }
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

    /// Closes the links to every node for which `should_keep` returns false.
    pub fn retain(&self, should_keep: impl Fn(NodeId) -> bool) {
        let Links { links, last_link, tasks } = &mut *self.links();
        links.retain(|(node, _), _| should_keep(*node));
        last_link.retain(|node, _| should_keep(*node));
        while tasks.try_join_next().is_some() {}
    }

    fn send_envelope(&self, to: NodeId, is_control: bool, envelope: &Envelope) {
        let frame = wire::frame(envelope);
        let Links { links, last_link, tasks } = &mut *self.links();
        let number = if is_control {
            CONTROL_LINK
        } else {
            // Data links are numbered from 1, after the control link.
            let last = last_link.entry(to).or_default();
            *last = *last % DATA_LINKS_PER_PEER + 1;
            *last
        };
        let link = links.entry((to, number)).or_insert_with(|| {
            let (link, task) =
                Link::new(to, self.network.clone(), self.address_book.clone(), self.inbox.clone());
            tasks.spawn(task);
            link
        });
        link.send(frame, self.max_queue_bytes);
    }

    fn links(&self) -> MutexGuard<'_, Links> {
        self.counters.lock(&self.links, Counter::LinkLockWaits)
    }
}
