//! Stores task records and idempotency keys in the internal `_tasks` index.
//!
//! Records are lock documents in a fixed number of slots. This bounds their number, lets one
//! multi-get list them all, and has the Raft leader expire them through their `ttl`.
//!
//! Idempotency keys must not be evicted to make room, so they are stored separately, as write-once
//! values on the index's shard. Each value is the remembered outcome of an update to one shared
//! document, under the value's name as its idempotency key. A second update under that name returns
//! the first outcome, and the value lasts exactly as long as any other idempotency key.

use std::time::Duration;

use bytes::Bytes;
use hyper::StatusCode;
use pawl_cluster::{
    ActiveCopies, Catalog, Client, DocumentOptions, DocumentRequest, IndexTarget, RequestFailure,
    Requester, ServedBy,
};
use pawl_proto::operation::{Action, Condition, Ttl};
use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use pawl_proto::{
    Delete, Empty, Get, Idempotency, Index, IndexId, Operation, Rejection, Script, Stamp, Update,
    update,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::limits::{DELIVERED_RESULT_TTL, RECORD_SLOTS, RESULT_TTL};
use super::record::{TaskId, TaskRecord};
use crate::http::context::Api;
use crate::http::wire::error::ApiError;
use crate::http::wire::names::DEFAULT_TYPE;

const INDEX_NAME: &str = "_tasks";
const VALUES_ID: &str = "values";

#[derive(Debug)]
pub(super) enum StoreError {
    /// The write may yet be applied.
    Unknown,
    Rejected(ApiError),
}

type Result<T> = std::result::Result<T, StoreError>;

/// A record, and the stamp that it had when it was read.
#[derive(Clone, Debug)]
pub(super) struct StoredRecord {
    pub record: TaskRecord,
    pub stamp: Stamp,
}

pub(super) struct TaskStore {
    client: Client,
    timeout: Duration,
}

impl TaskStore {
    pub fn new(api: &Api, timeout: Duration) -> Self {
        Self { client: api.client.on_behalf_of(Requester::default()), timeout }
    }

    /// Creates the index, unless it exists.
    pub async fn create(&self) -> Result<()> {
        if self.exists().await? {
            return Ok(());
        }

        let index = Index {
            id: IndexId::INTERNAL,
            name: INDEX_NAME.into(),
            mapping: r#"{"dynamic":false}"#.into(),
            ..Index::default()
        };
        let created = self.client.create_internal_index(index, self.timeout);
        created.await?.map_or(Ok(()), |rejection| Err(unexpected(Some(Kind::Rejected(rejection)))))
    }

    pub async fn get(&self, id: TaskId) -> Result<Option<StoredRecord>> {
        Ok(self.read([id.slot()]).await?.pop().filter(|entry| entry.record.id == id))
    }

    pub async fn all(&self) -> Result<Vec<StoredRecord>> {
        self.read(0..RECORD_SLOTS).await
    }

    /// Stores a record if its slot has the `expected` stamp or, with `None`, if the slot is empty.
    /// Returns the new stamp, or `None` on a conflict.
    pub async fn put(&self, record: &TaskRecord, expected: Option<Stamp>) -> Result<Option<Stamp>> {
        let source = json!(record).to_string().into();
        let operation = slot_operation(record.id.slot(), Action::Index(source));
        let ttl = if record.is_answered { DELIVERED_RESULT_TTL } else { RESULT_TTL };
        self.write(
            Operation { ttl: Some(Ttl::AfterMs(ttl.as_millis() as u64)), ..operation },
            expected,
        )
        .await
    }

    /// Deletes a record if it has the `expected` stamp. Returns `None` on a conflict.
    pub async fn delete(&self, id: TaskId, expected: Stamp) -> Result<Option<Stamp>> {
        self.write(slot_operation(id.slot(), Action::Delete(Delete {})), Some(expected)).await
    }

    /// Sets a value unless it is already set, and returns the value that is now stored. Fails if
    /// the existing value has a different fingerprint.
    pub async fn set_once<T: Serialize + DeserializeOwned>(
        &self,
        name: Idempotency,
        value: &T,
    ) -> Result<T> {
        // Encode the value as a string, so that the update replaces the previous value instead of
        // merging with it.
        let source = Bytes::from(json!({ "value": json!(value).to_string() }).to_string());
        let update = Update {
            change: Some(update::Change::Doc(source.clone())),
            upsert: Some(source),
            ..Update::default()
        };
        self.update_values(name, update).await?.ok_or(StoreError::Unknown)
    }

    /// Reads a write-once value. If the value exists, the update returns its remembered outcome.
    /// Otherwise the update's script fails, and a failed update is not remembered.
    pub async fn get_value<T: DeserializeOwned>(&self, name: Idempotency) -> Result<Option<T>> {
        if !self.exists().await? {
            return Ok(None);
        }
        let script = Script { source: "assert false".into(), ..Script::default() };
        let change = Some(update::Change::Script(script));
        self.update_values(name, Update { change, ..Update::default() }).await
    }

    /// Keeps the final record of a task with an idempotency key for as long as the key.
    pub async fn archive(&self, record: &TaskRecord) -> Result<()> {
        self.set_once(archive_key(record.id), record).await.map(drop)
    }

    pub async fn archived(&self, id: TaskId) -> Result<Option<TaskRecord>> {
        self.get_value(archive_key(id)).await
    }

    async fn exists(&self) -> Result<bool> {
        let has_index = |catalog: &Catalog| catalog.index(IndexId::INTERNAL).is_some();
        Ok(has_index(&self.client.catalog())
            || has_index(&self.client.status(self.timeout).await?.catalog))
    }

    async fn read(&self, slots: impl IntoIterator<Item = u64>) -> Result<Vec<StoredRecord>> {
        let get = |slot| slot_operation(slot, Action::Get(Get::default()));
        let operations: Vec<Operation> = slots.into_iter().map(get).collect();
        if !self.exists().await? {
            return Ok(Vec::new());
        }
        let mut entries = Vec::new();
        for kind in self.run(operations).await? {
            match kind {
                Some(Kind::Found(found)) => {
                    let record = serde_json::from_slice(found.document.source())?;
                    entries.push(StoredRecord { record, stamp: found.document.stamp });
                }
                Some(Kind::Missing(_)) => {}
                other => return Err(unexpected(other)),
            }
        }
        Ok(entries)
    }

    async fn write(&self, operation: Operation, expected: Option<Stamp>) -> Result<Option<Stamp>> {
        let condition = Some(expected.map_or(Condition::Absent(Empty {}), Condition::Stamp));
        match self.run(vec![Operation { condition, ..operation }]).await?.pop().flatten() {
            Some(Kind::Written(written)) => Ok(written.stamp),
            Some(Kind::Rejected(Rejection { reason: Some(Reason::Conflict(_)) })) => Ok(None),
            other => Err(unexpected(other)),
        }
    }

    async fn update_values<T: DeserializeOwned>(
        &self,
        name: Idempotency,
        update: Update,
    ) -> Result<Option<T>> {
        let operation = Operation {
            doc_type: DEFAULT_TYPE.into(),
            id: VALUES_ID.into(),
            action: Some(Action::Update(Update { return_source: true, ..update })),
            idempotency: Some(name),
            ..Operation::default()
        };
        match self.run(vec![operation]).await?.pop().flatten() {
            Some(Kind::Written(written)) => {
                let source: Value = serde_json::from_slice(written.source())?;
                Ok(serde_json::from_str(source["value"].as_str().unwrap_or_default())?)
            }
            Some(Kind::Rejected(Rejection {
                reason: Some(Reason::DocumentMissing(_) | Reason::ScriptFailed(_)),
            })) => Ok(None),
            Some(Kind::Rejected(Rejection { reason: Some(Reason::IdempotencyKeyReused(_)) })) => {
                Err(StoreError::Rejected(ApiError::new(
                    StatusCode::UNPROCESSABLE_ENTITY,
                    "idempotency_key_reused_exception",
                    "this idempotency key was used for another request, or by another caller",
                )))
            }
            other => Err(unexpected(other)),
        }
    }

    async fn run(&self, operations: Vec<Operation>) -> Result<Vec<Option<Kind>>> {
        let target = IndexTarget::Index(IndexId::INTERNAL);
        let request = |operation| DocumentRequest { index: INDEX_NAME.into(), target, operation };
        let options = DocumentOptions {
            timeout: self.timeout,
            served_by: ServedBy::Primary,
            active_copies: ActiveCopies::Count(1),
        };
        let requests = operations.into_iter().map(request).collect();
        let responses =
            self.client.execute(requests, options, &self.client.new_reservation()).await;
        responses.into_iter().map(|response| Ok(response.result?.0.kind)).collect()
    }
}

/// Whether the task's node has restarted since the task began, in which case the task is certainly
/// not running.
pub(super) fn has_restarted(catalog: &Catalog, record: &TaskRecord) -> bool {
    catalog.members.get(&record.id.node()).is_some_and(|it| it.info.incarnation.0 > record.boot)
}

fn slot_operation(slot: u64, action: Action) -> Operation {
    Operation {
        doc_type: Catalog::INTERNAL_LOCK_TYPE.into(),
        id: slot.to_string(),
        action: Some(action),
        ..Operation::default()
    }
}

fn archive_key(id: TaskId) -> Idempotency {
    Idempotency { key: id.to_string(), ..Idempotency::default() }
}

fn unexpected(kind: Option<Kind>) -> StoreError {
    match kind {
        Some(Kind::Rejected(rejection)) => StoreError::Rejected(rejection.into()),
        _ => StoreError::Unknown,
    }
}

impl From<RequestFailure> for StoreError {
    fn from(failure: RequestFailure) -> Self {
        if failure == RequestFailure::OutcomeUnknown {
            Self::Unknown
        } else {
            Self::Rejected(failure.into())
        }
    }
}

impl From<serde_json::Error> for StoreError {
    fn from(error: serde_json::Error) -> Self {
        let reason = format!("cannot read a task's record: {error}");
        let status = StatusCode::INTERNAL_SERVER_ERROR;
        Self::Rejected(ApiError::new(status, "illegal_state_exception", reason))
    }
}

/// An unknown outcome here concerns only the task's record, and not the client's documents. So it
/// becomes a 503 instead of a 500.
impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Rejected(error) => error,
            StoreError::Unknown => Self::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "unavailable_shards_exception",
                "the task's record could not be updated in time",
            ),
        }
    }
}
