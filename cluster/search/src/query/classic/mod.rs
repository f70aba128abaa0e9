//! `query_string` and `q=`: Lucene's classic query syntax, as Elasticsearch interprets it.
//!
//! `lexer.rs` produces the tokens, and a recursive-descent parser compiles them directly to a plan.
//!
//! `AND` and `OR` have no precedence in this syntax. Each group is a flat list of clauses, and an
//! operator only changes whether the clauses on either side of it are required. With the default
//! operator `OR`, `a AND b OR c` therefore means `+a +b c`.

mod lexer;

use std::ops::Bound;

use self::lexer::{Token, syntax_error};
use super::fields::{BoostedFields, QueryFields};
use super::fuzzy::Fuzziness;
use super::leaves::WildcardElement;
use super::regexp::RegexpSyntax;
use super::text::{MatchKind, MatchOptions, parse_type};
use super::{BoolPlan, Occur, QueryCompiler, QueryPlan, parse_boost};
use crate::Result;
use crate::json::JsonOptions;
use crate::limits::MAX_QUERY_DEPTH;

/// The fields that a clause searches.
enum FieldScope {
    Fields(BoostedFields),
    /// Every field of the index. A lone `*` then matches all documents.
    AllFields(BoostedFields),
    /// After `_exists_:`, a term is the name of a field.
    Exists,
}

struct QueryStringParser<'a, 'c> {
    compiler: &'a mut QueryCompiler<'c>,
    tokens: &'a [Token<'a>],
    match_options: MatchOptions,
    /// How text outside quotes is matched.
    kind: MatchKind,
    phrase_slop: u32,
    allows_leading_wildcard: bool,
    /// Whether each whitespace-separated term is analyzed separately, as before Elasticsearch 6.
    splits_on_whitespace: bool,
}

impl QueryCompiler<'_> {
    pub(super) fn query_string(&mut self, options: &mut JsonOptions<'_>) -> Result<QueryPlan> {
        let text = options.required_text("query")?;
        let mut match_options = self.parse_string_options(options)?;
        let kind = parse_type(&mut match_options, options)?;
        let QueryFields { fields, is_all } = self.parse_fields(options, &mut match_options)?;
        let scope = if is_all { FieldScope::AllFields(fields) } else { FieldScope::Fields(fields) };
        options.allow_only("escape", &["false"])?;
        options.allow_only("auto_generate_phrase_queries", &["false"])?;
        options.allow_only("rewrite", &["constant_score", "constant_score_blended"])?;
        // A regular expression is never turned into a deterministic automaton as a whole.
        options.ignore(&["max_determinized_states"]);

        let mut parser = QueryStringParser {
            tokens: &lexer::tokenize(&text)?,
            match_options,
            kind,
            phrase_slop: options.parsed("phrase_slop")?.unwrap_or(0),
            allows_leading_wildcard: self.flag(options, "allow_leading_wildcard")?.unwrap_or(true),
            splits_on_whitespace: self.flag(options, "split_on_whitespace")?.unwrap_or(false),
            compiler: self,
        };
        let plan = if parser.tokens.is_empty() { None } else { parser.clauses(&scope, 0)? };
        if !parser.tokens.is_empty() {
            return Err(syntax_error("[)] has no matching [(]"));
        }
        Ok(parser.match_options.minimum_should_match.apply(plan.unwrap_or(QueryPlan::MatchNone)))
    }
}

