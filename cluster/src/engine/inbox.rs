//! The way into the state machine.

use tokio::sync::{mpsc, oneshot};

use crate::limits::INBOX_INPUTS;
use crate::machine::{Call, Input, Reply};

/// What waits in the inbox.
#[derive(Debug)]
pub(crate) enum Delivery {
    Input(Input),
    Call(Call, oneshot::Sender<Reply>),
}

/// Senders wait while it is full, which is how a busy node slows its peers and clients.
#[derive(Clone, Debug)]
pub(crate) struct Inbox(mpsc::Sender<Delivery>);

impl Inbox {
    pub(super) fn new() -> (Self, mpsc::Receiver<Delivery>) {
        let (sender, receiver) = mpsc::channel(INBOX_INPUTS);
        (Self(sender), receiver)
    }

    /// Does nothing if the node has stopped.
    pub async fn send(&self, input: Input) {
        self.0.send(Delivery::Input(input)).await.ok();
    }

    /// Returns nothing if the node stops before it replies.
    pub async fn call(&self, call: Call) -> Option<Reply> {
        let (sender, reply) = oneshot::channel();
        self.0.send(Delivery::Call(call, sender)).await.ok()?;
        reply.await.ok()
    }
}
