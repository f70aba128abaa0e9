//! The `ttl` of a lock document.
//!
//! The `ttl` is stored in an [`Expiry`] row beside the document. The row holds a duration but no
//! start time, so no two nodes' clocks need to agree. The Raft leader starts a timer whenever it
//! logs the row, and starts one for every row when its term begins. A failover can therefore delay
//! an expiry, but never bring it forward.

use pawl_proto::operation::{Action, Condition};
use pawl_proto::outcome::Kind;
use pawl_proto::written::Effect;
use pawl_proto::{Delete, Document, Expiry, Operation, Outcome, RowChange, Version};
use prost::Message;

use crate::log::Overlay;
use crate::storage::{self, key};

/// Returns the change to the expiry row that follows from a write with this outcome.
///
/// A write without a `ttl` leaves the timer running. Otherwise one holder of a shared lock would
/// cancel the timer by releasing its share, and a dead holder's share would never expire.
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
