//! Rounds an instant down to the start of its `date_histogram` bucket.
//!
//! Buckets are aligned in local time. Where the clocks change, the rules are Elasticsearch's:
//!
//! | unit | a local time that occurs twice | a local time that is skipped |
//! | --- | --- | --- |
//! | a day or longer | starts one bucket, the first time | its bucket starts when the gap ends |
//! | an hour or shorter | starts two buckets | starts no bucket |
//! | a fixed interval | starts two buckets | its bucket starts when the gap ends |

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

pub(super) const DAY_MS: i64 = 86_400_000;
/// Instants, intervals and offsets are limited to this, so that no sum of them overflows. It is
/// about 36 million years.
pub(super) const MAX_MILLIS: i64 = 1 << 60;
/// The Gregorian calendar repeats every 400 years.
const CYCLE_MS: i64 = 146_097 * DAY_MS;
/// The epoch was on a Thursday.
const FIRST_MONDAY_MS: i64 = 4 * DAY_MS;
const EPOCH: Date = Date::constant(1970, 1, 1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Unit {
    /// A second, a minute or an hour, in milliseconds.
    Clock(i64),
    Day,
    Week,
    /// 1, 3 or 12 months.
    Months(i8),
    /// Any number of milliseconds.
    Fixed(i64),
}

#[derive(Debug)]
pub(super) struct DateRounding {
    pub unit: Unit,
    pub zone: TimeZone,
    /// Shifts every bucket by this many milliseconds.
    pub offset: i64,
}

/// The bucket of an instant.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Span {
    pub key: i64,
    /// Every later instant before this one has the same key. The bucket may continue beyond it, if
    /// the clocks change there.
    pub end: i64,
}

impl Unit {
    /// The length of the shortest bucket, unless the clocks change.
    pub fn min_millis(self) -> i64 {
        match self {
            Self::Clock(millis) | Self::Fixed(millis) => millis,
            Self::Day => DAY_MS,
            Self::Week => 7 * DAY_MS,
            Self::Months(months) => i64::from(months) * 28 * DAY_MS,
        }
    }

    /// Returns the local times at which the bucket of a local time starts and ends.
    fn around(self, local: i64) -> (i64, i64) {
        let Self::Months(months) = self else {
            let origin = if self == Self::Week { FIRST_MONDAY_MS } else { 0 };
            let start = local - (local - origin).rem_euclid(self.min_millis());
            return (start, start + self.min_millis());
        };
        let in_cycle = local.rem_euclid(CYCLE_MS);
        let date = EPOCH + jiff::Span::new().days(in_cycle / DAY_MS);
        let first = jiff::civil::date(date.year(), (date.month() - 1) / months * months + 1, 1);
        let millis = |date: Date| local - in_cycle + date.duration_since(EPOCH).as_millis() as i64;
        (millis(first), millis(first + jiff::Span::new().months(months)))
    }
}

impl DateRounding {
    pub fn round(&self, instant: i64) -> i64 {
        self.span(instant).key
    }

    /// Rounds as if there were no offset, which is how Elasticsearch treats bounds.
    pub fn round_unshifted(&self, instant: i64) -> i64 {
        self.start_of(instant.clamp(-MAX_MILLIS, MAX_MILLIS))
    }

    pub fn span(&self, instant: i64) -> Span {
        let shifted = instant.clamp(-MAX_MILLIS, MAX_MILLIS) - self.offset;
        let zone_offset = self.zone_offset(shifted);
        let end = self.unit.around(shifted + zone_offset).1 - zone_offset;
        let changes = self.zone.following(timestamp(shifted));
        let next_change =
            changes.map(|it| it.timestamp().as_millisecond()).find(|it| *it > shifted);
        let end = next_change.map_or(end, |change| change.min(end)) + self.offset;
        Span {
            key: self.start_of(shifted) + self.offset,
            end: if end > MAX_MILLIS { i64::MAX } else { end },
        }
    }

    /// Returns the key of the first bucket after that of `key`, or `None` at the end of time.
    pub fn next(&self, key: i64) -> Option<i64> {
        let mut span = self.span(key);
        while span.key <= key {
            span = self.span(Some(span.end).filter(|end| *end < i64::MAX)?);
        }
        Some(span.key)
    }

    fn start_of(&self, mut instant: i64) -> i64 {
        let is_whole_days = matches!(self.unit, Unit::Day | Unit::Week | Unit::Months(_));
        loop {
            let zone_offset = self.zone_offset(instant);
            let local_start = self.unit.around(instant + zone_offset).0;
            let start = local_start - zone_offset;
            let changes = self.zone.preceding(timestamp(instant + 1000));
            let Some(change) =
                changes.map(|it| it.timestamp().as_millisecond()).find(|it| *it <= instant)
            else {
                return start;
            };
            // Whether the clocks had yet to reach the bucket's start when they changed.
            let was_ahead = local_start >= change + self.zone_offset(change - 1);
            if start >= change && (was_ahead || !is_whole_days) {
                return start;
            }
            if was_ahead && !matches!(self.unit, Unit::Clock(_)) {
                return change;
            }
            if is_whole_days {
                // The clocks may have gone back across the start, so go to where they first met it.
                instant = (change - 1).min(local_start + DAY_MS - 1 - self.zone_offset(change - 1));
            } else {
                instant = change - 1;
            }
        }
    }

    fn zone_offset(&self, instant: i64) -> i64 {
        i64::from(self.zone.to_offset(timestamp(instant)).seconds()) * 1000
    }
}

/// Rounds down to a second, at which all changes of the clocks happen. Beyond the years that jiff
/// supports, a zone keeps its last offset.
fn timestamp(millis: i64) -> Timestamp {
    let end = if millis < 0 { Timestamp::MIN } else { Timestamp::MAX };
    Timestamp::from_second(millis.div_euclid(1000)).unwrap_or(end)
}
