//! `Character`. Its static methods accept a `char`, a code point, or a one-character string.

use std::sync::LazyLock;

use regex_syntax::hir::{Class, HirKind};

use super::{BuiltinCall, MethodTable, ValueResult, number, text};
use crate::data::{Number, Primitive, Type, Value, ValueKind};
use crate::error::{Fault, InterpResult};

/// The methods of a `char`.
pub const METHODS: MethodTable =
    &[("charValue", 0, |c| Ok(c.this.clone())), ("compareTo", 1, |c| compare(c.this, &c.args[0]))];

/// The static methods of `Character`.
pub const STATICS: MethodTable = &[
    ("isDigit", 1, |c| test_char(c, |char| DIGITS.range_start(char).is_some())),
    ("isLetter", 1, |c| test_char(c, |char| LETTERS.range_start(char).is_some())),
    ("isAlphabetic", 1, |c| test_char(c, char::is_alphabetic)),
    ("isLetterOrDigit", 1, |c| {
        test_char(c, |it| LETTERS.range_start(it).or(DIGITS.range_start(it)).is_some())
    }),
    ("isWhitespace", 1, |c| test_char(c, is_whitespace)),
    ("isUpperCase", 1, |c| test_char(c, char::is_uppercase)),
    ("isLowerCase", 1, |c| test_char(c, char::is_lowercase)),
    ("toUpperCase", 1, |c| change_case(c, to_upper)),
    ("toLowerCase", 1, |c| change_case(c, to_lower)),
    ("getNumericValue", 1, numeric_value),
    ("compare", 2, |c| compare(&c.args[0], &c.args[1])),
    ("valueOf", 1, |c| Type::CHAR.convert_implicitly(c.args[0].clone())),
    ("toString", 1, text::value_of),
];

/// The ranges of characters in a Unicode category.
struct Category(Vec<(char, char)>);

static DIGITS: LazyLock<Category> = LazyLock::new(|| Category::by_name("Nd"));
static LETTERS: LazyLock<Category> = LazyLock::new(|| Category::by_name("L"));

impl Category {
    fn by_name(name: &str) -> Category {
        let class = regex_syntax::parse(&format!(r"\p{{{name}}}")).map(|hir| hir.into_kind());
        let Ok(HirKind::Class(Class::Unicode(class))) = class else {
            unreachable!("{name} is a Unicode category")
        };
        Category(class.iter().map(|range| (range.start(), range.end())).collect())
    }

    /// Returns the start of the range that contains `char`, or `None` if it is not in the category.
    fn range_start(&self, char: char) -> Option<char> {
        let range = self.0.get(self.0.partition_point(|(_, end)| *end < char))?;
        Some(range.0).filter(|start| *start <= char)
    }
}

/// Java's `isWhitespace`. Unlike Unicode's definition, it excludes U+0085 and the non-breaking
/// spaces, and includes the ASCII separators U+001C to U+001F.
pub fn is_whitespace(char: char) -> bool {
    match char {
        '\u{85}' | '\u{a0}' | '\u{2007}' | '\u{202f}' => false,
        _ => char.is_whitespace() || ('\x1c'..='\x1f').contains(&char),
    }
}

/// Converts to upper case. A character such as `ß`, whose upper case has several characters, is
/// returned unchanged.
pub fn to_upper(char: char) -> char {
    let mut upper = char.to_uppercase();
    upper.next().filter(|_| upper.next().is_none()).unwrap_or(char)
}

pub fn to_lower(char: char) -> char {
    char.to_lowercase().next().unwrap_or(char)
}

pub fn code_point(value: &Value<'_>) -> InterpResult<i64> {
    match value {
        Value::Text(text) => {
            text.parse().map(|it: char| it as i64).map_err(|_| value.mismatch("char"))
        }
        _ => value.int(),
    }
}

/// Returns the first argument as a character, or `None` if it is not one, such as a lone surrogate.
fn char_arg(call: &BuiltinCall<'_, '_>) -> InterpResult<Option<char>> {
    Ok(Number::Long(code_point(&call.args[0])?).character().ok())
}

fn test_char<'a>(call: &BuiltinCall<'_, 'a>, predicate: fn(char) -> bool) -> ValueResult<'a> {
    Ok(char_arg(call)?.is_some_and(predicate).into())
}

fn compare<'a>(a: &Value<'a>, b: &Value<'a>) -> ValueResult<'a> {
    let char = |value: &Value<'a>| Type::CHAR.convert_implicitly(value.clone())?.number();
    Ok(number::compare(char(a)?, char(b)?))
}

/// Changes the case of the argument. The result has the same type as the argument.
fn change_case<'a>(call: &mut BuiltinCall<'_, 'a>, change: fn(char) -> char) -> ValueResult<'a> {
    let Some(changed) = char_arg(call)?.map(change) else { return Ok(call.args[0].clone()) };
    match call.args[0].kind() {
        ValueKind::String => call.text(&changed.to_string()),
        ValueKind::Char => Ok(Number::Int(changed as i32).cast(Primitive::Char).into()),
        _ => Ok((changed as i32).into()),
    }
}

fn numeric_value<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    let char = char_arg(call)?.unwrap_or_default();
    // Unicode encodes each set of decimal digits consecutively, starting at zero.
    let digit = DIGITS.range_start(char).map(|zero| (char as u32 - zero as u32) % 10);
    match digit.or(char.to_digit(36)) {
        Some(value) => Ok(value.cast_signed().into()),
        None if char.is_numeric() => {
            Err(Fault::unsupported(format!("the numeric value of [{char}] is not supported")))
        }
        None => Ok((-1).into()),
    }
}
