//! Puts a row of a backup into a lane.
//!
//! A document keeps its version and gets a new stamp. A tombstone or an idempotency key starts its
//! time again, since its date is on another lane's clock. A row is checked first, since one that did
//! not decode would later be taken for damage to the table.

use bytes::Bytes;
use pawl_proto::outcome::Kind;
use pawl_proto::refusal::Reason;
use pawl_proto::{Change, Deletion, Document, Expiry, Receipt, Row, Token, Version, Written, row};
use prost::Message;
use serde_json::value::RawValue;

use super::{Context, Decision, LaneKind, key, receipt, write};
use crate::ledger::View;
use crate::storage;

pub(super) fn decide(
    row: &Row,
    view: &mut View<'_>,
    context: &Context<'_>,
) -> storage::Result<Decision> {
    if row::Kind::try_from(row.kind).is_err() {
        let reason = "the backup has a kind of row that this release does not know";
        return Ok(Decision::answer(Reason::Malformed(reason.into())));
    }
    let Some(key) = key::of_row(row) else { return Ok(malformed()) };
    let at_ms = context.retention_ms;
    let plain = |key| (vec![Change { key, value: row.value.clone() }], 0);
    let decided = match row.kind() {
        row::Kind::Document => {
            let old: Option<Document> = view.decoded(&key)?;
            checked(row, |it| is_sound(it, context.kind)).map(|new| {
                let new = new.map(|document| {
                    let deletion = document.deletion.map(|it| Deletion { at_ms, ..it });
                    Document { stamp: context.stamp, deletion, ..document }
                });
                let live =
                    |it: &Option<Document>| it.as_ref().is_some_and(|it| it.source.is_some());
                let docs_delta = i32::from(live(&new)) - i32::from(live(&old));
                (write::replace_document(key, old.as_ref(), new.as_ref()), docs_delta)
            })
        }
        row::Kind::Receipt => {
            let old: Option<Receipt> = view.decoded(&key)?;
            checked(row, |_| true).map(|new| {
                let new = new.map(|receipt| Receipt { at_ms, ..receipt });
                (receipt::replace(key, old.as_ref(), new.as_ref()), 0)
            })
        }
        row::Kind::Token => checked(row, |mark: &Token| *mark <= Token::MAX).map(|_| plain(key)),
        row::Kind::Expiry => {
            let is_own = |it: &Expiry| it.doc_type == row.doc_type && it.id == row.id;
            checked(row, is_own)
                .filter(|_| context.kind == LaneKind::LockDocuments)
                .map(|_| plain(key))
        }
    };
    let outcome = Kind::Written(Written::default()).into();
    Ok(decided.map_or_else(malformed, |(changes, docs_delta)| Decision {
        outcome,
        changes,
        docs_delta,
        ..Decision::default()
    }))
}

/// The row's value or its removal, or nothing if the value is not sound.
fn checked<M: Message + Default>(row: &Row, is_sound: impl Fn(&M) -> bool) -> Option<Option<M>> {
    let value = row.value.clone().map(M::decode).transpose().ok()?;
    value.as_ref().is_none_or(is_sound).then_some(value)
}

fn is_sound(document: &Document, kind: LaneKind) -> bool {
    let is_object = |source: &Bytes| {
        source.len() <= kind.max_source_bytes()
            && serde_json::from_slice::<&RawValue>(source).is_ok_and(|it| it.get().starts_with('{'))
    };
    document.version <= Version::MAX
        && document.source.is_some() != document.deletion.is_some()
        && document.source.as_ref().is_none_or(is_object)
}

fn malformed() -> Decision {
    Decision::answer(Reason::Malformed("a row of the backup is malformed".into()))
}
