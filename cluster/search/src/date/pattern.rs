//! Java's date patterns, such as `yyyy-MM-dd[ HH:mm]`. `strftime` has no optional parts, and does
//! not say which parts a date has left out.

use std::fmt::Write;
use std::iter::Peekable;
use std::str::Chars;

use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};

use super::End;

const MONTHS: &str =
    "January February March April May June July August September October November December";
const DAYS: &str = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday";
const HALVES: &str = "AM PM";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Part {
    Year,
    ShortYear,
    Month,
    Day,
    Weekday,
    Hour,
    ClockHour,
    Half,
    Minute,
    Second,
    Milli,
    OffsetSeconds,
}

type Parts = [Option<i32>; Part::OffsetSeconds as usize + 1];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Item {
    Literal(char),
    Digits {
        part: Part,
        least: usize,
        most: usize,
        written: usize,
    },
    /// One of some names, which count from 1. At most `length` letters of it are written.
    Name {
        part: Part,
        names: &'static str,
        length: usize,
    },
    Offset {
        utc: &'static str,
    },
    Optional(Vec<Item>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Pattern(Vec<Item>);

impl Pattern {
    /// Unless `is_strict`, a number may lack its leading zeros.
    pub fn new(pattern: &str, is_strict: bool) -> Option<Self> {
        items(&mut pattern.chars().peekable(), is_strict, None)
            .filter(|it| !it.is_empty())
            .map(Self)
    }

    pub fn read(&self, text: &str, end: End, zone: &TimeZone) -> Option<i64> {
        let mut parts = Parts::default();
        read(&self.0, text, &mut parts).filter(|rest| rest.is_empty())?;
        let get = |part: Part| parts[part as usize];
        let or_end =
            |given: Option<i32>, last| given.unwrap_or(if end == End::Last { last } else { 0 });
        let small = |number: i32| i8::try_from(number).ok();
        let clock =
            get(Part::ClockHour).map(|hour| hour % 12 + 12 * (get(Part::Half).unwrap_or(1) - 1));
        let year = get(Part::Year).or(get(Part::ShortYear).map(|year| 2000 + year));
        let civil = DateTime::new(
            year.unwrap_or(1970).try_into().ok()?,
            small(get(Part::Month).unwrap_or(1))?,
            small(get(Part::Day).unwrap_or(1))?,
            small(or_end(get(Part::Hour).or(clock), 23))?,
            small(or_end(get(Part::Minute), 59))?,
            small(or_end(get(Part::Second), 59))?,
            or_end(get(Part::Milli), 999) * 1_000_000,
        )
        .ok()?;
        // jiff's timestamps end before 9999-12-31, which is how many databases say "never".
        let offset_seconds = get(Part::OffsetSeconds).unwrap_or_else(|| {
            let time = zone.to_timestamp(civil);
            time.map_or(0, |time| {
                civil.duration_since(Offset::UTC.to_datetime(time)).as_secs() as i32
            })
        });
        let since_epoch = civil.duration_since(DateTime::constant(1970, 1, 1, 0, 0, 0, 0));
        Some(since_epoch.as_millis() as i64 - 1000 * i64::from(offset_seconds))
    }

    pub fn write(&self, time: DateTime) -> String {
        let mut out = String::new();
        write(&self.0, time, &mut out);
        out
    }
}

/// The items up to `closer`.
fn items(
    chars: &mut Peekable<Chars<'_>>,
    is_strict: bool,
    closer: Option<char>,
) -> Option<Vec<Item>> {
    let (mut found, mut is_quoted) = (Vec::new(), false);
    loop {
        match chars.next() {
            next if next == closer && !is_quoted => return Some(found),
            Some('\'') if chars.next_if_eq(&'\'').is_some() => found.push(Item::Literal('\'')),
            Some('\'') => is_quoted = !is_quoted,
            Some('[') if !is_quoted => {
                found.push(Item::Optional(items(chars, is_strict, Some(']'))?))
            }
            Some(letter) if letter.is_ascii_alphabetic() && !is_quoted => {
                let count = 1 + std::iter::from_fn(|| chars.next_if_eq(&letter)).count();
                found.push(item(letter, count, is_strict)?);
            }
            other => found.push(Item::Literal(other?)),
        }
    }
}

fn item(letter: char, count: usize, is_strict: bool) -> Option<Item> {
    let digits = |part, most| Item::Digits {
        part,
        least: if is_strict { count } else { 1 },
        most,
        written: count,
    };
    let name = |part, names| Item::Name { part, names, length: if count == 4 { 9 } else { 3 } };
    Some(match (letter, count) {
        ('y' | 'u' | 'Y', 2) => digits(Part::ShortYear, 2),
        ('y' | 'u' | 'Y', 1..=4) => digits(Part::Year, 4),
        ('M' | 'L', 1..=2) => digits(Part::Month, 2),
        ('M' | 'L', 3..=4) => name(Part::Month, MONTHS),
        ('d', 1..=2) => digits(Part::Day, 2),
        ('E', 1..=4) => name(Part::Weekday, DAYS),
        ('H', 1..=2) => digits(Part::Hour, 2),
        ('h', 1..=2) => digits(Part::ClockHour, 2),
        ('a', 1) => name(Part::Half, HALVES),
        ('m', 1..=2) => digits(Part::Minute, 2),
        ('s', 1..=2) => digits(Part::Second, 2),
        ('S', 1..=9) => digits(Part::Milli, count),
        ('f', 1) => Item::Digits { part: Part::Milli, least: 1, most: 9, written: 3 },
        ('X', 1..=3) | ('Z', 5) | ('z', 1..=3) => Item::Offset { utc: "Z" },
        ('x', 1..=2) | ('Z', 1..=3) => Item::Offset { utc: "+0000" },
        ('x', 3) => Item::Offset { utc: "+00:00" },
        _ => return None,
    })
}

/// Returns the text that is left.
fn read<'a>(items: &[Item], mut text: &'a str, parts: &mut Parts) -> Option<&'a str> {
    for item in items {
        let (part, value, rest) = match *item {
            Item::Literal(letter) => {
                text = text.strip_prefix(letter)?;
                continue;
            }
            Item::Optional(ref inner) => {
                let mut tried = *parts;
                if let Some(rest) = read(inner, text, &mut tried) {
                    (text, *parts) = (rest, tried);
                }
                continue;
            }
            Item::Digits { part, least, most, .. } => {
                let count = text.bytes().take(most).take_while(u8::is_ascii_digit).count();
                let value: i64 = text[..count].parse().ok().filter(|_| count >= least)?;
                let millis = || value * 1000 / 10_i64.pow(count as u32);
                (part, if part == Part::Milli { millis() } else { value } as i32, &text[count..])
            }
            Item::Name { part, names, length } => {
                names.split(' ').zip(1..).find_map(|(name, at)| {
                    Some((part, at, text.strip_prefix(&name[..length.min(name.len())])?))
                })?
            }
            Item::Offset { .. } => {
                let (seconds, rest) = offset(text)?;
                (Part::OffsetSeconds, seconds, rest)
            }
        };
        (parts[part as usize], text) = (Some(value), rest);
    }
    Some(text)
}

