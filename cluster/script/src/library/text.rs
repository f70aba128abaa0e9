//! The methods of `String`. As in Java, lengths and positions count UTF-16 units.

use super::{Call, Table, index_or_minus_one};
use crate::data::Value;
use crate::error::{Fault, Outcome, STRING_INDEX_OUT_OF_BOUNDS};

/// The methods of a string.
pub const METHODS: Table = &[
    ("length", 0, |c| Ok(units(c.this.text()?).into())),
    ("size", 0, |c| Ok(units(c.this.text()?).into())),
    ("isEmpty", 0, |c| Ok(c.this.text()?.is_empty().into())),
    ("isBlank", 0, |c| Ok(c.this.text()?.trim().is_empty().into())),
    ("contains", 1, |c| test(c, |text, part| text.contains(part))),
    ("startsWith", 1, |c| test(c, |text, part| text.starts_with(part))),
    ("endsWith", 1, |c| test(c, |text, part| text.ends_with(part))),
    ("equalsIgnoreCase", 1, |c| match c.args[0] {
        Value::Null => Ok(false.into()),
        _ => test(c, |a, b| a.to_lowercase() == b.to_lowercase()),
    }),
    ("compareTo", 1, compare_to),
    ("indexOf", 1, |c| index_of(c, 0)),
    ("indexOf", 2, |c| index_of(c, c.args[1].int()?)),
    ("lastIndexOf", 1, last_index_of),
    ("charAt", 1, |c| slice(c, c.args[0].int()?.saturating_add(1))),
    ("substring", 1, |c| slice(c, units(c.this.text()?) as i64)),
    ("substring", 2, |c| slice(c, c.args[1].int()?)),
    ("toLowerCase", 0, |c| new(c, &c.this.text()?.to_lowercase())),
    ("toUpperCase", 0, |c| new(c, &c.this.text()?.to_uppercase())),
    ("trim", 0, |c| new(c, c.this.text()?.trim_matches(|char| char <= ' '))),
    ("strip", 0, |c| new(c, c.this.text()?.trim())),
    ("concat", 1, |c| new(c, &[&**c.this.text()?, c.args[0].text()?].concat())),
    ("replace", 2, replace),
    ("splitOnToken", 1, |c| split(c, 0)),
    ("splitOnToken", 2, |c| split(c, c.args[1].int()?)),
];

/// The static methods of `String`.
pub const STRING: Table = &[
    ("valueOf", 1, value_of),
    ("join", 2, |c| {
        let items = c.heap.copy_items(c.args[1].list()?)?;
        Ok(c.heap.join(&items, c.args[0].text()?)?.into())
    }),
];

/// The static methods of `Boolean`, all of which convert to or from text.
pub const BOOLEAN: Table =
    &[("parseBoolean", 1, parse_boolean), ("valueOf", 1, parse_boolean), ("toString", 1, value_of)];

/// The first argument as a string, even if it is null.
pub fn value_of<'a>(call: &mut Call<'_, 'a>) -> Outcome<Value<'a>> {
    Ok(call.heap.display(&call.args[0])?.into())
}

fn parse_boolean<'a>(call: &mut Call<'_, 'a>) -> Outcome<Value<'a>> {
    Ok(call.heap.display(&call.args[0])?.eq_ignore_ascii_case("true").into())
}

fn new<'a>(call: &mut Call<'_, 'a>, text: &str) -> Outcome<Value<'a>> {
    Ok(call.heap.new_text(text)?.into())
}

fn test<'a>(call: &Call<'_, 'a>, holds: fn(&str, &str) -> bool) -> Outcome<Value<'a>> {
    Ok(holds(call.this.text()?, call.args[0].text()?).into())
}

fn units(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.encode_utf16().count() }
}

/// Every place where `text` can be cut, as a position and as an offset in bytes.
fn boundaries(text: &str) -> impl Iterator<Item = (i64, usize)> {
    let ends = text.chars().scan((0, 0), |(position, offset), char| {
        *position += char.len_utf16() as i64;
        *offset += char.len_utf8();
        Some((*position, *offset))
    });
    std::iter::once((0, 0)).chain(ends)
}

/// The text from the first argument up to `end`.
fn slice<'a>(call: &mut Call<'_, 'a>, end: i64) -> Outcome<Value<'a>> {
    let (text, begin) = (call.this.text()?, call.args[0].int()?);
    let offset = |wanted| boundaries(text).find(|(position, _)| *position == wanted);
    match (offset(begin), offset(end)) {
        (Some((_, from)), Some((_, to))) if from <= to => new(call, &text[from..to]),
        _ => {
            let length = units(text);
            let message = format!(
                "range [{begin}, {end}) is not whole characters of a string of length {length}"
            );
            Err(Fault::new(STRING_INDEX_OUT_OF_BOUNDS, message))
        }
    }
}

fn index_of<'a>(call: &Call<'_, 'a>, from: i64) -> Outcome<Value<'a>> {
    let (text, part) = (call.this.text()?, call.args[0].text()?);
    let start = boundaries(text).find(|(position, _)| *position >= from);
    let start = start.map_or(text.len(), |(_, offset)| offset);
    let found = text[start..].find(&**part);
    Ok(index_or_minus_one(found.map(|offset| units(&text[..start + offset]))))
}

fn last_index_of<'a>(call: &mut Call<'_, 'a>) -> Outcome<Value<'a>> {
    let (text, part) = (call.this.text()?, call.args[0].text()?);
    Ok(index_or_minus_one(text.rfind(&**part).map(|offset| units(&text[..offset]))))
}

/// Java returns the difference of the first units that differ, or else of the lengths.
fn compare_to<'a>(call: &mut Call<'_, 'a>) -> Outcome<Value<'a>> {
    let (a, b) = (call.this.text()?, call.args[0].text()?);
    Ok(match a.encode_utf16().zip(b.encode_utf16()).find(|(a, b)| a != b) {
        Some((a, b)) => (i64::from(a) - i64::from(b)).into(),
        None => (units(a) as i64 - units(b) as i64).into(),
    })
}

fn replace<'a>(call: &mut Call<'_, 'a>) -> Outcome<Value<'a>> {
    let (text, old, new_part) = (call.this.text()?, call.args[0].text()?, call.args[1].text()?);
    // The result can be as long as the product of two inputs, so growth is paid for in advance.
    let count = text.matches(&**old).count();
    call.heap.scan_items(count)?;
    call.heap.budget.allocate(count.saturating_mul(new_part.len().saturating_sub(old.len())))?;
    new(call, &text.replace(&**old, new_part))
}

/// Cuts at each token into at most `limit` parts, or into any number if that is not positive.
fn split<'a>(call: &mut Call<'_, 'a>, limit: i64) -> Outcome<Value<'a>> {
    let (text, token) = (call.this.text()?, call.args[0].text()?);
    let limit = match usize::try_from(limit) {
        _ if token.is_empty() => 1,
        Ok(0) | Err(_) => usize::MAX,
        Ok(limit) => limit,
    };
    let mut parts = Vec::new();
    for part in text.splitn(limit, &**token) {
        call.heap.budget.step()?;
        parts.push(new(call, part)?);
    }
    Ok(call.heap.new_list(parts)?.into())
}
