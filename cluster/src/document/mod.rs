//! Document semantics: what each operation returns, and which rows it changes.
//!
//! [`execute`] is a function from one operation and the partition's newest state to an outcome and
//! a list of row changes. It stores nothing itself. The [caller](crate::partition) logs the
//! changes, and holds the reply until it is safe to send. The same rules therefore serve a shard on
//! its primary, and lock documents on the Raft leader.
//!
//! An operation is executed only there. Replicas receive the resulting rows, and never run a script
//! or check a version, so execution need not be deterministic across nodes.
//!
//! # A write
//!
//! 1. If its idempotency key already has a final record, the recorded outcome is returned
//!    (`idempotency`).
//! 2. It is rejected if the index blocks writes (`blocks`), or if its fencing token is stale
//!    (`fence`).
//! 3. Its condition is checked against the stored document or tombstone (`version`).
//! 4. An update computes the new source from a partial document or a script (`update`, `merge`).
//! 5. The new source is checked against the size limit and, last of all, against the mapping. If it
//!    has fields that the mapping lacks, the write has no effect yet: the caller proposes the
//!    fields through Raft, and executes the write again.
//! 6. The result is the complete new document or tombstone, with its version and stamp (`write`).
//!
//! Whether it is accepted or rejected, an operation with a fencing token also raises the document's
//! fence.
//!
//! # Rows
//!
//! All state is stored as rows, which replication treats alike. The rows that one operation changes
//! go into one log entry, so they commit or are truncated together.
//!
//! | row | purpose | removed |
//! | --- | --- | --- |
//! | document | The source, version and stamp. | A delete turns it into a tombstone. |
//! | tombstone | Keeps the version of a deleted document. | After its retention period. |
//! | fence | The highest fencing token seen. | Never. |
//! | idempotency record | The outcome to repeat for a key. | After the `idempotency_window`. |
//! | expiry | The `ttl` of a lock document. | With the document. |
//! | purge queue item | Orders tombstones and records by age, and documents by their expiry. | With the row that it names. |
//! | feed record | The changes of one entry, for the change feed. | After `changes.retention`. |
//!
//! # Other files
//!
//! `transaction` executes several operations as one, and `check` has the operation that only
//! transactions use. `routing` maps a document to its shard, and `split` divides a shard's rows
//! among its successors. `expiry` handles the `ttl`, `rows` the purge queues, and `damage` the rows
//! that no copy can read. `changes` reads the change feed. `dump`, `restore` and `import` read and
//! write raw rows for backups and migrations. `script_cache` keeps compiled scripts, and
//! `properties` has the property-based tests.

pub(crate) mod blocks;
pub(crate) mod changes;
mod check;
mod damage;
mod dump;
pub(crate) mod expiry;
mod fence;
mod idempotency;
mod import;
mod merge;
#[cfg(test)]
mod properties;
mod restore;
mod routing;
mod rows;
mod script_cache;
pub(crate) mod split;
pub(crate) mod transaction;
mod update;
mod version;
mod write;

use bytes::Bytes;
use pawl_proto::operation::Action;
use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use pawl_proto::{
    Document, DocumentChange, Empty, Found, Index, InferredField, Operation, Outcome, RowChange,
    Search, Stamp, Transaction,
};
use pawl_search::Mapping;

pub(crate) use damage::reject_if_lost;
pub(crate) use dump::read_page;
pub use dump::row_key;
pub use routing::shard_of;
pub(crate) use script_cache::ScriptCache;

use crate::counters::{Counter, Counters};
use crate::limits::{MAX_DOCUMENT_BYTES, MAX_ID_BYTES, MAX_LOCK_DOCUMENT_BYTES};
use crate::log::Overlay;
use crate::storage::{self, decode, key};

/// The cost of an operation apart from its script, in script steps that take about as long.
pub(crate) const STEPS_PER_OPERATION: u64 = 50;

/// What a partition holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PartitionKind {
    Shard,
    LockDocuments,
}

impl PartitionKind {
    fn max_source_bytes(self) -> usize {
        match self {
            Self::Shard => MAX_DOCUMENT_BYTES,
            Self::LockDocuments => MAX_LOCK_DOCUMENT_BYTES,
        }
    }
}

/// Who initiated an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Initiator {
    Client,
    /// The Raft leader, to delete a lock document whose `ttl` has expired.
    Leader,
}

/// The inputs of a script besides its document and parameters. A write that is executed again after
/// a mapping change reuses them, so that its script produces the same fields.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ScriptInputs {
    /// Unix time.
    pub now_ms: u64,
    /// The seed of the script's random numbers.
    pub seed: [u8; 32],
}

