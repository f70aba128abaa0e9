//! Java's dates and times, on top of `jiff`. Patterns and zones come from `pawl-date`.
//!
//! Java has a class for each combination of date, time, offset and region. Here a single
//! [`Temporal`] type represents all of them, and its kind determines which parts are meaningful.
//! Years range from -9999 to 9999, and the system time zone is UTC.
//!
//! `temporal.rs` defines that type, `field.rs` and `unit.rs` implement `ChronoField` and
//! `ChronoUnit`, and `formatter.rs` converts to and from text. The methods that scripts call are in
//! `library`.

mod field;
mod formatter;
mod temporal;
mod unit;

pub use field::{DAY_NAMES, FIELD_NAMES, MONTH_NAMES};
pub use formatter::{FormatSpec, Formatter};
pub use pawl_date::Zone;
pub use temporal::Temporal;
pub use unit::{ChronoUnit, UNIT_NAMES};

use crate::error::{DATE_TIME, Fault, LIMIT_REACHED};

/// `jiff` has narrower ranges than Java, so its errors are uncatchable by default. Use [`invalid`]
/// for input that Java also rejects.
impl From<jiff::Error> for Fault {
    fn from(error: jiff::Error) -> Fault {
        invalid(error).uncatchable()
    }
}

impl From<pawl_date::Error> for Fault {
    fn from(error: pawl_date::Error) -> Fault {
        Fault::new(exception_class(&error, DATE_TIME), error.to_string())
    }
}

/// Returns the exception class for `error`. Invalid input raises `thrown`, as in Java. An
/// unsupported feature raises an uncatchable class, because otherwise the script could continue
/// with a different result than in Java.
fn exception_class(error: &pawl_date::Error, thrown: &'static str) -> &'static str {
    match error {
        pawl_date::Error::Invalid(_) => thrown,
        pawl_date::Error::Unsupported(_) => LIMIT_REACHED,
    }
}

/// Creates a catchable fault for input that Java also rejects, such as 30 February.
pub fn invalid(error: jiff::Error) -> Fault {
    Fault::new(DATE_TIME, error.to_string())
}

pub fn out_of_range() -> Fault {
    Fault::new(DATE_TIME, "the date or time is out of range").uncatchable()
}
