//! The stored record of a task: its id, its progress and its outcome.
//!
//! Records are stored as JSON, so the field names are part of the disk format.

use std::fmt;

use hyper::StatusCode;
use pawl_proto::{IndexId, NodeId};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::limits::{MAX_IN_FLIGHT_BYTES, MAX_STORED_ERROR_BYTES, RECORD_SLOTS};
use crate::http::auth::Caller;
use crate::http::wire::error::{ApiError, Result, abbreviate};
use crate::http::wire::response::ApiResponse;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct TaskId {
    node: u64,
    pub number: u64,
}

impl TaskId {
    /// The id of a task that belongs to an index rather than to a node.
    pub fn of_index(index: IndexId, number: u64) -> Self {
        Self { node: index.0, number }
    }

    /// Creates a random id whose number encodes `slot`. The number is below 2^53, so that
    /// JavaScript can represent it exactly.
    pub fn new(node: NodeId, slot: u64, random: u64) -> Self {
        Self { node: node.0, number: random % ((1 << 53) / RECORD_SLOTS) * RECORD_SLOTS + slot }
    }

    /// Parses `node:number`. Returns `None` for a well-formed id that no Pawl node could have
    /// created.
    pub fn parse(text: &str) -> Result<Option<Self>> {
        let parts = text.split_once(':').and_then(|(node, it)| Some((node, it.parse().ok()?)));
        let (node, number) = parts.ok_or_else(|| {
            ApiError::illegal_argument(format!("malformed task id {}", abbreviate(text)))
        })?;
        Ok(u64::from_str_radix(node, 16).ok().map(|node| Self { node, number }))
    }

    pub fn node(self) -> NodeId {
        NodeId(self.node)
    }

    pub fn slot(self) -> u64 {
        self.number % RECORD_SLOTS
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.node(), self.number)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct TaskRecord {
    pub id: TaskId,
    /// The incarnation of the node that started the task.
    pub boot: u64,
    pub action: String,
    pub description: String,
    pub owner: Caller,
    pub opaque_id: Option<String>,
    /// The start time, as Unix time on the task's node.
    pub started_ms: u64,
    /// The task's age when its node last saved this record.
    pub running_ms: u64,
    /// The task's counts, excluding the writes in flight.
    pub status: Value,
    pub in_flight: InFlightWrites,
    /// Whether any write may have been sent.
    pub has_sent_writes: bool,
    pub is_cancelled: bool,
    /// The throttle, in documents per second. Any node may change it.
    #[serde(default)]
    pub rate: Option<f64>,
    /// Whether the outcome was delivered to a waiting client. Such a record expires sooner, and is
    /// evicted first.
    pub is_answered: bool,
    /// Set when the task has ended, and never changed.
    pub outcome: Option<TaskOutcome>,
}

impl TaskRecord {
    /// Sets the throttle, and shows it in the task's status.
    pub fn set_rate(&mut self, rate: Option<f64>) {
        self.rate = rate;
        show_rate(&mut self.status, rate);
    }

    /// Records the failure of a task whose node has stopped updating its record.
    pub fn mark_interrupted(&mut self) {
        let error = interrupted_error(
            "the task's node stopped or was cut off. The counts are of the writes that are known to \
             be applied. Those in [unknown_writes] may or may not be, and no others are",
        );
        let mut response = self.status.clone();
        if let Some(fields) = response.as_object_mut() {
            let failure = json!({ "status": error.status().as_u16(), "cause": error.to_json() });
            fields.insert("took".into(), self.running_ms.into());
            fields.insert("timed_out".into(), false.into());
            fields.insert("failures".into(), json!([failure]));
        }
        let mut error_json = error.to_json_with_root();
        error_json["unknown_writes"] = json!(std::mem::take(&mut self.in_flight).groups);
        self.outcome = Some(TaskOutcome {
            status: error.status().as_u16(),
            response: Some(response),
            error: Some(error_json),
            changed_nothing: !self.has_sent_writes,
        });
    }
}

/// Fills in the rate of a status or a response.
pub(super) fn show_rate(counts: &mut Value, rate: Option<f64>) {
    if let Some(field) = counts.get_mut("requests_per_second") {
        *field = rate.unwrap_or(-1.0).into();
    }
}

pub(super) fn interrupted_error(reason: impl fmt::Display) -> ApiError {
    ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "task_interrupted_exception", reason)
}

/// The documents of one batch of writes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct InFlightWrites {
    groups: Vec<IdGroup>,
    #[serde(skip)]
    bytes: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct IdGroup {
    index: String,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    doc_type: Option<String>,
    ids: Vec<String>,
}

