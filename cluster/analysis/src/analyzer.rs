//! Runs the steps of an analyzer on a text.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use crate::char_filter::{CharFilter, FilteredText};
use crate::error::Result;
use crate::filter::{Filter, TermFilter};
use crate::limits::MAX_TERM_BYTES;
use crate::stream::{Run, Size, Stream, Term, kind};
use crate::tokenizer::{Tokenizer, UNCLASSIFIED, standard_kind};

/// A term, and where it occurs in the text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Token<'a> {
    /// The term.
    pub text: &'a str,
    /// The position, counted from 0. Several tokens may share one.
    pub position: u32,
    /// The number of positions that the token spans. It is more than 1 only in a graph, whose paths
    /// are alternatives.
    pub position_length: u32,
    /// The bytes of the original text, before character filters. Both ends are on character
    /// boundaries.
    pub offsets: Range<usize>,
}

/// A component, with the name that `_analyze` shows for it.
pub(crate) struct Step<T> {
    pub name: String,
    pub type_name: String,
    pub component: T,
}

pub(crate) struct Chain {
    pub char_filters: Vec<Step<CharFilter>>,
    pub tokenizer: Step<Tokenizer>,
    pub filters: Vec<Step<Filter>>,
    /// The filters of [`Analyzer::normalize`].
    pub normalizing: Vec<Filter>,
    /// The name of an analyzer that is not custom, whose steps `_analyze` does not show.
    pub opaque_name: Option<String>,
    pub position_gap: Option<u32>,
    /// A hash of the definitions of all steps.
    pub digest: u128,
}

impl Chain {
    pub fn filter_text<'a>(&self, run: &mut Run<'a>) -> Result<FilteredText<'a>> {
        let mut text = FilteredText::new(run.original);
        self.char_filters.iter().try_for_each(|step| text.apply(&step.component, run))?;
        Ok(text)
    }

    pub fn tokenize(&self, text: &FilteredText, run: &mut Run) -> Result<Stream> {
        let mut stream = Stream::default();
        self.tokenizer.component.tokenize(&text.text, run, |token, range, kind, holes| {
            let kind = if kind == UNCLASSIFIED { standard_kind(token) } else { kind };
            stream.push(Term::new(token, text.to_original(range), kind).placed(1 + holes, 1))
        })?;
        Ok(stream)
    }

    /// Runs the character filters, the tokenizer and then `filters`, each on the whole value.
    pub fn run<'a>(
        &self,
        text: &str,
        filters: impl IntoIterator<Item = &'a Filter>,
    ) -> Result<Stream> {
        let mut run = Run::new(text);
        let stream = self.tokenize(&self.filter_text(&mut run)?, &mut run)?;
        filters.into_iter().try_fold(stream, |stream, filter| filter.apply(stream, &mut run))
    }

    pub fn filters(&self) -> impl Iterator<Item = &Filter> {
        self.filters.iter().map(|step| &step.component)
    }

    /// Whether each token can pass through all filters before the next one is found.
    fn is_incremental(&self) -> bool {
        self.tokenizer.component.is_linear() && self.filters().all(|it| it.as_term().is_some())
    }

    /// Analyzes with two buffers for the whole text. Tokens that need no change are not copied.
    fn analyze_incrementally(&self, text: &str, mut emit: impl FnMut(Token<'_>)) -> Result<u32> {
        let filters = || self.filters().filter_map(Filter::as_term);
        let only_lowercases = filters().all(|it| matches!(it, TermFilter::Lowercase));
        let mut run = Run::new(text);
        let filtered = self.filter_text(&mut run)?;
        let mut term = Term::default();
        let mut scratch = String::new();
        let mut next = 0;
        self.tokenizer.component.tokenize(&filtered.text, &mut run, |token, range, _, _| {
            let position = next;
            next += 1;
            let is_lower = || token.bytes().all(|it| it.is_ascii() && !it.is_ascii_uppercase());
            let text = if self.filters.is_empty() || only_lowercases && is_lower() {
                token
            } else {
                token.clone_into(&mut term.text);
                term.is_keyword = false;
                if !filters().all(|filter| filter.apply(&mut term, &mut scratch)) {
                    return Ok(());
                }
                &term.text
            };
            let offsets = filtered.to_original(range);
            emit(Token { text: truncate(text), position, position_length: 1, offsets });
            Ok(())
        })?;
        Ok(next)
    }
}

