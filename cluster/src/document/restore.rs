//! Writes one row of a backup into a partition.
//!
//! A document keeps its version, and gets a new stamp. A tombstone or an idempotency record starts
//! its retention period again, because its timestamp came from another partition's retention clock.
//! Every row is validated first, since a stored row that fails to decode would later be mistaken
//! for damage to the table.

use bytes::Bytes;
use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use pawl_proto::{
    Deletion, Document, Expiry, FencingToken, IdempotencyRecord, Row, RowChange, Version, Written,
    row,
};
use prost::Message;
use serde_json::value::RawValue;

use super::{ExecResult, OperationContext, PartitionKind, idempotency, rows};
use crate::log::Overlay;
use crate::storage::{self, key};

pub(super) fn execute(
    row: &Row,
    overlay: &mut Overlay<'_>,
    context: &OperationContext<'_>,
) -> storage::Result<ExecResult> {
    if row::Kind::try_from(row.kind).is_err() {
        let reason = "the backup has a kind of row that this release does not know";
        return Ok(ExecResult::from_outcome(Reason::Malformed(reason.into())));
    }
    let Some(key) = key::from_row(row) else { return Ok(malformed()) };

    let at_ms = context.retention_ms;
    let write_verbatim = |key| (vec![RowChange { key, value: row.value.clone() }], 0);
    let restored = match row.kind() {
        row::Kind::Document => {
            let old: Option<Document> = overlay.get_decoded(&key)?;
            decode_valid(row, |it| is_valid(it, context.kind)).map(|new| {
                let new = new.map(|document| {
                    let deletion = document.deletion.map(|it| Deletion { at_ms, ..it });
                    Document { stamp: context.stamp, deletion, ..document }
                });
                let live =
                    |it: &Option<Document>| it.as_ref().is_some_and(|it| it.source.is_some());
                let docs_delta = i32::from(live(&new)) - i32::from(live(&old));
                (rows::replace_document(key, old.as_ref(), new.as_ref()), docs_delta)
            })
        }
        row::Kind::IdempotencyRecord => {
            let old: Option<IdempotencyRecord> = overlay.get_decoded(&key)?;
            decode_valid(row, |_| true).map(|new| {
                let new = new.map(|record| IdempotencyRecord { at_ms, ..record });
                (idempotency::replace(key, old.as_ref(), new.as_ref()), 0)
            })
        }
        row::Kind::Fence => decode_valid(row, |fence: &FencingToken| *fence <= FencingToken::MAX)
            .map(|_| write_verbatim(key)),
        row::Kind::Expiry => {
            let matches_row = |it: &Expiry| it.doc_type == row.doc_type && it.id == row.id;
            decode_valid(row, matches_row)
                .filter(|_| context.kind == PartitionKind::LockDocuments)
                .map(|_| write_verbatim(key))
        }
    };

    let outcome = Kind::Written(Written::default()).into();
    Ok(restored.map_or_else(malformed, |(changes, docs_delta)| ExecResult {
        outcome,
        changes,
        docs_delta,
        ..ExecResult::default()
    }))
}

/// Decodes and validates a row's value. Returns `None` if it is invalid, and `Some(None)` if the
/// row is a removal.
fn decode_valid<M: Message + Default>(
    row: &Row,
    is_valid: impl Fn(&M) -> bool,
) -> Option<Option<M>> {
    let value = row.value.clone().map(M::decode).transpose().ok()?;
    value.as_ref().is_none_or(is_valid).then_some(value)
}

fn is_valid(document: &Document, kind: PartitionKind) -> bool {
    let is_object = |source: &Bytes| {
        source.len() <= kind.max_source_bytes()
            && serde_json::from_slice::<&RawValue>(source).is_ok_and(|it| it.get().starts_with('{'))
    };
    document.version <= Version::MAX
        && document.source.is_some() != document.deletion.is_some()
        && (document.expires_at_ms.is_none()
            || (document.source.is_some() && kind == PartitionKind::Shard))
        && document.source.as_ref().is_none_or(is_object)
}

fn malformed() -> ExecResult {
    ExecResult::from_outcome(Reason::Malformed("a row of the backup is malformed".into()))
}
