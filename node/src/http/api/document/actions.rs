//! Parses the body of a bulk request into action lines and their sources.

use std::borrow::Cow;

use bytes::Bytes;
use pawl_cluster::limits::{MAX_ACTION_LINE_BYTES, MAX_REQUEST_ITEMS};
use pawl_proto::update::Change;
use serde_json::value::RawValue;

use super::metadata::{ItemDefaults, ItemMetadata};
use super::update::{self, UpdateParams};
use super::write::DocumentWrite;
use super::{OpType, Projection};
use crate::http::wire::error::{ApiError, Result, abbreviate};
use crate::http::wire::json;
use crate::http::wire::params::ParamLocation;

/// Iterates over the writes of a bulk, each with its unparsed source. Any error fails the whole
/// request.
pub(super) struct BulkParser<'a> {
    rest: &'a [u8],
    line_number: usize,
    count: usize,
    defaults: &'a ItemDefaults<'a>,
    allows_checks: bool,
}

impl<'a> BulkParser<'a> {
    pub fn new(body: &'a [u8], defaults: &'a ItemDefaults<'a>) -> Self {
        Self { rest: body, line_number: 0, count: 0, defaults, allows_checks: false }
    }

    /// Sets whether `check` is a valid action, as it is in an atomic bulk.
    pub fn allowing_checks(self, allows_checks: bool) -> Self {
        Self { allows_checks, ..self }
    }

    /// Returns the next line that is not blank.
    fn next_line(&mut self) -> Option<&'a [u8]> {
        let blank = &self.rest[..self.rest.len() - self.rest.trim_ascii_start().len()];
        let start = memchr::memrchr(b'\n', blank).map_or(0, |newline| newline + 1);
        self.line_number += 1 + memchr::memchr_iter(b'\n', blank).count();
        let rest = (blank.len() < self.rest.len()).then(|| &self.rest[start..])?;
        let line = &rest[..memchr::memchr(b'\n', rest).unwrap_or(rest.len())];
        self.rest = rest.get(line.len() + 1..).unwrap_or_default();
        Some(line.strip_suffix(b"\r").unwrap_or(line))
    }

    fn parse_item(&mut self, line: &[u8]) -> Result<(DocumentWrite, &'a [u8])> {
        self.count += 1;
        if self.count > MAX_REQUEST_ITEMS {
            return Err(too_many_items());
        }
        let number = self.line_number;
        let write = self.parse_action(line, number)?;
        let missing = || {
            ApiError::illegal_argument(format!(
                "the action on line [{number}] has no source after it"
            ))
        };
        let source = if matches!(write.op_type, OpType::Delete | OpType::Check) {
            &[]
        } else {
            self.next_line().ok_or_else(missing)?
        };
        Ok((write, source))
    }

    fn parse_action(&self, line: &[u8], number: usize) -> Result<DocumentWrite> {
        let malformed = |cause: String| {
            ApiError::illegal_argument(format!(
                "Malformed action/metadata line [{number}], {cause}"
            ))
        };
        let parse_error = |cause: String| {
            // A prefix is enough to diagnose the layout, and a very long line would take too long
            // to parse.
            let start = &line[..line.len().min(MAX_ACTION_LINE_BYTES)];
            let layout_error = json::layout_error(start, start.len() == line.len());
            malformed(layout_error.map_or(cause, String::from))
        };

        if line.len() > MAX_ACTION_LINE_BYTES {
            return Err(parse_error(format!(
                "it is longer than the limit of {MAX_ACTION_LINE_BYTES} bytes"
            )));
        }
        let fields = json::check_object(line, 0).and_then(json::fields).map_err(parse_error)?;
        let (name, metadata) = match &fields[..] {
            [action, rest @ ..] if rest.is_empty() || is_annotated(action.1, rest) => action,
            [] => return Err(malformed("expected FIELD_NAME but found [END_OBJECT]".into())),
            _ => {
                return Err(malformed(format!(
                    "expected one action but found {}; each document needs a line such as \
                     {{\"index\":{{}}}} before it",
                    fields.len()
                )));
            }
        };

        let op_type =
            OpType::ALL.into_iter().find(|op_type| op_type.name() == name).ok_or_else(|| {
                malformed(format!(
                    "expected one of [{}create, delete, index, update] but found [{}]",
                    if self.allows_checks { "check, " } else { "" },
                    abbreviate(name)
                ))
            })?;
        if op_type == OpType::Check && !self.allows_checks {
            return Err(malformed("a [check] is allowed only in a bulk with atomic=true".into()));
        }
        let fields = json::fields(metadata.get()).map_err(malformed)?;
        let ItemMetadata { address, projection, mut params } =
            ItemMetadata::parse(fields, ParamLocation::Line(number), self.defaults)?;
        // In a bulk, a check returns no document, and leaves nothing for a key to protect.
        let (projection, key) = match op_type {
            OpType::Check => (Projection::default(), None),
            _ => (projection, params.text("idempotency_key")?.map(Cow::into_owned)),
        };
        DocumentWrite::new(address.url(), op_type, projection, &mut params, key)
    }
}

