//! Java's `SimpleDateFormat`.
//!
//! It differs from `DateTimeFormatter` in most details. `S` counts milliseconds and `u` is the day
//! of the week. Parsing stops where the pattern ends, takes numbers of any width, and carries a
//! field that is out of range into the next. Dates before 15 October 1582 are Julian.

mod calendar;
mod item;
mod parse;
mod print;
mod resolve;

use self::item::Item;
use crate::{DateTime, Locale, Result, Zone};

/// A compiled pattern of `SimpleDateFormat`.
#[derive(Clone, Debug)]
pub struct SimpleDateFormat {
    items: Vec<Item>,
    locale: Locale,
}

/// The state of a `SimpleDateFormat` that parsing depends on.
#[derive(Clone, Debug)]
pub struct SimpleParseOptions {
    /// The zone of a text that has none. As in Java, parsing the name of a zone changes it.
    pub zone: Zone,
    /// Whether a field may be out of range.
    pub is_lenient: bool,
    /// A two-digit year lies in the century that starts 80 years before this time.
    pub now_ms: i64,
}

impl SimpleDateFormat {
    /// Compiles a pattern.
    pub fn new(pattern: &str, locale: Locale) -> Result<Self> {
        Ok(Self { items: item::compile(pattern)?, locale })
    }

    /// Parses the start of `text`, and returns an instant.
    pub fn parse(&self, text: &str, options: &mut SimpleParseOptions) -> Result<DateTime> {
        let parsed = parse::parse_items(&self.items, text, self.locale, options)?;
        resolve::to_instant(&parsed, self.locale.week_fields(), options)
    }

    /// Prints an instant.
    pub fn print(&self, instant: DateTime, zone: &Zone) -> Result<String> {
        print::print_items(&self.items, instant, zone, self.locale)
    }
}
