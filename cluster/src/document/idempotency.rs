//! Idempotency keys. A key's receipt is a row of the same entry as its write, so the two survive
//! or vanish together.
//!
//! After a refusal or a `noop`, a repeat is decided anew. That could reorder the items of a bulk
//! that is sent again: a later write to the same document would not be repeated, and the earlier
//! item would take effect after it. So the keyed items for one document form a chain:
//!
//! | an item | its receipt |
//! | --- | --- |
//! | changes nothing, and another follows it | is *provisional*: it has the outcome, but a repeat is still decided anew. |
//! | writes | is final, and the same entry makes the provisional ones before it final. |
//! | follows one without a receipt, as after a 429 | is not stored. The item is rejected. |
//!
//! These rules rest on rows alone, so they hold wherever a bulk is split, and across a failover.

use std::collections::BTreeSet;

use bytes::Bytes;
use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use pawl_proto::written::Effect;
use pawl_proto::{
    Empty, Idempotency, IdempotencyRecord, IndexSettings, Operation, Outcome, Provisional,
    Rejection, RowChange,
};
use prost::Message;

use super::{ExecResult, OperationContext, write};
use crate::counters::Counter;
use crate::limits::MAX_FINALIZED_IDEMPOTENCY_RECORDS;
use crate::log::Overlay;
use crate::storage::{self, PurgeItem, PurgeQueue, key};

/// With a shorter `idempotency_window`, a receipt may be purged while its bulk still runs.
const MIN_CHAINED_WINDOW_MS: u64 = 60_000;

/// Decides a write, unless its key has been seen. A repeat gets its first answer even if its fence
/// is stale by now, since a refusal would say that it was not applied.
pub(super) fn write_once(
    operation: &Operation,
    idempotency: &Idempotency,
    overlay: &mut Overlay<'_>,
    context: &mut OperationContext<'_>,
) -> storage::Result<ExecResult> {
    let key = record_key(operation, &idempotency.key);
    let stored = match overlay.get_decoded::<IdempotencyRecord>(&key)? {
        Some(record) if record.provisional.is_none() => {
            return Ok(replay(record, idempotency, context));
        }
        provisional => provisional,
    };
    if let Some(previous) = &idempotency.previous_key
        && enforces_chain_order(&context.index.settings)
        && overlay.get_decoded::<IdempotencyRecord>(&record_key(operation, previous))?.is_none()
    {
        return Ok(ExecResult::from_outcome(Reason::PreviousItemUndecided(Empty {})));
    }

    let mut result = write::execute(operation, overlay, context)?;
    let provisional = match &result.outcome.kind {
        _ if !result.missing_fields.is_empty() => return Ok(result),
        // A delete that finds nothing is a write, since it leaves a tombstone.
        Some(Kind::Written(written)) if written.effect() != Effect::Noop => None,
        Some(Kind::Rejected(Rejection { reason: Some(Reason::WriteBlocked(_)) })) => {
            return Ok(result);
        }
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

fn replay(
    record: IdempotencyRecord,
    idempotency: &Idempotency,
    context: &OperationContext<'_>,
) -> ExecResult {
    if record.fingerprint != idempotency.fingerprint {
        return ExecResult::from_outcome(Reason::IdempotencyKeyReused(Empty {}));
    }
    context.counters.increment(Counter::IdempotencyKeysReplayed);
    ExecResult::from_outcome(record.rejection.map_or(Kind::Written(record.written), Kind::Rejected))
}

/// Whether a missing receipt shows that its item is undecided. A write block leaves none either, but
/// it rejects the next item too, and is the better explanation.
fn enforces_chain_order(settings: &IndexSettings) -> bool {
    !settings.blocks_writes()
        && settings.idempotency_window_ms.is_none_or(|it| it >= MIN_CHAINED_WINDOW_MS)
}

/// The changes that make the provisional receipts before a write final, and start their time again.
fn finalize_earlier(
    operation: &Operation,
    idempotency: &Idempotency,
    overlay: &mut Overlay<'_>,
    at_ms: u64,
) -> storage::Result<Vec<RowChange>> {
    // Bulks that have the same keys in another order can close a chain into a ring.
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

fn record_key(operation: &Operation, name: &str) -> Bytes {
    key::idempotency_record(&operation.doc_type, &operation.id, name)
}

fn new_record(idempotency: &Idempotency, outcome: &Outcome) -> IdempotencyRecord {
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

/// The changes that put one receipt in the place of another.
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
    write::replace_row(key.clone(), value, old.map(purge_item), new.map(purge_item))
}
