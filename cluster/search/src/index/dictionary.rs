//! A term dictionary that is read one page at a time.
//!
//! Every byte that is read must be verified, so a lookup should read few of them. tantivy's own
//! dictionary is converted to this format when a segment is written.
//!
//! The layout resembles a LevelDB table: an index points to pages, and a page holds *runs* of
//! prefix-compressed terms, each of which starts at a restart point. A lookup binary-searches the
//! index, then the page, and then scans a run. Both levels are a [`SortedList`]:
//!
//! | list | an item's key | its value |
//! | --- | --- | --- |
//! | index | a lower bound of a page's terms | the page's start and end offsets |
//! | page | the first term of a run | where its postings and positions start, then the entries |
//!
//! Each term has one entry: the length of the prefix that it shares with the previous term, the
//! rest of the term, its document frequency, and the lengths of its postings and positions. Numbers
//! are varints.

use std::io::{self, Write};
use std::ops::Range;

use tantivy::directory::{FileSlice, OwnedBytes};
use tantivy::postings::TermInfo;

use super::ChunkedBytes;

/// A page is closed once it reaches this size.
const PAGE_BYTES: usize = 2 << 10;
/// The number of terms in a run, which bounds the linear scan of a lookup.
const RESTART_INTERVAL: usize = 16;
const OFFSET_BYTES: usize = size_of::<u32>();

#[derive(Clone)]
pub(crate) struct Dictionary {
    pub(super) index: FileSlice,
    pub(super) pages: FileSlice,
}

impl Dictionary {
    pub fn get(&self, term: &[u8]) -> io::Result<Option<TermInfo>> {
        let cursor = self.seek(term)?;
        Ok(cursor.current().filter(|(found, _)| *found == term).map(|(_, info)| info.clone()))
    }

    /// Returns a cursor at the first term that is greater than or equal to `term`.
    pub fn seek(&self, term: &[u8]) -> io::Result<TermCursor<'_>> {
        let index = SortedList::open(self.index.read_bytes()?)?;
        let mut cursor = TermCursor {
            pages: &self.pages,
            next_page: index.floor(term)?,
            index,
            page: SortedList { bytes: OwnedBytes::empty(), offsets_start: 0, count: 0 },
            next_run: 0,
            entries: 0..0,
            term: Vec::new(),
            info: TermInfo::default(),
            is_done: false,
        };
        cursor.open_page_at(term)?;
        cursor.scan_to(term)?;
        Ok(cursor)
    }
}

/// Iterates over terms in sorted order.
pub(crate) struct TermCursor<'a> {
    pages: &'a FileSlice,
    index: SortedList,
    next_page: usize,
    page: SortedList,
    next_run: usize,
    /// The byte range, within the page, of the current run's unread entries.
    entries: Range<usize>,
    term: Vec<u8>,
    info: TermInfo,
    is_done: bool,
}

impl TermCursor<'_> {
    pub fn current(&self) -> Option<(&[u8], &TermInfo)> {
        (!self.is_done).then_some((&self.term, &self.info))
    }

    pub fn advance(&mut self) -> io::Result<()> {
        if self.entries.is_empty() && !self.open_run()? {
            self.is_done = true;
            return Ok(());
        }
        let mut rest = &self.page.bytes[self.entries.clone()];
        self.term.truncate(take_varint(&mut rest)?);
        self.term.extend_from_slice(take_bytes(&mut rest)?);
        self.info.doc_freq = take_varint(&mut rest)? as u32;
        for range in [&mut self.info.postings_range, &mut self.info.positions_range] {
            *range = range.end..range.end + take_varint(&mut rest)?;
        }
        self.entries.start = self.entries.end - rest.len();
        Ok(())
    }

    /// Moves forward to the first term that is greater than or equal to `target`. This is much
    /// cheaper than a new [`Dictionary::seek`] if the target is near.
    pub fn skip_to(&mut self, target: &[u8]) -> io::Result<()> {
        let starts_by = |list: &SortedList, at: usize| {
            Ok::<_, io::Error>(at < list.count && list.key(at)? <= target)
        };
        if starts_by(&self.index, self.next_page)? {
            self.next_page = self.index.floor(target)?;
            self.open_page_at(target)?;
        } else if starts_by(&self.page, self.next_run)? {
            self.next_run = self.page.floor(target)?;
            self.entries = 0..0;
            self.advance()?;
        }
        self.scan_to(target)
    }

    /// Moves to the start of the run of the next page that could have `target`.
    fn open_page_at(&mut self, target: &[u8]) -> io::Result<()> {
        self.entries = 0..0;
        if self.open_page()? {
            self.next_run = self.page.floor(target)?;
        }
        self.advance()
    }

    fn scan_to(&mut self, target: &[u8]) -> io::Result<()> {
        while self.current().is_some_and(|(found, _)| found < target) {
            self.advance()?;
        }
        Ok(())
    }

    /// Moves to the next run. Returns false if there is none.
    fn open_run(&mut self) -> io::Result<bool> {
        if self.next_run == self.page.count && !self.open_page()? {
            return Ok(false);
        }
        let item = self.page.item(self.next_run)?;
        let mut rest = &self.page.bytes[item.clone()];
        take_bytes(&mut rest)?.clone_into(&mut self.term);
        self.info.postings_range.end = take_varint(&mut rest)?;
        self.info.positions_range.end = take_varint(&mut rest)?;
        self.entries = item.end - rest.len()..item.end;
        self.next_run += 1;
        Ok(true)
    }

    /// Moves to the next page. Returns false if there is none.
    fn open_page(&mut self) -> io::Result<bool> {
        if self.next_page == self.index.count {
            return Ok(false);
        }
        let mut rest = &self.index.bytes[self.index.item(self.next_page)?];
        take_bytes(&mut rest)?;
        let page = take_varint(&mut rest)?..take_varint(&mut rest)?;
        self.page = SortedList::open(self.pages.read_bytes_slice(page)?)?;
        self.next_page += 1;
        self.next_run = 0;
        Ok(true)
    }
}

