//! Writes batches to the target cluster: documents through `_bulk`, each with its source's version,
//! and state rows through `_import`.

use anyhow::{Context, Result, bail};
use pawl_proto::{ImportedRow, ImportedRows, row};
use prost::Message;
use serde_json::{Value, json};

use super::record::{DEFAULT_TYPE, JsonDocument, NEVER_EXPIRES, TransferRecord, one_line};
use super::report::print_status;
use crate::commands::backup;
use crate::remote::{
    RETRY_DELAYS, RemoteCluster, escape_segment, is_transient_failure, is_transient_status,
};

/// The size at which a batch is full. Its last item may take it past this size.
pub(super) const MAX_BATCH_BYTES: usize = 8 << 20;
const MAX_BATCH_ITEMS: usize = 1000;
/// How many rejections are printed for each index. Further ones are only counted.
const MAX_PRINTED_REJECTIONS: u64 = 20;

/// Writes for one index that have not been sent yet.
#[derive(Debug, Default)]
pub(super) struct ImportBatch {
    /// The NDJSON of each bulk item: its action line, and its body if it has one.
    actions: Vec<String>,
    rows: Vec<ImportedRow>,
    bytes: usize,
}

/// Why an item was not written.
struct ItemFailure {
    status: u16,
    message: String,
}

impl ImportBatch {
    pub fn add(&mut self, record: &TransferRecord<'_>) -> Result<()> {
        match record {
            TransferRecord::Document(document) => self.add_document(document),
            TransferRecord::State(state) => {
                self.bytes += state.value.len();
                self.rows.push(state.to_row()?);
            }
        }
        Ok(())
    }

    /// Adds a write that preserves the document's version, or uses version 1 if it has none.
    /// `external_gte` accepts an equal version, so the write can be repeated.
    pub fn add_document(&mut self, document: &JsonDocument<'_>) {
        let JsonDocument { doc_type, id, routing, version, ttl_ms, expires_at, source, .. } =
            document;
        let never = expires_at.filter(|it| *it == NEVER_EXPIRES);
        let action = json!({ "index": {
            "_type": doc_type.as_ref().filter(|name| *name != DEFAULT_TYPE),
            "_id": id,
            "routing": routing,
            "version": version.unwrap_or(1),
            "version_type": "external_gte",
            "ttl": ttl_ms.map(|ttl_ms| format!("{ttl_ms}ms")).or(never.map(|it| it.to_string())),
            "expires_at": expires_at.filter(|_| never.is_none()),
        }});
        self.add_action(&action, Some(source.get()));
    }

    pub fn add_action(&mut self, action: &Value, body: Option<&str>) {
        let lines = match body {
            Some(body) => format!("{action}\n{}\n", one_line(body)),
            None => format!("{action}\n"),
        };
        self.bytes += lines.len();
        self.actions.push(lines);
    }

