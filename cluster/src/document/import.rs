//! Merges an imported tombstone, fence mark or idempotency record into a lane that is in use.
//!
//! Unlike a restore, it never replaces a newer row, so rows may be repeated and come in any order.
//! Live documents are imported by ordinary writes, which check them against the mapping.

use pawl_proto::operation::Condition;
use pawl_proto::outcome::Kind;
use pawl_proto::refusal::Reason;
use pawl_proto::{Absent, Change, Document, Expiry, Receipt, Row, Token, Written, row};
use prost::Message;

use super::{Context, Decision, key, restore, version};
use crate::ledger::View;
use crate::storage;

pub(super) fn decide(
    row: &Row,
    view: &mut View<'_>,
    context: &Context<'_>,
) -> storage::Result<Decision> {
    let (Some(key), Some(value)) = (key::of_row(row), row.value.clone()) else {
        return Ok(malformed());
    };
    if context.index.settings.blocks_writes() {
        return Ok(Decision::answer(Reason::WriteBlocked(context.index.name.clone())));
    }
    let unchanged = || Decision::answer(Kind::Written(Written::default()));
    let mut also = None;
    match row.kind() {
        row::Kind::Document => {
            let Ok(Document { version, source: None, .. }) = Document::decode(value) else {
                return Ok(malformed());
            };
            let stored: Option<Document> = view.decoded(&key)?;
            let is_live = stored.as_ref().is_some_and(|it| it.source.is_some());
            match version::check(Some(Condition::ExternalGte(version)), stored.as_ref()) {
                Ok(()) => {}
                Err(conflict) if is_live => return Ok(Decision::answer(conflict)),
                Err(_) => return Ok(unchanged()),
            }
            let expiry = key::expiry(&row.doc_type, &row.id);
            also = view.decoded::<Expiry>(&expiry)?.map(|_| Change { key: expiry, value: None });
        }
        row::Kind::Token => {
            let Ok(mark) = Token::decode(value) else { return Ok(malformed()) };
            if view.decoded::<Token>(&key)?.is_some_and(|stored| stored >= mark) {
                return Ok(unchanged());
            }
        }
        row::Kind::Receipt => {
            let Ok(receipt) = Receipt::decode(value) else { return Ok(malformed()) };
            match view.decoded::<Receipt>(&key)? {
                Some(_) if receipt.provisional.is_some() => return Ok(unchanged()),
                Some(stored) if stored.provisional.is_some() => {}
                Some(stored) if stored.fingerprint == receipt.fingerprint => return Ok(unchanged()),
                Some(_) => return Ok(Decision::answer(Reason::IdempotencyKeyReused(Absent {}))),
                None => {}
            }
        }
        row::Kind::Expiry => return Ok(malformed()),
    }
    let mut decision = restore::decide(row, view, context)?;
    if !decision.changes.is_empty() {
        decision.changes.extend(also);
    }
    Ok(decision)
}

fn malformed() -> Decision {
    let reason = "it is not a valid tombstone, fence mark or idempotency record";
    Decision::answer(Reason::Malformed(reason.into()))
}
