//! The methods of `String`. As in Java, lengths and positions count UTF-16 code units.
//!
//! Strings are stored as UTF-8, so positions must be converted to byte offsets, and a string cannot
//! be split inside a surrogate pair.

use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::{
    BuiltinCall, CONSTANT, MethodTable, VARIADIC, ValueResult, character, format,
    index_or_minus_one,
};
use crate::data::{Decimal, Heap, Number, Primitive, Type, Value, parse_number};
use crate::error::{Fault, InterpResult, STRING_INDEX_OUT_OF_BOUNDS};

/// The cost of processing a string character by character, relative to copying it.
const CHAR_SCAN_COST_FACTOR: usize = 8;
/// The default delimiters of Groovy's `tokenize` and `split`.
const DEFAULT_DELIMITERS: &str = " \t\n\r\x0c";

/// The methods of a string, except those that take a regular expression.
pub const METHODS: MethodTable = &[
    ("length", 0, |c| Ok(utf16_len(c.this.text()?).into())),
    ("size", 0, |c| Ok(utf16_len(c.this.text()?).into())),
    ("isEmpty", 0, |c| Ok(c.this.text()?.is_empty().into())),
    ("isBlank", 0, |c| Ok(c.this.text()?.chars().all(character::is_whitespace).into())),
    ("contains", 1, |c| test(c, |text, needle| text.contains(needle))),
    ("startsWith", 1, |c| test(c, |text, needle| text.starts_with(needle))),
    ("startsWith", 2, |c| {
        let text = c.this.text()?;
        let from = c.args[1].int()?;
        let (reached, offset) = boundary(text, from);
        Ok((reached == from && text[offset..].starts_with(&**c.args[0].text()?)).into())
    }),
    ("endsWith", 1, |c| test(c, |text, needle| text.ends_with(needle))),
    ("equalsIgnoreCase", 1, |c| match &c.args[0] {
        Value::Null => Ok(false.into()),
        other => Ok((case_folded(c, c.this)? == case_folded(c, other)?).into()),
    }),
    ("compareTo", 1, |c| Ok(compare_utf16(charged_text(c, c.this)?, c.args[0].text()?).into())),
    ("compareToIgnoreCase", 1, compare_ignoring_case),
    ("indexOf", 1, index_of),
    ("indexOf", 2, index_of),
    ("lastIndexOf", 1, last_index_of),
    ("lastIndexOf", 2, last_index_of),
    ("chars", 0, |c| {
        c.heap.charge_item_memory(c.this.text_bytes())?;
        let units = c.this.text()?.encode_utf16().map(|unit| i32::from(unit).into()).collect();
        c.heap.new_list(units).and_then(|list| super::stream::from_list(c, list, Type::INT))
    }),
    ("charAt", 1, char_at),
    ("codePointAt", 1, |c| {
        let text = c.this.text()?;
        let begin = c.args[0].int()?;
        let unit = unit_at(text, begin)?;
        let supplementary =
            text[boundary(text, begin).1..].chars().next().filter(|_| unit & 0xfc00 == 0xd800);
        Ok(supplementary.map_or(unit.into(), |char| char as i32).into())
    }),
    ("substring", 1, substring),
    ("substring", 2, substring),
    ("toLowerCase", VARIADIC, |c| lower(c, c.this).and_then(|text| c.text(&text))),
    ("toUpperCase", VARIADIC, |c| {
        charged_text(c, c.this).and_then(|text| c.text(&text.to_uppercase()))
    }),
    ("trim", 0, |c| c.text(c.this.text()?.trim_matches(|char| char <= ' '))),
    ("strip", 0, |c| c.text(c.this.text()?.trim_matches(character::is_whitespace))),
    ("stripLeading", 0, |c| c.text(c.this.text()?.trim_start_matches(character::is_whitespace))),
    ("stripTrailing", 0, |c| c.text(c.this.text()?.trim_end_matches(character::is_whitespace))),
    ("concat", 1, |c| c.text(&[&**c.this.text()?, &c.string_arg(0)?].concat())),
    ("repeat", 1, |c| {
        repeat_text(c.heap, c.this.text()?, c.args[0].int()?).and_then(|text| c.text(&text))
    }),
    ("replace", 2, replace),
    ("splitOnToken", 1, |c| split(c, 0)),
    ("splitOnToken", 2, |c| split(c, c.args[1].int()?)),
    ("toCharArray", 0, |c| {
        c.heap.charge_item_scan(c.this.text_bytes())?;
        let units = c.this.text()?.encode_utf16().map(|unit| Number::Char(unit).into());
        c.heap.new_array(Type::CHAR, units.collect())
    }),
    ("encodeBase64", 0, |c| c.text(&BASE64_STANDARD.encode(c.this.text()?.as_bytes()))),
    ("decodeBase64", 0, |c| match BASE64_STANDARD.decode(c.this.text()?.as_bytes()) {
        Ok(bytes) => c.text(&String::from_utf8_lossy(&bytes)),
        Err(error) => Err(Fault::illegal_argument(format!("the string is not Base64: {error}"))),
    }),
    ("sha1", 0, |c| {
        charged_text(c, c.this).and_then(|text| c.text(&format!("{:x}", Sha1::digest(text))))
    }),
    ("sha256", 0, |c| {
        charged_text(c, c.this).and_then(|text| c.text(&format!("{:x}", Sha256::digest(text))))
    }),
    // The rest are Groovy's.
    ("toInteger", 0, |c| number(c, Primitive::Int)),
    ("toLong", 0, |c| number(c, Primitive::Long)),
    ("toFloat", 0, |c| number(c, Primitive::Float)),
    ("toDouble", 0, |c| number(c, Primitive::Double)),
    ("toBigDecimal", 0, |c| c.heap.new_decimal(Decimal::parse(c.this.text()?.trim())?)),
    ("toBoolean", 0, |c| {
        lower(c, c.this).map(|text| matches!(text.trim(), "true" | "y" | "1").into())
    }),
    ("isInteger", 0, |c| Ok(c.this.text()?.trim().parse::<i32>().is_ok().into())),
    ("isNumber", 0, |c| Ok(Decimal::parse(c.this.text()?.trim()).is_ok().into())),
    ("tokenize", 0, |c| tokenize(c, DEFAULT_DELIMITERS).and_then(|parts| c.list(parts))),
    ("tokenize", 1, |c| tokenize(c, &c.string_arg(0)?).and_then(|parts| c.list(parts))),
    ("split", 0, |c| {
        tokenize(c, DEFAULT_DELIMITERS).and_then(|parts| c.heap.new_array(Type::STRING, parts))
    }),
    ("capitalize", 0, |c| {
        let text = c.this.text()?;
        let (first, rest) = text.split_at(text.ceil_char_boundary(1));
        c.text(&(first.to_uppercase() + rest))
    }),
    ("reverse", 0, |c| {
        charged_text(c, c.this).and_then(|text| c.text(&text.chars().rev().collect::<String>()))
    }),
    ("take", 1, |c| clamped_offset(c).and_then(|at| c.text(&c.this.text()?[..at]))),
    ("drop", 1, |c| clamped_offset(c).and_then(|at| c.text(&c.this.text()?[at..]))),
    ("padLeft", 1, pad_left),
    ("padLeft", 2, pad_left),
    ("padRight", 1, pad_right),
    ("padRight", 2, pad_right),
];

