//! Parses and prints dates as Java and Elasticsearch do.
//!
//! Mappings, queries and scripts that were written for Elasticsearch contain Java date patterns,
//! and depend on the details of how Java interprets them. This crate reimplements those rules.
//!
//! | type | equivalent | module |
//! | --- | --- | --- |
//! | [`Pattern`], [`PredefinedFormat`] | Java's `DateTimeFormatter` and its constants | `pattern` |
//! | [`SimpleDateFormat`] | Java's older, lenient `SimpleDateFormat` | `simple` |
//! | [`Format`] | the `format` of a mapping or a query, with date math | `format` |
//! | [`Zone`] | Java's `ZoneId` | `zone` |
//!
//! The other modules are shared by these: `calendar` has the date arithmetic, `field` the fields
//! that pattern letters refer to, and `locale`, `offset` and `zone_name` their text forms.
//!
//! Where a Java feature is not implemented, the result is [`Error::Unsupported`] rather than a
//! guess. It is separate from [`Error::Invalid`] so that a script can catch only the errors that
//! Java would also raise.
//!
//! The calendar and the time zone rules come from `jiff`, with its bundled database. This crate
//! never reads a clock or a file, so its results do not depend on the machine that it runs on.
//!
//! ```
//! use pawl_date::{Format, RoundDirection, Zone};
//!
//! let format = Format::new("dd.MM.yyyy || epoch_second")?;
//! let millis = format.parse("02.01.1970", RoundDirection::Down, &Zone::from_id("GMT+1")?)?;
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
