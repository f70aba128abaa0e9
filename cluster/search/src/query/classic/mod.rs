//! `query_string` and `q=`: Lucene's query syntax, with the meaning that Elasticsearch gives it.
//!
//! `AND` and `OR` have no precedence there. Each only changes whether the clauses beside it are
//! required.

mod lexer;

use std::ops::Bound;

use self::lexer::{Token, fault};
use super::fields::{Fields, QueryFields};
use super::leaves::Piece;
use super::text::{Manner, read_type};
use super::{Bool, Compiler, Occur, Plan, parse_boost};
use crate::analyzer::{Analyzer, lowercase};
use crate::json::Options;
use crate::limits::QUERY_DEPTH;
use crate::{Error, Result};

/// Where a clause looks.
enum Scope {
    Fields(Fields),
    /// The same, where they are all that there are.
    Everywhere(Fields),
    /// After `_exists_:`, a word is the name of a field.
    Exists,
}

struct Parser<'a, 'c> {
    compiler: &'a mut Compiler<'c>,
    tokens: &'a [Token<'a>],
    manner: Manner,
    phrase_slop: u32,
    allows_leading_wildcard: bool,
    /// Whether each word is analyzed by itself, as before Elasticsearch 6.
    splits_on_whitespace: bool,
}

impl Compiler<'_> {
    pub(super) fn query_string(&mut self, options: &mut Options<'_>) -> Result<Plan> {
        let (text, mut manner) =
            (options.required_text("query")?, self.manner("default_operator", options)?);
        if read_type(&mut manner, options)? {
            return Err(Error::unsupported("the type [phrase] in [query_string]"));
        }
        let QueryFields { fields, is_all } = self.fields(options, &mut manner)?;
        let scope = if is_all { Scope::Everywhere(fields) } else { Scope::Fields(fields) };
        manner.analyzes_prefixes = self.flag(options, "analyze_wildcard")?.unwrap_or(false);
        options.only("escape", &["false"])?;
        options.only("auto_generate_phrase_queries", &["false"])?;
        options.only("rewrite", &["constant_score", "constant_score_blended"])?;
        // These matter only for a fuzzy word or a regular expression, which are refused, or for a
        // stop word, which no analyzer here has.
        options.ignore(&["fuzziness", "max_determinized_states", "enable_position_increments"]);
        let mut parser = Parser {
            tokens: &lexer::tokens(&text)?,
            manner,
            phrase_slop: options.parsed("phrase_slop")?.unwrap_or(0),
            allows_leading_wildcard: self.flag(options, "allow_leading_wildcard")?.unwrap_or(true),
            splits_on_whitespace: self.flag(options, "split_on_whitespace")?.unwrap_or(false),
            compiler: self,
        };
        let plan = if parser.tokens.is_empty() { None } else { parser.clauses(&scope, 0)? };
        if !parser.tokens.is_empty() {
            return Err(fault("[)] closes nothing"));
        }
        Ok(parser.manner.least.apply(plan.unwrap_or(Plan::Nothing)))
    }
}

