//! Parses and prints dates as Java and Elasticsearch do.
//!
//! - [`Pattern`] is Java's `DateTimeFormatter`, and [`PredefinedFormat`] has its predefined formatters.
//! - [`SimpleDateFormat`] is Java's `SimpleDateFormat`, which has other letters and is lenient.
//! - [`Format`] is the `format` of a mapping or a query: built-in names and patterns joined by
//!   `||`, with defaults for missing fields, and date math.
//! - [`Zone`] is Java's `ZoneId`.
//!
//! The calendar and the zone rules come from `jiff`. Nothing here reads a clock or a file.
//!
//! ```
//! use pawl_date::{Format, Round, Zone};
//!
//! let format = Format::new("dd.MM.yyyy || epoch_second")?;
//! let millis = format.parse("02.01.1970", Round::Down, &Zone::named("GMT+1")?)?;
//! assert_eq!(millis, 23 * 3_600_000);
//! assert_eq!(format.print(millis).as_deref(), Some("01.01.1970"));
//! # Ok::<(), pawl_date::Error>(())
//! ```

mod calendar;
mod error;
mod field;
mod format;
mod locale;
mod offset;
mod pattern;
mod simple;
mod zone;
mod zone_name;

pub use calendar::{Date, DateTime};
pub use error::{Error, Result};
pub use format::{Format, RoundDirection};
pub use locale::Locale;
pub use pattern::{Pattern, PredefinedFormat, TemporalParts};
pub use simple::{SimpleDateFormat, SimpleParseOptions};
pub use zone::Zone;
