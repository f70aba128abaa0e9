//! Executes a check: a read that fails its transaction unless the document is as expected.

use pawl_proto::outcome::Kind;
use pawl_proto::{Check, Document, Empty, Found, Operation, Outcome};

use super::{OperationContext, fence, version};
use crate::counters::Counter;
use crate::log::Overlay;
use crate::storage::{self, key};

/// Returns the outcome of a get, or a rejection. Unlike a get, a check is rejected if its fencing
/// token is stale, and if it has a condition that a missing document does not meet.
pub(super) fn execute(
    operation: &Operation,
    Check { exists }: Check,
    overlay: &mut Overlay<'_>,
    context: &OperationContext<'_>,
) -> storage::Result<Outcome> {
    if let Some(stale) = fence::reject_if_stale(operation, overlay)? {
        context.counters.increment(Counter::StaleFences);
        return Ok(stale.into());
    }

    let stored: Option<Document> =
        overlay.get_decoded(&key::document(&operation.doc_type, &operation.id))?;
    let is_live = stored.as_ref().is_some_and(|document| document.source.is_some());
    if exists.is_some_and(|exists| exists != is_live) {
        return Ok(version::conflict(stored.as_ref()).into());
    }
    Ok(match (version::check(operation.condition, stored.as_ref()), stored) {
        (Err(conflict), _) => conflict.into(),
        (Ok(()), Some(document)) if is_live => {
            Kind::Found(Found { doc_type: operation.doc_type.clone(), document }).into()
        }
        (Ok(()), _) => Kind::Missing(Empty {}).into(),
    })
}
