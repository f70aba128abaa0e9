//! The one task that owns the state machine: it feeds it inputs and carries out its effects.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::FutureExt;
use pawl_proto::rejection::Cause;
use tokio::sync::{mpsc, oneshot, watch};

use super::disk::Disk;
use super::{Delivery, Halt};
use crate::finder::Finder;
use crate::host::Clock;
use crate::limits::INBOX_INPUTS;
use crate::machine::{CallId, Effects, Input, Machine, Reply};
use crate::meta::Catalog;
use crate::storage;
use crate::timing::TICK;
use crate::transport::{Directory, Transport};
use crate::wall_clock::{PeerClocks, Reading};

pub(super) struct Driver {
    machine: Machine,
    disk: Disk,
    finder: Finder,
    transport: Transport,
    directory: Arc<Directory>,
    catalog: watch::Sender<Arc<Catalog>>,
    peer_clocks: watch::Sender<PeerClocks>,
    callers: BTreeMap<CallId, oneshot::Sender<Reply>>,
    next_call: CallId,
}

impl Driver {
    pub fn new(
        machine: Machine,
        disk: Disk,
        finder: Finder,
        transport: Transport,
        directory: Arc<Directory>,
        catalog: watch::Sender<Arc<Catalog>>,
        peer_clocks: watch::Sender<PeerClocks>,
    ) -> Self {
        let (callers, next_call) = (BTreeMap::new(), CallId(0));
        Self {
            machine,
            disk,
            finder,
            transport,
            directory,
            catalog,
            peer_clocks,
            callers,
            next_call,
        }
    }

    pub async fn run(
        mut self,
        mut inbox: mpsc::Receiver<Delivery>,
        clock: Arc<dyn Clock>,
    ) -> Result<(), Halt> {
        let mut tick = clock.sleep(TICK);
        loop {
            let effects = self.machine.turn(Reading::of(&*clock))?;
            let wants_another_turn = effects.wants_another_turn;
            self.carry_out(effects);
            match self.machine.rejection() {
                Some(Cause::Removed) if self.machine.is_leaving() => return Ok(()),
                Some(Cause::Removed) => return Err(Halt::Removed),
                Some(Cause::NameInUse) => return Err(Halt::NameInUse),
                None if self.machine.must_restart() => return Err(Halt::OutdatedBoot),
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
                (to, answer) = self.finder.next_answer() => {
                    self.machine.handle(Input::Searched(to, answer))?;
                }
                Some(delivery) = inbox.recv() => self.deliver(delivery)?,
                () = std::future::ready(()), if wants_another_turn => {}
            }
            // Lets every other task that is ready add to this turn's batch.
            tokio::task::yield_now().await;
            while let Ok(event) = self.disk.events.try_recv() {
                self.machine.handle(Input::Disk(event?))?;
            }
            while let Some((to, answer)) = self.finder.next_answer().now_or_never() {
                self.machine.handle(Input::Searched(to, answer))?;
            }
            for delivery in std::iter::from_fn(|| inbox.try_recv().ok()).take(INBOX_INPUTS) {
                self.deliver(delivery)?;
            }
        }
    }

    /// Shows the catalog to clients and to the transport, if it has changed.
    pub fn publish(&mut self) {
        let catalog = self.machine.catalog();
        let Some(cluster) = catalog.cluster else { return };
        if Arc::ptr_eq(catalog, &self.catalog.borrow()) {
            return;
        }
        self.directory.set_member_of(cluster, catalog.members.values().map(|it| &it.profile));
        self.transport.retain(|node| catalog.members.contains_key(&node));
        self.catalog.send_replace(catalog.clone());
        self.finder.follow_catalog();
    }

    fn deliver(&mut self, delivery: Delivery) -> storage::Result<()> {
        self.machine.handle(match delivery {
            Delivery::Input(input) => input,
            Delivery::Call(call, caller) => {
                self.next_call.0 += 1;
                self.callers.insert(self.next_call, caller);
                Input::Call(self.next_call, call)
            }
        })
    }

    fn carry_out(&mut self, effects: Effects) {
        // Before any reply, so that a client finds the index that it has just made.
        self.publish();
        effects.notices.into_iter().for_each(|notice| self.finder.take(notice));
        self.disk.submit(effects.disk);
        self.transport.send(effects.messages);
        for (call, reply) in effects.replies {
            if let Some(caller) = self.callers.remove(&call) {
                caller.send(reply).ok();
            }
        }
    }
}
