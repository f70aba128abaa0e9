//! Fits the date formats of `pawl-date` to mappings and queries: their limits and their errors.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use jiff::tz::TimeZone;
use pawl_date::{RoundDirection, Zone};

use crate::limits::MAX_DATE_BYTES;
use crate::{Error, Result};

/// What a date field takes unless it has a `format`.
pub(crate) const DEFAULT_FORMAT: &str = "strict_date_optional_time||epoch_millis";
/// The other format in which a new field is recognised as a date.
pub(crate) const SLASHED_FORMAT: &str = "yyyy/MM/dd HH:mm:ss||yyyy/MM/dd||epoch_millis";

/// Which end of the time that a date stands for is meant, as of the day in `2024-05-22`.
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

/// Ways to write a date. Any of them is read, and the first is written.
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
            return Err(Error::illegal(format!("a date format may have {MAX_DATE_BYTES} bytes")));
        }
        match pawl_date::Format::new(pattern) {
            Ok(compiled) => Ok(Self { pattern: pattern.into(), compiled: compiled.into() }),
            Err(pawl_date::Error::Unsupported(what)) => Err(Error::unsupported(what)),
            Err(cause) => Err(Error::illegal(format!("Invalid format: [{pattern}]: {cause}"))),
        }
    }

    /// `zone` is that of a date which names none.
    pub fn parse(&self, text: &str, rounding: Rounding, zone: &TimeZone) -> Result<i64> {
        let millis = self.compiled.parse(text, rounding.into(), &zone.clone().into());
        millis.map_err(|cause| self.parse_error(text, &cause))
    }

    /// Reads a date of a query, which may have date math.
    pub fn evaluate(
        &self,
        text: &str,
        rounding: Rounding,
        zone: &TimeZone,
        now_ms: u64,
    ) -> Result<i64> {
        if text.len() > MAX_DATE_BYTES {
            let reason = format!("a date with its math may have {MAX_DATE_BYTES} bytes");
            return Err(Error::invalid("parse_exception", reason));
        }
        let zone = zone.clone().into();
        let millis =
            self.compiled.parse_with_math(text, rounding.into(), &zone, now_ms.cast_signed());
        millis.map_err(|cause| self.parse_error(text, &cause))
    }

    /// In UTC. The sort values of a missing date, and a year that the format has no room for, stay
    /// numbers.
    pub fn print(&self, millis: i64) -> String {
        let is_date = ![i64::MIN, i64::MAX].contains(&millis);
        is_date.then(|| self.compiled.print(millis)).flatten().unwrap_or_else(|| millis.to_string())
    }

    fn parse_error(&self, text: &str, cause: &pawl_date::Error) -> Error {
        let (text, format) = (&text[..text.floor_char_boundary(MAX_DATE_BYTES)], &self.pattern);
        let reason = format!("failed to parse date field [{text}] with format [{format}]: {cause}");
        Error::invalid("parse_exception", reason)
    }
}

/// A zone by its name, or by an offset.
pub(crate) fn parse_zone(name: &str) -> Result<TimeZone> {
    let zone = Zone::from_id(name).map_err(|cause| Error::illegal(cause.to_string()))?;
    Ok(zone.rules().clone())
}
