//! The tokenizers that tell kinds of token apart, such as addresses, acronyms and numbers.

use std::cell::RefCell;
use std::net::Ipv4Addr;
use std::ops::Range;
use std::sync::LazyLock;

use regex_automata::hybrid::dfa::Cache;

use super::class::*;
use super::standard;
use crate::error::Result;
use crate::pattern::LongestMatcher;
use crate::stream::{Run, kind};
use crate::unicode::units;

/// The type of a token of the standard tokenizer.
pub(crate) fn standard_kind(token: &str) -> &'static str {
    let table = ClassTable::new();
    let first = token.chars().next().unwrap_or_default();
    let bases = || token.chars().filter(|it| table.class_of(*it) & EXTEND == 0);
    if standard::is_word(token) {
        let is_hangul = |char: char| {
            matches!(char as u32, 0x1100..=0x11FF | 0x3131..=0x318E | 0xA960..=0xA97C)
                || matches!(char as u32, 0xAC00..=0xD7FB | 0xFFA0..=0xFFDC)
        };
        if bases().all(is_hangul) {
            kind::HANGUL
        } else if bases().all(|it| table.class_of(it) & KATAKANA != 0) {
            kind::KATAKANA
        } else if bases().any(|it| table.class_of(it) & (LETTER | KATAKANA) != 0) {
            kind::ALPHANUM
        } else {
            kind::NUM
        }
    } else if table.class_of(first) & SOUTHEAST_ASIAN != 0 {
        "<SOUTHEAST_ASIAN>"
    } else if table.class_of(first) & (IDEOGRAPH | EMOJI) != IDEOGRAPH {
        "<EMOJI>"
    } else if matches!(first as u32, 0x3041..=0x309F | 0x1B001..=0x1B152) {
        kind::HIRAGANA
    } else {
        kind::IDEOGRAPHIC
    }
}

const LABEL: &str = "[A-Za-z0-9](?:[-A-Za-z0-9]*[A-Za-z0-9])?";

/// Addresses, each up to the end of its host, and then what may follow the host of a URL.
static ADDRESSES: LazyLock<[LongestMatcher; 2]> = LazyLock::new(|| {
    let byte = "(?:0?[0-9]{1,2}|1[0-9][0-9]|2[0-4][0-9]|25[0-5])";
    let ipv4 = format!(r"{byte}(?:\.{byte}){{3}}");
    let ip = format!(r"{ipv4}|\[[0-9A-Fa-f:.]+\]");
    let atom = r#"(?:[-A-Za-z0-9!#$%&'*+,./=?^_`{|}~]+|"[ !\x23-\x5B\x5D-\x7E]*")"#;
    let safe = "[-A-Za-z0-9._~!$&'()*+,;=]|%[0-9A-Fa-f]{2}";
    let domain = format!(r"{LABEL}(?:\.{LABEL})+");
    let login = format!("(?:{safe})*(?::(?:{safe})*)?@");
    let hosts = [
        format!(r"(?i-u:https?|ftp)://(?:{login})?(?:{LABEL}(?:\.{LABEL})*|{ip})"),
        ipv4,
        format!(r"(?i-u:file)://(?:{LABEL}(?:\.{LABEL})*)?"),
        format!(r"{atom}(?:\.{atom})*@(?:{domain}|\[[\x21-\x5A\x5E-\x7E]*\])"),
        domain,
    ];
    let path = "(?:/(?:[-A-Za-z0-9._~&;=:@]|%[0-9A-Fa-f]{2})*)*";
    let query = format!("(?:{safe}|[:@/?])*");
    let tail = format!(r"(?::[0-9]{{1,5}})?{path}(?:\?{query})?(?:#{query})?");
    [LongestMatcher::from_rules(&hosts), LongestMatcher::from_rules(&[tail])]
});

thread_local! {
    // Building the states of the automata costs far more than running them on a short text.
    static ADDRESS_CACHES: RefCell<[Cache; 2]> =
        RefCell::new(ADDRESSES.each_ref().map(LongestMatcher::create_cache));
    static CLASSIC_CACHE: RefCell<Cache> = RefCell::new(CLASSIC.create_cache());
}

