//! Groups matches into passages, picks the best ones, and puts tags around their matches.

use std::collections::BTreeMap;
use std::ops::Range;

use super::HighlightOptions;
use super::boundaries::{SentenceScanner, Text};
use super::matches::Match;
use crate::Result;
use crate::fetch::details_too_large;

/// The constants of Lucene's passage scorer, which treats each passage as a small document.
const K1: f32 = 1.2;
const B: f32 = 0.75;
const AVERAGE_PASSAGE_CHARS: f32 = 87.0;

struct Passage<'a> {
    value: usize,
    /// In characters, as are the ranges of the matches.
    range: Range<usize>,
    matches: Vec<(Range<usize>, &'a str)>,
    score: f32,
}

/// Returns the highlighted passages of a field, and subtracts their size from `remaining_bytes`.
pub(super) fn select(
    values: &[&str],
    mut found: Vec<Match>,
    is_text: bool,
    options: &HighlightOptions,
    remaining_bytes: &mut usize,
) -> Result<Vec<String>> {
    found.sort_by(|one, other| {
        (one.value, one.bytes.start, one.bytes.end, &one.term).cmp(&(
            other.value,
            other.bytes.start,
            other.bytes.end,
            &other.term,
        ))
    });
    found.dedup();
    if found.is_empty() && options.no_match_size == 0 {
        return Ok(Vec::new());
    }
    let texts: Vec<Text<'_>> = values.iter().map(|value| Text::new(value)).collect();
    let mut passages = group(&texts, &found, is_text, options);
    score(&mut passages, &texts, &found);

    // Of two passages with the same score, Lucene keeps the later one.
    passages.sort_by(|one, other| {
        other
            .score
            .total_cmp(&one.score)
            .then((other.value, other.range.start).cmp(&(one.value, one.range.start)))
    });
    passages.truncate(if options.fragment_count == 0 {
        usize::MAX
    } else {
        options.fragment_count
    });
    passages.sort_by_key(|passage| (passage.value, passage.range.start));
    if options.orders_by_score {
        passages.sort_by(|one, other| other.score.total_cmp(&one.score));
    }

    if let Some(value) =
        texts.iter().position(|text| text.len() > 0).filter(|_| passages.is_empty())
    {
        let end = texts[value].words().following(options.no_match_size);
        passages.push(Passage { value, range: 0..end, matches: Vec::new(), score: 0.0 });
    }
    passages
        .iter()
        .map(|passage| format(passage, &texts[passage.value], options, remaining_bytes))
        .collect()
}

fn group<'a>(
    texts: &[Text<'_>],
    found: &'a [Match],
    is_text: bool,
    options: &HighlightOptions,
) -> Vec<Passage<'a>> {
    let mut passages: Vec<Passage<'a>> = Vec::new();
    for matches in found.chunk_by(|one, other| one.value == other.value) {
        let value = matches[0].value;
        let text = &texts[value];
        let mut scanner = SentenceScanner::default();
        for Match { bytes, term, .. } in matches {
            let (start, end) = (text.offset(bytes.start), text.offset(bytes.end));
            if passages.last().is_none_or(|last| last.value != value || start >= last.range.end) {
                let range = match options.fragment_size {
                    _ if start == text.len() => continue,
                    _ if !is_text || options.fragment_count == 0 => 0..text.len(),
                    _ if options.splits_at_words => {
                        text.words().preceding(start + 1)..text.words().following(start)
                    }
                    0 => text.sentences().preceding(start + 1)..text.sentences().following(start),
                    size => scanner.passage(text, start, size),
                };
                passages.push(Passage { value, range, matches: Vec::new(), score: 0.0 });
            }
            passages.last_mut().into_iter().for_each(|last| last.matches.push((start..end, term)));
        }
    }
    passages
}

/// Scores by BM25 within the field, and prefers a passage near its start.
fn score(passages: &mut [Passage<'_>], texts: &[Text<'_>], found: &[Match]) {
    // The values count as one text, with a separator between them.
    let ends: Vec<usize> = texts
        .iter()
        .scan(0, |end, text| {
            *end += text.len() + 1;
            Some(*end)
        })
        .collect();
    let passage_count = 1.0 + ends.last().map_or(0, |end| end - 1) as f32 / AVERAGE_PASSAGE_CHARS;
    let field_freqs = frequencies(found.iter().map(|it| it.term.as_str()));
    for passage in passages {
        let saturation = K1 * (1.0 - B + B * passage.range.len() as f32 / AVERAGE_PASSAGE_CHARS);
        let term_score = |(term, freq): (&str, f32)| {
            let weight =
                (K1 + 1.0) * (1.0 + (passage_count + 0.5) / (field_freqs[term] + 0.5)).ln();
            weight * freq / (freq + saturation)
        };
        let sum: f32 = frequencies(passage.matches.iter().map(|(_, term)| *term))
            .into_iter()
            .map(term_score)
            .sum();
        let start = ends[..passage.value].last().unwrap_or(&0) + passage.range.start;
        passage.score = sum * (1.0 + 1.0 / (AVERAGE_PASSAGE_CHARS + start as f32).ln());
    }
}

fn frequencies<'a>(terms: impl Iterator<Item = &'a str>) -> BTreeMap<&'a str, f32> {
    let mut counts = BTreeMap::new();
    terms.for_each(|term| *counts.entry(term).or_default() += 1.0);
    counts
}

fn format(
    passage: &Passage<'_>,
    text: &Text<'_>,
    options: &HighlightOptions,
    remaining_bytes: &mut usize,
) -> Result<String> {
    let mut out = String::new();
    let append = |out: &mut String, range: Range<usize>| {
        for char in text.slice(range).chars() {
            match html_entity(char).filter(|_| options.escapes_html) {
                Some(entity) => *out += entity,
                None => out.push(char),
            }
        }
    };
    let mut done = passage.range.start;
    let mut matches = passage.matches.iter().map(|(range, _)| range).peekable();
    while let Some(first) = matches.next() {
        // Matches that overlap, as n-grams do, get one pair of tags.
        let mut end = first.end;
        while let Some(next) = matches.next_if(|next| next.start < end) {
            end = end.max(next.end);
        }
        let start = first.start.max(done);
        let end = end.min(passage.range.end).max(start);
        append(&mut out, done..start);
        out += &options.tags[0];
        append(&mut out, start..end);
        out += &options.tags[1];
        done = end;
        if out.len() > *remaining_bytes {
            return Err(details_too_large());
        }
    }
    append(&mut out, done..passage.range.end.max(done));
    *remaining_bytes = remaining_bytes.checked_sub(out.len()).ok_or_else(details_too_large)?;
    Ok(out.trim_matches(|char| char <= ' ').into())
}

fn html_entity(char: char) -> Option<&'static str> {
    Some(match char {
        '"' => "&quot;",
        '&' => "&amp;",
        '<' => "&lt;",
        '>' => "&gt;",
        '\'' => "&#x27;",
        '/' => "&#x2F;",
        _ => return None,
    })
}