/// Everything that execution depends on, besides the operation and the rows.
pub(crate) struct OperationContext<'a> {
    pub index: &'a Index,
    pub mapping: &'a Mapping,
    /// The stamp that a write would get.
    pub stamp: Stamp,
    pub initiator: Initiator,
    /// Unix time.
    pub now_ms: u64,
    /// The Unix time from which a ttl counts. It is not before the true time.
    pub ttl_start_ms: u64,
    /// The partition's retention clock, which dates tombstones and idempotency records.
    pub retention_ms: u64,
    pub kind: PartitionKind,
    /// The largest source that this node has the memory for.
    pub max_source_bytes: usize,
    pub scripts: &'a mut ScriptCache,
    pub inputs: ScriptInputs,
    /// The work done so far in this turn, measured in script steps. Execution adds to it.
    pub steps: &'a mut u64,
    pub counters: &'a Counters,
}

/// The result of executing an operation.
#[derive(Debug, Default)]
pub(crate) struct ExecResult {
    pub outcome: Outcome,
    pub changes: Vec<RowChange>,
    /// The change in the number of live documents.
    pub docs_delta: i32,
    /// Fields that the mapping must gain first. If there are any, the rest of the result is
    /// meaningless, and the write must be executed again once the mapping has them.
    pub missing_fields: Vec<InferredField>,
    /// Only for a transaction: how many consecutive stamps its writes have taken.
    pub transaction_stamps: Option<u64>,
    /// Only for a transaction: its writes, for the change feed.
    pub transaction_writes: Vec<DocumentChange>,
}

impl ExecResult {
    /// A result that changes no rows.
    pub fn from_outcome(outcome: impl Into<Outcome>) -> Self {
        Self { outcome: outcome.into(), ..Self::default() }
    }
}

/// Whether the operation leaves its document unchanged, and so can be executed any number of times.
pub(crate) fn is_read(operation: &Operation) -> bool {
    match &operation.action {
        Some(Action::Get(_) | Action::Check(_) | Action::Search(_) | Action::Dump(_)) => true,
        Some(Action::ReadChanges(_) | Action::AwaitCommit(_)) => true,
        Some(Action::Transaction(transaction)) => transaction::is_read(transaction),
        _ => false,
    }
}

pub(crate) fn as_transaction(operation: &Operation) -> Option<&Transaction> {
    match &operation.action {
        Some(Action::Transaction(transaction)) => Some(transaction),
        _ => None,
    }
}

/// Returns the key of each document that an operation names, and whether the operation may change
/// that document or its fence. Omits any whose id or type is too long to be valid.
pub(crate) fn accessed_documents(operation: &Operation) -> Vec<(Bytes, bool)> {
    let access = |doc_type: &str, id: &str, may_write: bool| {
        (doc_type.len().max(id.len()) <= MAX_ID_BYTES)
            .then(|| (key::document(doc_type, id), may_write))
    };
    match &operation.action {
        Some(Action::Transaction(transaction)) => {
            let accesses = transaction.items.iter().filter_map(|item| {
                let Operation { doc_type, id, fence, .. } = &item.operation;
                access(
                    doc_type,
                    id,
                    transaction::may_change_document(transaction, item) || fence.is_some(),
                )
            });
            accesses.collect()
        }
        Some(Action::Restore(row)) => Vec::from_iter(access(&row.doc_type, &row.id, true)),
        _ => Vec::from_iter(access(&operation.doc_type, &operation.id, may_write(operation))),
    }
}

/// Returns the keys of the rows that an operation will probably read, so that they can be
/// prefetched together.
pub(crate) fn likely_rows(operation: &Operation) -> Vec<Bytes> {
    if let Some(transaction) = as_transaction(operation) {
        let items = transaction.items.iter().filter(|it| key::is_within_limits(&it.operation));
        let rows = items.flat_map(|item| transaction::needed_rows(transaction, item));
        return rows.map(|row| row.key).collect();
    }

    let Operation { doc_type, id, fence, idempotency, .. } = operation;
    let mut keys: Vec<Bytes> = accessed_documents(operation).into_iter().map(|it| it.0).collect();
    if key::is_within_limits(operation) {
        keys.extend(fence.map(|_| key::fence(doc_type, id)));
        keys.extend(idempotency.iter().map(|it| key::idempotency_record(doc_type, id, &it.key)));
    }
    keys
}

/// Returns the search, if `operations` consists of a single search.
pub(crate) fn as_search(operations: &[Operation]) -> Option<&Search> {
    if let [Operation { action: Some(Action::Search(search)), .. }] = operations {
        Some(search)
    } else {
        None
    }
}

