//! Builds the operation for one write from its parameters and its body.
//!
//! This takes two steps, because a bulk treats their errors differently. An error in
//! [`DocumentWrite::new`] fails the whole request. An error in [`DocumentWrite::build_request`]
//! concerns only one item.

use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bytes::Bytes;
use pawl_cluster::timing::MAX_DOCUMENT_TTL;
use pawl_cluster::{Client, DocumentRequest, IndexTarget};
use pawl_proto::operation::{Action, Condition, Ttl};
use pawl_proto::{Check, Delete, Empty, FencingToken, Idempotency};
use sha2::{Digest, Sha256};

use super::condition::{ConditionParams, OperationKind};
use super::item::{self, RequestItem};
use super::update::{self, UpdateParams};
use super::{Projection, source};
use crate::http::api::scripts::ScriptResolver;
use crate::http::context::Api;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::json;
use crate::http::wire::names::DEFAULT_TYPE;
use crate::http::wire::params::Params;
use crate::http::wire::resource::UrlParts;

const GENERATED_ID_BYTES: usize = 15;
pub(super) const FINGERPRINT_BYTES: usize = 16;
/// The values of `expires_at`, from the year 1973 to 5138.
const EXPIRY_RANGE_MS: Range<u64> = 100_000_000_000..100_000_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OpType {
    Index,
    Create,
    Update,
    Delete,
    /// Only in a transaction.
    Check,
}

impl OpType {
    pub const ALL: [Self; 5] = [Self::Check, Self::Create, Self::Delete, Self::Index, Self::Update];

    pub fn name(self) -> &'static str {
        match self {
            Self::Index => "index",
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
            Self::Check => "check",
        }
    }
}

/// A write whose parameters have been parsed, but whose body has not.
#[derive(Debug)]
pub(super) struct DocumentWrite {
    pub item: RequestItem,
    pub op_type: OpType,
    has_id: bool,
    routing: Option<String>,
    pub fence: Option<FencingToken>,
    ttl: Option<Ttl>,
    pub requires_alias: Option<bool>,
    idempotency_key: Option<String>,
    /// For an item of a transaction that has an idempotency key: a key that is unique to the item.
    pub transaction_key: Option<String>,
    /// Set by [`Self::build_request`] if the write has either kind of key.
    pub fingerprint: Option<Bytes>,
}

/// A validated body.
#[derive(Debug)]
pub(super) enum WriteBody {
    None,
    Source(Bytes),
    Update(Box<update::UpdateBody>),
}

impl WriteBody {
    pub fn parse(op_type: OpType, bytes: &Bytes, is_typed: bool) -> Result<Self> {
        Ok(match op_type {
            OpType::Index | OpType::Create => Self::Source(source::check(bytes.clone())?),
            OpType::Update => Self::Update(update::UpdateBody::parse(bytes, is_typed)?.into()),
            OpType::Delete | OpType::Check => Self::None,
        })
    }
}

impl DocumentWrite {
    /// Parses the parameters. An error fails the whole request, even in a bulk. `projection` is
    /// ignored except for an update or a check.
    pub fn new(
        url: UrlParts<'_>,
        op_type: OpType,
        projection: Projection,
        params: &mut Params<'_>,
        idempotency_key: Option<String>,
    ) -> Result<Self> {
        if op_type == OpType::Check {
            return Self::new_check(url, projection, params);
        }
        let op_types = [("create", OpType::Create), ("index", OpType::Index)];
        let op_type = match op_type {
            OpType::Index => params.choice("op_type", &op_types)?.unwrap_or(op_type),
            OpType::Create => params.choice("op_type", &op_types[..1])?.unwrap_or(op_type),
            _ => op_type,
        };
        // An update is atomic on the primary, so there is never a conflict to retry.
        params.number::<u32>("retry_on_conflict")?;
        super::options::reject_ingest(params)?;
        let routing = item::parse_routing(params)?;
        let condition_params = ConditionParams::for_write(params)?;
        let fence = params.token("fence")?;
        let ttl = if op_type == OpType::Delete { None } else { parse_ttl(params)? };
        let requires_alias = params.flag("require_alias")?;
        params.finish()?;

        if url.id.is_none() && matches!(op_type, OpType::Update | OpType::Delete) {
            return Err(ApiError::validation_failed("id is missing"));
        }
        let condition = condition_params.into_condition(match op_type {
            _ if url.id.is_none() => OperationKind::Create { allows_external: false },
            OpType::Create => OperationKind::Create { allows_external: url.doc_type.is_some() },
            OpType::Index => OperationKind::Index,
            _ => OperationKind::Other,
        })?;
        let projection = if op_type == OpType::Update { projection } else { Projection::default() };
        let item = RequestItem::new(url, condition, projection)?;
        Ok(Self {
            item,
            op_type,
            has_id: url.id.is_some(),
            routing,
            fence,
            ttl,
            requires_alias,
            idempotency_key,
            transaction_key: None,
            fingerprint: None,
        })
    }