/// The static members of `String`.
pub const STRING_STATICS: MethodTable = &[
    ("new", 0, |_| Ok("".into())),
    ("new", 1, |c| match &c.args[0] {
        Value::List(_) => of_chars(c),
        other => Ok(other.text()?.clone().into()),
    }),
    ("valueOf", 1, |c| match c.args[0] {
        Value::List(list) if c.heap.element_type(list) == Some(Type::CHAR) => of_chars(c),
        _ => value_of(c),
    }),
    ("format", VARIADIC, format::format),
    ("join", VARIADIC, |c| {
        let items =
            if let [_, set @ Value::Set(_)] = c.args { c.items_of(set)? } else { c.varargs(1)? };
        Ok(c.heap.join(&items, c.args.first().unwrap_or(&Value::Null).text()?)?.into())
    }),
    ("CASE_INSENSITIVE_ORDER", CONSTANT, |c| {
        c.partial(2, |c| c.call_on_first_arg(compare_ignoring_case))
    }),
];

/// The static members of `Boolean`.
pub const BOOLEAN_STATICS: MethodTable = &[
    ("TRUE", CONSTANT, |_| Ok(true.into())),
    ("FALSE", CONSTANT, |_| Ok(false.into())),
    ("parseBoolean", 1, parse_boolean),
    ("valueOf", 1, parse_boolean),
    ("toString", 1, value_of),
    ("compare", 2, |c| Ok(c.args[0].bool()?.cmp(&c.args[1].bool()?).into())),
];

