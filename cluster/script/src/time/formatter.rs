//! Formats and parses dates and times for `DateTimeFormatter` and `SimpleDateFormat`.

use jiff::tz::Offset;
use pawl_date::{
    Locale, Pattern, PredefinedFormat, SimpleDateFormat, SimpleParseOptions, TemporalParts,
};

use super::temporal::timestamp;
use super::{Temporal, Zone, exception_class};
use crate::data::{Text, ValueKind};
use crate::error::{DATE_TIME_PARSE, Fault, ILLEGAL_ARGUMENT, InterpResult, LIMIT_REACHED};

/// A `DateTimeFormatter` or a `SimpleDateFormat`.
#[derive(Clone)]
pub struct Formatter<'a> {
    pub spec: FormatSpec<'a>,
    /// The zone in which instants are printed, and which applies to a parsed text without an
    /// offset.
    pub zone: Option<Zone>,
    pub locale: Locale,
    /// Whether a `SimpleDateFormat` accepts fields that are out of range.
    pub is_lenient: bool,
}

/// The format of a formatter. A pattern is recompiled on each use, so a formatter holds no memory
/// beyond the pattern's text.
#[derive(Clone)]
pub enum FormatSpec<'a> {
    Predefined(PredefinedFormat),
    Pattern(Text<'a>),
    /// A pattern of `SimpleDateFormat`.
    Simple(Text<'a>),
}

impl<'a> Formatter<'a> {
    pub fn new(spec: FormatSpec<'a>) -> InterpResult<Self> {
        let locale = Locale::English;
        let checked = match &spec {
            FormatSpec::Predefined(_) => Ok(()),
            FormatSpec::Pattern(pattern) => Pattern::new(pattern, locale).map(drop),
            FormatSpec::Simple(pattern) => SimpleDateFormat::new(pattern, locale).map(drop),
        };
        checked.map_err(|error| {
            Fault::new(exception_class(&error, ILLEGAL_ARGUMENT), error.to_string())
        })?;
        Ok(Formatter { spec, zone: None, locale, is_lenient: true })
    }

    /// Returns the length of the pattern, which each use has to compile.
    pub fn pattern_bytes(&self) -> usize {
        match &self.spec {
            FormatSpec::Predefined(_) => 0,
            FormatSpec::Pattern(pattern) | FormatSpec::Simple(pattern) => pattern.len(),
        }
    }

    pub fn format(&self, temporal: &Temporal) -> InterpResult<String> {
        Ok(match &self.spec {
            FormatSpec::Predefined(PredefinedFormat::IsoInstant) => {
                Temporal::of_instant(ValueKind::Instant, temporal.instant()?, &Zone::UTC)?
                    .to_string()
            }
            FormatSpec::Predefined(predefined) => predefined.print(&self.parts_of(temporal))?,
            FormatSpec::Pattern(pattern) => {
                Pattern::new(pattern, self.locale)?.print(&self.parts_of(temporal))?
            }
            FormatSpec::Simple(pattern) => {
                let instant = Offset::UTC.to_datetime(temporal.instant()?).into();
                let zone = self.zone.clone().unwrap_or(Zone::NAMED_UTC);
                SimpleDateFormat::new(pattern, self.locale)?.print(instant, &zone)?
            }
        })
    }

    /// Returns the parts that the Java class of `temporal` has, in this formatter's zone.
    fn parts_of(&self, temporal: &Temporal) -> TemporalParts {
        if temporal.is_local() {
            let local = pawl_date::DateTime::from(temporal.zoned.datetime());
            let time = (temporal.kind == ValueKind::LocalDateTime).then(|| local.nano_of_day());
            return TemporalParts {
                date: Some(local.date()),
                time,
                offset: None,
                zone: self.zone.clone(),
            };
        }
        let instant = Offset::UTC.to_datetime(temporal.zoned.timestamp()).into();
        match (&self.zone, temporal.kind) {
            (Some(zone), _) => TemporalParts::of_instant(instant, zone),
            (None, ValueKind::OffsetDateTime) => {
                TemporalParts { zone: None, ..TemporalParts::of_instant(instant, &temporal.zone()) }
            }
            (None, _) => TemporalParts::of_instant(instant, &temporal.zone()),
        }
    }

    /// Parses `text` as `target_kind`, or if that is `None`, as the most complete kind that the
    /// text allows.
    ///
    /// A `SimpleDateFormat` always returns a `Date`, and adopts any zone that the text names.
    pub fn parse(
        &mut self,
        text: &str,
        target_kind: Option<ValueKind>,
        now_ms: i64,
    ) -> InterpResult<Temporal> {
        let fault = |class, cause: &dyn std::fmt::Display| {
            Fault::new(class, format!("cannot read [{text}] as a date: {cause}"))
        };
        let rejected = |error| fault(exception_class(&error, DATE_TIME_PARSE), &error);
        let (mut parsed, target_kind) = match &self.spec {
            FormatSpec::Predefined(predefined) => {
                (predefined.parse(text).map_err(rejected)?, target_kind)
            }
            FormatSpec::Pattern(pattern) => {
                (Pattern::new(pattern, self.locale)?.parse(text).map_err(rejected)?, target_kind)
            }
            FormatSpec::Simple(pattern) => {
                let zone = self.zone.clone().unwrap_or(Zone::NAMED_UTC);
                let mut options = SimpleParseOptions { zone, is_lenient: self.is_lenient, now_ms };
                let instant =
                    SimpleDateFormat::new(pattern, self.locale)?.parse(text, &mut options);
                self.zone = Some(options.zone);
                (
                    TemporalParts::of_instant(instant.map_err(rejected)?, &Zone::UTC),
                    Some(ValueKind::Date),
                )
            }
        };

        parsed.zone = parsed.zone.or(self.zone.clone());
        let kind = target_kind.unwrap_or(match (parsed.time, parsed.instant()) {
            (None, _) => ValueKind::LocalDate,
            (_, None) => ValueKind::LocalDateTime,
            _ => ValueKind::ZonedDateTime,
        });

        if let Some(part) = missing_part(&parsed, kind) {
            // Without a target kind, Java's `DateTimeFormatter.parse` would succeed with a partial
            // result, so the error must not be catchable.
            let class = if target_kind.is_some() { DATE_TIME_PARSE } else { LIMIT_REACHED };
            return Err(fault(class, &format_args!("it has no {part}")));
        }

        // Java supports a wider range of years, so a script must not catch this as a parse error.
        to_temporal(&parsed, kind).map_err(|cause| fault(LIMIT_REACHED, &cause.message()))
    }
}

fn missing_part(parsed: &TemporalParts, kind: ValueKind) -> Option<&'static str> {
    match kind {
        _ if parsed.date.is_none() => Some("complete date"),
        ValueKind::LocalDate => None,
        _ if parsed.time.is_none() => Some("complete time of day"),
        ValueKind::LocalDateTime => None,
        ValueKind::OffsetDateTime if parsed.offset.is_none() => {
            (!parsed.zone.as_ref().is_some_and(Zone::is_offset)).then_some("offset")
        }
        _ => parsed.instant().is_none().then_some("offset or zone"),
    }
}

/// Converts parsed parts to `kind`. The caller must have checked them with `missing_part`.
fn to_temporal(parsed: &TemporalParts, kind: ValueKind) -> InterpResult<Temporal> {
    match (kind, parsed.instant(), parsed.date) {
        (ValueKind::LocalDate | ValueKind::LocalDateTime, _, Some(date)) => {
            Temporal::of_local(kind, date.at_time(parsed.time.unwrap_or(0)).try_into()?, &Zone::UTC)
        }
        (_, Some(instant), _) => {
            let zone = match (&parsed.zone, parsed.offset) {
                (Some(zone), offset) if kind != ValueKind::OffsetDateTime || offset.is_none() => {
                    zone.clone()
                }
                (_, offset) => Zone::of_seconds(offset.unwrap_or(0))?,
            };
            Temporal::of_instant(kind, timestamp(instant)?, &zone)
        }
        _ => unreachable!("the parts have been checked"),
    }
}
