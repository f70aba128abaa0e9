//! The `ttl` of a lock document.
//!
//! It is a row beside the document that says how long, and not since when. The Raft leader starts
//! a timer each time that it logs the row, and for every row when its term begins.

use pawl_proto::outcome::Kind;
use pawl_proto::written::Effect;
use pawl_proto::{Change, Expiry, Operation, Outcome};
use prost::Message;

use super::key;
use crate::ledger::View;
use crate::storage;

/// What a write with this outcome does to the row. One that has no `ttl` leaves the timer running,
/// so that a holder who lets go of a shared lock does not make a dead holder's share immortal.
pub(super) fn change(
    operation: &Operation,
    outcome: &Outcome,
    view: &mut View<'_>,
) -> storage::Result<Option<Change>> {
    let Some(Kind::Written(written)) = &outcome.kind else { return Ok(None) };
    let key = key::expiry(&operation.doc_type, &operation.id);
    Ok(match written.effect() {
        Effect::Deleted => view.decoded::<Expiry>(&key)?.map(|_| Change { key, value: None }),
        Effect::NotFound => None,
        Effect::Noop if written.version.is_none() => None,
        Effect::Created | Effect::Updated | Effect::Noop => operation.ttl_ms.map(|ttl_ms| {
            let (doc_type, id) = (operation.doc_type.clone(), operation.id.clone());
            Change { key, value: Some(Expiry { doc_type, id, ttl_ms }.encode_to_vec().into()) }
        }),
    })
}
