//! Translates Java's regular expression syntax to that of the `regex` crates. Constructs that the
//! two interpret differently are rewritten or rejected.

use std::ops::Range;

use regex_syntax::ast::{self, AssertionKind, Ast, ClassSetBinaryOp, ClassSetItem, Flag};

use crate::error::{Fault, InterpResult, PATTERN_SYNTAX};
use crate::limits::MAX_DEPTH;

/// Java's line terminators other than `\n` and `\r`.
pub const UNICODE_LINE_ENDS: [char; 3] = ['\u{85}', '\u{2028}', '\u{2029}'];
/// Java's `.` without the flag `s`.
const DOT: &str = r"(?-i:[^\n\r\x{85}\x{2028}\x{2029}])";

pub struct Translated {
    pub source: String,
    pub has_dollar: bool,
}

pub fn translate(source: &str) -> InterpResult<Translated> {
    if source.contains("[[:") {
        return Err(invalid(r"Java has no classes such as [[:alpha:]]; write \p{Alpha}"));
    }

    let rewritten = rewrite_escapes(source);
    let features = ast::visit(&parse(&rewritten)?, FeatureScanner::default())?;
    let mut edits = Vec::from_iter(features.dots.into_iter().map(|dot| (dot, DOT.to_owned())));
    // Without the flag `u`, Java ignores case only for ASCII letters, so other letters must match
    // exactly.
    if features.ignores_case && !features.is_unicode {
        if features.has_cased_class {
            return Err(invalid(
                "to ignore case in a class of letters beyond ASCII, add the flag [u]",
            ));
        }
        let exact =
            |letter: Range<usize>| (letter.clone(), format!("(?-i:{})", &rewritten[letter]));
        edits.extend(features.cased_letters.into_iter().map(exact));
    }

    edits.sort_by_key(|(span, _)| span.start);
    let mut source = String::new();
    let mut copied = 0;
    for (span, replacement) in edits {
        source += &rewritten[copied..span.start];
        source += &replacement;
        copied = span.end;
    }
    Ok(Translated { source: source + &rewritten[copied..], has_dollar: features.has_dollar })
}

pub fn parse(source: &str) -> InterpResult<Ast> {
    let mut parser = ast::parse::ParserBuilder::new().nest_limit(MAX_DEPTH as u32).build();
    parser.parse(source).map_err(|error| invalid(error.kind()))
}

/// The error for a pattern that cannot be compiled. It is uncatchable, because Java may accept the
/// pattern.
pub fn invalid(cause: impl std::fmt::Display) -> Fault {
    Fault::new(PATTERN_SYNTAX, format!("in a regular expression: {cause}")).uncatchable()
}

/// Collects the features of a pattern that need translation. A *cased* letter is a non-ASCII letter
/// that has an upper or a lower case.
#[derive(Default)]
struct FeatureScanner {
    has_dollar: bool,
    ignores_case: bool,
    is_unicode: bool,
    cased_letters: Vec<Range<usize>>,
    has_cased_class: bool,
    /// The span of each `.` to which the flag `s` does not apply.
    dots: Vec<Range<usize>>,
    /// Whether the flag `s` is in effect at the current position.
    is_dot_all: bool,
    /// The value of `is_dot_all` outside each open group.
    outer_dot_all: Vec<bool>,
}

fn is_cased(literal: &ast::Literal) -> bool {
    !literal.c.is_ascii() && (literal.c.is_lowercase() || literal.c.is_uppercase())
}

impl FeatureScanner {
    fn record_flags(&mut self, flags: &ast::Flags) -> InterpResult<()> {
        self.ignores_case |= flags.flag_state(Flag::CaseInsensitive) == Some(true);
        self.is_unicode |= flags.flag_state(Flag::Unicode) == Some(true);
        self.is_dot_all = flags.flag_state(Flag::DotMatchesNewLine).unwrap_or(self.is_dot_all);
        match flags.flag_state(Flag::SwapGreed) {
            Some(_) => Err(invalid("the flag [U] is not supported")),
            None => Ok(()),
        }
    }
}

