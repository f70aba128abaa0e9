//! Compiles the text of a `DateTimeFormatter` pattern into a list of items.

use std::iter::Peekable;

use super::item::{Item, NumberItem, NumberStyle};
use crate::field::Field::{self, *};
use crate::locale::TextStyle;
use crate::offset::OffsetStyle;
use crate::{Error, Locale, Result};

/// The maximum nesting depth of optional sections. This bounds the recursion.
const MAX_DEPTH: usize = 32;
/// The number of digits in `Long.MAX_VALUE`.
const MAX_DIGITS: usize = 19;

/// A lexical unit of a pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Token {
    /// A pattern letter and the length of its run: `yyyy` is `Letters('y', 4)`.
    Letters(char, usize),
    Quoted(char),
    Other(char),
    UnclosedQuote,
}

/// Splits a pattern into tokens. Text in single quotes is literal, and `''` is a literal quote.
pub(crate) fn tokenize(pattern: &str) -> impl Iterator<Item = Token> {
    let mut chars = pattern.chars().peekable();
    let mut is_quoted = false;
    std::iter::from_fn(move || {
        loop {
            return match chars.next() {
                None => std::mem::take(&mut is_quoted).then_some(Token::UnclosedQuote),
                Some('\'') if chars.next_if_eq(&'\'').is_some() => Some(Token::Quoted('\'')),
                Some('\'') => {
                    is_quoted = !is_quoted;
                    continue;
                }
                Some(char) if is_quoted => Some(Token::Quoted(char)),
                Some(letter) if letter.is_ascii_alphabetic() => {
                    let repeats = std::iter::from_fn(|| chars.next_if_eq(&letter)).count();
                    Some(Token::Letters(letter, 1 + repeats))
                }
                Some(char) => Some(Token::Other(char)),
            };
        }
    })
}

/// Compiles a tokenised pattern. `allows_widths` enables the `d{1,2}` syntax, which only this
/// crate's built-in patterns may use.
pub(super) fn compile_items(
    tokens: impl Iterator<Item = Token>,
    locale: Locale,
    allows_widths: bool,
) -> Result<Vec<Item>> {
    Compiler { tokens: tokens.peekable(), locale, allows_widths }.section(0)
}

struct Compiler<I: Iterator> {
    tokens: Peekable<I>,
    locale: Locale,
    allows_widths: bool,
}

impl<I: Iterator<Item = Token>> Compiler<I> {
    /// Compiles the items up to the next `]`. The end of the pattern closes all open sections.
    fn section(&mut self, depth: usize) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        while let Some(token) = self.tokens.next() {
            items.push(match token {
                Token::Letters('p', width) => match self.tokens.next() {
                    Some(Token::Letters(letter, count)) => {
                        Item::Padded(width, self.letters(letter, count)?.into())
                    }
                    _ => return Err(Error::invalid("[p] must be followed by a pattern letter")),
                },
                Token::Letters(letter, count) => self.letters(letter, count)?,
                Token::Other('[') if depth == MAX_DEPTH => {
                    let what = format!("nesting more than {MAX_DEPTH} optional sections");
                    return Err(Error::unsupported(what));
                }
                Token::Other('[') => Item::Optional(self.section(depth + 1)?),
                Token::Other(']') if depth > 0 => break,
                Token::Other(char @ (']' | '{' | '}' | '#')) => {
                    return Err(Error::invalid(format!("[{char}] must be quoted")));
                }
                Token::Other(char) | Token::Quoted(char) => Item::Literal(char),
                Token::UnclosedQuote => return Err(Error::invalid("a quote is not closed")),
            });
        }
        reserve_digits(&mut items);
        Ok(items)
    }

    fn letters(&mut self, letter: char, count: usize) -> Result<Item> {
        if self.allows_widths && self.tokens.next_if_eq(&Token::Other('{')).is_some() {
            let (min, max) = (self.width(), self.width());
            return Ok(item_with_widths(letter, min, max));
        }
        let letters = || letter.to_string().repeat(count.min(MAX_DIGITS + 1));
        if matches!((letter, count), ('B', 1 | 4 | 5) | ('v', 1 | 4)) {
            return Err(Error::unsupported(format!("[{}] in a date pattern", letters())));
        }
        item_for_letters(letter, count, self.locale)
            .ok_or_else(|| Error::invalid(format!("unknown pattern letters [{}]", letters())))
    }

    /// Reads a number, and the comma or brace after it.
    fn width(&mut self) -> usize {
        let digits = self.tokens.by_ref().map_while(|token| match token {
            Token::Other(char) => char.to_digit(10),
            _ => None,
        });
        digits.fold(0, |width, digit| width * 10 + digit as usize)
    }
}

/// Implements Java's adjacent value parsing. In a pattern such as `yyyyMMdd`, the first number must
/// leave enough digits for the fixed-width numbers that directly follow it.
fn reserve_digits(items: &mut [Item]) {
    let mut first: Option<&mut NumberItem> = None;
    for item in items {
        match (item, &mut first) {
            (Item::Number(next), Some(first)) if next.is_fixed_width() => {
                first.reserved_digits += next.max_digits;
            }
            (Item::Number(next), first) => {
                if let Some(previous) = first.replace(next) {
                    previous.reserved_digits = 0;
                }
            }
            (_, first) => *first = None,
        }
    }
}

fn number_item(field: Field, style: NumberStyle, min_digits: usize, max_digits: usize) -> Item {
    Item::Number(NumberItem { field, style, min_digits, max_digits, reserved_digits: 0 })
}

