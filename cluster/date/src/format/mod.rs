//! Elasticsearch's date formats: the `format` of a mapping or a query.
//!
//! A [`Format`] is a list of alternatives, joined by `||`. Parsing tries them in order, and
//! printing uses the first. The result of parsing is always an instant.
//!
//! A partial date such as `2024-05-22` stands for an interval, and a range query needs one end or
//! the other. The caller chooses with a [`RoundDirection`].
//!
//! | file | contents |
//! | --- | --- |
//! | `builtin.rs`, `builtin.txt` | named formats, such as `strict_date_optional_time` |
//! | `epoch.rs` | the formats that are a number of seconds, milliseconds or microseconds |
//! | `defaults.rs` | defaults for the fields that a text omits |
//! | `math.rs` | date math, such as `now-1d/d` |

mod builtin;
mod defaults;
mod epoch;
mod math;

use std::ops::Range;

use self::epoch::EpochUnit;
use crate::calendar::DateTime;
use crate::{Error, Pattern, Result, TemporalParts, Zone};

/// The years 0 to 9999, in seconds since the epoch, with a day's margin for zone offsets.
const FOUR_DIGIT_YEARS: Range<i64> = -62_167_305_600..253_402_387_200;

/// Selects one end of the interval that a partial date stands for, such as the day `2024-05-22`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RoundDirection {
    /// The first instant, as in a document, `gte` and `lt`.
    Down,
    /// The last instant, as in `lte` and `gt`.
    Up,
}

/// A list of built-in format names and custom patterns, joined by `||`. Parsing accepts any of
/// them, and printing uses the first.
#[derive(Clone, Debug)]
pub struct Format {
    /// Never empty.
    alternatives: Vec<Alternative>,
}

#[derive(Clone, Debug)]
enum Alternative {
    Epoch(EpochUnit),
    Builtin(&'static builtin::Builtin),
    Custom(Pattern),
}

impl Format {
    /// Compiles a format.
    pub fn new(format: &str) -> Result<Self> {
        // Elasticsearch 6 used the prefix `8` to distinguish `java.time` patterns from Joda's.
        let parts = format.strip_prefix('8').unwrap_or(format).split("||");
        let alternatives = parts.map(|part| Alternative::new(part.trim_matches(|it| it <= ' ')));
        Ok(Self { alternatives: alternatives.collect::<Result<_>>()? })
    }

    /// Parses a date, and returns milliseconds since the Unix epoch. `zone` applies if the text has
    /// no zone or offset of its own.
    pub fn parse(&self, text: &str, rounding: RoundDirection, zone: &Zone) -> Result<i64> {
        self.parse_instant(text, rounding, zone)?.to_millis()
    }

    /// Like `parse`, but keeps the nanoseconds.
    pub fn parse_instant(
        &self,
        text: &str,
        rounding: RoundDirection,
        zone: &Zone,
    ) -> Result<DateTime> {
        if text.is_empty() {
            return Err(Error::invalid("it is empty"));
        }

        // If no alternative succeeds, report the first error that is more specific than a mismatch.
        let mut error = Error::MISMATCH;
        for alternative in &self.alternatives {
            let (patterns, is_custom) = match alternative {
                Alternative::Epoch(epoch) => match epoch.parse(text, rounding) {
                    Some(instant) => return Ok(instant),
                    None => continue,
                },
                Alternative::Builtin(builtin) => (&*builtin.parsers, false),
                Alternative::Custom(pattern) => (std::slice::from_ref(pattern), true),
            };
            for pattern in patterns {
                match pattern.resolve(text) {
                    Ok(parsed) => {
                        let instant = defaults::to_instant(&parsed, is_custom, rounding, zone)?;

                        // A number such as `-86400000` can also parse as a distant year. If there
                        // is an epoch alternative, prefer that reading: the day before the epoch.
                        let is_distant = !FOUR_DIGIT_YEARS.contains(&instant.seconds);
                        let as_epoch =
                            is_distant.then(|| self.parse_epoch(text, rounding)).flatten();
                        return Ok(as_epoch.unwrap_or(instant));
                    }
                    Err(cause) if error == Error::MISMATCH => error = cause,
                    Err(_) => {}
                }
            }
        }
        Err(error)
    }

    fn parse_epoch(&self, text: &str, rounding: RoundDirection) -> Option<DateTime> {
        self.alternatives.iter().find_map(|alternative| match alternative {
            Alternative::Epoch(epoch) => epoch.parse(text, rounding),
            _ => None,
        })
    }

    /// Like `parse_instant`, but also accepts the date math of queries, such as `now-1d/d` or
    /// `2024-05-22||+1M`.
    pub fn parse_with_math(
        &self,
        text: &str,
        rounding: RoundDirection,
        zone: &Zone,
        now_ms: i64,
    ) -> Result<DateTime> {
        let (anchor, math) = match (text.strip_prefix("now"), text.split_once("||")) {
            (Some(math), _) => (DateTime::from_millis(now_ms), math),
            (None, Some((date, math))) => {
                (self.parse_instant(date, RoundDirection::Down, zone)?, math)
            }
            (None, None) => return self.parse_instant(text, rounding, zone),
        };
        math::apply(anchor, math, rounding, zone)
    }

    /// Prints an instant in UTC. Returns `None` if the format cannot represent it: for example,
    /// `basic_date` has no room for the year 10000.
    pub fn print(&self, millis: i64) -> Option<String> {
        self.print_instant(DateTime::from_millis(millis), &Zone::UTC)
    }

    /// Like `print`, with nanoseconds and in any time zone.
    pub fn print_instant(&self, instant: DateTime, zone: &Zone) -> Option<String> {
        let pattern = match &self.alternatives[0] {
            Alternative::Epoch(epoch) => return Some(epoch.print(instant)),
            Alternative::Builtin(builtin) => &builtin.printer,
            Alternative::Custom(pattern) => pattern,
        };
        pattern.print(&TemporalParts::of_instant(instant, zone)).ok()
    }
}

impl Alternative {
    fn new(name: &str) -> Result<Self> {
        match name {
            "" => Err(Error::invalid("a pattern is empty")),
            "epoch_second" => Ok(Self::Epoch(EpochUnit::Seconds)),
            "epoch_millis" => Ok(Self::Epoch(EpochUnit::Millis)),
            "epoch_micros" => Ok(Self::Epoch(EpochUnit::Micros)),
            "rfc3339_lenient" => Err(Error::unsupported(format!("the date format [{name}]"))),
            _ => match builtin::by_name(name) {
                Some(builtin) => Ok(Self::Builtin(builtin)),
                None => Pattern::strict(name).map(Self::Custom),
            },
        }
    }
}
