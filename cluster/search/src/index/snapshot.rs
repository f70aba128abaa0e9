//! Tracks which documents of which segments are live, and fetches the documents of hits.

use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use pawl_proto::{Stamp, StoredDocument};
use prost::Message;
use tantivy::DocId;
use tantivy::postings::TermInfo;
use tantivy::schema::IndexRecordOption;
use tantivy::store::StoreReader;

use super::Segment;
use super::filter::KeyHash;
use super::segment::StampColumns;
use crate::{Error, Mapping, Result};

/// A segment together with its live documents, like Lucene's leaf reader. The bitset is copied on
/// write, so snapshots share it until one of them deletes a document.
#[derive(Clone, Debug)]
pub(crate) struct LeafSegment {
    pub segment: Arc<Segment>,
    pub alive: Arc<Vec<u64>>,
    pub live_count: u32,
}

impl LeafSegment {
    pub fn new(segment: Arc<Segment>) -> Self {
        let count = segment.max_doc();
        let mut alive = vec![u64::MAX; count as usize / 64];
        alive.push((1 << (count % 64)) - 1);
        Self { segment, alive: alive.into(), live_count: count }
    }

    /// The bitset of the live documents, or nothing if all are live.
    pub fn encode_alive(&self) -> Vec<u64> {
        if self.live_count < self.segment.max_doc() { self.alive.to_vec() } else { Vec::new() }
    }

    /// The inverse of [`Self::encode_alive`]. Returns `None` if the bitset does not fit the
    /// segment.
    pub fn decode(segment: Arc<Segment>, alive: &[u64]) -> Option<Self> {
        let mut leaf = Self::new(segment);
        if let Some(last) = alive.last() {
            if alive.len() != leaf.alive.len() || last >> (leaf.segment.max_doc() % 64) != 0 {
                return None;
            }
            leaf.live_count = alive.iter().map(|word| word.count_ones()).sum();
            leaf.alive = alive.to_vec().into();
        }
        (leaf.live_count > 0).then_some(leaf)
    }

    pub fn is_alive(&self, doc: DocId) -> bool {
        self.alive[doc as usize / 64] >> (doc % 64) & 1 == 1
    }

    pub fn delete(&mut self, doc: DocId) {
        if self.is_alive(doc) {
            Arc::make_mut(&mut self.alive)[doc as usize / 64] &= !(1 << (doc % 64));
            self.live_count -= 1;
        }
    }

    /// Deletes every document with one key, except the one with the `expected` stamp. If that one
    /// is found, `expected` is cleared, so a duplicate in a later segment is deleted too.
    fn delete_stale(
        &mut self,
        term_info: &TermInfo,
        stamps: &StampColumns,
        expected: &mut Option<Stamp>,
    ) -> Result<()> {
        self.delete_unless(term_info, |doc| expected.take_if(|it| *it == stamps.get(doc)).is_some())
    }

    fn delete_unless(
        &mut self,
        term_info: &TermInfo,
        mut should_keep: impl FnMut(DocId) -> bool,
    ) -> Result<()> {
        let mut postings = self
            .segment
            .keys
            .postings
            .read_block_postings_from_terminfo(term_info, IndexRecordOption::Basic)?;
        while !postings.docs().is_empty() {
            for &doc in postings.docs() {
                if self.is_alive(doc) && !should_keep(doc) {
                    self.delete(doc);
                }
            }
            postings.advance();
        }
        Ok(())
    }
}

/// The indexed documents of a partition at one moment. A clone is cheap, and is not affected by
/// later changes to the original.
///
/// Documents are identified by *key*: the length of the id in two bytes, the id, and the type.
#[derive(Clone, Debug, Default)]
pub struct IndexSnapshot {
    pub(crate) leaves: Vec<LeafSegment>,
}

impl IndexSnapshot {
    /// Appends a segment, with all of its documents live.
    pub fn push(&mut self, segment: Arc<Segment>) {
        self.leaves.push(LeafSegment::new(segment));
    }

