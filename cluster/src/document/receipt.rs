//! Idempotency keys. A key's receipt is a row of the same entry as its write, so the two survive
//! or vanish together.
//!
//! A refusal or a `noop` has no receipt, and a repeat is decided anew. The exception is one that a
//! later item of the same bulk follows with a write to the same document. If the bulk were sent
//! again, that write would not be repeated, and the earlier item would take effect after it. Within
//! one part of a bulk, its receipt is logged with that write. An item that is followed in a later
//! part gets one at once, since that part will not know of it.

use std::collections::BTreeSet;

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
    let key = key::receipt(&operation.doc_type, &operation.id, &idempotency.key);
    if let Some(receipt) = view.decoded::<Receipt>(&key)? {
        if receipt.fingerprint != idempotency.fingerprint {
            return Ok(Decision::answer(Reason::IdempotencyKeyReused(Absent {})));
        }
        context.counters.count(Counter::KeysReplayed);
        let first = receipt.refusal.map_or(Kind::Written(receipt.written), Kind::Refused);
        return Ok(Decision::answer(first));
    }
    let mut decision = write::decide(operation, view, context)?;
    let is_followed = idempotency.is_followed() && lacks_receipt(operation, &decision.outcome);
    if is_followed || changes_document(&decision.outcome) {
        decision.changes.extend(store(key, idempotency, &decision.outcome, context.retention_ms));
    }
    Ok(decision)
}

/// A delete that finds nothing counts, since it leaves a tombstone.
pub(crate) fn changes_document(outcome: &Outcome) -> bool {
    matches!(&outcome.kind, Some(Kind::Written(written)) if written.effect() != Effect::Noop)
}

/// Whether an operation has a key, and an outcome that leaves no receipt though it follows from the
/// document or the request itself.
pub(crate) fn lacks_receipt(operation: &Operation, outcome: &Outcome) -> bool {
    operation.idempotency.is_some()
        // A name that is too long is refused before any key is made of it.
        && key::fits(operation)
        && match &outcome.kind {
            Some(Kind::Written(written)) => written.effect() == Effect::Noop,
            Some(Kind::Refused(Refusal { reason: Some(reason) })) => matches!(
                reason,
                Reason::Conflict(_)
                    | Reason::DocumentMissing(_)
                    | Reason::ScriptFailed(_)
                    | Reason::Misfit(_) | Reason::Malformed(_) | Reason::TooLarge(_)
            ),
            _ => false,
        }
}

/// The receipts to log with a write, for earlier operations on its document that [lack](lacks_receipt)
/// one.
pub(crate) fn receipts_before<'a>(
    write: &Operation,
    earlier: impl Iterator<Item = (&'a Operation, &'a Outcome)>,
    view: &mut View<'_>,
    at_ms: u64,
) -> storage::Result<Vec<Change>> {
    let mut keys: BTreeSet<&str> = write.idempotency.iter().map(|it| it.key.as_str()).collect();
    let mut changes = Vec::new();
    for (operation, outcome) in earlier {
        let Some(idempotency) = operation.idempotency.as_ref().filter(|it| keys.insert(&it.key))
        else {
            continue;
        };
        let key = key::receipt(&operation.doc_type, &operation.id, &idempotency.key);
        if view.decoded::<Receipt>(&key)?.is_none() {
            changes.extend(store(key, idempotency, outcome, at_ms));
        }
    }
    Ok(changes)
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
