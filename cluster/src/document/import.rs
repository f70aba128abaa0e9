//! Merges an imported tombstone, fence or idempotency record into a partition that is in use.
//!
//! Unlike a restore, an import never replaces a newer row, so rows may be repeated and may arrive
//! in any order. Live documents are imported by ordinary writes, which check them against the
//! mapping.

use pawl_proto::operation::Condition;
use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use pawl_proto::{
    Document, Empty, Expiry, FencingToken, IdempotencyRecord, Row, RowChange, Written, row,
};
use prost::Message;

use super::{ExecResult, OperationContext, blocks, restore, version};
use crate::log::Overlay;
use crate::storage::{self, key};

pub(super) fn execute(
    row: &Row,
    overlay: &mut Overlay<'_>,
    context: &OperationContext<'_>,
) -> storage::Result<ExecResult> {
    let (Some(key), Some(value)) = (key::from_row(row), row.value.clone()) else {
        return Ok(malformed());
    };
    if let Err(blocked) = blocks::check_write(context.index) {
        return Ok(ExecResult::from_outcome(blocked));
    }

    // Return early unless the imported row should replace the stored one.
    let unchanged = || ExecResult::from_outcome(Kind::Written(Written::default()));
    let mut expiry_removal = None;
    match row.kind() {
        row::Kind::Document => {
            let Ok(Document { version, source: None, .. }) = Document::decode(value) else {
                return Ok(malformed());
            };
            let stored: Option<Document> = overlay.get_decoded(&key)?;
            let is_live = stored.as_ref().is_some_and(|it| it.source.is_some());
            match version::check(Some(Condition::ExternalGte(version)), stored.as_ref()) {
                Ok(()) => {}
                Err(conflict) if is_live => return Ok(ExecResult::from_outcome(conflict)),
                Err(_) => return Ok(unchanged()),
            }
            // The tombstone may replace a lock document, whose `ttl` must go with it.
            let expiry = key::expiry(&row.doc_type, &row.id);
            expiry_removal = overlay
                .get_decoded::<Expiry>(&expiry)?
                .map(|_| RowChange { key: expiry, value: None });
        }
        row::Kind::Fence => {
            let Ok(fence) = FencingToken::decode(value) else { return Ok(malformed()) };
            if overlay.get_decoded::<FencingToken>(&key)?.is_some_and(|stored| stored >= fence) {
                return Ok(unchanged());
            }
        }
        row::Kind::IdempotencyRecord => {
            let Ok(record) = IdempotencyRecord::decode(value) else { return Ok(malformed()) };
            // Only a provisional record can be replaced, and only by a final one.
            match overlay.get_decoded::<IdempotencyRecord>(&key)? {
                Some(_) if record.provisional.is_some() => return Ok(unchanged()),
                Some(stored) if stored.provisional.is_some() => {}
                Some(stored) if stored.fingerprint == record.fingerprint => return Ok(unchanged()),
                Some(_) => {
                    return Ok(ExecResult::from_outcome(Reason::IdempotencyKeyReused(Empty {})));
                }
                None => {}
            }
        }
        row::Kind::Expiry => return Ok(malformed()),
    }

    // The restore validates the row, and changes nothing if it is malformed.
    let mut result = restore::execute(row, overlay, context)?;
    if !result.changes.is_empty() {
        result.changes.extend(expiry_removal);
    }
    Ok(result)
}

fn malformed() -> ExecResult {
    let reason = "the row is not a valid tombstone, fence or idempotency record";
    ExecResult::from_outcome(Reason::Malformed(reason.into()))
}