/// Whether `operations` is a request that can stay open for long, and needs no outcome to be kept:
/// a search, or the wait for a commit.
pub(crate) fn is_long_read(operations: &[Operation]) -> bool {
    matches!(
        operations,
        [Operation { action: Some(Action::Search(_) | Action::AwaitCommit(_)), .. }]
    )
}

/// Returns the keys of the documents that an operation reads or writes. Unlike
/// [`accessed_documents`], this finds the documents that a get of any type may return.
pub(crate) fn read_documents(
    operation: &Operation,
    overlay: &mut Overlay<'_>,
) -> storage::Result<Vec<Bytes>> {
    match &operation.action {
        Some(Action::Get(get)) if get.any_type && key::is_within_limits(operation) => {
            let rows = overlay.scan(&key::documents_with_id(&operation.id), usize::MAX)?;
            Ok(rows.into_iter().map(|(key, _)| key).collect())
        }
        _ => Ok(accessed_documents(operation).into_iter().map(|(key, _)| key).collect()),
    }
}

/// Whether the operation may change a row. Even a read may, if it has a fencing token.
pub(crate) fn may_write(operation: &Operation) -> bool {
    let mut items = as_transaction(operation).into_iter().flat_map(|it| &it.items);
    !is_read(operation) || operation.fence.is_some() || items.any(|it| it.operation.fence.is_some())
}

/// Whether the operation is a write whose outcome includes the document.
pub(crate) fn returns_source(operation: &Operation) -> bool {
    match &operation.action {
        Some(Action::Update(update)) => update.return_source,
        Some(Action::Transaction(it)) if !transaction::is_read(it) => {
            it.returns_sources || it.items.iter().any(|item| returns_source(&item.operation))
        }
        _ => false,
    }
}

/// Executes an operation on one document against the newest state of its partition.
pub(crate) fn execute(
    operation: &Operation,
    overlay: &mut Overlay<'_>,
    context: &mut OperationContext<'_>,
) -> storage::Result<ExecResult> {
    // Restores and imports work on raw rows, and bypass the rules for client operations.
    match &operation.action {
        Some(Action::Restore(row)) if operation.merge() => {
            return import::execute(row, overlay, context);
        }
        Some(Action::Restore(row)) => return restore::execute(row, overlay, context),
        _ if !key::is_within_limits(operation) => return Ok(ExecResult::from_outcome(too_long())),
        _ => {}
    }

    let mut result = if is_read(operation) {
        let outcome = match operation.action {
            Some(Action::Check(check)) => check::execute(operation, check, overlay, context)?,
            _ => read(operation, overlay)?,
        };
        context.counters.increment(Counter::Reads);
        ExecResult::from_outcome(outcome)
    } else {
        let result = match &operation.idempotency {
            Some(idempotency) => idempotency::write_once(operation, idempotency, overlay, context)?,
            None => write::execute(operation, overlay, context)?,
        };
        // The write will be executed again, so it is not counted and raises no fence yet.
        if !result.missing_fields.is_empty() {
            return Ok(result);
        }
        context.counters.increment(Counter::Writes);
        result
    };

    result.changes.extend(fence::raise(operation, overlay)?);
    Ok(result)
}

/// Executes a get, without raising the document's fence.
pub(crate) fn read(operation: &Operation, overlay: &mut Overlay<'_>) -> storage::Result<Outcome> {
    if !key::is_within_limits(operation) {
        return Ok(too_long().into());
    }
    let found = match &operation.action {
        Some(Action::Get(get)) if get.any_type => find_any_type(&operation.id, overlay)?,
        _ => overlay
            .get_decoded::<Document>(&key::document(&operation.doc_type, &operation.id))?
            .filter(|document| document.source.is_some())
            .map(|document| Found { doc_type: operation.doc_type.clone(), document }),
    };
    let Some(found) = found else { return Ok(Kind::Missing(Empty {}).into()) };
    Ok(match version::check(operation.condition, Some(&found.document)) {
        Ok(()) => Kind::Found(found).into(),
        Err(reason) => reason.into(),
    })
}

/// Returns the first live document with this id, of any type.
fn find_any_type(id: &str, overlay: &mut Overlay<'_>) -> storage::Result<Option<Found>> {
    let types = key::documents_with_id(id);
    for (key, value) in overlay.scan(&types, usize::MAX)? {
        let document: Document = decode(value)?;
        if document.source.is_some() {
            let doc_type = String::from_utf8_lossy(&key[types.start.len()..]).into_owned();
            return Ok(Some(Found { doc_type, document }));
        }
    }
    Ok(None)
}

fn too_long() -> Reason {
    Reason::Malformed("an id, type or idempotency key is too long".into())
}
