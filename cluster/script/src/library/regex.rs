//! `Pattern`, `Matcher`, and the methods of `String` that take a regular expression.

use std::ops::Range;
use std::sync::Arc;

use super::text::{parts, units};
use super::{Answer, Call, Table, index_or_minus_one, position_in, stream};
use crate::data::{Heap, Kind, Matcher, Object, Text, Type, Value};
use crate::error::{Fault, ILLEGAL_STATE, Outcome};
use crate::pattern::{Pattern, Searcher};

/// The methods of a string. Their pattern may be a string too, as in Java.
pub const STRING: Table = &[
    ("matches", 1, |c| Ok(is_match(c.heap, &c.args[0], c.this, true)?.into())),
    ("split", 1, |c| split(c, &c.args[0], c.this)),
    ("split", 2, |c| split(c, &c.args[0], c.this)),
    ("replaceAll", 2, |c| {
        matcher(c.heap, &c.args[0], c.this).and_then(|it| replace(c, it, usize::MAX))
    }),
    ("replaceFirst", 2, |c| matcher(c.heap, &c.args[0], c.this).and_then(|it| replace(c, it, 1))),
];

/// The methods of a pattern.
pub const PATTERN: Table = &[
    ("matcher", 1, |c| new_matcher(c.heap, c.this, &c.args[0])),
    ("pattern", 0, |c| Ok(c.heap.display(c.this)?.into())),
    ("split", 1, |c| split(c, c.this, &c.args[0])),
    ("split", 2, |c| split(c, c.this, &c.args[0])),
    ("splitAsStream", 1, |c| {
        split(c, c.this, &c.args[0]).and_then(|parts| stream::over(c, parts.list()?, Type::DEF))
    }),
];

/// The methods of a matcher.
pub const MATCHER: Table = &[
    ("find", 0, |c| search(c, false)),
    ("matches", 0, |c| search(c, true)),
    ("reset", 0, |c| {
        *c.heap.matcher(c.this)? = restarted(c)?;
        Ok(c.this.clone())
    }),
    ("group", 0, group),
    ("group", 1, group),
    ("namedGroup", 1, group),
    ("groupCount", 0, |c| {
        restarted(c).and_then(|it| Ok(c.heap.pattern(&it.pattern)?.group_count().into()))
    }),
    ("start", 0, |c| edge(c, |span| span.start)),
    ("start", 1, |c| edge(c, |span| span.start)),
    ("end", 0, |c| edge(c, |span| span.end)),
    ("end", 1, |c| edge(c, |span| span.end)),
    ("replaceAll", 1, |c| restarted(c).and_then(|it| replace(c, it, usize::MAX))),
    ("replaceFirst", 1, |c| restarted(c).and_then(|it| replace(c, it, 1))),
];

/// The static methods of `Pattern`.
pub const PATTERNS: Table = &[
    ("compile", 1, |c| compiled(c.heap, &c.args[0])),
    ("matches", 2, |c| Ok(is_match(c.heap, &c.args[0], &c.args[1], true)?.into())),
    ("quote", 1, |c| c.text(&regex_syntax::escape(c.args[0].text()?))),
];

/// The static methods of `Matcher`.
pub const MATCHERS: Table = &[("quoteReplacement", 1, |c| {
    c.text(&c.args[0].text()?.replace('\\', r"\\").replace('$', r"\$"))
})];

/// The value of a pattern that was compiled with the script.
pub fn use_pattern<'a>(heap: &mut Heap<'a>, pattern: &Arc<Pattern>) -> Answer<'a> {
    heap.budget.scan(pattern.source().len())?;
    if let Some(known) = heap.patterns.get(pattern.source()) {
        return Ok(known.clone());
    }
    let searcher = Searcher::new(pattern.clone(), &mut heap.budget)?;
    let value = heap.new_object(Object::Pattern(searcher))?;
    heap.patterns.insert(pattern.source().into(), value.clone());
    Ok(value)
}

/// Whether the pattern occurs in the text, or with `whole` is all of it.
pub fn is_match<'a>(
    heap: &mut Heap<'a>,
    pattern: &Value<'a>,
    text: &Value<'a>,
    whole: bool,
) -> Outcome<bool> {
    let mut matcher = matcher(heap, pattern, text)?;
    Ok(advance(heap, &mut matcher, whole)?.is_some())
}

