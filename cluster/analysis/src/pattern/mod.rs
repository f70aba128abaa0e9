//! Regular expressions: Java's here, and Lucene's in `longest.rs`.
//!
//! Common patterns use lookaround, for example to split camel case, so finite automata alone are
//! not enough. `fancy-regex` backtracks only for such constructs, and stops at a limit for each
//! search. It does not report the steps that it took. To bound all searches in a text together, a
//! search starts with a low limit, and each retry with a higher one is charged to the [`Run`].

mod java;
mod longest;

use std::ops::Range;
use std::sync::OnceLock;

use fancy_regex::{Captures, Regex, RegexBuilder};
pub(crate) use longest::LongestMatcher;

use crate::definition::Definition;
use crate::error::{Error, Result, excerpt};
use crate::limits::{MAX_AUTOMATON_BYTES, MAX_PATTERN_BYTES};
use crate::stream::{Run, Size, too_much_work};

const BACKTRACK_LIMITS: [usize; 5] = [1 << 7, 1 << 11, 1 << 15, 1 << 19, 1 << 23];

pub(crate) struct Pattern {
    translated: String,
    /// The pattern with each of the limits, compiled when first needed.
    compiled: [OnceLock<Result<Regex>>; BACKTRACK_LIMITS.len()],
}

impl Pattern {
    pub fn new(source: &str, flags: Option<&str>) -> Result<Self> {
        let build = || {
            check_length(source)?;
            let translated = java::translate(source, flags.unwrap_or_default())?;
            let pattern = Self { translated, compiled: Default::default() };
            pattern.regex(0)?;
            Ok(pattern)
        };
        build().map_err(|error: Error| error.within(format!("the pattern [{}]", excerpt(source))))
    }

    fn regex(&self, attempt: usize) -> Result<&Regex> {
        let compile = || {
            RegexBuilder::new(&self.translated)
                .backtrack_limit(BACKTRACK_LIMITS[attempt])
                .delegate_size_limit(MAX_AUTOMATON_BYTES)
                .build()
                .map_err(|error| Error::new(excerpt(&error.to_string())))
        };
        self.compiled[attempt].get_or_init(compile).as_ref().map_err(Error::clone)
    }

    /// The number of groups, including the whole match.
    pub fn groups(&self) -> usize {
        self.regex(0).map_or(1, Regex::captures_len)
    }

    fn search<'t>(
        &self,
        text: &'t str,
        start: usize,
        run: &mut Run,
    ) -> Result<Option<Captures<'t, str>>> {
        for (attempt, limit) in BACKTRACK_LIMITS.into_iter().enumerate() {
            match self.regex(attempt)?.captures_from_pos(text, start) {
                Ok(found) => return Ok(found),
                Err(_) => run.charge(limit)?,
            }
        }
        Err(too_much_work())
    }

    pub fn is_match(&self, text: &str, run: &mut Run) -> Result<bool> {
        Ok(self.search(text, 0, run)?.is_some())
    }

    /// Visits up to `count` matches. As in Java, an empty match may directly follow another match.
    pub fn for_each<'t>(
        &self,
        text: &'t str,
        count: usize,
        run: &mut Run,
        mut visit: impl FnMut(Range<usize>, &Captures<'t, str>) -> Result<()>,
    ) -> Result<()> {
        let mut start = 0;
        for _ in 0..count {
            let Some(found) = self.search(text, start, run)? else { break };
            let range = found.get(0).map_or(start..start, |it| it.range());
            start = range.end;
            visit(range.clone(), &found)?;
            if range.is_empty() {
                let Some(next) = text[start..].chars().next() else { break };
                start += next.len_utf8();
            }
        }
        Ok(())
    }
}

fn check_length(source: &str) -> Result<()> {
    match source.len() > MAX_PATTERN_BYTES {
        true => Err(Error::new(format!("it is longer than {MAX_PATTERN_BYTES} bytes"))),
        false => Ok(()),
    }
}

/// A pattern, and what its matches are replaced with.
pub(crate) struct Substitution {
    pub pattern: Pattern,
    /// Literal texts, each followed by the group to insert, if any.
    parts: Vec<(String, Option<usize>)>,
}

impl Substitution {
    pub fn parse(definition: &Definition) -> Result<Self> {
        let pattern = Pattern::new(definition.required("pattern")?, definition.text("flags"))?;
        let replacement = definition.text("replacement").unwrap_or_default();
        let parts = parse_replacement(replacement, pattern.regex(0)?).ok_or_else(|| {
            Error::new(format!(
                "the replacement [{}] refers to a missing group or ends with a backslash",
                excerpt(replacement)
            ))
        })?;
        Ok(Self { pattern, parts })
    }

    /// Appends the replacement of one match.
    pub fn expand(&self, found: &Captures<'_, str>, output: &mut String) -> Result<()> {
        for (literal, group) in &self.parts {
            *output += literal;
            *output += group.and_then(|group| found.get(group)).map_or("", |it| it.as_str());
            Size { tokens: 0, bytes: output.len() }.check()?;
        }
        Ok(())
    }
}

fn parse_replacement(text: &str, regex: &Regex) -> Option<Vec<(String, Option<usize>)>> {
    let mut parts = Vec::new();
    let mut literal = String::new();
    let mut chars = text.chars();
    while let Some(char) = chars.next() {
        match char {
            '\\' => literal.push(chars.next()?),
            '$' => {
                let (group, rest) = parse_group(chars.as_str(), regex)?;
                parts.push((std::mem::take(&mut literal), Some(group)));
                chars = rest.chars();
            }
            _ => literal.push(char),
        }
    }
    parts.push((literal, None));
    Some(parts)
}

/// Reads `{name}`, or as many digits as still name a group.
fn parse_group<'a>(text: &'a str, regex: &Regex) -> Option<(usize, &'a str)> {
    if let Some(named) = text.strip_prefix('{') {
        let (name, rest) = named.split_once('}')?;
        return Some((regex.capture_names().position(|it| it == Some(name))?, rest));
    }
    let digits = text.bytes().take(4).take_while(u8::is_ascii_digit).count();
    (1..=digits).rev().find_map(|length| {
        let group = text[..length].parse().ok().filter(|it| *it < regex.captures_len())?;
        Some((group, &text[length..]))
    })
}
