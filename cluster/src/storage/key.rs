//! The keys of a lane's rows. This is part of the disk format.
//!
//! | key                          | value                                          |
//! | ---------------------------- | ---------------------------------------------- |
//! | `d` id type                  | `Document`                                     |
//! | `f` id type                  | `Fence`: the highest fence that it has seen    |
//! | `r` id type idempotency-key  | `IdempotencyRecord`                                      |
//! | `t` id type                  | `Expiry`, only of a live lock document         |
//! | `x` queue time key           | nothing: `key` is to be purged some time after |
//!
//! Each text but the last has a two-byte length before it. Numbers are big-endian.

use std::ops::Range;

use bytes::{BufMut, Bytes};
use pawl_proto::row::Kind;
use pawl_proto::{Idempotency, Operation, Row};

use crate::limits::MAX_ID_BYTES;

const DOCUMENT: u8 = b'd';
const FENCE: u8 = b'f';
const IDEMPOTENCY_RECORD: u8 = b'r';
const EXPIRY: u8 = b't';
const PURGE: u8 = b'x';
const PURGE_PREFIX_BYTES: usize = 10;

/// Rows that are purged after the same time. A row has a place in a queue exactly as long as it
/// is in the state that the queue is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PurgeQueue {
    Tombstones = 0,
    ExternalTombstones = 1,
    IdempotencyRecords = 2,
}

impl PurgeQueue {
    pub const ALL: [Self; 3] =
        [Self::Tombstones, Self::ExternalTombstones, Self::IdempotencyRecords];
}

/// A place in a [`PurgeQueue`].
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct PurgeItem {
    pub queue: PurgeQueue,
    pub at_ms: u64,
    pub row: Bytes,
}

impl PurgeItem {
    pub fn key(&self) -> Bytes {
        let mut key = Vec::with_capacity(PURGE_PREFIX_BYTES + self.row.len());
        key.extend([PURGE, self.queue as u8]);
        key.put_u64(self.at_ms);
        key.put_slice(&self.row);
        key.into()
    }

    pub fn from_key(key: &Bytes) -> Option<Self> {
        let &[PURGE, queue, ref at_ms @ ..] = key.first_chunk::<PURGE_PREFIX_BYTES>()? else {
            return None;
        };
        Some(Self {
            queue: *PurgeQueue::ALL.get(usize::from(queue))?,
            at_ms: u64::from_be_bytes(*at_ms),
            row: key.slice(PURGE_PREFIX_BYTES..),
        })
    }

    /// The keys of a queue from a time on.
    pub fn since(queue: PurgeQueue, at_ms: u64) -> Range<Bytes> {
        Self { queue, at_ms, row: Bytes::new() }.key()..vec![PURGE, queue as u8 + 1].into()
    }
}

/// Whether keys can be made for the operation.
pub(crate) fn is_within_limits(operation: &Operation) -> bool {
    let longest =
        |idempotency: &Idempotency| idempotency.key.len().max(idempotency.previous_key().len());
    let key_bytes = operation.idempotency.as_ref().map_or(0, longest);
    operation.id.len().max(operation.doc_type.len()).max(key_bytes) <= MAX_ID_BYTES
}

pub(crate) fn document(doc_type: &str, id: &str) -> Bytes {
    encode_key(DOCUMENT, &[id], doc_type.as_bytes())
}

pub(crate) fn is_document(key: &[u8]) -> bool {
    key.first() == Some(&DOCUMENT)
}

pub(crate) fn is_fence(key: &[u8]) -> bool {
    key.first() == Some(&FENCE)
}

pub(crate) fn is_expiry(key: &[u8]) -> bool {
    key.first() == Some(&EXPIRY)
}

/// The first byte of a key, if it is none of this layout's.
pub(crate) fn unknown_prefix(key: &[u8]) -> Option<u8> {
    key.first()
        .copied()
        .filter(|it| ![DOCUMENT, FENCE, IDEMPOTENCY_RECORD, EXPIRY, PURGE].contains(it))
}

/// The keys after the purge queues. This layout has none there.
pub(crate) fn after_purge_queues() -> Range<Bytes> {
    range_from(Bytes::from_static(&[PURGE + 1]))
}

/// The keys of all documents.
pub(crate) fn documents() -> Range<Bytes> {
    Bytes::from_static(&[DOCUMENT])..Bytes::from_static(&[DOCUMENT + 1])
}

/// A document's key as its search index has it.
pub(crate) fn without_prefix(key: &[u8]) -> &[u8] {
    &key[1..]
}

pub(crate) fn id_and_type(key: &[u8]) -> Option<(&str, &str)> {
    let (id, doc_type) = split_text(without_prefix(key))?;
    Some((id, str::from_utf8(doc_type).ok()?))
}

/// The keys of the documents with this id. Each is the range's start, and then the type.
pub(crate) fn documents_with_id(id: &str) -> Range<Bytes> {
    // No UTF-8 text holds the byte 0xFF.
    encode_key(DOCUMENT, &[id], &[])..encode_key(DOCUMENT, &[id], &[0xFF])
}

