//! Evaluates the date math in an index name, such as `logs-{now-1d/d{yyyy.MM.dd|+02:00}}`.
//!
//! Each pair of braces has an expression that starts with `now`, and optionally a format and an
//! offset from UTC. A format may have only numeric fields.

use std::fmt::Write;

use pawl_cluster::limits::MAX_INDEX_NAME_BYTES;
use time::{Date, Duration, Month, OffsetDateTime, Time, UtcOffset};

use crate::http::wire::error::{ApiError, Result, abbreviate};

const DEFAULT_FORMAT: &str = "uuuu.MM.dd";
const MAX_EXPRESSION_BYTES: usize = 2 * MAX_INDEX_NAME_BYTES;

/// Evaluates a name that has lost its angle brackets, at the Unix time `now_ms`.
pub(super) fn evaluate(name: &str, now_ms: u64) -> Result<String> {
    ApiError::check_size("an index name with date math", name.len(), MAX_EXPRESSION_BYTES)?;
    let mut evaluated = String::new();
    let mut placeholder = String::new();
    let mut depth = 0;
    let mut chars = name.chars();
    while let Some(char) = chars.next() {
        let text = if depth == 0 { &mut evaluated } else { &mut placeholder };
        match (char, depth) {
            ('\\', _) => text.extend(chars.next()),
            ('{', 0) => depth = 1,
            ('}', 0) => return Err(invalid(name, "a brace is not opened")),
            ('}', 1) => {
                depth = 0;
                evaluated += &evaluate_placeholder(&std::mem::take(&mut placeholder), now_ms)?;
            }
            _ => {
                depth += i32::from(char == '{') - i32::from(char == '}');
                text.push(char);
            }
        }
    }
    if depth == 0 { Ok(evaluated) } else { Err(invalid(name, "a brace is not closed")) }
}

fn evaluate_placeholder(placeholder: &str, now_ms: u64) -> Result<String> {
    let (math, options) = placeholder.split_once('{').unwrap_or((placeholder, "}"));
    let options =
        options.strip_suffix('}').ok_or_else(|| invalid(placeholder, "text follows the format"))?;
    let (format, zone) = options.split_once('|').unwrap_or((options, "UTC"));
    let offset = parse_offset(zone).ok_or_else(|| {
        ApiError::unsupported(format!("the time zone [{zone}] in an index name; use an offset"))
    })?;

    let now = OffsetDateTime::from_unix_timestamp((now_ms / 1000).cast_signed()).ok();
    let instant =
        now.and_then(|now| apply(now.checked_to_offset(offset)?, math.strip_prefix("now")?));
    let instant = instant.ok_or_else(|| invalid(math, "expected date math such as now-1d/d"))?;
    print(instant, if format.is_empty() { DEFAULT_FORMAT } else { format })
}

fn parse_offset(zone: &str) -> Option<UtcOffset> {
    if ["UTC", "Z", "GMT"].contains(&zone) {
        return Some(UtcOffset::UTC);
    }
    let sign = if zone.starts_with('-') { -1 } else { 1 };
    let digits = zone.strip_prefix(['+', '-'])?;
    let (hours, minutes) = digits.split_once(':').unwrap_or((digits, "0"));
    let [hours, minutes] = [hours, minutes].map(|it| it.parse::<u8>().ok().map(i32::from));
    UtcOffset::from_whole_seconds(sign * 60 * (60 * hours? + minutes?)).ok()
}

