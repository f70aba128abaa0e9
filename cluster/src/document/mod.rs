//! The rules of a document, the same for a shard's primary and for the Raft leader's lock
//! documents.
//!
//! [`execute`] turns one operation and the newest state into an outcome and the rows to change. It
//! changes nothing itself: the caller logs the decision, and answers when that is safe.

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
mod script_cache;
mod update;
mod version;
mod write;

use pawl_proto::operation::Action;
use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use pawl_proto::{
    Document, Empty, Found, Index, InferredField, Operation, Outcome, RowChange, Search, Stamp,
};
use pawl_search::Mapping;

pub(crate) use damage::reject_if_lost;
pub use dump::row_key;
pub use routing::shard_of;
pub(crate) use script_cache::ScriptCache;

use crate::counters::{Counter, Counters};
use crate::limits::{MAX_DOCUMENT_BYTES, MAX_LOCK_DOCUMENT_BYTES};
use crate::log::Overlay;
use crate::storage::{self, decode, key};

/// What a lane holds.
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

/// Who wants an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Initiator {
    Client,
    /// The lane's leader, for a lock document whose time has passed.
    Leader,
}

/// What a script can read beside its document and its parameters.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ScriptInputs {
    /// Unix time.
    pub now_ms: u64,
    /// For its random numbers.
    pub seed: [u8; 32],
}

/// All that a decision depends on, beside the operation and the rows.
pub(crate) struct OperationContext<'a> {
    pub index: &'a Index,
    pub mapping: &'a Mapping,
    /// The stamp that a write would get.
    pub stamp: Stamp,
    pub initiator: Initiator,
    /// Unix time.
    pub now_ms: u64,
    /// The lane's retention clock, which dates tombstones and idempotency keys.
    pub retention_ms: u64,
    pub kind: PartitionKind,
    pub scripts: &'a mut ScriptCache,
    pub inputs: ScriptInputs,
    /// The script steps taken so far.
    pub steps: &'a mut u64,
    pub counters: &'a Counters,
}

/// What an operation comes to.
#[derive(Debug, Default)]
pub(crate) struct ExecResult {
    pub outcome: Outcome,
    pub changes: Vec<RowChange>,
    pub docs_delta: i32,
    /// If there are any, the rest is void. The write is decided again once the mapping has them.
    pub missing_fields: Vec<InferredField>,
}

impl ExecResult {
    /// An answer that changes nothing.
    pub fn from_outcome(outcome: impl Into<Outcome>) -> Self {
        Self { outcome: outcome.into(), ..Self::default() }
    }
}

/// Whether the operation leaves its document as it is, and so can be run any number of times.
pub(crate) fn is_read(operation: &Operation) -> bool {
    matches!(operation.action, Some(Action::Get(_) | Action::Search(_) | Action::Dump(_)))
}

/// The search that some operations are, if they are one.
pub(crate) fn as_search(operations: &[Operation]) -> Option<&Search> {
    if let [Operation { action: Some(Action::Search(search)), .. }] = operations {
        Some(search)
    } else {
        None
    }
}

/// Whether deciding the operation may change a row. A read with a fence may raise the mark.
pub(crate) fn may_write(operation: &Operation) -> bool {
    !is_read(operation) || operation.fence.is_some()
}

/// Whether the operation is a write whose outcome holds the document.
pub(crate) fn returns_source(operation: &Operation) -> bool {
    matches!(&operation.action, Some(Action::Update(update)) if update.return_source)
}

/// Decides any operation.
pub(crate) fn execute(
    operation: &Operation,
    overlay: &mut Overlay<'_>,
    context: &mut OperationContext<'_>,
) -> storage::Result<ExecResult> {
    match &operation.action {
        Some(Action::Dump(dump)) => {
            return dump::read_page(dump, overlay).map(ExecResult::from_outcome);
        }
        Some(Action::Restore(row)) if operation.merge() => {
            return import::execute(row, overlay, context);
        }
        Some(Action::Restore(row)) => return restore::execute(row, overlay, context),
        _ if !key::is_within_limits(operation) => return Ok(ExecResult::from_outcome(too_long())),
        _ => {}
    }
    let mut result = if is_read(operation) {
        context.counters.increment(Counter::Reads);
        ExecResult::from_outcome(read(operation, overlay)?)
    } else {
        let result = match &operation.idempotency {
            Some(idempotency) => idempotency::write_once(operation, idempotency, overlay, context)?,
            None => write::execute(operation, overlay, context)?,
        };
        if !result.missing_fields.is_empty() {
            return Ok(result);
        }
        context.counters.increment(Counter::Writes);
        result
    };
    result.changes.extend(fence::raise(operation, overlay)?);
    Ok(result)
}

/// Answers a read.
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
