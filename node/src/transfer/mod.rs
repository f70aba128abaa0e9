//! `pawl import` and `pawl export`. Both are clients, and speak only HTTP.
//!
//! A document is written with its version as an external one. So writing it again does no harm,
//! and an import that is interrupted can go on from any earlier [`progress`].

mod definition;
mod export;
mod from_cluster;
mod from_file;
mod loader;
mod progress;
mod scroll;

use std::borrow::Cow;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub use export::export;

use crate::cli::ImportArgs;
use crate::remote::{Endpoint, Remote, printable};

/// A hit of a search, and a line of an export.
#[derive(Debug, Deserialize, Serialize)]
struct Document<'a> {
    #[serde(rename = "_index")]
    index: Option<String>,
    #[serde(rename = "_type", skip_serializing_if = "Option::is_none")]
    doc_type: Option<String>,
    #[serde(rename = "_id")]
    id: Option<serde_json::Value>,
    #[serde(rename = "_routing", skip_serializing_if = "Option::is_none")]
    routing: Option<String>,
    #[serde(rename = "_version")]
    version: Option<u64>,
    #[serde(rename = "_seq_no", skip_serializing)]
    seq_no: Option<u64>,
    #[serde(rename = "_source", borrow)]
    source: &'a RawValue,
}

pub fn import(args: ImportArgs) -> Result<()> {
    let target = Remote::new(Endpoint::of_pawl(
        &args.url,
        args.to_api_key.as_deref(),
        args.to_ca.as_deref(),
    )?)?;
    match args.source.trim().split_once("://") {
        Some(_) => from_cluster::import(&args, &target),
        None => from_file::import(&args, &target),
    }
}

/// JSON on one line. A line break can stand only between its tokens, where a space does as well.
fn one_line(json: &str) -> Cow<'_, str> {
    if json.contains(['\n', '\r']) { json.replace(['\n', '\r'], " ").into() } else { json.into() }
}

fn say(index: &str, text: impl std::fmt::Display) {
    eprintln!("{}", printable(&format!("{index}: {text}")));
}
