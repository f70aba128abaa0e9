//! The methods of `String`. As in Java, lengths and positions count UTF-16 units.

use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::{Answer, CONSTANT, Call, Table, VARIADIC, format, index_or_minus_one, number};
use crate::data::Value;
use crate::error::{Fault, Outcome, STRING_INDEX_OUT_OF_BOUNDS};

/// Going through a string character by character takes this many times as long as copying it.
const WALK_COST: usize = 8;

/// The methods of a string, but for those that take a regular expression.
pub const METHODS: Table = &[
    ("length", 0, |c| Ok(units(c.this.text()?).into())),
    ("size", 0, |c| Ok(units(c.this.text()?).into())),
    ("isEmpty", 0, |c| Ok(c.this.text()?.is_empty().into())),
    ("isBlank", 0, |c| Ok(c.this.text()?.trim().is_empty().into())),
    ("contains", 1, |c| test(c, |text, part| text.contains(part))),
    ("startsWith", 1, |c| test(c, |text, part| text.starts_with(part))),
    ("startsWith", 2, |c| {
        let (text, from) = (c.this.text()?, c.args[1].int()?);
        let (reached, offset) = boundary(text, from);
        Ok((reached == from && text[offset..].starts_with(&**c.args[0].text()?)).into())
    }),
    ("endsWith", 1, |c| test(c, |text, part| text.ends_with(part))),
    ("equalsIgnoreCase", 1, |c| match &c.args[0] {
        Value::Null => Ok(false.into()),
        other => Ok((lower(c, c.this)? == lower(c, other)?).into()),
    }),
    ("compareTo", 1, |c| Ok(difference(walk(c, c.this)?, c.args[0].text()?).into())),
    ("compareToIgnoreCase", 1, compare_ignoring_case),
    ("indexOf", 1, index_of),
    ("indexOf", 2, index_of),
    ("lastIndexOf", 1, last_index_of),
    ("lastIndexOf", 2, last_index_of),
    ("chars", 0, |c| {
        c.heap.allocate_items(c.this.text_bytes())?;
        let units = c.this.text()?.encode_utf16().map(|unit| i64::from(unit).into()).collect();
        c.heap.new_list(units).and_then(|list| super::stream::over(c, list))
    }),
    ("charAt", 1, char_at),
    ("codePointAt", 1, |c| {
        let (text, begin) = (c.this.text()?, c.args[0].int()?);
        let range = cut(text, begin, begin.saturating_add(1))
            .or_else(|_| cut(text, begin, begin.saturating_add(2)))?;
        Ok(text[range].chars().map(|char| i64::from(u32::from(char))).sum::<i64>().into())
    }),
    ("substring", 1, substring),
    ("substring", 2, substring),
    ("toLowerCase", VARIADIC, |c| lower(c, c.this).and_then(|text| c.text(&text))),
    ("toUpperCase", VARIADIC, |c| walk(c, c.this).and_then(|text| c.text(&text.to_uppercase()))),
    ("trim", 0, |c| c.text(c.this.text()?.trim_matches(|char| char <= ' '))),
    ("strip", 0, |c| c.text(c.this.text()?.trim())),
    ("stripLeading", 0, |c| c.text(c.this.text()?.trim_start())),
    ("stripTrailing", 0, |c| c.text(c.this.text()?.trim_end())),
    ("concat", 1, |c| c.text(&[&**c.this.text()?, c.args[0].text()?].concat())),
    ("repeat", 1, |c| repeated(c, c.this.text()?, c.args[0].int()?).and_then(|text| c.text(&text))),
    ("replace", 2, replace),
    ("splitOnToken", 1, |c| split(c, 0)),
    ("splitOnToken", 2, |c| split(c, c.args[1].int()?)),
    ("toCharArray", 0, |c| parts(c, c.this.text()?.split_inclusive(|_| true))),
    ("encodeBase64", 0, |c| c.text(&BASE64_STANDARD.encode(c.this.text()?.as_bytes()))),
    ("decodeBase64", 0, |c| match BASE64_STANDARD.decode(c.this.text()?.as_bytes()) {
        Ok(bytes) => c.text(&String::from_utf8_lossy(&bytes)),
        Err(error) => Err(Fault::illegal(format!("the string is not Base64: {error}"))),
    }),
    ("sha1", 0, |c| walk(c, c.this).and_then(|text| c.text(&format!("{:x}", Sha1::digest(text))))),
    ("sha256", 0, |c| {
        walk(c, c.this).and_then(|text| c.text(&format!("{:x}", Sha256::digest(text))))
    }),
    // The rest are Groovy's.
    ("toInteger", 0, |c| number::parse_int(c.this.text()?.trim(), 10)),
    ("toLong", 0, |c| number::parse_int(c.this.text()?.trim(), 10)),
    ("toFloat", 0, |c| number::parse_float(c.this.text()?)),
    ("toDouble", 0, |c| number::parse_float(c.this.text()?)),
    ("toBoolean", 0, |c| {
        lower(c, c.this).map(|text| matches!(text.trim(), "true" | "y" | "1").into())
    }),
    ("isInteger", 0, |c| Ok(c.this.text()?.trim().parse::<i32>().is_ok().into())),
    ("isNumber", 0, |c| Ok(number::parse_float(c.this.text()?).is_ok().into())),
    ("tokenize", 0, |c| walk(c, c.this).and_then(|text| parts(c, text.split_whitespace()))),
    ("tokenize", 1, tokenize),
    ("capitalize", 0, |c| {
        let text = c.this.text()?;
        let (first, rest) = text.split_at(text.ceil_char_boundary(1));
        c.text(&(first.to_uppercase() + rest))
    }),
    ("reverse", 0, |c| {
        walk(c, c.this).and_then(|text| c.text(&text.chars().rev().collect::<String>()))
    }),
    ("take", 1, |c| clamped(c).and_then(|at| c.text(&c.this.text()?[..at]))),
    ("drop", 1, |c| clamped(c).and_then(|at| c.text(&c.this.text()?[at..]))),
    ("padLeft", 1, pad_left),
    ("padLeft", 2, pad_left),
    ("padRight", 1, pad_right),
    ("padRight", 2, pad_right),
];

