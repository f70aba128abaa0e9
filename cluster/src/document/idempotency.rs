//! Idempotency keys, which make it safe for a client to repeat a write.
//!
//! The outcome of a write with a key is stored in an [`IdempotencyRecord`], and a repeat returns
//! that outcome. The record is a row in the same log entry as the write, so a failover keeps both
//! or loses both.
//!
//! # Order within a bulk
//!
//! A rejection or a `noop` changes nothing, so it normally leaves no record, and a repeat is
//! executed again. That could reorder the items of a repeated bulk. Suppose that item 1 is
//! rejected, and item 2 then writes the same document. In the repeat, item 2 only returns its
//! recorded outcome, while item 1 may now succeed, and so take effect after item 2.
//!
//! To prevent this, the keyed items for one document form a chain:
//!
//! | if an item | then |
//! | --- | --- |
//! | changes nothing, and another follows it | its record is *provisional*: it holds the outcome, but a repeat is still executed again. |
//! | writes | its record is final, and the same entry finalises the provisional records before it. |
//! | follows an item without a record, as after a 429 | it is rejected, and leaves no record. |
//!
//! These rules depend only on rows, so they hold however a bulk is split into batches, and across a
//! failover.

use std::collections::BTreeSet;

use bytes::Bytes;
use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use pawl_proto::written::Effect;
use pawl_proto::{
    Empty, Idempotency, IdempotencyRecord, IndexSettings, Operation, Outcome, Provisional,
    RowChange,
};
use prost::Message;

use super::{ExecResult, OperationContext, blocks, rows, write};
use crate::counters::{Counter, Counters};
use crate::limits::MAX_FINALIZED_IDEMPOTENCY_RECORDS;
use crate::log::Overlay;
use crate::storage::{self, PurgeItem, PurgeQueue, key};

/// With a shorter `idempotency_window`, a record could be purged while its bulk is still running.
const MIN_CHAINED_WINDOW_MS: u64 = 60_000;

/// Executes a write, unless its key already has a final record.
///
/// A repeat returns its original outcome even if its fencing token has become stale, since a
/// rejection would wrongly tell the client that the write was not applied.
pub(super) fn write_once(
    operation: &Operation,
    idempotency: &Idempotency,
    overlay: &mut Overlay<'_>,
    context: &mut OperationContext<'_>,
) -> storage::Result<ExecResult> {
    let key = record_key(operation, &idempotency.key);
    let stored = match overlay.get_decoded::<IdempotencyRecord>(&key)? {
        Some(record) if record.provisional.is_none() => {
            return Ok(ExecResult::from_outcome(replay(record, idempotency, context.counters)));
        }
        provisional => provisional,
    };

    // If the previous item of the chain has no record, this item would overtake it.
    if let Some(previous) = &idempotency.previous_key
        && enforces_chain_order(&context.index.settings)
        && overlay.get_decoded::<IdempotencyRecord>(&record_key(operation, previous))?.is_none()
    {
        return Ok(ExecResult::from_outcome(Reason::PreviousItemNotExecuted(Empty {})));
    }

    let mut result = write::execute(operation, overlay, context)?;

    // Choose between a final record (`None`), a provisional record, and no record (return).
    let provisional = match &result.outcome.kind {
        _ if !result.missing_fields.is_empty() => return Ok(result),
        // A delete that finds nothing is a write, since it leaves a tombstone.
        Some(Kind::Written(written)) if written.effect() != Effect::Noop => None,
        _ if blocks::is_blocked(&result.outcome) => return Ok(result),
        _ if idempotency.is_followed() => {
            Some(Provisional { previous_key: idempotency.previous_key.clone() })
        }
        _ => return Ok(result),
    };

    let at_ms = context.retention_ms;
    if provisional.is_none() {
        result.changes.extend(finalize_earlier(operation, idempotency, overlay, at_ms)?);
    }
    let record =
        IdempotencyRecord { provisional, at_ms, ..new_record(idempotency, &result.outcome) };
    result.changes.extend(replace(key, stored.as_ref(), Some(&record)));
    Ok(result)
}

/// Returns the recorded outcome, or a rejection if the key was first used for a different request.
pub(super) fn replay(
    record: IdempotencyRecord,
    idempotency: &Idempotency,
    counters: &Counters,
) -> Outcome {
    if record.fingerprint != idempotency.fingerprint {
        return Reason::IdempotencyKeyReused(Empty {}).into();
    }
    counters.increment(Counter::IdempotencyKeysReplayed);
    record.rejection.map_or(Kind::Written(record.written), Kind::Rejected).into()
}

/// Whether a missing record proves that its item has not been executed. A write block leaves no
/// record either, but it rejects the next item too, and is the more helpful reason to report.
fn enforces_chain_order(settings: &IndexSettings) -> bool {
    !blocks::stops_writes(settings)
        && settings.idempotency_window_ms.is_none_or(|it| it >= MIN_CHAINED_WINDOW_MS)
}

/// Returns the row changes that finalise the provisional records before a write, and restart their
/// retention period.
fn finalize_earlier(
    operation: &Operation,
    idempotency: &Idempotency,
    overlay: &mut Overlay<'_>,
    at_ms: u64,
) -> storage::Result<Vec<RowChange>> {
    // Bulks that use the same keys in different orders can turn a chain into a cycle.
    let mut visited = BTreeSet::from([idempotency.key.clone()]);
    let mut next = idempotency.previous_key.clone();
    let mut changes = Vec::new();
    while let Some(name) = next.take()
        && visited.len() <= MAX_FINALIZED_IDEMPOTENCY_RECORDS
        && visited.insert(name.clone())
    {
        let key = record_key(operation, &name);
        if let Some(old) = overlay.get_decoded::<IdempotencyRecord>(&key)?
            && let Some(provisional) = &old.provisional
        {
            next.clone_from(&provisional.previous_key);
            let new = IdempotencyRecord { provisional: None, at_ms, ..old.clone() };
            changes.extend(replace(key, Some(&old), Some(&new)));
        }
    }
    Ok(changes)
}

pub(super) fn record_key(operation: &Operation, name: &str) -> Bytes {
    key::idempotency_record(&operation.doc_type, &operation.id, name)
}

pub(super) fn new_record(idempotency: &Idempotency, outcome: &Outcome) -> IdempotencyRecord {
    let mut record = IdempotencyRecord {
        fingerprint: idempotency.fingerprint.clone(),
        ..IdempotencyRecord::default()
    };
    match outcome.kind.clone() {
        Some(Kind::Written(written)) => record.written = written,
        Some(Kind::Rejected(rejection)) => record.rejection = Some(rejection),
        other => unreachable!("a write had the outcome {other:?}"),
    }
    record
}

/// Returns the row changes that replace one idempotency record with another.
pub(super) fn replace(
    key: Bytes,
    old: Option<&IdempotencyRecord>,
    new: Option<&IdempotencyRecord>,
) -> Vec<RowChange> {
    let purge_item = |it: &IdempotencyRecord| PurgeItem {
        queue: PurgeQueue::IdempotencyRecords,
        at_ms: it.at_ms,
        row: key.clone(),
    };
    let value = new.map(|record| record.encode_to_vec().into());
    rows::replace_row(key.clone(), value, old.map(purge_item), new.map(purge_item))
}
