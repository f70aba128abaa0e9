//! Which documents of which segments are current.

use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use pawl_proto::{Stamp, Stored};
use prost::Message;
use tantivy::DocId;
use tantivy::postings::TermInfo;
use tantivy::schema::IndexRecordOption;
use tantivy::store::StoreReader;

use super::Segment;
use super::filter::KeyHash;
use super::segment::Stamps;
use crate::{Error, Mapping, Result};

/// A segment, with a bit for each of its documents that is set while that is current.
#[derive(Clone, Debug)]
pub(crate) struct Part {
    pub segment: Arc<Segment>,
    pub alive: Arc<Vec<u64>>,
    pub live_count: u32,
}

impl Part {
    pub fn new(segment: Segment) -> Self {
        let count = segment.documents();
        let mut alive = vec![u64::MAX; count as usize / 64];
        alive.push((1 << (count % 64)) - 1);
        Self { segment: segment.into(), alive: alive.into(), live_count: count }
    }

    pub fn is_alive(&self, doc: DocId) -> bool {
        self.alive[doc as usize / 64] >> (doc % 64) & 1 == 1
    }

    pub fn hide(&mut self, doc: DocId) {
        if self.is_alive(doc) {
            Arc::make_mut(&mut self.alive)[doc as usize / 64] &= !(1 << (doc % 64));
            self.live_count -= 1;
        }
    }

    /// Hides all documents under a key but the one with the `wanted` stamp, which is then wanted no
    /// more.
    fn settle(
        &mut self,
        key: &TermInfo,
        stamps: &Stamps,
        wanted: &mut Option<Stamp>,
    ) -> Result<()> {
        let mut postings = self
            .segment
            .keys
            .postings
            .read_block_postings_from_terminfo(key, IndexRecordOption::Basic)?;
        while !postings.docs().is_empty() {
            for &doc in postings.docs() {
                if self.is_alive(doc) && wanted.take_if(|it| *it == stamps.get(doc)).is_none() {
                    self.hide(doc);
                }
            }
            postings.advance();
        }
        Ok(())
    }
}

/// The documents of a lane at one moment. A clone is cheap, and is not changed along with it.
///
/// A *key* is the length of an id in two bytes, the id, and the type.
#[derive(Clone, Debug, Default)]
pub struct View {
    pub(crate) parts: Vec<Part>,
}

impl View {
    /// Adds a segment, all of whose documents count as current.
    pub fn push(&mut self, segment: Segment) {
        self.parts.push(Part::new(segment));
    }

    /// The names of its segments.
    pub fn names(&self) -> impl Iterator<Item = u64> {
        self.parts.iter().map(|part| part.segment.name())
    }

    /// Its segments, oldest first.
    pub fn segments(&self) -> impl Iterator<Item = &Arc<Segment>> {
        self.parts.iter().map(|part| &part.segment)
    }

    /// Whether a read of any of its segments has failed.
    pub fn is_damaged(&self) -> bool {
        self.segments().any(|segment| segment.damage().is_some())
    }

    /// Drops those segments. Their documents must be indexed again.
    pub fn drop_damaged(&mut self) {
        self.parts.retain(|part| part.segment.damage().is_none());
    }

    /// Whether it holds just what `mapping` would make of its documents.
    pub fn fits(&self, mapping: &Mapping) -> bool {
        self.parts.iter().all(|part| part.segment.fits(mapping))
    }

    /// Drops the segments that keep it from fitting.
    pub fn drop_misfits(&mut self, mapping: &Mapping) {
        self.parts.retain(|part| part.segment.fits(mapping));
    }

    /// Takes the stamps that some documents have now, or none if they are deleted. It hides every
    /// other state of them, and clears each stamp that it has: those left are yet to be indexed.
    pub fn update(&mut self, rows: &mut [(impl AsRef<[u8]>, Option<Stamp>)]) -> Result<()> {
        let hashes: Vec<KeyHash> = rows.iter().map(|(key, _)| KeyHash::of(key.as_ref())).collect();
        for part in &mut self.parts {
            let filter = part.segment.key_filter()?;
            let mut stamps = None;
            for ((key, wanted), hash) in rows.iter_mut().zip(&hashes) {
                if filter.may_have(*hash)
                    && let Some(found) = part.segment.keys.dictionary.get(key.as_ref())?
                {
                    let stamps = match &mut stamps {
                        Some(stamps) => stamps,
                        unread => unread.insert(part.segment.stamps()?),
                    };
                    part.settle(&found, stamps, wanted)?;
                }
            }
        }
        self.parts.retain(|part| part.live_count > 0);
        Ok(())
    }

    /// The same for *all* documents from one key up to another, in the order of their keys. So it
    /// also hides those in that range which are not named.
    pub fn update_range(
        &mut self,
        from: &[u8],
        to: Bound<&[u8]>,
        rows: &mut [(impl AsRef<[u8]>, Option<Stamp>)],
    ) -> Result<()> {
        for part in &mut self.parts {
            let segment = part.segment.clone();
            let stamps = segment.stamps()?;
            let (mut keys, mut at) = (segment.keys.dictionary.seek(from)?, 0);
            while let Some((key, found)) = keys.current()
                && RangeBounds::<[u8]>::contains(&(Bound::Unbounded, to), key)
            {
                at += rows[at..].partition_point(|(row, _)| row.as_ref() < key);
                let row = rows.get_mut(at).filter(|(row, _)| row.as_ref() == key);
                part.settle(found, &stamps, row.map_or(&mut None, |(_, wanted)| wanted))?;
                keys.advance()?;
            }
        }
        self.parts.retain(|part| part.live_count > 0);
        Ok(())
    }

    /// The documents at the positions of hits: at least one, and no more once they reach `bytes`.
    pub fn fetch(
        &self,
        positions: impl IntoIterator<Item = u64>,
        with_sources: bool,
        bytes: usize,
    ) -> Result<Vec<Stored>> {
        let mut stores: Vec<Option<StoreReader>> = self.parts.iter().map(|_| None).collect();
        let (mut fetched, mut taken_bytes) = (Vec::new(), 0);
        for position in positions {
            let (at, doc) = self.locate(position as u32)?;
            let store = match &mut stores[at] {
                Some(store) => store,
                closed => closed.insert(self.parts[at].segment.store()?),
            };
            let mut stored =
                Stored::decode(store.get_document_bytes(doc)?.as_slice()).map_err(Error::broken)?;
            if !with_sources {
                stored.source = Default::default();
            }
            taken_bytes += stored.encoded_len();
            fetched.push(stored);
            if taken_bytes >= bytes {
                break;
            }
        }
        Ok(fetched)
    }

    /// Each part, with the place in the view of its first document.
    pub(crate) fn placed(&self) -> impl Iterator<Item = (u32, &Part)> {
        self.parts.iter().scan(0, |next, part| {
            Some((std::mem::replace(next, *next + part.segment.documents()), part))
        })
    }

    fn locate(&self, place: u32) -> Result<(usize, DocId)> {
        let holds =
            |(_, (first, part)): &(usize, (u32, &Part))| place - first < part.segment.documents();
        let found =
            self.placed().enumerate().find(holds).map(|(at, (first, _))| (at, place - first));
        found.ok_or_else(|| Error::illegal("a hit is not in the view that it is fetched from"))
    }
}
