//! Hashes the content of a JSON value, independently of its formatting.
//!
//! Idempotency keys use this to recognise a repeated request. The result is stored, so the
//! algorithm must never change.

use pawl_cluster::search::tokens::Tokens;
use sha2::{Digest, Sha256};

use super::unquote;

/// Feeds valid JSON to `hasher`. Whitespace, escapes and the order of fields do not affect the
/// result.
pub(crate) fn digest(json: &[u8], hasher: &mut Sha256) {
    hash_value(&mut Tokens(json), hasher);
}

fn hash_value(tokens: &mut Tokens<'_>, hasher: &mut Sha256) {
    match tokens.peek() {
        Some(b'{') => {
            // Hash each field separately and sort the hashes, so that order does not matter.
            tokens.next();
            let mut fields = Vec::new();
            while tokens.has_more() {
                let mut field = Sha256::new();
                hash_value(tokens, &mut field);
                hash_value(tokens, &mut field);
                fields.push(field.finalize());
            }
            fields.sort_unstable();
            hash_header(hasher, b'{', fields.len());
            fields.iter().for_each(|field| hasher.update(field));
        }
        Some(b'[') => {
            tokens.next();
            hasher.update("[");
            while tokens.has_more() {
                hash_value(tokens, hasher);
            }
            hasher.update("]");
        }
        Some(b'"') => {
            let text = unquote(tokens.take_value()).unwrap_or_default();
            hash_header(hasher, b'"', text.len());
            hasher.update(&*text);
        }
        _ => {
            // Hash a number as text, without trailing zeros in its fraction. Parsed as floats, two
            // different long numbers could become equal.
            let mut text = tokens.take_value();
            if text.contains(&b'.') && !text.iter().any(|byte| b"eE".contains(byte)) {
                while let [rest @ .., b'0'] = text {
                    text = rest;
                }
            }
            hash_header(hasher, b'#', text.len());
            hasher.update(text);
        }
    }
}

fn hash_header(hasher: &mut Sha256, kind: u8, length: usize) {
    hasher.update([kind]);
    hasher.update((length as u64).to_be_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn digest_of(json: &str) -> String {
        let mut hasher = Sha256::new();
        digest(json.as_bytes(), &mut hasher);
        format!("{:x}", hasher.finalize())
    }

    #[test]
    fn digest_ignores_spacing_escapes_and_field_order() {
        assert_eq!(
            digest_of(r#"{"a":[1.50,"é"],"b":true}"#),
            digest_of(r#"{ "b": true, "a": [1.5, "\u00e9"] }"#)
        );
        let different =
            ["[1,2]", "[2,1]", "[12]", "[[1],2]", r#"["1",2]"#, r#"{"1":2}"#, "[1.0,2]"];
        assert_ne!(digest_of("0.10000000000000000001"), digest_of("0.10000000000000000002"));
        let digests: std::collections::BTreeSet<_> = different.map(digest_of).into();
        assert_eq!(digests.len(), different.len());
    }
}