/// `uax_url_email`: the standard tokenizer, but a URL or an email address is one token.
pub(super) fn url_email(
    text: &str,
    max_units: usize,
    run: &mut Run,
    mut emit: impl FnMut(Range<usize>, &'static str) -> Result<()>,
) -> Result<()> {
    let mut at = 0;
    while let Some(first) = text[at..].chars().next() {
        let rest = &text[at..];
        let window = &rest[..rest.floor_char_boundary(max_units)];
        let word = standard::word_len(rest, max_units);
        let token = match address(window, run)? {
            Some((length, kind)) if length >= word => Some((length, kind)),
            _ => (word > 0).then(|| (word, standard_kind(&rest[..word]))),
        };
        if let Some((length, kind)) = token {
            emit(at..at + length, kind)?;
        }
        at += token.map_or(first.len_utf8(), |(length, _)| length);
    }
    Ok(())
}

/// Finds the length and the type of an address at the start of `text`.
fn address(text: &str, run: &mut Run) -> Result<Option<(usize, &'static str)>> {
    const WITH_SCHEME: usize = 0;
    const EMAIL: usize = 3;
    ADDRESS_CACHES.with_borrow_mut(|[host_cache, tail_cache]| {
        let [hosts, tails] = &*ADDRESSES;
        let mut candidate = text;
        let (length, rule) = loop {
            let Some((length, rule)) = hosts.longest(candidate, host_cache, run)? else {
                return Ok(None);
            };
            if rule < EMAIL || text[..length].ends_with(']') {
                break (length, rule);
            }
            match (known_host_end(text, length, rule == EMAIL), text[..length].rfind('@')) {
                (Some(end), _) => break (end, rule),
                // What precedes the `@` may still be a host.
                (None, Some(at)) => candidate = &text[..at],
                (None, None) => return Ok(None),
            }
        };
        if rule == EMAIL {
            return Ok(Some((length, kind::EMAIL)));
        }
        let tail = tails.longest(&text[length..], tail_cache, run)?.map_or(0, |(tail, _)| tail);
        let is_url = tail > 0 || rule == WITH_SCHEME || !continues_word(&text[length..]);
        Ok(is_url.then_some((length + tail, "<URL>")))
    })
}

/// Without a scheme, the host that ends at `length` counts only up to a top-level domain that
/// exists, with any dot after that.
fn known_host_end(text: &str, length: usize, is_email: bool) -> Option<usize> {
    let start = text[..length].rfind('@').map_or(0, |at| at + 1);
    let may_end = |end: &usize| is_email || !continues_word(&text[*end..]);
    (start..=length).rev().filter(may_end).find_map(|end| {
        if text[..end].parse::<Ipv4Addr>().is_ok() {
            return Some(end);
        }
        let (_, domain) = text[start..end].rsplit_once('.')?;
        let has_dot = text[end..].starts_with('.')
            && (is_email || end + 1 < text.len() && may_end(&(end + 1)));
        tld::exist_case_insensitive(domain).then_some(end + usize::from(has_dot))
    })
}

fn continues_word(text: &str) -> bool {
    text.starts_with(|it: char| it.is_alphanumeric() || "-_".contains(it))
}

/// The type of each rule of the classic tokenizer.
const CLASSIC_KINDS: [&str; 9] = [
    kind::ALPHANUM,
    kind::APOSTROPHE,
    kind::ACRONYM,
    "<COMPANY>",
    kind::EMAIL,
    "<HOST>",
    kind::NUM,
    "<CJ>",
    "<HOST>",
];

static CLASSIC: LazyLock<LongestMatcher> = LazyLock::new(|| {
    let cj = concat!(
        r"[\u3040-\u312F\u31F0-\u31FF\u3300-\u337F\u3400-\u4DBF\u4E00-\u9FFF\uF900-\uFAFF",
        r"\uFF65-\uFF9F]"
    );
    let letter = format!(r"[\p{{L}}&&\p{{Age:3.0}}--{cj}]");
    let digit = r"[\p{Nd}&&\p{Age:3.0}]";
    let word = format!(r"[{letter}{digit}\u0E00-\u0E59]+");
    let code = format!("[{letter}{digit}]*{digit}[{letter}{digit}]*");
    let link = "[-_/.,]";
    LongestMatcher::from_rules(&[
        word.clone(),
        format!("{letter}+(?:'{letter}+)+"),
        format!(r"(?:{letter}\.){{2,}}"),
        format!("{letter}+[&@]{letter}+"),
        format!("{word}(?:[-._]{word})*@{word}(?:[-.]{word})+"),
        format!(r"{word}(?:\.{word})+"),
        // At least every other part has a digit.
        format!(
            "{word}{link}{code}(?:{link}{word}{link}{code})*(?:{link}{word})?\
             |{code}{link}{word}(?:{link}{code}{link}{word})*(?:{link}{code})?"
        ),
        cj.into(),
        format!(r"(?:{word}\.){{2,}}"),
    ])
});

/// `classic`: the standard tokenizer of Lucene 3.0. It drops a token that is too long.
pub(super) fn classic(
    text: &str,
    max_units: usize,
    run: &mut Run,
    emit: &mut impl FnMut(&str, Range<usize>, &'static str, u32) -> Result<()>,
) -> Result<()> {
    let mut at = 0;
    let mut holes = 0;
    while let Some(first) = text[at..].chars().next() {
        let rest = &text[at..];
        let found = CLASSIC_CACHE.with_borrow_mut(|cache| CLASSIC.longest(rest, cache, run))?;
        let Some((length, rule)) = found else {
            at += first.len_utf8();
            continue;
        };
        let token = &rest[..length];
        if units(token) > max_units {
            holes += 1;
        } else {
            // The last rule is a host at the end of a sentence.
            let term = if rule == CLASSIC_KINDS.len() - 1 { &token[..length - 1] } else { token };
            emit(term, at..at + length, CLASSIC_KINDS[rule], std::mem::take(&mut holes))?;
        }
        at += length;
    }
    Ok(())
}
