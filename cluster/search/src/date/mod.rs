//! Dates as text, in the formats of Elasticsearch, and as milliseconds since the Unix epoch.

mod math;
mod pattern;

use jiff::Timestamp;
use jiff::tz::TimeZone;

pub(crate) use math::zone;

use self::pattern::Pattern;
use crate::limits::DATE_BYTES;
use crate::{Error, Result};

/// What a date field takes unless it has a `format`.
pub(crate) const DEFAULT: &str = "strict_date_optional_time||epoch_millis";
/// The other format in which a new field is recognised as a date.
pub(crate) const SLASHED: &str = "yyyy/MM/dd HH:mm:ss||yyyy/MM/dd||epoch_millis";

/// The built-in formats. `f` is a fraction of any length.
const NAMED: &[(&str, &str)] = &[
    ("date_optional_time", "yyyy[-MM[-dd]]['T'[HH[:mm[:ss[.f][,f]]]][XXX]]"),
    ("dateOptionalTime", "yyyy[-MM[-dd]]['T'[HH[:mm[:ss[.f][,f]]]][XXX]]"),
    ("date_optional_time_nanos", "yyyy[-MM[-dd]]['T'[HH[:mm[:ss[.f][,f]]]][XXX]]"),
    ("iso8601", "yyyy[-MM[-dd]]['T'[HH[:mm[:ss[.f][,f]]]][XXX]]"),
    ("date", "yyyy-MM-dd"),
    ("date_time", "yyyy-MM-dd'T'HH:mm:ss[.f]XXX"),
    ("date_time_no_millis", "yyyy-MM-dd'T'HH:mm:ssXXX"),
    ("date_hour", "yyyy-MM-dd'T'HH"),
    ("date_hour_minute", "yyyy-MM-dd'T'HH:mm"),
    ("date_hour_minute_second", "yyyy-MM-dd'T'HH:mm:ss"),
    ("date_hour_minute_second_fraction", "yyyy-MM-dd'T'HH:mm:ss.f"),
    ("date_hour_minute_second_millis", "yyyy-MM-dd'T'HH:mm:ss.f"),
    ("basic_date", "yyyyMMdd"),
    ("basic_date_time", "yyyyMMdd'T'HHmmss.fXX"),
    ("basic_date_time_no_millis", "yyyyMMdd'T'HHmmssXX"),
    ("year", "yyyy"),
    ("year_month", "yyyy-MM"),
    ("year_month_day", "yyyy-MM-dd"),
    ("hour", "HH"),
    ("hour_minute", "HH:mm"),
    ("hour_minute_second", "HH:mm:ss"),
    ("hour_minute_second_fraction", "HH:mm:ss.f"),
    ("hour_minute_second_millis", "HH:mm:ss.f"),
];

/// Which end of the time that a date stands for is meant, as of the day in `2024-05-22`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    First,
    Last,
}

/// Ways to write a date. Any of them is read, and the first is written.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Format {
    given: String,
    ways: Vec<Way>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Way {
    Epoch { unit_ms: i64 },
    Pattern(Pattern),
}

impl Default for Format {
    fn default() -> Self {
        Self::new(DEFAULT).expect("the default is supported")
    }
}

impl Format {
    pub fn new(given: &str) -> Result<Self> {
        if given.len() > DATE_BYTES {
            return Err(Error::illegal(format!("a date format may have {DATE_BYTES} bytes")));
        }
        let way = |name: &str| {
            let bare = name.strip_prefix("strict_").unwrap_or(name);
            let pattern = match (name, NAMED.iter().find(|(known, _)| *known == bare)) {
                ("epoch_millis", _) => return Ok(Way::Epoch { unit_ms: 1 }),
                ("epoch_second", _) => return Ok(Way::Epoch { unit_ms: 1000 }),
                (_, Some((_, pattern))) => Pattern::new(pattern, name != bare),
                (_, None) => Pattern::new(name, true),
            };
            let unsupported = || Error::unsupported(format!("the date format [{name}]"));
            pattern.map(Way::Pattern).ok_or_else(unsupported)
        };
        Ok(Self { given: given.into(), ways: given.split("||").map(way).collect::<Result<_>>()? })
    }

    /// `zone` is that of a date which names none.
    pub fn read(&self, text: &str, end: End, zone: &TimeZone) -> Result<i64> {
        let read = self.ways.iter().find_map(|way| match way {
            Way::Epoch { unit_ms } => epoch(text, *unit_ms, end),
            Way::Pattern(pattern) => pattern.read(text, end, zone),
        });
        read.ok_or_else(|| {
            let reason =
                format!("failed to parse date field [{text}] with format [{}]", self.given);
            Error::invalid("parse_exception", reason)
        })
    }

    /// In UTC. A time beyond the years that a pattern can hold stays a number.
    pub fn write(&self, millis: i64) -> String {
        match (&self.ways[0], Timestamp::from_millisecond(millis)) {
            (Way::Pattern(pattern), Ok(time)) => pattern.write(TimeZone::UTC.to_datetime(time)),
            (Way::Epoch { unit_ms: 1000 }, _) => (millis as f64 / 1000.0).to_string(),
            _ => millis.to_string(),
        }
    }
}

fn epoch(text: &str, unit_ms: i64, end: End) -> Option<i64> {
    if let Ok(count) = text.parse::<i64>() {
        return count.checked_mul(unit_ms)?.checked_add(if end == End::Last {
            unit_ms - 1
        } else {
            0
        });
    }
    // Microseconds are as fine as a real holds today's times, and keep 1.001 s from becoming 1,000 ms.
    let micros = (text.parse::<f64>().ok()? * unit_ms as f64 * 1000.0).round();
    (micros.abs() < i64::MAX as f64).then(|| (micros as i64).div_euclid(1000))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(format: &str, text: &str, end: End) -> Option<String> {
        let millis = Format::new(format).unwrap().read(text, end, &TimeZone::UTC).ok()?;
        Some(Format::default().write(millis))
    }

    #[test]
    fn dates_are_read_in_named_formats_and_patterns() {
        for (format, text, expected) in [
            (DEFAULT, "2024", "2024-01-01T00:00:00.000Z"),
            (DEFAULT, "2024-05-22T17:26:03.123456+02:00", "2024-05-22T15:26:03.123Z"),
            (DEFAULT, "-1", "1969-12-31T23:59:59.999Z"),
            ("epoch_second", "1716398763.001", "2024-05-22T17:26:03.001Z"),
            ("date", "2024-5-2", "2024-05-02T00:00:00.000Z"),
            ("basic_date", "20240522", "2024-05-22T00:00:00.000Z"),
            ("EEE, d MMM yy h:mm a Z", "Wed, 22 May 24 12:05 AM -0130", "2024-05-22T01:35:00.000Z"),
        ] {
            assert_eq!(read(format, text, End::First).as_deref(), Some(expected), "{text}");
        }
    }

    #[test]
    fn a_day_ends_at_its_last_millisecond() {
        assert_eq!(read(DEFAULT, "2024-05-22", End::Last).unwrap(), "2024-05-22T23:59:59.999Z");
    }

    #[test]
    fn what_is_no_date_is_refused() {
        for text in ["", "2024-5-2", "2024-02-30", "2024-05-22 17:26", "2024-05-22T25", "NaN", "é"]
        {
            assert_eq!(read(DEFAULT, text, End::First), None, "{text}");
        }
        assert!(["week_date", "yyyy[", "'open", ""].iter().all(|it| Format::new(it).is_err()));
    }
}