/// The static side of `String`.
pub const STRING: Table = &[
    ("new", 0, |_| Ok("".into())),
    ("new", 1, |c| match &c.args[0] {
        Value::List(_) => c.rest(0).and_then(|chars| c.heap.join(&chars, "")).map(Value::Text),
        other => Ok(other.text()?.clone().into()),
    }),
    ("valueOf", 1, value_of),
    ("format", VARIADIC, format::format),
    ("join", VARIADIC, |c| {
        let items =
            if let [_, set @ Value::Set(_)] = c.args { c.items_of(set)? } else { c.rest(1)? };
        Ok(c.heap.join(&items, c.args.first().unwrap_or(&Value::Null).text()?)?.into())
    }),
    ("CASE_INSENSITIVE_ORDER", CONSTANT, |c| c.partial(2, |c| c.on_first(compare_ignoring_case))),
];

/// The static methods of `Character`. A character is a string of one.
pub const CHARACTER: Table = &[
    ("isDigit", 1, |c| is(c, |char| char.is_ascii_digit())),
    ("isLetter", 1, |c| is(c, char::is_alphabetic)),
    ("isAlphabetic", 1, |c| is(c, char::is_alphabetic)),
    ("isLetterOrDigit", 1, |c| is(c, char::is_alphanumeric)),
    ("isWhitespace", 1, |c| is(c, char::is_whitespace)),
    ("isUpperCase", 1, |c| is(c, char::is_uppercase)),
    ("isLowerCase", 1, |c| is(c, char::is_lowercase)),
    ("toUpperCase", 1, |c| c.text(&character(c)?.to_uppercase().to_string())),
    ("toLowerCase", 1, |c| c.text(&character(c)?.to_lowercase().to_string())),
    ("getNumericValue", 1, |c| Ok(character(c)?.to_digit(36).map_or(-1, i64::from).into())),
    ("toString", 1, value_of),
];

/// The static side of `Boolean`.
pub const BOOLEAN: Table = &[
    ("TRUE", CONSTANT, |_| Ok(true.into())),
    ("FALSE", CONSTANT, |_| Ok(false.into())),
    ("parseBoolean", 1, parse_boolean),
    ("valueOf", 1, parse_boolean),
    ("toString", 1, value_of),
    ("compare", 2, |c| Ok((c.args[0].bool()?.cmp(&c.args[1].bool()?) as i64).into())),
];

/// The first argument as a string, even if it is null.
pub fn value_of<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    Ok(call.heap.display(&call.args[0])?.into())
}

fn parse_boolean<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    Ok(call.heap.display(&call.args[0])?.eq_ignore_ascii_case("true").into())
}

fn character(call: &Call<'_, '_>) -> Outcome<char> {
    call.args[0].text()?.parse().map_err(|_| call.args[0].mismatch("char"))
}

fn is<'a>(call: &Call<'_, 'a>, holds: fn(char) -> bool) -> Answer<'a> {
    Ok(holds(character(call)?).into())
}

fn test<'a>(call: &Call<'_, 'a>, holds: fn(&str, &str) -> bool) -> Answer<'a> {
    Ok(holds(call.this.text()?, call.args[0].text()?).into())
}

/// A string that is about to be gone through character by character.
fn walk<'v>(call: &mut Call<'_, '_>, text: &'v Value<'_>) -> Outcome<&'v str> {
    call.heap.budget.scan(text.text_bytes() * WALK_COST)?;
    Ok(text.text()?)
}

fn lower(call: &mut Call<'_, '_>, text: &Value<'_>) -> Outcome<String> {
    walk(call, text).map(str::to_lowercase)
}

pub fn units(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.encode_utf16().count() }
}

/// The first place at or after `position` where `text` can be cut: its position, and its offset in
/// bytes. Past the end, that is the end.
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

