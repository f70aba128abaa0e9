//! Fences, which keep a lock's former holder from writing.
//!
//! A document's *mark* is the highest fence that it was read or written with. It is a row of its
//! own, so it needs no document, changes no version, and stays when a tombstone is purged. Only
//! the lane's leader writes it, and only upwards: the newest value is the greatest.

use bytes::Bytes;
use pawl_proto::refusal::Reason;
use pawl_proto::{Change, Operation, Token};
use prost::Message;

use super::key;
use crate::ledger::View;
use crate::storage;

/// Why a write is turned away, if its fence is below the mark.
pub(super) fn refusal(
    operation: &Operation,
    view: &mut View<'_>,
) -> storage::Result<Option<Reason>> {
    let Some(fence) = operation.fence else { return Ok(None) };
    let mark: Option<Token> = view.decoded(&row(operation))?;
    Ok(mark.filter(|mark| fence < *mark).map(Reason::StaleFence))
}

/// The change that raises the mark to the operation's fence, if that is higher. It is made
/// whatever the outcome: a 404, a 409 and a `noop` each tell the holder something to act on.
pub(super) fn raise(operation: &Operation, view: &mut View<'_>) -> storage::Result<Option<Change>> {
    let Some(fence) = operation.fence else { return Ok(None) };
    let key = row(operation);
    let is_higher = view.decoded::<Token>(&key)?.is_none_or(|mark| fence > mark);
    Ok(is_higher.then(|| Change { key, value: Some(fence.encode_to_vec().into()) }))
}

fn row(operation: &Operation) -> Bytes {
    key::fence(&operation.doc_type, &operation.id)
}
