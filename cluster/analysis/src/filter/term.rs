//! The filters that change or remove one token at a time, and never fail.

use std::collections::BTreeMap;

use crate::definition::{Definition, invalid};
use crate::error::{Error, Result, excerpt};
use crate::language::{Stemmer, parse_words, spelling};
use crate::limits::MAX_STEM_BYTES;
use crate::stream::{Size, Term};
use crate::unicode::{is_whitespace, prefix_bytes, units};
use crate::words::WordSet;

const ANY_LENGTH: usize = i32::MAX as usize;
pub(crate) const FRENCH_ARTICLES: &str = "l,m,t,qu,n,s,j,d,c,jusqu,quoiqu,lorsqu,puisqu";

pub(crate) enum TermFilter {
    Lowercase,
    /// Rewrites the text. If `keeps_ascii`, a token of only ASCII need not be looked at.
    Respell {
        respell: fn(&str, &mut String),
        keeps_ascii: bool,
    },
    Trim,
    Elision(WordSet),
    Reverse,
    Truncate(usize),
    /// Removes everything from the first of these characters.
    CutAt([char; 2]),
    Length {
        min: usize,
        max: usize,
    },
    Stop(WordSet),
    Keep(WordSet),
    MarkKeywords(WordSet),
    Stem(Stemmer),
    /// Unlike other stemmers, this also applies to keywords.
    Possessive(Stemmer),
    OverrideStem(BTreeMap<String, String>),
    /// The filter `standard`, which old programs still list.
    Nothing,
}

impl TermFilter {
    pub const ASCII_FOLDING: Self =
        Self::Respell { respell: spelling::ascii_folding, keeps_ascii: true };

    /// Returns `None` if the type is not one of these filters.
    pub(super) fn parse(definition: &Definition) -> Result<Option<Self>> {
        let respell = |respell| Self::Respell { respell, keeps_ascii: false };
        let words = |name, default, case| {
            parse_words(definition, name, default, definition.flag(case, false)?)
        };
        let language = definition.text("language").or(definition.text("name"));
        Ok(Some(match definition.type_name() {
            "lowercase" => match definition.text("language").map(str::to_lowercase).as_deref() {
                None => Self::Lowercase,
                Some("greek") => respell(spelling::greek_lowercase),
                Some("turkish") => respell(spelling::turkish_lowercase),
                Some(other) => return Err(invalid("language", other, "greek or turkish")),
            },
            "uppercase" => respell(spelling::uppercase),
            "asciifolding" => Self::ASCII_FOLDING,
            "cjk_width" => Self::Respell { respell: spelling::cjk_width, keeps_ascii: true },
            "decimal_digit" => {
                Self::Respell { respell: spelling::decimal_digits, keeps_ascii: true }
            }
            "german_normalization" => respell(spelling::german),
            "scandinavian_normalization" => respell(spelling::scandinavian),
            "scandinavian_folding" => respell(spelling::scandinavian_folding),
            "trim" => Self::Trim,
            "elision" if definition.is_built_in => {
                Self::Elision(WordSet::new(FRENCH_ARTICLES.split(','), true))
            }
            "elision" => Self::Elision(words("articles", None, "articles_case")?),
            "reverse" => Self::Reverse,
            "truncate" if definition.is_built_in => Self::Truncate(10),
            "truncate" => {
                definition.required("length")?;
                Self::Truncate(definition.number("length", 1, 1..=ANY_LENGTH)?)
            }
            "apostrophe" => Self::CutAt(['\'', '’']),
            "delimited_payload" => Self::CutAt([definition.char("delimiter", '|')?; 2]),
            "length" => {
                let min = definition.number("min", 0, 0..=ANY_LENGTH)?;
                Self::Length { min, max: definition.number("max", ANY_LENGTH, min..=ANY_LENGTH)? }
            }
            "stop" => Self::Stop(words("stopwords", Some("_english_"), "ignore_case")?),
            "keep" => Self::Keep(words("keep_words", None, "keep_words_case")?),
            "keyword_marker" => Self::MarkKeywords(words("keywords", None, "ignore_case")?),
            "stemmer" => {
                let name = language.unwrap_or("porter");
                let is_possessive = name.to_lowercase().starts_with("possessive");
                (if is_possessive { Self::Possessive } else { Self::Stem })(Stemmer::named(name)?)
            }
            "snowball" => Self::Stem(Stemmer::snowball(language.unwrap_or("English"))?),
            name @ ("porter_stem" | "dutch_stem" | "french_stem" | "russian_stem") => {
                Self::Stem(Stemmer::named(name.trim_end_matches("_stem"))?)
            }
            "stemmer_override" => {
                Self::OverrideStem(parse_overrides(&definition.required_list("rules")?)?)
            }
            "standard" => Self::Nothing,
            _ => return Ok(None),
        }))
    }

