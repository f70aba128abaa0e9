//! Derives the stored names and the fingerprint of a task's `Idempotency-Key`.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use bytes::Bytes;
use pawl_proto::Idempotency;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::DetachedRequest;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::{json, names};

/// Parameters that control only waiting and speed. They are excluded from the fingerprint, so a
/// retry may change them.
const PACING_PARAMS: [&str; 4] =
    ["wait_for_completion", "timeout", "requests_per_second", "refresh"];

#[derive(Clone)]
pub(super) struct IdempotencyKey {
    /// A digest of the key and its scope.
    name: String,
    fingerprint: Bytes,
    /// The name of the task's [marker](super::marker). It excludes the scope, because a restored or
    /// imported index may have a different name.
    pub marker: String,
}

impl IdempotencyKey {
    /// Returns the request's key, if it has one. The handler must already have validated the body
    /// as JSON.
    ///
    /// A key for a single index is scoped to that index's id, so it ends with the index, like the
    /// key of a document write. Any other key is scoped to the text of the index expression,
    /// because the indices that it matches may change between retries. A restore starts a new
    /// scope, because it may have undone the request.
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

    /// The name of the stored value that holds the task id of attempt `number`. A new attempt is
    /// made only if the previous one failed without changing anything.
    pub fn attempt(&self, number: u64) -> Idempotency {
        let key = format!("{}/{number}", self.name);
        Idempotency { key, fingerprint: self.fingerprint.clone(), ..Idempotency::default() }
    }
}

fn digest(parts: &Value) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(parts.to_string()))
}

/// The index expression and the type in a request's path.
#[derive(Clone, Debug)]
pub(crate) struct TaskTarget {
    pub names: String,
    pub doc_type: Option<String>,
}
