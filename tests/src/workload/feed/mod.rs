//! Readers that follow the change feeds of `docs` and `brief`, on any node and in small pages.
//!
//! Each reader applies the changes to its own copy of the index (`mirror.rs`), and requires:
//!
//! 1. No repeat and no gap: a document's stamps increase, and its versions follow each other.
//! 2. A page that says `caught_up` completes every write that was acknowledged before its request.
//! 3. In the end, the copy equals the index.
//!
//! The readers that start before the first write must also get every acknowledged version and every
//! write of a transaction. And all readers must agree on what each version was.

mod mirror;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rand::RngExt;
use serde_json::{Value, json};

use self::mirror::Mirror;
use super::client::Completion;
use super::{AcknowledgedWrites, History, WorkloadClient, path, search};
use crate::http::NodeClients;

/// What a reader follows.
#[derive(Clone, Copy, Debug)]
pub struct ReaderKind {
    index: &'static str,
    /// Whether it has a cursor from before the first write. Otherwise it starts with a snapshot.
    is_complete: bool,
    /// It reads this many slices, each with a cursor of its own.
    slices: usize,
}

/// The readers of a run.
pub const READERS: [ReaderKind; 3] = [
    ReaderKind { index: "docs", is_complete: true, slices: 1 },
    ReaderKind { index: "docs", is_complete: false, slices: 2 },
    ReaderKind { index: "brief", is_complete: false, slices: 1 },
];

/// What the readers of `docs` have seen together.
#[derive(Debug, Default)]
pub(super) struct FeedHistory {
    /// The cursor from before the first write.
    first_cursor: Option<String>,
    /// The sequence number and the source of each version, by the path of its document.
    versions: BTreeMap<String, BTreeMap<u64, (Value, Value)>>,
    /// The acknowledged writes when the complete reader last caught up.
    complete_up_to: AcknowledgedWrites,
}

impl FeedHistory {
    /// Checks that the feed had every acknowledged write, under the same sequence number.
    pub fn check(&self) -> Result<(), String> {
        let docs = self.complete_up_to.iter().filter(|(path, _)| path.starts_with("/docs/"));
        for (path, writes) in docs {
            for (version, seq_no) in writes {
                let seen = self.versions.get(path).and_then(|it| it.get(version));
                if seen.is_none_or(|(seen, _)| seen != seq_no) {
                    return Err(format!(
                        "version {version} of {path} was acknowledged with _seq_no {seq_no}, and \
                         the feed has {seen:?}"
                    ));
                }
            }
        }
        Ok(())
    }

    fn record(&mut self, change: &Value) -> Result<(), String> {
        let path = path("docs", change["_id"].as_str().unwrap_or_default());
        let content = (change["_seq_no"].clone(), change["_source"].clone());
        let version = change["_version"].as_u64().unwrap_or_default();
        let known =
            self.versions.entry(path).or_default().entry(version).or_insert(content.clone());
        (*known == content).then_some(()).ok_or_else(|| format!("another reader got {known:?}"))
    }
}

/// Turns the feeds on. That of `brief` is often so short that its reader has to start again.
pub async fn turn_on(nodes: &mut NodeClients, history: &History, seed: u64) {
    let (retention, size) = [("1d", "1gb"), ("1s", "1gb"), ("1d", "4kb")][seed as usize / 3 % 3];
    for (index, retention, size) in [("docs", "1d", "1gb"), ("brief", retention, size)] {
        let settings = json!({ "changes": { "retention": retention, "max_size": size } });
        nodes
            .retry_until(&format!("PUT /{index}/_settings {settings}"), |it| it.status == 200)
            .await;
    }
    let now = nodes.retry_until("GET /docs/_changes?since=now", |it| it.status == 200).await;
    history.record().feed.first_cursor = now.json["cursor"].as_str().map(String::from);
}

/// A reader, and its copy of the index.
#[derive(Debug)]
pub struct FeedReader {
    kind: ReaderKind,
    /// One for each slice.
    cursors: Vec<String>,
    mirror: Mirror,
}