    /// Whether the filter also applies to keywords and to parts of words.
    pub(super) fn is_normalizing(&self) -> bool {
        matches!(self, Self::Lowercase | Self::Respell { .. } | Self::Trim | Self::Elision(_))
    }

    pub(super) fn bound(&self, input: Size) -> Size {
        match self {
            Self::Lowercase | Self::Respell { .. } | Self::Stem(_) => {
                Size { bytes: input.bytes.saturating_mul(2), ..input }
            }
            Self::OverrideStem(stems) => {
                input.padded(stems.values().map(String::len).max().unwrap_or(0))
            }
            _ => input,
        }
    }

    /// Returns whether the token stays. `scratch` is a buffer to reuse between calls.
    pub fn apply(&self, term: &mut Term, scratch: &mut String) -> bool {
        let text = &mut term.text;
        let mut rewrite = |text: &mut String, respell: fn(&str, &mut String)| {
            scratch.clear();
            respell(text, scratch);
            std::mem::swap(text, scratch);
        };
        match self {
            Self::Lowercase if text.is_ascii() => text.make_ascii_lowercase(),
            Self::Lowercase => rewrite(text, spelling::lowercase),
            Self::Respell { keeps_ascii: true, .. } if text.is_ascii() => {}
            Self::Respell { respell, .. } => rewrite(text, *respell),
            Self::Trim => rewrite(text, |text, output| *output += text.trim_matches(is_whitespace)),
            Self::Elision(articles) => {
                if let Some((article, rest)) = text.split_once(['\'', '’'])
                    && articles.contains(article)
                {
                    text.drain(..text.len() - rest.len());
                }
            }
            Self::Reverse => rewrite(text, |text, output| output.extend(text.chars().rev())),
            Self::Truncate(_) | Self::Stem(_) | Self::OverrideStem(_) if term.is_keyword => {}
            Self::Truncate(length) => text.truncate(prefix_bytes(text, *length)),
            Self::CutAt(chars) => text.truncate(text.find(*chars).unwrap_or(text.len())),
            Self::Length { min, max } => return (*min..=*max).contains(&units(text)),
            Self::Stop(words) => return !words.contains(text),
            Self::Keep(words) => return words.contains(text),
            Self::MarkKeywords(words) => term.is_keyword |= words.contains(text),
            Self::Stem(stemmer) | Self::Possessive(stemmer) => stemmer.stem(text),
            Self::OverrideStem(stems) => {
                if let Some(stem) = stems.get(text) {
                    text.clone_from(stem);
                    term.is_keyword = true;
                }
            }
            Self::Nothing => {}
        }
        true
    }
}

/// Reads rules such as `mice, mouses => mouse`. The first rule for a word counts.
fn parse_overrides(rules: &[String]) -> Result<BTreeMap<String, String>> {
    let mut stems = BTreeMap::new();
    for rule in rules {
        let invalid = || Error::new(format!("invalid stemmer override rule [{}]", excerpt(rule)));
        let (words, stem) = rule.split_once("=>").ok_or_else(invalid)?;
        let stem = stem.trim();
        for word in words.split(',').map(str::trim) {
            let is_valid_stem = (1..=MAX_STEM_BYTES).contains(&stem.len());
            if word.is_empty() || !is_valid_stem || stem.contains(',') || stem.contains("=>") {
                return Err(invalid());
            }
            stems.entry(word.to_owned()).or_insert_with(|| stem.to_owned());
        }
    }
    Ok(stems)
}