fn field_for_letter(letter: char) -> Option<Field> {
    Some(match letter {
        'G' => Era,
        'u' => Year,
        'y' => YearOfEra,
        'Y' => WeekBasedYear,
        'Q' | 'q' => Quarter,
        'M' | 'L' => Month,
        'w' => WeekOfYear,
        'W' => WeekOfMonth,
        'F' => AlignedWeekOfMonth,
        'd' => DayOfMonth,
        'D' => DayOfYear,
        'g' => ModifiedJulianDay,
        'E' | 'e' | 'c' => DayOfWeek,
        'a' => AmPm,
        'H' => HourOfDay,
        'k' => ClockHourOfDay,
        'K' => HourOfAmPm,
        'h' => ClockHourOfAmPm,
        'm' => Minute,
        's' => Second,
        'S' | 'n' => Nano,
        'A' => MilliOfDay,
        'N' => NanoOfDay,
        _ => return None,
    })
}

fn item_for_letters(letter: char, count: usize, locale: Locale) -> Option<Item> {
    let Some(field) = field_for_letter(letter) else {
        return zone_item(letter, count);
    };
    Some(match (letter, count) {
        ('u' | 'y' | 'Y', 2) => number_item(field, NumberStyle::TwoDigitYear, 2, 2),
        ('u' | 'y' | 'Y', 1 | 3) | ('g', ..=MAX_DIGITS) => {
            number_item(field, NumberStyle::Signed, count, MAX_DIGITS)
        }
        ('u' | 'y' | 'Y', ..=MAX_DIGITS) => {
            number_item(field, NumberStyle::SignedIfWide, count, MAX_DIGITS)
        }
        ('Q' | 'q' | 'M' | 'L' | 'F' | 'd' | 'D' | 'H' | 'k' | 'K' | 'h' | 'm' | 's', 1) => {
            number_item(field, NumberStyle::Signed, 1, MAX_DIGITS)
        }
        ('Q' | 'q' | 'M' | 'L' | 'd' | 'H' | 'k' | 'K' | 'h' | 'm' | 's', 2) | ('W', 1) => {
            number_item(field, NumberStyle::Unsigned, count, count)
        }
        ('e', 1 | 2) | ('c', 1) => number_item(LocalDayOfWeek, NumberStyle::Unsigned, count, count),
        ('w', 1 | 2) => number_item(field, NumberStyle::Unsigned, count, 2),
        ('D', 2 | 3) => number_item(field, NumberStyle::Unsigned, count, 3),
        ('S', ..=9) => number_item(field, NumberStyle::Fraction, count, count),
        ('A' | 'n' | 'N', ..=MAX_DIGITS) => {
            number_item(field, NumberStyle::Unsigned, count, MAX_DIGITS)
        }
        ('q', 3) if locale == Locale::Root => Item::Text(field, TextStyle::Narrow),
        ('G' | 'E', ..=3) | ('Q' | 'q' | 'M' | 'L' | 'e' | 'c', 3) | ('a', 1) => {
            Item::Text(field, TextStyle::Short)
        }
        ('G' | 'E' | 'Q' | 'q' | 'M' | 'L' | 'e' | 'c', 4) => Item::Text(field, TextStyle::Full),
        ('G' | 'E' | 'Q' | 'q' | 'M' | 'L' | 'e' | 'c', 5) => Item::Text(field, TextStyle::Narrow),
        _ => return None,
    })
}

fn zone_item(letter: char, count: usize) -> Option<Item> {
    Some(match (letter, count) {
        ('V', 2) => Item::ZoneId,
        ('z', ..=4) => Item::ZoneName { is_full: count == 4 },
        ('O', 1) => {
            Item::GmtOffset(OffsetStyle { pads_hour: false, ..OffsetStyle::new(":", 1, 3) })
        }
        ('O' | 'Z', 4) => Item::GmtOffset(OffsetStyle::ID),
        ('Z', ..=3) => return zone_item('x', 2),
        ('Z', 5) => return zone_item('X', 5),
        ('X' | 'x', ..=5) => {
            let (style, zero) = match count {
                1 => (OffsetStyle::new("", 1, 2), "+00"),
                2 | 4 => (OffsetStyle::new("", 2, 1 + count / 2), "+0000"),
                _ => (OffsetStyle::new(":", 2, 1 + count / 2), "+00:00"),
            };
            Item::Offset { style, zero: if letter == 'X' { "Z" } else { zero } }
        }
        _ => return None,
    })
}

/// Compiles a letter with explicit widths, such as `d{1,2}`. These are the items that Java's
/// `DateTimeFormatterBuilder` can create but its pattern letters cannot express.
fn item_with_widths(letter: char, min: usize, max: usize) -> Item {
    match (letter, field_for_letter(letter)) {
        ('X', _) => {
            let style = OffsetStyle { min_parsed_parts: min, max_parts: max, ..OffsetStyle::ID };
            Item::Offset { style, zero: "Z" }
        }
        ('V', _) => Item::RegionId,
        ('S', _) => number_item(Nano, NumberStyle::Fraction, min, max),
        (_, Some(year @ (Year | WeekBasedYear))) if min >= 4 && max > min => {
            number_item(year, NumberStyle::SignedIfWide, min, max)
        }
        (_, Some(year @ (Year | WeekBasedYear))) => {
            number_item(year, NumberStyle::Signed, min, max)
        }
        (_, field) => number_item(
            field.expect("built-in patterns are valid"),
            NumberStyle::Unsigned,
            min,
            max,
        ),
    }
}
