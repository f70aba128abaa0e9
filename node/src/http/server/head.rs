//! Validates a request head before hyper parses it.
//!
//! hyper responds to a malformed head with an empty body. It also treats a raw `<`, `>` or `"` in a
//! URL as malformed, although curl sends them and Elasticsearch accepts them. So this module
//! repeats each of hyper's checks with a descriptive error, and percent-encodes those bytes.

use std::fmt::Display;

use httparse::{EMPTY_HEADER, Header, Status};
use hyper::{StatusCode, Uri};
use pawl_cluster::limits::MAX_REQUEST_HEAD_BYTES;
use percent_encoding::percent_encode_byte;

use super::framing::Framing;
use crate::http::wire::error::{ApiError, Result, abbreviate};

/// hyper's own limit.
const MAX_HEADERS: usize = 100;
/// The bytes that hyper rejects in a path or in a query string.
const ESCAPED_BYTES: &[u8] = b"\"<>`";
/// The first byte of a TLS handshake.
const TLS_HANDSHAKE: u8 = 0x16;

/// A complete head that hyper will accept.
#[derive(Debug)]
pub(super) struct Head {
    /// The length of the head in the input, in bytes.
    pub length: usize,
    /// The head to pass to hyper instead, if the URL had to be percent-encoded.
    pub rewritten: Option<Vec<u8>>,
    pub body: Framing,
}

/// Parses the head at the start of `input`. Returns `None` if it is incomplete.
pub(super) fn parse(input: &[u8]) -> Result<Option<Head>> {
    let mut headers = [EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let length = match request.parse(input) {
        Ok(Status::Complete(length)) => length,
        Ok(Status::Partial) => return check_length(input.len() + 1).map(|()| None),
        Err(error) => return Err(parse_error(error, request.method.is_some(), input)),
    };

    // hyper will see the encoded URL, so the limit and the syntax check apply to that.
    let url = request.path.unwrap_or_default();
    let encoded = encode(url);
    let valid = encoded.as_deref().unwrap_or(url);
    check_length(length - url.len() + valid.len())?;
    if url.contains('#') {
        return Err(malformed("the URL has a raw [#]; write it as %23"));
    }
    Uri::try_from(valid).map_err(|error| malformed(format!("the URL is not valid: {error}")))?;

    let rewritten = encoded.map(|encoded| {
        // The first space ends the method.
        let start = memchr::memchr(b' ', input).map_or(0, |space| space + 1);
        [&input[..start], encoded.as_bytes(), &input[start + url.len()..length]].concat()
    });
    let body = framing(request.headers, request.version == Some(1))?;
    Ok(Some(Head { length, rewritten, body }))
}

pub(super) fn malformed(cause: impl Display) -> ApiError {
    ApiError::illegal_argument(format!("malformed HTTP request: {cause}"))
}

/// Percent-encodes the [`ESCAPED_BYTES`] in a URL. Returns `None` if it has none.
fn encode(url: &str) -> Option<String> {
    url.bytes().any(|byte| ESCAPED_BYTES.contains(&byte)).then(|| {
        let mut encoded = String::new();
        for character in url.chars() {
            match u8::try_from(character) {
                Ok(byte) if ESCAPED_BYTES.contains(&byte) => encoded += percent_encode_byte(byte),
                _ => encoded.push(character),
            }
        }
        encoded
    })
}

fn check_length(bytes: usize) -> Result<()> {
    if bytes > MAX_REQUEST_HEAD_BYTES {
        return Err(too_large(format!(
            "the request line and headers are longer than the limit of {MAX_REQUEST_HEAD_BYTES} bytes"
        )));
    }
    Ok(())
}

fn too_large(reason: String) -> ApiError {
    let status = StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE;
    ApiError::new(status, "too_long_http_header_exception", reason)
}

fn parse_error(error: httparse::Error, has_method: bool, input: &[u8]) -> ApiError {
    use httparse::Error::{
        HeaderName, HeaderValue, NewLine, Status, Token, TooManyHeaders, Version,
    };
    malformed(match error {
        TooManyHeaders => {
            return too_large(format!(
                "the request has more than the limit of {MAX_HEADERS} headers"
            ));
        }
        Token if input.first() == Some(&TLS_HANDSHAKE) => {
            "this is a TLS handshake, and the port serves plain HTTP"
        }
        Token if has_method => {
            "the URL is empty, has a control character or is not UTF-8, or no HTTP version follows it"
        }
        Token | Status => "it does not begin with a method such as GET",
        Version => {
            "the request line must end with HTTP/1.1 or HTTP/1.0; write a space in the URL as %20"
        }
        NewLine => "a line does not end where it should",
        HeaderName => "the name of a header has an invalid character, or no colon after it",
        HeaderValue => "the value of a header has a control character",
    })
}

/// Determines from the headers how the body is delimited.
fn framing(headers: &[Header<'_>], is_http_11: bool) -> Result<Framing> {
    let mut length = None;
    let mut is_chunked = false;
    for Header { name, value } in headers {
        let text = || String::from_utf8_lossy(value);
        if name.eq_ignore_ascii_case("content-length") {
            let declared = Some(text())
                .filter(|text| text.bytes().all(|byte| byte.is_ascii_digit()))
                .and_then(|digits| digits.parse::<i64>().ok())
                .ok_or_else(|| {
                    malformed(format!("the Content-Length [{}] is not valid", abbreviate(&text())))
                })?;
            if length.replace(declared).is_some_and(|earlier| earlier != declared) {
                return Err(malformed("it has two different Content-Length headers"));
            }
        } else if name.eq_ignore_ascii_case("transfer-encoding") {
            if !is_http_11 {
                return Err(malformed("HTTP/1.0 has no Transfer-Encoding"));
            }
            if !value.eq_ignore_ascii_case(b"chunked") {
                let what = format!("the Transfer-Encoding [{}]", abbreviate(&text()));
                return Err(ApiError::unsupported(what));
            }
            is_chunked = true;
        }
    }
    Ok(if is_chunked {
        Framing::CHUNKED
    } else {
        Framing::sized(length.unwrap_or(0).cast_unsigned())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_printable_byte_but_the_fragment_sign_is_accepted_in_a_path_and_a_query() {
        for character in ('!'..='~').chain(['é']).filter(|character| *character != '#') {
            let input = format!("\r\nGET /a{character}?q={character} HTTP/1.1\r\n\r\nnext");
            let head = parse(input.as_bytes()).unwrap().unwrap();
            assert_eq!(&input[head.length..], "next");
            let forwarded = head.rewritten.unwrap_or_else(|| input[..head.length].into());
            let decoded = percent_encoding::percent_decode(&forwarded).decode_utf8().unwrap();
            assert_eq!(decoded, input[..head.length]);
        }
    }

    #[test]
    fn the_limit_counts_the_url_as_it_is_encoded() {
        let head = |url: String| parse(format!("GET /{url} HTTP/1.1\r\n\r\n").as_bytes());
        assert!(head("a".repeat(MAX_REQUEST_HEAD_BYTES - 18)).is_ok_and(|head| head.is_some()));
        for url in ["a".repeat(MAX_REQUEST_HEAD_BYTES - 17), "<".repeat(MAX_REQUEST_HEAD_BYTES / 3)]
        {
            assert_eq!(head(url).unwrap_err().status(), 431);
        }
    }
}
