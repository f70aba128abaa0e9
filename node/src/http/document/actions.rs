//! Takes the body of a bulk apart.

use std::borrow::Cow;

use bytes::Bytes;
use pawl_cluster::limits::{ACTION_LINE_BYTES, ITEMS};
use pawl_proto::update::Change;

use super::metadata::{Defaults, Metadata};
use super::update::{self, Manner};
use super::write::{Verb, Write};
use crate::http::error::{ApiError, Result, brief};
use crate::http::json;
use crate::http::params::Place;

/// The writes of a bulk, each with its source. An error is about the request as a whole.
pub(super) struct Actions<'a> {
    rest: &'a [u8],
    line_number: usize,
    count: usize,
    defaults: &'a Defaults<'a>,
}

impl<'a> Actions<'a> {
    pub fn new(body: &'a [u8], defaults: &'a Defaults<'a>) -> Self {
        Self { rest: body, line_number: 0, count: 0, defaults }
    }

    /// The next line that is not blank.
    fn line(&mut self) -> Option<&'a [u8]> {
        let blank = &self.rest[..self.rest.len() - self.rest.trim_ascii_start().len()];
        let start = memchr::memrchr(b'\n', blank).map_or(0, |newline| newline + 1);
        self.line_number += 1 + memchr::memchr_iter(b'\n', blank).count();
        let rest = (blank.len() < self.rest.len()).then(|| &self.rest[start..])?;
        let line = &rest[..memchr::memchr(b'\n', rest).unwrap_or(rest.len())];
        self.rest = rest.get(line.len() + 1..).unwrap_or_default();
        Some(line.strip_suffix(b"\r").unwrap_or(line))
    }

    fn item(&mut self, line: &[u8]) -> Result<(Write, &'a [u8])> {
        self.count += 1;
        if self.count > ITEMS {
            return Err(too_many_items());
        }
        let number = self.line_number;
        let write = self.action(line, number)?;
        let missing =
            || ApiError::illegal(format!("the action on line [{number}] has no source after it"));
        let source =
            if write.verb == Verb::Delete { &[] } else { self.line().ok_or_else(missing)? };
        Ok((write, source))
    }

    fn action(&self, line: &[u8], number: usize) -> Result<Write> {
        let malformed = |cause: String| {
            ApiError::illegal(format!("Malformed action/metadata line [{number}], {cause}"))
        };
        let unreadable = |cause: String| {
            // The start shows the layout, and the whole of a very long line would take too long.
            let start = &line[..line.len().min(ACTION_LINE_BYTES)];
            let layout = json::layout_fault(start, start.len() == line.len());
            malformed(layout.map_or(cause, String::from))
        };
        if line.len() > ACTION_LINE_BYTES {
            return Err(unreadable(format!(
                "it is longer than the limit of {ACTION_LINE_BYTES} bytes"
            )));
        }
        let fields = json::check_object(line, 0).and_then(json::fields).map_err(unreadable)?;
        let (name, metadata) = match &fields[..] {
            [action] => action,
            [] => return Err(malformed("expected FIELD_NAME but found [END_OBJECT]".into())),
            _ => {
                return Err(malformed(format!(
                    "expected one action but found {}; each document needs a line such as \
                     {{\"index\":{{}}}} before it",
                    fields.len()
                )));
            }
        };
        let verb = Verb::ALL.into_iter().find(|verb| verb.name() == name).ok_or_else(|| {
            malformed(format!(
                "expected one of [create, delete, index, update] but found [{}]",
                brief(name)
            ))
        })?;
        let fields = json::fields(metadata.get()).map_err(malformed)?;
        let Metadata { address, shape, mut params } =
            Metadata::read(fields, Place::Line(number), self.defaults)?;
        let key = params.text("idempotency_key")?.map(Cow::into_owned);
        Write::new(address.url(), verb, shape, &mut params, key)
    }
}

impl<'a> Iterator for Actions<'a> {
    type Item = Result<(Write, &'a [u8])>;

    fn next(&mut self) -> Option<Self::Item> {
        self.line().map(|line| self.item(line))
    }
}

/// Refuses a body that has too many items whatever its lines say, which spares parsing them.
pub(super) fn check_line_count(body: &[u8]) -> Result<()> {
    let defaults = Defaults::default();
    let mut actions = Actions::new(body, &defaults);
    std::iter::from_fn(|| actions.line()).nth(2 * ITEMS).map_or(Ok(()), |_| Err(too_many_items()))
}

/// Checks an action line, and the body of an update, as far as that needs no cluster. Returns the
/// update's `upsert` and `doc`.
pub(in crate::http) fn check_action(line: &str, body: &str) -> Result<Vec<Bytes>> {
    let defaults = Defaults::default();
    let write = Actions::new(&[], &defaults).action(line.as_bytes(), 1)?;
    if write.verb != Verb::Update {
        return Ok(Vec::new());
    }
    let body = Bytes::copy_from_slice(body.as_bytes());
    let body = update::Body::parse(&body, write.item.doc_type.is_some())?;
    let (update, _) = body.into_unresolved(Manner::default())?;
    let doc = if let Some(Change::Doc(doc)) = update.change { Some(doc) } else { None };
    Ok(update.upsert.into_iter().chain(doc).collect())
}

fn too_many_items() -> ApiError {
    ApiError::too_long(format!("the bulk has more than the limit of {ITEMS} items"))
}

/// Runs all that reads the body of a bulk, with no cluster behind it.
#[cfg(feature = "fuzzing")]
pub fn fuzz_bulk(body: &[u8]) {
    use sha2::Digest;
    let (body, defaults) = (Bytes::copy_from_slice(body), Defaults::default());
    for (write, source) in Actions::new(&body, &defaults).map_while(Result::ok) {
        if super::write::Body::parse(write.verb, &body.slice_ref(source), false).is_ok()
            && !source.is_empty()
        {
            json::digest(source, &mut sha2::Sha256::new());
            let shown = [
                json::indent(source, usize::MAX),
                write.item.shape.filter().map(|it| it.apply(source)),
            ];
            for json in shown.into_iter().flatten() {
                serde_json::from_slice::<serde::de::IgnoredAny>(&json).expect("an answer is JSON");
            }
        }
    }
}
