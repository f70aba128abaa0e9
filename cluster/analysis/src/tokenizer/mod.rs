//! Tokenizers, which split a text into tokens.

mod chars;
mod class;
mod grammar;
mod path;
mod standard;

use std::ops::Range;

use chars::{CharSet, Grams};
pub(crate) use grammar::standard_kind;
use path::PathHierarchy;

use crate::definition::{Definition, IndexLimits, gram_sizes};
use crate::error::{Error, Result, excerpt};
use crate::limits::{MAX_CONFIGURED_LENGTH, MAX_TOKEN_CHARS};
use crate::pattern::{LongestMatcher, Pattern};
use crate::stream::{Run, Size, kind};
use crate::unicode::{is_letter, is_whitespace, lowercase};

/// The type of a token of the standard tokenizer, until [`standard_kind`] works it out. Most
/// analyzers never need it.
pub(crate) const UNCLASSIFIED: &str = "";

pub(crate) enum Tokenizer {
    Standard {
        max_units: usize,
    },
    UrlEmail {
        max_units: usize,
    },
    Classic {
        max_units: usize,
    },
    Keyword,
    Letter,
    Lowercase,
    Whitespace {
        max_units: usize,
    },
    CharGroup {
        separators: CharSet,
        max_units: usize,
    },
    Grams(Grams),
    Path(PathHierarchy),
    /// Emits a group of each match, or else the text between matches.
    Pattern {
        pattern: Box<Pattern>,
        group: Option<usize>,
    },
    SimplePattern {
        matcher: Box<LongestMatcher>,
        splits: bool,
    },
}

impl Tokenizer {
    pub fn parse(definition: &Definition, limits: IndexLimits) -> Result<Self> {
        let max_units =
            definition.number("max_token_length", MAX_TOKEN_CHARS, 1..=MAX_CONFIGURED_LENGTH)?;
        Ok(match definition.type_name() {
            "standard" => Self::Standard { max_units },
            "uax_url_email" => Self::UrlEmail { max_units },
            "classic" => Self::Classic { max_units },
            "keyword" => Self::Keyword,
            "letter" => Self::Letter,
            "lowercase" => Self::Lowercase,
            "whitespace" => Self::Whitespace { max_units },
            "char_group" => {
                Self::CharGroup { separators: CharSet::separators(definition)?, max_units }
            }
            name @ ("ngram" | "nGram" | "edge_ngram" | "edgeNGram") => {
                let (min, max) = gram_sizes(definition, 2)?;
                limits.check_ngram(definition, (min, max))?;
                let chars = CharSet::token_chars(definition)?;
                Self::Grams(Grams { min, max, is_edge: name.starts_with("edge"), chars })
            }
            "path_hierarchy" | "PathHierarchy" => Self::Path(PathHierarchy::parse(definition)?),
            "pattern" => {
                let source = definition.text("pattern").unwrap_or(r"\W+");
                let pattern = Box::new(Pattern::new(source, definition.text("flags"))?);
                let group = match definition.text("group") {
                    None | Some("-1") => None,
                    Some(_) => Some(definition.number("group", 0, 0..=pattern.groups() - 1)?),
                };
                Self::Pattern { pattern, group }
            }
            name @ ("simple_pattern" | "simple_pattern_split") => {
                let source = definition.text("pattern").unwrap_or_default();
                let matcher = LongestMatcher::from_lucene(source)?.into();
                Self::SimplePattern { matcher, splits: name.ends_with("split") }
            }
            other => return Err(Error::unsupported(format!("the type [{}]", excerpt(other)))),
        })
    }

    /// Whether the tokenizer never fails, and its tokens are together no longer than the text.
    pub fn is_linear(&self) -> bool {
        use Tokenizer::*;
        matches!(
            self,
            Standard { .. } | Keyword | Letter | Lowercase | Whitespace { .. } | CharGroup { .. }
        )
    }

    /// An upper bound on the tokens of a text of `bytes`.
    pub fn bound(&self, bytes: usize) -> Size {
        let size = Size { tokens: bytes.saturating_add(1), bytes };
        match self {
            Self::Grams(Grams { min, max, .. }) => size.with_pieces(max - min + 1, 4 * max),
            Self::Path(_) => size.with_pieces(1, bytes.saturating_mul(4)),
            Self::Lowercase => size.times(2),
            _ if self.is_linear() => size,
            _ => Size::UNBOUNDED,
        }
    }

    /// Calls `emit` with the text, the range and the type of each token. Tokens take consecutive
    /// positions, but for the holes that `emit` is told of in its last argument.
    pub fn tokenize(
        &self,
        text: &str,
        run: &mut Run,
        mut emit: impl FnMut(&str, Range<usize>, &'static str, u32) -> Result<()>,
    ) -> Result<()> {
        let mut word = |range: Range<usize>| emit(&text[range.clone()], range, kind::WORD, 0);
        match self {
            Self::Standard { max_units } => standard::tokenize(text, *max_units, |range| {
                emit(&text[range.clone()], range, UNCLASSIFIED, 0)
            }),
            Self::UrlEmail { max_units } => {
                grammar::url_email(text, *max_units, run, |range, kind| {
                    emit(&text[range.clone()], range, kind, 0)
                })
            }
            Self::Classic { max_units } => grammar::classic(text, *max_units, run, &mut emit),
            Self::Keyword => word(0..text.len()),
            Self::Letter => chars::runs(text, MAX_TOKEN_CHARS, is_letter, word),
            Self::Lowercase => chars::runs(text, MAX_TOKEN_CHARS, is_letter, |range| {
                let lower: String = text[range.clone()].chars().map(lowercase).collect();
                emit(&lower, range, kind::WORD, 0)
            }),
            Self::Whitespace { max_units } => {
                chars::runs(text, *max_units, |it| !is_whitespace(it), word)
            }
            Self::CharGroup { separators, max_units } => {
                chars::runs(text, *max_units, |it| !separators.contains(it), word)
            }
            Self::Grams(grams) => grams.tokenize(text, word),
            Self::Path(path) => path.tokenize(text, |term, range| emit(term, range, kind::WORD, 0)),
            Self::Pattern { pattern, group } => {
                let mut matches = Matches { splits: group.is_none(), end: 0, emit: word };
                pattern.for_each(text, usize::MAX, run, |range, found| match group {
                    None => matches.add(range),
                    Some(group) => found.get(*group).map_or(Ok(()), |it| matches.add(it.range())),
                })?;
                matches.add(text.len()..text.len())
            }
            Self::SimplePattern { matcher, splits } => {
                let mut matches = Matches { splits: *splits, end: 0, emit: word };
                let mut cache = matcher.create_cache();
                for (at, _) in text.char_indices() {
                    if at >= matches.end
                        && let Some((length, _)) = matcher.longest(&text[at..], &mut cache, run)?
                    {
                        matches.add(at..at + length)?;
                    }
                }
                matches.add(text.len()..text.len())
            }
        }
    }
}

/// Turns the matches of a pattern into tokens: either themselves, or the text between them.
struct Matches<F> {
    splits: bool,
    /// The end of the last match.
    end: usize,
    emit: F,
}

impl<F: FnMut(Range<usize>) -> Result<()>> Matches<F> {
    fn add(&mut self, found: Range<usize>) -> Result<()> {
        let token = if self.splits { self.end..found.start } else { found.clone() };
        self.end = found.end;
        if token.is_empty() { Ok(()) } else { (self.emit)(token) }
    }
}