#[inline]
fn truncate(term: &str) -> &str {
    if term.len() <= MAX_TERM_BYTES {
        term
    } else {
        &term[..term.floor_char_boundary(MAX_TERM_BYTES)]
    }
}

/// An analyzer or a normalizer. Equality and the hash follow the definitions of its steps, whatever
/// their names, and are the same in every process.
#[derive(Clone)]
pub struct Analyzer(pub(crate) Arc<Chain>);

impl Analyzer {
    /// Emits the tokens in order of position, and returns the position after the last one,
    /// including trailing holes. It fails only past a limit, and then emits nothing.
    pub fn analyze(&self, text: &str, mut emit: impl FnMut(Token<'_>)) -> Result<u32> {
        let chain = &*self.0;
        if chain.is_incremental() {
            return chain.analyze_incrementally(text, emit);
        }
        let stream = chain.run(text, chain.filters())?;
        let is_graph =
            !chain.filters().any(|it| matches!(it, Filter::Stream(it) if it.breaks_graph()));
        let mut next = 0u32;
        for term in stream.terms {
            next = next.saturating_add(term.increment).max(1);
            emit(Token {
                text: truncate(&term.text),
                position: next - 1,
                position_length: if is_graph { term.position_length } else { 1 },
                offsets: term.offsets,
            });
        }
        Ok(next.saturating_add(stream.trailing_holes))
    }

    /// Returns false if every text of this size surely stays within the limits.
    pub fn can_fail(&self, text_bytes: usize) -> bool {
        let chain = &*self.0;
        let bytes =
            chain.char_filters.iter().fold(text_bytes, |bytes, it| it.component.bound(bytes));
        let fits = |size: Size| size.check().ok().map(|()| size);
        if !chain.char_filters.is_empty() && fits(Size { tokens: 0, bytes }).is_none() {
            return true;
        }
        let mut filters = chain.filters();
        !chain.is_incremental()
            && fits(chain.tokenizer.component.bound(bytes))
                .and_then(|size| filters.try_fold(size, |size, filter| fits(filter.bound(size))))
                .is_none()
    }

    /// Applies only the steps that work on single characters, as Lucene does for keywords and for
    /// the terms of prefix, wildcard and fuzzy queries. A text that exceeds a limit is returned
    /// unchanged.
    pub fn normalize<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let chain = &*self.0;
        if chain.char_filters.is_empty() && chain.normalizing.is_empty() {
            return text.into();
        }
        self.try_normalize(text).map_or(text.into(), Cow::Owned)
    }

    /// Like [`normalize`](Self::normalize), but a text that exceeds a limit is an error.
    pub fn try_normalize(&self, text: &str) -> Result<String> {
        let mut run = Run::new(text);
        let mut filtered = FilteredText::new(text);
        for step in self.0.char_filters.iter().filter(|step| step.component.is_normalizing()) {
            filtered.apply(&step.component, &mut run)?;
        }
        let mut term = Term::new(filtered.text, 0..text.len(), kind::WORD);
        let mut scratch = String::new();
        for filter in &self.0.normalizing {
            match filter {
                Filter::Term(filter) => drop(filter.apply(&mut term, &mut scratch)),
                Filter::Stream(filter) => {
                    let mut stream = Stream::default();
                    stream.push(term)?;
                    term = filter.apply(stream, &mut run)?.terms.pop().unwrap_or_default();
                }
            }
        }
        Ok(term.text)
    }

    /// The positions to leave between the values of a field, if the analyzer's definition sets
    /// them. A field's own setting overrides this.
    pub fn position_increment_gap(&self) -> Option<u32> {
        self.0.position_gap
    }
}

impl PartialEq for Analyzer {
    fn eq(&self, other: &Self) -> bool {
        self.0.digest == other.0.digest
    }
}

impl Eq for Analyzer {}

impl Hash for Analyzer {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(&self.0.digest.to_le_bytes());
    }
}

impl std::fmt::Debug for Analyzer {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Analyzer({:032x})", self.0.digest)
    }
}