    /// Each segment with the bitset of its live documents, which is empty if all are live.
    pub fn to_parts(&self) -> impl Iterator<Item = (&Arc<Segment>, Vec<u64>)> {
        self.leaves.iter().map(|leaf| (&leaf.segment, leaf.encode_alive()))
    }

    /// The inverse of [`Self::to_parts`]. Returns `None` if a bitset does not fit its segment.
    pub fn from_parts<'a>(parts: impl Iterator<Item = (Arc<Segment>, &'a [u64])>) -> Option<Self> {
        let leaves = parts.map(|(segment, alive)| LeafSegment::decode(segment, alive));
        Some(Self { leaves: leaves.collect::<Option<_>>()? })
    }

    /// Drops the segments that `should_keep` rejects. Their documents must be indexed again.
    pub fn retain(&mut self, should_keep: impl Fn(&Segment) -> bool) {
        self.leaves.retain(|leaf| should_keep(&leaf.segment));
    }

    /// The names of the segments.
    pub fn segment_names(&self) -> impl Iterator<Item = u64> {
        self.leaves.iter().map(|leaf| leaf.segment.name())
    }

    /// The segments, oldest first.
    pub fn segments(&self) -> impl Iterator<Item = &Arc<Segment>> {
        self.leaves.iter().map(|leaf| &leaf.segment)
    }

    /// The segments, each with its numbers of live and of deleted documents.
    pub fn segments_with_counts(&self) -> impl Iterator<Item = (&Segment, u32, u32)> {
        let leaves = self.leaves.iter();
        leaves.map(|it| (&*it.segment, it.live_count, it.segment.max_doc() - it.live_count))
    }

    /// Whether a read of any segment has failed.
    pub fn is_damaged(&self) -> bool {
        self.segments().any(|segment| segment.damage().is_some())
    }

    /// Drops the damaged segments. Their documents must be indexed again.
    pub fn drop_damaged(&mut self) {
        self.retain(|segment| segment.damage().is_none());
    }

    /// Whether `mapping` would index every document exactly as it is indexed now.
    pub fn is_compatible(&self, mapping: &Mapping) -> bool {
        self.leaves.iter().all(|leaf| leaf.segment.is_compatible(mapping))
    }

    /// Drops the segments that `mapping` would index differently. Their documents must be indexed
    /// again.
    pub fn drop_incompatible(&mut self, mapping: &Mapping) {
        self.retain(|segment| segment.is_compatible(mapping));
    }

    /// Deletes the documents with these keys, of which the snapshot must have at most one live
    /// version each. This is cheaper than [`update`](Self::update), since it reads no stamps and
    /// stops at that version.
    pub fn delete<'a>(&mut self, keys: impl Iterator<Item = &'a [u8]>) -> Result<()> {
        let mut keys: Vec<(KeyHash, &[u8])> = keys.map(|key| (KeyHash::of(key), key)).collect();
        keys.sort_unstable_by_key(|(_, key)| *key);

        // A document that has changed recently is likely to change again.
        for leaf in self.leaves.iter_mut().rev() {
            if keys.is_empty() {
                break;
            }
            let filter = leaf.segment.key_filter()?;
            let mut remaining = Vec::with_capacity(keys.len());
            for (hash, key) in keys {
                let live_count = leaf.live_count;
                if filter.may_contain(hash)
                    && let Some(term_info) = leaf.segment.keys.dictionary.get(key)?
                {
                    leaf.delete_unless(&term_info, |_| false)?;
                }
                remaining.extend((leaf.live_count == live_count).then_some((hash, key)));
            }
            keys = remaining;
        }
        self.leaves.retain(|leaf| leaf.live_count > 0);
        Ok(())
    }

    /// Reconciles the snapshot with some rows of the table. Each row is a key and its current
    /// stamp, or `None` if the document is deleted.
    ///
    /// Every other version of those documents is deleted. The stamp of a row that is already
    /// indexed is cleared, so the rows that still have a stamp afterwards are the ones to index.
    pub fn update(&mut self, rows: &mut [(impl AsRef<[u8]>, Option<Stamp>)]) -> Result<()> {
        let hashes: Vec<KeyHash> = rows.iter().map(|(key, _)| KeyHash::of(key.as_ref())).collect();
        for leaf in &mut self.leaves {
            let filter = leaf.segment.key_filter()?;
            let mut stamps = None;
            for ((key, expected), hash) in rows.iter_mut().zip(&hashes) {
                if filter.may_contain(*hash)
                    && let Some(term_info) = leaf.segment.keys.dictionary.get(key.as_ref())?
                {
                    let stamps = match &mut stamps {
                        Some(stamps) => stamps,
                        unread => unread.insert(leaf.segment.stamps()?),
                    };
                    leaf.delete_stale(&term_info, stamps, expected)?;
                }
            }
        }
        self.leaves.retain(|leaf| leaf.live_count > 0);
        Ok(())
    }

    /// Like [`update`](Self::update), but `rows` must hold *all* the documents from `from` to `to`,
    /// sorted by key. Indexed documents in that range that are not in `rows` are deleted too.
    pub fn update_range(
        &mut self,
        from: &[u8],
        to: Bound<&[u8]>,
        rows: &mut [(impl AsRef<[u8]>, Option<Stamp>)],
    ) -> Result<()> {
        for leaf in &mut self.leaves {
            let segment = leaf.segment.clone();
            let stamps = segment.stamps()?;
            let mut keys = segment.keys.dictionary.seek(from)?;
            let mut at = 0;
            while let Some((key, term_info)) = keys.current()
                && RangeBounds::<[u8]>::contains(&(Bound::Unbounded, to), key)
            {
                at += rows[at..].partition_point(|(row, _)| row.as_ref() < key);
                let row = rows.get_mut(at).filter(|(row, _)| row.as_ref() == key);
                leaf.delete_stale(
                    term_info,
                    &stamps,
                    row.map_or(&mut None, |(_, expected)| expected),
                )?;
                keys.advance()?;
            }
        }
        self.leaves.retain(|leaf| leaf.live_count > 0);
        Ok(())
    }

    /// Reads the documents at the positions of some hits. Stops once they reach `max_bytes`, but
    /// only after the first document.
    pub fn fetch(
        &self,
        positions: impl IntoIterator<Item = u64>,
        with_sources: bool,
        max_bytes: usize,
    ) -> Result<Vec<StoredDocument>> {
        let mut stores: Vec<Option<StoreReader>> = self.leaves.iter().map(|_| None).collect();
        let mut fetched = Vec::new();
        let mut fetched_bytes = 0;
        for position in positions {
            // The cast drops the partition's ordinal, which is in the high half.
            let (at, doc) = self.locate(position as u32)?;
            let store = match &mut stores[at] {
                Some(store) => store,
                closed => closed.insert(self.leaves[at].segment.store()?),
            };
            let mut stored = StoredDocument::decode(store.get_document_bytes(doc)?.as_slice())
                .map_err(Error::unreadable)?;
            if !with_sources {
                stored.source = Default::default();
            }
            fetched_bytes += stored.encoded_len();
            fetched.push(stored);
            if fetched_bytes >= max_bytes {
                break;
            }
        }
        Ok(fetched)
    }

    /// Returns each segment with its *doc base*: the number of its first document within the
    /// snapshot.
    pub(crate) fn leaves_with_doc_base(&self) -> impl Iterator<Item = (u32, &LeafSegment)> {
        self.leaves.iter().scan(0, |next, leaf| {
            Some((std::mem::replace(next, *next + leaf.segment.max_doc()), leaf))
        })
    }

    /// Converts a document's number within the snapshot to the index of its segment and its id
    /// there.
    pub(crate) fn locate(&self, global_doc: u32) -> Result<(usize, DocId)> {
        let contains_doc = |(_, (doc_base, leaf)): &(usize, (u32, &LeafSegment))| {
            global_doc - doc_base < leaf.segment.max_doc()
        };
        let location = self
            .leaves_with_doc_base()
            .enumerate()
            .find(contains_doc)
            .map(|(at, (doc_base, _))| (at, global_doc - doc_base));
        location
            .ok_or_else(|| Error::illegal("the position of a hit is outside the search snapshot"))
    }
}
