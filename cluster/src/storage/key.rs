//! The keys of a partition's rows. This layout is part of the disk format.
//!
//! | key                         | value                                                      |
//! | --------------------------- | ---------------------------------------------------------- |
//! | `b` index generation shard  | `Decision`: only in the sequencer, and its only rows       |
//! | `d` id type                 | `Document`                                                 |
//! | `f` id type                 | `Fence`: the document's highest fencing token              |
//! | `r` id type idempotency-key | `IdempotencyRecord`                                        |
//! | `t` id type                 | `Expiry`, only for a live lock document                    |
//! | `x` queue time key          | empty: schedules `key` to be purged some time after `time` |
//! | `y` position                | `FeedRecord`: the changes of the entry at that position    |
//!
//! Every string except the last is preceded by its length in two bytes. Numbers are big-endian, so
//! each purge queue is sorted by time.

use std::ops::Range;

use bytes::{BufMut, Bytes};
use pawl_proto::row::Kind;
use pawl_proto::{Idempotency, IndexId, Operation, PartitionId, Row, SeqNo};

use crate::limits::MAX_ID_BYTES;

const DECISION: u8 = b'b';
const DOCUMENT: u8 = b'd';
const FENCE: u8 = b'f';
const IDEMPOTENCY_RECORD: u8 = b'r';
const EXPIRY: u8 = b't';
const PURGE: u8 = b'x';
const FEED_RECORD: u8 = b'y';
const PURGE_PREFIX_BYTES: usize = 10;

/// A queue of rows that share a retention period. A row is listed in a queue for exactly as long as
/// it is in the state that the queue is named after.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PurgeQueue {
    Tombstones = 0,
    ExternalTombstones = 1,
    IdempotencyRecords = 2,
    /// Live documents with a ttl. An item's time is the Unix time at which its document expires.
    ExpiringDocuments = 3,
}

impl PurgeQueue {
    pub const ALL: [Self; 4] = [
        Self::Tombstones,
        Self::ExternalTombstones,
        Self::IdempotencyRecords,
        Self::ExpiringDocuments,
    ];
}

/// One item of a [`PurgeQueue`]. All of its fields are encoded in its key.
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

    /// The keys of the items in `queue` that are dated `at_ms` or later.
    pub fn since(queue: PurgeQueue, at_ms: u64) -> Range<Bytes> {
        Self { queue, at_ms, row: Bytes::new() }.key()..vec![PURGE, queue as u8 + 1].into()
    }
}

/// Whether the operation's id, type and idempotency keys are short enough to be encoded in keys.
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

/// Returns the first byte of `key` if it is not a prefix that this layout defines.
pub(crate) fn unknown_prefix(key: &[u8]) -> Option<u8> {
    key.first().copied().filter(|it| {
        ![DOCUMENT, FENCE, IDEMPOTENCY_RECORD, EXPIRY, PURGE, FEED_RECORD].contains(it)
    })
}

/// The key range after the last one that this layout uses.
pub(crate) fn after_known_rows() -> Range<Bytes> {
    range_from(Bytes::from_static(&[FEED_RECORD + 1]))
}

pub(crate) fn feed_record(position: SeqNo) -> Bytes {
    [&[FEED_RECORD][..], &position.0.to_be_bytes()].concat().into()
}

/// The keys of the feed records of the entries in `positions`.
pub(crate) fn feed_records(positions: Range<SeqNo>) -> Range<Bytes> {
    feed_record(positions.start)..feed_record(positions.end)
}

/// Returns the position that the key of a feed record names, or `None` for any other key.
pub(crate) fn feed_position(key: &[u8]) -> Option<SeqNo> {
    Some(SeqNo(u64::from_be_bytes(key.strip_prefix(&[FEED_RECORD])?.try_into().ok()?)))
}

/// The keys of all documents.
pub(crate) fn documents() -> Range<Bytes> {
    Bytes::from_static(&[DOCUMENT])..Bytes::from_static(&[DOCUMENT + 1])
}

/// Strips the one-byte prefix. The search index identifies a document by the rest of its key.
pub(crate) fn without_prefix(key: &[u8]) -> &[u8] {
    &key[1..]
}

pub(crate) fn id_and_type(key: &[u8]) -> Option<(&str, &str)> {
    let (id, doc_type) = split_text(without_prefix(key))?;
    Some((id, str::from_utf8(doc_type).ok()?))
}