    pub fn document_count(&self) -> u64 {
        self.actions.len() as u64
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_full(&self) -> bool {
        self.actions.len() + self.rows.len() >= MAX_BATCH_ITEMS || self.bytes >= MAX_BATCH_BYTES
    }

    /// Sends the batch. Increments `rejected` for each item that the cluster rejects, including
    /// documents that it already has at a higher version.
    pub fn send(self, target: &RemoteCluster, index: &str, rejected: &mut u64) -> Result<()> {
        // A batch that holds a whole scroll page can be too large for one request.
        let mut actions = self.actions.into_iter().peekable();
        while actions.peek().is_some() {
            let mut bytes = 0;
            let next =
                || actions.next_if(|_| bytes < MAX_BATCH_BYTES).inspect(|it| bytes += it.len());
            let bulk = std::iter::from_fn(next).collect();
            send_with_retry(bulk, index, rejected, |bulk| send_bulk(target, index, bulk))?;
        }
        send_with_retry(self.rows, index, rejected, |rows| send_rows(target, index, rows))
    }
}

/// Counts a document that cannot be imported, and prints the message for the first few.
pub(super) fn count_rejection(index: &str, rejected: &mut u64, message: &str) {
    *rejected += 1;
    if *rejected <= MAX_PRINTED_REJECTIONS {
        print_status(index, message);
    }
}

/// Sends `items`, and retries those that fail transiently. `send` returns one entry for each item:
/// its failure, if any.
fn send_with_retry<T>(
    mut items: Vec<T>,
    index: &str,
    rejected: &mut u64,
    send: impl Fn(&[T]) -> Result<Vec<Option<ItemFailure>>>,
) -> Result<()> {
    let mut delays = RETRY_DELAYS.into_iter();
    while !items.is_empty() {
        let mut failures = send(&items)?.into_iter();
        let mut cause = None;
        items.retain(|_| match failures.next().flatten() {
            Some(ItemFailure { status, message }) if is_transient_status(status) => {
                cause = Some(message);
                true
            }
            Some(ItemFailure { message, .. }) => {
                count_rejection(index, rejected, &message);
                false
            }
            None => false,
        });
        match (cause, delays.next()) {
            (Some(_), Some(delay)) => std::thread::sleep(delay),
            (Some(cause), None) => bail!("the cluster is not accepting documents: {cause}"),
            (None, _) => {}
        }
    }
    Ok(())
}

fn send_bulk(
    target: &RemoteCluster,
    index: &str,
    actions: &[String],
) -> Result<Vec<Option<ItemFailure>>> {
    const FILTER: &str = "filter_path=items.*.status,items.*._id,items.*.error.reason";
    let path = format!("/{}/_bulk?{FILTER}", escape_segment(index));
    let response = target.request("POST", &path, &actions.concat())?.json()?;
    let items = response["items"].as_array().filter(|it| it.len() == actions.len());
    let failure = |item: &Value| {
        let result = item.as_object().and_then(|it| it.values().next()).unwrap_or(&Value::Null);
        let status = result["status"].as_u64().unwrap_or(0) as u16;
        let reason = &result["error"]["reason"];
        // Deleting a missing document returns 404 without an error.
        let succeeded = matches!(status, 200 | 201) || (status == 404 && reason.is_null());
        (!succeeded).then(|| ItemFailure {
            status,
            message: format!("{} was rejected: {reason}", result["_id"]),
        })
    };
    Ok(items
        .context("the bulk response does not have one result for each item")?
        .iter()
        .map(failure)
        .collect())
}

/// Sends what `_bulk` cannot express: state rows and inferred fields.
pub(super) fn send_import(
    target: &RemoteCluster,
    index: &str,
    body: &ImportedRows,
) -> Result<Value> {
    let path = backup::versioned_path(&format!("/{}/_import", escape_segment(index)));
    let response =
        target.request_bytes("POST", &path, body.encode_to_vec().into(), is_transient_failure)?;
    Ok(serde_json::from_slice(&response.success_body()?)?)
}

fn send_rows(
    target: &RemoteCluster,
    index: &str,
    rows: &[ImportedRow],
) -> Result<Vec<Option<ItemFailure>>> {
    let response =
        send_import(target, index, &ImportedRows { rows: rows.into(), inferred: Vec::new() })?;
    let rejections = response["refused"].as_array().context("the _import response is malformed")?;
    let failure = |(position, ImportedRow { row, .. }): (usize, &ImportedRow)| {
        let rejection = rejections.iter().find(|it| it["position"] == position)?;
        let description = match row.kind() {
            row::Kind::IdempotencyRecord => format!("idempotency key {:?}", row.idempotency_key()),
            row::Kind::Fence => "highest fencing token".into(),
            row::Kind::Document | row::Kind::Expiry => "tombstone".into(),
        };
        let message =
            format!("the {description} of {:?} was rejected: {}", row.id, rejection["reason"]);
        Some(ItemFailure { status: rejection["status"].as_u64().unwrap_or(0) as u16, message })
    };
    Ok(rows.iter().enumerate().map(failure).collect())
}
