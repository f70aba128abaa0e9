//! A note of which documents of which segments were current, so that a restart need not work that
//! out again.
//!
//! ```text
//! SearchBookmark | CRC-32 of it
//! ```

use std::sync::Arc;

use pawl_proto::{MarkedSegment, SearchBookmark, SeqNo, Term};
use prost::Message;
use tantivy::directory::OwnedBytes;

use super::{Cache, FORMAT, Part, Pieces, Segment, View, seal};
use crate::{Error, Result};

/// A view as it once was.
#[derive(Debug)]
pub struct Bookmark(SearchBookmark);

/// Which writes of a log a view reflects.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reach {
    /// It has every write below this.
    pub point: SeqNo,
    /// It has none from here on.
    pub horizon: SeqNo,
    /// The term of the last entry below the horizon, which tells that log from any other.
    pub term: Option<Term>,
}

impl Bookmark {
    /// The bytes of one. Segments that have no file go in whole.
    pub fn write(view: &View, reach: Reach) -> Pieces {
        let mark = |Part { segment, alive, live_count }: &Part| MarkedSegment {
            name: segment.name(),
            checksum: segment.checksum(),
            alive: if *live_count < segment.documents() { alive.to_vec() } else { Vec::new() },
            contents: segment.bytes_in_memory().map(|bytes| bytes.to_vec().into()),
        };
        let segments = view.parts.iter().map(mark).collect();
        let Reach { point, horizon, term } = reach;
        let bookmark = SearchBookmark { format: FORMAT, point, horizon, term, segments };
        seal::add(bookmark.encode_to_vec().into())
    }

    /// It fails on bytes that are damaged. There is none in those of another format.
    pub fn read(bytes: &[u8]) -> Result<Option<Self>> {
        let bytes = seal::check(bytes).ok_or_else(|| Error::broken("it fails its checksum"))?;
        let bookmark = SearchBookmark::decode(bytes).ok();
        Ok(bookmark.filter(|it| it.format == FORMAT).map(Self))
    }

    /// The names of the segments whose files it needs.
    pub fn files(&self) -> impl Iterator<Item = u64> {
        self.0.segments.iter().filter(|it| it.contents.is_none()).map(|it| it.name)
    }

    /// How far the view had come.
    pub fn reach(&self) -> Reach {
        Reach { point: self.0.point, horizon: self.0.horizon, term: self.0.term }
    }

    /// The view, if `files` still has all the segments that it needs.
    pub fn view(&self, files: &View, cache: &Cache) -> Option<View> {
        let part = |marked: &MarkedSegment| {
            let part = match &marked.contents {
                Some(bytes) => {
                    let file = Arc::new(OwnedBytes::new(bytes.to_vec()));
                    Part::new(Segment::open(marked.name, file, cache).ok()?)
                }
                None => files.parts.iter().find(|it| it.segment.name() == marked.name)?.clone(),
            };
            // A name may have been given out again, by a start that had lost its file.
            let is_same = part.segment.checksum() == marked.checksum;
            match marked.alive.len() {
                0 if is_same => Some(part),
                words if is_same && words == part.alive.len() => {
                    let live_count = marked.alive.iter().map(|word| word.count_ones()).sum();
                    Some(Part { alive: marked.alive.clone().into(), live_count, ..part })
                }
                _ => None,
            }
        };
        Some(View { parts: self.0.segments.iter().map(part).collect::<Option<_>>()? })
    }
}

#[cfg(test)]
mod tests {
    use pawl_proto::Stored;

    use super::*;
    use crate::index::key;
    use crate::tests::DiskFile;
    use crate::{Built, File, Mapping, build};

    fn view(segments: &[&[&str]]) -> View {
        view_in(segments, |bytes| Arc::new(DiskFile::new(&bytes)))
    }

    fn view_in(segments: &[&[&str]], file: fn(Pieces) -> Arc<dyn File>) -> View {
        let mut view = View::default();
        for (name, ids) in (1..).zip(segments) {
            let document =
                |id: &&str| Stored { id: id.to_string(), source: "{}".into(), ..Stored::default() };
            let documents: Vec<Stored> = ids.iter().map(document).collect();
            let Ok(Built::Segment(bytes)) = build(&documents, &Mapping::default()) else {
                panic!("an empty document needs no field")
            };
            view.push(Segment::open(name, file(bytes), &Cache::new(0)).unwrap());
        }
        view
    }

    fn marked(view: &View) -> Bookmark {
        Bookmark::read(&Bookmark::write(view, Reach::default()).joined()).unwrap().unwrap()
    }

    fn current(view: &View) -> Vec<(u64, Vec<u64>, u32)> {
        view.parts.iter().map(|it| (it.segment.name(), it.alive.to_vec(), it.live_count)).collect()
    }

    #[test]
    fn a_view_comes_back_with_the_same_documents_hidden() {
        let on_disk = view(&[&["a", "b"], &["c"]]);
        let in_memory = view_in(&[&["a", "b"], &["c"]], |bytes| Arc::new(bytes.joined()));
        let files = view(&[&["a", "b"], &["c"], &["later"]]);
        for (mut then, files) in [(on_disk, files), (in_memory, View::default())] {
            then.update(&mut [(key("a", ""), None)]).unwrap();
            let resumed = marked(&then).view(&files, &Cache::new(0)).unwrap();
            assert_eq!(current(&resumed), [(1, vec![0b10], 1), (2, vec![0b1], 1)]);
        }
    }

    #[test]
    fn a_missing_segment_or_another_of_its_name_gives_no_view() {
        let bookmark = marked(&view(&[&["a"], &["b"]]));
        assert!(bookmark.view(&view(&[&["a"]]), &Cache::new(0)).is_none());
        assert!(bookmark.view(&view(&[&["a"], &["c"]]), &Cache::new(0)).is_none());
    }

    #[test]
    fn any_damage_is_noticed() {
        let bytes = Bookmark::write(&view(&[&["a"]]), Reach::default()).joined();
        for at in 0..bytes.len() {
            let mut flipped = bytes.to_vec();
            flipped[at] ^= 1;
            assert!(Bookmark::read(&flipped).is_err() && Bookmark::read(&bytes[..at]).is_err());
        }
    }
}
