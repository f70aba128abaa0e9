//! `pawl import` and `pawl export`. Both are clients, and speak only HTTP.
//!
//! An import has two phases. The first writes nothing: it makes a [`plan`] for each index, and
//! collects in a [`report`] all that would differ from the source. Unless that stops the import,
//! the second creates the indices, loads them, and [verifies](completion) the result.
//!
//! A document is written with its version as an external one. So writing it again does no harm,
//! and an import that is interrupted can resume from any earlier [`progress`].

mod cluster;
mod completion;
mod definition;
mod export;
mod file;
mod loader;
mod plan;
mod progress;
mod record;
mod report;
mod selection;
mod snapshot;

use anyhow::{Context, Result};

pub use export::export;

use crate::cli::ImportArgs;
use crate::remote::{Endpoint, RemoteCluster};

type JsonObject = serde_json::Map<String, serde_json::Value>;

pub fn import(args: ImportArgs) -> Result<()> {
    let nodes =
        Endpoint::from_pawl_urls(&args.url, args.to_api_key.as_deref(), args.to_ca.as_deref())?;
    let target = RemoteCluster::new(nodes)?;
    let info = target.fetch_info().context("cannot reach Pawl")?;
    match args.source.trim().split_once("://") {
        Some(_) => cluster::import(&args, &target, &info["cluster_uuid"]),
        None => file::import(&args, &target),
    }
}
