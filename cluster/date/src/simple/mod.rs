//! Java's legacy `SimpleDateFormat`.
//!
//! Its patterns look like those of `DateTimeFormatter`, but most details differ, so it has a
//! separate implementation:
//!
//! - `S` is a number of milliseconds rather than a fraction, and `u` is the day of the week.
//! - Parsing ignores any text after the end of the pattern, and accepts numbers of any width.
//! - By default, a field that is out of range carries over, so 32 January is 1 February.
//! - Dates before 15 October 1582 are in the Julian calendar.
//!
//! `item` compiles a pattern and `print` prints it. `parse` collects the fields of a text, and
//! `resolve` combines them into an instant. `calendar` has the hybrid Julian and Gregorian
//! calendar.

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
    /// The zone to use if the text has none. As in Java, parsing a zone name changes it.
    pub zone: Zone,
    /// Whether a field may be out of range.
    pub is_lenient: bool,
    /// The current time. A two-digit year falls in the 100 years that start 80 years before it.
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
