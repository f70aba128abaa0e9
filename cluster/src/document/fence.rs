//! Fences, which keep a lock's former holder from writing.
//!
//! A document's *mark* is the highest fence that it was read or written with. It is a row of its
//! own, so it needs no document, changes no version, and stays when a tombstone is purged. Only
//! the lane's leader writes it, and only upwards: the newest value is the greatest.

use bytes::Bytes;
use pawl_proto::rejection::Reason;
use pawl_proto::{FencingToken, Operation, RowChange};
use prost::Message;

use crate::log::Overlay;
use crate::storage::{self, key};

/// Why a write is turned away, if its fence is below the mark.
pub(super) fn reject_if_stale(
    operation: &Operation,
    overlay: &mut Overlay<'_>,
) -> storage::Result<Option<Reason>> {
    let Some(fence) = operation.fence else { return Ok(None) };
    let highest: Option<FencingToken> = overlay.get_decoded(&fence_key(operation))?;
    Ok(highest.filter(|highest| fence < *highest).map(Reason::StaleFence))
}

/// The change that raises the mark to the operation's fence, if that is higher. It is made
/// whatever the outcome: a 404, a 409 and a `noop` each tell the holder something to act on.
pub(super) fn raise(
    operation: &Operation,
    overlay: &mut Overlay<'_>,
) -> storage::Result<Option<RowChange>> {
    let Some(fence) = operation.fence else { return Ok(None) };
    let key = fence_key(operation);
    let is_higher =
        overlay.get_decoded::<FencingToken>(&key)?.is_none_or(|highest| fence > highest);
    Ok(is_higher.then(|| RowChange { key, value: Some(fence.encode_to_vec().into()) }))
}

fn fence_key(operation: &Operation) -> Bytes {
    key::fence(&operation.doc_type, &operation.id)
}
