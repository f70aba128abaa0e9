//! Reads the documents of one shard in `_seq_no` order, so that a single number records the
//! reader's position. A document that changes in the meantime gets a higher `_seq_no`, and a later
//! import finds it.
//!
//! If a scroll request fails, the scroll may or may not have advanced. So the request is never
//! retried. Instead, a new scroll starts after the last document that was read, and no page is lost
//! or repeated.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use json_comments::StripComments;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::commands::transfer::record::JsonDocument;
use crate::remote::{RETRY_DELAYS, RemoteCluster, escape_segment, is_transient_failure};

const KEEP_ALIVE: &str = "10m";
/// The page size after each number of consecutive failures. It shrinks in case the documents are
/// too large for one response, and to isolate a document that cannot be parsed.
const PAGE_SIZES: [usize; 7] = [1000, 1000, 100, 10, 1, 1, 1];

#[derive(Deserialize)]
struct ScrollPage<'a> {
    #[serde(rename = "_scroll_id")]
    id: Option<String>,
    timed_out: bool,
    #[serde(rename = "_shards")]
    shards: ShardCounts,
    #[serde(borrow)]
    hits: Hits<'a>,
}

#[derive(Deserialize)]
struct ShardCounts {
    total: u64,
    successful: u64,
}

#[derive(Deserialize)]
struct Hits<'a> {
    #[serde(borrow)]
    hits: Vec<JsonDocument<'a>>,
}

pub(super) enum ScrollResult<'a> {
    Documents(Vec<JsonDocument<'a>>),
    /// A message that says which document cannot be read, and why.
    Unreadable(String),
}

pub(super) struct ShardReader<'a> {
    pub source: &'a RemoteCluster,
    pub index: &'a str,
    pub shard: u32,
    /// The last `_seq_no` that has been read.
    pub position: Option<u64>,
}

impl ShardReader<'_> {
    /// Calls `visit` with each page and the position after it, until the shard ends or `visit`
    /// returns false.
    pub fn run(
        mut self,
        mut visit: impl FnMut(ScrollResult<'_>, Option<u64>) -> bool,
    ) -> Result<()> {
        let mut failures = 0;
        loop {
            let before = self.position;
            let size = PAGE_SIZES[failures];
            let Err(error) = self.scroll(size, &mut visit) else { return Ok(()) };

            // If a page of one document does not parse, report that document and skip it.
            let is_unreadable = error.is::<serde_json::Error>();
            if is_unreadable
                && size == 1
                && let Some((id, seq_no)) = self.peek_next_id()
            {
                self.position = Some(seq_no);
                let message = format!("{id} cannot be read from the source: {error:#}");
                if !visit(ScrollResult::Unreadable(message), self.position) {
                    return Ok(());
                }
            }

            // Only failures without progress count towards the limit. Waiting does not help with a
            // parse error.
            if self.position != before {
                failures = 0;
                continue;
            }
            let Some(delay) = RETRY_DELAYS.get(failures) else { return Err(error) };
            if !is_unreadable {
                std::thread::sleep(*delay);
            }
            failures += 1;
        }
    }

    /// Runs one scroll from the current position, until it ends or fails.
    fn scroll(
        &mut self,
        size: usize,
        visit: &mut impl FnMut(ScrollResult<'_>, Option<u64>) -> bool,
    ) -> Result<()> {
        let source = self.source;
        let path = format!("{}&scroll={KEEP_ALIVE}", self.search_path());
        let mut response = source.request_bytes(
            "POST",
            &path,
            self.search_body(size).to_string().into(),
            is_transient_failure,
        );

        let mut id = None;
        let read = || loop {
            let bytes = strip_comments(response?.success_body()?);
            let page: ScrollPage<'_> =
                serde_json::from_slice(&bytes).inspect_err(|_| id = scroll_id(&bytes))?;
            id = page.id.or(id.take());
            ensure!(
                !page.timed_out && page.shards.successful == page.shards.total,
                "the search timed out or failed on some shards"
            );
            let documents = page.hits.hits;
            if documents.is_empty() {
                return Ok(());
            }
            self.position =
                documents.iter().rev().find_map(|it| seq_no(&it.sort)).or(self.position);
            if !visit(ScrollResult::Documents(documents), self.position) {
                return Ok(());
            }
            let next = json!({ "scroll": KEEP_ALIVE, "scroll_id": id }).to_string();
            response = source.request_bytes("POST", "/_search/scroll", next.into(), |_| false);
        };

        // Close the scroll whatever the result. If that fails, the scroll expires by itself.
        let result = read();
        if let Some(id) = id {
            source
                .request_once(
                    "DELETE",
                    "/_search/scroll",
                    &json!({ "scroll_id": [id] }).to_string(),
                )
                .ok();
        }
        result.context("cannot read a page")
    }

    /// Whether any document has a `_seq_no` after the current position.
    pub fn has_more(&self) -> Result<bool> {
        let next = self.position.map_or(0, |last| last + 1);
        let query = json!({ "range": { "_seq_no": { "gte": next } } });
        let search = json!({ "size": 1, "_source": false, "query": query });
        let response =
            self.source.request_all_shards("POST", &self.search_path(), &search.to_string())?;
        ensure!(response["timed_out"] != true, "a search of the source timed out");
        Ok(!response["hits"]["hits"][0].is_null())
    }

    /// Returns the id and `_seq_no` of the next document, without fetching its source.
    fn peek_next_id(&self) -> Option<(Value, u64)> {
        let mut search = self.search_body(1);
        search["_source"] = false.into();
        let response = self
            .source
            .request_all_shards("POST", &self.search_path(), &search.to_string())
            .ok()?;
        let hit = &response["hits"]["hits"][0];
        Some((hit["_id"].clone(), seq_no(&hit["sort"]).filter(|it| Some(*it) > self.position)?))
    }

    fn search_path(&self) -> String {
        format!("/{}/_search?preference=_shards:{}", escape_segment(self.index), self.shard)
    }

    fn search_body(&self, size: usize) -> Value {
        let query = match self.position {
            Some(last) => json!({ "range": { "_seq_no": { "gte": last + 1 } } }),
            None => json!({ "match_all": {} }),
        };
        json!({ "size": size, "query": query, "sort": "_seq_no", "version": true })
    }
}

/// Extracts the `_seq_no` from a hit's sort values, because `seq_no_primary_term` needs
/// Elasticsearch 6.7. A document that was written before 6.0 has none, and sorts last.
pub(super) fn seq_no(sort: &Value) -> Option<u64> {
    sort[0].as_u64().filter(|it| *it < i64::MAX as u64)
}

/// Replaces JSON comments with spaces. Elasticsearch accepts comments in a document, and returns
/// them verbatim in search responses.
fn strip_comments(page: Bytes) -> Bytes {
    let mut stripped = Vec::with_capacity(page.len());
    match std::io::Read::read_to_end(&mut StripComments::new(&page[..]), &mut stripped) {
        Ok(_) => stripped.into(),
        Err(_) => page,
    }
}

/// Extracts the scroll id from a page that does not parse, so that the scroll can still be closed.
fn scroll_id(page: &[u8]) -> Option<String> {
    let rest = page.strip_prefix(br#"{"_scroll_id":"#)?;
    serde_json::Deserializer::from_slice(rest).into_iter().next()?.ok()
}