impl InFlightWrites {
    /// Adds a document, unless the record would become too large. The first always fits.
    pub fn try_add(&mut self, index: &str, doc_type: Option<&str>, id: &str) -> bool {
        let is_same_group =
            |group: &IdGroup| group.index == index && group.doc_type.as_deref() == doc_type;
        let position = self.groups.iter().position(is_same_group);
        let new_group = || IdGroup {
            index: index.into(),
            doc_type: doc_type.map(String::from),
            ids: vec![id.into()],
        };
        let bytes = 1 + position.map_or_else(|| json_bytes(&new_group()), |_| json_bytes(&id));
        if self.bytes + bytes > MAX_IN_FLIGHT_BYTES && !self.groups.is_empty() {
            return false;
        }
        self.bytes += bytes;
        match position {
            Some(position) => self.groups[position].ids.push(id.into()),
            None => self.groups.push(new_group()),
        }
        true
    }
}

/// How a task ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TaskOutcome {
    /// The HTTP status for a client that waits.
    pub status: u16,
    /// The response object. Its `failures` field lists the failures of individual documents.
    pub response: Option<Value>,
    pub error: Option<Value>,
    /// Whether it is certain that no document was changed.
    pub changed_nothing: bool,
}

impl TaskOutcome {
    /// A failure before any document was changed.
    pub fn rejected(error: &ApiError) -> Self {
        Self {
            status: error.status().as_u16(),
            response: None,
            error: Some(error.to_json_with_root()),
            changed_nothing: true,
        }
    }

    pub(super) fn is_success(&self) -> bool {
        self.status == StatusCode::OK
    }

    /// Whether a retry with the same idempotency key runs the task again, as it would after any
    /// rejected write.
    pub(super) fn allows_rerun(&self) -> bool {
        self.changed_nothing && !self.is_success()
    }

    pub(super) fn to_response(&self) -> ApiResponse {
        let mut body =
            self.response.as_ref().and_then(Value::as_object).cloned().unwrap_or_default();
        if let Some(error) = &self.error {
            body.insert("error".into(), error.clone());
            body.insert("status".into(), self.status.into());
        }
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        ApiResponse::json(status, &body.into())
    }

    /// Shortens the outcome to fit a record. `failures_omitted` counts the dropped failures.
    pub(super) fn truncated(mut self) -> Self {
        if let Some(error) =
            self.error.as_mut().filter(|it| json_bytes(it) > MAX_STORED_ERROR_BYTES)
        {
            let reason = abbreviate(error["reason"].as_str().unwrap_or_default());
            *error = json!({ "type": error["type"], "reason": reason });
        }
        if let Some(response) = &mut self.response
            && let Some(failures) = response.get_mut("failures").and_then(Value::as_array_mut)
        {
            let all = failures.len();
            let mut bytes = 0;
            failures.retain(|failure| {
                bytes += json_bytes(failure);
                bytes <= MAX_STORED_ERROR_BYTES
            });
            let omitted = all - failures.len();
            if omitted > 0 {
                response["failures_omitted"] = omitted.into();
            }
        }
        self
    }
}

fn json_bytes(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_round_trips_through_text_and_keeps_its_slot() {
        let id = TaskId::new(NodeId(0xab), RECORD_SLOTS - 1, u64::MAX);
        assert_eq!((id.slot(), id.number < 1 << 53), (RECORD_SLOTS - 1, true));
        assert_eq!(TaskId::parse(&id.to_string()).unwrap(), Some(id));
        assert_eq!(TaskId::parse("oTUltX4IQMOUUVeiohTt8A:7").unwrap(), None);
        assert!(["7", "ab:", "ab:-1"].iter().all(|text| TaskId::parse(text).is_err()));
    }

    #[test]
    fn a_batch_ends_before_its_escaped_ids_exceed_the_limit() {
        let mut in_flight = InFlightWrites::default();
        let id = "\u{1}".repeat(512);
        let added = (0..1000).take_while(|n| in_flight.try_add(&format!("i{n}"), None, &id));
        assert_eq!(added.count(), 7);
        assert!(json_bytes(&in_flight.groups) <= MAX_IN_FLIGHT_BYTES);
    }

    #[test]
    fn a_stored_outcome_counts_the_failures_it_omits() {
        let failures = vec![json!({ "id": "x".repeat(1015) }); 100];
        let error = ApiError::illegal_argument("\u{1}".repeat(4000));
        let response = Some(json!({ "failures": failures }));
        let stored = TaskOutcome { response, ..TaskOutcome::rejected(&error) }.truncated();
        assert!(json_bytes(&stored) < 2 * MAX_STORED_ERROR_BYTES);
        assert_eq!(stored.response.unwrap()["failures_omitted"], 92);
        assert_eq!(stored.error.unwrap()["type"], "illegal_argument_exception");
    }
}
