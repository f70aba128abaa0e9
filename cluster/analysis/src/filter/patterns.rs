//! The filters that apply regular expressions to each token.

use std::collections::VecDeque;
use std::ops::Range;

use super::StreamFilter;
use crate::definition::Definition;
use crate::error::{Error, Result};
use crate::limits::MAX_FILTERS;
use crate::pattern::{Pattern, Substitution};
use crate::stream::{Run, Size, Stream};

/// `pattern_replace`.
pub(super) struct Replace {
    substitution: Substitution,
    /// How many matches to replace in a token.
    count: usize,
}

impl Replace {
    pub fn parse(definition: &Definition) -> Result<Self> {
        let count = if definition.flag("all", true)? { usize::MAX } else { 1 };
        Ok(Self { substitution: Substitution::parse(definition)?, count })
    }
}

impl StreamFilter for Replace {
    fn apply(&self, input: Stream, run: &mut Run) -> Result<Stream> {
        let mut output = Stream::after(&input);
        for mut term in input.terms {
            let mut text = String::new();
            let mut copied = 0;
            self.substitution.pattern.for_each(&term.text, self.count, run, |range, found| {
                text += &term.text[copied..range.start];
                copied = range.end;
                self.substitution.expand(found, &mut text)
            })?;
            term.text.replace_range(..copied, &text);
            output.push(term)?;
        }
        Ok(output)
    }

    fn bound(&self, _: Size) -> Size {
        Size::UNBOUNDED
    }
}

/// `pattern_capture`, which emits each group of each match.
pub(super) struct Capture {
    patterns: Vec<Pattern>,
    preserves_original: bool,
}

impl Capture {
    pub fn parse(definition: &Definition) -> Result<Self> {
        let sources = definition.required_list("patterns")?;
        if sources.len() > MAX_FILTERS {
            return Err(Error::new(format!("[patterns] may have at most {MAX_FILTERS} items")));
        }
        Ok(Self {
            patterns: sources.iter().map(|it| Pattern::new(it, None)).collect::<Result<_>>()?,
            preserves_original: definition.flag("preserve_original", true)?,
        })
    }

    /// The groups of all patterns, merged by where they start.
    fn captures(&self, text: &str, run: &mut Run) -> Result<Vec<Range<usize>>> {
        let is_original =
            |range: &Range<usize>| self.preserves_original && range.len() == text.len();
        let mut queues = Vec::new();
        let mut tokens = 0;
        for pattern in &self.patterns {
            let mut queue = VecDeque::new();
            pattern.for_each(text, usize::MAX, run, |_, found| {
                let groups = found.iter().skip(1).flatten().map(|group| group.range());
                queue.extend(groups.filter(|range| !range.is_empty() && !is_original(range)));
                Size { tokens: tokens + queue.len(), bytes: 0 }.check()
            })?;
            tokens += queue.len();
            queues.push(queue);
        }
        let earliest = || {
            let waiting = queues.iter_mut().filter(|queue| !queue.is_empty());
            waiting.min_by_key(|queue| queue[0].start)?.pop_front()
        };
        Ok(std::iter::from_fn(earliest).collect())
    }
}

impl StreamFilter for Capture {
    fn apply(&self, input: Stream, run: &mut Run) -> Result<Stream> {
        let mut output = Stream::after(&input);
        for term in input.terms {
            let captures = self.captures(&term.text, run)?;
            let original =
                (self.preserves_original || captures.is_empty()).then_some(0..term.text.len());
            let mut increment = term.increment;
            for range in original.into_iter().chain(captures) {
                output.push(term.variant(&term.text[range], std::mem::take(&mut increment)))?;
            }
        }
        Ok(output)
    }

    fn bound(&self, _: Size) -> Size {
        Size::UNBOUNDED
    }
}

/// `keyword_marker` with `keywords_pattern`.
pub(super) struct MarkKeywords(Pattern);

impl MarkKeywords {
    pub fn parse(definition: &Definition) -> Result<Self> {
        if definition.list("keywords").is_some() {
            return Err(Error::new("[keywords] and [keywords_pattern] exclude each other"));
        }
        let whole = format!(r"\A(?:{})\z", definition.required("keywords_pattern")?);
        Pattern::new(&whole, None).map(Self)
    }
}

impl StreamFilter for MarkKeywords {
    fn apply(&self, mut stream: Stream, run: &mut Run) -> Result<Stream> {
        for term in &mut stream.terms {
            term.is_keyword |= self.0.is_match(&term.text, run)?;
        }
        Ok(stream)
    }

    fn bound(&self, _: Size) -> Size {
        Size::UNBOUNDED
    }
}
