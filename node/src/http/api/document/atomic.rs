//! What the two forms of a transaction share: their options, idempotency key and errors.

use bytes::Bytes;
use hyper::StatusCode;
use pawl_cluster::limits::MAX_TRANSACTION_ITEMS;
use pawl_cluster::{DocumentOptions, DocumentRequest, RequestFailure, ServedBy, TransactionError};
use pawl_proto::Idempotency;
use pawl_proto::outcome::Kind;
use sha2::{Digest, Sha256};

use super::write::{DocumentWrite, FINGERPRINT_BYTES};
use crate::http::wire::error::{ApiError, Result};

/// Rejects `replication=async`, with which a failover could lose part of a transaction.
pub(super) fn check_options(options: &DocumentOptions) -> Result<()> {
    match options.served_by {
        ServedBy::PrimaryAsync => {
            Err(ApiError::validation_failed("a transaction cannot use replication=async"))
        }
        _ => Ok(()),
    }
}

pub(super) fn too_many_items() -> ApiError {
    ApiError::illegal_argument(format!(
        "the transaction has more than the limit of {MAX_TRANSACTION_ITEMS} items"
    ))
}

/// Builds the fingerprint of a transaction, by which the reuse of its idempotency key for a
/// different request is detected. Fingerprints are stored, so the format must never change.
pub(super) struct Fingerprint {
    key: String,
    hasher: Sha256,
}

impl Fingerprint {
    /// `form` distinguishes an atomic bulk from a `_transaction`.
    pub fn new(key: &str, form: &str) -> Self {
        Self { key: key.into(), hasher: Sha256::new_with_prefix(form) }
    }

    /// Returns a key for the item at `position`, from which its id is derived if it has none.
    pub fn item_key(&self, position: usize) -> String {
        format!("{}\n{position}", self.key)
    }

    /// Adds an item, which must have been built with its [key](Self::item_key).
    pub fn add_item(&mut self, write: &DocumentWrite, request: &DocumentRequest) {
        let operation = &request.operation;
        let exists = write.item.exists.map_or("", |it| if it { "true" } else { "false" });
        for text in
            [&*request.index, &operation.doc_type, &operation.id, operation.routing(), exists]
        {
            self.add(text.as_bytes());
        }
        self.add(write.fingerprint.as_deref().unwrap_or_default());
    }

    pub fn add(&mut self, bytes: &[u8]) {
        self.hasher.update((bytes.len() as u64).to_be_bytes());
        self.hasher.update(bytes);
    }

    pub fn finish(self) -> Idempotency {
        let fingerprint = Bytes::copy_from_slice(&self.hasher.finalize()[..FINGERPRINT_BYTES]);
        Idempotency { key: self.key, fingerprint, ..Idempotency::default() }
    }
}

/// Converts the failure of a transaction. If one item is at fault, the error is what that item
/// would get on its own, and `identify` adds which item it was.
pub(super) fn to_api_error(
    TransactionError { item, response }: TransactionError,
    writes: &mut [DocumentWrite],
    identify: impl FnOnce(ApiError, usize) -> ApiError,
) -> ApiError {
    if let Some(position) = item {
        let error = writes[position].item.take_outcome(*response).err();
        return identify(error.unwrap_or(RequestFailure::OutcomeUnknown.into()), position);
    }
    match response.result.map(|(outcome, _)| outcome.kind) {
        Ok(Some(Kind::Rejected(rejection))) => rejection.into(),
        Ok(_) => RequestFailure::OutcomeUnknown.into(),
        Err(RequestFailure::NoPrimary) => ApiError::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "unavailable_shards_exception",
            "a shard of the transaction, or the sequencer, did not reply in time",
        ),
        Err(failure) => failure.into(),
    }
}
