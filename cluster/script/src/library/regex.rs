//! `Pattern`, `Matcher`, and the methods of `String` that take a regular expression.

use std::ops::Range;
use std::sync::Arc;

use super::text::{strings, utf16_len};
use super::{BuiltinCall, MethodTable, ValueResult, check_index, index_or_minus_one, stream};
use crate::data::{Heap, Matcher, Object, Text, Type, Value, ValueKind};
use crate::error::{Fault, ILLEGAL_STATE, InterpResult};
use crate::pattern::{Pattern, Searcher};

/// The regular expression methods of a string. As in Java, the pattern may also be a string.
pub const STRING_METHODS: MethodTable = &[
    ("matches", 1, |c| Ok(is_match(c.heap, &c.args[0], c.this, true)?.into())),
    ("split", 1, |c| split(c, &c.args[0], c.this)),
    ("split", 2, |c| split(c, &c.args[0], c.this)),
    ("replaceAll", 2, |c| {
        matcher(c.heap, &c.args[0], c.this).and_then(|it| replace(c, it, usize::MAX))
    }),
    ("replaceFirst", 2, |c| matcher(c.heap, &c.args[0], c.this).and_then(|it| replace(c, it, 1))),
];

/// The methods of a pattern.
pub const PATTERN_METHODS: MethodTable = &[
    ("matcher", 1, |c| new_matcher(c.heap, c.this, &c.args[0])),
    ("pattern", 0, |c| Ok(c.heap.display(c.this)?.into())),
    ("split", 1, |c| split(c, c.this, &c.args[0])),
    ("split", 2, |c| split(c, c.this, &c.args[0])),
    ("splitAsStream", 1, |c| {
        split(c, c.this, &c.args[0])
            .and_then(|parts| stream::from_list(c, parts.list()?, Type::DEF))
    }),
];

/// The methods of a matcher.
pub const MATCHER_METHODS: MethodTable = &[
    ("find", 0, |c| search(c, false)),
    ("matches", 0, |c| search(c, true)),
    ("reset", 0, |c| {
        *c.heap.matcher(c.this)? = reset_matcher(c)?;
        Ok(c.this.clone())
    }),
    ("group", 0, group),
    ("group", 1, group),
    ("namedGroup", 1, group),
    ("groupCount", 0, |c| {
        reset_matcher(c).and_then(|it| Ok(c.heap.pattern(&it.pattern)?.group_count().into()))
    }),
    ("start", 0, |c| group_offset(c, |span| span.start)),
    ("start", 1, |c| group_offset(c, |span| span.start)),
    ("end", 0, |c| group_offset(c, |span| span.end)),
    ("end", 1, |c| group_offset(c, |span| span.end)),
    ("replaceAll", 1, |c| reset_matcher(c).and_then(|it| replace(c, it, usize::MAX))),
    ("replaceFirst", 1, |c| reset_matcher(c).and_then(|it| replace(c, it, 1))),
];

/// The static methods of `Pattern`.
pub const PATTERN_STATICS: MethodTable = &[
    ("compile", 1, |c| compile_pattern(c.heap, &c.args[0])),
    ("matches", 2, |c| Ok(is_match(c.heap, &c.args[0], &c.args[1], true)?.into())),
    ("quote", 1, |c| c.text(&regex_syntax::escape(c.args[0].text()?))),
];

/// The static methods of `Matcher`.
pub const MATCHER_STATICS: MethodTable = &[("quoteReplacement", 1, |c| {
    c.text(&c.args[0].text()?.replace('\\', r"\\").replace('$', r"\$"))
})];

/// Returns the run's object for a compiled pattern, creating it on first use. All uses of a pattern
/// in a run then share one searcher and its caches.
pub fn intern_pattern<'a>(heap: &mut Heap<'a>, pattern: &Arc<Pattern>) -> ValueResult<'a> {
    heap.budget.charge_scan(pattern.source().len())?;
    if let Some(cached) = heap.patterns.get(pattern.source()) {
        return Ok(cached.clone());
    }
    let searcher = Searcher::new(pattern.clone(), &mut heap.budget)?;
    let value = heap.new_object(Object::Pattern(searcher))?;
    heap.patterns.insert(pattern.source().into(), value.clone());
    Ok(value)
}

/// Whether the pattern occurs in the text, or if `full_match` is set, matches the entire text.
pub fn is_match<'a>(
    heap: &mut Heap<'a>,
    pattern: &Value<'a>,
    text: &Value<'a>,
    full_match: bool,
) -> InterpResult<bool> {
    let mut matcher = matcher(heap, pattern, text)?;
    Ok(advance(heap, &mut matcher, full_match)?.is_some())
}

