//! Property tests: no pattern or text causes a panic, and printed dates parse back unchanged.

use pawl_date::{
    Format, Locale, Pattern, RoundDirection, SimpleDateFormat, SimpleParseOptions, TemporalParts,
    Zone,
};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

const PATTERN_PARTS: &str = "G y yy yyyy u Y YY Q QQQ M MM MMM MMMMM w W F d dd D g E e a H HH k K \
    h m s S SSS n A N X XXX x Z O VV z zzzz p pp [ ] ' - : é";
const TEXT_PARTS: &str = "0 1 7 12 31 53 99 366 2024 999999999 2147483647 9223372036854775807 - + : \
    . é Z GMT EST Europe/Oslo Jan Mon PM BC Q2";
const MATH_PARTS: &str = "+1d -1M +2147483647y -2147483647y +200000000y -200000000y +2147483647w \
    -2147483647h /y /M /w /d /h /s + é";

fn joined(parts: &'static str) -> impl Strategy<Value = String> {
    let parts: Vec<&str> = parts.split(' ').collect();
    prop::collection::vec(select(parts), 1..5).prop_map(|parts| parts.concat())
}

/// Generates a pattern and a text. Some pairs have matching fields, so that parsing gets further.
fn pattern_and_text() -> impl Strategy<Value = (String, String)> {
    let part = |parts: &'static str| select(parts.split(' ').collect::<Vec<_>>());
    let fields = prop::collection::vec((part(PATTERN_PARTS), part("  -"), part(TEXT_PARTS)), 1..6);
    let aligned = fields.prop_map(|fields| {
        fields
            .iter()
            .map(|(part, sign, text)| (format!("{part}/"), format!("{sign}{text}/")))
            .unzip()
    });
    prop_oneof![aligned, (joined(PATTERN_PARTS), joined(TEXT_PARTS))]
}

fn zone() -> impl Strategy<Value = Zone> {
    select(vec!["Z", "-18", "Pacific/Apia", "Europe/Dublin"])
        .prop_map(|id| Zone::from_id(id).unwrap())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 20_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_pattern_or_text_panics((pattern, text) in pattern_and_text(), zone in zone(), millis: i64) {
        if let Ok(format) = Format::new(&pattern) {
            format.print(millis);
            if let Ok(first) = format.parse(&text, RoundDirection::Down, &Zone::UTC) {
                let last = format.parse(&text, RoundDirection::Up, &Zone::UTC).unwrap();
                prop_assert!((first..first + 86_400_000).contains(&last));
            }
        }
        if let Ok(pattern) = Pattern::new(&pattern, Locale::English)
            && let Ok(parsed) = pattern.parse(&text)
        {
            drop(pattern.print(&TemporalParts { zone: Some(zone.clone()), ..parsed }));
        }
        let mut options = SimpleParseOptions { zone, is_lenient: millis % 2 == 0, now_ms: 0 };
        if let Ok(pattern) = SimpleDateFormat::new(&pattern, Locale::English)
            && let Ok(instant) = pattern.parse(&text, &mut options)
        {
            drop(pattern.print(instant, &options.zone));
        }
    }

    #[test]
    fn no_date_math_panics(math in joined(MATH_PARTS), zone in zone(), now_ms: i64) {
        let format = Format::new("epoch_millis").unwrap();
        drop(format.parse_with_math(&format!("now{math}"), RoundDirection::Up, &zone, now_ms));
    }

    #[test]
    fn every_time_is_parsed_as_it_was_printed(
        format in select(vec!["strict_date_optional_time", "week_date_time", "ordinal_date_time", "epoch_second"]),
        millis in prop_oneof![any::<i64>(), -1_i64 << 45..1 << 45],
    ) {
        let format = Format::new(format).unwrap();
        let text = format.print(millis).unwrap();
        prop_assert_eq!(format.parse(&text, RoundDirection::Down, &Zone::UTC), Ok(millis), "{}", text);
    }
}
