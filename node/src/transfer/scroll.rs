//! Reads the documents of an index, a page at a time.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Document;
use crate::remote::{Remote, escape};

const KEEP_ALIVE: &str = "10m";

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

/// The definitions of the indices that `names` stands for. A pattern leaves out the system's own.
pub(super) fn definitions(
    remote: &Remote,
    names: &str,
) -> Result<BTreeMap<String, Map<String, Value>>> {
    let names: Vec<&str> =
        names.split(',').map(str::trim).filter(|name| !name.is_empty()).collect();
    let path = names.iter().map(|name| escape(name)).collect::<Vec<_>>().join(",");
    let all = remote
        .ask("GET", &format!("/{path}?flat_settings=true"), "")?
        .json()
        .context("cannot read the indices")?;
    let mut all: BTreeMap<String, _> = serde_json::from_value(all)?;
    all.retain(|name, _| !name.starts_with('.') || names.iter().any(|it| it.starts_with('.')));
    ensure!(!all.is_empty(), "no index matches {}", names.join(","));
    Ok(all)
}

/// Gives `take` each page of a search. `query` is more of its URL.
///
/// A page whose answer is lost cannot be asked for again, so any fault ends it.
pub(super) fn each_page(
    remote: &Remote,
    index: &str,
    query: &str,
    body: &Value,
    mut take: impl FnMut(&[Document<'_>]) -> Result<()>,
) -> Result<()> {
    let path = format!("/{}/_search?scroll={KEEP_ALIVE}{query}", escape(index));
    let (mut text, mut id) = (remote.ask("POST", &path, &body.to_string())?.success()?, None);
    let mut read = || loop {
        let page: Page<'_> = serde_json::from_str(&text)
            .context("a page is not as expected, or lacks its sources")?;
        id = page.id.or(id.take());
        ensure!(
            !page.timed_out && page.shards.successful == page.shards.total,
            "a page lacks some shards"
        );
        if page.hits.hits.is_empty() {
            return Ok(());
        }
        take(&page.hits.hits)?;
        let next = json!({ "scroll": KEEP_ALIVE, "scroll_id": id }).to_string();
        text = remote.ask_once("POST", "/_search/scroll", &next)?.success()?;
    };
    let result = read();
    remote.ask_once("DELETE", "/_search/scroll", &json!({ "scroll_id": [id] }).to_string()).ok();
    result
}
