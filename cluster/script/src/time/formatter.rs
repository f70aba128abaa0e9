//! Moments to text and back.

use jiff::civil::{Date, Time};
use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::fmt::temporal::{Pieces, TimeZoneAnnotationKind};
use jiff::tz::Offset;

use super::moment::Precision;
use super::pattern::to_strftime;
use super::{Moment, Zone};
use crate::data::{Kind, Text};
use crate::error::{DATE_TIME_PARSE, Fault, Outcome};

/// A `DateTimeFormatter` or a `SimpleDateFormat`.
#[derive(Clone)]
pub struct Formatter<'a> {
    pub style: Style<'a>,
    /// Where moments are shown, and where a text without an offset is taken to be.
    pub zone: Option<Zone>,
}

/// The layout of a text.
#[derive(Clone)]
pub enum Style<'a> {
    /// ISO 8601, with the parts that this kind has.
    Iso(Kind),
    Pattern(Text<'a>),
    /// A pattern of `SimpleDateFormat`, which reads a `Date` and takes a missing time as midnight.
    Simple(Text<'a>),
}

/// What a text said.
struct Parts {
    date: Date,
    time: Option<Time>,
    offset: Option<Offset>,
    region: Option<Zone>,
}

impl<'a> Formatter<'a> {
    pub fn new(style: Style<'a>) -> Outcome<Self> {
        if let Style::Pattern(pattern) | Style::Simple(pattern) = &style {
            to_strftime(pattern, false)?;
        }
        let zone = matches!(style, Style::Simple(_)).then_some(Zone::UTC);
        Ok(Formatter { style, zone })
    }

    /// How many bytes of pattern each use has to read.
    pub fn pattern_bytes(&self) -> usize {
        match &self.style {
            Style::Iso(_) => 0,
            Style::Pattern(pattern) | Style::Simple(pattern) => pattern.len(),
        }
    }

    pub fn format(&self, moment: &Moment) -> Outcome<String> {
        let moment = match &self.zone {
            Some(zone) if !moment.is_local() => {
                &Moment::of_instant(Kind::ZonedDateTime, moment.instant()?, zone)?
            }
            _ => moment,
        };
        let clock = moment.clock(Precision::Shortest);
        Ok(match &self.style {
            Style::Iso(Kind::Instant) => {
                Moment::of_instant(Kind::Instant, moment.instant()?, &Zone::UTC)?.to_string()
            }
            Style::Iso(Kind::LocalDate) => moment.at.date().to_string(),
            Style::Iso(kind) if *kind == Kind::LocalDateTime || moment.is_local() => clock,
            Style::Iso(Kind::OffsetDateTime) => clock + &moment.offset(),
            Style::Iso(_) => clock + &moment.offset() + &moment.region(),
            Style::Pattern(pattern) | Style::Simple(pattern) => {
                strtime::format(to_strftime(pattern, moment.at.offset().is_zero())?, &moment.at)?
            }
        })
    }

    /// Reads a moment of the `wanted` kind, or else of the fullest kind that the text allows.
    pub fn parse(&self, text: &str, wanted: Option<Kind>) -> Outcome<Moment> {
        let read = || {
            let mut parts = self.parts(text)?;
            parts.region = parts.region.or(self.zone.clone().filter(|_| parts.offset.is_none()));
            let kind = match self.style {
                Style::Simple(_) => {
                    parts.time.get_or_insert_default();
                    Kind::Date
                }
                _ => wanted.unwrap_or(parts.fullest()),
            };
            parts.into_moment(kind)
        };
        read().map_err(|fault: Fault| {
            Fault::new(
                DATE_TIME_PARSE,
                format!("cannot read [{text}] as a date: {}", fault.message()),
            )
        })
    }

    fn parts(&self, text: &str) -> Outcome<Parts> {
        match &self.style {
            Style::Iso(kind) => Parts::of_iso(text, *kind),
            Style::Pattern(pattern) | Style::Simple(pattern) => Parts::of_pattern(text, pattern),
        }
    }
}

impl Parts {
    fn of_iso(text: &str, kind: Kind) -> Outcome<Parts> {
        let pieces = Pieces::parse(text)?;
        let region = pieces.time_zone_annotation().map(|annotation| match annotation.kind() {
            TimeZoneAnnotationKind::Named(name) => Zone::named(name.as_str()),
            _ => Err(Fault::illegal("only a region may stand in brackets")),
        });
        let (time, offset) = (pieces.time(), pieces.to_numeric_offset());
        match kind {
            Kind::LocalDate if time.is_some() => Err(Fault::illegal("it has a time of day")),
            Kind::LocalDateTime if offset.is_some() => Err(Fault::illegal("it has an offset")),
            _ => Ok(Parts { date: pieces.date(), time, offset, region: region.transpose()? }),
        }
    }

    fn of_pattern(text: &str, pattern: &str) -> Outcome<Parts> {
        let (numeric, lettered) = (to_strftime(pattern, false)?, to_strftime(pattern, true)?);
        let (parsed, offset) = match BrokenDownTime::parse(&lettered, text) {
            Ok(parsed) if lettered != numeric => (parsed, Some(Offset::UTC)),
            _ => BrokenDownTime::parse(&numeric, text).map(|parsed| (parsed, None))?,
        };
        Ok(Parts {
            date: parsed.to_date()?,
            time: parsed.hour().map(|_| parsed.to_time()).transpose()?,
            offset: offset.or(parsed.offset()),
            region: parsed.iana_time_zone().map(Zone::named).transpose()?,
        })
    }

    fn fullest(&self) -> Kind {
        match self.time {
            None => Kind::LocalDate,
            Some(_) if self.offset.is_none() && self.region.is_none() => Kind::LocalDateTime,
            Some(_) => Kind::ZonedDateTime,
        }
    }

    fn into_moment(self, kind: Kind) -> Outcome<Moment> {
        let clock = self.date.to_datetime(self.time.unwrap_or_default());
        match (kind, self.offset, self.region) {
            (Kind::LocalDate, ..) => Moment::of_clock(kind, clock, &Zone::UTC),
            _ if self.time.is_none() => Err(Fault::illegal("it has no time of day")),
            (Kind::LocalDateTime, ..) => Moment::of_clock(kind, clock, &Zone::UTC),
            (_, Some(offset), region) => Moment::of_instant(
                kind,
                offset.to_timestamp(clock)?,
                &region.unwrap_or(Zone::fixed(offset)),
            ),
            (_, None, Some(region)) => Moment::of_clock(kind, clock, &region),
            (_, None, None) => Err(Fault::illegal("it has no offset or zone")),
        }
    }
}
