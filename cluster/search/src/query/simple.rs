//! `simple_query_string`, a query language without syntax errors: invalid parts are ignored.
//!
//! A query is still rejected if it exceeds a limit.

use super::fields::BoostedFields;
use super::fuzzy::Fuzziness;
use super::text::{MatchKind, MatchOptions};
use super::{BoolPlan, Occur, QueryCompiler, QueryPlan};
use crate::json::JsonOptions;
use crate::limits::{MAX_OPERATOR_CHANGES, MAX_QUERY_DEPTH};
use crate::{Error, Result};

struct SimpleQueryParser<'a, 'c> {
    compiler: &'a mut QueryCompiler<'c>,
    fields: BoostedFields,
    match_options: MatchOptions,
    operator_changes: usize,
    /// The number of unclosed parentheses so far. Detecting one scans the rest of the text, so they
    /// count against the depth limit to keep parsing linear.
    unclosed: usize,
}

/// The clauses parsed so far in one group. Operators bind from left to right, with no precedence.
#[derive(Default)]
struct ClauseTree {
    clauses: Vec<QueryPlan>,
    /// The operator that joins `clauses`.
    operator: Option<Occur>,
    /// The explicit operator before the next clause, if there is one.
    next_operator: Option<Occur>,
}

impl ClauseTree {
    /// Appends a clause. If the operator changes, the earlier clauses become one nested clause.
    fn add(&mut self, plan: QueryPlan, default: Occur, changes: &mut usize) -> Result<()> {
        if !self.clauses.is_empty() {
            let occur = self.next_operator.unwrap_or(default);
            if let Some(before) = self.operator.replace(occur).filter(|before| *before != occur) {
                *changes += 1;
                if *changes > MAX_OPERATOR_CHANGES {
                    return Err(Error::illegal(format!(
                        "a query may switch between [+] and [|] at most {MAX_OPERATOR_CHANGES} times"
                    )));
                }
                self.clauses = vec![QueryPlan::join(before, std::mem::take(&mut self.clauses))];
            }
        }
        self.clauses.push(plan);
        Ok(())
    }
}

impl QueryCompiler<'_> {
    pub(super) fn simple_query_string(
        &mut self,
        options: &mut JsonOptions<'_>,
    ) -> Result<QueryPlan> {
        let text = options.required_text("query")?;
        let mut match_options = self.parse_string_options(options)?;
        let fields = self.parse_fields(options, &mut match_options)?.fields;
        options.allow_only("flags", &["ALL", "-1"])?;
        if text.trim() == "*" {
            return Ok(QueryPlan::MatchAll);
        }

        // The scores of all fields are summed, except for a phrase.
        match_options.tie_breaker = 1.0;
        let mut parser = SimpleQueryParser {
            compiler: self,
            fields,
            match_options,
            operator_changes: 0,
            unclosed: 0,
        };
        let plan = parser.group(&text, 0)?.unwrap_or(QueryPlan::MatchNone);
        Ok(parser.match_options.minimum_should_match.apply(plan))
    }
}

impl SimpleQueryParser<'_, '_> {
    /// Parses the entire query, or the text inside one pair of parentheses.
    fn group(&mut self, mut text: &str, depth: usize) -> Result<Option<QueryPlan>> {
        let mut tree = ClauseTree::default();
        let mut is_negated = false;
        while let Some(first) = text.chars().next() {
            let after = &text[first.len_utf8()..];

            // `parsed` is `None` for an operator or an ignored character, and `Some(None)` for a
            // clause that has no terms.
            let (parsed, rest) = match first {
                '-' => {
                    is_negated = !is_negated;
                    text = after;
                    continue;
                }
                '+' | '|' => {
                    if !tree.clauses.is_empty() {
                        tree.next_operator.get_or_insert(if first == '+' {
                            Occur::Must
                        } else {
                            Occur::Should
                        });
                    }
                    (None, after)
                }
                '(' if depth + self.unclosed >= MAX_QUERY_DEPTH => {
                    return Err(Error::illegal(format!(
                        "parentheses may be nested at most {MAX_QUERY_DEPTH} deep"
                    )));
                }
                '(' => match split_at_closer(after, Some('('), ')') {
                    Some((inside, rest)) => (Some(self.group(inside, depth + 1)?), rest),
                    None => {
                        self.unclosed += 1;
                        (None, after)
                    }
                },
                '"' => match split_at_closer(after, None, '"') {
                    Some((inside, rest)) => {
                        self.phrase(inside, rest).map(|(it, rest)| (Some(it), rest))?
                    }
                    None => (None, after),
                },
                _ if ends_term(first) => (None, after),
                _ => self.term(text).map(|(plan, rest)| (Some(plan), rest))?,
            };

            if let Some(plan) = parsed {
                let negate = |plan| {
                    let clauses =
                        vec![(Occur::MustNot, plan), (Occur::Should, QueryPlan::MatchAll)];
                    QueryPlan::Bool(BoolPlan { clauses, minimum_should_match: 0 })
                };
                if let Some(plan) = plan {
                    let plan = if is_negated { negate(plan) } else { plan };
                    tree.add(plan, self.match_options.operator, &mut self.operator_changes)?;
                }
                tree.next_operator = None;
            }
            is_negated = false;
            text = rest;
        }
        let ClauseTree { clauses, operator, .. } = tree;
        Ok((!clauses.is_empty())
            .then(|| QueryPlan::join(operator.unwrap_or(Occur::Should), clauses)))
    }