/// Items sorted by key, which are binary-searched in place without being decoded first.
///
/// ```text
/// each item: key length, key, value | u32 offsets of each start and the last end | u32 count
/// ```
struct SortedList {
    bytes: OwnedBytes,
    offsets_start: usize,
    count: usize,
}

impl SortedList {
    fn open(bytes: OwnedBytes) -> io::Result<Self> {
        let count = u32::from_le_bytes(*bytes.last_chunk().ok_or_else(malformed)?) as usize;
        let offsets_start =
            bytes.len().checked_sub((count + 2) * OFFSET_BYTES).ok_or_else(malformed)?;
        Ok(Self { bytes, offsets_start, count })
    }

    fn item(&self, at: usize) -> io::Result<Range<usize>> {
        let (offsets, _) = self.bytes[self.offsets_start..].as_chunks::<OFFSET_BYTES>();
        let start = u32::from_le_bytes(offsets[at]) as usize;
        let end = u32::from_le_bytes(offsets[at + 1]) as usize;
        if start <= end && end <= self.offsets_start { Ok(start..end) } else { Err(malformed()) }
    }

    fn key(&self, at: usize) -> io::Result<&[u8]> {
        take_bytes(&mut &self.bytes[self.item(at)?])
    }

    /// Returns the index of the last item whose key is at most `key`, or 0 if there is none.
    fn floor(&self, key: &[u8]) -> io::Result<usize> {
        let (mut low, mut high) = (0, self.count);
        while high - low > 1 {
            let middle = low.midpoint(high);
            if self.key(middle)? <= key {
                low = middle;
            } else {
                high = middle;
            }
        }
        Ok(low)
    }
}

#[derive(Default)]
struct SortedListWriter {
    bytes: Vec<u8>,
    starts: Vec<usize>,
}

impl SortedListWriter {
    /// Begins an item. More of its value may be appended to `bytes`.
    fn push(&mut self, key: &[u8], numbers: [usize; 2]) {
        self.starts.push(self.bytes.len());
        put_bytes(&mut self.bytes, key);
        numbers.into_iter().for_each(|number| put_varint(&mut self.bytes, number));
    }

    fn finish(mut self) -> Vec<u8> {
        for number in self.starts.iter().copied().chain([self.bytes.len(), self.starts.len()]) {
            self.bytes.extend(u32::try_from(number).expect("a list is below 4 GiB").to_le_bytes());
        }
        self.bytes
    }
}

#[derive(Default)]
pub(super) struct DictionaryWriter {
    index: SortedListWriter,
    pages: ChunkedBytes,
    pages_bytes: usize,
    page: SortedListWriter,
    /// The current page's key in the index.
    lower_bound: Vec<u8>,
    page_terms: usize,
    last_term: Vec<u8>,
    /// Where the last term's postings and positions end.
    last_ends: [usize; 2],
}

impl DictionaryWriter {
    /// The pages are written to `pages`, which must be empty.
    pub fn new(pages: ChunkedBytes) -> Self {
        Self { pages, ..Self::default() }
    }