impl ast::Visitor for FeatureScanner {
    type Output = FeatureScanner;
    type Err = Fault;

    fn finish(self) -> InterpResult<FeatureScanner> {
        Ok(self)
    }

    fn visit_pre(&mut self, ast: &Ast) -> InterpResult<()> {
        match ast {
            Ast::Flags(set) => self.record_flags(&set.flags)?,
            Ast::Group(group) => {
                self.outer_dot_all.push(self.is_dot_all);
                group.flags().map_or(Ok(()), |flags| self.record_flags(flags))?;
            }
            Ast::Dot(span) if !self.is_dot_all => {
                self.dots.push(span.start.offset..span.end.offset)
            }
            Ast::Assertion(it) => self.has_dollar |= it.kind == AssertionKind::EndLine,
            Ast::Literal(it) if is_cased(it) => {
                self.cased_letters.push(it.span.start.offset..it.span.end.offset);
            }
            // `regex-syntax` parses the possessive `a*+` as a repetition of a repetition.
            Ast::Repetition(it) if matches!(*it.ast, Ast::Repetition(_)) => {
                return Err(invalid("possessive quantifiers are not supported"));
            }
            _ => {}
        }
        Ok(())
    }

    fn visit_post(&mut self, ast: &Ast) -> InterpResult<()> {
        if let Ast::Group(_) = ast {
            self.is_dot_all = self.outer_dot_all.pop().expect("the group was opened");
        }
        Ok(())
    }

    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> InterpResult<()> {
        self.has_cased_class |= match item {
            ClassSetItem::Literal(literal) => is_cased(literal),
            ClassSetItem::Range(range) => is_cased(&range.start) || is_cased(&range.end),
            _ => false,
        };
        Ok(())
    }

    fn visit_class_set_binary_op_pre(&mut self, op: &ClassSetBinaryOp) -> InterpResult<()> {
        match op.kind {
            ast::ClassSetBinaryOpKind::Intersection => Ok(()),
            _ => Err(invalid("[--] and [~~] in a class must be escaped")),
        }
    }
}

/// Rewrites the escapes that have a different meaning in Java. For example, Java's `\d` and `\w`
/// match only ASCII.
fn rewrite_escapes(source: &str) -> String {
    const POSIX: &str =
        "Alnum Alpha ASCII Blank Cntrl Digit Graph Lower Print Punct Space Upper XDigit";
    let mut rewritten = String::new();
    let mut rest = source;
    while let Some((before, after)) = rest.split_once('\\') {
        rewritten += before;
        let mut chars = after.chars();
        let letter = chars.next();
        rest = chars.as_str();
        let posix = POSIX.split(' ').find_map(|name| {
            Some((name, rest.strip_prefix('{')?.strip_prefix(name)?.strip_prefix('}')?))
        });
        match (letter, posix) {
            (Some('d'), _) => rewritten += "[0-9]",
            (Some('D'), _) => rewritten += "[^0-9]",
            (Some('w'), _) => rewritten += "[[:word:]]",
            (Some('W'), _) => rewritten += "[^[:word:]]",
            (Some('s'), _) => rewritten += "[[:space:]]",
            (Some('S'), _) => rewritten += "[^[:space:]]",
            (Some('v'), _) => rewritten += r"[\n-\r\x{85}\x{2028}\x{2029}]",
            (Some(edge @ ('b' | 'B')), _) => rewritten += &format!(r"(?-u:\{edge})"),
            (Some(plain @ ('<' | '>')), _) => rewritten.push(plain),
            (Some('Q'), _) => {
                let (quoted, after) = rest.split_once(r"\E").unwrap_or((rest, ""));
                regex_syntax::escape_into(quoted, &mut rewritten);
                rest = after;
            }
            (Some(letter @ ('p' | 'P')), Some((name, after))) => {
                let not = if letter == 'P' { "^" } else { "" };
                rewritten += &format!("[{not}[:{}:]]", name.to_lowercase());
                rest = after;
            }
            _ => rewritten.extend(std::iter::once('\\').chain(letter)),
        }
    }
    rewritten + rest
}
