//! Idempotency keys. A key's receipt is a row of the same entry as its write, so the two survive
//! or vanish together.

use bytes::Bytes;
use pawl_proto::outcome::Kind;
use pawl_proto::refusal::Reason;
use pawl_proto::written::Effect;
use pawl_proto::{Absent, Change, Idempotency, Operation, Receipt};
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
        return Ok(Decision::answer(Kind::Written(receipt.written)));
    }
    let mut decision = write::decide(operation, view, context)?;
    if let Some(Kind::Written(written)) = &decision.outcome.kind
        && written.effect() != Effect::Noop
    {
        let fingerprint = idempotency.fingerprint.clone();
        let receipt =
            Receipt { fingerprint, written: written.clone(), at_ms: context.retention_ms };
        decision.changes.extend(replace(key, None, Some(&receipt)));
    }
    Ok(decision)
}

/// The changes that put one receipt in the place of another.
pub(super) fn replace(key: Bytes, old: Option<&Receipt>, new: Option<&Receipt>) -> Vec<Change> {
    let due = |it: &Receipt| Due { queue: Queue::Receipts, at_ms: it.at_ms, row: key.clone() };
    let value = new.map(|receipt| receipt.encode_to_vec().into());
    write::replace_row(key.clone(), value, old.map(due), new.map(due))
}
