//! Filters the fields of a document (`_source_includes`) or of a response (`filter_path`).

mod paths;

use self::paths::{PathMatcher, State, Syntax};
use crate::limits::MAX_FILTER_PATTERN_BYTES;
use crate::tokens::{Tokens, unquote};

/// Preparing 64 bytes of patterns takes about as long as filtering this much.
const SETUP_BYTES: usize = 512;

/// Patterns for the fields to keep, and for those to drop from among them. With no `includes`,
/// every field is kept unless it is excluded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldFilter {
    includes: Vec<String>,
    excludes: Vec<String>,
    syntax: Syntax,
}

impl FieldFilter {
    /// Creates a filter from `_source_includes` and `_source_excludes`.
    pub fn for_source(includes: Vec<String>, excludes: Vec<String>) -> Result<Self, String> {
        Self { includes, excludes, syntax: Syntax::Source }.checked()
    }

    /// Creates a filter from `filter_path`, in which a pattern that starts with `-` excludes.
    pub fn for_response(mut includes: Vec<String>) -> Result<Self, String> {
        let excludes = includes.extract_if(.., |pattern| pattern.starts_with('-'));
        let excludes = excludes.map(|pattern| pattern[1..].to_owned()).collect();
        Self { includes, excludes, syntax: Syntax::Response }.checked()
    }

    /// The cost of filtering `bytes` of JSON, in equivalent bytes of parsing.
    pub fn cost(&self, bytes: usize) -> usize {
        (bytes + SETUP_BYTES) * (1 + self.pattern_bytes() / 64)
    }

    /// The total length of the patterns.
    pub fn pattern_bytes(&self) -> usize {
        self.includes.iter().chain(&self.excludes).map(|pattern| pattern.len() + 1).sum()
    }

    /// Filters valid JSON.
    pub fn apply(&self, json: &[u8]) -> Vec<u8> {
        let [includes, excludes] =
            [&self.includes, &self.excludes].map(|it| PathMatcher::new(it, self.syntax));
        let include = (!self.includes.is_empty()).then(|| includes.start());
        let position = MatchPosition { include, exclude: excludes.start() };
        let tokens = Tokens(json);
        let syntax = self.syntax;
        let mut walker = FilterWalker { includes, excludes, syntax, tokens, out: Vec::new() };
        walker.value(&position);
        walker.out
    }

    fn checked(self) -> Result<Self, String> {
        if self.pattern_bytes() > MAX_FILTER_PATTERN_BYTES {
            return Err(format!(
                "the patterns are longer than the limit of {MAX_FILTER_PATTERN_BYTES} bytes"
            ));
        }
        Ok(self)
    }
}

/// How far the path of the current value has matched the patterns.
struct MatchPosition {
    /// `None` if the value is already included, so that only exclusions remain to be checked.
    include: Option<State>,
    exclude: State,
}

struct FilterWalker<'a> {
    includes: PathMatcher,
    excludes: PathMatcher,
    syntax: Syntax,
    tokens: Tokens<'a>,
    out: Vec<u8>,
}

impl FilterWalker<'_> {
    /// Writes the filtered form of the next value. Returns whether to keep it. If not, the caller
    /// truncates the output.
    fn value(&mut self, position: &MatchPosition) -> bool {
        let is_included = position.include.is_none();
        let (open, close) = match self.tokens.peek() {
            _ if is_included && position.exclude.is_dead() => return self.copy(),
            Some(b'{') => (b'{', b'}'),
            Some(b'[') => (b'[', b']'),
            _ => return self.copy() && is_included,
        };

        self.tokens.next();
        self.out.push(open);
        let mut has_any = false;
        while self.tokens.has_more() {
            let start = self.out.len();
            self.out.extend(has_any.then_some(b','));
            let is_kept = if open == b'{' { self.field(position) } else { self.value(position) };
            has_any |= is_kept;
            if !is_kept {
                self.out.truncate(start);
            }
        }
        self.out.push(close);
        has_any
    }

    fn field(&mut self, parent: &MatchPosition) -> bool {
        let quoted = self.tokens.take_value();
        let name = unquote(quoted);
        let include = parent.include.as_ref().map(|state| self.includes.enter(state, &name));
        let position = MatchPosition {
            include: include.filter(|state| !self.includes.matches(state)),
            exclude: self.excludes.enter(&parent.exclude, &name),
        };
        if self.excludes.matches(&position.exclude)
            || position.include.as_ref().is_some_and(State::is_dead)
        {
            self.tokens.take_value();
            return false;
        }

        self.out.extend_from_slice(quoted);
        self.out.push(b':');
        // In a source filter, an included field is kept even if all its contents are excluded.
        self.value(&position) || (position.include.is_none() && self.syntax == Syntax::Source)
    }

    fn copy(&mut self) -> bool {
        self.out.extend_from_slice(self.tokens.take_value());
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(patterns: &str) -> Vec<String> {
        patterns.split_terminator(',').map(str::to_owned).collect()
    }

    fn apply(filter: Result<FieldFilter, String>, json: &str) -> String {
        String::from_utf8(filter.unwrap().apply(json.as_bytes())).unwrap()
    }

    #[test]
    fn a_wildcard_crosses_dots_only_in_a_source_filter() {
        let json = r#"{"a":{"b":{"c":1.50},"c":2},"ab":{"c":3}}"#;
        let source = apply(FieldFilter::for_source(list("a.*c"), vec![]), json);
        assert_eq!(source, r#"{"a":{"b":{"c":1.50},"c":2}}"#);
        assert_eq!(apply(FieldFilter::for_response(list("a.*c")), json), r#"{"a":{"c":2}}"#);
        assert_eq!(apply(FieldFilter::for_response(list("a.**.c")), json), source);
    }

    #[test]
    fn patterns_match_across_bitset_word_boundaries() {
        for length in 50..140 {
            let name = "n".repeat(length);
            let filter = FieldFilter::for_source(list(&format!("{name}x,{name}*.k")), vec![]);
            let kept = apply(filter, &format!(r#"{{"{name}":{{"j":1,"k":2}},"n":3}}"#));
            assert_eq!(kept, format!(r#"{{"{name}":{{"k":2}}}}"#));
        }
    }
}
