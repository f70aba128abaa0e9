//! Reads one page of a shard's change feed.
//!
//! A reader's [`FeedPosition`] is a point in the shard's log. The changes of applied entries come
//! from their [records](crate::log::feed), and those of later entries from the log itself. Like any
//! read, a page is returned only once all that it saw is committed, so a position means the same on
//! every later primary.
//!
//! # The snapshot
//!
//! A reader that starts at the beginning also has a key. The invariant is that of a
//! [backup](super::dump): it has all documents below the key, exactly as they were at its point,
//! and nothing of the others. So each page does two things:
//!
//! 1. It returns the changes from the point on, for documents below the key.
//! 2. If that reached the end of the log, it adds the next documents from the key on.
//!
//! No version is returned twice, and none after a later one. The primary keeps no state, and the
//! feed need only reach back to the previous page, not to the start of the snapshot.

use std::collections::BTreeSet;
use std::ops::{ControlFlow, Range};

use bytes::Bytes;
use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use pawl_proto::{
    ChangeFilter, ChangePage, Document, DocumentChange, Empty, FeedPosition, FeedRecord, Outcome,
    ReadChanges, SeqNo, Term,
};

use crate::limits::{CHANGE_PAGE_BYTES, MAX_ID_BYTES};
use crate::log::{Log, Overlay, feed, is_salvage_between};
use crate::storage::{self, RowReader, decode, key};

/// The least that a row or an entry counts towards the size of a page.
const MIN_ITEM_BYTES: usize = 64;

/// The state of the shard that a page is read from.
pub(crate) struct FeedSource<'a> {
    pub log: &'a Log,
    pub rows: &'a dyn RowReader,
    pub term: Term,
    /// Where the feed starts, as of the end of the log. `None` if it is off.
    pub start: Option<SeqNo>,
}

/// Reads a page. Returns the outcome, and the number of bytes that it took to find it. The outcome
/// depends on the entire log.
pub(crate) fn read_page(
    request: &ReadChanges,
    source: &FeedSource<'_>,
) -> storage::Result<(Outcome, usize)> {
    let Some(start) = source.start else { return Ok((Reason::FeedDisabled(Empty {}).into(), 0)) };
    let end = request.until.unwrap_or(source.log.end());
    let point = request.from.point.unwrap_or(end);

    // A salvage may have replaced entries that the reader has seen.
    let was_salvaged =
        request.from.point.is_some() && is_salvage_between(request.from.term, source.term);
    if was_salvaged || !(start..=end).contains(&point) || end > source.log.end() {
        return Ok((Reason::CursorExpired(Empty {}).into(), 0));
    }

    let mut page = Page {
        filter: Filter::new(&request.filter),
        changes: Vec::new(),
        max_changes: request.max_changes.max(1) as usize,
        read_bytes: 0,
        max_bytes: (request.max_bytes as usize).clamp(1, CHANGE_PAGE_BYTES),
        point,
        offset: request.from.offset as usize,
        snapshot_key: request.from.snapshot_key.clone(),
    };

    // After a split, the rest of the snapshot comes from the new shards.
    let mut is_last = page.add_changes(end, source)?.is_continue();
    if is_last && request.until.is_none() {
        is_last = page.add_snapshot(source)?.is_continue();
    }

    let Page { changes, point, offset, snapshot_key, read_bytes, .. } = page;
    let next =
        FeedPosition { point: Some(point), offset: offset as u32, snapshot_key, term: source.term };
    Ok((Kind::Changes(ChangePage { changes, next, is_last }.into()).into(), read_bytes))
}

/// A page that is being filled, and the reader's position after it. Its methods break when it is
/// full and more is left.
struct Page<'a> {
    filter: Filter<'a>,
    changes: Vec<DocumentChange>,
    max_changes: usize,
    read_bytes: usize,
    max_bytes: usize,
    point: SeqNo,
    offset: usize,
    snapshot_key: Option<Bytes>,
}

