//! Translates Lucene's regular expressions into the syntax of the `regex` crate, which matches in
//! linear time.
//!
//! Lucene's expressions always match an entire term, and have no anchors. They have a few operators
//! of their own: `@` for any text, `#` for none, `"…"` for a literal, `<1-20>` for a range of
//! numbers, and `&` for an intersection.

use std::iter::Peekable;
use std::str::Chars;
use std::sync::Arc;

use regex::bytes::{Regex, RegexBuilder};

use crate::limits::{MAX_QUERY_DEPTH, MAX_REGEX_BYTES};
use crate::{Error, Result};

/// An expression that matches no text.
const NOTHING: &str = r"[^\s\S]";

/// A compiled pattern for terms.
#[derive(Clone, Debug)]
pub(crate) struct TermPattern {
    /// A term must match all of these.
    expressions: Arc<[Regex]>,
    /// Every matching term starts with this.
    pub prefix: String,
}

impl TermPattern {
    /// Compiles expressions in the syntax of the `regex` crate.
    pub fn new(expressions: &[String], prefix: String) -> Result<Self> {
        let compile = |expression: &String| {
            let mut builder = RegexBuilder::new(&format!("(?s)^(?:{expression})$"));
            builder.size_limit(MAX_REGEX_BYTES).dfa_size_limit(MAX_REGEX_BYTES).nest_limit(500);
            builder.build().map_err(|_| Error::illegal("the pattern is too complex to compile"))
        };
        Ok(Self { expressions: expressions.iter().map(compile).collect::<Result<_>>()?, prefix })
    }

    pub fn is_match(&self, term: &[u8]) -> bool {
        self.expressions.iter().all(|expression| expression.is_match(term))
    }
}

/// The optional operators that are turned on. One that is off is an ordinary character.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RegexpSyntax {
    operators: [bool; OPERATORS.len()],
    pub ignores_case: bool,
}

const OPERATORS: [(&str, char); 5] = [
    ("INTERSECTION", '&'),
    ("COMPLEMENT", '~'),
    ("EMPTY", '#'),
    ("ANYSTRING", '@'),
    ("INTERVAL", '<'),
];

impl Default for RegexpSyntax {
    fn default() -> Self {
        Self { operators: [true; OPERATORS.len()], ignores_case: false }
    }
}

impl RegexpSyntax {
    /// Parses the option `flags`, such as `INTERVAL|ANYSTRING`.
    pub fn from_flags(flags: &str) -> Result<Self> {
        let mut operators = [flags.is_empty(); OPERATORS.len()];
        for flag in flags.to_ascii_uppercase().split('|').map(str::trim) {
            match OPERATORS.iter().position(|(name, _)| *name == flag) {
                Some(at) => operators[at] = true,
                None if flag == "ALL" => operators.fill(true),
                None if flag == "NONE" || flag.is_empty() => {}
                None => return Err(Error::illegal(format!("Unknown regexp flag [{flag}]"))),
            }
        }
        Ok(Self { operators, ignores_case: false })
    }

    fn has(self, operator: char) -> bool {
        OPERATORS.iter().zip(self.operators).any(|((_, it), is_on)| *it == operator && is_on)
    }
}

/// Compiles an expression in Lucene's syntax.
pub(crate) fn compile(pattern: &str, syntax: RegexpSyntax) -> Result<TermPattern> {
    let mut parser = Translator { chars: pattern.chars().peekable(), syntax };
    let expressions = if pattern.is_empty() { vec![String::new()] } else { parser.union(0)? };
    if parser.chars.next().is_some() {
        return Err(invalid("[)] has no matching [(]"));
    }

    // A repetition may make the last literal character optional, and an alternative all of them.
    let is_literal =
        |it: &char| !syntax.ignores_case && !pattern.contains('|') && it.is_alphanumeric();
    let mut prefix: String = pattern.chars().take_while(is_literal).collect();
    if pattern[prefix.len()..].starts_with(['?', '*', '{', '+']) {
        prefix.pop();
    }
    TermPattern::new(&expressions, prefix)
}

/// Matches one character. As in Lucene, case is ignored only for ASCII letters.
pub(super) fn literal(char: char, ignores_case: bool) -> String {
    match ignores_case && char.is_ascii_alphabetic() {
        true => format!("[{}{}]", char.to_ascii_lowercase(), char.to_ascii_uppercase()),
        false => format!(r"\x{{{:x}}}", u32::from(char)),
    }
}

