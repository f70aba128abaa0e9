//! The `ttl` of a document.
//!
//! # In a shard
//!
//! The document holds the Unix time at which it expires, and a queue of rows lists such documents
//! by that time. The time comes from [bounds](crate::wall_clock) that one wrong clock cannot move,
//! and is part of the document, so it survives a failover, a restart and a backup.
//!
//! An overdue document is never merely hidden. A successor with a slower clock would show it again.
//! Instead the primary logs its delete before it executes any operation on it.
//!
//! # A lock document
//!
//! The `ttl` is stored in an [`Expiry`] row beside the document. The row holds a duration but no
//! start time, so no two nodes' clocks need to agree. The Raft leader starts a timer whenever it
//! logs the row, and starts one for every row when its term begins. A failover can therefore delay
//! an expiry, but never bring it forward.

use bytes::Bytes;
use pawl_proto::operation::{Action, Condition, Ttl};
use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use pawl_proto::written::Effect;
use pawl_proto::{
    Delete, Deletion, Document, Expiry, Operation, Outcome, RowChange, Stamp, Version,
};
use prost::Message;

use super::{OperationContext, damage, rows};
use crate::log::Overlay;
use crate::storage::{self, StorageError, key};
use crate::timing::MAX_LEASE_TTL;

/// Returns when a document of a shard expires, if `operation` stores it in place of `live`.
pub(super) fn after_write(
    operation: &Operation,
    live: Option<&Document>,
    context: &OperationContext<'_>,
) -> Option<u64> {
    let after = |ttl_ms: u64| context.ttl_start_ms.saturating_add(ttl_ms);
    let is_update = matches!(operation.action, Some(Action::Update(_)));
    match (operation.ttl, live) {
        (Some(Ttl::AfterMs(ttl_ms)), _) => Some(after(ttl_ms)),
        (Some(Ttl::AtMs(at_ms)), _) => Some(at_ms),
        (Some(Ttl::Never(_)), _) => None,
        (Some(Ttl::Unchanged(_)), Some(live)) => live.expires_at_ms,
        (None, Some(live)) if is_update => live.expires_at_ms,
        (Some(Ttl::Unchanged(_)) | None, _) => context.index.settings.default_ttl_ms.map(after),
    }
}

pub(crate) fn is_overdue(document: &Document, now_ms: u64) -> bool {
    document.expires_at_ms.is_some_and(|at_ms| at_ms <= now_ms)
}

/// Returns the changes that delete the document at `key`, if it is overdue at `now_ms`.
pub(crate) fn delete_if_overdue(
    key: &Bytes,
    now_ms: u64,
    stamp: Stamp,
    retention_ms: u64,
    overlay: &mut Overlay<'_>,
) -> storage::Result<Option<Vec<RowChange>>> {
    let stored: Option<Document> = match overlay.get_decoded(key) {
        Err(StorageError::Damaged(damage)) if damage::is_lost_row(&damage) => {
            Some(damage::placeholder_document(key, stamp, now_ms, overlay)?)
        }
        stored => stored?,
    };
    Ok(stored.filter(|it| is_overdue(it, now_ms)).map(|overdue| {
        // An external version belongs to its source, which will use the next number itself.
        let external = overdue.has_external_version();
        let tombstone = Document {
            version: Version(overdue.version.0 + u64::from(!external)).min(Version::MAX),
            stamp,
            routing: overdue.routing.clone(),
            deletion: Some(Deletion { at_ms: retention_ms, external, is_expiry: Some(true) }),
            ..Document::default()
        };
        rows::replace_document(key.clone(), Some(&overdue), Some(&tombstone))
    }))
}

/// Returns the duration for which a write starts a lock document's timer, if it does.
pub(super) fn lock_timer_ms(operation: &Operation, now_ms: u64) -> Result<Option<u64>, Reason> {
    let ttl_ms = match operation.ttl {
        Some(Ttl::AfterMs(ttl_ms)) => ttl_ms,
        Some(Ttl::AtMs(at_ms)) => at_ms.saturating_sub(now_ms).max(1),
        Some(Ttl::Never(_) | Ttl::Unchanged(_)) | None => return Ok(None),
    };
    if u128::from(ttl_ms) > MAX_LEASE_TTL.as_millis() {
        let hours = MAX_LEASE_TTL.as_secs() / 3600;
        return Err(Reason::Malformed(format!(
            "the [ttl] of a lock document must be at most {hours}h"
        )));
    }
    Ok(Some(ttl_ms))
}

/// Returns the change to a lock document's expiry row that follows from a write with this outcome.
///
/// A write without a `ttl` leaves the timer running. Otherwise one holder of a shared lock would
/// cancel the timer by releasing its share, and a dead holder's share would never expire.
pub(super) fn lock_row_change(
    operation: &Operation,
    timer_ms: Option<u64>,
    outcome: &Outcome,
    overlay: &mut Overlay<'_>,
) -> storage::Result<Option<RowChange>> {
    let Some(Kind::Written(written)) = &outcome.kind else { return Ok(None) };
    let key = key::expiry(&operation.doc_type, &operation.id);
    let stops_timer =
        written.effect() == Effect::Deleted || matches!(operation.ttl, Some(Ttl::Never(_)));
    Ok(match written.effect() {
        _ if stops_timer => {
            overlay.get_decoded::<Expiry>(&key)?.map(|_| RowChange { key, value: None })
        }
        Effect::Deleted | Effect::NotFound => None,
        Effect::Noop if written.version.is_none() => None,
        Effect::Created | Effect::Updated | Effect::Noop => timer_ms.map(|ttl_ms| {
            let (doc_type, id) = (operation.doc_type.clone(), operation.id.clone());
            RowChange { key, value: Some(Expiry { doc_type, id, ttl_ms }.encode_to_vec().into()) }
        }),
    })
}

/// Builds the delete to execute when the timer of the expiry row at `key` fires.
pub(crate) fn delete_operation(
    key: &[u8],
    overlay: &mut Overlay<'_>,
) -> storage::Result<Operation> {
    let Expiry { doc_type, id, .. } =
        overlay.get_decoded(key)?.expect("every timer has an expiry row");
    let document: Option<Document> = overlay.get_decoded(&key::document(&doc_type, &id))?;
    // The maximum version cannot be incremented, so an ordinary delete would be rejected. Delete
    // such a document with an external version that keeps the maximum.
    let max_version = document.map(|document| document.version).filter(|it| *it == Version::MAX);
    let action = Some(Action::Delete(Delete {}));
    let condition = max_version.map(Condition::ExternalGte);
    Ok(Operation { doc_type, id, action, condition, ..Operation::default() })
}
