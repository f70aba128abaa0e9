//! Java's dates and times, on the `jiff` library. Patterns and zones are those of `pawl-date`.
//!
//! Java has a class for each mix of date, time, offset and region. Here one [`Moment`] stands for
//! all of them, and its kind says which parts count. Years run from -9999 to 9999, and the system's
//! zone is UTC.

mod field;
mod formatter;
mod moment;
mod unit;

pub use field::{DAYS, FIELDS, MONTHS};
pub use formatter::{Formatter, Style};
pub use moment::Moment;
pub use pawl_date::Zone;
pub use unit::{UNITS, Unit};

use crate::error::{DATE_TIME, Fault, LIMIT_REACHED};

impl From<jiff::Error> for Fault {
    fn from(error: jiff::Error) -> Fault {
        Fault::new(DATE_TIME, error.to_string())
    }
}

impl From<pawl_date::Error> for Fault {
    fn from(error: pawl_date::Error) -> Fault {
        Fault::new(class_of(&error, DATE_TIME), error.to_string())
    }
}

/// The class of the fault for `error`, where Java throws `thrown`. What is not supported cannot be
/// caught, or the script would go on with another result than in Java.
fn class_of(error: &pawl_date::Error, thrown: &'static str) -> &'static str {
    match error {
        pawl_date::Error::Invalid(_) => thrown,
        pawl_date::Error::Unsupported(_) => LIMIT_REACHED,
    }
}

pub fn out_of_range() -> Fault {
    Fault::new(DATE_TIME, "the date or time is out of range").uncatchable()
}