fn invalid(cause: &str) -> Error {
    Error::incompatible(format!(
        "failed to create query: the regular expression is invalid: {cause}"
    ))
}

struct Translator<'a> {
    chars: Peekable<Chars<'a>>,
    syntax: RegexpSyntax,
}

impl Translator<'_> {
    fn eat(&mut self, char: char) -> bool {
        self.chars.next_if_eq(&char).is_some()
    }

    fn next(&mut self) -> Result<char> {
        self.chars.next().ok_or_else(|| invalid("it ends too early"))
    }

    fn until(&mut self, closer: char) -> Result<String> {
        let text = std::iter::from_fn(|| self.chars.next_if(|it| *it != closer)).collect();
        self.next().map(|_| text)
    }

    /// Returns the operands of an intersection, or else a single expression.
    fn union(&mut self, depth: usize) -> Result<Vec<String>> {
        if depth > MAX_QUERY_DEPTH {
            return Err(invalid(&format!("groups may be nested at most {MAX_QUERY_DEPTH} deep")));
        }
        let mut operands = vec![self.sequence(depth)?];
        let mut is_plain = depth == 0;
        loop {
            if self.eat('|') {
                is_plain = false;
                operands[0] = format!("{}|{}", operands[0], self.sequence(depth)?);
            } else if self.syntax.has('&') && self.eat('&') {
                operands.push(self.sequence(depth)?);
            } else if operands.len() > 8 || (operands.len() > 1 && !is_plain) {
                return Err(Error::unsupported(
                    "[&] in a regular expression within a group, beside [|], or with more than 8 operands",
                ));
            } else {
                return Ok(operands);
            }
        }
    }

    fn sequence(&mut self, depth: usize) -> Result<String> {
        let mut sequence = self.repetition(depth)?;
        let has_intersection = self.syntax.has('&');
        while self
            .chars
            .peek()
            .is_some_and(|it| !(matches!(it, ')' | '|') || *it == '&' && has_intersection))
        {
            sequence += &self.repetition(depth)?;
        }
        Ok(sequence)
    }

    fn repetition(&mut self, depth: usize) -> Result<String> {
        let mut expression = self.atom(depth)?;
        while let Some(operator) = self.chars.next_if(|it| "?*+{".contains(*it)) {
            let mut suffix = operator.to_string();
            if operator == '{' {
                let counts = self.until('}')?;
                let (min, max) = counts.split_once(',').unwrap_or((&counts, ""));
                let max = if max.is_empty() { Ok(u32::MAX) } else { max.parse() };
                match (min.parse::<u32>(), max) {
                    (Ok(min), Ok(max)) if min <= max && !counts.contains('+') => {
                        suffix = format!("{{{counts}}}")
                    }
                    _ => return Err(invalid("a repetition must be {n}, {n,} or {n,m}")),
                }
            }
            expression = format!("(?:{expression}){suffix}");
        }
        Ok(expression)
    }

    fn atom(&mut self, depth: usize) -> Result<String> {
        let ignores_case = self.syntax.ignores_case;
        Ok(match self.next()? {
            '.' => ".".into(),
            '[' => self.class()?,
            '"' => format!(
                "(?:{})",
                self.until('"')?.chars().map(|it| literal(it, ignores_case)).collect::<String>()
            ),
            '(' if self.eat(')') => "(?:)".into(),
            '(' => {
                let inner = self.union(depth + 1)?.concat();
                if !self.eat(')') {
                    return Err(invalid("[(] is not closed"));
                }
                format!("(?:{inner})")
            }
            '#' if self.syntax.has('#') => NOTHING.into(),
            '@' if self.syntax.has('@') => "(?:.*)".into(),
            '<' if self.syntax.has('<') => number_range(&self.until('>')?)?,
            '~' if self.syntax.has('~') => {
                return Err(Error::unsupported(
                    r"the complement [~] in a regular expression; write \~ for a tilde",
                ));
            }
            '\\' => self.escape()?.map_or_else(String::from, |it| literal(it, ignores_case)),
            char => literal(char, ignores_case),
        })
    }

    /// Reads what follows a backslash: a character, or as `Err` a predefined class.
    fn escape(&mut self) -> Result<std::result::Result<char, &'static str>> {
        Ok(Err(match self.next()? {
            'd' => "[0-9]",
            'D' => "[^0-9]",
            's' => r"[ \t\n\r]",
            'S' => r"[^ \t\n\r]",
            'w' => "[a-zA-Z_0-9]",
            'W' => "[^a-zA-Z_0-9]",
            char if char.is_ascii_alphabetic() => {
                return Err(invalid(&format!(r"[\{char}] is not a character class")));
            }
            char => return Ok(Ok(char)),
        }))
    }

    fn class(&mut self) -> Result<String> {
        let mut class = String::from(if self.eat('^') { "[^" } else { "[" });
        loop {
            let member = |parser: &mut Self| match parser.next()? {
                '\\' => parser.escape(),
                char => Ok(Ok(char)),
            };
            match member(self)? {
                Ok(first) if self.eat('-') => match member(self)? {
                    Ok(last) if first <= last => {
                        class += &format!("{}-{}", literal(first, false), literal(last, false))
                    }
                    _ => {
                        return Err(invalid("a range of characters must not end before it starts"));
                    }
                },
                Ok(char) => class += &literal(char, self.syntax.ignores_case),
                Err(predefined) => class += predefined,
            }
            if self.eat(']') {
                return Ok(class + "]");
            }
        }
    }
}

