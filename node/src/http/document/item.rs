//! One read or write of one document, from its parameters and body to an operation.

use std::borrow::Cow;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bytes::Bytes;
use pawl_cluster::limits::{DOCUMENT_BYTES, ID_BYTES};
use pawl_cluster::{Client, Request};
use pawl_proto::operation::{Action, Condition};
use pawl_proto::{Delete, Get, Idempotency, Operation, TooLarge};
use sha2::{Digest, Sha256};

use super::condition::Given;
use super::update::{self, Extras};
use crate::http::error::{ApiError, Result};
use crate::http::params::Params;
use crate::http::scripts::Resolver;
use crate::http::{indices, json};

/// The type of a document whose URL has none.
const DEFAULT_TYPE: &str = "_doc";
/// In a read, the type that stands for any.
const ANY_TYPE: &str = "_all";
const GENERATED_ID_BYTES: usize = 15;
const FINGERPRINT_BYTES: usize = 16;

/// What a URL, or a line of a bulk, says about where a document is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::http) struct Url<'a> {
    pub index: Option<&'a str>,
    /// Naming a type is what makes a request typed.
    pub doc_type: Option<&'a str>,
    pub id: Option<&'a str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::http) enum Verb {
    Index,
    Create,
    Update,
    Delete,
}

impl Verb {
    pub const ALL: [Self; 4] = [Self::Create, Self::Delete, Self::Index, Self::Update];

    pub fn name(self) -> &'static str {
        match self {
            Self::Index => "index",
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
        }
    }
}

/// What it takes to word the answer about a document.
#[derive(Debug)]
pub(super) struct Item {
    pub index: Arc<str>,
    /// Present in the typed dialect.
    pub doc_type: Option<String>,
    pub id: String,
    pub condition: Option<Condition>,
    pub wants_source: bool,
}

impl Item {
    fn new(url: Url<'_>, id: String, condition: Option<Condition>) -> Result<Self> {
        let index = url.index.ok_or_else(|| ApiError::invalid("index is missing"))?.into();
        let doc_type = url.doc_type.map(str::to_owned);
        Ok(Self { index, doc_type, id, condition, wants_source: false })
    }

    fn request(&self, routing: Option<String>, action: Action) -> Result<Request> {
        if self.id.is_empty() {
            return Err(ApiError::illegal("if _id is specified it must not be empty"));
        }
        let doc_type = self.doc_type.as_deref().unwrap_or(DEFAULT_TYPE);
        check_length("id", &self.id)?;
        check_length("type", doc_type)?;
        check_length("routing", routing.as_deref().unwrap_or(""))?;
        let operation = Operation {
            doc_type: doc_type.to_owned(),
            id: self.id.clone(),
            routing,
            action: Some(action),
            condition: self.condition,
            idempotency: None,
        };
        Ok(Request { index: self.index.clone(), operation })
    }
}

/// Reads the parameters of a get. `wants_source` is the default for `_source`.
pub(super) fn read(
    url: Url<'_>,
    params: &mut Params<'_>,
    wants_source: bool,
) -> Result<(Item, Request)> {
    let (routing, given) = (routing(params)?, Given::for_read(params)?);
    let wants_source = source_flag(params)?.unwrap_or(wants_source);
    params.finish()?;
    let id = url.id.ok_or_else(|| ApiError::invalid("id is missing"))?.to_owned();
    // Of whatever type it is, the version of a read must be the document's.
    let condition = given.condition(false)?.map(|condition| match condition {
        Condition::External(version) | Condition::ExternalGte(version) => {
            Condition::Version(version)
        }
        condition => condition,
    });
    let item = Item { wants_source, ..Item::new(url, id, condition)? };
    let request =
        item.request(routing, Action::Get(Get { any_type: url.doc_type == Some(ANY_TYPE) }))?;
    Ok((item, request))
}

/// A write whose parameters have been read, and whose body has not.
#[derive(Debug)]
pub(super) struct Write {
    pub item: Item,
    pub verb: Verb,
    routing: Option<String>,
    idempotency_key: Option<String>,
}

impl Write {
    /// An error here is about the request as a whole, also in a bulk.
    pub fn new(
        url: Url<'_>,
        verb: Verb,
        params: &mut Params<'_>,
        idempotency_key: Option<String>,
        client: &Client,
    ) -> Result<Self> {
        let op_types = [("index", verb), ("create", Verb::Create)];
        let verb = match verb {
            Verb::Index | Verb::Create => params.choice("op_type", &op_types)?.unwrap_or(verb),
            Verb::Update | Verb::Delete => verb,
        };
        // An update is atomic on the primary, so there is never a conflict to retry.
        params.number::<u32>("retry_on_conflict")?;
        let wants_source = verb == Verb::Update && source_flag(params)?.unwrap_or(false);
        let (routing, given) = (routing(params)?, Given::for_write(params)?);
        params.finish()?;
        let id = match (url.id, verb) {
            (Some(id), _) => id.to_owned(),
            (None, Verb::Index | Verb::Create) => generate_id(idempotency_key.as_deref(), client),
            (None, Verb::Update | Verb::Delete) => return Err(ApiError::invalid("id is missing")),
        };
        let condition = given.condition(verb == Verb::Create || url.id.is_none())?;
        let item = Item { wants_source, ..Item::new(url, id, condition)? };
        Ok(Self { item, verb, routing, idempotency_key })
    }

