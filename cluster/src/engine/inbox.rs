//! The way into the state machine.

use tokio::sync::{mpsc, oneshot};

use crate::limits::INBOX_CAPACITY;
use crate::machine::{Call, Input, Reply};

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
    pub(super) fn new() -> (Self, mpsc::Receiver<InboxMessage>) {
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
