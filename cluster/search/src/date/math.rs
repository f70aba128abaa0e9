//! Date math, as in `now-1d/d` and `2024-05-22||+1M`.

use jiff::tz::{Offset, TimeZone};
use jiff::{Span, Timestamp, Zoned};

use super::{End, Format, pattern};
use crate::limits::DATE_BYTES;
use crate::{Error, Result};

/// A zone by its name, or by an offset.
pub(crate) fn zone(name: &str) -> Result<TimeZone> {
    let fixed = pattern::offset(name).filter(|(_, rest)| rest.is_empty());
    let fixed = fixed.and_then(|(seconds, _)| Offset::from_seconds(seconds).ok());
    let zone = fixed.map(TimeZone::fixed).or_else(|| TimeZone::get(name).ok());
    zone.ok_or_else(|| Error::illegal(format!("unknown time zone [{name}]")))
}

impl Format {
    /// Reads a date of a query.
    pub fn evaluate(&self, text: &str, end: End, zone: &TimeZone, now_ms: u64) -> Result<i64> {
        let (anchor, math) = match (text.strip_prefix("now"), text.split_once("||")) {
            (Some(math), _) => (now_ms.cast_signed(), math),
            (None, Some((date, math))) => (self.read(date, End::First, zone)?, math),
            (None, None) => return self.read(text, end, zone),
        };
        let start = Timestamp::from_millisecond(anchor).ok().filter(|_| text.len() <= DATE_BYTES);
        let result = start.and_then(|start| apply(start.to_zoned(zone.clone()), math, end));
        result.map(|time| time.timestamp().as_millisecond()).ok_or_else(|| {
            Error::invalid("parse_exception", format!("cannot work out the date math [{text}]"))
        })
    }
}

fn apply(mut time: Zoned, math: &str, end: End) -> Option<Zoned> {
    let mut chars = math.chars().peekable();
    while let Some(operator) = chars.next() {
        let digits: String = std::iter::from_fn(|| chars.next_if(char::is_ascii_digit)).collect();
        let count = if digits.is_empty() { 1 } else { digits.parse().ok()? };
        let unit = chars.next()?;
        time = match (operator, end) {
            ('+', _) => time.checked_add(span(count, unit)?).ok()?,
            ('-', _) => time.checked_sub(span(count, unit)?).ok()?,
            ('/', End::First) if count == 1 => start_of(&time, unit)?,
            ('/', End::Last) if count == 1 => {
                let next = start_of(&time, unit)?.checked_add(span(1, unit)?).ok()?;
                next.checked_sub(Span::new().milliseconds(1)).ok()?
            }
            _ => return None,
        };
    }
    Some(time)
}

fn span(count: i64, unit: char) -> Option<Span> {
    let of = match unit {
        'y' => Span::try_years,
        'M' => Span::try_months,
        'w' => Span::try_weeks,
        'd' => Span::try_days,
        'h' | 'H' => Span::try_hours,
        'm' => Span::try_minutes,
        's' => Span::try_seconds,
        _ => return None,
    };
    of(Span::new(), count).ok()
}

fn start_of(time: &Zoned, unit: char) -> Option<Zoned> {
    let whole = time.with().subsec_nanosecond(0);
    let day = match unit {
        's' => return whole.build().ok(),
        'm' => return whole.second(0).build().ok(),
        'h' | 'H' => return whole.second(0).minute(0).build().ok(),
        'd' => Ok(time.clone()),
        'w' => time.checked_sub(Span::new().days(time.weekday().to_monday_zero_offset())),
        'M' => time.first_of_month(),
        'y' => time.first_of_year(),
        _ => return None,
    };
    day.ok()?.start_of_day().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn math_adds_and_rounds_in_the_zone() {
        let format = Format::default();
        let now_ms = format.read("2024-03-31T12:34:56.789Z", End::First, &TimeZone::UTC).unwrap();
        let at = |text, end, name| {
            let millis = format.evaluate(text, end, &zone(name).unwrap(), now_ms as u64);
            millis.map(|millis| format.write(millis)).unwrap_or_default()
        };
        assert_eq!(at("now-1M+2h/h", End::First, "UTC"), "2024-02-29T14:00:00.000Z");
        assert_eq!(at("now/w", End::First, "+01:00"), "2024-03-24T23:00:00.000Z");
        assert_eq!(at("now/d", End::Last, "Europe/Paris"), "2024-03-31T21:59:59.999Z");
        assert_eq!(at("2024-01-15||/M", End::Last, "Z"), "2024-01-31T23:59:59.999Z");
        for text in ["now-", "now+1x", "now/2d", "now+99999999999y", "nowhere"] {
            assert_eq!(at(text, End::First, "UTC"), "", "{text}");
        }
    }
}
