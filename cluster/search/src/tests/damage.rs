//! Damages the files of an open view, and checks that whatever still succeeds is right.

use std::io;
use std::ops::{Bound, Range};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

use pawl_proto::{Query, Question, Searched, Stamp, Stored, Term};
use serde_json::{Value, json};

use super::{Arc, Lane};
use crate::{Cache, File, OwnedBytes, Pieces, Request, Result, Segment, View};

const BLOCK_BYTES: usize = 4 << 10;

/// A file that can change while it is open.
pub(crate) struct DiskFile {
    written: Vec<u8>,
    bytes: Mutex<Vec<u8>>,
}

impl DiskFile {
    pub fn new(bytes: &Pieces) -> Self {
        let written = bytes.joined().to_vec();
        Self { bytes: written.clone().into(), written }
    }

    fn change(&self, change: impl FnOnce(&mut Vec<u8>)) {
        change(&mut self.bytes.lock().unwrap());
    }
}

impl File for DiskFile {
    fn size_bytes(&self) -> usize {
        self.written.len()
    }

    fn read(&self, range: Range<usize>) -> io::Result<OwnedBytes> {
        let bytes = self.bytes.lock().unwrap().get(range).map(<[u8]>::to_vec);
        bytes.map(OwnedBytes::new).ok_or(io::ErrorKind::UnexpectedEof.into())
    }
}

fn document(id: usize) -> (usize, Value) {
    let text = format!("w{} w{} all w{0} u{id}", id % 7, id % 31);
    (id, json!({ "n": id * 7919 % 1009, "k": format!("k{}", id % 13), "text": text }))
}

fn lane(documents: usize) -> Lane {
    let fields =
        json!({ "n": { "type": "long" }, "k": { "type": "keyword" }, "text": { "type": "text" } });
    let mut lane = Lane { declared: json!({ "properties": fields }), ..Lane::default() };
    lane.write((0..documents).map(document));
    lane
}

/// Searches that between them read every kind of structure, each with the documents of its hits.
fn answers(lane: &Lane, view: &View) -> Vec<Result<(Searched, Vec<Stored>)>> {
    let mapping = lane.mapping();
    let search = |body: Value| {
        let body = body.to_string().into();
        let question = Question { body, size: 20, count_to: u64::MAX, ..Question::default() };
        let query = Query { question, ..Query::default() };
        let searched = Request::run(&query, "i", &mapping, view, &AtomicBool::new(false))?;
        let stored = view.fetch(searched.hits.iter().map(|it| it.position), true, usize::MAX)?;
        Ok((searched, stored))
    };
    let bodies = [
        json!({ "aggs": { "a": { "terms": { "field": "k" } } } }),
        json!({ "query": { "range": { "n": { "gt": 300 } } }, "sort": ["n", "_id"] }),
        json!({ "query": { "match": { "text": "w3 w20 u77" } } }),
        json!({ "query": { "match_phrase": { "text": "all w3" } } }),
        json!({ "query": { "prefix": { "text": "u2" } } }),
        json!({ "query": { "range": { "k": { "gt": "k1", "lte": "k3" } } } }),
        json!({ "query": { "ids": { "values": ["5", "250"] } } }),
    ];
    bodies.map(search).into()
}

/// The documents that a comparison with all the stamps finds missing.
fn compare(lane: &Lane, view: &View) -> Result<usize> {
    let stamp = |it: &Stored| Some(Stamp { term: Term(0), seq_no: it.seq_no });
    let mut all: Vec<_> = lane.documents.iter().map(|(key, it)| (key, stamp(it))).collect();
    let mut some: Vec<_> = all.iter().step_by(20).copied().collect();
    view.clone().update(&mut some)?;
    view.clone().update_range(b"", Bound::Unbounded, &mut all)?;
    Ok(all.iter().chain(&some).filter(|(_, wanted)| wanted.is_some()).count())
}

fn open(file: &Arc<DiskFile>, cache: &Cache) -> View {
    let mut view = View::default();
    view.push(Segment::open(1, file.clone(), cache).unwrap());
    view
}

