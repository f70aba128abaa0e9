//! Reads a shard of a Pawl index at one committed point, including the state that is kept alongside
//! its documents.
//!
//! The rows arrive as backup [`pages`], and a later page may replace rows of earlier pages. So all
//! rows are first spooled to a temporary file, and only the last version of each is returned.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Seek, Write};

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use pawl_proto::{Dump, Expiry, Index, IndexId, PartitionId, Row, row};
use prost::Message;
use serde_json::Value;

use super::definition::inferred;
use super::record::{
    DEFAULT_TYPE, JsonDocument, NEVER_EXPIRES, StateRow, StateRowKind, TransferRecord,
};
use crate::commands::backup::{self, pages};
use crate::remote::{RemoteCluster, is_transient_failure};

const SPOOL_ERROR: &str = "cannot write a temporary file; set TMPDIR to use another directory";

/// An index of a Pawl cluster.
pub(super) struct PawlIndex<'a> {
    cluster: &'a RemoteCluster,
    name: String,
    id: IndexId,
    shards: u32,
    has_default_ttl: bool,
}

impl<'a> PawlIndex<'a> {
    /// `settings` are the index's settings, in the `flat_settings` form.
    pub fn new(cluster: &'a RemoteCluster, name: &str, settings: &Value) -> Result<Self> {
        let id = settings["index.uuid"].as_str().and_then(|id| u64::from_str_radix(id, 16).ok());
        let shards = settings["index.number_of_shards"].as_str().and_then(|it| it.parse().ok());
        let (id, shards) = id.zip(shards).context("it is not a Pawl index")?;
        let has_default_ttl = settings["index.default_ttl"].is_string();
        Ok(Self { cluster, name: name.into(), id: IndexId(id), shards, has_default_ttl })
    }

    /// Returns each shard's number, and then `None` for the lock documents.
    pub fn shards(&self) -> impl Iterator<Item = Option<u32>> + use<> {
        (0..self.shards).map(Some).chain([None])
    }

    /// Fails if the cluster does not let this user read rows.
    pub fn check_access(&self) -> Result<()> {
        let partition = PartitionId::lock_documents(self.id);
        pages::request_page(self.cluster, partition, Dump { after: None, bytes: 1, cut: None })?
            .success_body()
            .map(drop)
    }

    /// Adds the list of [`inferred`] fields to the index's definition, since `GET /index` does not
    /// show it.
    pub fn complete_definition(&self, definition: &mut Value) -> Result<()> {
        if let Some(index) = self.metadata()? {
            definition[inferred::KEY] = inferred::list(&index);
        }
        Ok(())
    }

    /// Returns `None` for a release without this route, which neither widens inferred fields nor
    /// splits shards.
    fn metadata(&self) -> Result<Option<Index>> {
        let path = backup::versioned_path(&format!("/_backup/{}/locks", self.id));
        let response =
            self.cluster.request_bytes("GET", &path, Bytes::new(), is_transient_failure)?;
        if matches!(response.status, 403 | 405) {
            return Ok(None);
        }
        Ok(Some(Index::decode(response.success_body()?)?))
    }

    /// Returns the partition of a shard, in the generation in which the index had the number of
    /// shards that its settings showed. If it has been split since, reading the partition fails.
    fn partition(&self, shard: Option<u32>) -> Result<PartitionId> {
        let Some(shard) = shard else { return Ok(PartitionId::lock_documents(self.id)) };
        let splits = self.metadata()?.map(|index| index.completed_splits).unwrap_or_default();
        let generation = splits.iter().filter(|it| it.ends.len() < self.shards as usize).count();
        Ok(PartitionId::new(self.id, generation as u32, shard))
    }

    /// Calls `visit` with each record of a shard. Skips live documents whose `_seq_no` is at most
    /// `skip_through`, which the caller has already copied, unless they have a ttl.
    pub fn read(
        &self,
        shard: Option<u32>,
        skip_through: Option<u64>,
        mut visit: impl FnMut(TransferRecord<'_>) -> Result<()>,
    ) -> Result<()> {
        let partition = self.partition(shard)?;
        let (spool, error) =
            pages::read_partition(self.cluster, partition, Spool::new, |spool, _, page| {
                // A transaction on several shards gets its `_seq_no` before it is applied, so the
                // caller may have seen higher numbers without it.
                let cursor = page.next.or(page.end).unwrap_or_default();
                let skip_through = skip_through.filter(|_| cursor.last_batch.is_none());
                page.rows.into_iter().try_for_each(|row| spool.push(row, skip_through))
            })?;
        error.map(|error| error.success_body()).transpose()?;

        spool.replay(|row, ttl_ms| {
            // A row without a value was removed while the shard was being read.
            let Some(value) = &row.value else { return Ok(()) };
            let kind = match row.kind() {
                row::Kind::Document => {
                    let stored = pawl_proto::Document::decode(value.clone())?;
                    let Some(source) = &stored.source else {
                        return visit(self.state_record(StateRowKind::Tombstone, row, shard));
                    };
                    return visit(TransferRecord::Document(JsonDocument {
                        index: Some(self.name.clone()),
                        doc_type: Some(row.doc_type).filter(|it| it != DEFAULT_TYPE),
                        id: Some(row.id),
                        routing: stored.routing.clone(),
                        version: Some(stored.version.0),
                        ttl_ms,
                        expires_at: stored
                            .expires_at_ms
                            .map(u64::cast_signed)
                            .or((self.has_default_ttl && shard.is_some()).then_some(NEVER_EXPIRES)),
                        sort: Value::Null,
                        source: serde_json::from_slice(source)?,
                    }));
                }
                row::Kind::Fence => StateRowKind::FenceMark,
                row::Kind::IdempotencyRecord => StateRowKind::IdempotencyKey,
                row::Kind::Expiry => return Ok(()),
            };
            visit(self.state_record(kind, row, shard))
        })
    }

    fn state_record(
        &self,
        kind: StateRowKind,
        row: Row,
        shard: Option<u32>,
    ) -> TransferRecord<'static> {
        let Row { doc_type, id, idempotency_key: key, value, .. } = row;
        let value = BASE64_STANDARD.encode(value.unwrap_or_default());
        TransferRecord::State(StateRow {
            kind,
            doc_type,
            id,
            key,
            shard,
            shards: self.shards,
            value,
        })
    }
}

