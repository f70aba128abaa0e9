//! `html_strip`, which removes markup and decodes entities.
//!
//! A tag that separates blocks of text becomes a line break, and any other markup becomes nothing.
//! Whatever does not parse as markup stays as text.

use super::rewriter::Rewriter;
use crate::error::Result;
use crate::words::WordSet;

const INLINE_TAGS: &str = "a abbr acronym b basefont bdo big cite code dfn em font i img input kbd \
    label q s samp select small span strike strong sub sup textarea tt u var";
/// No entity is longer than this, including a surrogate pair.
const MAX_ENTITY_BYTES: usize = 16;

pub(super) fn strip(text: &str, escaped_tags: &WordSet, output: &mut Rewriter) -> Result<()> {
    let mut at = 0;
    while let Some(distance) = text[at..].find(['<', '&']) {
        let start = at + distance;
        let rest = &text[start..];
        let mut replace = |from: &str, after: &str, replacement: &str| {
            output.replace(text.len() - from.len()..text.len() - after.len(), replacement)
        };
        let after = if let Some(name) = rest.strip_prefix('&') {
            match entity(name) {
                Some((char, after)) => {
                    replace(rest, after, char.encode_utf8(&mut [0; 4]))?;
                    after
                }
                None => name,
            }
        } else if let Some(data) = rest.strip_prefix("<![CDATA[") {
            let end = &data[data.find("]]>").unwrap_or(data.len())..];
            let after = end.strip_prefix("]]>").unwrap_or(end);
            replace(rest, data, "")?;
            replace(end, after, "")?;
            after
        } else {
            let (replacement, after) = markup(&rest[1..], escaped_tags);
            replacement.map_or(Ok(()), |replacement| replace(rest, after, replacement))?;
            after
        };
        at = text.len() - after.len();
    }
    Ok(())
}

/// Reads what follows a `<`. Returns its replacement if it is markup, and the text after it.
fn markup<'a>(text: &'a str, escaped_tags: &WordSet) -> (Option<&'static str>, &'a str) {
    if let Some(comment) = text.strip_prefix("!--") {
        return (Some(""), skip_past(comment, "-->"));
    }
    if text.starts_with(['!', '?']) {
        let end = if text.starts_with('!') { ">" } else { "?>" };
        return match text[1..].find('>').map(|at| text.split_at(at + 2)) {
            Some((inside, after)) if inside.ends_with(end) || inside.ends_with("/>") => {
                (Some(""), after)
            }
            Some((_, after)) => (None, after),
            None => (None, ""),
        };
    }

    let closing = text.trim_start().strip_prefix('/');
    let (name, after_name) = split_name(closing.unwrap_or(text).trim_start());
    if name.is_empty() {
        return (None, text);
    }
    let is_escaped = escaped_tags.contains(name);
    if after_name.is_empty() && !is_escaped {
        return (Some(""), "");
    }
    let end = if closing.is_some() { after_name } else { skip_attributes(after_name) }.trim_start();
    let self_closing = end.strip_prefix('/').filter(|_| closing.is_none());
    let Some(after) = self_closing.unwrap_or(end).trim_start().strip_prefix('>') else {
        // Read the text again for its entities, unless that would also try its tags again.
        let has_tags = after_name[..after_name.len() - end.len()].contains('<');
        return (None, if has_tags { end } else { after_name });
    };
    let is = |other: &str| name.eq_ignore_ascii_case(other);
    if is_escaped {
        (None, after)
    } else if closing.is_none() && self_closing.is_none() && (is("script") || is("style")) {
        skip_element(after, name).map_or((Some(""), ""), |after| (Some("\n"), after))
    } else {
        (Some(if INLINE_TAGS.split(' ').any(is) { "" } else { "\n" }), after)
    }
}

fn skip_past<'a>(text: &'a str, end: &str) -> &'a str {
    text.split_once(end).map_or("", |(_, after)| after)
}

fn split_name(text: &str) -> (&str, &str) {
    if !text.starts_with(|it: char| it.is_alphabetic() || "_:".contains(it)) {
        return ("", text);
    }
    let after = text.trim_start_matches(|it: char| it.is_alphanumeric() || "_:.-".contains(it));
    text.split_at(text.len() - after.len())
}

/// Skips to the `>` that ends a tag. A `<` outside a quoted value shows that this is no tag.
fn skip_attributes(text: &str) -> &str {
    if !text.starts_with(char::is_whitespace) {
        return text;
    }
    let mut rest = text;
    loop {
        rest = &rest[rest.find(['<', '>', '=']).unwrap_or(rest.len())..];
        let Some(value) = rest.strip_prefix('=').map(str::trim_start) else { return rest };
        let quoted = value.get(..1).filter(|it| ["\"", "'"].contains(it));
        rest = quoted.and_then(|quote| value[1..].split_once(quote)).map_or(value, |it| it.1);
    }
}

/// Skips the contents and the end tag of a script or a style.
fn skip_element<'a>(mut text: &'a str, name: &str) -> Option<&'a str> {
    loop {
        text = text.split_once('<')?.1;
        if let Some(comment) = text.strip_prefix("!--") {
            text = skip_past(comment, "-->");
        } else if let Some(closing) = text.trim_start().strip_prefix('/') {
            let (found, after) = split_name(closing.trim_start());
            let after = after.trim_start().strip_prefix('>');
            if after.is_some() && found.eq_ignore_ascii_case(name) {
                return after;
            }
        }
    }
}

/// Reads what follows a `&`. Returns the character that it stands for, and the text after it.
fn entity(text: &str) -> Option<(char, &str)> {
    let (name, after) = split_entity(text)?;
    let Some(code) = entity_number(name) else {
        let is_capitalised = ["AMP", "COPY", "GT", "LT", "QUOT", "REG"].contains(&name);
        let name = if is_capitalised { name.to_lowercase() } else { name.into() };
        let char = match name.as_str() {
            "nbsp" => ' ',
            "apos" => '\'',
            _ => htmlescape::decode_html(&format!("&{name};")).ok()?.parse().ok()?,
        };
        return Some((char, after));
    };
    if code > char::MAX as u32 {
        return None;
    }
    let surrogate_pair = || {
        let (name, after) = split_entity(after.strip_prefix('&')?)?;
        let units = [code as u16, entity_number(name)?.try_into().ok()?];
        Some((char::decode_utf16(units).next()?.ok()?, after))
    };
    let single = char::from_u32(code).map(|char| (char, after));
    single.or_else(surrogate_pair).or(Some((char::REPLACEMENT_CHARACTER, after)))
}

/// An entity ends with a semicolon, or with the text.
fn split_entity(text: &str) -> Option<(&str, &str)> {
    let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'#';
    let (name, after) =
        text.split_at(text.bytes().take(MAX_ENTITY_BYTES).take_while(is_in_name).count());
    Some((name, if after.is_empty() { after } else { after.strip_prefix(';')? }))
}

fn entity_number(name: &str) -> Option<u32> {
    let number = name.strip_prefix('#')?;
    match number.strip_prefix(['x', 'X']) {
        Some(hexadecimal) => u32::from_str_radix(hexadecimal, 16).ok(),
        None => number.parse().ok(),
    }
}