/// Matches the numbers of `<min-max>`. If both are written with the same number of digits, a match
/// must have that many too. Otherwise it may have any number of leading zeros.
fn number_range(range: &str) -> Result<String> {
    let parse = |text: &str| {
        text.parse::<i32>().ok().filter(|_| text.bytes().all(|it| it.is_ascii_digit()))
    };
    let bounds = range.split_once('-').and_then(|(min, max)| {
        Some((parse(min)?, parse(max)?, (min.len() == max.len()).then_some(min.len())))
    });
    let (one, other, width) = bounds.ok_or_else(|| invalid("an interval must be <min-max>"))?;
    let (mut next, last) = (i64::from(one.min(other)), i64::from(one.max(other)));

    // Cover the range with blocks whose numbers differ only in their last digits.
    let mut blocks = Vec::new();
    while next <= last {
        let fits = |digits: &u32| {
            next > 0 && next % 10_i64.pow(*digits) == 0 && next + 10_i64.pow(*digits) - 1 <= last
        };
        let free = (1..10).take_while(fits).last().unwrap_or(0);
        let fixed = width.unwrap_or(0).saturating_sub(free as usize);
        blocks.push(format!("{:0fixed$}[0-9]{{{free}}}", next / 10_i64.pow(free)));
        next += 10_i64.pow(free);
    }
    Ok(format!("(?:{}(?:{}))", if width.is_some() { "" } else { "0*" }, blocks.join("|")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, term: &str) -> bool {
        let compiled = compile(pattern, RegexpSyntax::default()).unwrap();
        compiled.is_match(term.as_bytes()) && term.starts_with(&compiled.prefix)
    }

    #[test]
    fn lucene_operators_are_translated() {
        for (pattern, matching, other) in [
            ("ab?c*", "a", "abb"),
            ("^a$", "^a$", "a"),
            ("a|b.", "bü", "b"),
            (r#""a.b"+"#, "a.ba.b", "axb"),
            (r"[^\d-]x", "ax", "1x"),
            ("a@&@z", "abz", "ab"),
            ("a#?", "a", "a#"),
            ("(ab){2,}", "abab", "ab"),
            ("*a", "*a", "a"),
            ("", "", "a"),
            ("[]a]", "]", "b"),
        ] {
            let pattern = pattern.replace("-]", r"\-]");
            assert!(matches(&pattern, matching) && !matches(&pattern, other), "{pattern}");
        }
        for pattern in
            ["a(", "a)", "[a", "a{2,1}", "a{", r"\q", "<1>", "a|", "(a&b)", "~a", "(a{999}){999}"]
        {
            assert!(compile(pattern, RegexpSyntax::default()).is_err(), "{pattern}");
        }
    }

    #[test]
    fn an_interval_matches_exactly_its_numbers() {
        for (min, max) in [(0, 9), (7, 1234), (0, 100), (99, 1000)] {
            let pattern = compile(&format!("<{min}-{max}>"), RegexpSyntax::default()).unwrap();
            for number in 0..1500 {
                assert_eq!(
                    pattern.is_match(number.to_string().as_bytes()),
                    (min..=max).contains(&number)
                );
            }
        }
        assert!(matches("<01-20>", "07") && !matches("<01-20>", "7") && matches("<1-20>", "007"));
    }
}
