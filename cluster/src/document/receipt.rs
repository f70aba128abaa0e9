//! Idempotency keys. A key's receipt is a row of the same entry as its write, so the two survive
//! or vanish together.
//!
//! A refusal or a `noop` has no receipt, and a repeat is decided anew. That could reorder the items
//! of a bulk that is sent again: a later write to the same document would not be repeated, and the
//! earlier item would take effect after it. Two rules prevent that:
//!
//! - An item that is followed by another on its document gets a receipt for any decided outcome.
//! - An item is rejected if the one before it has no receipt, as after a 429.
//!
//! Both rest on rows alone, so they hold wherever a bulk is split, and across a failover.

use bytes::Bytes;
use pawl_proto::outcome::Kind;
use pawl_proto::refusal::Reason;
use pawl_proto::written::Effect;
use pawl_proto::{Absent, Change, Idempotency, Operation, Outcome, Receipt, Refusal};
use prost::Message;

use super::key::{self, Due, Queue};
use super::{Context, Decision, write};
use crate::counters::Counter;
use crate::ledger::View;
use crate::storage;

/// Decides a write, unless its key has been seen. A repeat gets its first answer even if its fence
/// is stale by now, since a refusal would say that it was not applied.
pub(super) fn write_once(
    operation: &Operation,
    idempotency: &Idempotency,
    view: &mut View<'_>,
    context: &mut Context<'_>,
) -> storage::Result<Decision> {
    let receipt_key = |name| key::receipt(&operation.doc_type, &operation.id, name);
    let key = receipt_key(&idempotency.key);
    if let Some(receipt) = view.decoded::<Receipt>(&key)? {
        if receipt.fingerprint != idempotency.fingerprint {
            return Ok(Decision::answer(Reason::IdempotencyKeyReused(Absent {})));
        }
        context.counters.count(Counter::KeysReplayed);
        let first = receipt.refusal.map_or(Kind::Written(receipt.written), Kind::Refused);
        return Ok(Decision::answer(first));
    }
    // A write block rejects this item too, and is the better explanation.
    if let Some(previous) = &idempotency.previous_key
        && !context.index.settings.blocks_writes()
        && view.decoded::<Receipt>(&receipt_key(previous))?.is_none()
    {
        return Ok(Decision::answer(Reason::PreviousItemUndecided(Absent {})));
    }
    let mut decision = write::decide(operation, view, context)?;
    let is_remembered = match &decision.outcome.kind {
        _ if !decision.missing_fields.is_empty() => false,
        // A delete that finds nothing is a write, since it leaves a tombstone.
        Some(Kind::Written(written)) if written.effect() != Effect::Noop => true,
        Some(Kind::Refused(Refusal { reason: Some(Reason::WriteBlocked(_)) })) => false,
        _ => idempotency.is_followed(),
    };
    if is_remembered {
        decision.changes.extend(store(key, idempotency, &decision.outcome, context.retention_ms));
    }
    Ok(decision)
}

/// The changes that store a new receipt.
fn store(key: Bytes, idempotency: &Idempotency, outcome: &Outcome, at_ms: u64) -> Vec<Change> {
    let fingerprint = idempotency.fingerprint.clone();
    let mut receipt = Receipt { fingerprint, at_ms, ..Receipt::default() };
    match outcome.kind.clone() {
        Some(Kind::Written(written)) => receipt.written = written,
        Some(Kind::Refused(refusal)) => receipt.refusal = Some(refusal),
        other => unreachable!("a write had the outcome {other:?}"),
    }
    replace(key, None, Some(&receipt))
}

/// The changes that put one receipt in the place of another.
pub(super) fn replace(key: Bytes, old: Option<&Receipt>, new: Option<&Receipt>) -> Vec<Change> {
    let due = |it: &Receipt| Due { queue: Queue::Receipts, at_ms: it.at_ms, row: key.clone() };
    let value = new.map(|receipt| receipt.encode_to_vec().into());
    write::replace_row(key.clone(), value, old.map(due), new.map(due))
}