pub fn compiled<'a>(heap: &mut Heap<'a>, pattern: &Value<'a>) -> Answer<'a> {
    if pattern.kind() == Kind::Pattern {
        return Ok(pattern.clone());
    }
    let source = pattern.text()?;
    heap.budget.scan(source.len())?;
    if let Some(known) = heap.patterns.get(&**source) {
        return Ok(known.clone());
    }
    let pattern = Arc::new(Pattern::compile(source, &mut heap.budget)?);
    use_pattern(heap, &pattern)
}

fn matcher<'a>(heap: &mut Heap<'a>, pattern: &Value<'a>, text: &Value<'a>) -> Outcome<Matcher<'a>> {
    let (pattern, text) = (compiled(heap, pattern)?, text.text()?.clone());
    heap.pattern(&pattern)?.pattern().clone().check_line_ends(&text, &mut heap.budget)?;
    Ok(Matcher { pattern, text, found: None, from: 0 })
}

pub fn new_matcher<'a>(heap: &mut Heap<'a>, pattern: &Value<'a>, text: &Value<'a>) -> Answer<'a> {
    matcher(heap, pattern, text).and_then(|it| heap.new_object(Object::Matcher(it)))
}

fn restarted<'a>(call: &mut Call<'_, 'a>) -> Outcome<Matcher<'a>> {
    Ok(Matcher { found: None, from: 0, ..call.heap.matcher(call.this)?.clone() })
}

/// Moves on to the next match, or with `whole` tries all of the text.
fn advance<'a>(
    heap: &mut Heap<'a>,
    matcher: &mut Matcher<'a>,
    whole: bool,
) -> Outcome<Option<Range<usize>>> {
    let (text, from) = (&*matcher.text, if whole { 0 } else { matcher.from });
    let found =
        heap.with_searcher(&matcher.pattern, |it, budget| it.find(text, from, whole, budget))?;
    if let Some(Range { start, end }) = found {
        // An empty match would be found again in the same place.
        let skip = text[end..].chars().next().map_or(1, char::len_utf8);
        matcher.from = if start == end { end + skip } else { end };
    }
    matcher.found = found.clone().map(|found| (found, whole));
    Ok(found)
}

fn search<'a>(call: &mut Call<'_, 'a>, whole: bool) -> Answer<'a> {
    let mut matcher = call.heap.matcher(call.this)?.clone();
    let found = advance(call.heap, &mut matcher, whole)?;
    *call.heap.matcher(call.this)? = matcher;
    Ok(found.is_some().into())
}

/// Where a group of the last match lies, given its number or its name.
fn span<'a>(
    heap: &mut Heap<'a>,
    matcher: &Matcher<'a>,
    group: &Value<'_>,
) -> Outcome<Option<Range<usize>>> {
    let (found, whole) =
        matcher.found.clone().ok_or_else(|| Fault::new(ILLEGAL_STATE, "there is no match"))?;
    heap.with_searcher(&matcher.pattern, |searcher, budget| {
        let number = match group {
            Value::Text(name) => searcher
                .group_named(name)
                .ok_or_else(|| Fault::illegal(format!("no group is named [{}]", &**name)))?,
            _ => position_in(group.int()?, searcher.group_count() + 1)?,
        };
        match number {
            0 => Ok(Some(found)),
            _ => Ok(searcher
                .groups(&matcher.text, found, whole, budget)?
                .get(number)
                .cloned()
                .flatten()),
        }
    })
}

fn chosen_span<'a>(call: &mut Call<'_, 'a>) -> Outcome<(Text<'a>, Option<Range<usize>>)> {
    let matcher = call.heap.matcher(call.this)?.clone();
    let span = span(call.heap, &matcher, call.args.first().unwrap_or(&0_i64.into()))?;
    Ok((matcher.text, span))
}

fn group<'a>(call: &mut Call<'_, 'a>) -> Answer<'a> {
    let (text, span) = chosen_span(call)?;
    span.map_or(Ok(Value::Null), |span| call.text(&text[span]))
}

fn edge<'a>(call: &mut Call<'_, 'a>, side: fn(Range<usize>) -> usize) -> Answer<'a> {
    let (text, span) = chosen_span(call)?;
    call.heap.budget.scan(text.len())?;
    Ok(index_or_minus_one(span.map(|span| units(&text[..side(span)]))))
}