    /// Reads the body. An error here is about this document alone.
    pub async fn request(&mut self, body: Bytes, scripts: &mut Resolver<'_>) -> Result<Request> {
        indices::check_name(&self.item.index)?;
        if let Some(name) = &self.item.doc_type
            && name != DEFAULT_TYPE
            && (name.is_empty() || name.starts_with('_'))
        {
            let reason = format!("mapping type name [{name}] can't be empty or start with '_'");
            return Err(ApiError::bad("invalid_type_name_exception", reason));
        }
        let action = match self.verb {
            Verb::Index | Verb::Create => Action::Index(check_source(body.clone())?),
            Verb::Delete => Action::Delete(Delete {}),
            Verb::Update => {
                let (mut update, Extras { wants_source, given }) =
                    update::parse(&body, scripts).await?;
                self.item.wants_source = wants_source.unwrap_or(self.item.wants_source);
                self.item.condition = merge(self.item.condition, given.condition(false)?)?;
                if update.upsert.is_some()
                    && matches!(self.item.condition, Some(Condition::Stamp(_)))
                {
                    let reason = "upsert requests don't support `if_seq_no` and `if_primary_term`";
                    return Err(ApiError::invalid(reason));
                }
                update.return_source = self.item.wants_source;
                Action::Update(update)
            }
        };
        let mut request = self.item.request(self.routing.take(), action)?;
        if let Some(key) = self.idempotency_key.take() {
            check_length("idempotency key", &key)?;
            if key.is_empty() {
                return Err(ApiError::illegal("an idempotency key must not be empty"));
            }
            request.operation.idempotency =
                Some(Idempotency { key, fingerprint: self.fingerprint(&body) });
        }
        Ok(request)
    }

    /// A digest of what the client asked for. It is stored, so it must never change for the same
    /// request. Spacing and the order of fields do not count: a replay may serialize anew.
    fn fingerprint(&self, body: &[u8]) -> Bytes {
        let mut body: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
        body.sort_all_objects();
        let mut condition = Vec::new();
        self.item.condition.inspect(|it| it.encode(&mut condition));
        let digest = Sha256::new().chain_update(self.verb.name()).chain_update(body.to_string());
        Bytes::copy_from_slice(&digest.chain_update(condition).finalize()[..FINGERPRINT_BYTES])
    }
}

fn merge(in_url: Option<Condition>, in_body: Option<Condition>) -> Result<Option<Condition>> {
    match (in_url, in_body) {
        (Some(one), Some(other)) if one != other => {
            Err(ApiError::invalid("the parameters and the body give different conditions"))
        }
        _ => Ok(in_url.or(in_body)),
    }
}

fn check_source(source: Bytes) -> Result<Bytes> {
    if source.len() > DOCUMENT_BYTES {
        let sizes = TooLarge { bytes: source.len() as u64, limit_bytes: DOCUMENT_BYTES as u64 };
        return Err(ApiError::too_large("the document", sizes));
    }
    json::check_object(&source, 0).map_err(|cause| {
        let cause = ApiError::bad("json_parse_exception", cause);
        ApiError::bad("mapper_parsing_exception", "failed to parse").caused_by(cause)
    })?;
    Ok(source)
}

fn check_length(what: &str, text: &str) -> Result<()> {
    match text.len() {
        bytes if bytes > ID_BYTES => Err(ApiError::invalid(format!(
            "{what} is too long, must be no longer than {ID_BYTES} bytes but was: {bytes}"
        ))),
        _ => Ok(()),
    }
}

fn routing(params: &mut Params<'_>) -> Result<Option<String>> {
    Ok(params.text("routing")?.filter(|routing| !routing.is_empty()).map(Cow::into_owned))
}

/// Whether the answer should hold the source.
pub(super) fn source_flag(params: &mut Params<'_>) -> Result<Option<bool>> {
    let expected = "true or false; Pawl does not support source filtering";
    params.parsed(
        "_source",
        expected,
        |text| if text.is_empty() { Some(true) } else { text.parse().ok() },
    )
}

/// An id that begins with the time, so that new documents lie together in the table. Under an
/// idempotency key it comes from the key instead, so that a repeat finds the same document.
fn generate_id(idempotency_key: Option<&str>, client: &Client) -> String {
    let bytes = match idempotency_key {
        Some(key) => Sha256::digest(key).to_vec(),
        None => {
            let [time, high, low] =
                [client.wall_ms(), client.random(), client.random()].map(u64::to_be_bytes);
            [&time[2..], &high, &low].concat()
        }
    };
    BASE64_URL_SAFE_NO_PAD.encode(&bytes[..GENERATED_ID_BYTES])
}