impl<'a> Iterator for BulkParser<'a> {
    type Item = Result<(DocumentWrite, &'a [u8])>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_line().map(|line| self.parse_item(line))
    }
}

/// Rejects a body that has too many lines to be within the item limit, without parsing them. An
/// item has at most two lines.
pub(super) fn check_line_count(body: &[u8]) -> Result<()> {
    let defaults = ItemDefaults::default();
    let mut parser = BulkParser::new(body, &defaults);
    std::iter::from_fn(|| parser.next_line())
        .nth(2 * MAX_REQUEST_ITEMS)
        .map_or(Ok(()), |_| Err(too_many_items()))
}

/// Validates an action line and, for an update, its body, as far as that is possible without a
/// cluster. Returns the update's `upsert` and `doc`.
pub(crate) fn check_action(line: &str, body: &str) -> Result<Vec<Bytes>> {
    let defaults = ItemDefaults::default();
    let write = BulkParser::new(&[], &defaults).parse_action(line.as_bytes(), 1)?;
    if write.op_type != OpType::Update {
        return Ok(Vec::new());
    }
    let body = Bytes::copy_from_slice(body.as_bytes());
    let body = update::UpdateBody::parse(&body, write.item.doc_type.is_some())?;
    let (update, _) = body.into_unresolved(UpdateParams::default())?;
    let doc = if let Some(Change::Doc(doc)) = update.change { Some(doc) } else { None };
    Ok(update.upsert.into_iter().chain(doc).collect())
}

/// Whether the `rest` of an action line only holds notes of the client's own, such as a count of
/// attempts. Anything that could be a second action, or a misplaced option, is not a note.
fn is_annotated(metadata: &RawValue, rest: &[(Cow<'_, str>, &RawValue)]) -> bool {
    const OPTIONS: &str = "routing version version_type if_seq_no if_primary_term op_type fence \
        ttl expires_at idempotency_key pipeline require_alias";
    let is_option = |name: &str| name.starts_with('_') || OPTIONS.split(' ').any(|it| it == name);
    json::is_object(metadata)
        && rest.iter().all(|(name, value)| json::scalar(value).is_some() && !is_option(name))
}

fn too_many_items() -> ApiError {
    ApiError::content_too_long(format!(
        "the bulk has more than the limit of {MAX_REQUEST_ITEMS} items"
    ))
}

/// Runs all the code that parses a bulk body, without a cluster.
#[cfg(feature = "fuzzing")]
pub fn fuzz_bulk(body: &[u8]) {
    use sha2::Digest;
    let body = Bytes::copy_from_slice(body);
    let defaults = ItemDefaults::default();
    for (write, source) in
        BulkParser::new(&body, &defaults).allowing_checks(true).map_while(Result::ok)
    {
        if super::write::WriteBody::parse(write.op_type, &body.slice_ref(source), false).is_ok()
            && !source.is_empty()
        {
            json::digest(source, &mut sha2::Sha256::new());
            let outputs = [
                json::indent(source, usize::MAX),
                write.item.projection.filter().map(|it| it.apply(source)),
            ];
            for json in outputs.into_iter().flatten() {
                serde_json::from_slice::<serde::de::IgnoredAny>(&json)
                    .expect("the output is valid JSON");
            }
        }
    }
}
