//! Translates Lucene's regular expressions into the syntax of the `regex` crate, which matches in
//! linear time.
//!
//! Lucene's expressions always match an entire term, and have no anchors. They have a few operators
//! of their own: `@` for any text, `#` for none, `"…"` for a literal, `<1-20>` for a range of
//! numbers, `&` for an intersection and `~` for a complement. The `regex` crate has neither of the
//! last two, so they are supported only at the top level, where each operand can be matched alone.

use std::iter::Peekable;
use std::str::Chars;
use std::sync::Arc;

use regex::bytes::{Regex, RegexBuilder};

use crate::limits::{MAX_QUERY_DEPTH, MAX_REGEX_BYTES};
use crate::{Error, Result};

/// An expression that matches no text.
const NOTHING: &str = r"[^\s\S]";
const MAX_OPERANDS: usize = 8;

/// A compiled pattern for terms.
#[derive(Clone, Debug)]
pub(crate) struct TermPattern {
    /// The operands of an intersection, each with whether it is complemented.
    operands: Arc<[(Regex, bool)]>,
    /// Every matching term starts with this.
    pub prefix: String,
}

/// An expression in the syntax of the `regex` crate, or its complement.
struct Operand {
    expression: String,
    is_complement: bool,
}

impl TermPattern {
    /// Compiles an expression in the syntax of the `regex` crate.
    pub fn new(expression: String, prefix: String) -> Result<Self> {
        Self::intersection(&[Operand { expression, is_complement: false }], prefix)
    }

    fn intersection(operands: &[Operand], prefix: String) -> Result<Self> {
        let compile = |Operand { expression, is_complement }: &Operand| {
            let mut builder = RegexBuilder::new(&format!("(?s)^(?:{expression})$"));
            builder.size_limit(MAX_REGEX_BYTES).dfa_size_limit(MAX_REGEX_BYTES).nest_limit(500);
            let regex = builder.build();
            let regex =
                regex.map_err(|_| Error::illegal("the pattern is too complex to compile"))?;
            Ok((regex, *is_complement))
        };
        Ok(Self { operands: operands.iter().map(compile).collect::<Result<_>>()?, prefix })
    }

    pub fn is_match(&self, term: &[u8]) -> bool {
        self.operands.iter().all(|(regex, is_complement)| regex.is_match(term) != *is_complement)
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
    if pattern.is_empty() {
        return TermPattern::new(String::new(), String::new());
    }
    let mut parser = Translator { chars: pattern.chars().peekable(), syntax };
    let operands = parser.top_level()?;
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
    TermPattern::intersection(&operands, prefix)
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

fn misplaced_operator() -> Error {
    Error::unsupported(
        r"[&] or [~] inside a regular expression, except in the form [a&~(b)]; write \& or \~ for the character",
    )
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

    /// Returns the operands of an intersection, or else a single one.
    fn top_level(&mut self) -> Result<Vec<Operand>> {
        let mut operands = vec![self.operand()?];
        while self.syntax.has('&') && self.eat('&') {
            if operands.len() == MAX_OPERANDS {
                return Err(invalid(&format!("[&] may have at most {MAX_OPERANDS} operands")));
            }
            operands.push(self.operand()?);
        }
        if self.chars.peek() == Some(&'|') {
            let [Operand { expression, is_complement: false }] = &mut operands[..] else {
                return Err(misplaced_operator());
            };
            *expression = self.union(std::mem::take(expression), 0)?;
        }
        Ok(operands)
    }

    fn operand(&mut self) -> Result<Operand> {
        let is_complement = self.syntax.has('~') && self.eat('~');
        // A complement applies only to the atom that follows it.
        let expression = if is_complement { self.atom(0)? } else { self.sequence(0)? };
        if !self.is_at_end_of_sequence() {
            return Err(misplaced_operator());
        }
        Ok(Operand { expression, is_complement })
    }

    /// Reads any alternatives that follow `first`.
    fn union(&mut self, first: String, depth: usize) -> Result<String> {
        let mut union = first;
        while self.eat('|') {
            union = format!("{union}|{}", self.sequence(depth)?);
        }
        if self.syntax.has('&') && self.eat('&') { Err(misplaced_operator()) } else { Ok(union) }
    }

    fn is_at_end_of_sequence(&mut self) -> bool {
        let has_intersection = self.syntax.has('&');
        self.chars.peek().is_none_or(|it| matches!(it, ')' | '|') || *it == '&' && has_intersection)
    }

    fn sequence(&mut self, depth: usize) -> Result<String> {
        if depth > MAX_QUERY_DEPTH {
            return Err(invalid(&format!("groups may be nested at most {MAX_QUERY_DEPTH} deep")));
        }
        let mut sequence = self.repetition(depth)?;
        while !self.is_at_end_of_sequence() {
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
                let first = self.sequence(depth + 1)?;
                let inner = self.union(first, depth + 1)?;
                if !self.eat(')') {
                    return Err(invalid("[(] is not closed"));
                }
                format!("(?:{inner})")
            }
            '#' if self.syntax.has('#') => NOTHING.into(),
            '@' if self.syntax.has('@') => "(?:.*)".into(),
            '<' if self.syntax.has('<') => number_range(&self.until('>')?)?,
            '~' if self.syntax.has('~') => return Err(misplaced_operator()),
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
            ("@&~(foo.+)", "foo", "food"),
            ("~(a|b)&.", "c", "b"),
            ("~a", "ab", "a"),
            ("a#?", "a", "a#"),
            ("(ab){2,}", "abab", "ab"),
            ("*a", "*a", "a"),
            ("", "", "a"),
            ("[]a]", "]", "b"),
        ] {
            let pattern = pattern.replace("-]", r"\-]");
            assert!(matches(&pattern, matching) && !matches(&pattern, other), "{pattern}");
        }
        for pattern in ["a(", "a)", "[a", "a{2,1}", "a{", r"\q", "<1>", "a|", "(a{999}){999}"] {
            assert!(compile(pattern, RegexpSyntax::default()).is_err(), "{pattern}");
        }
    }

    #[test]
    fn intersections_and_complements_are_rejected_below_the_top_level() {
        for pattern in ["(a&b)", "a|b&c", "a&b|c", "a~b", "~ab", "~a*", "(~a)", "~a|b", "b|~a"] {
            let error = compile(pattern, RegexpSyntax::default()).unwrap_err();
            assert!(error.to_string().contains("[&] or [~]"), "{pattern}: {error}");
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