/// Converts the first argument to a string. Null becomes `"null"`.
pub fn value_of<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    Ok(call.heap.display(&call.args[0])?.into())
}

fn parse_boolean<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    Ok(call.heap.display(&call.args[0])?.eq_ignore_ascii_case("true").into())
}

fn of_chars<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    let chars =
        call.varargs(0)?.into_iter().map(|it| Ok(Type::CHAR.convert_implicitly(it)?.int()? as u16));
    let text = String::from_utf16(&chars.collect::<InterpResult<Vec<_>>>()?);
    call.text(&text.map_err(|_| Fault::unsupported("the array holds half a surrogate pair"))?)
}

fn number<'a>(call: &BuiltinCall<'_, 'a>, ty: Primitive) -> ValueResult<'a> {
    parse_number(call.this.text()?.trim(), ty).map(Value::from)
}

fn test<'a>(call: &BuiltinCall<'_, 'a>, predicate: fn(&str, &str) -> bool) -> ValueResult<'a> {
    Ok(predicate(call.this.text()?, &call.string_arg(0)?).into())
}

/// Returns a string, and charges for processing it character by character.
fn charged_text<'v>(call: &mut BuiltinCall<'_, '_>, text: &'v Value<'_>) -> InterpResult<&'v str> {
    call.heap.budget.charge_scan(text.text_bytes() * CHAR_SCAN_COST_FACTOR)?;
    Ok(text.text()?)
}

fn lower(call: &mut BuiltinCall<'_, '_>, text: &Value<'_>) -> InterpResult<String> {
    charged_text(call, text).map(str::to_lowercase)
}

/// Folds case as Java's `equalsIgnoreCase` does, one character at a time.
fn case_folded(call: &mut BuiltinCall<'_, '_>, text: &Value<'_>) -> InterpResult<String> {
    Ok(charged_text(call, text)?
        .chars()
        .map(character::to_upper)
        .map(character::to_lower)
        .collect())
}

pub fn utf16_len(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.encode_utf16().count() }
}

/// Finds the first character boundary at or after the UTF-16 `position`, clamped to the end of
/// `text`. Returns the boundary's UTF-16 position and its byte offset.
fn boundary(text: &str, position: i64) -> (i64, usize) {
    if text.is_ascii() {
        let position = position.clamp(0, text.len() as i64);
        return (position, position as usize);
    }
    let mut reached = 0;
    for (offset, char) in text.char_indices() {
        if reached >= position {
            return (reached, offset);
        }
        reached += char.len_utf16() as i64;
    }
    (reached, text.len())
}

/// Converts a range of UTF-16 positions to a byte range. Fails if the range is out of bounds or
/// splits a surrogate pair.
pub fn byte_range(text: &str, begin: i64, end: i64) -> InterpResult<Range<usize>> {
    let ((first, from), (last, to)) = (boundary(text, begin), boundary(text, end));
    if (first, last) == (begin, end) && from <= to {
        return Ok(from..to);
    }

    let length = utf16_len(text);
    let message =
        format!("range [{begin}, {end}) is invalid for length {length} or splits a surrogate pair");
    let fault = Fault::new(STRING_INDEX_OUT_OF_BOUNDS, message);
    // Java would split the surrogate pair without an error, so that case must not be catchable.
    let is_in_bounds = (0..=end).contains(&begin) && end <= length as i64;
    Err(if is_in_bounds { fault.uncatchable() } else { fault })
}

fn clamped_offset(call: &BuiltinCall<'_, '_>) -> InterpResult<usize> {
    Ok(boundary(call.this.text()?, call.args[0].int()?).1)
}

fn unit_at(text: &str, position: i64) -> InterpResult<u16> {
    let unit = usize::try_from(position).ok().and_then(|position| match text.is_ascii() {
        true => text.as_bytes().get(position).map(|byte| u16::from(*byte)),
        false => text.encode_utf16().nth(position),
    });
    unit.ok_or_else(|| {
        let message = format!("index {position} is out of bounds for length {}", utf16_len(text));
        Fault::new(STRING_INDEX_OUT_OF_BOUNDS, message)
    })
}

pub fn char_at<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    Ok(Number::Char(unit_at(call.this.text()?, call.args[0].int()?)?).into())
}

pub fn substring<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    let text = call.this.text()?;
    let end = call.args.get(1).map_or(Ok(utf16_len(text) as i64), Value::int)?;
    call.text(&text[byte_range(text, call.args[0].int()?, end)?])
}