    fn new_check(
        url: UrlParts<'_>,
        projection: Projection,
        params: &mut Params<'_>,
    ) -> Result<Self> {
        let routing = item::parse_routing(params)?;
        let condition = ConditionParams::for_write(params)?.into_condition(OperationKind::Other)?;
        let exists = params.flag("exists")?;
        let fence = params.token("fence")?;
        params.finish()?;
        url.id.ok_or_else(|| ApiError::validation_failed("id is missing"))?;
        if matches!(condition, Some(Condition::External(_) | Condition::ExternalGte(_))) {
            return Err(ApiError::validation_failed(
                "a check compares [version] for equality, and takes no external [version_type]; to \
                 set an external version, write the document in an atomic bulk",
            ));
        }
        Ok(Self {
            item: RequestItem { exists, ..RequestItem::new(url, condition, projection)? },
            op_type: OpType::Check,
            has_id: true,
            routing,
            fence,
            ttl: None,
            requires_alias: None,
            idempotency_key: None,
            transaction_key: None,
            fingerprint: None,
        })
    }

    /// Estimates the memory that the write's strings use, in the request and in the response.
    pub fn string_bytes(&self) -> usize {
        let strings = self.routing.iter().chain(&self.idempotency_key);
        self.item.string_bytes() + strings.map(String::len).sum::<usize>()
    }

    /// Parses the body, and builds the request to the cluster. An error concerns only this
    /// document.
    pub async fn build_request(
        &mut self,
        bytes: Bytes,
        url_params: UpdateParams,
        api: &Api,
        scripts: &mut ScriptResolver<'_>,
    ) -> Result<DocumentRequest> {
        let key = self.idempotency_key.as_deref().or(self.transaction_key.as_deref());
        if !self.has_id {
            self.item.id = generate_id(key, &api.client);
        }
        self.item.evaluate_date_math(api)?;
        self.check_names(&api.client)?;

        let op_type = self.op_type;
        let canonical_params = key.map(|_| url_params.canonical_string());
        let is_typed = self.item.doc_type.is_some();
        let parsed = api.workers.run(bytes.len(), move || {
            WriteBody::parse(op_type, &bytes, is_typed).map(|body| {
                (body, canonical_params.map(|url_params| digest(op_type, &bytes, &url_params)))
            })
        });
        let (body, digest) = parsed.await?;

        let action = match body {
            WriteBody::None if op_type == OpType::Check => {
                Action::Check(Check { exists: self.item.exists })
            }
            WriteBody::None => Action::Delete(Delete {}),
            WriteBody::Source(source) => Action::Index(source),
            WriteBody::Update(body) => self.build_update(*body, url_params, scripts).await?,
        };
        let mut request = self.item.to_request(self.routing.take(), self.fence, action)?;
        request.operation.ttl = self.ttl;
        if self.requires_alias == Some(true) {
            request.target = IndexTarget::Alias;
        }
        self.fingerprint = digest.map(|it| fingerprint(it, self.item.condition, self.ttl));
        let keyed = self.idempotency_key.take().zip(self.fingerprint.clone());
        request.operation.idempotency = keyed.map(|(key, fingerprint)| Idempotency {
            key,
            fingerprint,
            ..Idempotency::default()
        });
        Ok(request)
    }

