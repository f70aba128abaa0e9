//! A task's `Idempotency-Key`.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bytes::Bytes;
use pawl_proto::Idempotency;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::DetachedRequest;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::{json, names};

/// Parameters that say how to wait and how fast to work, which a repeat may change.
const PACING_PARAMS: [&str; 4] =
    ["wait_for_completion", "timeout", "requests_per_second", "refresh"];

#[derive(Clone)]
pub(super) struct IdempotencyKey {
    /// A digest of the key and its scope.
    name: String,
    fingerprint: Bytes,
    /// The name of its [marker](super::marker). It has no scope, since a copy may have other names.
    pub marker: String,
}

impl IdempotencyKey {
    /// The request's key, if it has one. The handler must have checked that the body is JSON.
    ///
    /// Like that of a document, the key of a request to one index ends with the index. Any other is
    /// scoped by the text that names the indices, since those may change between repeats. It ends
    /// with a restore, which may undo the request.
    pub fn from_request(
        detached: &DetachedRequest,
        action: &str,
        target: &TaskTarget,
    ) -> Result<Option<Self>> {
        let Some(key) = detached.head.headers.get("idempotency-key") else { return Ok(None) };
        let key = str::from_utf8(key.as_bytes()).ok().filter(|key| !key.is_empty());
        let key = key.ok_or_else(|| {
            ApiError::illegal_argument("the Idempotency-Key header must be UTF-8 and not empty")
        })?;
        names::check_length("idempotency key", key)?;
        let api = &detached.api;
        let catalog = api.client.catalog();
        let index_id = catalog.index_named(&target.names).map(|index| index.id.0);
        let last_restore = catalog.first_term.map(|term| term.0);
        let name = digest(&json!([target.names, index_id, last_restore, key]));
        let marker = digest(&json!(key));

        let mut params: Vec<_> = detached.params.iter().collect();
        params.retain(|(name, _)| !PACING_PARAMS.contains(&name.as_str()));
        params.sort();
        let head = json!([action, target.doc_type, params, api.caller]);
        let mut fingerprint = Sha256::new_with_prefix(head.to_string());
        json::digest(&detached.body, &mut fingerprint);
        Ok(Some(Self { name, fingerprint: fingerprint.finalize().to_vec().into(), marker }))
    }

    /// The name of the stored value that says which task is this attempt. There is a further attempt
    /// only after one that failed and changed nothing.
    pub fn attempt(&self, number: u64) -> Idempotency {
        let key = format!("{}/{number}", self.name);
        Idempotency { key, fingerprint: self.fingerprint.clone(), ..Idempotency::default() }
    }
}

fn digest(parts: &Value) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(parts.to_string()))
}

/// What a request names in its path.
#[derive(Clone, Debug)]
pub(crate) struct TaskTarget {
    pub names: String,
    pub doc_type: Option<String>,
}
