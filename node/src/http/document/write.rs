//! One write of one document, from its parameters and body to an operation.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bytes::Bytes;
use pawl_cluster::{Client, Meant, Request};
use pawl_proto::operation::{Action, Condition};
use pawl_proto::{Delete, Idempotency, Token};
use sha2::{Digest, Sha256};

use super::condition::{Given, Purpose};
use super::item::{self, DEFAULT_TYPE, Item, Url};
use super::shape::Shape;
use super::source;
use super::update::{self, Manner};
use crate::http::error::{ApiError, Result};
use crate::http::params::Params;
use crate::http::scripts::Resolver;
use crate::http::{Api, indices, json};

const GENERATED_ID_BYTES: usize = 15;
const FINGERPRINT_BYTES: usize = 16;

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

/// A write whose parameters have been read, and whose body has not.
#[derive(Debug)]
pub(super) struct Write {
    pub item: Item,
    pub verb: Verb,
    has_id: bool,
    routing: Option<String>,
    pub fence: Option<Token>,
    ttl_ms: Option<u64>,
    pub requires_alias: Option<bool>,
    idempotency_key: Option<String>,
}

/// A body that has been checked.
#[derive(Debug)]
pub(super) enum Body {
    None,
    Source(Bytes),
    Update(Box<update::Body>),
}

impl Body {
    pub fn parse(verb: Verb, bytes: &Bytes, is_typed: bool) -> Result<Self> {
        Ok(match verb {
            Verb::Index | Verb::Create => Self::Source(source::check(bytes.clone())?),
            Verb::Update => Self::Update(update::Body::parse(bytes, is_typed)?.into()),
            Verb::Delete => Self::None,
        })
    }
}

impl Write {
    /// An error here is about the request as a whole, also in a bulk. Only an update has a shape.
    pub fn new(
        url: Url<'_>,
        verb: Verb,
        shape: Shape,
        params: &mut Params<'_>,
        idempotency_key: Option<String>,
    ) -> Result<Self> {
        let op_types = [("create", Verb::Create), ("index", Verb::Index)];
        let verb = match verb {
            Verb::Index => params.choice("op_type", &op_types)?.unwrap_or(verb),
            Verb::Create => params.choice("op_type", &op_types[..1])?.unwrap_or(verb),
            Verb::Update | Verb::Delete => verb,
        };
        // An update is atomic on the primary, so there is never a conflict to retry.
        params.number::<u32>("retry_on_conflict")?;
        super::options::refuse_ingest(params)?;
        let (routing, given) = (item::routing(params)?, Given::for_write(params)?);
        let fence = params.token("fence")?;
        let ttl_ms = if verb == Verb::Delete { None } else { params.ttl_ms()? };
        let requires_alias = params.flag("require_alias")?;
        params.finish()?;
        if url.id.is_none() && matches!(verb, Verb::Update | Verb::Delete) {
            return Err(ApiError::invalid("id is missing"));
        }
        let condition = given.condition(match verb {
            _ if url.id.is_none() => Purpose::Create { takes_external: false },
            Verb::Create => Purpose::Create { takes_external: url.doc_type.is_some() },
            Verb::Index => Purpose::Index,
            Verb::Update | Verb::Delete => Purpose::Other,
        })?;
        let shape = if verb == Verb::Update { shape } else { Shape::default() };
        let item = Item::new(url, condition, shape)?;
        Ok(Self {
            item,
            verb,
            has_id: url.id.is_some(),
            routing,
            fence,
            ttl_ms,
            requires_alias,
            idempotency_key,
        })
    }

    /// About how much memory its texts will take, in the request and in the answer.
    pub fn text_bytes(&self) -> usize {
        let texts = self.routing.iter().chain(&self.idempotency_key);
        self.item.text_bytes() + texts.map(String::len).sum::<usize>()
    }