impl<'a> Parser<'a, '_> {
    fn take(&mut self, token: &Token<'_>) -> bool {
        let is_next = self.tokens.first() == Some(token);
        self.tokens = &self.tokens[usize::from(is_next)..];
        is_next
    }

    fn clauses(&mut self, scope: &Scope, depth: usize) -> Result<Option<Plan>> {
        if depth > QUERY_DEPTH {
            return Err(fault(format!(
                "parentheses are nested deeper than the limit of {QUERY_DEPTH}"
            )));
        }
        let (mut clauses, mut is_first) = (Vec::<(Occur, Plan)>::new(), true);
        while is_first || !matches!(self.tokens.first(), None | Some(Token::Close)) {
            let default = self.manner.operator;
            if let Some(text) = self.plain_words().filter(|_| !matches!(scope, Scope::Exists)) {
                self.tokens = &self.tokens[text.len()..];
                match self.text(scope, &text.join(" "), None)? {
                    Some(Plan::Bool(words)) if words.count(default) == words.clauses.len() => {
                        clauses.extend(words.clauses);
                    }
                    plan => clauses.extend(plan.map(|plan| (default, plan))),
                }
                is_first = false;
                continue;
            }
            let joined = [(Token::And, Occur::Must), (Token::Or, Occur::Should)];
            let joined =
                joined.into_iter().find(|(token, _)| !is_first && self.take(token)).map(|it| it.1);
            if let (Some(joined), Some((last, _))) = (joined, clauses.last_mut())
                && (joined == Occur::Must || default == Occur::Must)
                && *last != Occur::MustNot
            {
                *last = joined;
            }
            let occur = if self.take(&Token::Not) {
                Occur::MustNot
            } else if self.take(&Token::Plus) && default == Occur::Should {
                Occur::Must
            } else {
                joined.unwrap_or(default)
            };
            clauses.extend(self.clause(scope, depth)?.map(|plan| (occur, plan)));
            is_first = false;
        }
        Ok(match &clauses[..] {
            [] => None,
            [(Occur::Must | Occur::Should, _)] => clauses.pop().map(|(_, plan)| plan),
            _ => Some(Plan::Bool(Bool { clauses, least: 0 })),
        })
    }

    /// The next words, if there are several that no operator or field claims. They are analyzed as
    /// one text, so that a keyword may hold a space.
    fn plain_words(&self) -> Option<Vec<String>> {
        if self.splits_on_whitespace {
            return None;
        }
        let is_claimed = |at: usize| {
            use Token::{And, Boost, Colon, Or, Tilde};
            matches!(
                self.tokens.get(at + 1),
                Some(And | Or | Colon | Boost(_) | Tilde(_) | Token::Word("*"))
            )
        };
        let plain = self.tokens.iter().enumerate().map_while(|(at, token)| match token {
            Token::Word(word) if !is_claimed(at) && !["+", "-", "!"].contains(word) => {
                Piece::read(word).into_iter().map(Piece::letter).collect::<Option<String>>()
            }
            _ => None,
        });
        Some(plain.collect::<Vec<_>>()).filter(|words| words.len() > 1)
    }

    fn clause(&mut self, outer: &Scope, depth: usize) -> Result<Option<Plan>> {
        let named = match self.tokens {
            [Token::Word(name), Token::Colon, rest @ ..] => {
                self.tokens = rest;
                Some(match unescape(name).as_str() {
                    "_exists_" => Scope::Exists,
                    "*" => Scope::Everywhere(self.compiler.expand("*")),
                    name => Scope::Fields(self.compiler.expand(name)),
                })
            }
            _ => None,
        };
        let scope = named.as_ref().unwrap_or(outer);
        let (first, rest) = self.tokens.split_first().ok_or_else(|| fault("it ends too soon"))?;
        self.tokens = rest;
        let inner = if *first == Token::Open { self.clauses(scope, depth + 1)? } else { None };
        if *first == Token::Open && !self.take(&Token::Close) {
            return Err(fault("[(] is not closed"));
        }
        let (mut boost, mut tilde) = (1.0, None);
        while let Some((token, rest)) = self.tokens.split_first() {
            match token {
                Token::Boost(number) => boost = parse_boost(number)?,
                Token::Tilde(number) => tilde = Some(*number),
                _ => break,
            }
            self.tokens = rest;
        }
        let plan = match (first, tilde) {
            (Token::Quoted(text), slop) => {
                let slop = slop.and_then(|slop| slop.parse::<f32>().ok()).map(|slop| slop as u32);
                self.text(scope, &unescape(text), Some(slop.unwrap_or(self.phrase_slop)))?
            }
            (Token::Word(word), None) => self.word(scope, word)?,
            (Token::Word(word), Some("0")) => self.exact_word(scope, word)?,
            (_, Some(_)) => {
                return Err(Error::unsupported("fuzzy matching, as with [~] after a word"));
            }
            (Token::Open, _) => inner,
            (Token::Range(lower, upper), _) => self.range(scope, *lower, *upper)?,
            _ => {
                return Err(fault(
                    "an operator stands where a word, a phrase or a range is expected",
                ));
            }
        };
        Ok(plan.map(|plan| plan.boosted(boost)))
    }

    fn word(&mut self, scope: &Scope, word: &str) -> Result<Option<Plan>> {
        let compared = |sign| word.strip_prefix(sign).filter(|value: &&str| !value.is_empty());
        if let Some(lower) =
            compared(">=").map(Bound::Included).or(compared(">").map(Bound::Excluded))
        {
            return self.range(scope, lower, Bound::Unbounded);
        }
        if let Some(upper) =
            compared("<=").map(Bound::Included).or(compared("<").map(Bound::Excluded))
        {
            return self.range(scope, Bound::Unbounded, upper);
        }
        let pieces = Piece::read(word);
        let is_plain = |pieces: &[Piece]| pieces.iter().all(|piece| piece.letter().is_some());
        match scope {
            Scope::Everywhere(_) if word == "*" => Ok(Some(Plan::All)),
            Scope::Fields(fields) if word == "*" => {
                self.compiler
                    .across(fields, &self.manner, |compiler, path| compiler.exists(path).map(Some))
            }
            Scope::Fields(fields) | Scope::Everywhere(fields) if !is_plain(&pieces) => {
                if !self.allows_leading_wildcard && !is_plain(&pieces[..1]) {
                    return Err(fault(
                        "'*' or '?' is not allowed as the first character of a word",
                    ));
                }
                let manner = &self.manner;
                let prefix: Option<String> = pieces
                    .strip_suffix(&[Piece::AnyText])
                    .and_then(|start| start.iter().map(|piece| piece.letter()).collect());
                self.compiler.across(fields, manner, |compiler, path| {
                    let analyzer = compiler.analyzer(path, manner);
                    match &prefix {
                        Some(prefix) => compiler.prefix_in(path, prefix, analyzer, manner),
                        None => compiler.pattern_in(path, &pieces, analyzer),
                    }
                })
            }
            _ => self.text(scope, &unescape(word), None),
        }
    }

    /// `word~0`. As with any fuzzy word, its case is normalized but it is not split.
    fn exact_word(&mut self, scope: &Scope, word: &str) -> Result<Option<Plan>> {
        let has_wildcard = Piece::read(word).iter().any(|piece| piece.letter().is_none());
        match scope {
            Scope::Fields(fields) | Scope::Everywhere(fields) if !has_wildcard => {
                let manner = &self.manner;
                self.compiler.across(fields, manner, |compiler, path| {
                    compiler.count_clause()?;
                    let word = normalize(word, compiler, path, manner);
                    compiler.word_in(path, &word, manner).map(Some)
                })
            }
            _ => self.word(scope, word),
        }
    }

    fn text(&mut self, scope: &Scope, text: &str, slop: Option<u32>) -> Result<Option<Plan>> {
        let (Scope::Fields(fields) | Scope::Everywhere(fields)) = scope else {
            self.compiler.count_clause()?;
            return self.compiler.exists(text).map(Some);
        };
        let manner = &self.manner;
        self.compiler
            .across(fields, manner, |compiler, path| compiler.text_in(path, text, slop, manner))
    }

    fn range(
        &mut self,
        scope: &Scope,
        lower: Bound<&str>,
        upper: Bound<&str>,
    ) -> Result<Option<Plan>> {
        let (Scope::Fields(fields) | Scope::Everywhere(fields)) = scope else {
            return Err(fault("[_exists_] takes the name of a field"));
        };
        let manner = &self.manner;
        self.compiler.across(fields, manner, |compiler, path| {
            compiler.count_clause()?;
            let read = |text| normalize(text, compiler, path, manner);
            let [lower, upper] = [lower, upper].map(|bound| bound.map(read));
            let [lower, upper] = [&lower, &upper].map(|bound| bound.as_ref().map(String::as_str));
            compiler.between(path, lower, upper, &manner.calendar).map(Some)
        })
    }
}

/// Unescapes a value that is not analyzed, and puts it in lower case if analyzing it would.
fn normalize(text: &str, compiler: &Compiler<'_>, path: &str, manner: &Manner) -> String {
    match compiler.string_analyzer(path, manner).is_some_and(Analyzer::lowercases) {
        true => unescape(text).chars().map(lowercase).collect(),
        false => unescape(text),
    }
}

fn unescape(text: &str) -> String {
    let mut letters = text.chars();
    let next =
        || letters.next().map(|it| if it == '\\' { letters.next().unwrap_or(it) } else { it });
    std::iter::from_fn(next).collect()
}
