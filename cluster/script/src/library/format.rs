//! `String.format`.

use super::text::{repeat_text, utf16_len};
use super::{BuiltinCall, ValueResult, character};
use crate::data::{Decimal, Number, Value, ValueKind, group_digits};
use crate::error::{Fault, InterpResult};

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

/// Implements `String.format`. The arguments are an optional locale, the format, and its values.
pub fn format<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    let first = usize::from(call.args.first().is_some_and(|it| it.kind() == ValueKind::Locale));
    let mut rest = &**call.args.get(first).unwrap_or(&Value::Null).text()?;
    let args = call.varargs(first + 1)?;
    let mut next_index = 1..;
    let mut out = String::new();
    while let Some((before, after)) = rest.split_once('%') {
        call.heap.budget.charge_steps(STEPS_PER_SPECIFIER)?;
        out += before;
        rest = after;
        let specifier = Specifier::parse(&mut rest)
            .ok_or_else(|| Fault::unsupported("the format is malformed"))?;
        let text = match specifier.conversion {
            '%' => "%".to_owned(),
            'n' => "\n".to_owned(),
            _ => {
                let number = specifier.argument.or_else(|| next_index.next());
                let arg = number.and_then(|number| args.get(number.checked_sub(1)?));
                specifier.convert(
                    call,
                    arg.ok_or_else(|| Fault::illegal_argument("the format has too few arguments"))?,
                )?
            }
        };
        call.heap.budget.charge_memory(text.len())?;
        out += &specifier.pad(call, text)?;
    }
    call.text(&(out + rest))
}

fn take_chars<'f>(rest: &mut &'f str, allowed: &str) -> &'f str {
    let taken;
    (taken, *rest) = rest.split_at(rest.find(|char| !allowed.contains(char)).unwrap_or(rest.len()));
    taken
}

impl<'f> Specifier<'f> {
    fn parse(rest: &mut &'f str) -> Option<Self> {
        let number = |rest: &mut &str| {
            take_chars(rest, "0123456789").parse::<u32>().ok().map(|it| it as usize)
        };
        let mut after_argument = *rest;
        let argument =
            number(&mut after_argument).filter(|_| take_chars(&mut after_argument, "$") == "$");
        if argument.is_some() {
            *rest = after_argument;
        }
        let flags = take_chars(rest, "-0,+ ");
        let width = number(rest).unwrap_or(0);
        let precision = match take_chars(rest, ".") {
            "" => None,
            _ => Some(number(rest).filter(|digits| *digits <= MAX_PRECISION)?),
        };
        let mut chars = rest.chars();
        let conversion = chars.next()?;
        *rest = chars.as_str();
        Some(Specifier { argument, flags, width, precision, conversion })
    }

    fn convert<'a>(&self, call: &mut BuiltinCall<'_, 'a>, arg: &Value<'a>) -> InterpResult<String> {
        let text = match self.conversion.to_ascii_lowercase() {
            'b' => (!matches!(arg, Value::Null | Value::Bool(false))).to_string(),
            _ if arg.is_null() => "null".to_owned(),
            's' => {
                call.heap.display(arg)?.chars().take(self.precision.unwrap_or(usize::MAX)).collect()
            }
            'c' => Number::Long(character::code_point(arg)?).character()?.to_string(),
            'd' => self.add_sign_and_grouping(&arg.int()?.to_string()),
            'x' => format!("{:x}", unsigned(arg)?),
            'o' => format!("{:o}", unsigned(arg)?),
            'f' | 'e' => self.add_sign_and_grouping(&self.fractional(call, arg)?),
            other => {
                return Err(Fault::unsupported(format!(
                    "the conversion [%{other}] is not supported"
                )));
            }
        };
        Ok(if self.conversion.is_ascii_uppercase() { text.to_uppercase() } else { text })
    }

    /// Formats `%f` and `%e`. Java rounds the printed form of a `double`, so 2.675 becomes 2.68
    /// although its exact value is slightly less.
    fn fractional<'a>(
        &self,
        call: &mut BuiltinCall<'_, 'a>,
        arg: &Value<'a>,
    ) -> InterpResult<String> {
        let digits = self.precision.unwrap_or(6) as i64;
        let double = arg.double()?;
        let value = match arg {
            Value::Decimal(_) => call.heap.decimal_of(arg)?.abs(),
            _ if double.is_finite() => call.heap.decimal_of(&double.abs().into())?,
            _ => return Ok(Number::Double(double).to_string()),
        };
        call.heap.budget.charge_steps(digits as usize)?;
        let sign = if double.is_sign_negative() { "-" } else { "" };
        if self.conversion.eq_ignore_ascii_case(&'f') {
            return Ok(format!("{sign}{}", value.round(digits, "HALF_UP")?.to_plain_string()));
        }

        // Take the exponent after rounding, which can carry: 9.99 becomes 1.0e+01.
        let exponent =
            |it: &Decimal| if it.signum() == 0 { 0 } else { it.precision() - 1 - it.scale() };
        let exponent = exponent(&value.round(digits - exponent(&value), "HALF_UP")?);
        let mantissa = value.divide(&Decimal::new(1, -exponent)?, digits, "HALF_UP")?;
        Ok(format!("{sign}{}e{exponent:+03}", mantissa.to_plain_string()))
    }

    /// Adds the sign and the thousands separators that the flags request.
    fn add_sign_and_grouping(&self, mut number: &str) -> String {
        let mut text = take_chars(&mut number, "-").to_owned();
        if text.is_empty() && number != "NaN" {
            text.extend(self.flags.chars().find(|flag| matches!(flag, '+' | ' ')));
        }
        let integer_part = take_chars(&mut number, "0123456789");
        text + &group_digits(integer_part, if self.flags.contains(',') { 3 } else { 0 }) + number
    }

    fn pad(&self, call: &mut BuiltinCall<'_, '_>, mut text: String) -> InterpResult<String> {
        // `NaN` and `Infinity` are never padded with zeros.
        let (filler, pad_position) = match self.flags {
            flags if flags.contains('-') => (" ", text.len()),
            flags if flags.contains('0') && !text.ends_with(['N', 'y', 'Y']) => {
                ("0", usize::from(text.starts_with(['-', '+', ' '])))
            }
            _ => (" ", 0),
        };
        let missing = self.width.saturating_sub(utf16_len(&text));
        text.insert_str(pad_position, &repeat_text(call.heap, filler, missing as i64)?);
        Ok(text)
    }
}

/// Reinterprets an integer as unsigned, at the width of its type.
pub fn unsigned(integer: &Value<'_>) -> InterpResult<u64> {
    Ok(integer.int()?.cast_unsigned() & (u64::MAX >> (64 - integer.number()?.primitive().bits())))
}
