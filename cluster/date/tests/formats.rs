//! Tests for what the recorded comparison does not cover: `now`, and Pawl's deliberate differences
//! from OpenSearch.

use pawl_date::{Error, Format, Result, RoundDirection, Zone};

/// 2024-03-31T12:34:56.789Z.
const NOW_MS: i64 = 1_711_888_496_789;

fn evaluate(format: &str, text: &str, rounding: RoundDirection, zone: &str) -> Result<String> {
    let millis = Format::new(format)?
        .parse_with_math(text, rounding, &Zone::from_id(zone)?, NOW_MS)?
        .to_millis()?;
    Ok(Format::new("strict_date_time")?.print(millis).unwrap())
}

#[test]
fn math_on_now_adds_and_rounds_in_the_zone() {
    for (text, rounding, zone, expected) in [
        ("now-1M+2h/h", RoundDirection::Down, "UTC", "2024-02-29T14:00:00.000Z"),
        ("now/w", RoundDirection::Down, "+01:00", "2024-03-24T23:00:00.000Z"),
        ("now/d", RoundDirection::Up, "Europe/Paris", "2024-03-31T21:59:59.999Z"),
        ("now+8000y/d", RoundDirection::Down, "Europe/Paris", "+10024-03-30T23:00:00.000Z"),
    ] {
        assert_eq!(evaluate("date", text, rounding, zone).unwrap(), expected, "{text}");
    }
    for text in ["now-", "now+1x", "now/2d", "now+99999999999y", "now+2000000000y", "nowhere"] {
        assert!(evaluate("date", text, RoundDirection::Down, "UTC").is_err(), "{text}");
    }
}

#[test]
fn no_parsed_field_is_dropped_or_adjusted() {
    for (format, text, expected) in [
        ("yyyy-MM-dd hh:mm", "2023-08-09 03:30", "2023-08-09T02:30:00.000Z"),
        ("YYYY-MM-dd", "2023-08-09", "2023-08-08T23:00:00.000Z"),
        ("yyyy HH:mm", "2023 10:15", "2023-01-01T09:15:00.000Z"),
        ("basic_date", "20230809", "2023-08-08T23:00:00.000Z"),
        ("epoch_millis", "1000", "1970-01-01T00:00:01.000Z"),
        ("strict_date_optional_time||epoch_millis", "-86400000", "1969-12-31T00:00:00.000Z"),
        ("date_optional_time||epoch_millis", "12345", "1970-01-01T00:00:12.345Z"),
        ("epoch_second", "-1.25", "1969-12-31T23:59:58.750Z"),
    ] {
        assert_eq!(
            evaluate(format, text, RoundDirection::Down, "+01:00").unwrap(),
            expected,
            "{format}"
        );
    }
    for (format, text) in [
        ("yyyy-MM-dd hh:mm", "2023-08-09 13:30"),
        ("yyyy-QQ", "2023-03"),
        ("yyyy-ww", "2023-20"),
        ("YYYY-ww", "2023-53"),
        ("strict_date", "2023-02-30"),
        ("strict_date_optional_time", "2023-08-09T10:00GMT+0200"),
    ] {
        assert!(evaluate(format, text, RoundDirection::Down, "UTC").is_err(), "{format}");
    }
}

#[test]
fn an_upper_bound_fills_in_the_time_with_any_kind_of_date_or_clock() {
    for (format, text, expected) in [
        ("week_date", "2023-W32-3", "2023-08-09T23:59:59.999Z"),
        ("yyyy-MM-dd h a", "2023-08-09 4 PM", "2023-08-09T16:59:59.999Z"),
    ] {
        assert_eq!(
            evaluate(format, text, RoundDirection::Up, "UTC").unwrap(),
            expected,
            "{format}"
        );
    }
}

#[test]
fn full_names_are_english() {
    let format = Format::new("EEEE d MMMM yyyy").unwrap();
    assert_eq!(format.print(NOW_MS).unwrap(), "Sunday 31 March 2024");
    for text in ["Friday 2 January 1970", "Fri 2 Jan 1970"] {
        assert_eq!(format.parse(text, RoundDirection::Down, &Zone::UTC), Ok(86_400_000));
    }
}

#[test]
fn errors_name_the_unsupported_feature() {
    for (format, named) in [("h B", "[B]"), ("HH vvvv", "[vvvv]"), (&"[".repeat(500), "nesting")] {
        let error = Format::new(format).unwrap_err();
        assert!(matches!(&error, Error::Unsupported(what) if what.contains(named)), "{error}");
    }
}