pub fn compile_pattern<'a>(heap: &mut Heap<'a>, pattern: &Value<'a>) -> ValueResult<'a> {
    if pattern.kind() == ValueKind::Pattern {
        return Ok(pattern.clone());
    }
    let source = pattern.text()?;
    heap.budget.charge_scan(source.len())?;
    if let Some(cached) = heap.patterns.get(&**source) {
        return Ok(cached.clone());
    }
    let pattern = Arc::new(Pattern::compile(source, &mut heap.budget)?);
    intern_pattern(heap, &pattern)
}

fn matcher<'a>(
    heap: &mut Heap<'a>,
    pattern: &Value<'a>,
    text: &Value<'a>,
) -> InterpResult<Matcher<'a>> {
    let pattern = compile_pattern(heap, pattern)?;
    let text = text.text()?.clone();
    heap.pattern(&pattern)?.pattern().clone().check_line_ends(&text, &mut heap.budget)?;
    Ok(Matcher { pattern, text, last_match: None, search_start: 0 })
}

pub fn new_matcher<'a>(
    heap: &mut Heap<'a>,
    pattern: &Value<'a>,
    text: &Value<'a>,
) -> ValueResult<'a> {
    matcher(heap, pattern, text).and_then(|it| heap.new_object(Object::Matcher(it)))
}

fn reset_matcher<'a>(call: &mut BuiltinCall<'_, 'a>) -> InterpResult<Matcher<'a>> {
    Ok(Matcher { last_match: None, search_start: 0, ..call.heap.matcher(call.this)?.clone() })
}

/// Finds the next match, or if `full_match` is set, matches against the entire text.
fn advance<'a>(
    heap: &mut Heap<'a>,
    matcher: &mut Matcher<'a>,
    full_match: bool,
) -> InterpResult<Option<Range<usize>>> {
    let text = &*matcher.text;
    let from = if full_match { 0 } else { matcher.search_start };
    let found =
        heap.with_searcher(&matcher.pattern, |it, budget| it.find(text, from, full_match, budget))?;
    if let Some(Range { start, end }) = found {
        // Skip one character after an empty match, or the next search would find it again.
        let skip = text[end..].chars().next().map_or(1, char::len_utf8);
        matcher.search_start = if start == end { end + skip } else { end };
    }
    matcher.last_match = found.clone().map(|found| (found, full_match));
    Ok(found)
}

fn search<'a>(call: &mut BuiltinCall<'_, 'a>, full_match: bool) -> ValueResult<'a> {
    let mut matcher = call.heap.matcher(call.this)?.clone();
    let found = advance(call.heap, &mut matcher, full_match)?;
    *call.heap.matcher(call.this)? = matcher;
    Ok(found.is_some().into())
}

/// Returns the byte range of a group in the last match. `group` is the group's number or name.
fn group_span<'a>(
    heap: &mut Heap<'a>,
    matcher: &Matcher<'a>,
    group: &Value<'_>,
) -> InterpResult<Option<Range<usize>>> {
    let (found, full_match) =
        matcher.last_match.clone().ok_or_else(|| Fault::new(ILLEGAL_STATE, "there is no match"))?;
    heap.with_searcher(&matcher.pattern, |searcher, budget| {
        let number = match group {
            Value::Text(name) => searcher.group_named(name).ok_or_else(|| {
                Fault::illegal_argument(format!("no group is named [{}]", &**name))
            })?,
            _ => check_index(group.int()?, searcher.group_count() + 1)?,
        };
        match number {
            0 => Ok(Some(found)),
            _ => Ok(searcher
                .groups(&matcher.text, found, full_match, budget)?
                .get(number)
                .cloned()
                .flatten()),
        }
    })
}

fn requested_group_span<'a>(
    call: &mut BuiltinCall<'_, 'a>,
) -> InterpResult<(Text<'a>, Option<Range<usize>>)> {
    let matcher = call.heap.matcher(call.this)?.clone();
    let span = group_span(call.heap, &matcher, call.args.first().unwrap_or(&0_i64.into()))?;
    Ok((matcher.text, span))
}

fn group<'a>(call: &mut BuiltinCall<'_, 'a>) -> ValueResult<'a> {
    let (text, span) = requested_group_span(call)?;
    span.map_or(Ok(Value::Null), |span| call.text(&text[span]))
}