/// The bytes between two positions.
pub fn cut(text: &str, begin: i64, end: i64) -> Outcome<Range<usize>> {
    let ((first, from), (last, to)) = (boundary(text, begin), boundary(text, end));
    if (first, last) == (begin, end) && from <= to {
        return Ok(from..to);
    }
    let length = units(text);
    let message =
        format!("range [{begin}, {end}) is not whole characters of a string of length {length}");
    Err(Fault::new(STRING_INDEX_OUT_OF_BOUNDS, message))
}

fn clamped(call: &Call<'_, '_>) -> Outcome<usize> {
    Ok(boundary(call.this.text()?, call.args[0].int()?).1)
}

pub fn char_at<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    let (text, begin) = (call.this.text()?, call.args[0].int()?);
    call.text(&text[cut(text, begin, begin.saturating_add(1))?])
}

pub fn substring<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    let text = call.this.text()?;
    let end = call.args.get(1).map_or(Ok(units(text) as i64), Value::int)?;
    call.text(&text[cut(text, call.args[0].int()?, end)?])
}

pub fn index_of<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    let (text, part) = (call.this.text()?, call.args[0].text()?);
    let (_, start) = boundary(text, call.args.get(1).map_or(Ok(0), Value::int)?);
    let found = text[start..].find(&**part);
    Ok(index_or_minus_one(found.map(|offset| units(&text[..start + offset]))))
}

fn last_index_of<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    let (text, part) = (call.this.text()?, call.args[0].text()?);
    let last = call.args.get(1).map_or(Ok(i64::MAX), Value::int)?;
    let end = text.floor_char_boundary(boundary(text, last).1 + part.len());
    let found = text[..end].rfind(&**part).filter(|_| last >= 0);
    Ok(index_or_minus_one(found.map(|offset| units(&text[..offset]))))
}

/// Java returns the difference of the first units that differ, or else of the lengths.
fn difference(a: &str, b: &str) -> i64 {
    match a.encode_utf16().zip(b.encode_utf16()).find(|(a, b)| a != b) {
        Some((a, b)) => i64::from(a) - i64::from(b),
        None => units(a) as i64 - units(b) as i64,
    }
}

fn compare_ignoring_case<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    Ok(difference(&lower(call, call.this)?, &lower(call, &call.args[0])?).into())
}

fn replace<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    let (text, old, new) = (call.this.text()?, call.args[0].text()?, call.args[1].text()?);
    // The result can be as long as the product of two inputs, so growth is paid for in advance.
    let count = text.matches(&**old).count();
    call.heap.scan_items(count)?;
    call.heap.budget.allocate(count.saturating_mul(new.len().saturating_sub(old.len())))?;
    call.text(&text.replace(&**old, new))
}

/// Paid for before it is built.
pub fn repeated(call: &mut Call<'_, '_>, text: &str, count: i64) -> Outcome<String> {
    let count = usize::try_from(count).map_err(|_| Fault::illegal("a count cannot be negative"))?;
    call.heap.budget.allocate(count.saturating_mul(text.len()))?;
    Ok(text.repeat(count))
}

/// What fills the receiver up to the width in the first argument.
fn padding(call: &mut Call<'_, '_>) -> Outcome<String> {
    let filler = call.args.get(1).map_or(Ok(" "), |it| it.text().map(|text| &**text))?;
    let missing = call.args[0].int()?.saturating_sub(units(call.this.text()?) as i64).max(0);
    Ok(repeated(call, filler, missing)?.chars().take(missing as usize).collect())
}

fn pad_left<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    padding(call).and_then(|padding| call.text(&(padding + call.this.text()?)))
}

fn pad_right<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    padding(call).and_then(|padding| call.text(&(call.this.text()?.to_string() + &padding)))
}

/// A list of strings.
pub fn parts<'t, 'a>(call: &mut Call<'_, 'a>, parts: impl Iterator<Item = &'t str>) -> Answer<'a> {
    let parts = parts.map(|part| call.heap.budget.step().and_then(|()| call.text(part)));
    parts.collect::<Outcome<_>>().and_then(|parts| call.list(parts))
}

/// Cuts at each token into at most `limit` parts, or into any number if that is not positive.
fn split<'a>(call: &mut Call<'_, 'a>, limit: i64) -> Answer<'a> {
    let (text, token) = (call.this.text()?, call.args[0].text()?);
    let limit = match usize::try_from(limit) {
        _ if token.is_empty() => 1,
        Ok(0) | Err(_) => usize::MAX,
        Ok(limit) => limit,
    };
    parts(call, text.splitn(limit, &**token))
}

/// Cuts at any of the argument's characters, and drops empty parts.
fn tokenize<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    let (text, delimiters) = (walk(call, call.this)?, call.args[0].text()?);
    call.heap.budget.scan(text.len().saturating_mul(delimiters.len()))?;
    parts(call, text.split(|char| delimiters.contains(char)).filter(|part| !part.is_empty()))
}
