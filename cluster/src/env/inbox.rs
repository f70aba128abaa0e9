//! The way into the state machine.

use pawl_proto::peer_message::Kind;
use pawl_proto::{ForwardReply, NodeId};
use tokio::sync::{mpsc, oneshot};

use super::{Call, CallId, Reply};
use crate::limits::INBOX_CAPACITY;
use crate::storage::DiskEvent;

/// What waits in the inbox.
#[derive(Debug)]
pub(crate) enum InboxMessage {
    Input(Input),
    Call(Call, oneshot::Sender<Reply>),
}

/// Senders wait while it is full, which is how a busy node slows its peers and clients.
#[derive(Clone, Debug)]
pub(crate) struct Inbox(mpsc::Sender<InboxMessage>);

impl Inbox {
    pub(crate) fn new() -> (Self, mpsc::Receiver<InboxMessage>) {
        let (sender, receiver) = mpsc::channel(INBOX_CAPACITY);
        (Self(sender), receiver)
    }

    /// Does nothing if the node has stopped.
    pub async fn send(&self, input: Input) {
        self.0.send(InboxMessage::Input(input)).await.ok();
    }

    /// Returns nothing if the node stops before it replies.
    pub async fn call(&self, call: Call) -> Option<Reply> {
        let (sender, reply) = oneshot::channel();
        self.0.send(InboxMessage::Call(call, sender)).await.ok()?;
        reply.await.ok()
    }
}

/// Something that happened.
#[derive(Debug)]
pub(crate) enum Input {
    Tick,
    Call(CallId, Call),
    Message(NodeId, Kind),
    /// A connection with the peer broke or was made anew, so messages may have been lost.
    Reconnected(NodeId),
    /// Nothing listens where the peer did, or another node does.
    PeerGone(NodeId),
    /// Members that a node with no metadata can ask for admission.
    Contacts(Vec<NodeId>),
    Disk(DiskEvent),
    /// The finder's answer to a search, for this node.
    SearchReply(NodeId, ForwardReply),
}
