//! The event loop: the one task that owns the state machine.
//!
//! Each iteration lets the machine take a turn, dispatches the turn's effects, waits for an input,
//! and then delivers every other input that is ready. Under load more inputs arrive between turns,
//! so batches grow without any timer.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::FutureExt;
use pawl_proto::join_rejection::Cause;
use tokio::sync::{mpsc, oneshot, watch};

use super::HaltReason;
use super::disk::DiskWorkers;
use crate::env::{CallId, Effects, InboxMessage, Input, Reply};
use crate::host::Clock;
use crate::indexing::SearchService;
use crate::limits::INBOX_CAPACITY;
use crate::machine::Machine;
use crate::metadata::Catalog;
use crate::storage;
use crate::timing::TICK;
use crate::transport::{AddressBook, Transport};
use crate::wall_clock::{ClockReading, PeerClocks};

pub(super) struct Driver {
    machine: Machine,
    disk: DiskWorkers,
    search_service: SearchService,
    transport: Transport,
    address_book: Arc<AddressBook>,
    catalog: watch::Sender<Arc<Catalog>>,
    peer_clocks: watch::Sender<PeerClocks>,
    /// Where to send the reply to each open call from a local client.
    pending_calls: BTreeMap<CallId, oneshot::Sender<Reply>>,
    next_call: CallId,
}

impl Driver {
    pub fn new(
        machine: Machine,
        disk: DiskWorkers,
        search_service: SearchService,
        transport: Transport,
        address_book: Arc<AddressBook>,
        catalog: watch::Sender<Arc<Catalog>>,
        peer_clocks: watch::Sender<PeerClocks>,
    ) -> Self {
        let pending_calls = BTreeMap::new();
        let next_call = CallId(0);
        Self {
            machine,
            disk,
            search_service,
            transport,
            address_book,
            catalog,
            peer_clocks,
            pending_calls,
            next_call,
        }
    }

    /// Runs the state machine. Returns `Ok` only when the node has left its cluster on request.
    pub async fn run(
        mut self,
        mut inbox: mpsc::Receiver<InboxMessage>,
        clock: Arc<dyn Clock>,
    ) -> Result<(), HaltReason> {
        let mut tick = clock.sleep(TICK);
        loop {
            let effects = self.machine.turn(ClockReading::read(&*clock))?;
            let wants_another_turn = effects.wants_another_turn;
            self.dispatch_effects(effects);
            match self.machine.join_rejection() {
                Some(Cause::Removed) if self.machine.is_leaving() => return Ok(()),
                Some(Cause::Removed) => return Err(HaltReason::Removed),
                Some(Cause::NameInUse) => return Err(HaltReason::NameInUse),
                None if self.machine.must_restart() => return Err(HaltReason::OutdatedIncarnation),
                None => {}
            }

            tokio::select! {
                biased;
                () = &mut tick => {
                    // Schedule the next tick from now. Ticks that were missed during a pause are
                    // not made up, so a node that resumes does not declare its peers down.
                    tick = clock.sleep(TICK);
                    self.peer_clocks.send_replace(self.machine.peer_clocks().clone());
                    self.machine.handle(Input::Tick)?;
                    self.disk.tick(self.machine.now());
                }
                Some(event) = self.disk.events.recv() => self.machine.handle(Input::Disk(event?))?,
                (to, reply) = self.search_service.next_reply() => {
                    self.machine.handle(Input::SearchReply(to, reply))?;
                }
                Some(message) = inbox.recv() => self.handle_message(message)?,
                () = std::future::ready(()), if wants_another_turn => {}
            }

            // Let every other ready task add its inputs to the next turn's batch. The inbox is
            // drained only up to its capacity, so that busy senders cannot postpone the turn.
            tokio::task::yield_now().await;
            while let Ok(event) = self.disk.events.try_recv() {
                self.machine.handle(Input::Disk(event?))?;
            }
            while let Some((to, reply)) = self.search_service.next_reply().now_or_never() {
                self.machine.handle(Input::SearchReply(to, reply))?;
            }
            for message in std::iter::from_fn(|| inbox.try_recv().ok()).take(INBOX_CAPACITY) {
                self.handle_message(message)?;
            }
        }
    }

    /// Publishes the catalog to clients, the transport and the search service, if it has changed.
    pub fn publish_catalog(&mut self) {
        let catalog = self.machine.catalog();
        let Some(cluster) = catalog.cluster else { return };
        if Arc::ptr_eq(catalog, &self.catalog.borrow()) {
            return;
        }

        self.address_book.set_member_of(cluster, catalog.members.values().map(|it| &it.info));
        self.transport.retain(|node| catalog.members.contains_key(&node));
        self.catalog.send_replace(catalog.clone());
        self.search_service.on_catalog_changed();
    }

    fn handle_message(&mut self, message: InboxMessage) -> storage::Result<()> {
        self.machine.handle(match message {
            InboxMessage::Input(input) => input,
            InboxMessage::Call(call, reply_sender) => {
                self.next_call.0 += 1;
                self.pending_calls.insert(self.next_call, reply_sender);
                Input::Call(self.next_call, call)
            }
        })
    }

    fn dispatch_effects(&mut self, effects: Effects) {
        // Publish before replying, so that a client finds the index that it has just created.
        self.publish_catalog();

        // The search service must see its events before the table gets this turn's jobs.
        effects.search_events.into_iter().for_each(|event| self.search_service.handle(event));
        self.disk.submit(effects.disk);

        self.transport.send(effects.messages);
        for (call, reply) in effects.replies {
            if let Some(reply_sender) = self.pending_calls.remove(&call) {
                reply_sender.send(reply).ok();
            }
        }
    }
}
