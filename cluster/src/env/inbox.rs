//! The state machine's inputs, and the channel that delivers them.

use pawl_proto::peer_message::Kind;
use pawl_proto::{ForwardReply, NodeId};
use tokio::sync::{mpsc, oneshot};

use super::{Call, CallId, Reply};
use crate::limits::INBOX_CAPACITY;
use crate::storage::DiskEvent;

/// An input, or a client's call with the channel for its reply.
#[derive(Debug)]
pub(crate) enum InboxMessage {
    Input(Input),
    Call(Call, oneshot::Sender<Reply>),
}

/// The sending side of the machine's input queue. Senders wait while the queue is full, which is
/// how a busy node applies backpressure to its peers and clients.
#[derive(Clone, Debug)]
pub(crate) struct Inbox(mpsc::Sender<InboxMessage>);

impl Inbox {
    pub(crate) fn new() -> (Self, mpsc::Receiver<InboxMessage>) {
        let (sender, receiver) = mpsc::channel(INBOX_CAPACITY);
        (Self(sender), receiver)
    }

    /// Queues an input. Does nothing if the node has stopped.
    pub async fn send(&self, input: Input) {
        self.0.send(InboxMessage::Input(input)).await.ok();
    }

    /// Queues a call, and waits for its reply. Returns `None` if the node stops first.
    pub async fn call(&self, call: Call) -> Option<Reply> {
        let (sender, reply) = oneshot::channel();
        self.0.send(InboxMessage::Call(call, sender)).await.ok()?;
        reply.await.ok()
    }
}

/// An event for the state machine to handle.
#[derive(Debug)]
pub(crate) enum Input {
    Tick,
    Call(CallId, Call),
    Message(NodeId, Kind),
    /// A connection with the peer broke or was re-established, so messages may have been lost.
    Reconnected(NodeId),
    /// The peer's process has ended: its address refuses connections, or another node listens
    /// there.
    PeerGone(NodeId),
    /// Members from which a node that has no metadata yet can request admission.
    Contacts(Vec<NodeId>),
    Disk(DiskEvent),
    /// The search service's reply to a shard search, and the coordinating node to send it to.
    SearchReply(NodeId, ForwardReply),
}
