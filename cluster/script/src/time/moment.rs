//! A point in time, and how it is printed.

use std::fmt;

use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use jiff::{Span, Timestamp, Zoned};

use super::Zone;
use crate::data::Kind;
use crate::error::{DATE_TIME, Fault, Outcome};

/// A value of one of `Kind::MOMENTS`. One without a zone is held as if it were in UTC.
#[derive(Clone)]
pub struct Moment {
    pub kind: Kind,
    pub at: Zoned,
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

impl Moment {
    /// What `instant` is in `zone`, as far as `kind` goes.
    pub fn of_instant(kind: Kind, instant: Timestamp, zone: &Zone) -> Outcome<Moment> {
        let at = instant.to_zoned(zone.rules().clone());
        let zone = match kind {
            Kind::LocalDate | Kind::LocalDateTime => {
                return Moment::of_clock(kind, at.datetime(), zone);
            }
            Kind::ZonedDateTime => return Ok(Moment { kind, at, zone: zone.clone() }),
            Kind::OffsetDateTime => Zone::fixed(at.offset()),
            _ => Zone::UTC,
        };
        Ok(Moment { kind, at: instant.to_zoned(zone.rules().clone()), zone })
    }

    /// The moment at which clocks in `zone` show `clock`.
    pub fn of_clock(kind: Kind, clock: DateTime, zone: &Zone) -> Outcome<Moment> {
        let clock = match kind {
            Kind::LocalDate => clock.start_of_day(),
            Kind::LocalDateTime => clock,
            _ => return Moment::of_instant(kind, zone.rules().to_timestamp(clock)?, zone),
        };
        Ok(Moment { kind, at: clock.to_zoned(TimeZone::UTC)?, zone: Zone::UTC })
    }

    pub fn zone(&self) -> Zone {
        self.zone.clone()
    }

    /// Fails for a local date or time, which is a different instant in each zone.
    pub fn instant(&self) -> Outcome<Timestamp> {
        if self.is_local() {
            return Err(Fault::new(DATE_TIME, format!("a [{}] has no zone", self.kind)));
        }
        Ok(self.at.timestamp())
    }

    pub fn is_local(&self) -> bool {
        matches!(self.kind, Kind::LocalDate | Kind::LocalDateTime)
    }

    /// The same kind of moment in the same zone, at another time.
    fn moved(&self, at: Zoned) -> Outcome<Moment> {
        if self.kind == Kind::LocalDate && at.time() != self.at.time() {
            return Err(Fault::new(DATE_TIME, "a [LocalDate] has no time of day"));
        }
        Ok(Moment { kind: self.kind, at, zone: self.zone() })
    }

    /// The same kind of moment in the same zone, at another local time. It keeps its offset if that
    /// time occurs twice.
    pub fn with_clock(&self, clock: DateTime) -> Outcome<Moment> {
        let instant = self.zone.to_instant(clock.into(), Some(self.at.offset().seconds().into()));
        self.moved(timestamp(instant)?.to_zoned(self.at.time_zone().clone()))
    }

    /// Days and longer units move the local time, and shorter ones the instant.
    pub fn plus(&self, span: Span) -> Outcome<Moment> {
        let days =
            span.hours(0).minutes(0).seconds(0).milliseconds(0).microseconds(0).nanoseconds(0);
        let rest = span.years(0).months(0).weeks(0).days(0);
        let moved = self.with_clock(self.at.datetime().checked_add(days)?)?;
        self.moved(moved.at.checked_add(rest)?)
    }

    /// As Elasticsearch writes it into a document.
    pub fn to_stored(&self) -> String {
        match self.kind {
            Kind::LocalDate => self.date(),
            _ => self.clock(Precision::Milliseconds) + &self.offset(),
        }
    }

    fn date(&self) -> String {
        let (sign, year) = (if self.at.year() < 0 { "-" } else { "" }, self.at.year().abs());
        format!("{sign}{year:04}-{:02}-{:02}", self.at.month(), self.at.day())
    }

    /// The date and the time of day.
    fn clock(&self, precision: Precision) -> String {
        let (at, fraction) = (&self.at, format!("{:09}", self.at.subsec_nanosecond()));
        let needed = fraction.trim_end_matches('0').len();
        let digits = match precision {
            Precision::Minutes | Precision::Seconds => needed.next_multiple_of(3),
            Precision::Milliseconds => needed.max(3),
        };
        let minutes = format!("{}T{:02}:{:02}", self.date(), at.hour(), at.minute());
        match digits {
            0 if precision == Precision::Minutes && at.second() == 0 => minutes,
            0 => format!("{minutes}:{:02}", at.second()),
            _ => format!("{minutes}:{:02}.{}", at.second(), &fraction[..digits]),
        }
    }

    fn offset(&self) -> String {
        Zone::fixed(self.at.offset()).to_string()
    }

    fn region(&self) -> String {
        if self.zone.is_offset() { String::new() } else { format!("[{}]", self.zone) }
    }
}

pub(super) fn timestamp(instant: pawl_date::DateTime) -> Outcome<Timestamp> {
    Ok(Offset::UTC.to_timestamp(instant.try_into()?)?)
}

/// Java's `toString`.
impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Date => self.at.strftime("%a %b %d %H:%M:%S UTC %Y").fmt(f),
            Kind::Instant => write!(f, "{}Z", self.clock(Precision::Seconds)),
            Kind::LocalDate => f.write_str(&self.date()),
            Kind::LocalDateTime => f.write_str(&self.clock(Precision::Minutes)),
            _ => write!(f, "{}{}{}", self.clock(Precision::Minutes), self.offset(), self.region()),
        }
    }
}