impl Page<'_> {
    fn is_full(&self) -> bool {
        self.changes.len() >= self.max_changes || self.read_bytes >= self.max_bytes
    }

    /// Adds the changes of the entries up to `end`.
    fn add_changes(
        &mut self,
        end: SeqNo,
        source: &FeedSource<'_>,
    ) -> storage::Result<ControlFlow<()>> {
        // The log may still have entries that the table has too. It is the cheaper source.
        let in_table = self.point..source.log.start().clamp(self.point, end);
        if !in_table.is_empty() {
            for row in source.rows.range(key::feed_records(in_table.clone())) {
                let (key, value) = row?;
                let position = key::feed_position(&key).unwrap_or(self.point);
                if self.add_entry(position, decode::<FeedRecord>(value)?.changes).is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }

        for logged in source.log.range(in_table.end..end) {
            let changes = feed::changes(&logged.entry);
            if self.add_entry(logged.entry.stamp.seq_no, changes).is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        self.point = end;
        self.offset = 0;
        Ok(ControlFlow::Continue(()))
    }

    fn add_entry(&mut self, position: SeqNo, changes: Vec<DocumentChange>) -> ControlFlow<()> {
        if position != self.point {
            self.point = position;
            self.offset = 0;
        }
        for change in changes.into_iter().skip(self.offset) {
            if self.is_full() {
                return ControlFlow::Break(());
            }
            self.offset += 1;
            self.read_bytes += MIN_ITEM_BYTES.max(change.key.len() + change.document.len());
            let is_known = self.snapshot_key.as_ref().is_none_or(|next| change.key < *next);
            if is_known && self.filter.admits(&change.key) {
                self.changes.push(change);
            }
        }
        ControlFlow::Continue(())
    }

    /// Adds the next live documents, as they are at the end of the log.
    fn add_snapshot(&mut self, source: &FeedSource<'_>) -> storage::Result<ControlFlow<()>> {
        let Some(from) = self.snapshot_key.clone() else { return Ok(ControlFlow::Continue(())) };
        let mut overlay = Overlay::new(source.log, source.rows);
        for keys in self.filter.key_ranges().into_iter().filter(|keys| keys.end > from) {
            for row in overlay.range(&(keys.start.max(from.clone())..keys.end)) {
                let (key, document) = row?;
                if self.is_full() {
                    self.snapshot_key = Some(key);
                    return Ok(ControlFlow::Break(()));
                }
                self.read_bytes += MIN_ITEM_BYTES.max(key.len() + document.len());
                if self.filter.admits(&key)
                    && decode::<Document>(document.clone())?.source.is_some()
                {
                    let is_snapshot = Some(true);
                    self.changes.push(DocumentChange {
                        key,
                        document,
                        transaction: None,
                        is_snapshot,
                    });
                }
            }
        }
        self.snapshot_key = None;
        Ok(ControlFlow::Continue(()))
    }
}

/// A [`ChangeFilter`], prepared for testing many keys.
struct Filter<'a> {
    filter: &'a ChangeFilter,
    ids: BTreeSet<&'a str>,
}

impl<'a> Filter<'a> {
    fn new(filter: &'a ChangeFilter) -> Self {
        Self { filter, ids: filter.ids.iter().map(String::as_str).collect() }
    }

    fn admits(&self, key: &[u8]) -> bool {
        let Some((id, _)) = key::id_and_type(key) else { return false };

        // A slice depends on the id alone, so a document stays in it whatever happens to the
        // shards. The hash is not that of routing, so every slice has a share of every shard.
        let is_in_slice = self.filter.slice.is_none_or(|slice| {
            let hash = murmur3::murmur3_32_of_slice(id.as_bytes(), 1);
            hash.checked_rem(slice.count) == Some(slice.number)
        });
        is_in_slice
            && id.starts_with(self.filter.prefix())
            && (self.ids.is_empty() || self.ids.contains(id))
    }

    /// The ranges in which matching documents can lie, in order.
    fn key_ranges(&self) -> Vec<Range<Bytes>> {
        if self.ids.is_empty() {
            return vec![key::documents()];
        }
        let possible = self.ids.iter().filter(|id| id.len() <= MAX_ID_BYTES);
        let mut ranges: Vec<_> = possible.map(|id| key::documents_with_id(id)).collect();
        ranges.sort_unstable_by(|one, other| one.start.cmp(&other.start));
        ranges
    }
}
