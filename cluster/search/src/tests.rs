//! Tests indexing, merging and searching together, with a plain map of the documents as the model.

mod damage;
mod fuzzy;
mod nested;
mod options;
mod unindexed;

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use pawl_proto::{
    Bucket, Hit, InferredField, Query, SearchResult, SearchSpec, SeqNo, Stamp, StoredDocument, Term,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

pub(crate) use self::damage::FakeDiskFile;
use crate::index::TestChunks;
use crate::index::document_key;
use crate::{
    BuildResult, ChunkedBytes, IndexSnapshot, Mapping, MergeLimits, ParsedSearch, SearchSettings,
    Segment, SegmentCache, SegmentMerge, build, scalar,
};

#[derive(Default)]
struct TestPartition {
    snapshot: IndexSnapshot,
    declared: Value,
    inferred: Vec<InferredField>,
    documents: BTreeMap<Vec<u8>, StoredDocument>,
    writes: u64,
    merge: Option<(SegmentMerge, ChunkedBytes)>,
    cache: Option<SegmentCache>,
    /// The file of every segment that has been created.
    files: Vec<Arc<FakeDiskFile>>,
}

impl TestPartition {
    fn mapping(&self) -> Mapping {
        Mapping::new(
            self.declared.to_string().as_bytes(),
            &self.inferred,
            SearchSettings::default(),
        )
    }

    fn segment(&mut self, bytes: ChunkedBytes) -> Arc<Segment> {
        let file = Arc::new(FakeDiskFile::new(&bytes));
        self.writes += 1;
        self.files.push(file.clone());
        Segment::open(
            self.writes,
            file,
            self.cache.get_or_insert_with(|| SegmentCache::new(1 << 20)),
        )
        .unwrap()
        .into()
    }

    /// Changes the documents without updating the snapshot, and returns their keys. A null is a
    /// delete.
    fn store(&mut self, changes: impl IntoIterator<Item = (usize, Value)>) -> Vec<Vec<u8>> {
        let change = |(id, source): (usize, Value)| {
            let (id, key) = (id.to_string(), document_key(&id.to_string(), "_doc"));
            self.writes += 1;
            self.documents.remove(&key);
            if !source.is_null() {
                let (seq_no, source) = (SeqNo(self.writes), source.to_string().into());
                self.documents.insert(
                    key.clone(),
                    StoredDocument {
                        doc_type: "_doc".into(),
                        id,
                        seq_no,
                        source,
                        ..StoredDocument::default()
                    },
                );
            }
            key
        };
        changes.into_iter().map(change).collect()
    }

    /// Brings the snapshot up to date for `keys`, or for all documents if that is `None`.
    fn index(&mut self, keys: Option<Vec<Vec<u8>>>) {
        let stamp = |key: &Vec<u8>| {
            self.documents.get(key).map(|it| Stamp { term: Term(0), seq_no: it.seq_no })
        };
        let all = || self.documents.keys().cloned().collect();
        let rows =
            keys.clone().unwrap_or_else(all).into_iter().map(|key| (key.clone(), stamp(&key)));
        let mut rows: Vec<_> = rows.collect::<BTreeMap<_, _>>().into_iter().collect();
        match keys {
            Some(_) => self.snapshot.update(&mut rows).unwrap(),
            None => self.snapshot.update_range(b"", Bound::Unbounded, &mut rows).unwrap(),
        }
        let unindexed = rows.iter().filter(|(_, expected)| expected.is_some());
        let unindexed: Vec<StoredDocument> =
            unindexed.map(|(key, _)| self.documents[key].clone()).collect();
        while !unindexed.is_empty() {
            match build(&unindexed, &self.mapping()).unwrap() {
                BuildResult::NewFields(fields) => self.inferred.extend(fields),
                BuildResult::Segment(bytes) => {
                    let segment = self.segment(bytes);
                    return self.snapshot.push(segment);
                }
            }
        }
    }

    fn write(&mut self, changes: impl IntoIterator<Item = (usize, Value)>) {
        let keys = self.store(changes);
        self.index(Some(keys));
    }

    /// Finishes the merge that began before the last writes, and begins the next.
    fn merge(&mut self) {
        if let Some((merge, bytes)) = self.merge.take() {
            let merged = self.segment(bytes);
            self.snapshot.finish_merge(&merge, merged);
        }
        let reclaim = || self.snapshot.singleton_merges().find(|it| it.has_deletes_above(33));
        self.merge = self
            .snapshot
            .next_merge(MergeLimits { bytes: 32 << 20, documents: 1 << 20 }, &[])
            .or_else(reclaim)
            .map(|merge| {
                (merge.clone(), merge.run(Some(&(Arc::new(TestChunks(700, false)) as _))).unwrap())
            });
    }

    fn search(
        &self,
        body: &Value,
        size: u32,
        count_limit: u64,
        after: Option<Hit>,
    ) -> SearchResult {
        let spec = SearchSpec {
            body: body.to_string().into(),
            size,
            count_limit,
            after,
            ..SearchSpec::default()
        };
        let query = Query { spec, ..Query::default() };
        ParsedSearch::run(&query, "i", &self.mapping(), &self.snapshot, &AtomicBool::new(false))
            .unwrap()
    }

    fn page(
        &self,
        body: &Value,
        size: u32,
        count_limit: u64,
        after: Option<Hit>,
    ) -> (Vec<Hit>, u64) {
        let result = self.search(body, size, count_limit, after);
        (result.hits, result.total)
    }

    /// Returns the keys and counts of a terms aggregation, sorted by key.
    fn buckets(&self, aggregation: Value) -> Vec<(Value, u64)> {
        let mut result = self.search(&json!({ "aggs": { "a": aggregation } }), 0, 0, None);
        let bucket = |Bucket { key, count, .. }| match scalar::as_bytes(&key) {
            Some(term) => (json!(str::from_utf8(term).unwrap()), count),
            None => (json!(scalar::as_integer(&key).unwrap() as i64), count),
        };
        result.aggregations.pop().into_iter().flat_map(|it| it.buckets).map(bucket).collect()
    }

    /// Returns the sources of all hits, which it reads in pages of three.
    fn all_sources(&self, body: &Value) -> Vec<Value> {
        let mut hits: Vec<Hit> = Vec::new();
        while let (page, _) = self.page(body, 3, 0, hits.last().cloned())
            && !page.is_empty()
        {
            hits.extend(page);
        }
        let stored =
            self.snapshot.fetch(hits.iter().map(|hit| hit.position), true, usize::MAX).unwrap();
        stored.iter().map(|it| serde_json::from_slice(&it.source).unwrap()).collect()
    }
}

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn change() -> impl Strategy<Value = (usize, Value)> {
    let fields = (prop::option::of(-3..4), prop::option::of("[a-c]{1,2}"));
    (0..25_usize, prop::option::weighted(0.8, fields)).prop_map(|(id, fields)| {
        (id, fields.map_or(Value::Null, |(n, k)| json!({ "id": id, "n": n, "k": k })))
    })
}

proptest! {
    #![proptest_config(config(20))]

    #[test]
    fn a_snapshot_has_exactly_the_live_documents_despite_merges_and_missed_notifications(
        batches in prop::collection::vec((prop::collection::vec(change(), 1..5), any::<bool>()), 1..30),
    ) {
        let declared = json!({ "properties": { "id": { "type": "long" }, "n": { "type": "long" }, "k": { "type": "keyword" } } });
        let mut partition = TestPartition { declared, ..TestPartition::default() };
        for (changes, is_notified) in batches {
            let keys = partition.store(changes);
            partition.index(is_notified.then_some(keys));
            partition.merge();
        }
        let mut expected: Vec<Value> = partition.documents.values().map(|it| serde_json::from_slice(&it.source).unwrap()).collect();
        expected.retain(|it| it["n"] != 0);
        expected.sort_by_key(|it| {
            let k = it["k"].as_str().unwrap_or("ba").to_owned();
            (std::cmp::Reverse(k), it["n"].as_i64().unwrap_or(i64::MAX), it["id"].as_u64())
        });
        let sort = json!([{ "k": { "order": "desc", "missing": "ba" } }, "n", "id"]);
        let body = json!({ "query": { "bool": { "must_not": { "term": { "n": 0 } } } }, "sort": sort });
        prop_assert_eq!(partition.page(&body, 0, u64::MAX, None).1, expected.len() as u64);
        prop_assert_eq!(partition.all_sources(&body), expected);
    }

    #[test]
    fn buckets_count_each_live_document_once_across_segments(
        batches in prop::collection::vec(prop::collection::vec(change(), 1..12), 1..20),
    ) {
        let declared = json!({ "properties": { "n": { "type": "long" }, "k": { "type": "keyword" } } });
        let mut partition = TestPartition { declared, ..TestPartition::default() };
        for changes in batches {
            partition.write(changes);
            partition.merge();
        }
        let sources: Vec<Value> = partition.documents.values().map(|it| serde_json::from_slice(&it.source).unwrap()).collect();
        for (field, missing, excluded) in [("k", json!("b"), json!("a")), ("n", json!(1), json!(-2))] {
            for missing in [None, Some(&missing)] {
                let values = sources.iter().filter_map(|it| Some(&it[field]).filter(|it| !it.is_null()).or(missing));
                let mut values: Vec<&Value> = values.filter(|it| **it != excluded).collect();
                values.sort_by_key(|it| (it.as_i64(), it.as_str()));
                let expected: Vec<_> = values.chunk_by(|a, b| a == b).map(|it| (it[0].clone(), it.len() as u64)).collect();
                let mut terms = json!({ "field": field, "exclude": [excluded] });
                missing.inspect(|it| terms["missing"] = (*it).clone());
                // Only the aggregation without sub-aggregations uses the precomputed dense
                // ordinals.
                prop_assert_eq!(&partition.buckets(json!({ "terms": terms })), &expected);
                let inner = json!({ "m": { "max": { "field": "n" } } });
                prop_assert_eq!(&partition.buckets(json!({ "terms": terms, "aggs": inner })), &expected);
            }
        }
    }
}

proptest! {
    #![proptest_config(config(2000))]

    #[test]
    fn no_query_string_panics(text in r#"([-+!(){}\[\]^"~*?:\\/ <>=|&é1]|AND |TO |_exists_|a){0,12}"#) {
        for kind in ["query_string", "simple_query_string"] {
            let body = json!({ "query": { kind: { "query": text, "fields": ["_type", "_seq_no"] } } });
            let checked = ParsedSearch::parse(body.to_string().as_bytes()).unwrap().check(false);
            prop_assert!(matches!(checked, Ok(_) | Err(crate::Error::Invalid { .. })), "{checked:?}");
        }
    }
}

#[test]
fn skipping_non_competitive_documents_changes_no_hit() {
    let mut partition = TestPartition::default();
    for first in (0..9000).step_by(3000) {
        let text = |id: usize| {
            [2, 3, 5, 7, 101]
                .map(|it| {
                    format!("w{it} ").repeat(usize::from(id.is_multiple_of(it)) * (1 + id % 3))
                })
                .concat()
        };
        partition.write(
            (first..first + 3000).map(|id| (id, json!({ "text": text(id), "n": id % 4000 }))),
        );
    }
    let match_query = json!({ "match": { "text": "w2 w7 w101" } });
    for body in [
        json!({}),
        json!({ "query": match_query }),
        json!({ "query": { "match": { "text": "w2 w3 w5 w7" } } }),
        json!({ "query": { "match": { "text": { "query": "w2 w3 w5", "minimum_should_match": 2 } } } }),
        json!({ "query": { "bool": { "should": [match_query, { "range": { "n": { "gt": 3000, "boost": 0.1 } } }] } } }),
        json!({ "query": { "bool": { "must": { "match": { "text": "w3" } }, "should": match_query } } }),
        json!({ "query": { "multi_match": { "query": "w5 w101", "tie_breaker": 0.5 } } }),
        json!({ "query": match_query, "sort": [{ "n": "desc" }] }),
        json!({ "query": match_query, "sort": "_doc" }),
        json!({ "sort": "_id" }),
        json!({ "sort": { "_id": "desc" } }),
        json!({ "sort": ["n", { "_id": "desc" }] }),
        json!({ "sort": [{ "text.keyword": "desc" }, "n"] }),
    ] {
        let (all, _) = partition.page(&body, 9000, u64::MAX, None);
        assert_eq!(partition.page(&body, 40, 0, None).0, all[..40], "{body}");
        assert_eq!(
            partition.page(&body, 40, 0, Some(all[1499].clone())).0,
            all[1500..1540],
            "{body}"
        );
    }
}

#[test]
fn a_term_matches_sparse_and_dense_candidates_across_block_boundaries() {
    let (mut partition, count) = (TestPartition::default(), 5120);
    let steps = [1, 2, 20, 40, 41, 5000];
    let text =
        |id: usize| steps.map(|it| format!("w{it} ").repeat(usize::from(id.is_multiple_of(it))));
    partition.write((0..count).map(|id| (id, json!({ "text": text(id).concat() }))));
    for (one, other) in steps.into_iter().flat_map(|one| steps.map(|other| (one, other))) {
        let query = json!({ "query": format!("w{one} w{other}"), "operator": "and" });
        let (_, total) =
            partition.page(&json!({ "query": { "match": { "text": query } } }), 1, u64::MAX, None);
        let expected = (0..count).filter(|id| id.is_multiple_of(one) && id.is_multiple_of(other));
        assert_eq!(total, expected.count() as u64, "{query}");
    }
}

#[test]
fn the_largest_boost_puts_its_matches_first() {
    let mut partition = TestPartition::default();
    partition.write((0..3).map(|id| (id, json!({ "text": "rare" }))));
    partition.write((3..100).map(|id| (id, json!({ "text": "other" }))));
    let rare = json!({ "match": { "text": { "query": "rare", "boost": 3e38 } } });
    let should = json!([rare, { "match": { "text": "other" } }]);
    let all = partition.all_sources(&json!({ "query": { "bool": { "should": should } } }));
    assert_eq!((all.len(), all.iter().position(|it| it["text"] == "other")), (100, Some(3)));
}

#[test]
fn score_sums_saturate_at_the_largest_float() {
    let mut partition = TestPartition::default();
    partition.write([(0, json!({ "text": "any" }))]);
    let large = json!({ "constant_score": { "filter": { "match_all": {} }, "boost": 3e38 } });
    let body = json!({ "query": { "bool": { "should": [large, large] } } });
    assert_eq!(partition.page(&body, 1, 0, None).0[0].score, Some(f32::MAX));
}

#[test]
fn buckets_stay_distinct_at_and_past_the_range_limit_of_dense_ordinals() {
    for last in (65_530..65_535).chain([i64::MAX]) {
        let mut partition = TestPartition::default();
        partition.write(
            [json!(-3), json!(last), json!(last), Value::Null]
                .map(|n| json!({ "n": n }))
                .into_iter()
                .enumerate(),
        );
        let expected = [(json!(-3), 1), (json!(last), 2)];
        assert_eq!(partition.buckets(json!({ "terms": { "field": "n" } })), expected);
    }
}

#[test]
fn a_segment_is_incompatible_only_if_the_mapping_would_index_its_documents_differently() {
    let with = |name: &str, field: Value| {
        let mut declared =
            json!({ "properties": { "title": { "type": "text" }, "rest": { "dynamic": false } } });
        crate::extend_mapping(
            declared.as_object_mut().unwrap(),
            json!({ "properties": { name: field } }).as_object().unwrap(),
            None,
        )
        .unwrap();
        TestPartition { declared, ..TestPartition::default() }
    };
    let keyword = json!({ "type": "keyword" });
    let mut partition = with("unused", keyword.clone());
    partition.write([(1, json!({ "title": "A", "rest": { "later": "b" } }))]);
    assert!(partition.snapshot.is_compatible(&with("other", keyword.clone()).mapping()));
    assert!(!partition.snapshot.is_compatible(&with("rest.later", keyword.clone()).mapping()));
    assert!(!partition.snapshot.is_compatible(
        &with("title", json!({ "type": "text", "fields": { "raw": keyword } })).mapping()
    ));
    assert!(!partition.snapshot.is_compatible(
        &with("title", json!({ "type": "text", "analyzer": "whitespace" })).mapping()
    ));
}

#[test]
fn an_oversized_search_is_rejected_before_it_exhausts_resources() {
    let mut partition = TestPartition::default();
    partition.write(
        (0..100).map(|id| {
            (id, json!({ "v": (0..if id == 0 { 30_000 } else { 1 }).collect::<Vec<_>>() }))
        }),
    );
    let simple = |text: String| json!({ "query": { "simple_query_string": { "query": text, "fields": ["none*"] } } });
    let terms = json!({ "field": "v" });
    let huge = json!({ "unmapped_type": "keyword", "missing": "x".repeat(1 << 20) });
    for (body, limit) in [
        (simple("a+a|".repeat(100_000)), "100 times"),
        (simple("a ".repeat(100_000)), "1024 clauses"),
        (simple("(".repeat(1 << 20)), "20 deep"),
        (
            json!({ "aggs": { "a": { "terms": terms, "aggs": { "b": { "terms": terms } } } } }),
            "500000",
        ),
        (json!({ "sort": { "none": huge } }), "sort values"),
    ] {
        let spec = SearchSpec { body: body.to_string().into(), size: 100, ..SearchSpec::default() };
        let query = Query { spec, ..Query::default() };
        let run = ParsedSearch::run(
            &query,
            "i",
            &partition.mapping(),
            &partition.snapshot,
            &AtomicBool::new(false),
        );
        assert!(run.is_err_and(|error| error.to_string().contains(limit)), "{limit}");
    }
}

#[test]
fn a_field_with_an_invalid_path_is_ignored() {
    let mut partition = TestPartition { declared: json!({}), ..TestPartition::default() };
    partition.write([(1, json!({ "é.".repeat(1 << 20) + "a": 1 }))]);
    let ignored = json!({ "query": { "exists": { "field": "_ignored" } } });
    assert_eq!((partition.all_sources(&ignored).len(), partition.inferred.len()), (1, 0));
}
