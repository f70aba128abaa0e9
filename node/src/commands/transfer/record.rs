//! The records that an import or export transfers: documents, and the state that Pawl keeps
//! alongside them.

use std::borrow::Cow;

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use pawl_proto::{ImportedRow, Row, row};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

pub(super) const DEFAULT_TYPE: &str = "_doc";

pub(super) const NEVER_EXPIRES: i64 = -1;

/// A document as a search hit, which is also its form in an export file.
#[derive(Debug, Deserialize, Serialize)]
pub(super) struct JsonDocument<'a> {
    #[serde(rename = "_index")]
    pub index: Option<String>,
    #[serde(rename = "_type", skip_serializing_if = "Option::is_none")]
    pub doc_type: Option<String>,
    #[serde(rename = "_id", default, deserialize_with = "read_id")]
    pub id: Option<String>,
    #[serde(rename = "_routing", skip_serializing_if = "Option::is_none")]
    pub routing: Option<String>,
    #[serde(rename = "_version")]
    pub version: Option<u64>,
    /// Set only for a lock document that has a ttl.
    #[serde(rename = "_ttl_ms", skip_serializing_if = "Option::is_none")]
    pub ttl_ms: Option<u64>,
    /// When any other document expires, or [`NEVER_EXPIRES`] in spite of its index's default.
    #[serde(rename = "_expires_at", skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<i64>,
    /// The sort values of a search hit. They are not exported.
    #[serde(default, skip_serializing)]
    pub sort: Value,
    #[serde(rename = "_source", borrow)]
    pub source: &'a RawValue,
}

impl JsonDocument<'_> {
    pub fn has_ttl(&self) -> bool {
        self.ttl_ms.is_some() || self.expires_at.is_some_and(|it| it != NEVER_EXPIRES)
    }

    pub fn type_name(&self) -> &str {
        self.doc_type.as_deref().unwrap_or(DEFAULT_TYPE)
    }
}

fn read_id<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    id_text(&Value::deserialize(input)?).map_err(serde::de::Error::custom)
}

/// Converts an `_id` to text. A file may give it as a string or as an integer.
pub(super) fn id_text(id: &Value) -> Result<Option<String>> {
    match id {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text.clone())),
        Value::Number(number) if !number.is_f64() => Ok(Some(number.to_string())),
        other => {
            bail!("its _id must be a string or a 64-bit integer, not {:.80}", other.to_string())
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum StateRowKind {
    Tombstone,
    FenceMark,
    IdempotencyKey,
}

/// A stored row other than a live document, in the form that an export writes.
#[derive(Debug, Deserialize, Serialize)]
pub(super) struct StateRow {
    pub kind: StateRowKind,
    #[serde(rename = "type")]
    pub doc_type: String,
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// The source shard that held the row, or `None` if it was stored with the lock documents.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<u32>,
    /// The number of shards in the source.
    pub shards: u32,
    /// The row's protobuf message, in base64.
    pub value: String,
}

impl StateRow {
    pub fn to_row(&self) -> Result<ImportedRow> {
        let kind = match self.kind {
            StateRowKind::Tombstone => row::Kind::Document,
            StateRowKind::FenceMark => row::Kind::Fence,
            StateRowKind::IdempotencyKey => row::Kind::IdempotencyRecord,
        };
        let value = BASE64_STANDARD.decode(&self.value).context("its value is not base64")?;
        let row = Row {
            kind: kind.into(),
            doc_type: self.doc_type.clone(),
            id: self.id.clone(),
            idempotency_key: self.key.clone(),
            value: Some(value.into()),
        };
        Ok(ImportedRow { row, shard: self.shard, shards: self.shards })
    }
}

#[derive(Debug)]
pub(super) enum TransferRecord<'a> {
    Document(JsonDocument<'a>),
    State(StateRow),
}

impl TransferRecord<'_> {
    pub fn drop_type(&mut self) {
        match self {
            Self::Document(document) => document.doc_type = None,
            Self::State(state) => state.doc_type = DEFAULT_TYPE.into(),
        }
    }
}

/// Puts JSON on one line. In valid JSON, a line break can occur only between tokens, so a space can
/// replace it.
pub(super) fn one_line(json: &str) -> Cow<'_, str> {
    if json.contains(['\n', '\r']) { json.replace(['\n', '\r'], " ").into() } else { json.into() }
}
