//! Evaluates the date math in an index name, such as `logs-{now-1d/d{yyyy.MM.dd|+02:00}}`.
//!
//! Each pair of braces has an expression that starts with `now`, and optionally a format and a
//! time zone.

use pawl_cluster::limits::MAX_INDEX_NAME_BYTES;
use pawl_date::{Format, RoundDirection, Zone};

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
    if !math.starts_with("now") {
        return Err(invalid(math, "expected date math such as now-1d/d"));
    }

    let to_error = |cause: pawl_date::Error| invalid(placeholder, &cause.to_string());
    let zone = Zone::from_id(zone).map_err(to_error)?;
    let format =
        Format::new(if format.is_empty() { DEFAULT_FORMAT } else { format }).map_err(to_error)?;
    let instant = format
        .parse_with_math(math, RoundDirection::Down, &zone, now_ms.cast_signed())
        .map_err(to_error)?;
    format
        .print_instant(instant, &zone)
        .ok_or_else(|| invalid(placeholder, "the date does not fit the format"))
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
            ("{now/d{dd-MMM|Europe/Paris}}", "01-Apr"),
            (r"a\{b\}-{now{D}}", "a{b}-91"),
        ] {
            assert_eq!(evaluate(name, NOW_MS).unwrap(), expected);
        }
    }

    #[test]
    fn an_invalid_expression_is_rejected() {
        let names = "{now now} {} {today} {now+} {now/2d} {now+1é} {nowé} {now+4000000000y} \
            {now+4000000000w} {now{bb}} {now{yyyy}x} {now{yyyy|Europe/Atlantis}} {now{yyyy|+99:00}}";
        for name in names.split(' ') {
            assert!(evaluate(name, NOW_MS).is_err(), "{name}");
        }
    }
}