/// Reads until `stop` is set, and returns the reader for its [final read](FeedReader::final_read).
pub async fn follow(
    mut client: WorkloadClient,
    kind: ReaderKind,
    stop: Arc<AtomicBool>,
) -> FeedReader {
    let mut reader = FeedReader::new(kind, &client.history);
    if !kind.is_complete {
        tokio::time::sleep(Duration::from_millis(client.rng.random_range(0..6000))).await;
    }

    while !stop.load(Ordering::Relaxed) {
        client.switch_node();
        let slice = client.rng.random_range(0..kind.slices);
        let size = [1, 3, 10, 50, 1000][client.rng.random_range(0..5)];
        let request = reader.request(slice, size, if client.rng.random() { "300ms" } else { "0" });
        let acknowledged = client.history.record().acknowledged.clone();
        if let Completion::Definite(page) = client.send(&request, &[]).await {
            reader.on_page(slice, &page, acknowledged, &client.history);
        }

        // A long pause leaves the cursor behind a split, or behind the start of the feed.
        let max_pause_ms = if client.rng.random_ratio(1, 20) { 3000 } else { 100 };
        tokio::time::sleep(Duration::from_millis(client.rng.random_range(0..max_pause_ms))).await;
    }
    reader
}

impl FeedReader {
    fn new(kind: ReaderKind, history: &History) -> Self {
        let first = history.record().feed.first_cursor.clone().filter(|_| kind.is_complete);
        let cursors = vec![first.unwrap_or("beginning".into()); kind.slices];
        Self { kind, cursors, mirror: Mirror::new(kind.index == "docs", kind.is_complete) }
    }

    fn request(&self, slice: usize, size: usize, wait: &str) -> String {
        let ReaderKind { index, slices, .. } = self.kind;
        let since = &self.cursors[slice];
        let slice = format!("{slice}/{slices}");
        let body = json!({ "since": since, "size": size, "wait": wait, "slice": slice });
        format!("POST /{index}/_changes? {body}")
    }

    /// Applies a response. `acknowledged` has the writes from before its request.
    fn on_page(
        &mut self,
        slice: usize,
        page: &Value,
        acknowledged: AcknowledgedWrites,
        history: &History,
    ) {
        if page["status"] == 410 && self.kind.index == "brief" {
            history.count_coverage("readers that fell behind the feed", 1);
            *self = Self::new(self.kind, history);
        } else if let Err(violation) = self.apply(slice, page, acknowledged, history) {
            history.record().anomalies.push(format!("{:?}: {violation}", self.kind));
        }
    }

    fn apply(
        &mut self,
        slice: usize,
        page: &Value,
        acknowledged: AcknowledgedWrites,
        history: &History,
    ) -> Result<(), String> {
        let parts = page["changes"].as_array().zip(page["cursor"].as_str());
        let (changes, cursor) = parts.ok_or_else(|| format!("the response is {page}"))?;
        self.cursors[slice] = cursor.into();

        for change in changes {
            let in_change = |violation| format!("{violation}, at {change}");
            self.mirror.apply(slice, change).map_err(in_change)?;
            if self.kind.index == "docs" {
                history.record().feed.record(change).map_err(in_change)?;
            }
            for (field, case) in [
                ("snapshot", "documents in a feed's snapshot"),
                ("expired", "expiries in a feed"),
                ("transaction", "writes of transactions in a feed"),
            ] {
                history.count_coverage(case, (!change[field].is_null()).into());
            }
        }

        if page["caught_up"] == true && self.kind.index == "docs" {
            self.mirror.check_caught_up(slice, &acknowledged)?;
            if self.kind.is_complete {
                history.record().feed.complete_up_to = acknowledged;
            }
        }
        Ok(())
    }

    /// Reads to the end of the feed, and compares the copy with the index. The clients must have
    /// stopped.
    pub async fn final_read(mut self, history: &History, nodes: &mut NodeClients) {
        // A write whose outcome was unknown can still take effect. So the search must lie between
        // two reads that find no change.
        self.catch_up(history, nodes).await;
        let hits = loop {
            let hits = search::hits(nodes, self.kind.index).await;
            if !self.catch_up(history, nodes).await {
                break hits;
            }
        };
        let compared = hits.and_then(|hits| self.mirror.check_final(&hits));
        history
            .record()
            .anomalies
            .extend(compared.err().map(|it| format!("{:?}: {it}", self.kind)));
    }

    /// Returns whether there was any change.
    async fn catch_up(&mut self, history: &History, nodes: &mut NodeClients) -> bool {
        let mut has_changed = false;
        for slice in 0..self.kind.slices {
            loop {
                let acknowledged = history.record().acknowledged.clone();
                let request = self.request(slice, 1000, "0").replacen('?', "?timeout=2s", 1);
                let page = nodes.retry_until(&request, |it| it.status < 429).await.json;
                self.on_page(slice, &page, acknowledged, history);
                has_changed |= page["changes"].as_array().is_some_and(|it| !it.is_empty());
                if page["caught_up"] != false && page["status"] != 410
                    || !history.record().anomalies.is_empty()
                {
                    break;
                }
            }
        }
        has_changed && history.record().anomalies.is_empty()
    }
}