fn group_offset<'a>(
    call: &mut BuiltinCall<'_, 'a>,
    endpoint: fn(Range<usize>) -> usize,
) -> ValueResult<'a> {
    let (text, span) = requested_group_span(call)?;
    call.heap.budget.charge_scan(text.len())?;
    Ok(index_or_minus_one(span.map(|span| utf16_len(&text[..endpoint(span)]))))
}

/// Replaces up to `limit` matches. The last argument is the replacement: a template or a function.
fn replace<'a>(
    call: &mut BuiltinCall<'_, 'a>,
    mut matcher: Matcher<'a>,
    limit: usize,
) -> ValueResult<'a> {
    let text = matcher.text.clone();
    let replacement = &call.args[call.args.len() - 1];
    let mut out = String::new();
    let mut copied = 0;
    for _ in 0..limit {
        let Some(found) = advance(call.heap, &mut matcher, false)? else { break };
        out += &text[copied..found.start];
        copied = found.end;
        if let Value::Text(template) = replacement {
            expand(call.heap, &matcher, template, &mut out)?;
            continue;
        }

        let args = replacement_args(call, &matcher, replacement)?;
        let new =
            call.apply(replacement, &args).and_then(|new| call.heap.display_in_language(&new))?;
        call.heap.budget.charge_memory(new.len())?;
        out += &new;
    }
    call.text(&(out + &text[copied..]))
}

/// Builds the arguments for a replacement function. Painless passes the matcher. Groovy passes the
/// matched text and any groups: as one list, or as separate arguments if the closure has several
/// parameters.
fn replacement_args<'a>(
    call: &mut BuiltinCall<'_, 'a>,
    matcher: &Matcher<'a>,
    function: &Value<'a>,
) -> InterpResult<Vec<Value<'a>>> {
    if !call.heap.groovy {
        return Ok(vec![call.heap.new_object(Object::Matcher(matcher.clone()))?]);
    }
    let mut groups = Vec::new();
    for number in 0..=call.heap.pattern(&matcher.pattern)?.group_count() {
        let span = group_span(call.heap, matcher, &number.into())?;
        groups.push(span.map_or(Ok(Value::Null), |span| call.text(&matcher.text[span]))?);
    }
    let accepts_list = groups.len() > 1 && call.arity(function)? == Some(1);
    Ok(if accepts_list { vec![call.list(groups)?] } else { groups })
}

/// Expands a replacement template into `out`. `$1` and `${name}` refer to groups, and a backslash
/// escapes the next character.
fn expand<'a>(
    heap: &mut Heap<'a>,
    matcher: &Matcher<'a>,
    mut rest: &str,
    out: &mut String,
) -> InterpResult<()> {
    heap.budget.charge_memory(rest.len())?;
    let malformed = || {
        Fault::illegal_argument("the replacement has an invalid [$] reference or a trailing [\\]")
    };

    while let Some(at) = rest.find(['$', '\\']) {
        heap.budget.charge_step()?;
        let before = &rest[..at];
        let is_quote = rest[at..].starts_with('\\');
        let after = &rest[at + 1..];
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
                let two_digit_group =
                    after.get(..2).and_then(|it| it.parse().ok()).filter(|it| *it <= groups);
                rest = if two_digit_group.is_some() { &after[2..] } else { beyond };
                Value::from(two_digit_group.or(next.parse::<usize>().ok()).ok_or_else(malformed)?)
            }
        };

        let found = group_span(heap, matcher, &group)?.unwrap_or_default();
        heap.budget.charge_memory(found.len())?;
        *out += &matcher.text[found];
    }
    *out += rest;
    Ok(())
}

/// Splits `text` around matches, as Java's `split` does. A positive second argument limits the
/// number of pieces. If it is 0 or absent, trailing empty pieces are dropped.
fn split<'a>(
    call: &mut BuiltinCall<'_, 'a>,
    pattern: &Value<'a>,
    text: &Value<'a>,
) -> ValueResult<'a> {
    let mut matcher = matcher(call.heap, pattern, text)?;
    let text = text.text()?;
    let limit = call.args.get(1).map_or(Ok(0), Value::int)?;
    let mut pieces = Vec::new();
    let mut start = 0;
    while pieces.len() as i64 + 1 != limit
        && let Some(found) = advance(call.heap, &mut matcher, false)?
    {
        // As in Java, an empty match at the start does not produce an empty leading piece.
        if found.end > 0 {
            pieces.push(&text[start..found.start]);
            start = found.end;
        }
    }
    pieces.push(&text[start..]);

    while limit == 0 && start > 0 && pieces.last() == Some(&"") {
        pieces.pop();
    }
    strings(call, pieces.into_iter())
}