/// The keys of the documents with this id, of any type. Each key is the start of the range followed
/// by the type.
pub(crate) fn documents_with_id(id: &str) -> Range<Bytes> {
    // UTF-8 never contains the byte 0xFF, so it sorts after every type.
    encode_key(DOCUMENT, &[id], &[])..encode_key(DOCUMENT, &[id], &[0xFF])
}

pub(crate) fn fence(doc_type: &str, id: &str) -> Bytes {
    encode_key(FENCE, &[id], doc_type.as_bytes())
}

pub(crate) fn expiry(doc_type: &str, id: &str) -> Bytes {
    encode_key(EXPIRY, &[id], doc_type.as_bytes())
}

/// The keys of the rows that belong to a document, but do not have its routing value: fences, and
/// idempotency records with their purge queue.
pub(crate) fn unrouted_rows() -> [Range<Bytes>; 2] {
    [
        Bytes::from_static(&[FENCE])..Bytes::from_static(&[IDEMPOTENCY_RECORD + 1]),
        PurgeItem::since(PurgeQueue::IdempotencyRecords, 0),
    ]
}

/// The keys of all expiries.
pub(crate) fn expiries() -> Range<Bytes> {
    Bytes::from_static(&[EXPIRY])..Bytes::from_static(&[EXPIRY + 1])
}

pub(crate) fn idempotency_record(doc_type: &str, id: &str, idempotency_key: &str) -> Bytes {
    encode_key(IDEMPOTENCY_RECORD, &[id, doc_type], idempotency_key.as_bytes())
}

/// The key of the sequencer's latest decision for a shard.
pub(crate) fn decision(partition: PartitionId) -> Bytes {
    let index = partition.index.0.to_be_bytes();
    let generation = partition.generation().to_be_bytes();
    [&[DECISION][..], &index, &generation, &partition.shard().to_be_bytes()].concat().into()
}

/// The keys of all decisions.
pub(crate) fn decisions() -> Range<Bytes> {
    Bytes::from_static(&[DECISION])..Bytes::from_static(&[DECISION + 1])
}

/// Returns the shard that the key of a decision names.
pub(crate) fn decided_shard(key: &[u8]) -> Option<PartitionId> {
    let (index, rest) = key.strip_prefix(&[DECISION])?.split_first_chunk()?;
    let (generation, shard) = rest.split_first_chunk()?;
    Some(PartitionId::new(
        IndexId(u64::from_be_bytes(*index)),
        u32::from_be_bytes(*generation),
        u32::from_be_bytes(shard.try_into().ok()?),
    ))
}

/// The key above all those that a backup covers.
pub(crate) const BACKUP_END: Bytes = Bytes::from_static(&[PURGE]);

/// The keys that a backup covers from `start` on, or `None` if `start` cannot be such a key. The
/// purge queues are omitted, because they can be derived from the other rows. So is the change
/// feed, whose cursors are not valid in a restored index.
pub(crate) fn backup_range(start: Bytes) -> Option<Range<Bytes>> {
    (start.len() <= 4 * MAX_ID_BYTES && start <= BACKUP_END).then_some(start..BACKUP_END)
}

/// Converts a row to the backup format, which is independent of this layout.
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

/// Returns the key for a row of a backup, or `None` if one of its strings is too long.
pub(crate) fn from_row(row: &Row) -> Option<Bytes> {
    let doc_type = &row.doc_type;
    let id = &row.id;
    let idempotency_key = row.idempotency_key();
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
        (Some(&FEED_RECORD), _) => "a record of the change feed".into(),
        _ => "an internal row".into(),
    }
}

/// Every key from `start` on.
pub(crate) fn range_from(start: Bytes) -> Range<Bytes> {
    start..Bytes::from_static(&[0xFF])
}

/// Splits a length-prefixed string off the front of `bytes`.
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
        key.put_u16(text.len().try_into().expect("the caller has checked the length"));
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
        let shard = PartitionId::new(IndexId(258), 1, 3);
        assert_eq!(decision(shard), b"b\0\0\0\0\0\0\x01\x02\0\0\0\x01\0\0\0\x03"[..]);
        assert_eq!(decided_shard(&decision(shard)), Some(shard));
        assert_eq!(fence("t", "7"), b"f\0\x017t"[..]);
        assert_eq!(expiry("lock", "7"), b"t\0\x017lock"[..]);
        let item =
            PurgeItem { queue: PurgeQueue::IdempotencyRecords, at_ms: 258, row: "row".into() };
        assert_eq!(item.key(), b"x\x02\0\0\0\0\0\0\x01\x02row"[..]);
        assert_eq!(PurgeItem::from_key(&item.key()), Some(item));
    }
}