    fn check_names(&self, client: &Client) -> Result<()> {
        self.item.check_index_name(client)?;
        if let Some(name) = &self.item.doc_type
            && name != DEFAULT_TYPE
            && (name.is_empty() || name.starts_with('_'))
        {
            let reason = format!("mapping type name [{name}] can't be empty or start with '_'");
            return Err(ApiError::bad_request("invalid_type_name_exception", reason));
        }
        self.idempotency_key.as_deref().map_or(Ok(()), super::options::check_idempotency_key)
    }

    async fn build_update(
        &mut self,
        body: update::UpdateBody,
        url_params: UpdateParams,
        scripts: &mut ScriptResolver<'_>,
    ) -> Result<Action> {
        let item = &mut self.item;
        item.projection = body.projection.clone().or(&item.projection);
        item.condition =
            match (item.condition, body.condition_params.into_condition(OperationKind::Other)?) {
                (Some(one), Some(other)) if one != other => {
                    return Err(ApiError::validation_failed(
                        "the parameters and the body give different conditions",
                    ));
                }
                (in_url, in_body) => in_url.or(in_body),
            };
        let mut update = body.into_update(url_params, item.doc_type.is_some(), scripts).await?;
        if update.upsert.is_some() && matches!(item.condition, Some(Condition::Stamp(_))) {
            return Err(ApiError::validation_failed(
                "upsert requests don't support `if_seq_no` and `if_primary_term`",
            ));
        }
        update.return_source = item.projection.includes_anything();
        Ok(Action::Update(update))
    }
}

/// Parses `ttl`, where -1 stands for none, and its alternative `expires_at`.
fn parse_ttl(params: &mut Params<'_>) -> Result<Option<Ttl>> {
    let ttl = if params.peek("ttl").is_some_and(|it| it.trim() == "-1") {
        params.text("ttl")?.map(|_| Ttl::Never(Empty {}))
    } else {
        params.ttl_ms(MAX_DOCUMENT_TTL)?.map(Ttl::AfterMs)
    };

    // A time in seconds would read as January 1970, and delete the document at once.
    let parse = |text: &str| text.parse().ok().filter(|it| EXPIRY_RANGE_MS.contains(it));
    let expires_at = params.parsed("expires_at", "a Unix time in milliseconds", parse)?;
    match (ttl, expires_at) {
        (Some(_), Some(_)) => Err(ApiError::validation_failed("give either [ttl] or [expires_at]")),
        (ttl, expires_at) => Ok(ttl.or(expires_at.map(Ttl::AtMs))),
    }
}

/// Hashes a write for its idempotency fingerprint. Whitespace and field order are ignored, because
/// a client may serialise the body again when it retries.
fn digest(op_type: OpType, body: &[u8], url_params: &str) -> Sha256 {
    let mut hasher = Sha256::new_with_prefix(op_type.name());
    json::digest(body, &mut hasher);
    hasher.chain_update(url_params)
}

/// Identifies a request, so that reusing an idempotency key for a different request is detected.
///
/// Fingerprints are stored, so the same request must always produce the same one. The fence is
/// excluded, because a client may retry under a later lease.
fn fingerprint(digest: Sha256, condition: Option<Condition>, ttl: Option<Ttl>) -> Bytes {
    let mut encoded = Vec::new();
    condition.inspect(|it| it.encode(&mut encoded));
    match ttl {
        Some(Ttl::AfterMs(ttl_ms)) => encoded.extend(ttl_ms.to_be_bytes()),
        Some(other) => other.encode(&mut encoded),
        None => {}
    }
    Bytes::copy_from_slice(&digest.chain_update(encoded).finalize()[..FINGERPRINT_BYTES])
}

/// Generates a document id that starts with the time, so that new documents are close together in
/// the table. With an idempotency key, the id is derived from the key instead, so that a retry
/// addresses the same document.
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
