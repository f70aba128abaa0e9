//! Tests of the parts of aggregations that need no index. The transcript `aggregations.txt` and the
//! other process tests cover whole requests.

use pawl_proto::{Bucket, Hit, PartialAggregation, Scalar, TopHit};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::Aggregations;
use crate::json::JsonOptions;
use crate::number_format::{NumberFormat, java_double};
use crate::{Mapping, SearchSettings, scalar};

#[test]
fn numbers_are_printed_as_in_java() {
    for (pattern, number, expected) in [
        ("Value is ##0.0", 50.0, "Value is 50.0"),
        ("#,##0.00", -1_234_567.891, "-1,234,567.89"),
        ("#.##", 0.5, "0.5"),
        (".##", 0.5, ".5"),
        ("#", 0.4, "0"),
        ("000", 2.5, "002"),
        ("0", 3.5, "4"),
        // The double nearest to 0.15 is just below it, so this is not a tie.
        ("0.0", 0.15, "0.1"),
        ("0.0%", 0.256, "25.6%"),
        ("'#'0;(0)", -3.0, "(3)"),
        ("0.###E0", 12_345.0, "1.234E4"),
        ("##0.0E0", 0.012_34, "12.34E-3"),
        ("00.00E00", 0.0, "00.00E00"),
        ("0.0", f64::NEG_INFINITY, "-∞"),
    ] {
        assert_eq!(NumberFormat::new(pattern).unwrap().print(number), expected, "{pattern}");
    }
    let grouped = NumberFormat::new("#,###").unwrap();
    assert_eq!(grouped.print_integer(i64::MAX.into()), "9,223,372,036,854,775,807");
    for malformed in ["0.0.0", "0#", "#.#0", "0,", "'0", "0E", "0%%"] {
        assert!(NumberFormat::new(malformed).is_err(), "{malformed}");
    }

    let printed = [0.0, -50.0, 0.001, 0.0001, 9_999_999.0, 1e7, 1.25e10].map(java_double);
    assert_eq!(printed, ["0.0", "-50.0", "0.001", "1.0E-4", "9999999.0", "1.0E7", "1.25E10"]);
}

fn any_scalar() -> impl Strategy<Value = Scalar> {
    prop_oneof![
        Just(scalar::MISSING),
        prop_oneof![Just(i64::MIN), Just(i64::MAX), -3..3_i64, any::<i64>()]
            .prop_map(|it| scalar::integer(it.into())),
        any::<u64>().prop_map(|bits| scalar::real(f64::from_bits(bits))),
        any::<Vec<u8>>().prop_map(|bytes| scalar::bytes(&bytes)),
    ]
}

fn any_partial(depth: u32) -> BoxedStrategy<PartialAggregation> {
    let subs = match depth {
        0 => Just(Vec::new()).boxed(),
        _ => prop::collection::vec(any_partial(depth - 1), 0..6).boxed(),
    };
    let scalars = || prop::collection::vec(any_scalar(), 0..3);
    let bucket = (any_scalar(), any::<u64>(), subs, scalars()).prop_map(
        |(key, count, sub_aggregations, composite_key)| Bucket {
            key,
            count,
            sub_aggregations,
            composite_key,
        },
    );
    let hit = (scalars(), any::<Option<f32>>()).prop_map(|(sort, score)| TopHit {
        hit: Hit { sort, score, ..Hit::default() },
        json: "{}".into(),
    });
    let numbers = any::<(u64, u64, i64, Option<u64>)>();
    let sketches = any::<(Vec<u64>, Option<Vec<u8>>)>();
    (numbers, sketches, prop::collection::vec(bucket, 0..3), prop::collection::vec(hit, 0..3))
        .prop_map(|((count, bits, error, now_ms), (exact_values, sketch), buckets, hits)| {
            PartialAggregation {
                count,
                sum: f64::from_bits(bits),
                other_doc_count: bits,
                error,
                now_ms,
                exact_values,
                sketch: sketch.map(Into::into),
                buckets,
                hits,
                ..PartialAggregation::default()
            }
        })
        .boxed()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn arbitrary_results_from_peers_give_json_or_an_error(
        partials in prop::collection::vec(any_partial(1), 0..3),
    ) {
        let mapping = json!({ "properties": { "n": { "type": "long" }, "d": { "type": "date" } } });
        let mapping = Mapping::new(mapping.to_string().as_bytes(), &[], SearchSettings::default());
        let metrics = json!({
            "s": { "extended_stats": { "field": "d" } },
            "c": { "cardinality": { "field": "n", "precision_threshold": 2 } },
            "h": { "top_hits": { "sort": ["n", "d"] } },
            "m": { "missing": { "field": "n" } },
            "p": { "percentiles": { "field": "n", "format": "0.0E0" } },
        });
        let order = json!([{ "s.avg": "asc" }, { "m": "desc" }, { "p.50": "asc" }]);
        let months = json!({ "field": "d", "calendar_interval": "month", "time_zone": "Europe/Oslo" });
        let parents = [
            ("terms", json!({ "field": "n", "order": order, "show_term_doc_count_error": true })),
            ("histogram", json!({ "field": "n", "interval": 1 })),
            ("date_histogram", months.clone()),
            ("date_range", json!({ "field": "d", "ranges": [{ "to": "now" }] })),
            ("composite", json!({ "sources": [{ "d": { "date_histogram": months } }] })),
        ];
        let parents = parents.map(|(name, options)| json!({ name: options, "aggs": metrics }));
        let results: Vec<_> = partials.into_iter().map(|partial| vec![partial]).collect();
        for aggregation in parents.iter().chain(metrics.as_object().unwrap().values()) {
            let body = json!({ "aggs": { "a": aggregation } });
            let parsed = Aggregations::from_options(&mut JsonOptions::new("", &body).unwrap());
            if let Ok(json) = parsed.unwrap().render(&results, &[&mapping], Some(50), true, false) {
                prop_assert!(serde_json::from_slice::<serde_json::Value>(&json).is_ok());
            }
        }
    }
}
