//! Prevents a task with an idempotency key from running again on a restored or imported index.
//!
//! The key itself is in the internal index, which backups and exports omit. So before its first
//! write, the task leaves a marker on each partition that it covers. A marker is an idempotency
//! record that belongs to no document, and whose fingerprint is the id of its index. Backups and
//! exports include it like any other idempotency record, so any snapshot of a shard that contains
//! one of the task's writes also contains the marker.
//!
//! A restored or imported index has a new id. A retry there finds a marker with a different
//! fingerprint, and is rejected.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use hyper::StatusCode;
use pawl_cluster::{Client, Requester};
use pawl_proto::limit_reached::Limit;
use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use pawl_proto::{IdempotencyRecord, PartitionId, Rejection, Row, row};
use prost::Message;

use super::store::StoreError;
use crate::http::context::Api;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::names::DEFAULT_TYPE;

/// No document has this id.
const DOCUMENT_ID: &str = "";
const CONCURRENT_WRITES: usize = 32;

/// Whether a row is a marker.
pub(crate) fn is_marker(row: &Row) -> bool {
    row.kind() == row::Kind::IdempotencyRecord && row.id == DOCUMENT_ID
}

/// Writes the marker `name` to each partition. Fails if a partition already has that marker from a
/// different index.
pub(super) async fn write(
    api: &Api,
    name: &str,
    partitions: &[PartitionId],
    timeout: Duration,
) -> Result<()> {
    let client = api.client.on_behalf_of(Requester::default());
    loop {
        let catalog = client.catalog();
        let current: Vec<_> = partitions.iter().flat_map(|it| catalog.successors(*it)).collect();
        let written = futures::stream::iter(current.iter().copied())
            .map(Ok)
            .try_for_each_concurrent(CONCURRENT_WRITES, |partition| {
                write_to(&client, name, partition, timeout)
            })
            .await;

        // A marker can be written twice, so simply start again after a split.
        if written.is_ok() || !current.iter().any(|it| client.catalog().is_split(*it)) {
            return written;
        }
    }
}

async fn write_to(
    client: &Client,
    name: &str,
    partition: PartitionId,
    timeout: Duration,
) -> Result<()> {
    let idempotency_record = IdempotencyRecord {
        fingerprint: partition.index.to_string().into(),
        ..IdempotencyRecord::default()
    };
    let row = Row {
        kind: row::Kind::IdempotencyRecord.into(),
        doc_type: DEFAULT_TYPE.into(),
        id: DOCUMENT_ID.into(),
        idempotency_key: Some(name.into()),
        value: Some(idempotency_record.encode_to_vec().into()),
    };

    let merged = client.merge_rows(partition, vec![row], timeout, &client.new_reservation()).await;
    let outcome = merged.map_err(StoreError::from)?.pop().and_then(|outcome| outcome.kind);
    let Some(Kind::Rejected(rejection)) = outcome else { return Ok(()) };
    match &rejection {
        Rejection { reason: Some(Reason::IdempotencyKeyReused(_)) } => Err(ApiError::new(
            StatusCode::UNPROCESSABLE_ENTITY,
            "idempotency_key_reused_exception",
            "a request by query used this idempotency key before the index was restored or \
             imported. Its result was not copied, and it is not run again",
        )),
        // Continue without a marker. These limits reject the task's own writes too, except for
        // deletes, which must remain possible in order to free space.
        Rejection { reason: Some(Reason::DiskFull(_) | Reason::WriteBlocked(_)) } => Ok(()),
        Rejection { reason: Some(Reason::LimitReached(it)) }
            if it.limit() == Limit::LockDocuments =>
        {
            Ok(())
        }
        _ => Err(rejection.into()),
    }
}
