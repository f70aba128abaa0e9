//! The inputs of a node's state machines, and the queues that deliver them.

use std::sync::Arc;

use pawl_proto::NodeId;
use pawl_proto::peer_message::Kind;
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{mpsc, oneshot};

use super::{Call, CallId, MachineLayout, MachineMessage, NodeStatus, Reply};
use crate::counters::{Counter, Counters};
use crate::limits::INBOX_CAPACITY;
use crate::storage::{DiskEvent, MachineId};

/// An input, or a client's call with the channel for its reply.
#[derive(Debug)]
pub(crate) enum InboxMessage {
    Input(Input),
    Call(Call, oneshot::Sender<Reply>),
}

/// The sending side of all machines' queues. It gives each input to the machine that it is for.
#[derive(Clone, Debug)]
pub(crate) struct Inbox {
    layout: MachineLayout,
    queues: Arc<[(mpsc::Sender<InboxMessage>, mpsc::UnboundedSender<Input>)]>,
    counters: Arc<Counters>,
}

/// The receiving side of one machine's queues.
#[derive(Debug)]
pub(crate) struct InboxReceiver {
    /// From clients and peers. They wait while it is full, which is how a busy node slows them.
    pub external: mpsc::Receiver<InboxMessage>,
    /// From the node's own machines and workers, which must never wait for each other. What they
    /// send follows from work that the node has already accepted.
    pub internal: mpsc::UnboundedReceiver<Input>,
}

impl Inbox {
    /// Returns the inbox, and the receivers in the order of their machines.
    pub fn new(layout: MachineLayout, counters: Arc<Counters>) -> (Self, Vec<InboxReceiver>) {
        let (queues, receivers): (Vec<_>, Vec<_>) = (0..=layout.data_machine_count())
            .map(|_| {
                let (external_sender, external) = mpsc::channel(INBOX_CAPACITY);
                let (internal_sender, internal) = mpsc::unbounded_channel();
                ((external_sender, internal_sender), InboxReceiver { external, internal })
            })
            .unzip();
        (Self { layout, queues: queues.into(), counters }, receivers)
    }

    /// Queues a peer's message. Does nothing if the node has stopped.
    pub async fn deliver(&self, from: NodeId, message: Kind) {
        let machine = self.layout.receiver(&message);
        self.send(machine, InboxMessage::Input(Input::Message(from, message))).await;
    }

    /// Queues a call, and waits for its reply. Returns `None` if the node stops first.
    pub async fn call(&self, call: Call) -> Option<Reply> {
        let machine = match &call {
            Call::Execute(batch, _) => self.layout.owner(batch.partition),
            _ => MachineId::CONTROL,
        };
        let (sender, reply) = oneshot::channel();
        self.send(machine, InboxMessage::Call(call, sender)).await;
        reply.await.ok()
    }

    /// Queues a message that this node has sent to itself.
    pub fn deliver_local(&self, me: NodeId, message: Kind) {
        self.notify(self.layout.receiver(&message), Input::Message(me, message));
    }

    /// Queues an input from within the node, without waiting.
    pub fn notify(&self, machine: MachineId, input: Input) {
        self.queues[machine.0 as usize].1.send(input).ok();
    }

    /// Tells every machine that messages to or from `peer` may have been lost.
    pub fn notify_reconnected(&self, peer: NodeId) {
        self.queues.iter().for_each(|(_, queue)| drop(queue.send(Input::Reconnected(peer))));
    }

    async fn send(&self, machine: MachineId, message: InboxMessage) {
        let (queue, _) = &self.queues[machine.0 as usize];
        if let Err(TrySendError::Full(message)) = queue.try_send(message) {
            self.counters.increment(Counter::InboxWaits);
            Box::pin(queue.send(message)).await.ok();
        }
    }
}

/// An event for a state machine to handle.
#[derive(Debug)]
pub(crate) enum Input {
    Tick,
    Call(CallId, Call),
    Message(NodeId, Kind),
    /// A connection with the peer broke or was re-established, so messages may have been lost.
    Reconnected(NodeId),
    Disk(DiskEvent),
    Machine(MachineMessage),
    /// Only for a data machine.
    Status(Arc<NodeStatus>),
    /// Only for the control machine. The peer's process has ended: its address refuses connections,
    /// or another node listens there.
    PeerGone(NodeId),
    /// Only for the control machine: members from which a node that has no metadata yet can request
    /// admission.
    Contacts(Vec<NodeId>),
}