#[test]
fn damage_to_any_block_of_an_open_file_changes_no_answer_and_survives_no_merge() {
    let lane = lane(300);
    let file = &lane.files[0];
    let merge = |view: &View| view.rewrites().next().unwrap().run().map(|it| it.joined().to_vec());
    let intact = open(file, &Cache::new(0));
    let (expected, merged) = (answers(&lane, &intact), merge(&intact).unwrap());
    assert!(expected.iter().all(|it| it.as_ref().is_ok_and(|(_, hits)| !hits.is_empty())));
    let faults: [fn(&mut Vec<u8>, usize); 3] = [
        |bytes, at| bytes[at] ^= 1,
        |bytes, at| bytes[at..].iter_mut().take(BLOCK_BYTES).for_each(|byte| *byte = 0),
        |bytes, at| bytes.truncate(at),
    ];
    let size = file.size_bytes();
    let mut failed_searches = 0;
    for at in (17..size).step_by(BLOCK_BYTES).chain([size - 14]) {
        for fault in faults {
            file.change(|bytes| bytes.clone_from(&file.written));
            let [searched, compared, merging, scrubbed] =
                [(); 4].map(|()| open(file, &Cache::new(0)));
            file.change(|bytes| fault(bytes, at));
            for (answer, expected) in answers(&lane, &searched).iter().zip(&expected) {
                failed_searches += usize::from(answer.is_err());
                assert!(answer == expected || (answer.is_err() && searched.is_damaged()), "{at}");
            }
            assert!(compare(&lane, &compared).map_or(compared.is_damaged(), |it| it == 0), "{at}");
            assert!(merge(&merging).map_or(merging.is_damaged(), |it| it == merged), "{at}");
            assert!(scrubbed.segments().all(|it| it.verify_all().is_err()), "{at}");
            assert!(scrubbed.is_damaged(), "{at}");
        }
    }
    assert!(failed_searches > 0);
}

#[test]
fn a_file_that_is_cut_or_has_a_damaged_trailer_does_not_open() {
    let file = lane(3).files.remove(0);
    for at in (0..file.size_bytes()).rev().take(16).chain([0, 5]) {
        let mut flipped = file.written.clone();
        flipped[at] ^= 0x80;
        for bytes in [flipped, file.written[..at].to_vec()] {
            let file = Arc::new(DiskFile::new(&bytes.into()));
            assert!(Segment::open(1, file, &Cache::new(0)).is_err(), "{at}");
        }
    }
    assert!(!Segment::is_outdated(&*file));
    assert!(Segment::is_outdated(&OwnedBytes::new(vec![0x90, 0x01, 0x08, 0x01, 0x12])));
}

#[test]
fn a_dropped_segment_has_just_its_own_documents_indexed_again() {
    let mut lane = lane(20);
    lane.write((20..50).map(document));
    lane.files[0].change(|bytes| bytes[9] ^= 1);
    assert!(lane.view.segments().any(|it| it.verify(0..10).is_err()));
    lane.view.drop_damaged();
    lane.index(None);
    assert_eq!(lane.view.segments().map(|it| it.documents()).collect::<Vec<_>>(), [30, 20]);
}

#[test]
fn the_cache_answers_repeated_searches_keeps_its_bound_and_forgets_closed_files() {
    let lane = lane(300);
    let file = &lane.files[0];
    let (small, large) = (Cache::new(6 * BLOCK_BYTES), Cache::new(1 << 20));
    let views = [open(file, &small), open(file, &large)];
    let expected = answers(&lane, &views[0]);
    assert_eq!(answers(&lane, &views[1]), expected);
    assert!((1..=6 * BLOCK_BYTES).contains(&small.used_bytes()));
    file.change(Vec::clear);
    assert_eq!(answers(&lane, &views[1]), expected);
    assert_ne!(answers(&lane, &views[0]), expected);
    drop(views);
    assert_eq!((small.used_bytes(), large.used_bytes()), (0, 0));
}

#[test]
fn a_merged_segment_answers_as_one_that_was_built_from_its_documents() {
    let mut merged = lane(300);
    (1..8).for_each(|at| merged.write((300 * at..300 * (at + 1)).map(document)));
    merged.write((0..2400).step_by(9).map(|id| (id, Value::Null)));
    merged.merge();
    merged.merge();
    assert_eq!(merged.view.segments().count(), 1);
    let mut documents: Vec<Stored> = merged.documents.values().cloned().collect();
    documents.sort_by_key(|it| it.seq_no);
    let Ok(crate::Built::Segment(bytes)) = crate::build(&documents, &merged.mapping()) else {
        panic!("every field is declared")
    };
    let built = open(&DiskFile::new(&bytes).into(), &Cache::new(1 << 20));
    assert_eq!(answers(&merged, &merged.view), answers(&merged, &built));
}