/// Applies steps such as `+1M` and `/d` in order.
fn apply(mut instant: OffsetDateTime, mut steps: &str) -> Option<OffsetDateTime> {
    while let Some((operator, rest)) = steps.split_at_checked(1) {
        let (count, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
        let (unit, rest) = rest.split_at_checked(1)?;
        let amount = if count.is_empty() { 1 } else { i64::from(count.parse::<u32>().ok()?) };
        instant = match operator {
            "+" => add(instant, amount, unit)?,
            "-" => add(instant, -amount, unit)?,
            "/" if count.is_empty() => round_down(instant, unit)?,
            _ => return None,
        };
        steps = rest;
    }
    steps.is_empty().then_some(instant)
}

fn add(instant: OffsetDateTime, amount: i64, unit: &str) -> Option<OffsetDateTime> {
    let seconds = match unit {
        "y" => return add(instant, 12 * amount, "M"),
        "M" => {
            let months = 12 * i64::from(instant.year()) + instant.month() as i64 - 1 + amount;
            let year = months.div_euclid(12).try_into().ok()?;
            let month = Month::January.nth_next(months.rem_euclid(12) as u8);
            let day = instant.day().min(month.length(year));
            return Some(instant.replace_date(Date::from_calendar_date(year, month, day).ok()?));
        }
        "w" => 7 * 86_400,
        "d" => 86_400,
        "h" | "H" => 3600,
        "m" => 60,
        "s" => 1,
        _ => return None,
    };
    instant.checked_add(Duration::seconds(amount * seconds))
}

fn round_down(instant: OffsetDateTime, unit: &str) -> Option<OffsetDateTime> {
    let midnight = instant.replace_time(Time::MIDNIGHT);
    match unit {
        "y" => midnight.replace_ordinal(1).ok(),
        "M" => midnight.replace_day(1).ok(),
        "w" => add(midnight, -i64::from(instant.weekday().number_days_from_monday()), "d"),
        "d" => Some(midnight),
        "h" | "H" => midnight.replace_hour(instant.hour()).ok(),
        "m" => instant.replace_second(0).ok(),
        "s" => Some(instant),
        _ => None,
    }
}

/// Prints an instant by a Java pattern.
fn print(instant: OffsetDateTime, format: &str) -> Result<String> {
    let mut out = String::new();
    let mut is_quoted = false;
    for run in format.chars().collect::<Vec<_>>().chunk_by(|a, b| a == b && a.is_alphabetic()) {
        let width = run.len();
        let year = |year: i32| if width == 2 { year.rem_euclid(100) } else { year };
        let number = match run[0] {
            '\'' => {
                is_quoted = !is_quoted;
                continue;
            }
            char if is_quoted || !char.is_ascii_alphabetic() => {
                out.extend(run);
                continue;
            }
            'y' | 'u' => year(instant.year()),
            'Y' => year(instant.to_iso_week_date().0),
            'D' => instant.ordinal().into(),
            'M' if width <= 2 => instant.month() as i32,
            'w' => instant.iso_week().into(),
            'd' => instant.day().into(),
            'H' => instant.hour().into(),
            'm' => instant.minute().into(),
            's' => instant.second().into(),
            _ => {
                return Err(ApiError::unsupported(format!(
                    "the date format [{format}] in an index name"
                )));
            }
        };
        write!(out, "{number:0width$}").expect("writing to a string cannot fail");
    }
    Ok(out)
}

fn invalid(text: &str, reason: &str) -> ApiError {
    let reason = format!("invalid dynamic name expression [{}]: {reason}", abbreviate(text));
    ApiError::bad_request("parse_exception", reason)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sunday 31 March 2024, 22:45:10 UTC.
    const NOW_MS: u64 = 1_711_925_110_000;

    #[test]
    fn a_name_is_computed_from_the_date() {
        for (name, expected) in [
            ("logs-{now/d}", "logs-2024.03.31"),
            ("logs-{now/M}-1", "logs-2024.03.01-1"),
            ("{now-1M{yyyy-MM-dd}}", "2024-02-29"),
            ("{now/w}_{now+1y/y{yy}}", "2024.03.25_25"),
            ("{now/d{yyyy.MM.dd|+02:00}}", "2024.04.01"),
            ("{now-90m/h{YYYY'w'ww-HHmmss|-01:30}}", "2024w13-190000"),
            (r"a\{b\}-{now{D}}", "a{b}-91"),
        ] {
            assert_eq!(evaluate(name, NOW_MS).unwrap(), expected);
        }
    }

    #[test]
    fn an_invalid_or_unsupported_expression_is_rejected() {
        let names = "{now now} {} {today} {now+} {now/2d} {now+1é} {nowé} {now+4000000000y} \
            {now+4000000000w} {now{MMM}} {now{yyyy}x} {now{yyyy|Europe/Paris}} {now{yyyy|+99:00}}";
        for name in names.split(' ') {
            assert!(evaluate(name, NOW_MS).is_err(), "{name}");
        }
    }
}
