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
use pawl_proto::refusal::Reason;
use pawl_proto::written::Effect;
use pawl_proto::{
    Absent, Change, Idempotency, Operation, Outcome, Provisional, Receipt, Refusal, Settings,
};
use prost::Message;

use super::key::{self, Due, Queue};
use super::{Context, Decision, write};
use crate::counters::Counter;
use crate::ledger::View;
use crate::limits::FINALIZED_RECEIPTS;
use crate::storage;

/// With a shorter `idempotency_window`, a receipt may be purged while its bulk still runs.
const SHORTEST_CHAINED_WINDOW_MS: u64 = 60_000;

/// Decides a write, unless its key has been seen. A repeat gets its first answer even if its fence
/// is stale by now, since a refusal would say that it was not applied.
pub(super) fn write_once(
    operation: &Operation,
    idempotency: &Idempotency,
    view: &mut View<'_>,
    context: &mut Context<'_>,
) -> storage::Result<Decision> {
    let key = receipt_key(operation, &idempotency.key);
    let stored = match view.decoded::<Receipt>(&key)? {
        Some(receipt) if receipt.provisional.is_none() => {
            return Ok(replay(receipt, idempotency, context));
        }
        provisional => provisional,
    };
    if let Some(previous) = &idempotency.previous_key
        && keeps_chains(&context.index.settings)
        && view.decoded::<Receipt>(&receipt_key(operation, previous))?.is_none()
    {
        return Ok(Decision::answer(Reason::PreviousItemUndecided(Absent {})));
    }

    let mut decision = write::decide(operation, view, context)?;
    let provisional = match &decision.outcome.kind {
        _ if !decision.missing_fields.is_empty() => return Ok(decision),
        // A delete that finds nothing is a write, since it leaves a tombstone.
        Some(Kind::Written(written)) if written.effect() != Effect::Noop => None,
        Some(Kind::Refused(Refusal { reason: Some(Reason::WriteBlocked(_)) })) => {
            return Ok(decision);
        }
        _ if idempotency.is_followed() => {
            Some(Provisional { previous_key: idempotency.previous_key.clone() })
        }
        _ => return Ok(decision),
    };
    let at_ms = context.retention_ms;
    if provisional.is_none() {
        decision.changes.extend(finalize_earlier(operation, idempotency, view, at_ms)?);
    }
    let receipt = Receipt { provisional, at_ms, ..receipt_of(idempotency, &decision.outcome) };
    decision.changes.extend(replace(key, stored.as_ref(), Some(&receipt)));
    Ok(decision)
}

fn replay(receipt: Receipt, idempotency: &Idempotency, context: &Context<'_>) -> Decision {
    if receipt.fingerprint != idempotency.fingerprint {
        return Decision::answer(Reason::IdempotencyKeyReused(Absent {}));
    }
    context.counters.count(Counter::KeysReplayed);
    Decision::answer(receipt.refusal.map_or(Kind::Written(receipt.written), Kind::Refused))
}

/// Whether a missing receipt shows that its item is undecided. A write block leaves none either, but
/// it rejects the next item too, and is the better explanation.
fn keeps_chains(settings: &Settings) -> bool {
    !settings.blocks_writes()
        && settings.idempotency_window_ms.is_none_or(|it| it >= SHORTEST_CHAINED_WINDOW_MS)
}

/// The changes that make the provisional receipts before a write final, and start their time again.
fn finalize_earlier(
    operation: &Operation,
    idempotency: &Idempotency,
    view: &mut View<'_>,
    at_ms: u64,
) -> storage::Result<Vec<Change>> {
    // Bulks that have the same keys in another order can close a chain into a ring.
    let mut visited = BTreeSet::from([idempotency.key.clone()]);
    let mut next = idempotency.previous_key.clone();
    let mut changes = Vec::new();
    while let Some(name) = next.take()
        && visited.len() <= FINALIZED_RECEIPTS
        && visited.insert(name.clone())
    {
        let key = receipt_key(operation, &name);
        if let Some(old) = view.decoded::<Receipt>(&key)?
            && let Some(provisional) = &old.provisional
        {
            next.clone_from(&provisional.previous_key);
            let new = Receipt { provisional: None, at_ms, ..old.clone() };
            changes.extend(replace(key, Some(&old), Some(&new)));
        }
    }
    Ok(changes)
}

fn receipt_key(operation: &Operation, name: &str) -> Bytes {
    key::receipt(&operation.doc_type, &operation.id, name)
}

fn receipt_of(idempotency: &Idempotency, outcome: &Outcome) -> Receipt {
    let mut receipt =
        Receipt { fingerprint: idempotency.fingerprint.clone(), ..Receipt::default() };
    match outcome.kind.clone() {
        Some(Kind::Written(written)) => receipt.written = written,
        Some(Kind::Refused(refusal)) => receipt.refusal = Some(refusal),
        other => unreachable!("a write had the outcome {other:?}"),
    }
    receipt
}

/// The changes that put one receipt in the place of another.
pub(super) fn replace(key: Bytes, old: Option<&Receipt>, new: Option<&Receipt>) -> Vec<Change> {
    let due = |it: &Receipt| Due { queue: Queue::Receipts, at_ms: it.at_ms, row: key.clone() };
    let value = new.map(|receipt| receipt.encode_to_vec().into());
    write::replace_row(key.clone(), value, old.map(due), new.map(due))
}
