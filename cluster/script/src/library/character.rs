//! `Character`. Its static methods take a `char`, a code point, or a string of one character.

use std::sync::LazyLock;

use regex_syntax::hir::{Class, HirKind};

use super::{Answer, Call, Table, number, text};
use crate::data::{Kind, Number, Primitive, Type, Value};
use crate::error::{Fault, Outcome};

/// The methods of a `char`.
pub const METHODS: Table =
    &[("charValue", 0, |c| Ok(c.this.clone())), ("compareTo", 1, |c| compare(c.this, &c.args[0]))];

/// The static methods of `Character`.
pub const STATICS: Table = &[
    ("isDigit", 1, |c| is(c, |char| DIGITS.start_of(char).is_some())),
    ("isLetter", 1, |c| is(c, |char| LETTERS.start_of(char).is_some())),
    ("isAlphabetic", 1, |c| is(c, char::is_alphabetic)),
    ("isLetterOrDigit", 1, |c| is(c, |it| LETTERS.start_of(it).or(DIGITS.start_of(it)).is_some())),
    ("isWhitespace", 1, |c| is(c, is_whitespace)),
    ("isUpperCase", 1, |c| is(c, char::is_uppercase)),
    ("isLowerCase", 1, |c| is(c, char::is_lowercase)),
    ("toUpperCase", 1, |c| change_case(c, to_upper)),
    ("toLowerCase", 1, |c| change_case(c, to_lower)),
    ("getNumericValue", 1, numeric_value),
    ("compare", 2, |c| compare(&c.args[0], &c.args[1])),
    ("valueOf", 1, |c| Type::CHAR.accept(c.args[0].clone())),
    ("toString", 1, text::value_of),
];

/// The ranges of characters in a Unicode category.
struct Category(Vec<(char, char)>);

static DIGITS: LazyLock<Category> = LazyLock::new(|| Category::named("Nd"));
static LETTERS: LazyLock<Category> = LazyLock::new(|| Category::named("L"));

impl Category {
    fn named(name: &str) -> Category {
        let class = regex_syntax::parse(&format!(r"\p{{{name}}}")).map(|hir| hir.into_kind());
        let Ok(HirKind::Class(Class::Unicode(class))) = class else {
            unreachable!("{name} is a Unicode category")
        };
        Category(class.iter().map(|range| (range.start(), range.end())).collect())
    }

    /// The start of the range that has `char`, if one does.
    fn start_of(&self, char: char) -> Option<char> {
        let range = self.0.get(self.0.partition_point(|(_, end)| *end < char))?;
        Some(range.0).filter(|start| *start <= char)
    }
}

/// Java leaves out the spaces that do not break a line, and adds the separators of ASCII.
pub fn is_whitespace(char: char) -> bool {
    match char {
        '\u{85}' | '\u{a0}' | '\u{2007}' | '\u{202f}' => false,
        _ => char.is_whitespace() || ('\x1c'..='\x1f').contains(&char),
    }
}

/// A character whose capital takes several, such as `ß`, stays as it is.
pub fn to_upper(char: char) -> char {
    let mut upper = char.to_uppercase();
    upper.next().filter(|_| upper.next().is_none()).unwrap_or(char)
}

pub fn to_lower(char: char) -> char {
    char.to_lowercase().next().unwrap_or(char)
}

pub fn code(value: &Value<'_>) -> Outcome<i64> {
    match value {
        Value::Text(text) => {
            text.parse().map(|it: char| it as i64).map_err(|_| value.mismatch("char"))
        }
        _ => value.int(),
    }
}

/// `None` for half a surrogate pair.
fn argument(call: &Call<'_, '_>) -> Outcome<Option<char>> {
    Ok(Number::Long(code(&call.args[0])?).character().ok())
}

fn is<'a>(call: &Call<'_, 'a>, holds: fn(char) -> bool) -> Answer<'a> {
    Ok(argument(call)?.is_some_and(holds).into())
}

fn compare<'a>(a: &Value<'a>, b: &Value<'a>) -> Answer<'a> {
    let char = |value: &Value<'a>| Type::CHAR.accept(value.clone())?.number();
    Ok(number::compare(char(a)?, char(b)?))
}

/// The result has the type of the argument.
fn change_case<'a>(call: &mut Call<'_, 'a>, change: fn(char) -> char) -> Answer<'a> {
    let Some(changed) = argument(call)?.map(change) else { return Ok(call.args[0].clone()) };
    match call.args[0].kind() {
        Kind::String => call.text(&changed.to_string()),
        Kind::Char => Ok(Number::Int(changed as i32).cast(Primitive::Char).into()),
        _ => Ok((changed as i32).into()),
    }
}

fn numeric_value<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    let char = argument(call)?.unwrap_or_default();
    // Each script has its digits in a row, from zero.
    let digit = DIGITS.start_of(char).map(|zero| (char as u32 - zero as u32) % 10);
    match digit.or(char.to_digit(36)) {
        Some(value) => Ok(value.cast_signed().into()),
        None if char.is_numeric() => {
            Err(Fault::unsupported(format!("the numeric value of [{char}] is not supported")))
        }
        None => Ok((-1).into()),
    }
}
