//! Wraps the date formats of `pawl-date` with the limits and errors of mappings and queries.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use jiff::tz::TimeZone;
use pawl_date::{DateTime, RoundDirection, Zone};

use crate::limits::MAX_DATE_BYTES;
use crate::{Error, Result};

/// The format of a date field that has no `format` option.
pub(crate) const DEFAULT_FORMAT: &str = "strict_date_optional_time||epoch_millis";
/// The format of a `date_nanos` field that has no `format` option.
pub(crate) const DEFAULT_NANOS_FORMAT: &str = "strict_date_optional_time_nanos||epoch_millis";
/// The format of a field that was inferred from a date such as `2015/09/02`.
pub(crate) const SLASHED_FORMAT: &str = "yyyy/MM/dd HH:mm:ss||yyyy/MM/dd||epoch_millis";

/// Whether an imprecise date, such as the day `2024-05-22`, means its first or its last instant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rounding {
    Down,
    Up,
}

impl From<Rounding> for RoundDirection {
    fn from(rounding: Rounding) -> Self {
        match rounding {
            Rounding::Down => Self::Down,
            Rounding::Up => Self::Up,
        }
    }
}

/// A list of alternative date formats. Parsing accepts any of them, and printing uses the first.
#[derive(Clone, Debug)]
pub(crate) struct DateFormat {
    pattern: Arc<str>,
    compiled: Arc<pawl_date::Format>,
}

impl Default for DateFormat {
    fn default() -> Self {
        Self::new(DEFAULT_FORMAT).expect("the default is supported")
    }
}

impl PartialEq for DateFormat {
    fn eq(&self, other: &Self) -> bool {
        self.pattern == other.pattern
    }
}

impl Eq for DateFormat {}

impl Hash for DateFormat {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.pattern.hash(state);
    }
}

impl DateFormat {
    pub fn new(pattern: &str) -> Result<Self> {
        if pattern.len() > MAX_DATE_BYTES {
            return Err(Error::illegal(format!(
                "a date format may have at most {MAX_DATE_BYTES} bytes"
            )));
        }
        match pawl_date::Format::new(pattern) {
            Ok(compiled) => Ok(Self { pattern: pattern.into(), compiled: compiled.into() }),
            Err(pawl_date::Error::Unsupported(what)) => Err(Error::unsupported(what)),
            Err(cause) => Err(Error::illegal(format!("Invalid format: [{pattern}]: {cause}"))),
        }
    }

    /// Parses a date into epoch milliseconds. `zone` applies if the text has no time zone.
    pub fn parse(&self, text: &str, rounding: Rounding, zone: &TimeZone) -> Result<i64> {
        let millis = self.compiled.parse(text, rounding.into(), &zone.clone().into());
        millis.map_err(|cause| self.parse_error(text, &cause))
    }

    /// Like [`parse`](Self::parse), but returns nanoseconds since the epoch.
    pub fn parse_nanos(&self, text: &str) -> Result<i128> {
        let instant = self.compiled.parse_instant(text, RoundDirection::Down, &Zone::UTC);
        instant.map(DateTime::to_nanos).map_err(|cause| self.parse_error(text, &cause))
    }

    /// Like [`parse`](Self::parse), for a date in a query, which may use date math.
    pub fn evaluate(
        &self,
        text: &str,
        rounding: Rounding,
        zone: &TimeZone,
        now_ms: u64,
    ) -> Result<i64> {
        let instant = self.evaluate_instant(text, rounding, zone, now_ms)?;
        instant.to_millis().map_err(|cause| self.parse_error(text, &cause))
    }

    /// Like [`evaluate`](Self::evaluate), but keeps the nanoseconds.
    pub fn evaluate_instant(
        &self,
        text: &str,
        rounding: Rounding,
        zone: &TimeZone,
        now_ms: u64,
    ) -> Result<DateTime> {
        if text.len() > MAX_DATE_BYTES {
            let reason = format!("a date math expression may have at most {MAX_DATE_BYTES} bytes");
            return Err(Error::invalid("parse_exception", reason));
        }
        let zone = zone.clone().into();
        let instant =
            self.compiled.parse_with_math(text, rounding.into(), &zone, now_ms.cast_signed());
        instant.map_err(|cause| self.parse_error(text, &cause))
    }

    /// Prints a date in UTC. Falls back to the plain number for the sort value of a missing date,
    /// and for a year that the format cannot represent.
    pub fn print(&self, millis: i64) -> String {
        self.print_in(millis, &TimeZone::UTC)
    }

    /// Like [`print`](Self::print), in any time zone.
    pub fn print_in(&self, millis: i64, zone: &TimeZone) -> String {
        self.print_instant(millis, DateTime::from_millis(millis), zone)
    }

    /// Like [`print`](Self::print), for nanoseconds since the epoch.
    pub fn print_nanos(&self, nanos: i64) -> String {
        self.print_instant(nanos, DateTime::from_nanos(nanos.into()), &TimeZone::UTC)
    }

    fn print_instant(&self, code: i64, instant: DateTime, zone: &TimeZone) -> String {
        let is_date = ![i64::MIN, i64::MAX].contains(&code);
        let printed = is_date.then(|| self.compiled.print_instant(instant, &zone.clone().into()));
        printed.flatten().unwrap_or_else(|| code.to_string())
    }

    fn parse_error(&self, text: &str, cause: &pawl_date::Error) -> Error {
        let text = &text[..text.floor_char_boundary(MAX_DATE_BYTES)];
        let format = &self.pattern;
        let reason = format!("failed to parse date field [{text}] with format [{format}]: {cause}");
        Error::invalid("parse_exception", reason)
    }
}

/// Parses a time zone, given as a name or an offset.
pub(crate) fn parse_zone(name: &str) -> Result<TimeZone> {
    let zone = Zone::from_id(name).map_err(|cause| Error::illegal(cause.to_string()))?;
    Ok(zone.rules().clone())
}