/// A temporary file with a shard's rows in order of arrival, each preceded by its length.
///
/// Rows arrive in ascending key order, except for those that changed during the read. Only those
/// keys need to be kept in memory to find the last version of every row.
struct Spool {
    file: BufWriter<File>,
    rows: u64,
    highest_key: Bytes,
    /// The position of the last row for each key that arrived again or out of order.
    rewritten: BTreeMap<Bytes, u64>,
    /// The ttl of each lock document, by type and id. A ttl arrives as a separate row.
    ttls_ms: BTreeMap<(String, String), u64>,
}

impl Spool {
    fn new() -> Result<Self> {
        Ok(Self {
            file: BufWriter::new(tempfile::tempfile().context(SPOOL_ERROR)?),
            rows: 0,
            highest_key: Bytes::new(),
            rewritten: BTreeMap::new(),
            ttls_ms: BTreeMap::new(),
        })
    }

    fn push(&mut self, row: Row, skip_through: Option<u64>) -> Result<()> {
        let kind = row::Kind::try_from(row.kind)
            .context("the cluster has a kind of row that this release does not know")?;
        match (kind, row.value.clone()) {
            (row::Kind::Expiry, Some(value)) => {
                self.ttls_ms.insert((row.doc_type, row.id), Expiry::decode(value)?.ttl_ms);
                return Ok(());
            }
            (row::Kind::Expiry, None) => {
                self.ttls_ms.remove(&(row.doc_type, row.id));
                return Ok(());
            }
            (row::Kind::Document, Some(value)) if let Some(last) = skip_through => {
                let stored = pawl_proto::Document::decode(value)?;
                if stored.source.is_some()
                    && stored.expires_at_ms.is_none()
                    && stored.stamp.seq_no.0 <= last
                {
                    return Ok(());
                }
            }
            _ => {}
        }

        let key = key_of(&row)?;
        if key > self.highest_key {
            self.highest_key = key;
        } else {
            self.rewritten.insert(key, self.rows);
        }

        self.rows += 1;
        let encoded = row.encode_to_vec();
        let length = u32::try_from(encoded.len())?.to_be_bytes();
        self.file
            .write_all(&length)
            .and_then(|()| self.file.write_all(&encoded))
            .context(SPOOL_ERROR)
    }

    /// Calls `visit` with the last row of each key, and the ttl of the row's document.
    fn replay(self, mut visit: impl FnMut(Row, Option<u64>) -> Result<()>) -> Result<()> {
        let mut file = BufReader::new(self.file.into_inner().context(SPOOL_ERROR)?);
        file.rewind()?;
        for position in 0..self.rows {
            let mut length = [0; 4];
            file.read_exact(&mut length)?;
            let mut encoded = vec![0; u32::from_be_bytes(length) as usize];
            file.read_exact(&mut encoded)?;
            let row = Row::decode(Bytes::from(encoded))?;
            if self.rewritten.get(&key_of(&row)?).is_none_or(|last| *last == position) {
                let ttl_ms = self.ttls_ms.get(&(row.doc_type.clone(), row.id.clone())).copied();
                visit(row, ttl_ms)?;
            }
        }
        Ok(())
    }
}

fn key_of(row: &Row) -> Result<Bytes> {
    pawl_cluster::row_key(row).context("the cluster sent a malformed row")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_row_of_a_key_is_replayed() {
        let mut spool = Spool::new().unwrap();
        let rows = [("a", Some("1")), ("c", Some("2")), ("d", Some("3")), ("a", Some("4"))];
        for (id, value) in rows.into_iter().chain([("b", Some("5")), ("d", None), ("a", Some("6"))])
        {
            let row = Row { id: id.into(), value: value.map(Bytes::from), ..Row::default() };
            spool.push(row, None).unwrap();
        }
        let mut seen = Vec::new();
        let visit = |row: Row, _| {
            seen.push(format!("{}={:?}", row.id, row.value.unwrap_or_default()));
            Ok(())
        };
        spool.replay(visit).unwrap();
        assert_eq!(seen, [r#"c=b"2""#, r#"b=b"5""#, r#"d=b"""#, r#"a=b"6""#]);
    }
}
