//! `_transaction`: a script over named documents, or a read of them all at one instant.

use bytes::Bytes;
use hyper::StatusCode;
use pawl_cluster::TransactionRequest;
use pawl_cluster::limits::{
    ITEM_OVERHEAD_BYTES, MAX_ACTION_LINE_BYTES, MAX_TRANSACTION_BODY_BYTES, MAX_TRANSACTION_ITEMS,
};
use sha2::{Digest, Sha256};

use super::atomic::{self, Fingerprint};
use super::metadata::{ItemDefaults, ItemMetadata};
use super::update::{EXTRA_DEPTH, UpdateParams};
use super::write::DocumentWrite;
use super::{OpType, options};
use crate::http::api::scripts::{ScriptRef, ScriptResolver, check_compiles};
use crate::http::context::Api;
use crate::http::wire::error::{ApiError, Result, abbreviate};
use crate::http::wire::json;
use crate::http::wire::names::check_length;
use crate::http::wire::params::{ParamLocation, closest_match};
use crate::http::wire::request::Request;
use crate::http::wire::resource::UrlParts;
use crate::http::wire::response::{ApiResponse, JsonWriter};
use crate::http::wire::workers::YieldBudget;

/// A body whose documents have not been parsed yet.
#[derive(Default)]
struct TransactionBody {
    /// The name and JSON object of each document. They are sorted by name, so that a retry which
    /// lists them in another order is the same transaction.
    documents: Vec<(String, Bytes)>,
    script: Option<ScriptRef>,
    /// A digest of the script and its parameters. Computed only for an idempotency key.
    script_digest: Vec<u8>,
}

pub(crate) async fn transaction(
    api: &Api,
    mut request: Request<'_>,
    url: UrlParts<'_>,
) -> Result<ApiResponse> {
    let defaults = ItemDefaults::from_params(url, &mut request.params)?;
    let (options, refresh) = options::for_writes(&mut request.params)?;
    atomic::check_options(&options)?;
    request.params.finish()?;
    let mut fingerprint =
        options::idempotency_key(&request)?.map(|key| Fingerprint::new(key, "transaction"));

    let body = request.body_within(MAX_TRANSACTION_BODY_BYTES, "the transaction")?;
    let reservation = request.reservation;
    // The script's parameters are copied out of the body.
    reservation.grow(body.len())?;
    let needs_digest = fingerprint.is_some();
    let TransactionBody { documents, script, script_digest } =
        api.workers.run(body.len(), move || parse_body(&body, needs_digest)).await?;

    let mut scripts = ScriptResolver::new(api, options.timeout, reservation);
    let mut transaction =
        TransactionRequest { refresh: refresh.is_requested(), ..TransactionRequest::default() };
    let mut writes = Vec::with_capacity(documents.len());
    let mut budget = YieldBudget::default();
    for (position, (name, json)) in documents.into_iter().enumerate() {
        let identify = |error: ApiError| error.with_detail("document", &*name);
        let mut write = parse_document(&name, &json, &defaults).map_err(identify)?;
        write.item.includes_type = request.is_compatible_with_7();
        if script.is_none() {
            write.item.projection = std::mem::take(&mut write.item.projection).or_full_source();
        }
        write.transaction_key = fingerprint.as_ref().map(|it| it.item_key(position));
        let item = write.build_request(Bytes::new(), UpdateParams::default(), api, &mut scripts);
        let item = item.await.map_err(identify)?;

        if let Some(fingerprint) = &mut fingerprint {
            fingerprint.add(name.as_bytes());
            fingerprint.add_item(&write, &item);
        }
        reservation.grow(ITEM_OVERHEAD_BYTES + write.string_bytes())?;
        budget.charge(json.len()).await;
        transaction.returns_sources |= write.item.projection.includes_anything();
        transaction.items.push(item);
        transaction.names.push(name);
        writes.push(write);
    }
    if let Some(script) = script {
        let script = scripts.resolve(script, url.doc_type.is_some()).await?;
        // A script that does not compile must not create an index.
        let catalog = api.client.catalog();
        let exists = |name: &str| catalog.index_named(name).is_some() || catalog.is_alias(name);
        if !transaction.items.iter().all(|item| exists(&item.index)) {
            check_compiles(api, String::from_utf8_lossy(&script.source).into()).await?;
        }
        transaction.script = Some(script);
        transaction.idempotency = fingerprint.map(|mut fingerprint| {
            fingerprint.add(&script_digest);
            fingerprint.finish()
        });
    }

    let response =
        api.client.transact(&transaction, options, reservation).await.map_err(|error| {
            let identify =
                |error: ApiError, at: usize| error.with_detail("document", &*transaction.names[at]);
            atomic::to_api_error(error, &mut writes, identify)
        })?;

    let mut documents = Vec::with_capacity(writes.len());
    for (DocumentWrite { mut item, .. }, response) in writes.into_iter().zip(response.items) {
        let (json, source_bytes) = if transaction.script.is_some() {
            let result = item.complete_write(response, api).await?;
            (JsonWriter::bytes(|out| item.render_script_write(&result, out)), result.source_bytes())
        } else {
            let result = item.complete_get(response, api).await?;
            let source_bytes = result.as_ref().map_or(0, |it| it.source_bytes());
            (JsonWriter::bytes(|out| item.render_get(result.as_ref(), out)), source_bytes)
        };
        budget.charge(item.projection.cost(source_bytes)).await;
        documents.push(json);
    }
    Ok(ApiResponse::object(StatusCode::OK, |out| {
        out.raw("result", response.script_result.as_deref().unwrap_or(b"null"));
        out.object("documents", |out| {
            transaction
                .names
                .iter()
                .zip(&documents)
                .for_each(|(name, json)| out.raw_named(name, json));
        });
    }))
}

