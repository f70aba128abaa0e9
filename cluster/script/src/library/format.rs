//! `String.format`.

use super::text::{repeated, units};
use super::{Answer, Call, character};
use crate::data::{Decimal, Kind, Number, Value, group_digits};
use crate::error::{Fault, Outcome};

const STEPS_PER_SPECIFIER: usize = 8;
const MAX_PRECISION: usize = 1000;

/// `%[argument$][flags][width][.precision]conversion`.
struct Specifier<'f> {
    argument: Option<usize>,
    flags: &'f str,
    width: usize,
    precision: Option<usize>,
    conversion: char,
}

/// Takes an optional locale, a format, and its arguments.
pub fn format<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    let first = usize::from(call.args.first().is_some_and(|it| it.kind() == Kind::Locale));
    let mut rest = &**call.args.get(first).unwrap_or(&Value::Null).text()?;
    let (args, mut in_turn, mut out) = (call.rest(first + 1)?, 1.., String::new());
    while let Some((before, after)) = rest.split_once('%') {
        call.heap.budget.spend(STEPS_PER_SPECIFIER)?;
        out += before;
        rest = after;
        let specifier = Specifier::parse(&mut rest)
            .ok_or_else(|| Fault::unsupported("the format is malformed"))?;
        let text = match specifier.conversion {
            '%' => "%".to_owned(),
            'n' => "\n".to_owned(),
            _ => {
                let number = specifier.argument.or_else(|| in_turn.next());
                let arg = number.and_then(|number| args.get(number.checked_sub(1)?));
                specifier.convert(
                    call,
                    arg.ok_or_else(|| Fault::illegal("the format has too few arguments"))?,
                )?
            }
        };
        call.heap.budget.allocate(text.len())?;
        out += &specifier.pad(call, text)?;
    }
    call.text(&(out + rest))
}

fn take<'f>(rest: &mut &'f str, wanted: &str) -> &'f str {
    let taken;
    (taken, *rest) = rest.split_at(rest.find(|char| !wanted.contains(char)).unwrap_or(rest.len()));
    taken
}

impl<'f> Specifier<'f> {
    fn parse(rest: &mut &'f str) -> Option<Self> {
        let number =
            |rest: &mut &str| take(rest, "0123456789").parse::<u32>().ok().map(|it| it as usize);
        let mut after_argument = *rest;
        let argument =
            number(&mut after_argument).filter(|_| take(&mut after_argument, "$") == "$");
        if argument.is_some() {
            *rest = after_argument;
        }
        let (flags, width) = (take(rest, "-0,+ "), number(rest).unwrap_or(0));
        let precision = match take(rest, ".") {
            "" => None,
            _ => Some(number(rest).filter(|digits| *digits <= MAX_PRECISION)?),
        };
        let mut chars = rest.chars();
        let conversion = chars.next()?;
        *rest = chars.as_str();
        Some(Specifier { argument, flags, width, precision, conversion })
    }

    fn convert<'a>(&self, call: &mut Call<'_, 'a>, arg: &Value<'a>) -> Outcome<String> {
        let text = match self.conversion.to_ascii_lowercase() {
            'b' => (!matches!(arg, Value::Null | Value::Bool(false))).to_string(),
            _ if arg.is_null() => "null".to_owned(),
            's' => {
                call.heap.display(arg)?.chars().take(self.precision.unwrap_or(usize::MAX)).collect()
            }
            'c' => Number::Long(character::code(arg)?).character()?.to_string(),
            'd' => self.decorate(&arg.int()?.to_string()),
            'x' => format!("{:x}", unsigned(arg)?),
            'o' => format!("{:o}", unsigned(arg)?),
            'f' | 'e' => self.decorate(&self.fractional(call, arg)?),
            other => {
                return Err(Fault::unsupported(format!(
                    "the conversion [%{other}] is not supported"
                )));
            }
        };
        Ok(if self.conversion.is_ascii_uppercase() { text.to_uppercase() } else { text })
    }

    /// Java rounds the number as it is printed, so 2.675 becomes 2.68 although it is a little less.
    fn fractional<'a>(&self, call: &mut Call<'_, 'a>, arg: &Value<'a>) -> Outcome<String> {
        let (digits, double) = (self.precision.unwrap_or(6) as i64, arg.float()?);
        let value = match arg {
            Value::Decimal(_) => call.heap.decimal_of(arg)?.abs(),
            _ if double.is_finite() => call.heap.decimal_of(&double.abs().into())?,
            _ => return Ok(Number::Double(double).to_string()),
        };
        call.heap.budget.spend(digits as usize)?;
        let sign = if double.is_sign_negative() { "-" } else { "" };
        if self.conversion.eq_ignore_ascii_case(&'f') {
            return Ok(format!("{sign}{}", value.round(digits, "HALF_UP")?.to_plain_string()));
        }
        let exponent =
            |it: &Decimal| if it.signum() == 0 { 0 } else { it.precision() - 1 - it.scale() };
        let exponent = exponent(&value.round(digits - exponent(&value), "HALF_UP")?);
        let mantissa = value.divide(&Decimal::new(1, -exponent)?, digits, "HALF_UP")?;
        Ok(format!("{sign}{}e{exponent:+03}", mantissa.to_plain_string()))
    }

    /// Adds the sign and the separators that the flags ask for.
    fn decorate(&self, mut number: &str) -> String {
        let mut text = take(&mut number, "-").to_owned();
        if text.is_empty() && number != "NaN" {
            text.extend(self.flags.chars().find(|flag| matches!(flag, '+' | ' ')));
        }
        let whole = take(&mut number, "0123456789");
        text + &group_digits(whole, if self.flags.contains(',') { 3 } else { 0 }) + number
    }

    fn pad(&self, call: &mut Call<'_, '_>, mut text: String) -> Outcome<String> {
        // Zeros are not put before `NaN` or `Infinity`.
        let (filler, place) = match self.flags {
            flags if flags.contains('-') => (" ", text.len()),
            flags if flags.contains('0') && !text.ends_with(['N', 'y', 'Y']) => {
                ("0", usize::from(text.starts_with(['-', '+', ' '])))
            }
            _ => (" ", 0),
        };
        let missing = self.width.saturating_sub(units(&text));
        text.insert_str(place, &repeated(call.heap, filler, missing as i64)?);
        Ok(text)
    }
}

/// The bits of an integer, as many as its type has.
pub fn unsigned(integer: &Value<'_>) -> Outcome<u64> {
    Ok(integer.int()?.cast_unsigned() & (u64::MAX >> (64 - integer.number()?.primitive().bits())))
}
