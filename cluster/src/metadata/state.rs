//! Applies committed commands to the replicated state, and converts that state to and from
//! snapshots.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use imbl::OrdMap;
use pawl_proto::command::Kind;
use pawl_proto::{
    AdminRequest, Entry, IndexId, LockDocumentEntries, LockDocumentSnapshot, MetaSnapshot, NodeId,
    RowChange, Term,
};
use prost::{DecodeError, Message};
use raft::eraftpb::{self, ConfState};

use super::commands::{self, CommandError};
use super::{Catalog, LeaseEvent, Leases, admin, members, shard_config, split};
use crate::log::{AppliedState, ClientSessions};
use crate::storage::{self, RaftLog, StorageError};

/// The lock documents of one index.
#[derive(Debug, Default)]
pub(crate) struct LockDocumentTable {
    pub applied_state: AppliedState,
    pub rows: OrdMap<Bytes, Bytes>,
}

/// The result of applying the committed commands. It depends on nothing else, so it is the same on
/// every member.
#[derive(Debug, Default)]
pub(crate) struct MetaState {
    pub catalog: Arc<Catalog>,
    /// A table for each index that has ever had a lock document.
    pub lock_documents: BTreeMap<IndexId, LockDocumentTable>,
    /// The lock service's table.
    pub leases: Leases,
    /// The outcomes of clients' changes to the catalog.
    pub sessions: ClientSessions,
    /// Counts the commands and snapshots that may have changed the catalog. It is local to this
    /// node, which uses it to detect changes.
    pub revision: u64,
}

impl MetaState {
    /// Creates the state from the snapshot at the start of a replayed log, or an empty state if
    /// there is none.
    pub fn from_snapshot_of(log: &mut RaftLog) -> storage::Result<Self> {
        let mut state = Self::default();
        if let Some(snapshot) = log.installed_snapshot.take() {
            state.restore(&snapshot).map_err(StorageError::malformed)?;
        }
        Ok(state)
    }

    /// Applies the command in a committed entry, if it has one, and returns the resulting lease
    /// events.
    pub fn apply(&mut self, entry: &eraftpb::Entry) -> Result<Vec<LeaseEvent>, CommandError> {
        match commands::decode(entry)? {
            Some(Kind::LockDocuments(entries)) => self.apply_lock_documents(entries)?,
            Some(Kind::Leases(requests)) => self.leases.apply(requests),
            Some(Kind::ExpireLeases(expire)) => self.leases.expire_leases(expire, Term(entry.term)),
            Some(Kind::EvictWaiters(evict)) => self.leases.evict_waiters(evict),
            Some(Kind::Admin(request)) => self.apply_admin(entry.index, request),
            Some(Kind::Announce(announce)) => members::announce(self.catalog_mut(), announce),
            Some(Kind::RemoveDrainedMember(node)) => {
                members::remove_if_drained(self.catalog_mut(), node)
            }
            Some(Kind::Reconfigure(change)) => {
                shard_config::reconfigure(self.catalog_mut(), change)
            }
            Some(Kind::FinishDeletion(at)) => {
                self.catalog_mut().pending_deletions.retain(|deletion| deletion.raft_index != at)
            }
            Some(Kind::CloseSessions(node)) => self.close_sessions(node),
            // A conflict needs no outcome. The primary that proposed the fields sees the mapping
            // change, and executes its write again.
            Some(Kind::InferFields(fields)) => {
                drop(admin::infer_fields(self.catalog_mut(), fields))
            }
            Some(Kind::SplitReport(report)) => {
                split::record_report(self.catalog_mut(), report, entry.index)
            }
            Some(Kind::Unseal(unseal)) => split::unseal(self.catalog_mut(), unseal, entry.index),
            None => return Ok(Vec::new()),
        }
        Ok(self.leases.take_events())
    }

    /// Records a committed change of Raft's voters.
    pub fn apply_voters(&mut self, conf: &ConfState) {
        members::mark_joined(self.catalog_mut(), conf);
    }

