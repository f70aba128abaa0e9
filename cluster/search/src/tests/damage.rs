//! Damages the files of an open snapshot, and checks that every operation either fails or returns
//! the correct result.

use std::io;
use std::ops::{Bound, Range};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

use pawl_proto::{Query, SearchResult, SearchSpec, Stamp, StoredDocument, Term};
use serde_json::{Value, json};

use super::{Arc, TestPartition};
use crate::{
    ChunkedBytes, IndexSnapshot, OwnedBytes, ParsedSearch, RandomAccessFile, Result, Segment,
    SegmentCache,
};

const BLOCK_BYTES: usize = 4 << 10;

/// A file that can change while it is open.
pub(crate) struct FakeDiskFile {
    written: Vec<u8>,
    bytes: Mutex<Vec<u8>>,
}

impl FakeDiskFile {
    pub fn new(bytes: &ChunkedBytes) -> Self {
        let written = bytes.to_contiguous().unwrap().to_vec();
        Self { bytes: written.clone().into(), written }
    }

    fn change(&self, change: impl FnOnce(&mut Vec<u8>)) {
        change(&mut self.bytes.lock().unwrap());
    }
}

impl RandomAccessFile for FakeDiskFile {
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

fn partition(documents: usize) -> TestPartition {
    let fields =
        json!({ "n": { "type": "long" }, "k": { "type": "keyword" }, "text": { "type": "text" } });
    let mut partition =
        TestPartition { declared: json!({ "properties": fields }), ..TestPartition::default() };
    partition.write((0..documents).map(document));
    partition
}

/// Runs searches that together read every structure of a segment, and fetches their hits.
fn run_searches(
    partition: &TestPartition,
    snapshot: &IndexSnapshot,
) -> Vec<Result<(SearchResult, Vec<StoredDocument>)>> {
    let mapping = partition.mapping();
    let search = |body: Value| {
        let body = body.to_string().into();
        let spec = SearchSpec { body, size: 20, count_limit: u64::MAX, ..SearchSpec::default() };
        let query = Query { spec, ..Query::default() };
        let result = ParsedSearch::run(&query, "i", &mapping, snapshot, &AtomicBool::new(false))?;
        let stored = snapshot.fetch(result.hits.iter().map(|it| it.position), true, usize::MAX)?;
        Ok((result, stored))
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

/// Returns how many documents a comparison of stamps reports as not indexed.
fn count_unindexed(partition: &TestPartition, snapshot: &IndexSnapshot) -> Result<usize> {
    let stamp = |it: &StoredDocument| Some(Stamp { term: Term(0), seq_no: it.seq_no });
    let mut all: Vec<_> = partition.documents.iter().map(|(key, it)| (key, stamp(it))).collect();
    let mut some: Vec<_> = all.iter().step_by(20).copied().collect();
    snapshot.clone().update(&mut some)?;
    snapshot.clone().update_range(b"", Bound::Unbounded, &mut all)?;
    Ok(all.iter().chain(&some).filter(|(_, expected)| expected.is_some()).count())
}

fn open(file: &Arc<FakeDiskFile>, cache: &SegmentCache) -> IndexSnapshot {
    let mut snapshot = IndexSnapshot::default();
    snapshot.push(Segment::open(1, file.clone(), cache).unwrap().into());
    snapshot
}

#[test]
fn a_damaged_block_never_yields_a_wrong_result_or_merge() {
    let partition = partition(300);
    let file = &partition.files[0];
    let merge = |snapshot: &IndexSnapshot| {
        snapshot
            .singleton_merges()
            .next()
            .unwrap()
            .run(None)
            .map(|it| it.to_contiguous().unwrap().to_vec())
    };
    let intact = open(file, &SegmentCache::new(0));
    let (expected, merged) = (run_searches(&partition, &intact), merge(&intact).unwrap());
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
                [(); 4].map(|()| open(file, &SegmentCache::new(0)));
            file.change(|bytes| fault(bytes, at));
            for (result, expected) in run_searches(&partition, &searched).iter().zip(&expected) {
                failed_searches += usize::from(result.is_err());
                assert!(result == expected || (result.is_err() && searched.is_damaged()), "{at}");
            }
            assert!(
                count_unindexed(&partition, &compared).map_or(compared.is_damaged(), |it| it == 0),
                "{at}"
            );
            assert!(merge(&merging).map_or(merging.is_damaged(), |it| it == merged), "{at}");
            assert!(scrubbed.segments().all(|it| it.verify_all().is_err()), "{at}");
            assert!(scrubbed.is_damaged(), "{at}");
        }
    }
    assert!(failed_searches > 0);
}

#[test]
fn a_file_that_is_truncated_or_has_a_damaged_trailer_does_not_open() {
    let file = partition(3).files.remove(0);
    for at in (0..file.size_bytes()).rev().take(16).chain([0, 5]) {
        let mut flipped = file.written.clone();
        flipped[at] ^= 0x80;
        for bytes in [flipped, file.written[..at].to_vec()] {
            let file = Arc::new(FakeDiskFile::new(&bytes.into()));
            assert!(Segment::open(1, file, &SegmentCache::new(0)).is_err(), "{at}");
        }
    }
    assert!(!Segment::is_outdated(&*file));
    assert!(Segment::is_outdated(&OwnedBytes::new(vec![0x90, 0x01, 0x08, 0x01, 0x12])));
}

#[test]
fn only_the_documents_of_a_dropped_segment_are_reindexed() {
    let mut partition = partition(20);
    partition.write((20..50).map(document));
    partition.files[0].change(|bytes| bytes[9] ^= 1);
    assert!(partition.snapshot.segments().any(|it| it.read(0..10).is_err()));
    partition.snapshot.drop_damaged();
    partition.index(None);
    assert_eq!(partition.snapshot.segments().map(|it| it.max_doc()).collect::<Vec<_>>(), [30, 20]);
}

#[test]
fn the_cache_serves_repeated_searches_stays_bounded_and_evicts_closed_files() {
    let partition = partition(300);
    let file = &partition.files[0];
    let (small, large) = (SegmentCache::new(6 * BLOCK_BYTES), SegmentCache::new(1 << 20));
    let snapshots = [open(file, &small), open(file, &large)];
    let expected = run_searches(&partition, &snapshots[0]);
    assert_eq!(run_searches(&partition, &snapshots[1]), expected);
    assert!((1..=6 * BLOCK_BYTES).contains(&small.used_bytes()));
    file.change(Vec::clear);
    assert_eq!(run_searches(&partition, &snapshots[1]), expected);
    assert_ne!(run_searches(&partition, &snapshots[0]), expected);
    drop(snapshots);
    assert_eq!((small.used_bytes(), large.used_bytes()), (0, 0));
}

#[test]
fn a_merged_segment_gives_the_same_results_as_a_freshly_built_one() {
    let mut merged = partition(300);
    (1..8).for_each(|at| merged.write((300 * at..300 * (at + 1)).map(document)));
    merged.write((0..2400).step_by(9).map(|id| (id, Value::Null)));
    merged.merge();
    merged.merge();
    assert_eq!(merged.snapshot.segments().count(), 1);
    let mut documents: Vec<StoredDocument> = merged.documents.values().cloned().collect();
    documents.sort_by_key(|it| it.seq_no);
    let Ok(crate::BuildResult::Segment(bytes)) = crate::build(&documents, &merged.mapping()) else {
        panic!("every field is declared")
    };
    let built = open(&FakeDiskFile::new(&bytes).into(), &SegmentCache::new(1 << 20));
    assert_eq!(run_searches(&merged, &merged.snapshot), run_searches(&merged, &built));
}
