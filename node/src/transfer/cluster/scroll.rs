//! Reads the documents of one shard in the order of `_seq_no`, so that one number says how far it
//! has come. A document that changes meanwhile gets a higher one, and is found by a later run.
//!
//! A scroll that fails may or may not have moved on. So it is never asked again: a new one starts
//! after the last document that was read, and no page is lost or repeated.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use json_comments::StripComments;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::remote::{PAUSES, Remote, escape, has_passing_fault};
use crate::transfer::record::Document;

const KEEP_ALIVE: &str = "10m";
/// The size of a page, by the number of failures in a row. Documents may be large.
const PAGE_SIZES: [usize; 7] = [1000, 1000, 100, 10, 1, 1, 1];

#[derive(Deserialize)]
struct Page<'a> {
    #[serde(rename = "_scroll_id")]
    id: Option<String>,
    timed_out: bool,
    #[serde(rename = "_shards")]
    shards: Shards,
    #[serde(borrow)]
    hits: Hits<'a>,
}

#[derive(Deserialize)]
struct Shards {
    total: u64,
    successful: u64,
}

#[derive(Deserialize)]
struct Hits<'a> {
    #[serde(borrow)]
    hits: Vec<Document<'a>>,
}

pub(super) enum Read<'a> {
    Documents(Vec<Document<'a>>),
    /// Says which document cannot be read, and why.
    Unreadable(String),
}

pub(super) struct ShardReader<'a> {
    pub source: &'a Remote,
    pub index: &'a str,
    pub shard: u32,
    /// The last `_seq_no` that has been read.
    pub position: Option<u64>,
}

impl ShardReader<'_> {
    /// Gives `take` each page and the position after it, until the end or until it returns false.
    pub fn run(mut self, mut take: impl FnMut(Read<'_>, Option<u64>) -> bool) -> Result<()> {
        let mut failures = 0;
        loop {
            let (before, size) = (self.position, PAGE_SIZES[failures]);
            let Err(error) = self.scroll(size, &mut take) else { return Ok(()) };
            let is_unreadable = error.is::<serde_json::Error>();
            if is_unreadable
                && size == 1
                && let Some((id, seq_no)) = self.next_without_source()
            {
                self.position = Some(seq_no);
                let message = format!("{id} cannot be read from the source: {error:#}");
                if !take(Read::Unreadable(message), self.position) {
                    return Ok(());
                }
            }
            if self.position != before {
                failures = 0;
                continue;
            }
            let Some(pause) = PAUSES.get(failures) else { return Err(error) };
            if !is_unreadable {
                std::thread::sleep(*pause);
            }
            failures += 1;
        }
    }

    fn scroll(
        &mut self,
        size: usize,
        take: &mut impl FnMut(Read<'_>, Option<u64>) -> bool,
    ) -> Result<()> {
        let source = self.source;
        let path = format!("{}&scroll={KEEP_ALIVE}", self.path());
        let mut answer =
            source.fetch("POST", &path, self.search(size).to_string().into(), has_passing_fault);
        let mut id = None;
        let read = || loop {
            let bytes = without_comments(answer?.success()?);
            let page: Page<'_> =
                serde_json::from_slice(&bytes).inspect_err(|_| id = scroll_id(&bytes))?;
            id = page.id.or(id.take());
            ensure!(
                !page.timed_out && page.shards.successful == page.shards.total,
                "a page lacks some shards"
            );
            let documents = page.hits.hits;
            if documents.is_empty() {
                return Ok(());
            }
            self.position =
                documents.iter().rev().find_map(|it| seq_no(&it.sort)).or(self.position);
            if !take(Read::Documents(documents), self.position) {
                return Ok(());
            }
            let next = json!({ "scroll": KEEP_ALIVE, "scroll_id": id }).to_string();
            answer = source.fetch("POST", "/_search/scroll", next.into(), |_| false);
        };
        let result = read();
        if let Some(id) = id {
            source
                .ask_once("DELETE", "/_search/scroll", &json!({ "scroll_id": [id] }).to_string())
                .ok();
        }
        result.context("cannot read a page")
    }

    /// Whether a document has a `_seq_no` after the position.
    pub fn has_more(&self) -> Result<bool> {
        let next = self.position.map_or(0, |last| last + 1);
        let query = json!({ "range": { "_seq_no": { "gte": next } } });
        let search = json!({ "size": 1, "_source": false, "query": query });
        let answer = self.source.ask_all_shards("POST", &self.path(), &search.to_string())?;
        ensure!(answer["timed_out"] != true, "a search of the source has timed out");
        Ok(!answer["hits"]["hits"][0].is_null())
    }

    /// The id and the `_seq_no` of the next document.
    fn next_without_source(&self) -> Option<(Value, u64)> {
        let mut search = self.search(1);
        search["_source"] = false.into();
        let answer = self.source.ask_all_shards("POST", &self.path(), &search.to_string()).ok()?;
        let hit = &answer["hits"]["hits"][0];
        Some((hit["_id"].clone(), seq_no(&hit["sort"]).filter(|it| Some(*it) > self.position)?))
    }

    fn path(&self) -> String {
        format!("/{}/_search?preference=_shards:{}", escape(self.index), self.shard)
    }

    fn search(&self, size: usize) -> Value {
        let query = match self.position {
            Some(last) => json!({ "range": { "_seq_no": { "gte": last + 1 } } }),
            None => json!({ "match_all": {} }),
        };
        json!({ "size": size, "query": query, "sort": "_seq_no", "version": true })
    }
}

/// From a hit's sort values, since `seq_no_primary_term` needs Elasticsearch 6.7. A document that
/// was written before 6.0 has none, and sorts last.
pub(super) fn seq_no(sort: &Value) -> Option<u64> {
    sort[0].as_u64().filter(|it| *it < i64::MAX as u64)
}

/// Elasticsearch accepts comments in a document, and returns them in its pages.
fn without_comments(page: Bytes) -> Bytes {
    let mut stripped = Vec::with_capacity(page.len());
    match std::io::Read::read_to_end(&mut StripComments::new(&page[..]), &mut stripped) {
        Ok(_) => stripped.into(),
        Err(_) => page,
    }
}

/// That of a page which does not parse, so that its scroll can be closed.
fn scroll_id(page: &[u8]) -> Option<String> {
    let rest = page.strip_prefix(br#"{"_scroll_id":"#)?;
    serde_json::Deserializer::from_slice(rest).into_iter().next()?.ok()
}