/// Replaces up to `limit` matches by the last argument: a template, or a function.
fn replace<'a>(call: &mut Call<'_, 'a>, mut matcher: Matcher<'a>, limit: usize) -> Answer<'a> {
    let (text, replacement) = (matcher.text.clone(), &call.args[call.args.len() - 1]);
    let (mut out, mut copied) = (String::new(), 0);
    for _ in 0..limit {
        let Some(found) = advance(call.heap, &mut matcher, false)? else { break };
        out += &text[copied..found.start];
        copied = found.end;
        if let Value::Text(template) = replacement {
            expand(call.heap, &matcher, template, &mut out)?;
            continue;
        }
        let args = replacement_args(call, &matcher, replacement)?;
        let new = call.apply(replacement, &args).and_then(|new| call.heap.show(&new))?;
        call.heap.budget.allocate(new.len())?;
        out += &new;
    }
    call.text(&(out + &text[copied..]))
}

/// Painless passes the matcher. Groovy passes the match, and with it the groups if there are any:
/// as a list, or one by one if the closure has several parameters.
fn replacement_args<'a>(
    call: &mut Call<'_, 'a>,
    matcher: &Matcher<'a>,
    function: &Value<'a>,
) -> Outcome<Vec<Value<'a>>> {
    if !call.heap.groovy {
        return Ok(vec![call.heap.new_object(Object::Matcher(matcher.clone()))?]);
    }
    let mut groups = Vec::new();
    for number in 0..=call.heap.pattern(&matcher.pattern)?.group_count() {
        let span = span(call.heap, matcher, &number.into())?;
        groups.push(span.map_or(Ok(Value::Null), |span| call.text(&matcher.text[span]))?);
    }
    let takes_list = groups.len() > 1 && call.arity(function)? == Some(1);
    Ok(if takes_list { vec![call.list(groups)?] } else { groups })
}

/// In a template `$1` and `${name}` stand for groups, and a backslash quotes the next character.
fn expand<'a>(
    heap: &mut Heap<'a>,
    matcher: &Matcher<'a>,
    mut rest: &str,
    out: &mut String,
) -> Outcome<()> {
    heap.budget.allocate(rest.len())?;
    let malformed =
        || Fault::illegal("a replacement has a [$] or a [\\] that nothing fitting follows");
    while let Some(at) = rest.find(['$', '\\']) {
        heap.budget.step()?;
        let (before, is_quote, after) =
            (&rest[..at], rest[at..].starts_with('\\'), &rest[at + 1..]);
        *out += before;
        let (next, beyond) = after.split_at(after.ceil_char_boundary(1));
        rest = beyond;
        let group = match next {
            "" => return Err(malformed()),
            _ if is_quote => {
                *out += next;
                continue;
            }
            "{" => {
                let name;
                (name, rest) = beyond.split_once('}').ok_or_else(malformed)?;
                Value::from(name)
            }
            _ => {
                // A second digit belongs to the number only if there is such a group.
                let groups = heap.pattern(&matcher.pattern)?.group_count();
                let wide = after.get(..2).and_then(|it| it.parse().ok()).filter(|it| *it <= groups);
                rest = if wide.is_some() { &after[2..] } else { beyond };
                Value::from(wide.or(next.parse::<usize>().ok()).ok_or_else(malformed)?)
            }
        };
        let found = span(heap, matcher, &group)?.unwrap_or_default();
        heap.budget.allocate(found.len())?;
        *out += &matcher.text[found];
    }
    *out += rest;
    Ok(())
}

/// The second argument limits the number of parts if it is positive. If it is 0 or missing, empty
/// parts at the end are dropped.
fn split<'a>(call: &mut Call<'_, 'a>, pattern: &Value<'a>, text: &Value<'a>) -> Answer<'a> {
    let mut matcher = matcher(call.heap, pattern, text)?;
    let (text, limit) = (text.text()?, call.args.get(1).map_or(Ok(0), Value::int)?);
    let (mut pieces, mut start) = (Vec::new(), 0);
    while pieces.len() as i64 + 1 != limit
        && let Some(found) = advance(call.heap, &mut matcher, false)?
    {
        if found.end > 0 {
            pieces.push(&text[start..found.start]);
            start = found.end;
        }
    }
    pieces.push(&text[start..]);
    while limit == 0 && start > 0 && pieces.last() == Some(&"") {
        pieces.pop();
    }
    parts(call, pieces.into_iter())
}
