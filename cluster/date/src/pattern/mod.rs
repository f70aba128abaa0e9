//! Java's `DateTimeFormatter`.
//!
//! `compile` turns the text of a pattern into a list of items (`item`), which both printing
//! (`print`) and parsing then walk. As in Java, parsing has two phases:
//!
//! 1. `parse` matches the text against the items, and collects a value for each field. It knows
//!    nothing about the calendar, so it accepts a month of 13.
//! 2. `resolve` validates the values, and combines them into a date and a time.
//!
//! `predefined` expresses constants such as `ISO_LOCAL_DATE` as patterns.

mod compile;
mod item;
mod parse;
mod predefined;
mod print;
mod resolve;

pub(crate) use compile::{Token, tokenize};
pub use predefined::PredefinedFormat;
pub(crate) use resolve::{ParsedFields, ResolverStyle};

use self::item::Item;
use crate::calendar::{Date, DateTime};
use crate::field::Field;
use crate::{Error, Locale, Result, Zone};

/// A compiled pattern, such as `yyyy-MM-dd[ HH:mm]`.
#[derive(Clone, Debug)]
pub struct Pattern {
    items: Vec<Item>,
    locale: Locale,
    resolver_style: ResolverStyle,
    ignores_case: bool,
}

/// The input of printing, or the result of parsing. Any part may be missing.
#[derive(Clone, Debug, Default)]
pub struct TemporalParts {
    /// The local date.
    pub date: Option<Date>,
    /// The local time, in nanoseconds since midnight.
    pub time: Option<i64>,
    /// The offset from UTC, in seconds.
    pub offset: Option<i64>,
    /// The zone.
    pub zone: Option<Zone>,
}

impl TemporalParts {
    /// Returns all the parts of an instant in a zone.
    pub fn of_instant(instant: DateTime, zone: &Zone) -> Self {
        let offset = zone.offset_at(instant);
        let local = instant.plus_seconds(offset);
        Self {
            date: Some(local.date()),
            time: Some(local.nano_of_day()),
            offset: Some(offset),
            zone: Some(zone.clone()),
        }
    }

    /// Returns the instant, if there is a date, a time, and an offset or a zone. The offset takes
    /// precedence over the zone.
    pub fn instant(&self) -> Option<DateTime> {
        let local = self.date?.at_time(self.time?);
        match self.offset {
            Some(offset) => Some(local.plus_seconds(-offset)),
            None => Some(self.zone.as_ref()?.to_instant(local, None)),
        }
    }
}

impl Pattern {
    /// Java's `DateTimeFormatter.ofPattern`.
    pub fn new(pattern: &str, locale: Locale) -> Result<Self> {
        let items = compile::compile_items(tokenize(pattern), locale, false)?;
        Ok(Self { items, locale, resolver_style: ResolverStyle::Smart, ignores_case: false })
    }

    /// Compiles a custom pattern of a mapping or a query, which uses the root locale and strict
    /// resolution.
    pub(crate) fn strict(pattern: &str) -> Result<Self> {
        Ok(Self { resolver_style: ResolverStyle::Strict, ..Self::new(pattern, Locale::Root)? })
    }

    /// Compiles one of this crate's own patterns. In these, a letter may be followed by its minimum
    /// and maximum width, as in `d{1,2}`. `S{0,9}` includes its decimal point.
    pub(crate) fn builtin(pattern: &str, ignores_case: bool) -> Self {
        let items = compile::compile_items(tokenize(pattern), Locale::Root, true);
        let items = items.expect("built-in patterns are valid");
        Self { items, locale: Locale::Root, resolver_style: ResolverStyle::Strict, ignores_case }
    }

    /// Parses all of `text`.
    pub fn parse(&self, text: &str) -> Result<TemporalParts> {
        let ParsedFields { date, time, fields, zone, name_offset } = self.resolve(text)?;
        let mut offset = fields.get(Field::OffsetSeconds);

        // If the local time occurs twice, a zone name such as `EST` or `EDT` selects the
        // occurrence.
        if let (Some(date), Some(time), Some(zone), None) = (date, time, &zone, offset) {
            let (before, after) = zone.offsets(date.at_time(time));
            offset = name_offset.filter(|offset| after < before && *offset == after);
        }
        Ok(TemporalParts { date, time, offset, zone })
    }

    /// Parses all of `text` and resolves its fields. Unlike `parse`, this also returns the fields
    /// that did not make up a complete date or time.
    pub(crate) fn resolve(&self, text: &str) -> Result<ParsedFields> {
        let mut parsed = ParsedFields::default();
        let parser = parse::Parser { locale: self.locale, ignores_case: self.ignores_case };
        if parser.items(&self.items, text, &mut parsed) != Some("") {
            return Err(Error::MISMATCH);
        }
        parsed.resolve(self.resolver_style, self.locale.week_fields())?;
        Ok(parsed)
    }

    /// Prints `parts`. Fails if the pattern needs a missing part outside its optional sections.
    pub fn print(&self, parts: &TemporalParts) -> Result<String> {
        let mut out = String::new();
        match print::print_items(&self.items, parts, self.locale, &mut out)? {
            true => Ok(out),
            false => Err(Error::invalid("the value lacks a field that the pattern prints")),
        }
    }
}
