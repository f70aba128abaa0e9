//! Fences, which stop a lock's former holder from writing.
//!
//! A client can lose its lease without knowing it, for example during a long pause. To be safe, it
//! sends the lease's fencing token with each operation. Tokens increase with every grant. A
//! document's *fence* is the highest token that it has been read or written with, and a write with
//! a lower token is rejected. Reads raise the fence too, so once the new holder has read a
//! document, the former holder can no longer change it.
//!
//! The fence is a row of its own. So it needs no document, changes no version, and survives when a
//! tombstone is purged. Only the partition's primary or Raft leader writes it, and only ever raises
//! it, so the newest value is also the highest.

use bytes::Bytes;
use pawl_proto::rejection::Reason;
use pawl_proto::{FencingToken, Operation, RowChange};
use prost::Message;

use crate::log::Overlay;
use crate::storage::{self, key};

/// Returns a rejection if the write's fencing token is below the document's fence.
pub(super) fn reject_if_stale(
    operation: &Operation,
    overlay: &mut Overlay<'_>,
) -> storage::Result<Option<Reason>> {
    let Some(fence) = operation.fence else { return Ok(None) };
    let highest: Option<FencingToken> = overlay.get_decoded(&fence_key(operation))?;
    Ok(highest.filter(|highest| fence < *highest).map(Reason::StaleFence))
}

/// Returns the row change that raises the fence to the operation's token, if that is higher.
///
/// The fence is raised whatever the outcome, because a 404, a 409 and a `noop` each tell the holder
/// something about the document that it may act on.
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
