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
mod remote;
mod scroll;

use std::borrow::Cow;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub use export::export;

use self::remote::Remote;
use crate::cli::ImportArgs;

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
    let target = Remote::local(&args.url)?;
    match args.source.trim().split_once("://") {
        Some(_) => from_cluster::import(&args, &target),
        None => from_file::import(&args, &target),
    }
}

/// JSON on one line. A line break can stand only between its tokens, where a space does as well.
fn one_line(json: &str) -> Cow<'_, str> {
    if json.contains(['\n', '\r']) { json.replace(['\n', '\r'], " ").into() } else { json.into() }
}

/// It shows only on a terminal. `unit` is how indicatif writes a position and a length.
fn bar(title: &str, length: u64, unit: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{{msg}} {{wide_bar}} {unit}, {{eta}} left"));
    ProgressBar::new(length)
        .with_style(style.expect("the template is valid"))
        .with_message(printable(title))
}

/// Text from elsewhere must not steer the terminal.
fn printable(text: &str) -> String {
    text.chars().map(|it| if it.is_control() { '\u{fffd}' } else { it }).collect()
}

fn say(index: &str, text: impl std::fmt::Display) {
    eprintln!("{}", printable(&format!("{index}: {text}")));
}
