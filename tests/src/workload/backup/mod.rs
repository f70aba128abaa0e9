//! Takes backups while the other clients write, and restores one of them.
//!
//! `pawl backup` and `pawl restore` use threads and files, so they cannot run in the simulator.
//! These clients send the same requests (`take.rs` and `restore.rs`), but with much smaller pages,
//! so that writes and failovers fall between the pages of one shard.
//!
//! The checkers (`check.rs`) require three things of each backup:
//!
//! 1. It contains every write that was acknowledged before it started.
//! 2. It contains only committed states. For this, a backup also counts as a read of each register
//!    and list, and so goes through their checkers.
//! 3. It has each shard as of one point in that shard's log.
//!
//! The checkers of [`transactions`] also require it to have each of them whole or not at all.
//!
//! A restored cluster must then have the same documents, versions, tombstones and idempotency keys
//! as the backup.

mod check;
mod restore;
mod take;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use pawl_proto::{BACKUP_FORMAT, BackupMetadata, Document, DumpPage, row};
use prost::Message;
use rand::RngExt;
use rand::seq::IndexedRandom;
use serde_json::{Value, json};
use tokio::time::sleep;

pub(super) use self::check::BackupRecord;
pub use self::restore::{check_restored, restore};
use super::register::{RegisterOp, RegisterResult};
use super::{History, get_all, list_append, path, transactions};
use crate::Rng;
use crate::http::{HttpResponse, NoResponse, NodeClients};

/// The indices that are backed up. The others are short-lived or soon purge their tombstones and
/// idempotency keys, so a restored copy would not stay equal to the backup.
const INDICES: [&str; 2] = ["docs", "locks"];
const MAX_PAUSE_MS: u64 = 3000;
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// What `pawl backup` would write to its files.
#[derive(Debug)]
pub struct Backup {
    metadata: BackupMetadata,
    partitions: Vec<PartitionDump>,
}

/// The pages of one partition: a shard, or the lock documents of one index.
#[derive(Debug)]
struct PartitionDump {
    index: String,
    /// The partition's name in a URL: a shard number, or `locks`.
    name: String,
    pages: Vec<DumpPage>,
}

/// A row's kind, id and idempotency key.
type RowKey = (row::Kind, String, Option<String>);

impl Backup {
    /// The lowest replica count among the backup's indices.
    pub fn replicas(&self) -> u32 {
        self.metadata.indices.iter().filter_map(|it| it.settings.replicas).min().unwrap_or(0)
    }
}

impl PartitionDump {
    /// Returns the rows that result from applying the pages in order. A later page can overwrite or
    /// remove a row.
    fn rows(&self) -> BTreeMap<RowKey, Bytes> {
        let mut rows = BTreeMap::new();
        for row in self.pages.iter().flat_map(|page| &page.rows) {
            let key = (row.kind(), row.id.clone(), row.idempotency_key.clone());
            match &row.value {
                Some(value) => rows.insert(key, value.clone()),
                None => rows.remove(&key),
            };
        }
        rows
    }

    /// Returns the documents and tombstones, with their ids.
    fn documents(&self) -> impl Iterator<Item = (String, Document)> + use<> {
        let rows = self.rows().into_iter().filter(|((kind, ..), _)| *kind == row::Kind::Document);
        rows.map(|((_, id, _), value)| (id, Document::decode(value).expect("a document decodes")))
    }
}

/// Takes backups until `stop` is set, and returns the last one. Always takes at least one.
pub async fn take_repeatedly(
    mut nodes: NodeClients,
    history: History,
    mut rng: Rng,
    stop: Arc<AtomicBool>,
) -> Backup {
    let mut last = None;
    loop {
        sleep(Duration::from_millis(rng.random_range(0..MAX_PAUSE_MS))).await;
        if let Some(backup) = last.filter(|_| stop.load(Ordering::Relaxed)) {
            return backup;
        }

        let first_node = rng.random_range(0..nodes.0.len());
        nodes.0.rotate_left(first_node);
        let page_bytes = *[200, 600, 3000].choose(&mut rng).expect("there are sizes");
        let acknowledged = history.record().acknowledged.clone();
        let start = history.logical_time();
        let backup = take::take(&mut nodes, &history, page_bytes).await;

        history.count_coverage("backups", 1);
        let overlapped_writes = history.record().acknowledged != acknowledged;
        history.count_coverage(
            "backups during which a write was acknowledged",
            overlapped_writes.into(),
        );

        record_as_reads(&history, &backup, start);
        history.record().backups.push(BackupRecord::new(&backup, &acknowledged));
        last = Some(backup);
    }
}

/// Reads the final state of every document that is in a backup.
pub(super) async fn final_read(history: &History, nodes: &mut NodeClients) {
    let mut backups = std::mem::take(&mut history.record().backups);
    let mut paths: Vec<&String> = backups.iter().flat_map(|it| it.documents.keys()).collect();
    paths.sort();
    paths.dedup();
    let found = get_all(nodes, &paths).await;
    let found: BTreeMap<String, Value> = paths.into_iter().cloned().zip(found).collect();
    for (path, document) in backups.iter_mut().flat_map(|it| &mut it.documents) {
        document.final_state = check::DocumentState::read(&found[path]);
    }
    history.record().backups = backups;
}

/// Records a backup as a get of each register and list in it, lasting from `start` until now. Their
/// checkers then find any content that was never written, or that a failover undid.
fn record_as_reads(history: &History, backup: &Backup, start: i64) {
    let docs = backup.partitions.iter().filter(|partition| partition.index == "docs");
    let sources = docs.flat_map(PartitionDump::documents).map(|(id, it)| (id, source(&it)));
    transactions::record_backup(history, &sources.collect::<Vec<_>>(), start);

    let end = history.logical_time();
    let mut record = history.record();
    for partition in &backup.partitions {
        for (id, document) in partition.documents() {
            let found = json!({ "_version": document.version.0, "_source": source(&document) });
            let path = path(&partition.index, &id);
            if id.starts_with('r') {
                record.registers.entry(path).or_default().push(
                    start,
                    end,
                    RegisterOp::Get,
                    RegisterResult::read(&found),
                );
            } else if id.starts_with('l') {
                record.lists.entry(path).or_default().reads.push(list_append::entries(&found));
            }
        }
    }
}

/// Returns a document's source, or null for a tombstone.
fn source(document: &Document) -> Value {
    let parse = |source: &Bytes| serde_json::from_slice(source).expect("a source is JSON");
    document.source.as_ref().map(parse).unwrap_or_default()
}

/// Sends a request to the first node. After a failure, rotates the nodes and pauses, so that the
/// next request goes to another node.
async fn send(
    nodes: &mut NodeClients,
    method: &str,
    path: &str,
    body: &impl Message,
) -> Result<HttpResponse, NoResponse> {
    let url = format!("{path}?format={BACKUP_FORMAT}&timeout=2s");
    let result = nodes.0[0].send_bytes(method, &url, &[], body.encode_to_vec().into()).await;
    if !matches!(result, Ok(HttpResponse { status: 200, .. })) {
        tracing::debug!("{method} {url}: {result:?}");
        nodes.0.rotate_left(1);
        sleep(RETRY_PAUSE).await;
    }
    result
}