/// Reads `Z`, `+01`, `+0130` or `+01:30` as seconds, and returns the text that is left.
pub(super) fn offset(text: &str) -> Option<(i32, &str)> {
    if let Some(rest) = ["Z", "UTC", "GMT"].iter().find_map(|name| text.strip_prefix(name)) {
        return Some((0, rest));
    }
    fn pair(text: &str, most: i32) -> Option<(i32, &str)> {
        let digits = text.get(..2).filter(|it| it.bytes().all(|byte| byte.is_ascii_digit()))?;
        Some((digits.parse().ok().filter(|number| *number <= most)?, &text[2..]))
    }
    let (hours, rest) = pair(text.strip_prefix(['+', '-'])?, 18)?;
    let (minutes, rest) = pair(rest.strip_prefix(':').unwrap_or(rest), 59).unwrap_or((0, rest));
    Some(((hours * 3600 + minutes * 60) * if text.starts_with('-') { -1 } else { 1 }, rest))
}

fn write(items: &[Item], time: DateTime, out: &mut String) {
    let value = |part| match part {
        Part::Year => time.year(),
        Part::ShortYear => time.year() % 100,
        Part::Month => time.month().into(),
        Part::Day => time.day().into(),
        Part::Weekday => time.weekday().to_monday_one_offset().into(),
        Part::Hour => time.hour().into(),
        Part::ClockHour => ((time.hour() + 11) % 12 + 1).into(),
        Part::Half => (1 + time.hour() / 12).into(),
        Part::Minute => time.minute().into(),
        Part::Second => time.second().into(),
        Part::Milli => time.millisecond(),
        Part::OffsetSeconds => 0,
    };
    for item in items {
        match *item {
            Item::Literal(letter) => out.push(letter),
            // The other way to write a fraction, after a comma.
            Item::Optional(ref inner) if inner.first() == Some(&Item::Literal(',')) => {}
            Item::Optional(ref inner) => write(inner, time, out),
            Item::Digits { part: Part::Milli, written, .. } => {
                *out += &format!("{:03}000000", value(Part::Milli))[..written];
            }
            Item::Digits { part, written, .. } => {
                write!(out, "{:0written$}", value(part)).expect("a string grows");
            }
            Item::Name { part, names, length } => {
                let name = names.split(' ').nth(value(part) as usize - 1).unwrap_or_default();
                *out += &name[..length.min(name.len())];
            }
            Item::Offset { utc } => *out += utc,
        }
    }
}