    /// Appends a term. Terms must be pushed in sorted order.
    pub fn push(&mut self, term: &[u8], info: &TermInfo) -> io::Result<()> {
        let mut shared = term.iter().zip(&self.last_term).take_while(|(a, b)| a == b).count();
        let starts = [info.postings_range.start, info.positions_range.start];

        // The shortest prefix that sorts after the previous term is enough to find the page.
        if self.page_terms == 0 {
            term[..term.len().min(shared + 1)].clone_into(&mut self.lower_bound);
        }

        // A run stores its first term in full as its key, so that term's entry shares all of it.
        if self.page_terms.is_multiple_of(RESTART_INTERVAL) {
            self.page.push(term, starts);
            shared = term.len();
        } else {
            assert_eq!(
                starts, self.last_ends,
                "the postings of consecutive terms must be adjacent"
            );
        }

        let entry = &mut self.page.bytes;
        put_varint(entry, shared);
        put_bytes(entry, &term[shared..]);
        put_varint(entry, info.doc_freq as usize);
        put_varint(entry, info.postings_range.len());
        put_varint(entry, info.positions_range.len());

        term.clone_into(&mut self.last_term);
        self.last_ends = [info.postings_range.end, info.positions_range.end];
        self.page_terms += 1;
        if self.page.bytes.len() >= PAGE_BYTES {
            self.close_page()?;
        }
        Ok(())
    }

    /// Returns the index and the pages.
    pub fn finish(mut self) -> io::Result<(ChunkedBytes, ChunkedBytes)> {
        if self.page_terms > 0 {
            self.close_page()?;
        }
        Ok((self.index.finish().into(), self.pages))
    }

    fn close_page(&mut self) -> io::Result<()> {
        let page = std::mem::take(&mut self.page).finish();
        self.pages.write_all(&page)?;
        self.index.push(&self.lower_bound, [self.pages_bytes, self.pages_bytes + page.len()]);
        self.pages_bytes += page.len();
        self.page_terms = 0;
        Ok(())
    }
}

fn put_varint(out: &mut Vec<u8>, number: usize) {
    prost::encode_length_delimiter(number, out).expect("writing to a Vec cannot fail");
}

fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_varint(out, bytes.len());
    out.extend_from_slice(bytes);
}

fn take_varint(rest: &mut &[u8]) -> io::Result<usize> {
    prost::decode_length_delimiter(rest).map_err(|_| malformed())
}

fn take_bytes<'a>(rest: &mut &'a [u8]) -> io::Result<&'a [u8]> {
    let length = take_varint(rest)?;
    rest.split_off(..length).ok_or_else(malformed)
}

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a term dictionary is malformed")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn get_and_seek_handle_present_and_absent_terms_across_runs_and_pages() {
        for count in [0, 1, RESTART_INTERVAL, RESTART_INTERVAL + 1, 3000] {
            // Some terms are prefixes of others, one is empty, and a few are larger than a page.
            let term = |at: usize| match at {
                0 => Vec::new(),
                _ if at.is_multiple_of(701) => format!("{at}{}", "x".repeat(PAGE_BYTES)).into(),
                _ => (2 * at).to_string().into(),
            };
            let mut expected: BTreeMap<Vec<u8>, TermInfo> =
                (0..count).map(|at| (term(at), TermInfo::default())).collect();
            let mut writer = DictionaryWriter::default();
            for (at, (term, info)) in expected.iter_mut().enumerate() {
                info.doc_freq = at as u32 + 1;
                info.postings_range = at * at..(at + 1) * (at + 1);
                info.positions_range = 3 * at..3 * at + 3;
                writer.push(term, info).unwrap();
            }
            let (index, pages) = writer.finish().unwrap();
            let [index, pages] =
                [index, pages].map(|it| FileSlice::from(it.to_contiguous().unwrap().to_vec()));
            let dictionary = Dictionary { index, pages };
            let absent = (0..2 * count + 2).map(|at| at.to_string().into_bytes());
            for probe in absent.chain(expected.keys().cloned()).chain([vec![0xFF]]) {
                assert_eq!(dictionary.get(&probe).unwrap().as_ref(), expected.get(&probe));
                let mut cursor = dictionary.seek(&probe).unwrap();
                let mut skipped = dictionary.seek(&probe[..probe.len() / 2]).unwrap();
                skipped.skip_to(&probe).unwrap();
                assert_eq!(skipped.current(), cursor.current());
                let mut following = expected.range(probe..).map(|(term, info)| (&term[..], info));
                for _ in 0..3 {
                    assert_eq!(cursor.current(), following.next());
                    cursor.advance().unwrap();
                }
            }
        }
    }
}