impl<'a> QueryStringParser<'a, '_> {
    /// Consumes the next token if it is `token`, and returns whether it was.
    fn eat(&mut self, token: &Token<'_>) -> bool {
        let is_next = self.tokens.first() == Some(token);
        self.tokens = &self.tokens[usize::from(is_next)..];
        is_next
    }

    /// Parses a list of clauses, up to a closing parenthesis or the end of the query.
    fn clauses(&mut self, scope: &FieldScope, depth: usize) -> Result<Option<QueryPlan>> {
        if depth > MAX_QUERY_DEPTH {
            return Err(syntax_error(format!(
                "parentheses are nested deeper than the limit of {MAX_QUERY_DEPTH}"
            )));
        }

        let mut clauses = Vec::<(Occur, QueryPlan)>::new();
        let mut is_first = true;
        while is_first || !matches!(self.tokens.first(), None | Some(Token::Close)) {
            let default = self.match_options.operator;
            if let Some(text) = self.plain_terms().filter(|_| !matches!(scope, FieldScope::Exists))
            {
                self.tokens = &self.tokens[text.len()..];
                match self.text(scope, &text.join(" "), None)? {
                    Some(QueryPlan::Bool(inner)) if inner.count(default) == inner.clauses.len() => {
                        clauses.extend(inner.clauses);
                    }
                    plan => clauses.extend(plan.map(|plan| (default, plan))),
                }
                is_first = false;
                continue;
            }

            // `AND` makes the previous clause required. `OR` makes it optional, but only if the
            // default operator is `AND`. A negated clause stays negated.
            let conjunction = [(Token::And, Occur::Must), (Token::Or, Occur::Should)];
            let conjunction = conjunction
                .into_iter()
                .find(|(token, _)| !is_first && self.eat(token))
                .map(|it| it.1);
            if let (Some(conjunction), Some((last, _))) = (conjunction, clauses.last_mut())
                && (conjunction == Occur::Must || default == Occur::Must)
                && *last != Occur::MustNot
            {
                *last = conjunction;
            }

            let occur = if self.eat(&Token::Not) {
                Occur::MustNot
            } else if self.eat(&Token::Plus) && default == Occur::Should {
                Occur::Must
            } else {
                conjunction.unwrap_or(default)
            };
            clauses.extend(self.clause(scope, depth)?.map(|plan| (occur, plan)));
            is_first = false;
        }

        Ok(match &clauses[..] {
            [] => None,
            [(Occur::Must | Occur::Should, _)] => clauses.pop().map(|(_, plan)| plan),
            _ => Some(QueryPlan::Bool(BoolPlan { clauses, minimum_should_match: 0 })),
        })
    }

    /// Returns the next terms, if there are at least two that belong to no operator or field name.
    /// They are analyzed as one text, so that they can match a keyword that contains spaces.
    fn plain_terms(&self) -> Option<Vec<String>> {
        if self.splits_on_whitespace {
            return None;
        }
        let is_operand = |at: usize| {
            use Token::{And, Boost, Colon, Or, Tilde};
            matches!(
                self.tokens.get(at + 1),
                Some(And | Or | Colon | Boost(_) | Tilde(_) | Token::Term("*"))
            )
        };
        let plain = self.tokens.iter().enumerate().map_while(|(at, token)| match token {
            Token::Term(term) if !is_operand(at) && !["+", "-", "!"].contains(term) => {
                WildcardElement::parse(term)
                    .into_iter()
                    .map(WildcardElement::as_char)
                    .collect::<Option<String>>()
            }
            _ => None,
        });
        Some(plain.collect::<Vec<_>>()).filter(|terms| terms.len() > 1)
    }

    /// Parses one clause: an optional `field:`, then a term, phrase, range or group, then any `^`
    /// and `~` suffixes.
    fn clause(&mut self, outer_scope: &FieldScope, depth: usize) -> Result<Option<QueryPlan>> {
        let explicit_scope = match self.tokens {
            [Token::Term(name), Token::Colon, rest @ ..] => {
                self.tokens = rest;
                Some(match unescape(name).as_str() {
                    "_exists_" => FieldScope::Exists,
                    "*" => FieldScope::AllFields(self.compiler.expand_pattern("*")),
                    name => FieldScope::Fields(self.compiler.expand_pattern(name)),
                })
            }
            _ => None,
        };
        let scope = explicit_scope.as_ref().unwrap_or(outer_scope);

        let (first, rest) =
            self.tokens.split_first().ok_or_else(|| syntax_error("unexpected end of the query"))?;
        self.tokens = rest;
        let inner = if *first == Token::Open { self.clauses(scope, depth + 1)? } else { None };
        if *first == Token::Open && !self.eat(&Token::Close) {
            return Err(syntax_error("[(] is not closed"));
        }

        let mut boost = 1.0;
        let mut tilde = None;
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
            (Token::Term(term), None) => self.term(scope, term)?,
            (Token::Term(term), Some(edits)) => self.fuzzy_term(scope, term, edits)?,
            (Token::Regexp(expression), _) => self.regexp(scope, expression)?,
            (_, Some(_)) => return Err(syntax_error("[~] must follow a word or a phrase")),
            (Token::Open, _) => inner,
            (Token::Range(lower, upper), _) => self.range(scope, *lower, *upper)?,
            _ => {
                return Err(syntax_error(
                    "expected a term, a phrase or a range, but found an operator",
                ));
            }
        };
        Ok(plan.map(|plan| plan.boosted(boost)))
    }

    /// Compiles an unquoted term, which may be a comparison such as `>=5`, a pattern, or plain
    /// text.
    fn term(&mut self, scope: &FieldScope, term: &str) -> Result<Option<QueryPlan>> {
        let compared = |sign| term.strip_prefix(sign).filter(|value: &&str| !value.is_empty());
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

        let wildcard = WildcardElement::parse(term);
        let is_literal = |wildcard: &[WildcardElement]| {
            wildcard.iter().all(|element| element.as_char().is_some())
        };
        match scope {
            FieldScope::AllFields(_) if term == "*" => Ok(Some(QueryPlan::MatchAll)),
            FieldScope::Fields(fields) if term == "*" => {
                self.compiler.dis_max_over_fields(fields, &self.match_options, |compiler, path| {
                    compiler.exists(path).map(Some)
                })
            }
            FieldScope::Fields(fields) | FieldScope::AllFields(fields)
                if !is_literal(&wildcard) =>
            {
                if !self.allows_leading_wildcard && !is_literal(&wildcard[..1]) {
                    return Err(syntax_error(
                        "'*' or '?' is not allowed as the first character of a word",
                    ));
                }
                let match_options = &self.match_options;
                let prefix: Option<String> = wildcard
                    .strip_suffix(&[WildcardElement::AnyString])
                    .and_then(|start| start.iter().map(|element| element.as_char()).collect());
                self.compiler.dis_max_over_fields(fields, match_options, |compiler, path| {
                    let analyzer = compiler.analyzer(path, MatchKind::Boolean, match_options);
                    match &prefix {
                        Some(prefix) => compiler.prefix_plan(path, prefix, analyzer, match_options),
                        None => compiler.pattern_plan(path, &wildcard, analyzer),
                    }
                })
            }
            _ => self.text(scope, &unescape(term), None),
        }
    }

    /// Compiles `term~` or `term~2`. The term is normalised, but not tokenized.
    fn fuzzy_term(
        &mut self,
        scope: &FieldScope,
        term: &str,
        edits: &str,
    ) -> Result<Option<QueryPlan>> {
        let fuzziness = match edits {
            "" => self.match_options.fuzzy.fuzziness.unwrap_or(Fuzziness::AUTO),
            _ => Fuzziness::parse(edits)?,
        };
        let has_wildcard =
            WildcardElement::parse(term).iter().any(|element| element.as_char().is_none());
        match scope {
            FieldScope::Fields(fields) | FieldScope::AllFields(fields) if !has_wildcard => {
                let match_options = &self.match_options;
                self.compiler.dis_max_over_fields(fields, match_options, |compiler, path| {
                    compiler.count_clause()?;
                    let term = compiler.normalize(path, &unescape(term), match_options);
                    compiler.fuzzy_plan(path, &term, fuzziness, &match_options.fuzzy).map(Some)
                })
            }
            _ => self.term(scope, term),
        }
    }

    fn regexp(&mut self, scope: &FieldScope, expression: &str) -> Result<Option<QueryPlan>> {
        let (FieldScope::Fields(fields) | FieldScope::AllFields(fields)) = scope else {
            return Err(syntax_error("[_exists_] requires a field name, not a regular expression"));
        };
        let match_options = &self.match_options;
        self.compiler.dis_max_over_fields(fields, match_options, |compiler, path| {
            compiler.count_clause()?;
            let expression = compiler.normalize(path, expression, match_options);
            compiler.regexp_plan(path, &expression, RegexpSyntax::default()).map(Some)
        })
    }

    fn text(
        &mut self,
        scope: &FieldScope,
        text: &str,
        slop: Option<u32>,
    ) -> Result<Option<QueryPlan>> {
        let (FieldScope::Fields(fields) | FieldScope::AllFields(fields)) = scope else {
            self.compiler.count_clause()?;
            return self.compiler.exists(text).map(Some);
        };
        let kind = slop.map_or(self.kind.with_slop(self.phrase_slop), MatchKind::Phrase);
        self.compiler.text_in_fields(fields, text, kind, &self.match_options, |plan| plan)
    }

    fn range(
        &mut self,
        scope: &FieldScope,
        lower: Bound<&str>,
        upper: Bound<&str>,
    ) -> Result<Option<QueryPlan>> {
        let (FieldScope::Fields(fields) | FieldScope::AllFields(fields)) = scope else {
            return Err(syntax_error("[_exists_] requires a field name, not a range"));
        };
        let match_options = &self.match_options;
        self.compiler.dis_max_over_fields(fields, match_options, |compiler, path| {
            compiler.count_clause()?;
            let normalized = |text| compiler.normalize(path, &unescape(text), match_options);
            let [lower, upper] = [lower, upper].map(|bound| bound.map(normalized));
            let [lower, upper] = [&lower, &upper].map(|bound| bound.as_ref().map(String::as_str));
            compiler.range_plan(path, lower, upper, &match_options.date_context).map(Some)
        })
    }
}

fn unescape(text: &str) -> String {
    let mut chars = text.chars();
    let next = || chars.next().map(|it| if it == '\\' { chars.next().unwrap_or(it) } else { it });
    std::iter::from_fn(next).collect()
}
