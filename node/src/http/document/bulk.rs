//! `_bulk`. The whole body is read before anything is written, so a malformed one writes nothing.

use std::borrow::Cow;

use bytes::Bytes;
use hyper::StatusCode;
use tokio::time::Instant;

use super::item::{Url, Verb, Write};
use super::options;
use super::single::IDEMPOTENCY_KEY;
use crate::http::Api;
use crate::http::error::{ApiError, Result};
use crate::http::json::{self, Fields};
use crate::http::params::{Params, Place};
use crate::http::reply::Reply;
use crate::http::request::Request;
use crate::http::scripts::Resolver;

/// Names that Elasticsearch 2 also takes with an underscore before them.
const OLD_NAMES: [&str; 4] = ["_version", "_version_type", "_routing", "_retry_on_conflict"];
/// Parameters of the URL that stand in for those that an item does not give.
const DEFAULTS: [&str; 2] = ["routing", "_source"];

type Values<'a> = Vec<(Cow<'a, str>, Cow<'a, str>)>;

pub(in crate::http) async fn bulk(
    api: &Api,
    mut request: Request<'_>,
    url: Url<'_>,
) -> Result<Reply> {
    let start = Instant::now();
    let (options, refresh) = options::for_writes(&mut request.params)?;
    let defaults = defaults(&mut request.params)?;
    request.params.finish()?;
    if request.head.headers.contains_key(IDEMPOTENCY_KEY) {
        return Err(ApiError::illegal(
            "a bulk takes no Idempotency-Key header: give each item an idempotency_key",
        ));
    }
    let body = request.required_body()?;
    let mut scripts = Resolver::new(api, options.timeout);
    let (mut writes, mut operations) = (Vec::new(), Vec::new());
    let mut lines = lines(&body);
    while let Some((number, line)) = lines.next() {
        let (verb, mut write) = action(number, line, url, &defaults, api)?;
        let missing =
            || ApiError::illegal(format!("the action on line [{number}] has no source after it"));
        let source = match verb {
            Verb::Delete => Bytes::new(),
            _ => body.slice_ref(lines.next().ok_or_else(missing)?.1),
        };
        let fault = write.request(source, &mut scripts).await.map(|it| operations.push(it)).err();
        writes.push((write, fault));
        // A large bulk must not keep this thread from heartbeats and other clients.
        tokio::task::coop::consume_budget().await;
    }
    let mut responses = api.client.run(operations, options).await.into_iter();
    let results = writes.iter_mut().map(|(write, fault)| match fault.take() {
        Some(fault) => Err(fault),
        None => write.item.done(responses.next().expect("each request has a response")),
    });
    let results: Vec<_> = results.collect();
    Ok(Reply::object(StatusCode::OK, |out| {
        out.field("took", start.elapsed().as_millis())
            .field("errors", results.iter().any(Result::is_err));
        out.objects("items", writes.iter().zip(&results), |out, ((write, _), result)| {
            out.object(write.verb.name(), |out| match result {
                Ok(done) => {
                    write.item.write_done(done, write.verb, refresh, out);
                    out.field("status", done.status().as_u16());
                }
                Err(error) => {
                    write.item.write_address(out);
                    out.field("status", error.status().as_u16()).field("error", error.to_json());
                }
            });
        });
    }))
}

/// The lines that are not blank, with their numbers.
fn lines(body: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let lines =
        body.split(|byte| *byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line));
    (1..).zip(lines).filter(|(_, line)| !line.trim_ascii().is_empty())
}

fn defaults<'a>(params: &mut Params<'a>) -> Result<Values<'a>> {
    let mut defaults = Vec::new();
    for name in DEFAULTS {
        defaults.extend(params.text(name)?.map(|value| (name.into(), value)));
    }
    Ok(defaults)
}

fn action(
    number: usize,
    line: &[u8],
    url: Url<'_>,
    defaults: &Values<'_>,
    api: &Api,
) -> Result<(Verb, Write)> {
    let malformed = |cause: String| {
        ApiError::illegal(format!("Malformed action/metadata line [{number}], {cause}"))
    };
    let fields = json::check_object(line, 0).and_then(json::fields).map_err(malformed)?;
    let [(name, metadata)] = &fields[..] else {
        return Err(malformed(format!("expected one action but found {}", fields.len())));
    };
    let verb = Verb::ALL.into_iter().find(|verb| verb.name() == name).ok_or_else(|| {
        malformed(format!("expected one of [create, delete, index, update] but found [{name}]"))
    })?;
    let mut values = json::fields(metadata.get()).and_then(values).map_err(malformed)?;
    for (name, value) in defaults {
        let applies = name != "_source" || verb == Verb::Update;
        if applies && values.iter().all(|(given, _)| given != name) {
            values.push((Cow::Borrowed(name), Cow::Borrowed(value)));
        }
    }
    let mut params = Params::new(Place::Line(number), values);
    let key = params.text("idempotency_key")?.map(Cow::into_owned);
    let address = Address::read(&mut params)?;
    Ok((verb, Write::new(address.under(url), verb, &mut params, key, &api.client)?))
}

/// The fields of an action line or of an mget's `docs`, as the parameters that a URL would give.
pub(super) fn values(fields: Fields<'_>) -> std::result::Result<Values<'_>, String> {
    let given = fields.into_iter().filter(|(_, value)| !json::is_null(value));
    let values = given.map(|(name, value)| {
        let text = json::scalar(value)
            .ok_or_else(|| format!("expected a simple value for field [{name}]"))?;
        let old_name = OLD_NAMES.iter().find(|old| **old == name);
        Ok((old_name.map_or(name, |old| old[1..].into()), text))
    });
    values.collect()
}

/// Where an item says that its document is.
pub(super) struct Address<'a>([Option<Cow<'a, str>>; 3]);

impl<'a> Address<'a> {
    pub fn read(params: &mut Params<'a>) -> Result<Self> {
        Ok(Self([params.text("_index")?, params.text("_type")?, params.text("_id")?]))
    }

    /// With what it leaves out taken from the URL.
    pub fn under<'b>(&'b self, url: Url<'b>) -> Url<'b> {
        let [index, doc_type, id] = self.0.each_ref().map(Option::as_deref);
        Url { index: index.or(url.index), doc_type: doc_type.or(url.doc_type), id }
    }
}
