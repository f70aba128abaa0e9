//! A note of which documents of which segments were current, so that a restart need not work that
//! out again.
//!
//! ```text
//! SearchBookmark | CRC-32 of it
//! ```

use pawl_proto::{MarkedSegment, SearchBookmark, SeqNo, Term};
use prost::Message;
use tantivy::directory::OwnedBytes;

use super::{FORMAT, Part, Pieces, Segment, View, seal};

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
    /// The bytes of one. Segments of less than `least_bytes` have no file, so they go in whole.
    pub fn write(view: &View, reach: Reach, least_bytes: usize) -> Pieces {
        let mark = |Part { segment, alive, live_count }: &Part| MarkedSegment {
            name: segment.name(),
            checksum: seal::of(segment.bytes()),
            alive: if *live_count < segment.documents() { alive.to_vec() } else { Vec::new() },
            contents: (segment.size_bytes() < least_bytes).then(|| segment.bytes().to_vec().into()),
        };
        let segments = view.parts.iter().map(mark).collect();
        let Reach { point, horizon, term } = reach;
        let bookmark = SearchBookmark { format: FORMAT, point, horizon, term, segments };
        seal::add(bookmark.encode_to_vec().into())
    }

    /// There is none in bytes that are damaged, or of another format.
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let bookmark = SearchBookmark::decode(seal::check(bytes)?).ok()?;
        (bookmark.format == FORMAT).then_some(Self(bookmark))
    }

    /// How far the view had come.
    pub fn reach(&self) -> Reach {
        Reach { point: self.0.point, horizon: self.0.horizon, term: self.0.term }
    }

    /// The view, if `files` still has all the segments that it needs.
    pub fn view(&self, files: &View) -> Option<View> {
        let part = |marked: &MarkedSegment| {
            let part = match &marked.contents {
                Some(bytes) => {
                    Part::new(Segment::open(marked.name, &OwnedBytes::new(bytes.to_vec())).ok()?)
                }
                None => files.parts.iter().find(|it| it.segment.name() == marked.name)?.clone(),
            };
            // A name may have been given out again, by a start that had lost its file.
            let is_same = seal::of(part.segment.bytes()) == marked.checksum;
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
    use crate::{Built, Mapping, build};

    fn view(segments: &[&[&str]]) -> View {
        let mut view = View::default();
        for (name, ids) in (1..).zip(segments) {
            let document =
                |id: &&str| Stored { id: id.to_string(), source: "{}".into(), ..Stored::default() };
            let documents: Vec<Stored> = ids.iter().map(document).collect();
            let Ok(Built::Segment(bytes)) = build(&documents, &Mapping::default()) else {
                panic!("an empty document needs no field")
            };
            view.push(Segment::open(name, &bytes.joined()).unwrap());
        }
        view
    }

    fn marked(view: &View, least_bytes: usize) -> Bookmark {
        Bookmark::read(&Bookmark::write(view, Reach::default(), least_bytes).joined()).unwrap()
    }

    fn current(view: &View) -> Vec<(u64, Vec<u64>, u32)> {
        view.parts.iter().map(|it| (it.segment.name(), it.alive.to_vec(), it.live_count)).collect()
    }

    #[test]
    fn a_view_comes_back_with_the_same_documents_hidden() {
        let mut then = view(&[&["a", "b"], &["c"]]);
        then.update(&mut [(key("a", ""), None)]).unwrap();
        let expected = [(1, vec![0b10], 1), (2, vec![0b1], 1)];
        let files = view(&[&["a", "b"], &["c"], &["later"]]);
        assert_eq!(current(&marked(&then, 0).view(&files).unwrap()), expected);
        assert_eq!(current(&marked(&then, usize::MAX).view(&View::default()).unwrap()), expected);
    }

    #[test]
    fn a_missing_segment_or_another_of_its_name_gives_no_view() {
        let bookmark = marked(&view(&[&["a"], &["b"]]), 0);
        assert!(bookmark.view(&view(&[&["a"]])).is_none());
        assert!(bookmark.view(&view(&[&["a"], &["c"]])).is_none());
    }

    #[test]
    fn any_damage_is_noticed() {
        let bytes = Bookmark::write(&view(&[&["a"]]), Reach::default(), 0).joined();
        for at in 0..bytes.len() {
            let mut flipped = bytes.to_vec();
            flipped[at] ^= 1;
            assert!(Bookmark::read(&flipped).is_none() && Bookmark::read(&bytes[..at]).is_none());
        }
    }
}