    /// Reads the body. An error here is about this document alone.
    pub async fn request(
        &mut self,
        bytes: Bytes,
        in_url: Manner,
        api: &Api,
        scripts: &mut Resolver<'_>,
    ) -> Result<Request> {
        if !self.has_id {
            self.item.id = generate_id(self.idempotency_key.as_deref(), &api.client);
        }
        self.check_names(&api.client)?;
        let (verb, keyed) = (self.verb, self.idempotency_key.as_ref().map(|_| in_url.describe()));
        let is_typed = self.item.doc_type.is_some();
        let parsed = api.workers.run(bytes.len(), move || {
            Body::parse(verb, &bytes, is_typed)
                .map(|body| (body, keyed.map(|in_url| digest(verb, &bytes, &in_url))))
        });
        let (body, digest) = parsed.await?;
        let action = match body {
            Body::None => Action::Delete(Delete {}),
            Body::Source(source) => Action::Index(source),
            Body::Update(body) => self.update(*body, in_url, scripts).await?,
        };
        let mut request = self.item.request(self.routing.take(), self.fence, action)?;
        request.operation.ttl_ms = self.ttl_ms;
        if self.requires_alias == Some(true) {
            request.meant = Meant::Alias;
        }
        request.operation.idempotency =
            self.idempotency_key.take().zip(digest).map(|(key, digest)| Idempotency {
                key,
                fingerprint: fingerprint(digest, self.item.condition, self.ttl_ms),
                ..Idempotency::default()
            });
        Ok(request)
    }

    fn check_names(&self, client: &Client) -> Result<()> {
        // An alias may have capitals, which an index that is made by this write may not.
        let name = &self.item.index;
        indices::check_name(name)
            .or_else(|it| if client.catalog().is_alias(name) { Ok(()) } else { Err(it) })?;
        if let Some(name) = &self.item.doc_type
            && name != DEFAULT_TYPE
            && (name.is_empty() || name.starts_with('_'))
        {
            let reason = format!("mapping type name [{name}] can't be empty or start with '_'");
            return Err(ApiError::bad("invalid_type_name_exception", reason));
        }
        match self.idempotency_key.as_deref() {
            Some("") => Err(ApiError::illegal("an idempotency key must not be empty")),
            key => item::check_length("idempotency key", key.unwrap_or("")),
        }
    }

    async fn update(
        &mut self,
        body: update::Body,
        in_url: Manner,
        scripts: &mut Resolver<'_>,
    ) -> Result<Action> {
        let item = &mut self.item;
        item.shape = body.shape.clone().or(&item.shape);
        item.condition = match (item.condition, body.given.condition(Purpose::Other)?) {
            (Some(one), Some(other)) if one != other => {
                return Err(ApiError::invalid(
                    "the parameters and the body give different conditions",
                ));
            }
            (in_url, in_body) => in_url.or(in_body),
        };
        let mut update = body.into_update(in_url, item.doc_type.is_some(), scripts).await?;
        if update.upsert.is_some() && matches!(item.condition, Some(Condition::Stamp(_))) {
            return Err(ApiError::invalid(
                "upsert requests don't support `if_seq_no` and `if_primary_term`",
            ));
        }
        update.return_source = item.shape.shows_anything();
        Ok(Action::Update(update))
    }
}

/// Spacing and the order of fields do not count, since a replay may serialize anew.
fn digest(verb: Verb, body: &[u8], in_url: &str) -> Sha256 {
    let mut hasher = Sha256::new_with_prefix(verb.name());
    json::digest(body, &mut hasher);
    hasher.chain_update(in_url)
}

/// Stands for what the client asked for. It is stored, so it must never change for the same request.
/// The fence is no part of it: a repeat may come under a later lease.
fn fingerprint(digest: Sha256, condition: Option<Condition>, ttl_ms: Option<u64>) -> Bytes {
    let mut encoded = Vec::new();
    condition.inspect(|it| it.encode(&mut encoded));
    encoded.extend(ttl_ms.iter().flat_map(|ttl_ms| ttl_ms.to_be_bytes()));
    Bytes::copy_from_slice(&digest.chain_update(encoded).finalize()[..FINGERPRINT_BYTES])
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
