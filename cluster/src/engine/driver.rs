//! The event loop of one state machine: the task that owns it.
//!
//! Each iteration lets the machine take a turn, dispatches the turn's effects, waits for an input,
//! and then delivers every other input that is ready. Under load more inputs arrive between turns,
//! so batches grow without any timer.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use futures::future::BoxFuture;
use pawl_proto::join_rejection::Cause;
use tokio::sync::oneshot;

use super::HaltReason;
use super::outputs::Outputs;
use crate::env::{CallId, InboxMessage, InboxReceiver, Input, NodeStatus, Reply};
use crate::host::Clock;
use crate::limits::INBOX_CAPACITY;
use crate::machine::{ControlMachine, DataMachine, Machine};
use crate::storage::{self, MachineId};
use crate::timing::TICK;
use crate::wall_clock::ClockReading;

pub(super) struct Driver<M> {
    id: MachineId,
    machine: M,
    inbox: InboxReceiver,
    outputs: Arc<Outputs>,
    clock: Arc<dyn Clock>,
    tick: BoxFuture<'static, ()>,
    wants_another_turn: bool,
    /// The inputs for the next turn.
    inputs: Vec<InboxMessage>,
    /// Where to send the reply to each open call from a local client.
    pending_calls: BTreeMap<CallId, oneshot::Sender<Reply>>,
    next_call: CallId,
}

impl<M: Machine> Driver<M> {
    pub fn new(
        id: MachineId,
        machine: M,
        inbox: InboxReceiver,
        outputs: Arc<Outputs>,
        clock: Arc<dyn Clock>,
    ) -> Self {
        Self {
            id,
            machine,
            inbox,
            outputs,
            tick: clock.sleep(TICK),
            clock,
            wants_another_turn: false,
            inputs: Vec::new(),
            pending_calls: BTreeMap::new(),
            next_call: CallId(0),
        }
    }

    pub fn take_turn(&mut self) -> storage::Result<()> {
        let mut effects = self.machine.turn(ClockReading::read(&*self.clock))?;
        self.wants_another_turn = effects.wants_another_turn;

        // Reply last, so that a client finds the index that it has just created.
        let replies = std::mem::take(&mut effects.replies);
        self.outputs.dispatch(self.id, effects);
        for (call, reply) in replies {
            if let Some(reply_sender) = self.pending_calls.remove(&call) {
                reply_sender.send(reply).ok();
            }
        }
        Ok(())
    }

    /// Waits until another turn is due, and takes the inputs for it.
    async fn receive_inputs(&mut self) {
        tokio::select! {
            biased;
            () = &mut self.tick => {
                // Schedule the next tick from now. Ticks that were missed during a pause are not
                // made up, so a node that resumes does not declare its peers down.
                self.tick = self.clock.sleep(TICK);
                self.inputs.push(InboxMessage::Input(Input::Tick));
            }
            Some(input) = self.inbox.internal.recv() => self.inputs.push(InboxMessage::Input(input)),
            Some(message) = self.inbox.external.recv() => self.inputs.push(message),
            () = std::future::ready(()), if self.wants_another_turn => {}
        }

        // Let every other ready task add its inputs to the batch. The queues are drained only up to
        // a limit, so that busy senders cannot postpone the turn.
        tokio::task::yield_now().await;
        let internal = std::iter::from_fn(|| self.inbox.internal.try_recv().ok());
        self.inputs.extend(internal.map(InboxMessage::Input).take(INBOX_CAPACITY));
        let external = std::iter::from_fn(|| self.inbox.external.try_recv().ok());
        self.inputs.extend(external.take(INBOX_CAPACITY));
    }

    fn deliver_inputs(&mut self) -> storage::Result<()> {
        self.inputs.drain(..).try_for_each(|message| {
            self.machine.handle(match message {
                InboxMessage::Input(input) => input,
                InboxMessage::Call(call, reply_sender) => {
                    self.next_call.0 += 1;
                    self.pending_calls.insert(self.next_call, reply_sender);
                    Input::Call(self.next_call, call)
                }
            })
        })
    }
}

impl Driver<ControlMachine> {
    /// Runs the machine, which must have taken its first turn. Returns `Ok` only when the node has
    /// left its cluster on request.
    pub async fn run(mut self) -> Result<(), HaltReason> {
        loop {
            match self.machine.join_rejection() {
                Some(Cause::Removed) if self.machine.is_leaving() => return Ok(()),
                Some(Cause::Removed) => return Err(HaltReason::Removed),
                Some(Cause::NameInUse) => return Err(HaltReason::NameInUse),
                None if self.machine.must_restart() => return Err(HaltReason::OutdatedIncarnation),
                None if self.machine.has_failed_machine() => return Err(HaltReason::StuckMachine),
                None => {}
            }
            self.receive_inputs().await;
            self.deliver_inputs()?;
            self.outputs.disk.tick(self.machine.now());
            self.take_turn()?;
        }
    }
}

impl Driver<DataMachine> {
    pub async fn run(mut self) -> storage::Result<Infallible> {
        let mut known: Option<Arc<NodeStatus>> = None;
        loop {
            // Whoever sent an input had seen no later status than this.
            let status = self.outputs.status();
            if known.as_ref().is_none_or(|known| !Arc::ptr_eq(known, &status)) {
                known = Some(status.clone());
                self.machine.handle(Input::Status(status))?;
            }
            self.deliver_inputs()?;
            self.take_turn()?;
            self.receive_inputs().await;
        }
    }
}
