//! Prints numbers as Java does: with the patterns of `DecimalFormat`, or as `Double.toString`.

use crate::limits::MAX_NUMBER_FORMAT_BYTES;
use crate::{Error, Result};

/// A `DecimalFormat` pattern such as `#,##0.00`, `0.0%` or `0.##E0`, in the root locale.
#[derive(Clone, Debug, Default)]
pub(crate) struct NumberFormat {
    positive: Affixes,
    negative: Affixes,
    /// 100 for a percentage, 1,000 for a per mille, and otherwise 1.
    multiplier: u16,
    min_integer_digits: usize,
    /// Applies only with an exponent.
    max_integer_digits: usize,
    min_fraction_digits: usize,
    max_fraction_digits: usize,
    /// The number of digits between commas, or 0 for no commas.
    group_digits: usize,
    always_shows_point: bool,
    min_exponent_digits: Option<usize>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Affixes {
    prefix: String,
    suffix: String,
}

/// The number `0.digits × 10^point`. The digits have no leading or trailing zeros.
struct Decimal {
    digits: String,
    point: i32,
}

/// The half of a pattern before or after the semicolon.
#[derive(Default)]
struct Subpattern {
    affixes: Affixes,
    number: String,
    multiplier: Option<u16>,
}

impl NumberFormat {
    pub fn new(pattern: &str) -> Result<Self> {
        if pattern.len() > MAX_NUMBER_FORMAT_BYTES {
            let reason =
                format!("a number format may have at most {MAX_NUMBER_FORMAT_BYTES} bytes");
            return Err(Error::illegal(reason));
        }
        Self::parse(pattern).ok_or_else(|| Error::illegal(format!("Malformed pattern [{pattern}]")))
    }

