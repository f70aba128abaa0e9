//! `simple_query_string`, whose syntax has no errors: whatever makes no sense is left out.

use super::fields::Fields;
use super::text::Manner;
use super::{Bool, Compiler, Occur, Plan};
use crate::json::Options;
use crate::limits::{OPERATOR_CHANGES, QUERY_DEPTH};
use crate::{Error, Result};

struct Parser<'a, 'c> {
    compiler: &'a mut Compiler<'c>,
    fields: Fields,
    manner: Manner,
    operator_changes: usize,
    /// Parentheses that are never closed. Finding that out takes a look at all the rest.
    unclosed: usize,
}

/// What has been read so far. Operators bind from left to right, with no precedence.
#[derive(Default)]
struct Tree {
    clauses: Vec<Plan>,
    /// What joins those.
    joined: Option<Occur>,
    /// What is to join the next.
    next: Option<Occur>,
}

impl Tree {
    fn add(&mut self, plan: Plan, default: Occur, changes: &mut usize) -> Result<()> {
        if !self.clauses.is_empty() {
            let occur = self.next.unwrap_or(default);
            if let Some(before) = self.joined.replace(occur).filter(|before| *before != occur) {
                *changes += 1;
                if *changes > OPERATOR_CHANGES {
                    return Err(Error::illegal(format!(
                        "a query may change between [+] and [|] {OPERATOR_CHANGES} times"
                    )));
                }
                self.clauses = vec![Plan::join(before, std::mem::take(&mut self.clauses))];
            }
        }
        self.clauses.push(plan);
        Ok(())
    }
}

impl Compiler<'_> {
    pub(super) fn simple_query_string(&mut self, options: &mut Options<'_>) -> Result<Plan> {
        let (text, mut manner) =
            (options.required_text("query")?, self.manner("default_operator", options)?);
        let fields = self.fields(options, &mut manner)?.fields;
        options.only("flags", &["ALL", "-1"])?;
        manner.analyzes_prefixes = self.flag(options, "analyze_wildcard")?.unwrap_or(false);
        if text.trim() == "*" {
            return Ok(Plan::All);
        }
        manner.tie_breaker = 1.0;
        let mut parser =
            Parser { compiler: self, fields, manner, operator_changes: 0, unclosed: 0 };
        let plan = parser.group(&text, 0)?.unwrap_or(Plan::Nothing);
        Ok(parser.manner.least.apply(plan))
    }
}

impl Parser<'_, '_> {
    fn group(&mut self, mut text: &str, depth: usize) -> Result<Option<Plan>> {
        let (mut tree, mut is_negated) = (Tree::default(), false);
        while let Some(first) = text.chars().next() {
            let after = &text[first.len_utf8()..];
            let (found, rest) = match first {
                '-' => {
                    (is_negated, text) = (!is_negated, after);
                    continue;
                }
                '+' | '|' => {
                    if !tree.clauses.is_empty() {
                        tree.next.get_or_insert(if first == '+' {
                            Occur::Must
                        } else {
                            Occur::Should
                        });
                    }
                    (None, after)
                }
                '(' if depth + self.unclosed >= QUERY_DEPTH => {
                    return Err(Error::illegal(format!(
                        "parentheses may be nested {QUERY_DEPTH} deep"
                    )));
                }
                '(' => match closed(after, Some('('), ')') {
                    Some((inside, rest)) => (Some(self.group(inside, depth + 1)?), rest),
                    None => {
                        self.unclosed += 1;
                        (None, after)
                    }
                },
                '"' => match closed(after, None, '"') {
                    Some((inside, rest)) => {
                        self.phrase(inside, rest).map(|(it, rest)| (Some(it), rest))?
                    }
                    None => (None, after),
                },
                _ if ends_word(first) => (None, after),
                _ => self.word(text).map(|(plan, rest)| (Some(plan), rest))?,
            };
            if let Some(plan) = found {
                let negate = |plan| {
                    let clauses = vec![(Occur::MustNot, plan), (Occur::Should, Plan::All)];
                    Plan::Bool(Bool { clauses, least: 0 })
                };
                if let Some(plan) = plan {
                    let plan = if is_negated { negate(plan) } else { plan };
                    tree.add(plan, self.manner.operator, &mut self.operator_changes)?;
                }
                tree.next = None;
            }
            (is_negated, text) = (false, rest);
        }
        let Tree { clauses, joined, .. } = tree;
        Ok((!clauses.is_empty()).then(|| Plan::join(joined.unwrap_or(Occur::Should), clauses)))
    }

    fn phrase<'t>(&mut self, inside: &str, mut rest: &'t str) -> Result<(Option<Plan>, &'t str)> {
        let mut slop = 0;
        if let Some(after) = rest.strip_prefix('~') {
            let number;
            (number, rest) = after.split_at(after.find(ends_word).unwrap_or(after.len()));
            slop = if number.is_empty() { 2 } else { number.parse().unwrap_or(0) };
        }
        let (text, manner) = (inside.replace('\\', ""), &self.manner);
        let plan = |compiler: &mut Compiler<'_>, path: &str| {
            compiler.text_in(path, &text, Some(slop), manner)
        };
        Ok((self.compiler.across(&self.fields, manner, plan)?, rest))
    }

    fn word<'t>(&mut self, text: &'t str) -> Result<(Option<Plan>, &'t str)> {
        let (mut word, mut is_prefix, mut letters) = (String::new(), false, text.chars());
        while let Some(letter) = letters.clone().next().filter(|letter| !ends_word(*letter)) {
            letters.next();
            is_prefix = letter == '*' && !word.is_empty();
            match letter {
                '\\' => word.extend(letters.next()),
                '~' if !word.is_empty() => {
                    return Err(Error::unsupported("fuzzy matching, as with [~] after a word"));
                }
                _ => word.push(letter),
            }
        }
        let manner = &self.manner;
        let plan = self.compiler.across(&self.fields, manner, |compiler, path| match is_prefix {
            true => {
                let analyzer = compiler.string_analyzer(path, manner);
                compiler.prefix_in(path, &word[..word.len() - 1], analyzer, manner)
            }
            false => compiler.text_in(path, &word, None, manner),
        });
        // Unlike in `query_string`, a prefix that has no word is kept, and matches nothing.
        Ok((plan?.or(is_prefix.then_some(Plan::Nothing)), letters.as_str()))
    }
}

fn ends_word(letter: char) -> bool {
    "\"|+() \t\n\r".contains(letter)
}

/// The text up to the `closer` that matches an `opener` just before it, and what follows that.
fn closed(text: &str, opener: Option<char>, closer: char) -> Option<(&str, &str)> {
    let (mut depth, mut letters) = (0, text.char_indices());
    while let Some((at, letter)) = letters.next() {
        match letter {
            '\\' => drop(letters.next()),
            _ if letter == closer && depth == 0 => return Some((&text[..at], &text[at + 1..])),
            _ if letter == closer => depth -= 1,
            _ => depth += usize::from(Some(letter) == opener),
        }
    }
    None
}
