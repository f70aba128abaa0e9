//! Moments to text and back.

use jiff::tz::Offset;
use pawl_date::{Locale, Pattern, SimpleOptions, SimplePattern, Standard, Temporal};

use super::moment::timestamp;
use super::{Moment, Zone, class_of};
use crate::data::{Kind, Text};
use crate::error::{DATE_TIME_PARSE, Fault, ILLEGAL_ARGUMENT, LIMIT_REACHED, Outcome};

/// A `DateTimeFormatter` or a `SimpleDateFormat`.
#[derive(Clone)]
pub struct Formatter<'a> {
    pub style: Style<'a>,
    /// Where moments are shown, and where a text without an offset is taken to be.
    pub zone: Option<Zone>,
    pub locale: Locale,
    /// Whether a `SimpleDateFormat` takes fields that are out of range.
    pub is_lenient: bool,
}

/// The layout of a text. A pattern is compiled at each use, so it takes no memory of its own.
#[derive(Clone)]
pub enum Style<'a> {
    Standard(Standard),
    Pattern(Text<'a>),
    /// A pattern of `SimpleDateFormat`.
    Simple(Text<'a>),
}

impl<'a> Formatter<'a> {
    pub fn new(style: Style<'a>) -> Outcome<Self> {
        let locale = Locale::English;
        let checked = match &style {
            Style::Standard(_) => Ok(()),
            Style::Pattern(pattern) => Pattern::new(pattern, locale).map(drop),
            Style::Simple(pattern) => SimplePattern::new(pattern, locale).map(drop),
        };
        checked
            .map_err(|error| Fault::new(class_of(&error, ILLEGAL_ARGUMENT), error.to_string()))?;
        Ok(Formatter { style, zone: None, locale, is_lenient: true })
    }

    /// How many bytes of pattern each use has to read.
    pub fn pattern_bytes(&self) -> usize {
        match &self.style {
            Style::Standard(_) => 0,
            Style::Pattern(pattern) | Style::Simple(pattern) => pattern.len(),
        }
    }

    pub fn format(&self, moment: &Moment) -> Outcome<String> {
        Ok(match &self.style {
            Style::Standard(Standard::IsoInstant) => {
                Moment::of_instant(Kind::Instant, moment.instant()?, &Zone::UTC)?.to_string()
            }
            Style::Standard(standard) => standard.print(&self.temporal(moment))?,
            Style::Pattern(pattern) => {
                Pattern::new(pattern, self.locale)?.print(&self.temporal(moment))?
            }
            Style::Simple(pattern) => {
                let instant = Offset::UTC.to_datetime(moment.instant()?).into();
                let zone = self.zone.clone().unwrap_or(Zone::NAMED_UTC);
                SimplePattern::new(pattern, self.locale)?.print(instant, &zone)?
            }
        })
    }

    /// The parts that Java's class for `moment` has, in this formatter's zone.
    fn temporal(&self, moment: &Moment) -> Temporal {
        if moment.is_local() {
            let local = pawl_date::DateTime::from(moment.at.datetime());
            let time = (moment.kind == Kind::LocalDateTime).then(|| local.nano_of_day());
            return Temporal {
                date: Some(local.date()),
                time,
                offset: None,
                zone: self.zone.clone(),
            };
        }
        let instant = Offset::UTC.to_datetime(moment.at.timestamp()).into();
        match (&self.zone, moment.kind) {
            (Some(zone), _) => Temporal::of_instant(instant, zone),
            (None, Kind::OffsetDateTime) => {
                Temporal { zone: None, ..Temporal::of_instant(instant, &moment.zone()) }
            }
            (None, _) => Temporal::of_instant(instant, &moment.zone()),
        }
    }

    /// Reads a moment of the `wanted` kind, or else of the fullest kind that the text allows.
    /// A `SimpleDateFormat` reads a `Date`, and takes on a zone that the text names.
    pub fn parse(&mut self, text: &str, wanted: Option<Kind>, now_ms: i64) -> Outcome<Moment> {
        let fault = |class, cause: &dyn std::fmt::Display| {
            Fault::new(class, format!("cannot read [{text}] as a date: {cause}"))
        };
        let rejected = |error| fault(class_of(&error, DATE_TIME_PARSE), &error);
        let (mut parsed, wanted) = match &self.style {
            Style::Standard(standard) => (standard.parse(text).map_err(rejected)?, wanted),
            Style::Pattern(pattern) => {
                (Pattern::new(pattern, self.locale)?.parse(text).map_err(rejected)?, wanted)
            }
            Style::Simple(pattern) => {
                let zone = self.zone.clone().unwrap_or(Zone::NAMED_UTC);
                let mut options = SimpleOptions { zone, is_lenient: self.is_lenient, now_ms };
                let instant = SimplePattern::new(pattern, self.locale)?.parse(text, &mut options);
                self.zone = Some(options.zone);
                (Temporal::of_instant(instant.map_err(rejected)?, &Zone::UTC), Some(Kind::Date))
            }
        };
        parsed.zone = parsed.zone.or(self.zone.clone());
        let kind = wanted.unwrap_or(match (parsed.time, parsed.instant()) {
            (None, _) => Kind::LocalDate,
            (_, None) => Kind::LocalDateTime,
            _ => Kind::ZonedDateTime,
        });
        if let Some(part) = missing_part(&parsed, kind) {
            // Java's `DateTimeFormatter.parse` would return the fields that there are.
            let class = if wanted.is_some() { DATE_TIME_PARSE } else { LIMIT_REACHED };
            return Err(fault(class, &format_args!("it has no {part}")));
        }
        // Java has more years, so this must not be caught as a text that is no date.
        to_moment(&parsed, kind).map_err(|cause| fault(LIMIT_REACHED, &cause.message()))
    }
}

fn missing_part(parsed: &Temporal, kind: Kind) -> Option<&'static str> {
    match kind {
        _ if parsed.date.is_none() => Some("complete date"),
        Kind::LocalDate => None,
        _ if parsed.time.is_none() => Some("complete time of day"),
        Kind::LocalDateTime => None,
        Kind::OffsetDateTime if parsed.offset.is_none() => {
            (!parsed.zone.as_ref().is_some_and(Zone::is_offset)).then_some("offset")
        }
        _ => parsed.instant().is_none().then_some("offset or zone"),
    }
}

/// `parsed` has every part that `kind` needs.
fn to_moment(parsed: &Temporal, kind: Kind) -> Outcome<Moment> {
    match (kind, parsed.instant(), parsed.date) {
        (Kind::LocalDate | Kind::LocalDateTime, _, Some(date)) => {
            Moment::of_clock(kind, date.at(parsed.time.unwrap_or(0)).try_into()?, &Zone::UTC)
        }
        (_, Some(instant), _) => {
            let zone = match (&parsed.zone, parsed.offset) {
                (Some(zone), offset) if kind != Kind::OffsetDateTime || offset.is_none() => {
                    zone.clone()
                }
                (_, offset) => Zone::of_seconds(offset.unwrap_or(0))?,
            };
            Moment::of_instant(kind, timestamp(instant)?, &zone)
        }
        _ => unreachable!("the parts have been checked"),
    }
}
