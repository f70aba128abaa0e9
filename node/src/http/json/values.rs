//! Finds the values that lie at one path.

use super::tokens::Tokens;
use super::unquote;

/// Gives `found` the strings, numbers and booleans at a dotted path, through any arrays on the way.
pub(in crate::http) fn values_at(json: &[u8], path: &str, found: &mut impl FnMut(&[u8])) {
    walk(&mut Tokens(json), Some(path), found);
}

/// `rest` is what is left of the path, if anything is.
fn walk(tokens: &mut Tokens<'_>, rest: Option<&str>, found: &mut impl FnMut(&[u8])) {
    match (tokens.peek(), rest) {
        (Some(b'['), _) => {
            tokens.next();
            while tokens.has_more() {
                walk(tokens, rest, found);
            }
        }
        (Some(b'{'), Some(path)) => {
            tokens.next();
            while tokens.has_more() {
                match unquote(tokens.value()).and_then(|name| path.strip_prefix(&*name)) {
                    Some("") => walk(tokens, None, found),
                    Some(rest) if rest.starts_with('.') => walk(tokens, Some(&rest[1..]), found),
                    _ => drop(tokens.value()),
                }
            }
        }
        (Some(b'{' | b'n'), _) | (_, Some(_)) => drop(tokens.value()),
        (_, None) => found(tokens.value()),
    }
}
