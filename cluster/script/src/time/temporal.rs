//! The representation of all Java date and time classes, with their arithmetic and text forms.

use std::fmt;

use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use jiff::{Span, Timestamp, Zoned};

use super::Zone;
use crate::data::ValueKind;
use crate::error::{DATE_TIME, Fault, InterpResult};

/// A value of one of the kinds in `ValueKind::TEMPORALS`. A kind without a zone is stored in UTC.
#[derive(Clone)]
pub struct Temporal {
    pub kind: ValueKind,
    pub zoned: Zoned,
    zone: Zone,
}

/// How much of the time of day is printed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Precision {
    /// Seconds unless they are zero, and a fraction in groups of three digits.
    Minutes,
    /// Seconds, and a fraction in groups of three digits.
    Seconds,
    /// At least three digits of a fraction.
    Milliseconds,
}

impl Temporal {
    /// Creates a value of `kind` from `instant` in `zone`, keeping only the parts that `kind` has.
    pub fn of_instant(kind: ValueKind, instant: Timestamp, zone: &Zone) -> InterpResult<Temporal> {
        let zoned = instant.to_zoned(zone.rules().clone());
        let zone = match kind {
            ValueKind::LocalDate | ValueKind::LocalDateTime => {
                return Temporal::of_local(kind, zoned.datetime(), zone);
            }
            ValueKind::ZonedDateTime => return Ok(Temporal { kind, zoned, zone: zone.clone() }),
            ValueKind::OffsetDateTime => Zone::fixed(zoned.offset()),
            _ => Zone::UTC,
        };
        Ok(Temporal { kind, zoned: instant.to_zoned(zone.rules().clone()), zone })
    }

    /// Creates a value of `kind` from a local date and time in `zone`.
    pub fn of_local(kind: ValueKind, local: DateTime, zone: &Zone) -> InterpResult<Temporal> {
        let local = match kind {
            ValueKind::LocalDate => local.start_of_day(),
            ValueKind::LocalDateTime => local,
            _ => return Temporal::of_instant(kind, zone.rules().to_timestamp(local)?, zone),
        };
        Ok(Temporal { kind, zoned: local.to_zoned(TimeZone::UTC)?, zone: Zone::UTC })
    }

    pub fn zone(&self) -> Zone {
        self.zone.clone()
    }

    /// Returns the instant. Fails for a local date or time, whose instant would depend on a zone.
    pub fn instant(&self) -> InterpResult<Timestamp> {
        if self.is_local() {
            return Err(Fault::new(DATE_TIME, format!("a [{}] has no zone", self.kind)));
        }
        Ok(self.zoned.timestamp())
    }

    pub fn is_local(&self) -> bool {
        matches!(self.kind, ValueKind::LocalDate | ValueKind::LocalDateTime)
    }

    /// Returns a value of the same kind and zone, at another time.
    fn with_zoned(&self, zoned: Zoned) -> InterpResult<Temporal> {
        if self.kind == ValueKind::LocalDate && zoned.time() != self.zoned.time() {
            return Err(Fault::new(DATE_TIME, "a [LocalDate] has no time of day"));
        }
        Ok(Temporal { kind: self.kind, zoned, zone: self.zone() })
    }

    /// Returns a value of the same kind and zone, at another local time. If that time occurs twice,
    /// the current offset is kept.
    pub fn with_local(&self, local: DateTime) -> InterpResult<Temporal> {
        let instant =
            self.zone.to_instant(local.into(), Some(self.zoned.offset().seconds().into()));
        self.with_zoned(timestamp(instant)?.to_zoned(self.zoned.time_zone().clone()))
    }

    /// Adds a span. As in Java, days and longer units move the local time, and shorter units move
    /// the instant.
    pub fn plus(&self, span: Span) -> InterpResult<Temporal> {
        let days =
            span.hours(0).minutes(0).seconds(0).milliseconds(0).microseconds(0).nanoseconds(0);
        let rest = span.years(0).months(0).weeks(0).days(0);
        let moved = self.with_local(self.zoned.datetime().checked_add(days)?)?;
        self.with_zoned(moved.zoned.checked_add(rest)?)
    }

    /// Formats the value as Elasticsearch stores it in a document.
    pub fn to_document_text(&self) -> String {
        match self.kind {
            ValueKind::LocalDate => self.date_text(),
            _ => self.date_time_text(Precision::Milliseconds) + &self.offset_text(),
        }
    }

    fn date_text(&self) -> String {
        let sign = if self.zoned.year() < 0 { "-" } else { "" };
        let year = self.zoned.year().abs();
        format!("{sign}{year:04}-{:02}-{:02}", self.zoned.month(), self.zoned.day())
    }

    /// The date and the time of day.
    fn date_time_text(&self, precision: Precision) -> String {
        let zoned = &self.zoned;
        let fraction = format!("{:09}", self.zoned.subsec_nanosecond());
        let needed = fraction.trim_end_matches('0').len();
        let digits = match precision {
            Precision::Minutes | Precision::Seconds => needed.next_multiple_of(3),
            Precision::Milliseconds => needed.max(3),
        };
        let minutes = format!("{}T{:02}:{:02}", self.date_text(), zoned.hour(), zoned.minute());
        match digits {
            0 if precision == Precision::Minutes && zoned.second() == 0 => minutes,
            0 => format!("{minutes}:{:02}", zoned.second()),
            _ => format!("{minutes}:{:02}.{}", zoned.second(), &fraction[..digits]),
        }
    }

    fn offset_text(&self) -> String {
        Zone::fixed(self.zoned.offset()).to_string()
    }

    fn region_text(&self) -> String {
        if self.zone.is_offset() { String::new() } else { format!("[{}]", self.zone) }
    }
}

pub(super) fn timestamp(instant: pawl_date::DateTime) -> InterpResult<Timestamp> {
    Ok(Offset::UTC.to_timestamp(instant.try_into()?)?)
}

/// Java's `toString`.
impl fmt::Display for Temporal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            ValueKind::Date => self.zoned.strftime("%a %b %d %H:%M:%S UTC %Y").fmt(f),
            ValueKind::Instant => write!(f, "{}Z", self.date_time_text(Precision::Seconds)),
            ValueKind::LocalDate => f.write_str(&self.date_text()),
            ValueKind::LocalDateTime => f.write_str(&self.date_time_text(Precision::Minutes)),
            _ => write!(
                f,
                "{}{}{}",
                self.date_time_text(Precision::Minutes),
                self.offset_text(),
                self.region_text()
            ),
        }
    }
}
