//! The state machine that Raft replicates.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use pawl_proto::command::Kind;
use pawl_proto::{
    AdminRequest, Change, Entry, IndexId, LockEntries, LockSnapshot, MetaSnapshot, NodeId, Term,
};
use prost::{DecodeError, Message};
use raft::eraftpb::{self, ConfState};

use super::commands::{self, CommandError};
use super::{Catalog, RaftLog, admin, members, shards};
use crate::lease::{Event, Leases};
use crate::ledger::{Requests, Settled};
use crate::storage::{self, StorageError};

/// The lock documents of one index.
#[derive(Debug, Default)]
pub(crate) struct LockTable {
    pub settled: Settled,
    pub rows: BTreeMap<Bytes, Bytes>,
}

/// All that the committed commands add up to. Applying one depends on nothing else, so every
/// member gets the same result.
#[derive(Debug, Default)]
pub(crate) struct State {
    pub catalog: Arc<Catalog>,
    /// Has a table only for indices that have had a lock document.
    pub lock_documents: BTreeMap<IndexId, LockTable>,
    /// The lock service's table.
    pub leases: Leases,
    /// The outcomes of clients' changes to the catalog.
    pub requests: Requests,
    /// Counts the commands and snapshots that may have changed the catalog.
    pub revision: u64,
}

impl State {
    /// Takes the snapshot that a replayed log begins with, if it has one.
    pub fn from_snapshot_of(log: &mut RaftLog) -> storage::Result<Self> {
        let mut state = Self::default();
        if let Some(snapshot) = log.installed.take() {
            state.restore(&snapshot).map_err(StorageError::unintelligible)?;
        }
        Ok(state)
    }

    /// Applies a committed entry, if it is a command, and returns what it has done to the leases.
    pub fn apply(&mut self, entry: &eraftpb::Entry) -> Result<Vec<Event>, CommandError> {
        match commands::decode(entry)? {
            Some(Kind::Locks(entries)) => self.apply_locks(entries)?,
            Some(Kind::Leases(requests)) => self.leases.apply(requests),
            Some(Kind::Expire(expire)) => self.leases.expire(expire, Term(entry.term)),
            Some(Kind::Evict(evict)) => self.leases.evict(evict),
            Some(Kind::Admin(request)) => self.apply_admin(entry.index, request),
            Some(Kind::Announce(announce)) => members::announce(self.catalog_mut(), announce),
            Some(Kind::Dismiss(node)) => members::dismiss(self.catalog_mut(), node),
            Some(Kind::Reconfigure(change)) => shards::reconfigure(self.catalog_mut(), change),
            Some(Kind::Sealed(at)) => self.catalog_mut().seals.retain(|seal| seal.raft_index != at),
            Some(Kind::Forget(node)) => self.forget(node),
            // After a conflict, the proposer decides its write again.
            Some(Kind::Infer(fields)) => drop(admin::infer(self.catalog_mut(), fields)),
            None => return Ok(Vec::new()),
        }
        Ok(self.leases.take_events())
    }

    /// Takes a committed change of Raft's voters.
    pub fn apply_voters(&mut self, conf: &ConfState) {
        members::seat(self.catalog_mut(), conf);
    }

    /// The removed nodes that are not forgotten yet.
    pub fn removed_senders(&self) -> BTreeSet<NodeId> {
        let senders = self.requests.senders().chain(self.leases.senders());
        senders.filter(|node| self.catalog.was_removed(*node)).collect()
    }

    fn forget(&mut self, node: NodeId) {
        if self.catalog.was_removed(node) {
            self.requests.close_all(node);
            self.leases.forget(node);
        }
    }

    fn apply_admin(&mut self, raft_index: u64, request: AdminRequest) {
        let AdminRequest { origin, number, change } = request;
        self.requests.advance(&origin);
        if self.requests.is_closed(&origin, number) || self.requests.get(&origin, number).is_some()
        {
            return;
        }
        self.revision += 1;
        let catalog = Arc::make_mut(&mut self.catalog);
        let outcome = admin::apply(catalog, &mut self.leases, raft_index, change);
        self.requests.insert(&origin, number, outcome);
        self.lock_documents.retain(|index, _| self.catalog.index(*index).is_some());
    }

    fn apply_locks(
        &mut self,
        LockEntries { index, entries }: LockEntries,
    ) -> Result<(), DecodeError> {
        if self.catalog.index(index).is_none() {
            return Ok(());
        }
        let table = self.lock_documents.entry(index).or_default();
        for encoded in entries {
            let entry = Entry::decode(encoded)?;
            // The leader decided this against the state that all earlier entries leave. It is
            // void unless that is the state now.
            if entry.stamp.seq_no != table.settled.applied {
                continue;
            }
            table.settled.absorb(&entry);
            for Change { key, value } in entry.changes {
                // Copied, so that a long-lived row does not pin the whole batch that brought it.
                match value {
                    Some(value) => table.rows.insert(key.to_vec().into(), value.to_vec().into()),
                    None => table.rows.remove(&key),
                };
            }
        }
        Ok(())
    }

    fn catalog_mut(&mut self) -> &mut Catalog {
        self.revision += 1;
        Arc::make_mut(&mut self.catalog)
    }

    pub fn encode(&self) -> Bytes {
        self.to_snapshot().encode_to_vec().into()
    }

    /// Copies no document: the result shares them with the state.
    pub fn to_snapshot(&self) -> MetaSnapshot {
        let row = |(key, value): (&Bytes, &Bytes)| Change {
            key: key.clone(),
            value: Some(value.clone()),
        };
        let locks = self.lock_documents.iter().map(|(&index, table)| LockSnapshot {
            index,
            summary: table.settled.summary(),
            rows: table.rows.iter().map(row).collect(),
        });
        let (locks, requests) = (locks.collect(), self.requests.to_replies());
        let leases = self.leases.to_snapshot();
        MetaSnapshot { locks, leases, requests, ..self.catalog.to_snapshot() }
    }

    /// Replaces the state with an encoded one. After an error it is empty, and the node must stop.
    pub fn restore(&mut self, encoded: &[u8]) -> Result<Vec<Event>, DecodeError> {
        // The old tables go first, or the node would need room for both.
        *self = Self { revision: self.revision + 1, ..Self::default() };
        let mut snapshot = MetaSnapshot::decode(encoded)?;
        let table = |LockSnapshot { index, summary, rows }| {
            let rows = rows.into_iter().filter_map(|row: Change| Some((row.key, row.value?)));
            (index, LockTable { settled: Settled::from(&summary), rows: rows.collect() })
        };
        self.lock_documents = std::mem::take(&mut snapshot.locks).into_iter().map(table).collect();
        self.leases = Leases::from_snapshot(std::mem::take(&mut snapshot.leases));
        self.requests.extend(&snapshot.requests);
        self.catalog = Arc::new(Catalog::from_snapshot(snapshot));
        Ok(self.leases.take_events())
    }
}
