//! Java's date patterns, such as `yyyy-MM-dd'T'HH:mm`, as `strftime` formats.

use crate::error::{Fault, Outcome};

/// With `is_utc` an offset that Java writes as `Z` when it is zero becomes that letter.
pub fn to_strftime(pattern: &str, is_utc: bool) -> Outcome<String> {
    let (mut format, mut chars, mut is_quoted) = (String::new(), pattern.chars().peekable(), false);
    while let Some(char) = chars.next() {
        match char {
            '\'' if chars.next_if_eq(&'\'').is_some() => format.push('\''),
            '\'' => is_quoted = !is_quoted,
            '%' => format += "%%",
            _ if is_quoted || !(char.is_ascii_alphabetic() || "[]{}#".contains(char)) => {
                format.push(char)
            }
            letter => {
                let count = 1 + std::iter::from_fn(|| chars.next_if_eq(&letter)).count();
                let unsupported = || {
                    let letters = letter.to_string().repeat(count);
                    Fault::illegal(format!("[{letters}] is not supported in a date pattern"))
                };
                format += directive(letter, count, is_utc).ok_or_else(unsupported)?;
            }
        }
    }
    if is_quoted { Err(Fault::illegal("a date pattern has an unclosed quote")) } else { Ok(format) }
}

fn directive(letter: char, count: usize, is_utc: bool) -> Option<&'static str> {
    const FRACTIONS: [&str; 9] = ["%1f", "%2f", "%3f", "%4f", "%5f", "%6f", "%7f", "%8f", "%9f"];
    Some(match (letter, count) {
        ('y' | 'u', 2) => "%y",
        ('y' | 'u', 1..=4) => "%Y",
        ('Y', 4) => "%G",
        ('M' | 'L', 1) => "%-m",
        ('M' | 'L', 2) => "%m",
        ('M' | 'L', 3) => "%b",
        ('M' | 'L', 4) => "%B",
        ('w', 1) => "%-V",
        ('w', 2) => "%V",
        ('d', 1) => "%-d",
        ('d', 2) => "%d",
        ('D', 1) => "%-j",
        ('D', 3) => "%j",
        ('E', 1..=3) => "%a",
        ('E', 4) => "%A",
        ('a', 1) => "%p",
        ('H', 1) => "%-H",
        ('H', 2) => "%H",
        ('h', 1) => "%-I",
        ('h', 2) => "%I",
        ('m', 1) => "%-M",
        ('m', 2) => "%M",
        ('s', 1) => "%-S",
        ('s', 2) => "%S",
        ('S', 1..=9) => FRACTIONS[count - 1],
        ('X', 1..=3) | ('Z', 5) if is_utc => "Z",
        ('X' | 'x', 1) => "%:::z",
        ('X' | 'x', 2) | ('Z', 1..=3) => "%z",
        ('X' | 'x', 3) | ('Z', 5) => "%:z",
        ('z', 1..=3) => "%Z",
        ('V', 2) => "%:Q",
        _ => return None,
    })
}
