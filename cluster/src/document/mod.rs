//! The rules of a document, the same for a shard's primary and for the Raft leader's lock
//! documents.
//!
//! [`decide`] turns one operation and the newest state into an outcome and the rows to change. It
//! changes nothing itself: the caller logs the decision, and answers when that is safe.

mod damage;
mod dump;
pub(crate) mod expiry;
mod fence;
mod import;
pub(crate) mod key;
mod merge;
#[cfg(test)]
mod properties;
mod receipt;
mod restore;
mod routing;
mod scripts;
mod update;
mod version;
mod write;

use pawl_proto::operation::Action;
use pawl_proto::outcome::Kind;
use pawl_proto::refusal::Reason;
use pawl_proto::{
    Absent, Change, Document, Found, Index, InferredField, Operation, Outcome, Search, Stamp,
};
use pawl_search::Mapping;

pub(crate) use damage::refuse_if_lost;
pub use dump::row_key;
pub use routing::shard_of;
pub(crate) use scripts::Scripts;

use crate::counters::{Counter, Counters};
use crate::ledger::View;
use crate::limits::{DOCUMENT_BYTES, LOCK_DOCUMENT_BYTES};
use crate::storage::{self, decode};

/// What a lane holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LaneKind {
    Shard,
    LockDocuments,
}

impl LaneKind {
    fn max_source_bytes(self) -> usize {
        match self {
            Self::Shard => DOCUMENT_BYTES,
            Self::LockDocuments => LOCK_DOCUMENT_BYTES,
        }
    }
}

/// Who wants an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Author {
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
pub(crate) struct Context<'a> {
    pub index: &'a Index,
    pub mapping: &'a Mapping,
    /// The stamp that a write would get.
    pub stamp: Stamp,
    pub author: Author,
    /// Unix time.
    pub now_ms: u64,
    /// The lane's retention clock, which dates tombstones and idempotency keys.
    pub retention_ms: u64,
    pub kind: LaneKind,
    pub scripts: &'a mut Scripts,
    pub inputs: ScriptInputs,
    /// The script steps taken so far.
    pub steps: &'a mut u64,
    pub counters: &'a Counters,
}

/// What an operation comes to.
#[derive(Debug, Default)]
pub(crate) struct Decision {
    pub outcome: Outcome,
    pub changes: Vec<Change>,
    pub docs_delta: i32,
    /// If there are any, the rest is void. The write is decided again once the mapping has them.
    pub missing_fields: Vec<InferredField>,
}

impl Decision {
    /// An answer that changes nothing.
    pub fn answer(outcome: impl Into<Outcome>) -> Self {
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
pub(crate) fn may_log(operation: &Operation) -> bool {
    !is_read(operation) || operation.fence.is_some()
}

/// Whether the operation is a write whose outcome holds the document.
pub(crate) fn returns_written(operation: &Operation) -> bool {
    matches!(&operation.action, Some(Action::Update(update)) if update.return_source)
}

/// Decides any operation.
pub(crate) fn decide(
    operation: &Operation,
    view: &mut View<'_>,
    context: &mut Context<'_>,
) -> storage::Result<Decision> {
    match &operation.action {
        Some(Action::Dump(dump)) => return dump::page(dump, view).map(Decision::answer),
        Some(Action::Restore(row)) if operation.merge() => {
            return import::decide(row, view, context);
        }
        Some(Action::Restore(row)) => return restore::decide(row, view, context),
        _ if !key::fits(operation) => return Ok(Decision::answer(too_long())),
        _ => {}
    }
    let mut decision = if is_read(operation) {
        context.counters.count(Counter::Reads);
        Decision::answer(read(operation, view)?)
    } else {
        let decision = match &operation.idempotency {
            Some(idempotency) => receipt::write_once(operation, idempotency, view, context)?,
            None => write::decide(operation, view, context)?,
        };
        if !decision.missing_fields.is_empty() {
            return Ok(decision);
        }
        context.counters.count(Counter::Writes);
        decision
    };
    decision.changes.extend(fence::raise(operation, view)?);
    Ok(decision)
}

/// Answers a read.
pub(crate) fn read(operation: &Operation, view: &mut View<'_>) -> storage::Result<Outcome> {
    if !key::fits(operation) {
        return Ok(too_long().into());
    }
    let found = match &operation.action {
        Some(Action::Get(get)) if get.any_type => find_any_type(&operation.id, view)?,
        _ => view
            .decoded::<Document>(&key::document(&operation.doc_type, &operation.id))?
            .filter(|document| document.source.is_some())
            .map(|document| Found { doc_type: operation.doc_type.clone(), document }),
    };
    let Some(found) = found else { return Ok(Kind::Missing(Absent {}).into()) };
    Ok(match version::check(operation.condition, Some(&found.document)) {
        Ok(()) => Kind::Found(found).into(),
        Err(reason) => reason.into(),
    })
}

fn find_any_type(id: &str, view: &mut View<'_>) -> storage::Result<Option<Found>> {
    let types = key::any_type(id);
    for (key, value) in view.scan(&types, usize::MAX)? {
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
