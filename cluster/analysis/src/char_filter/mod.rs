//! Character filters, which rewrite a text before it is split into tokens.

mod html;
mod rewriter;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use rewriter::{OffsetMap, Rewriter};

use crate::definition::{Definition, parse_mapping};
use crate::error::{Error, Result, excerpt};
use crate::pattern::Substitution;
use crate::stream::Run;
use crate::words::WordSet;

pub(crate) enum CharFilter {
    HtmlStrip { escaped_tags: WordSet },
    Mapping { keys: AhoCorasick, replacements: Vec<String> },
    PatternReplace(Box<Substitution>),
}

impl CharFilter {
    pub fn parse(definition: &Definition) -> Result<Self> {
        match definition.type_name() {
            "html_strip" => {
                let tags = definition.list("escaped_tags").unwrap_or_default();
                Ok(Self::HtmlStrip { escaped_tags: WordSet::new(tags, true) })
            }
            "mapping" => Self::mapping(&definition.required_list("mappings")?),
            "pattern_replace" => Ok(Self::PatternReplace(Substitution::parse(definition)?.into())),
            other => Err(Error::unsupported(format!("the type [{}]", excerpt(other)))),
        }
    }

    fn mapping(rules: &[String]) -> Result<Self> {
        let is_comment = |rule: &&String| rule.starts_with('#') && !rule.contains("=>");
        let rules = rules.iter().filter(|rule| !is_comment(rule)).map(|rule| parse_mapping(rule));
        let (keys, replacements): (Vec<_>, Vec<_>) = rules.collect::<Result<_>>()?;
        let mut seen = BTreeSet::new();
        if let Some(key) = keys.iter().find(|key| !seen.insert(*key)) {
            return Err(Error::new(format!("[{}] is mapped twice", excerpt(key))));
        }
        let keys = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .kind(Some(AhoCorasickKind::ContiguousNFA))
            .build(&keys);
        Ok(Self::Mapping { keys: keys.map_err(Error::new)?, replacements })
    }

    /// Whether a normalizer may use the filter.
    pub fn is_normalizing(&self) -> bool {
        !matches!(self, Self::HtmlStrip { .. })
    }

    /// An upper bound on the output and its offsets, for an input of `bytes`.
    pub fn bound(&self, bytes: usize) -> usize {
        let longest = match self {
            Self::HtmlStrip { .. } => 1,
            Self::Mapping { replacements, .. } => {
                replacements.iter().map(String::len).max().unwrap_or(0)
            }
            Self::PatternReplace(_) => return usize::MAX,
        };
        bytes.saturating_mul((longest + 1) * (1 + 2 * size_of::<usize>()))
    }
}

/// A text after any number of character filters.
pub(crate) struct FilteredText<'a> {
    original: &'a str,
    pub text: Cow<'a, str>,
    offsets: Vec<OffsetMap>,
}

impl<'a> FilteredText<'a> {
    pub fn new(original: &'a str) -> Self {
        Self { original, text: original.into(), offsets: Vec::new() }
    }

    pub fn apply(&mut self, filter: &CharFilter, run: &mut Run) -> Result<()> {
        let text = &*self.text;
        let mut output = Rewriter::new(text, self.offsets.iter().map(OffsetMap::size_bytes).sum());
        match filter {
            CharFilter::HtmlStrip { escaped_tags } => html::strip(text, escaped_tags, &mut output)?,
            CharFilter::Mapping { keys, replacements } => {
                for found in keys.find_iter(text) {
                    output.replace(found.range(), &replacements[found.pattern()])?;
                }
            }
            CharFilter::PatternReplace(substitution) => {
                let mut replacement = String::new();
                substitution.pattern.for_each(text, usize::MAX, run, |range, found| {
                    replacement.clear();
                    substitution.expand(found, &mut replacement)?;
                    output.replace(range, &replacement)
                })?;
            }
        }
        let (text, offsets) = output.finish();
        self.text = text.into();
        self.offsets.push(offsets);
        Ok(())
    }

    /// Maps a range of the filtered text to the original.
    #[inline]
    pub fn to_original(&self, range: Range<usize>) -> Range<usize> {
        if self.offsets.is_empty() {
            return range;
        }
        let [start, end] = [range.start, range.end].map(|offset| {
            let offset = self.offsets.iter().rfold(offset, |offset, map| map.to_input(offset));
            self.original.floor_char_boundary(offset)
        });
        start..end.max(start)
    }
}
