//! The one task that owns the state machine: it feeds it inputs and carries out its effects.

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
        let (pending_calls, next_call) = (BTreeMap::new(), CallId(0));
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
                    // Counted from now: ticks that a pause swallowed are not made up for.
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
            // Lets every other task that is ready add to this turn's batch.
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

    /// Shows the catalog to clients and to the transport, if it has changed.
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
        // Before any reply, so that a client finds the index that it has just made.
        self.publish_catalog();
        effects.notices.into_iter().for_each(|event| self.search_service.handle(event));
        self.disk.submit(effects.disk);
        self.transport.send(effects.messages);
        for (call, reply) in effects.replies {
            if let Some(reply_sender) = self.pending_calls.remove(&call) {
                reply_sender.send(reply).ok();
            }
        }
    }
}
