//! Carries out the effects of all state machines, in the order that they rely on.

use std::sync::{Arc, PoisonError, RwLock};

use tokio::sync::watch;

use super::disk::DiskWorkers;
use crate::env::{Effects, Inbox, Input, NodeStatus};
use crate::indexing::SearchService;
use crate::metadata::Catalog;
use crate::storage::MachineId;
use crate::transport::{AddressBook, Transport};
use crate::wall_clock::PeerClocks;

pub(super) struct Outputs {
    pub disk: DiskWorkers,
    pub search_service: SearchService,
    pub transport: Arc<Transport>,
    pub address_book: Arc<AddressBook>,
    pub inbox: Inbox,
    pub catalog: watch::Sender<Arc<Catalog>>,
    pub peer_clocks: watch::Sender<PeerClocks>,
    /// `None` until the control machine's first turn.
    pub status: RwLock<Option<Arc<NodeStatus>>>,
}

impl Outputs {
    pub fn dispatch(&self, machine: MachineId, mut effects: Effects) {
        // Whatever a data machine journals because of a catalog must follow that catalog's records.
        self.disk.submit_journal_jobs(machine, &mut effects.disk);
        if let Some(status) = effects.status {
            self.publish(status);
        }

        // The search service must see its events before the table gets this turn's jobs.
        effects.search_events.into_iter().for_each(|event| self.search_service.handle(event));
        self.disk.submit_other_jobs(machine, effects.disk);
        self.transport.send(effects.messages);
        for (to, message) in effects.machine_messages {
            self.inbox.notify(to, Input::Machine(message));
        }
    }

    pub fn status(&self) -> Arc<NodeStatus> {
        let status = self.status.read().unwrap_or_else(PoisonError::into_inner);
        status.clone().expect("the control machine takes the first turn")
    }

    /// Publishes the status to the data machines, and its catalog to clients, the transport and the
    /// search service. The lock is held throughout, so that nobody sees the one without the other.
    fn publish(&self, status: NodeStatus) {
        let mut published = self.status.write().unwrap_or_else(PoisonError::into_inner);
        self.peer_clocks.send_replace(status.peer_clocks.clone());
        let catalog = &status.catalog;
        if let Some(cluster) = catalog.cluster
            && !Arc::ptr_eq(catalog, &self.catalog.borrow())
        {
            self.address_book.set_member_of(cluster, catalog.members.values().map(|it| &it.info));
            self.transport.retain(|node| catalog.members.contains_key(&node));
            self.search_service.change_catalog(|| self.catalog.send_replace(catalog.clone()));
        }
        *published = Some(status.into());
    }
}
