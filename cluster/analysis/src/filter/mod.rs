//! Token filters, which change, remove and add tokens.
//!
//! A [`TermFilter`] needs only the token at hand, so an analyzer of such filters holds one token at
//! a time. A [`StreamFilter`] takes all tokens of a value at once.

mod cjk;
mod delimiter;
mod flatten;
mod grams;
mod patterns;
mod repeat;
mod select;
mod shingle;
mod synonym;
mod term;

use std::sync::Arc;

pub(crate) use repeat::Multiplexer;
pub(crate) use synonym::Synonyms;
pub(crate) use term::{FRENCH_ARTICLES, TermFilter};

use crate::definition::{Definition, IndexLimits};
use crate::error::{Error, Result, excerpt};
use crate::stream::{Run, Size, Stream};

pub(crate) trait StreamFilter: Send + Sync {
    fn apply(&self, input: Stream, run: &mut Run) -> Result<Stream>;

    /// An upper bound on the output, given one on the input.
    fn bound(&self, input: Size) -> Size;

    /// Whether the position lengths of the output do not form a graph that a query could follow.
    fn breaks_graph(&self) -> bool {
        false
    }
}

#[derive(Clone)]
pub(crate) enum Filter {
    Term(Arc<TermFilter>),
    Stream(Arc<dyn StreamFilter>),
}

impl Filter {
    pub fn stream(filter: impl StreamFilter + 'static) -> Self {
        Self::Stream(Arc::new(filter))
    }

    #[inline]
    pub fn as_term(&self) -> Option<&TermFilter> {
        if let Self::Term(filter) = self { Some(filter) } else { None }
    }

    /// Builds any filter that does not depend on other filters.
    pub fn parse(definition: &Definition, limits: IndexLimits) -> Result<Self> {
        Ok(match definition.type_name() {
            "asciifolding" if definition.flag("preserve_original", false)? => {
                Self::stream(repeat::FoldAndKeep)
            }
            "keyword_marker" if definition.text("keywords_pattern").is_some() => {
                Self::stream(patterns::MarkKeywords::parse(definition)?)
            }
            "stop" if !definition.flag("remove_trailing", true)? => {
                return Err(Error::unsupported("[remove_trailing: false]"));
            }
            "ngram" | "nGram" | "edge_ngram" | "edgeNGram" => {
                Self::stream(grams::Grams::parse(definition, limits)?)
            }
            "dictionary_decompounder" => Self::stream(grams::Decompounder::parse(definition)?),
            "shingle" => Self::stream(shingle::Shingles::parse(definition, limits)?),
            "common_grams" => Self::stream(shingle::CommonGrams::parse(definition)?),
            "cjk_bigram" => Self::stream(cjk::Bigrams::parse(definition)?),
            "word_delimiter" | "word_delimiter_graph" => {
                Self::stream(delimiter::WordDelimiter::parse(definition)?)
            }
            "flatten_graph" => Self::stream(flatten::Flatten),
            "pattern_replace" => Self::stream(patterns::Replace::parse(definition)?),
            "pattern_capture" => Self::stream(patterns::Capture::parse(definition)?),
            "keyword_repeat" => Self::stream(repeat::KeywordRepeat),
            "unique" | "remove_duplicates" => Self::stream(select::Unique::parse(definition)?),
            "limit" => Self::stream(select::Limit::parse(definition)?),
            "keep_types" => Self::stream(select::KeepTypes::parse(definition)?),
            "classic" => Self::stream(select::Classic),
            "fingerprint" => Self::stream(select::Fingerprint::parse(definition)?),
            other => {
                let unsupported = || Error::unsupported(format!("the type [{}]", excerpt(other)));
                Self::Term(TermFilter::parse(definition)?.ok_or_else(unsupported)?.into())
            }
        })
    }

    /// The filter as it applies to keywords and to parts of words, if it does.
    pub fn normalizing(&self, type_name: &str) -> Option<Self> {
        match (self, type_name) {
            (Self::Term(filter), _) => filter.is_normalizing().then(|| self.clone()),
            (_, "asciifolding") => Some(Self::Term(TermFilter::ASCII_FOLDING.into())),
            (_, "pattern_replace") => Some(self.clone()),
            _ => None,
        }
    }

    /// The filter as it applies to the rules of a synonym filter after it, if it does. A rule must
    /// become a plain sequence of words.
    pub fn for_synonyms(&self, type_name: &str) -> Result<Option<Self>> {
        match type_name {
            "asciifolding" => Ok(self.normalizing(type_name)),
            "synonym" | "synonym_graph" | "dictionary_decompounder" => Ok(None),
            "ngram"
            | "nGram"
            | "edge_ngram"
            | "edgeNGram"
            | "shingle"
            | "common_grams"
            | "word_delimiter"
            | "word_delimiter_graph"
            | "fingerprint"
            | "keyword_repeat"
            | "multiplexer" => Err(Error::new(format!(
                "Token filter [{type_name}] cannot be used to parse synonyms"
            ))),
            _ => Ok(Some(self.clone())),
        }
    }

    pub fn bound(&self, input: Size) -> Size {
        match self {
            Self::Term(filter) => filter.bound(input),
            Self::Stream(filter) => filter.bound(input),
        }
    }

    pub fn apply(&self, input: Stream, run: &mut Run) -> Result<Stream> {
        let mut scratch = String::new();
        match self {
            Self::Term(filter) => select::retain(input, |term| filter.apply(term, &mut scratch)),
            Self::Stream(filter) => filter.apply(input, run),
        }
    }
}
