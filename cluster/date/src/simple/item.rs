//! Compiles a `SimpleDateFormat` pattern into a list of items.

use crate::field::Field::{self, *};
use crate::locale::TextStyle;
use crate::offset::OffsetStyle;
use crate::pattern::{Token, tokenize};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug)]
pub(super) enum Item {
    Literal(char),
    /// A numeric field, and the number of times that its letter is repeated.
    Number(Field, usize),
    Text(Field, TextStyle),
    /// `z`.
    ZoneName {
        is_full: bool,
    },
    /// `Z`.
    Rfc822Offset,
    /// `X`.
    IsoOffset(OffsetStyle),
}

pub(super) fn compile(pattern: &str) -> Result<Vec<Item>> {
    let item = |token| match token {
        Token::Letters(letter, count) => item_for_letters(letter, count).ok_or_else(|| {
            let letters = letter.to_string().repeat(count.min(4));
            Error::invalid(format!("unknown pattern letters [{letters}]"))
        }),
        Token::Quoted(char) | Token::Other(char) => Ok(Item::Literal(char)),
        Token::UnclosedQuote => Err(Error::invalid("a quote is not closed")),
    };
    tokenize(pattern).map(item).collect()
}

fn item_for_letters(letter: char, count: usize) -> Option<Item> {
    let style = if count >= 4 { TextStyle::Full } else { TextStyle::Short };
    let field = match (letter, count) {
        ('G', _) => return Some(Item::Text(Era, TextStyle::Short)),
        ('M' | 'L', 3..) => return Some(Item::Text(Month, style)),
        ('E', _) => return Some(Item::Text(DayOfWeek, style)),
        ('a', _) => return Some(Item::Text(AmPm, style)),
        ('z', _) => return Some(Item::ZoneName { is_full: count >= 4 }),
        ('Z', _) => return Some(Item::Rfc822Offset),
        ('X', 1 | 2) => return Some(Item::IsoOffset(OffsetStyle::new("", count, count))),
        ('X', 3) => return Some(Item::IsoOffset(OffsetStyle::new(":", 2, 2))),
        ('y', _) => YearOfEra,
        ('Y', _) => WeekBasedYear,
        ('M' | 'L', _) => Month,
        ('w', _) => WeekOfYear,
        ('W', _) => WeekOfMonth,
        ('F', _) => AlignedWeekOfMonth,
        ('D', _) => DayOfYear,
        ('d', _) => DayOfMonth,
        ('u', _) => DayOfWeek,
        ('H', _) => HourOfDay,
        ('k', _) => ClockHourOfDay,
        ('K', _) => HourOfAmPm,
        ('h', _) => ClockHourOfAmPm,
        ('m', _) => Minute,
        ('s', _) => Second,
        ('S', _) => Milli,
        _ => return None,
    };
    Some(Item::Number(field, count))
}