    fn phrase<'t>(
        &mut self,
        inside: &str,
        mut rest: &'t str,
    ) -> Result<(Option<QueryPlan>, &'t str)> {
        let mut slop = 0;
        if let Some(after) = rest.strip_prefix('~') {
            let number;
            (number, rest) = after.split_at(after.find(ends_term).unwrap_or(after.len()));
            slop = if number.is_empty() { 2 } else { number.parse().unwrap_or(0) };
        }
        let text = inside.replace('\\', "");
        let kind = MatchKind::Phrase(slop);
        let mut options = self.match_options.clone();
        options.tie_breaker = 0.0;
        Ok((self.compiler.text_in_fields(&self.fields, &text, kind, &options, |plan| plan)?, rest))
    }

    fn term<'t>(&mut self, text: &'t str) -> Result<(Option<QueryPlan>, &'t str)> {
        let mut term = String::new();
        let mut is_prefix = false;
        let mut fuzziness = None;
        let mut chars = text.chars();
        while let Some(ch) = chars.clone().next().filter(|ch| !ends_term(*ch)) {
            chars.next();
            is_prefix = ch == '*' && !term.is_empty();
            match ch {
                '\\' => term.extend(chars.next()),
                '~' if !term.is_empty() => {
                    let rest = chars.as_str();
                    let (number, rest) = rest.split_at(rest.find(ends_term).unwrap_or(rest.len()));
                    let edits = if number.is_empty() {
                        2
                    } else {
                        number.parse().map_or(0, |it: i32| it.clamp(0, 2))
                    };
                    fuzziness = (edits > 0).then_some(Fuzziness::Edits(edits as u8));
                    chars = rest.chars();
                }
                _ => term.push(ch),
            }
        }
        let match_options = &self.match_options;
        let plan = self.compiler.dis_max_over_fields(
            &self.fields,
            match_options,
            |compiler, path| match (is_prefix, fuzziness) {
                (_, Some(fuzziness)) => {
                    compiler.count_clause()?;
                    let term = compiler.normalize(path, &term, match_options);
                    compiler.fuzzy_plan(path, &term, fuzziness, &match_options.fuzzy).map(Some)
                }
                (true, _) => {
                    let analyzer = compiler.string_analyzer(path, match_options);
                    compiler.prefix_plan(path, &term[..term.len() - 1], analyzer, match_options)
                }
                (false, _) => compiler.text_plan(path, &term, MatchKind::Boolean, match_options),
            },
        );
        // Unlike in `query_string`, a prefix that has no terms is kept, and matches nothing.
        Ok((plan?.or(is_prefix.then_some(QueryPlan::MatchNone)), chars.as_str()))
    }
}

fn ends_term(ch: char) -> bool {
    "\"|+() \t\n\r".contains(ch)
}

/// Splits `text`, which follows an opening delimiter, at the matching `closer`. Returns the text
/// before and after it. `opener` is given if the delimiters can nest.
fn split_at_closer(text: &str, opener: Option<char>, closer: char) -> Option<(&str, &str)> {
    let mut depth = 0;
    let mut chars = text.char_indices();
    while let Some((at, ch)) = chars.next() {
        match ch {
            '\\' => drop(chars.next()),
            _ if ch == closer && depth == 0 => return Some((&text[..at], &text[at + 1..])),
            _ if ch == closer => depth -= 1,
            _ => depth += usize::from(Some(ch) == opener),
        }
    }
    None
}
