//! The `ttl` of a lock document.
//!
//! It is a row beside the document that says how long, and not since when. The Raft leader starts
//! a timer each time that it logs the row, and for every row when its term begins.

use pawl_proto::operation::{Action, Condition};
use pawl_proto::outcome::Kind;
use pawl_proto::written::Effect;
use pawl_proto::{Delete, Document, Expiry, Operation, Outcome, RowChange, Version};
use prost::Message;

use crate::log::Overlay;
use crate::storage::{self, key};

/// What a write with this outcome does to the row. One that has no `ttl` leaves the timer running,
/// so that a holder who lets go of a shared lock does not make a dead holder's share immortal.
pub(super) fn row_change(
    operation: &Operation,
    outcome: &Outcome,
    overlay: &mut Overlay<'_>,
) -> storage::Result<Option<RowChange>> {
    let Some(Kind::Written(written)) = &outcome.kind else { return Ok(None) };
    let key = key::expiry(&operation.doc_type, &operation.id);
    Ok(match written.effect() {
        Effect::Deleted => {
            overlay.get_decoded::<Expiry>(&key)?.map(|_| RowChange { key, value: None })
        }
        Effect::NotFound => None,
        Effect::Noop if written.version.is_none() => None,
        Effect::Created | Effect::Updated | Effect::Noop => operation.ttl_ms.map(|ttl_ms| {
            let (doc_type, id) = (operation.doc_type.clone(), operation.id.clone());
            RowChange { key, value: Some(Expiry { doc_type, id, ttl_ms }.encode_to_vec().into()) }
        }),
    })
}

/// The delete that is due when the time of the row at `key` has passed.
pub(crate) fn delete_operation(
    key: &[u8],
    overlay: &mut Overlay<'_>,
) -> storage::Result<Operation> {
    let Expiry { doc_type, id, .. } = overlay.get_decoded(key)?.expect("a timer goes with its row");
    let document: Option<Document> = overlay.get_decoded(&key::document(&doc_type, &id))?;
    // No version follows the last, so that one is kept.
    let max_version = document.map(|document| document.version).filter(|it| *it == Version::MAX);
    let (action, condition) =
        (Some(Action::Delete(Delete {})), max_version.map(Condition::ExternalGte));
    Ok(Operation { doc_type, id, action, condition, ..Operation::default() })
}
