//! Java's `DecimalFormat`, with English symbols.

use super::{ArithmeticOp, Decimal, Number, Value};
use crate::error::{Fault, InterpResult};
use crate::limits::MAX_DECIMAL_DIGITS;

/// A parsed `DecimalFormat` pattern, whose settings a script can then change.
#[derive(Clone)]
pub struct NumberFormat {
    /// The text before and after a positive number.
    positive_affixes: [String; 2],
    negative_affixes: [String; 2],
    multiplier: i32,
    pub min_integer_digits: usize,
    pub min_fraction_digits: usize,
    pub max_fraction_digits: usize,
    /// The number of digits between commas, or 0 for no commas.
    pub grouping_size: usize,
    pub grouping_used: bool,
    always_shows_point: bool,
    /// One of `ROUNDING_MODES`.
    pub rounding: &'static str,
}

/// The pattern for positive or for negative numbers.
#[derive(Default)]
struct Subpattern {
    affixes: [String; 2],
    digits: String,
    multiplier: Option<i32>,
}

impl Subpattern {
    /// Parses a subpattern, up to and including a `;`. An error describes the problem with the
    /// pattern.
    fn parse(chars: &mut std::str::Chars<'_>) -> Result<Subpattern, &'static str> {
        let mut parsed = Subpattern::default();
        let mut is_quoted = false;
        while let Some(char) = chars.next() {
            let affix = &mut parsed.affixes[usize::from(!parsed.digits.is_empty())];
            let is_in_digits = !parsed.digits.is_empty() && affix.is_empty();
            match char {
                '\'' if chars.as_str().starts_with('\'') => affix.extend(chars.next()),
                '\'' => is_quoted = !is_quoted,
                _ if is_quoted => affix.push(char),
                ';' => break,
                '#' | '0' | ',' | '.' if parsed.digits.is_empty() || is_in_digits => {
                    parsed.digits.push(char);
                }
                '#' | '0' | ',' | '.' => return Err("has text between its digits"),
                'E' if is_in_digits => return Err("has an exponent, which is not supported"),
                '¤' => return Err("has a currency sign, which is not supported"),
                '%' | '‰' => {
                    affix.push(char);
                    if parsed.multiplier.replace(if char == '%' { 100 } else { 1000 }).is_some() {
                        return Err("has more than one percent sign");
                    }
                }
                _ => affix.push(char),
            }
        }
        if is_quoted { Err("has a quote that is never closed") } else { Ok(parsed) }
    }
}

impl NumberFormat {
    pub fn parse(pattern: &str) -> InterpResult<NumberFormat> {
        NumberFormat::from_pattern(pattern).map_err(|problem| {
            Fault::unsupported(format!("the number pattern [{pattern}] {problem}"))
        })
    }

    fn from_pattern(pattern: &str) -> Result<NumberFormat, &'static str> {
        let mut chars = pattern.chars();
        let (positive, negative) = (Subpattern::parse(&mut chars)?, Subpattern::parse(&mut chars)?);
        let digits = &positive.digits;
        let (integer, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let zeros = |part: &str| part.matches('0').count();
        if integer.replace(',', "").contains("0#")
            || integer.ends_with(',')
            || fraction.contains("#0")
            || fraction.contains(['.', ','])
            || !digits.contains(['#', '0'])
            || digits.len() > MAX_DECIMAL_DIGITS
            || !chars.as_str().is_empty()
        {
            return Err("is malformed");
        }

        // Java reads `#.##` as `0.##`, and `.##` as `.0#`.
        let implies_zero = zeros(digits) == 0 && digits.contains('.');
        let has_own_affixes = !negative.digits.is_empty() && negative.affixes != positive.affixes;
        let [prefix, suffix] = &positive.affixes;
        Ok(NumberFormat {
            negative_affixes: if has_own_affixes {
                negative.affixes
            } else {
                [format!("-{prefix}"), suffix.clone()]
            },
            multiplier: positive.multiplier.unwrap_or(1),
            min_integer_digits: zeros(integer) + usize::from(implies_zero && !integer.is_empty()),
            min_fraction_digits: zeros(fraction) + usize::from(implies_zero && integer.is_empty()),
            max_fraction_digits: fraction.len(),
            grouping_size: integer.rsplit_once(',').map_or(0, |(_, last)| last.len()),
            grouping_used: integer.contains(','),
            always_shows_point: digits.starts_with('.') || digits.ends_with('.'),
            rounding: "HALF_EVEN",
            positive_affixes: positive.affixes,
        })
    }

