//! Property-based tests of the version rules and of the merge of partial documents.

use pawl_proto::operation::Condition;
use pawl_proto::{Document, Empty, SeqNo, Stamp, Term, Version};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Map, Value};

use super::{merge, version};

/// Stores `source`, or deletes the document if that is `None`. Returns whether the write was
/// accepted.
fn write(stored: &mut Option<Document>, condition: Option<Condition>, source: Option<u8>) -> bool {
    if version::check(condition, stored.as_ref()).is_err() {
        return false;
    }
    let seq_no = SeqNo(stored.as_ref().map_or(0, |document| document.stamp.seq_no.0 + 1));
    *stored = Some(Document {
        version: version::next(condition, stored.as_ref()).unwrap(),
        stamp: Stamp { term: Term(1), seq_no },
        source: source.map(|byte| vec![byte].into()),
        ..Document::default()
    });
    true
}

fn condition() -> impl Strategy<Value = Option<Condition>> {
    (0..6, 0..12_u64).prop_map(|(kind, number)| match kind {
        0 => None,
        1 => Some(Condition::Absent(Empty {})),
        2 => Some(Condition::Version(Version(number))),
        3 => Some(Condition::External(Version(number))),
        4 => Some(Condition::ExternalGte(Version(number))),
        _ => Some(Condition::Stamp(Stamp { term: Term(1), seq_no: SeqNo(number) })),
    })
}

/// Generates objects from so few names and values that two objects often overlap.
fn object() -> impl Strategy<Value = Map<String, Value>> {
    fn fields(values: impl Strategy<Value = Value>) -> impl Strategy<Value = Map<String, Value>> {
        let name = prop::sample::select(&["a", "b", "é\"", ""][..]).prop_map(String::from);
        prop::collection::vec((name, values), 0..4).prop_map(Map::from_iter)
    }
    let scalar = prop::sample::select(&["null", "true", "1", "1.0", "10", r#""1""#, r#""\n""#][..]);
    fields(scalar.prop_map(|text| text.parse().unwrap()).prop_recursive(3, 12, 3, |inner| {
        let array = prop::collection::vec(inner.clone(), 0..3).prop_map(Value::Array);
        prop_oneof![1 => array, 3 => fields(inner).prop_map(Value::Object)]
    }))
}

fn merge_trees(source: &mut Map<String, Value>, patch: &Map<String, Value>) {
    for (name, new) in patch {
        match (source.get_mut(name), new) {
            (Some(Value::Object(old)), Value::Object(new)) => merge_trees(old, new),
            (Some(old), new) if old == new => {}
            _ => drop(source.insert(name.clone(), new.clone())),
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_version_never_decreases_and_repeats_only_with_external_gte(
        writes in prop::collection::vec((condition(), any::<Option<u8>>()), 0..30),
    ) {
        let mut stored: Option<Document> = None;
        for (condition, source) in writes {
            let before = stored.as_ref().map(|document| document.version);
            if write(&mut stored, condition, source) {
                let after = stored.as_ref().map(|document| document.version);
                let may_stay = matches!(condition, Some(Condition::ExternalGte(_)));
                prop_assert!(after > before || (may_stay && after == before));
            }
        }
    }

    #[test]
    fn of_two_writers_with_one_expectation_at_most_one_wins(
        history in prop::collection::vec((condition(), any::<Option<u8>>()), 0..12),
        expectation in condition(),
    ) {
        let mut stored = None;
        history.into_iter().for_each(|(condition, source)| _ = write(&mut stored, condition, source));
        let wins = [1, 2].map(|source| write(&mut stored, expectation, Some(source)));
        let is_exclusive = !matches!(expectation, None | Some(Condition::ExternalGte(_)));
        prop_assert!(!(is_exclusive && wins[1]));
    }

    #[test]
    fn the_highest_external_version_wins_in_any_order_and_with_repeats(
        changes in prop::collection::vec(any::<Option<u8>>(), 8),
        arrivals in prop::collection::vec(0..8_usize, 1..20),
    ) {
        let mut stored = None;
        for &version in &arrivals {
            write(&mut stored, Some(Condition::External(Version(version as u64))), changes[version]);
        }
        let (highest, stored) = (*arrivals.iter().max().unwrap(), stored.unwrap());
        prop_assert_eq!(stored.version, Version(highest as u64));
        prop_assert_eq!(stored.source.map(|source| source[0]), changes[highest]);
    }

    #[test]
    fn merging_text_gives_what_merging_trees_does(source in object(), patch in object()) {
        let mut expected = source.clone();
        merge_trees(&mut expected, &patch);
        let [source, patch, expected] = [source, patch, expected].map(|it| serde_json::to_vec(&it).unwrap());
        let merged = merge::merge(&source, &patch, &mut 0).unwrap();
        prop_assert_eq!(merged, Some(expected.clone()).filter(|expected| *expected != source));
        prop_assert_eq!(merge::merge(&expected, &patch, &mut 0).unwrap(), None);
    }
}