    /// The removed nodes whose sessions have not been closed yet.
    pub fn removed_nodes_with_sessions(&self) -> BTreeSet<NodeId> {
        let senders = self.sessions.open_nodes().chain(self.leases.open_nodes());
        senders.filter(|node| self.catalog.was_removed(*node)).collect()
    }

    fn close_sessions(&mut self, node: NodeId) {
        if self.catalog.was_removed(node) {
            self.sessions.close_all(node);
            self.leases.close_sessions(node);
        }
    }

    /// Applies a client's change at most once, and stores the outcome for its proposer to find.
    fn apply_admin(&mut self, raft_index: u64, request: AdminRequest) {
        let AdminRequest { origin, number, change } = request;
        self.sessions.advance_oldest_open(&origin);
        if self.sessions.is_closed(&origin, number) || self.sessions.get(&origin, number).is_some()
        {
            return;
        }
        self.revision += 1;

        let catalog = Arc::make_mut(&mut self.catalog);
        let outcome = admin::apply(catalog, &mut self.leases, raft_index, change);
        self.sessions.insert(&origin, number, outcome);

        // The change may have deleted indices.
        self.lock_documents.retain(|index, _| self.catalog.index(*index).is_some());
    }

    fn apply_lock_documents(
        &mut self,
        LockDocumentEntries { index, entries }: LockDocumentEntries,
    ) -> Result<(), DecodeError> {
        if self.catalog.index(index).is_none() {
            return Ok(());
        }
        let table = self.lock_documents.entry(index).or_default();
        for encoded in entries {
            let entry = Entry::decode(encoded)?;
            // The leader computed this entry from the state left by all earlier entries. If the
            // table is at any other position, the entry is invalid and is skipped.
            if entry.stamp.seq_no != table.applied_state.applied {
                continue;
            }
            table.applied_state.apply(&entry);
            for RowChange { key, value } in entry.changes {
                // Copy the bytes, so that a long-lived row does not keep its entire batch in
                // memory.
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

    /// Returns a snapshot. Lock documents share their bytes with the state and are not copied.
    pub fn to_snapshot(&self) -> MetaSnapshot {
        let row = |(key, value): (&Bytes, &Bytes)| RowChange {
            key: key.clone(),
            value: Some(value.clone()),
        };
        let lock_documents =
            self.lock_documents.iter().map(|(&index, table)| LockDocumentSnapshot {
                index,
                summary: table.applied_state.summary(),
                rows: table.rows.iter().map(row).collect(),
            });
        let lock_documents = lock_documents.collect();
        let sessions = self.sessions.to_proto();
        let leases = self.leases.to_snapshot();
        MetaSnapshot { lock_documents, leases, sessions, ..self.catalog.to_snapshot() }
    }

    /// Replaces the state with an encoded snapshot. After an error the state is empty, and the node
    /// must stop.
    pub fn restore(&mut self, encoded: &[u8]) -> Result<Vec<LeaseEvent>, DecodeError> {
        // Drop the old state first, so that the node does not need memory for both.
        *self = Self { revision: self.revision + 1, ..Self::default() };

        let mut snapshot = MetaSnapshot::decode(encoded)?;
        let table = |LockDocumentSnapshot { index, summary, rows }| {
            let rows = rows.into_iter().filter_map(|row: RowChange| Some((row.key, row.value?)));
            (
                index,
                LockDocumentTable {
                    applied_state: AppliedState::from(&summary),
                    rows: rows.collect(),
                },
            )
        };
        self.lock_documents =
            std::mem::take(&mut snapshot.lock_documents).into_iter().map(table).collect();
        self.leases = Leases::from_snapshot(std::mem::take(&mut snapshot.leases));
        self.sessions.extend(&snapshot.sessions);
        self.catalog = Arc::new(Catalog::from_snapshot(snapshot));
        Ok(self.leases.take_events())
    }
}
