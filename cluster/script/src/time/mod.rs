//! Java's dates and times, on the `jiff` library. Patterns and zones are those of `pawl-date`.
//!
//! Java has a class for each mix of date, time, offset and region. Here one [`Temporal`] stands for
//! all of them, and its kind says which parts count. Years run from -9999 to 9999, and the system's
//! zone is UTC.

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

impl From<jiff::Error> for Fault {
    fn from(error: jiff::Error) -> Fault {
        Fault::new(DATE_TIME, error.to_string())
    }
}

impl From<pawl_date::Error> for Fault {
    fn from(error: pawl_date::Error) -> Fault {
        Fault::new(exception_class(&error, DATE_TIME), error.to_string())
    }
}

/// The class of the fault for `error`, where Java throws `thrown`. What is not supported cannot be
/// caught, or the script would go on with another result than in Java.
fn exception_class(error: &pawl_date::Error, thrown: &'static str) -> &'static str {
    match error {
        pawl_date::Error::Invalid(_) => thrown,
        pawl_date::Error::Unsupported(_) => LIMIT_REACHED,
    }
}

pub fn out_of_range() -> Fault {
    Fault::new(DATE_TIME, "the date or time is out of range").uncatchable()
}