    /// Estimates the length of the formatted text.
    pub fn approx_len(&self) -> usize {
        let affixes = self.positive_affixes.iter().chain(&self.negative_affixes).map(String::len);
        affixes.sum::<usize>() + self.min_integer_digits + self.max_fraction_digits
    }

    pub fn format(&self, value: &Value<'_>) -> InterpResult<String> {
        let (digits, is_negative) = match value {
            Value::Number(number, _) if number.integer().is_none() => {
                let scaled = number.double() * f64::from(self.multiplier);
                match scaled {
                    _ if scaled.is_nan() => return Ok("NaN".into()),
                    _ if scaled.is_infinite() => ("∞".into(), scaled < 0.0),
                    _ => (self.digits(&self.decimal_of(scaled)?)?, scaled.is_sign_negative()),
                }
            }
            _ => {
                let decimal =
                    value.decimal().cloned().or_else(|_| value.int().map(Decimal::from))?;
                let scaled =
                    decimal.apply(ArithmeticOp::Multiply, &i64::from(self.multiplier).into())?;
                (self.digits(&scaled)?, scaled.signum() < 0)
            }
        };
        let [prefix, suffix] =
            if is_negative { &self.negative_affixes } else { &self.positive_affixes };
        Ok(format!("{prefix}{digits}{suffix}"))
    }

    /// Converts a `double` for formatting. Java prints its shortest digits if they fit, but
    /// otherwise rounds its exact value, so 2.675 becomes 2.67.
    fn decimal_of(&self, value: f64) -> InterpResult<Decimal> {
        let printed = Decimal::from_number(Number::Double(value))?.strip_trailing_zeros()?;
        let fits = printed.scale() <= self.max_fraction_digits as i64;
        if fits { Ok(printed) } else { Decimal::from_exact_double(value) }
    }

    fn digits(&self, value: &Decimal) -> InterpResult<String> {
        let scale = self.max_fraction_digits as i64;
        // Java never rounds up a value whose first significant digit is two or more places beyond
        // the last printed place.
        let mode = if value.scale() - value.precision() > scale { "DOWN" } else { self.rounding };
        let plain = value.round(scale, mode)?.to_plain_string();

        let (integer, fraction) = plain.split_once('.').unwrap_or((&plain, ""));
        let integer =
            format!("{:0>1$}", integer.trim_start_matches(['-', '0']), self.min_integer_digits);
        let fraction = format!("{:0<1$}", fraction.trim_end_matches('0'), self.min_fraction_digits);
        let integer = match integer.is_empty() && fraction.is_empty() {
            true => "0".into(),
            false => {
                group_digits(&integer, if self.grouping_used { self.grouping_size } else { 0 })
            }
        };
        let point = if self.always_shows_point || !fraction.is_empty() { "." } else { "" };
        Ok(format!("{integer}{point}{fraction}"))
    }
}

/// Inserts a comma between groups of `group_size` digits, counting from the right. Inserts none if
/// `group_size` is 0.
pub fn group_digits(digits: &str, group_size: usize) -> String {
    let mut grouped = String::new();
    for (index, digit) in digits.char_indices() {
        if index > 0 && (digits.len() - index).is_multiple_of(group_size) {
            grouped.push(',');
        }
        grouped.push(digit);
    }
    grouped
}