pub fn index_of<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    let (text, needle) = (call.this.text()?, &call.string_arg(0)?);
    let (_, start) = boundary(text, call.args.get(1).map_or(Ok(0), Value::int)?);
    let found = text[start..].find(&**needle);
    Ok(index_or_minus_one(found.map(|offset| utf16_len(&text[..start + offset]))))
}

fn last_index_of<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    let (text, needle) = (call.this.text()?, &call.string_arg(0)?);
    let last = call.args.get(1).map_or(Ok(i64::MAX), Value::int)?;
    let end = text.floor_char_boundary(boundary(text, last).1 + needle.len());
    let found = text[..end].rfind(&**needle).filter(|_| last >= 0);
    Ok(index_or_minus_one(found.map(|offset| utf16_len(&text[..offset]))))
}

/// Java's `compareTo`: the difference of the first code units that differ, or else of the lengths.
fn compare_utf16(a: &str, b: &str) -> i32 {
    match a.encode_utf16().zip(b.encode_utf16()).find(|(a, b)| a != b) {
        Some((a, b)) => i32::from(a) - i32::from(b),
        None => utf16_len(a) as i32 - utf16_len(b) as i32,
    }
}

fn compare_ignoring_case<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    Ok(compare_utf16(&case_folded(call, call.this)?, &case_folded(call, &call.args[0])?).into())
}

fn replace<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    let (text, old, new) = (call.this.text()?, &call.string_arg(0)?, &call.string_arg(1)?);
    // The result can be as long as the product of two inputs, so charge for the growth in advance.
    let count = text.matches(&**old).count();
    call.heap.charge_item_scan(count)?;
    call.heap.budget.charge_memory(count.saturating_mul(new.len().saturating_sub(old.len())))?;
    call.text(&text.replace(&**old, new))
}

/// Repeats `text`, charging for the result before it is allocated.
pub fn repeat_text(heap: &mut Heap<'_>, text: &str, count: i64) -> InterpResult<String> {
    let count = usize::try_from(count)
        .map_err(|_| Fault::illegal_argument("a count cannot be negative"))?;
    heap.budget.charge_memory(count.saturating_mul(text.len()))?;
    Ok(text.repeat(count))
}

/// Returns the padding that extends the receiver to the width in the first argument.
fn padding(call: &mut BuiltinCall<'_, '_>) -> InterpResult<String> {
    let filler = call.args.get(1).map_or(Ok(" "), |it| it.text().map(|text| &**text))?;
    let missing = call.args[0].int()?.saturating_sub(utf16_len(call.this.text()?) as i64).max(0);
    Ok(repeat_text(call.heap, filler, missing)?.chars().take(missing as usize).collect())
}

fn pad_left<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    padding(call).and_then(|padding| call.text(&(padding + call.this.text()?)))
}

fn pad_right<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    padding(call).and_then(|padding| call.text(&(call.this.text()?.to_string() + &padding)))
}

fn new_texts<'t, 'a>(
    call: &mut BuiltinCall<'_, 'a>,
    parts: impl Iterator<Item = &'t str>,
) -> InterpResult<Vec<Value<'a>>> {
    parts.map(|part| call.heap.budget.charge_step().and_then(|()| call.text(part))).collect()
}

/// Creates a `String[]`.
pub fn strings<'t, 'a>(
    call: &mut BuiltinCall<'_, 'a>,
    strings: impl Iterator<Item = &'t str>,
) -> ValueResult<'a> {
    new_texts(call, strings).and_then(|parts| call.heap.new_array(Type::STRING, parts))
}

/// Implements `splitOnToken`. Returns at most `limit` pieces, or all if `limit` is not positive.
fn split<'a>(call: &mut BuiltinCall<'_, 'a>, limit: i64) -> ValueResult<'a> {
    let text = call.this.text()?;
    let token = call.args[0].text()?;
    let limit = match usize::try_from(limit) {
        _ if token.is_empty() => 1,
        Ok(0) | Err(_) => usize::MAX,
        Ok(limit) => limit,
    };
    strings(call, text.splitn(limit, &**token))
}

/// Splits at any of the delimiter characters, and drops empty pieces.
fn tokenize<'a>(call: &mut BuiltinCall<'_, 'a>, delimiters: &str) -> InterpResult<Vec<Value<'a>>> {
    let text = charged_text(call, call.this)?;
    call.heap.budget.charge_scan(text.len().saturating_mul(delimiters.len()))?;
    new_texts(call, text.split(|char| delimiters.contains(char)).filter(|part| !part.is_empty()))
}