pub(crate) fn fence(doc_type: &str, id: &str) -> Bytes {
    encode_key(FENCE, &[id], doc_type.as_bytes())
}

pub(crate) fn expiry(doc_type: &str, id: &str) -> Bytes {
    encode_key(EXPIRY, &[id], doc_type.as_bytes())
}

/// The keys of all expiries.
pub(crate) fn expiries() -> Range<Bytes> {
    Bytes::from_static(&[EXPIRY])..Bytes::from_static(&[EXPIRY + 1])
}

pub(crate) fn idempotency_record(doc_type: &str, id: &str, idempotency_key: &str) -> Bytes {
    encode_key(IDEMPOTENCY_RECORD, &[id, doc_type], idempotency_key.as_bytes())
}

/// The keys that a backup holds, from `start` on, if that could be one of them. The purge queues
/// follow from those rows.
pub(crate) fn backup_range(start: Bytes) -> Option<Range<Bytes>> {
    let keys = start..Bytes::from_static(&[PURGE]);
    (keys.start.len() <= 4 * MAX_ID_BYTES && !keys.is_empty()).then_some(keys)
}

/// A row as a backup has it, which does not depend on this layout.
pub(crate) fn to_row(key: &[u8], value: Option<Bytes>) -> Option<Row> {
    let kind = match *key.first()? {
        DOCUMENT => Kind::Document,
        FENCE => Kind::Fence,
        IDEMPOTENCY_RECORD => Kind::IdempotencyRecord,
        EXPIRY => Kind::Expiry,
        _ => return None,
    };
    let (id, rest) = split_text(without_prefix(key))?;
    let (doc_type, idempotency_key) = match kind {
        Kind::IdempotencyRecord => {
            let (doc_type, last) = split_text(rest)?;
            (doc_type, Some(str::from_utf8(last).ok()?.into()))
        }
        _ => (str::from_utf8(rest).ok()?, None),
    };
    Some(Row {
        kind: kind.into(),
        doc_type: doc_type.into(),
        id: id.into(),
        idempotency_key,
        value,
    })
}

/// There is none if a text is too long.
pub(crate) fn from_row(row: &Row) -> Option<Bytes> {
    let (doc_type, id, idempotency_key) = (&row.doc_type, &row.id, row.idempotency_key());
    let fits = id.len().max(doc_type.len()).max(idempotency_key.len()) <= MAX_ID_BYTES;
    fits.then(|| match row.kind() {
        Kind::Document => document(doc_type, id),
        Kind::Fence => fence(doc_type, id),
        Kind::IdempotencyRecord => idempotency_record(doc_type, id, idempotency_key),
        Kind::Expiry => expiry(doc_type, id),
    })
}

/// Names a row in an error message.
pub(crate) fn describe(key: &[u8]) -> String {
    match (key.first(), key.get(1..).and_then(split_text)) {
        (Some(&DOCUMENT), Some((id, _))) => format!("document [{id}]"),
        (Some(&IDEMPOTENCY_RECORD), Some((id, _))) => {
            format!("an idempotency key of document [{id}]")
        }
        (Some(&FENCE), Some((id, _))) => format!("the fence of document [{id}]"),
        _ => "an internal row".into(),
    }
}

/// Every key from `start` on.
pub(crate) fn range_from(start: Bytes) -> Range<Bytes> {
    start..Bytes::from_static(&[0xFF])
}

/// A text with its length before it, and what follows.
fn split_text(bytes: &[u8]) -> Option<(&str, &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (text, rest) = rest.split_at_checked(u16::from_be_bytes(*length).into())?;
    Some((str::from_utf8(text).ok()?, rest))
}

fn encode_key(kind: u8, texts: &[&str], last: &[u8]) -> Bytes {
    let text_bytes: usize = texts.iter().map(|text| 2 + text.len()).sum();
    let mut key = Vec::with_capacity(1 + text_bytes + last.len());
    key.push(kind);
    for text in texts {
        key.put_u16(text.len().try_into().expect("the operation was checked to fit"));
        key.put_slice(text.as_bytes());
    }
    key.put_slice(last);
    key.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn different_ids_and_types_never_share_a_key() {
        assert_ne!(document("bc", "a"), document("c", "ab"));
        assert_ne!(idempotency_record("t", "a", "k"), idempotency_record("tk", "a", ""));
        assert!(documents_with_id("a").contains(&document("é", "a")));
        assert!(!documents_with_id("a").contains(&document("t", "ab")));
    }

    #[test]
    fn the_layout_is_fixed() {
        assert_eq!(document("_doc", "7"), b"d\0\x017_doc"[..]);
        assert_eq!(idempotency_record("t", "7", "k"), b"r\0\x017\0\x01tk"[..]);
        assert_eq!(fence("t", "7"), b"f\0\x017t"[..]);
        assert_eq!(expiry("lock", "7"), b"t\0\x017lock"[..]);
        let item =
            PurgeItem { queue: PurgeQueue::IdempotencyRecords, at_ms: 258, row: "row".into() };
        assert_eq!(item.key(), b"x\x02\0\0\0\0\0\0\x01\x02row"[..]);
        assert_eq!(PurgeItem::from_key(&item.key()), Some(item));
    }
}
