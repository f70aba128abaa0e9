//! Java's dates and times, on the `jiff` library.
//!
//! Java has a class for each mix of date, time, offset and region. Here one [`Moment`] stands for
//! all of them, and its kind says which parts count. Years run from -9999 to 9999, and the system's
//! zone is UTC.

mod field;
mod formatter;
mod moment;
mod pattern;
mod unit;
mod zone;

pub use field::{DAYS, FIELDS, MONTHS};
pub use formatter::{Formatter, Style};
pub use moment::Moment;
pub use unit::{UNITS, Unit};
pub use zone::Zone;

use crate::error::{DATE_TIME, Fault};

impl From<jiff::Error> for Fault {
    fn from(error: jiff::Error) -> Fault {
        Fault::new(DATE_TIME, error.to_string())
    }
}

pub fn out_of_range() -> Fault {
    Fault::new(DATE_TIME, "the date or time is out of range")
}
