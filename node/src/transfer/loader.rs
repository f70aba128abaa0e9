//! Writes documents in bulks, each at its own version, and the state that goes with them.

use anyhow::{Context, Result, bail};
use pawl_proto::{ImportedRow, ImportedRows, row};
use prost::Message;
use serde_json::{Value, json};

use super::record::{DEFAULT_TYPE, Document, Record, one_line};
use super::report::say;
use crate::backup;
use crate::remote::{PAUSES, Remote, escape, has_passing_fault, is_passing};

/// The size at which a request takes no further item.
pub(super) const BATCH_BYTES: usize = 8 << 20;
const BATCH_ITEMS: usize = 1000;
/// The refusals that are told one by one.
const TOLD: u64 = 20;

/// What is ready to be sent to one index.
#[derive(Debug, Default)]
pub(super) struct Batch {
    /// The one or two lines of each item of a bulk.
    actions: Vec<String>,
    rows: Vec<ImportedRow>,
    bytes: usize,
}

/// Why an item was not written.
struct Failure {
    status: u16,
    message: String,
}

impl Batch {
    pub fn add(&mut self, record: &Record<'_>) -> Result<()> {
        match record {
            Record::Document(document) => self.add_document(document),
            Record::State(state) => {
                self.bytes += state.value.len();
                self.rows.push(state.to_row()?);
            }
        }
        Ok(())
    }

    /// A document without a version gets the first.
    pub fn add_document(&mut self, document: &Document<'_>) {
        let Document { doc_type, id, routing, version, ttl_ms, source, .. } = document;
        let action = json!({ "index": {
            "_type": doc_type.as_ref().filter(|name| *name != DEFAULT_TYPE),
            "_id": id,
            "routing": routing,
            "version": version.unwrap_or(1),
            "version_type": "external_gte",
            "ttl": ttl_ms.map(|ttl_ms| format!("{ttl_ms}ms")),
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

    pub fn documents(&self) -> u64 {
        self.actions.len() as u64
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_full(&self) -> bool {
        self.actions.len() + self.rows.len() >= BATCH_ITEMS || self.bytes >= BATCH_BYTES
    }

    /// Adds to `refused` the items that the cluster rejects, or has at a later version.
    pub fn load(self, target: &Remote, index: &str, refused: &mut u64) -> Result<()> {
        let mut actions = self.actions.into_iter().peekable();
        while actions.peek().is_some() {
            let mut bytes = 0;
            let next = || actions.next_if(|_| bytes < BATCH_BYTES).inspect(|it| bytes += it.len());
            let bulk = std::iter::from_fn(next).collect();
            send_all(bulk, index, refused, |bulk| send_bulk(target, index, bulk))?;
        }
        send_all(self.rows, index, refused, |rows| send_rows(target, index, rows))
    }
}

/// Counts a document that will not arrive, and names the first few.
pub(super) fn count_refusal(index: &str, refused: &mut u64, message: &str) {
    *refused += 1;
    if *refused <= TOLD {
        say(index, message);
    }
}

/// Sends items, and again those that met a passing failure. `send` returns the failure of each.
fn send_all<T>(
    mut items: Vec<T>,
    index: &str,
    refused: &mut u64,
    send: impl Fn(&[T]) -> Result<Vec<Option<Failure>>>,
) -> Result<()> {
    let mut pauses = PAUSES.into_iter();
    while !items.is_empty() {
        let mut failures = send(&items)?.into_iter();
        let mut cause = None;
        items.retain(|_| match failures.next().flatten() {
            Some(Failure { status, message }) if is_passing(status) => {
                cause = Some(message);
                true
            }
            Some(Failure { message, .. }) => {
                count_refusal(index, refused, &message);
                false
            }
            None => false,
        });
        match (cause, pauses.next()) {
            (Some(_), Some(pause)) => std::thread::sleep(pause),
            (Some(cause), None) => bail!("the cluster takes no documents: {cause}"),
            (None, _) => {}
        }
    }
    Ok(())
}

fn send_bulk(target: &Remote, index: &str, actions: &[String]) -> Result<Vec<Option<Failure>>> {
    const FILTER: &str = "filter_path=items.*.status,items.*._id,items.*.error.reason";
    let path = format!("/{}/_bulk?{FILTER}", escape(index));
    let answer = target.ask("POST", &path, &actions.concat())?.json()?;
    let items = answer["items"].as_array().filter(|it| it.len() == actions.len());
    let failure = |item: &Value| {
        let result = item.as_object().and_then(|it| it.values().next()).unwrap_or(&Value::Null);
        let status = result["status"].as_u64().unwrap_or(0) as u16;
        let reason = &result["error"]["reason"];
        // A delete that finds nothing is a 404 without an error.
        let is_done = matches!(status, 200 | 201) || (status == 404 && reason.is_null());
        (!is_done)
            .then(|| Failure { status, message: format!("{} is refused: {reason}", result["_id"]) })
    };
    Ok(items.context("a bulk was not answered")?.iter().map(failure).collect())
}

/// Sends what `_bulk` cannot carry.
pub(super) fn send_import(target: &Remote, index: &str, body: &ImportedRows) -> Result<Value> {
    let path = backup::url(&format!("/{}/_import", escape(index)));
    let answer = target.fetch("POST", &path, body.encode_to_vec().into(), has_passing_fault)?;
    Ok(serde_json::from_slice(&answer.success()?)?)
}

fn send_rows(target: &Remote, index: &str, rows: &[ImportedRow]) -> Result<Vec<Option<Failure>>> {
    let answer =
        send_import(target, index, &ImportedRows { rows: rows.into(), inferred: Vec::new() })?;
    let refusals = answer["refused"].as_array().context("rows were not answered")?;
    let failure = |(position, ImportedRow { row, .. }): (usize, &ImportedRow)| {
        let refusal = refusals.iter().find(|it| it["position"] == position)?;
        let what = match row.kind() {
            row::Kind::Receipt => format!("idempotency key {:?}", row.idempotency_key()),
            row::Kind::Token => "fence mark".into(),
            row::Kind::Document | row::Kind::Expiry => "tombstone".into(),
        };
        let message = format!("the {what} of {:?} is refused: {}", row.id, refusal["reason"]);
        Some(Failure { status: refusal["status"].as_u64().unwrap_or(0) as u16, message })
    };
    Ok(rows.iter().enumerate().map(failure).collect())
}
