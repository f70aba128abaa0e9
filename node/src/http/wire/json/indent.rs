//! Indents JSON for the `pretty` parameter.

use pawl_cluster::search::tokens::{Token, Tokens};

/// Indents JSON as Elasticsearch does. Returns `None` if the result would exceed `max_bytes`: deep
/// nesting can make it a hundred times as long as the input.
pub(crate) fn indent(json: &[u8], max_bytes: usize) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    let mut tokens = Tokens(json);
    // For each open bracket: whether it opens an object, and how many keys and values it has so
    // far.
    let mut open: Vec<(bool, usize)> = Vec::new();
    while let Some(token) = tokens.next().filter(|_| out.len() <= max_bytes) {
        // Write the separator and whitespace that precede the token, and then the token.
        let depth = open.len();
        match (token, open.last_mut()) {
            (Token::Close(_), Some((_, 0))) => out.push(b' '),
            (Token::Close(_), _) => new_line(&mut out, depth.saturating_sub(1)),
            (_, Some((is_object, count))) => {
                if *is_object && *count % 2 == 1 {
                    out.extend_from_slice(b" : ");
                } else {
                    out.extend((*count > 0).then_some(b','));
                    new_line(&mut out, depth);
                }
                *count += 1;
            }
            (_, None) => {}
        }
        match token {
            Token::Open(bracket) => {
                open.push((bracket == b'{', 0));
                out.push(bracket);
            }
            Token::Close(bracket) => {
                open.pop();
                out.push(bracket);
            }
            Token::Scalar(text) => out.extend_from_slice(text),
        }
    }
    out.push(b'\n');
    (out.len() <= max_bytes).then_some(out)
}

fn new_line(out: &mut Vec<u8>, depth: usize) {
    out.push(b'\n');
    out.resize(out.len() + 2 * depth, b' ');
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_copied_verbatim_and_oversized_output_is_abandoned() {
        let json = br#"{"a":[1.50, {}],"b\"{":{"c":null}}"#;
        let indented = "{\n  \"a\" : [\n    1.50,\n    { }\n  ],\n  \"b\\\"{\" : {\n    \"c\" : null\n  }\n}\n";
        assert_eq!(indent(json, indented.len()), Some(indented.into()));
        assert_eq!(indent(json, indented.len() - 1), None);
        assert_eq!(indent(json, 10), None);
    }
}