    fn parse(pattern: &str) -> Option<Self> {
        let mut chars = pattern.chars().peekable();
        let Subpattern { affixes: positive, number, multiplier } = Subpattern::parse(&mut chars)?;
        let negative = match chars.peek() {
            Some(_) => Some(Subpattern::parse(&mut chars)?.affixes).filter(|it| *it != positive),
            None => None,
        };
        let negative = negative.unwrap_or_else(|| Affixes {
            prefix: format!("-{}", positive.prefix),
            suffix: positive.suffix.clone(),
        });

        let (mantissa, exponent) = number.split_once('E').unzip();
        let mantissa = mantissa.unwrap_or(&number);
        let (grouped, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let integer = grouped.replace(',', "");
        let is_valid = !integer.contains("0#")
            && !grouped.ends_with(',')
            && !fraction.contains(['.', ','])
            && !fraction.contains("#0")
            && exponent.is_none_or(|it| !it.is_empty() && it.bytes().all(|digit| digit == b'0'));
        let zeros = |digits: &str| digits.matches('0').count();
        // Java reads `#.##` as `0.##`, and `.##` as `.0#`.
        let implies_zero = zeros(mantissa) == 0 && mantissa.contains('.') && mantissa.len() > 1;
        is_valid.then(|| Self {
            positive,
            negative,
            multiplier: multiplier.unwrap_or(1),
            min_integer_digits: zeros(&integer) + usize::from(implies_zero && !integer.is_empty()),
            max_integer_digits: integer.len(),
            min_fraction_digits: zeros(fraction) + usize::from(implies_zero && integer.is_empty()),
            max_fraction_digits: if pattern.is_empty() { 340 } else { fraction.len() },
            group_digits: grouped.rsplit_once(',').map_or(0, |(_, last)| last.len()),
            always_shows_point: mantissa.starts_with('.') || mantissa.ends_with('.'),
            min_exponent_digits: exponent.map(str::len),
        })
    }

    /// Prints a number, rounding a tie to the even digit.
    pub fn print(&self, number: f64) -> String {
        let magnitude = number.abs() * f64::from(self.multiplier);
        if magnitude.is_nan() {
            return "NaN".into();
        }
        let digits = match self.min_exponent_digits {
            _ if magnitude.is_infinite() => "∞".into(),
            Some(exponent_digits) => self.scientific(magnitude, exponent_digits),
            None => {
                let mut decimal = Decimal::parse(&format!("{magnitude:e}"));
                if decimal.digits.len() as i32 - decimal.point > self.max_fraction_digits as i32 {
                    decimal = Decimal::parse(&format!("{magnitude:.*}", self.max_fraction_digits));
                }
                self.plain(&decimal)
            }
        };
        self.with_affixes(&digits, number.is_sign_negative())
    }

    /// Like [`print`](Self::print), for an integer that a double may not hold exactly.
    pub fn print_integer(&self, number: i128) -> String {
        if self.min_exponent_digits.is_some() {
            return self.print(number as f64);
        }
        let magnitude = number.unsigned_abs().saturating_mul(self.multiplier.into());
        self.with_affixes(&self.plain(&Decimal::parse(&magnitude.to_string())), number < 0)
    }

    fn with_affixes(&self, digits: &str, is_negative: bool) -> String {
        let Affixes { prefix, suffix } = if is_negative { &self.negative } else { &self.positive };
        format!("{prefix}{digits}{suffix}")
    }

    fn plain(&self, decimal: &Decimal) -> String {
        let (integer, fraction) = decimal.split(self.min_integer_digits, self.min_fraction_digits);
        let mut text = String::new();
        for (at, digit) in integer.char_indices() {
            if at > 0 && (integer.len() - at).checked_rem(self.group_digits) == Some(0) {
                text.push(',');
            }
            text.push(digit);
        }
        if integer.is_empty() && fraction.is_empty() {
            text.push('0');
        }
        self.with_fraction(text, &fraction)
    }

    fn scientific(&self, magnitude: f64, exponent_digits: usize) -> String {
        let significant = (self.max_integer_digits + self.max_fraction_digits).max(1);
        let mut decimal = Decimal::parse(&format!("{magnitude:e}"));
        if decimal.digits.len() > significant {
            decimal = Decimal::parse(&format!("{magnitude:.*e}", significant - 1));
        }
        // In engineering notation, such as `##0.0E0`, the exponent is a multiple of `period`.
        let period = self.max_integer_digits as i32;
        let is_engineering = period > 1 && self.max_integer_digits > self.min_integer_digits;
        let min_integer_digits = if is_engineering { 1 } else { self.min_integer_digits };
        let exponent = match decimal.point {
            _ if decimal.digits.is_empty() => 0,
            point if is_engineering => (point - 1).div_euclid(period) * period,
            point => point - min_integer_digits as i32,
        };
        decimal.point -= exponent;
        let integer_digits = min_integer_digits.max(decimal.point.max(0) as usize);
        let min_digits = self.min_integer_digits + self.min_fraction_digits;
        let (integer, fraction) =
            decimal.split(integer_digits, min_digits.saturating_sub(integer_digits));
        let sign = if exponent < 0 { "-" } else { "" };
        let mantissa = self.with_fraction(integer, &fraction);
        format!("{mantissa}E{sign}{:0exponent_digits$}", exponent.abs())
    }

    fn with_fraction(&self, integer: String, fraction: &str) -> String {
        let has_point = self.always_shows_point || !fraction.is_empty();
        if has_point { format!("{integer}.{fraction}") } else { integer }
    }
}

impl Subpattern {
    /// Reads up to and including the next semicolon.
    fn parse(chars: &mut std::iter::Peekable<std::str::Chars<'_>>) -> Option<Self> {
        let mut parsed = Self::default();
        let mut is_quoted = false;
        while let Some(next) = chars.next() {
            let has_number = !parsed.number.is_empty();
            let Affixes { prefix, suffix } = &mut parsed.affixes;
            let is_in_number = has_number && suffix.is_empty();
            let affix = if has_number { suffix } else { prefix };
            match next {
                '\'' if chars.next_if_eq(&'\'').is_some() => affix.push('\''),
                '\'' => is_quoted = !is_quoted,
                _ if is_quoted => affix.push(next),
                ';' => break,
                '#' | '0' | ',' | '.' => parsed.number.push(next),
                'E' if is_in_number => parsed.number.push(next),
                '%' | '‰' if parsed.multiplier.is_some() => return None,
                '%' | '‰' => {
                    parsed.multiplier = Some(if next == '%' { 100 } else { 1000 });
                    affix.push(next);
                }
                _ => affix.push(next),
            }
        }
        (!is_quoted).then_some(parsed)
    }
}

impl Decimal {
    /// Parses a finite number without a sign, as Rust prints it.
    fn parse(text: &str) -> Self {
        let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
        let (integer, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all = format!("{integer}{fraction}");
        let digits = all.trim_start_matches('0');
        let point = exponent.parse().unwrap_or(0) + digits.len() as i32 - fraction.len() as i32;
        let digits = digits.trim_end_matches('0');
        Self { digits: digits.into(), point: if digits.is_empty() { 0 } else { point } }
    }

    /// Returns the digits before and after the point, padded with zeros to these lengths.
    fn split(&self, min_integer: usize, min_fraction: usize) -> (String, String) {
        let integer_digits = self.point.max(0) as usize;
        let (integer, fraction) = self.digits.split_at(integer_digits.min(self.digits.len()));
        let integer = format!("{integer:0<integer_digits$}");
        let fraction = "0".repeat((-self.point).max(0) as usize) + fraction;
        (format!("{integer:0>min_integer$}"), format!("{fraction:0<min_fraction$}"))
    }
}

/// Prints a number as `Double.toString` does, which is how it appears in the name of a bucket.
pub(super) fn java_double(number: f64) -> String {
    let sign = if number.is_sign_negative() { "-" } else { "" };
    if !number.is_finite() {
        return if number.is_nan() { "NaN".into() } else { format!("{sign}Infinity") };
    }
    let mut decimal = Decimal::parse(&format!("{:e}", number.abs()));
    let mut exponent = String::new();
    if !(-2..=7).contains(&decimal.point) {
        exponent = format!("E{}", decimal.point - 1);
        decimal.point = 1;
    }
    let (integer, fraction) = decimal.split(1, 1);
    format!("{sign}{integer}.{fraction}{exponent}")
}