fn parse_body(body: &Bytes, needs_digest: bool) -> Result<TransactionBody> {
    let fields = json::check_object(body, EXTRA_DEPTH)
        .and_then(json::fields)
        .map_err(ApiError::malformed_body)?;
    let mut parsed = TransactionBody::default();
    for (field, value) in fields.into_iter().filter(|(_, value)| !json::is_null(value)) {
        match &*field {
            "documents" if json::is_object(value) => {
                let documents = json::fields_within(value.get(), MAX_TRANSACTION_ITEMS)
                    .map_err(|_| atomic::too_many_items())?;
                let documents = documents.into_iter();
                parsed.documents.extend(
                    documents.map(|(name, it)| (name.into(), body.slice_ref(it.get().as_bytes()))),
                );
            }
            "documents" => {
                return Err(ApiError::malformed_body(
                    "[documents] must be an object that gives each document a name",
                ));
            }
            "script" => {
                if needs_digest {
                    let mut hasher = Sha256::new();
                    json::digest(value.get().as_bytes(), &mut hasher);
                    parsed.script_digest = hasher.finalize().to_vec();
                }
                parsed.script = Some(ScriptRef::from_fields(vec![(field, value)])?);
            }
            unknown => {
                let hint = match closest_match(unknown, &["documents", "script"]) {
                    Some(known) => format!("did you mean [{known}]?"),
                    None => "expected [documents] and [script]".into(),
                };
                return Err(ApiError::malformed_body(format!(
                    "[transaction] unknown field [{}]; {hint}",
                    abbreviate(unknown)
                )));
            }
        }
    }
    if parsed.documents.is_empty() {
        return Err(ApiError::validation_failed("a transaction needs at least one of [documents]"));
    }
    parsed.documents.sort_by(|one, other| one.0.cmp(&other.0));
    Ok(parsed)
}

/// Parses a named document, which is a check.
fn parse_document(name: &str, json: &[u8], defaults: &ItemDefaults<'_>) -> Result<DocumentWrite> {
    check_length("name of a document", name)?;
    if name.is_empty() || name == "op" || name.starts_with('_') {
        return Err(ApiError::illegal_argument(format!(
            "a document cannot be named [{name}]: its name must not be empty, be [op], or start \
             with '_'"
        )));
    }
    ApiError::check_size("the description of a document", json.len(), MAX_ACTION_LINE_BYTES)?;
    let text = str::from_utf8(json).map_err(ApiError::malformed_body)?;
    let fields = json::fields(text).map_err(|_| {
        ApiError::malformed_body(format!("document [{name}] must be an object with an [_id]"))
    })?;
    let ItemMetadata { address, projection, mut params } =
        ItemMetadata::parse(fields, ParamLocation::Named(name), defaults)?;
    DocumentWrite::new(address.url(), OpType::Check, projection, &mut params, None)
}
