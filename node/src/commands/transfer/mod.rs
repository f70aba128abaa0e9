//! `pawl import` and `pawl export`: copy individual indices into and out of a running cluster.
//!
//! Both commands are HTTP clients. An import reads from a [`cluster`] (Elasticsearch, OpenSearch or
//! Pawl) or from a [`file`](mod@file). An [`export`](mod@export) writes a file that an import can
//! read.
//!
//! Pawl supports only part of Elasticsearch, so the main risk of an import is silent change: a
//! field that is analysed differently, or an alias that covers half of its data. An import
//! therefore reports every difference that it can find before it writes, and verifies the result
//! afterwards.
//!
//! # The steps of an import
//!
//! 1. **Check.** Translate each index's [`definition`] into a [`plan`], and collect every
//!    difference from the source in a [`report`]. Nothing is written. Any finding above a notice
//!    stops the import, though `--allow-changes` accepts all except errors.
//! 2. **Load.** Create the indices, write the documents in batches with the [`loader`], and save
//!    the [`progress`] after each batch.
//! 3. **Verify.** Compare the number of documents with the source's. For a cluster, also check that
//!    it has not changed in the meantime.
//! 4. **Complete.** Copy the templates and stored scripts. Then add the aliases of the indices that
//!    passed, and choose the exit status, in [`completion`].
//!
//! # Resuming
//!
//! A batch is written before its position is saved, so an interrupted import may write some batches
//! twice. That is harmless because every write is idempotent, and an import can resume from any
//! earlier position.
//!
//! | rule | without it |
//! | --- | --- |
//! | A document is written with its source's version, as `external_gte`. | A repeated write increments the version, or replaces a newer document. |
//! | A document without an id gets one from the file's hash and its line number. | A resumed import adds the document twice. |
//! | A bulk action that is not idempotent gets an idempotency key. | A resumed import applies an update twice. |
//! | The progress is stored in the target cluster, under the index's UUID. | The progress outlives the documents, and an import into a recreated index skips them. |
//! | Aliases are added last, and only if all their indices are complete. | Clients read partial data through an alias. |
//!
//! # Between Pawl clusters
//!
//! Pawl keeps state that a search does not return: tombstones, each document's highest fencing
//! token, idempotency keys and ttls. Without that state, the copy would accept a stale or repeated
//! write that the source rejects. So a Pawl source is also read through the backup API, as a
//! [`snapshot`] of each shard. [`record`] defines the form in which documents and state travel.
//!
//! [`selection`] resolves index names and patterns for both commands.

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
    let info = target.fetch_info().context("Pawl is unreachable or not ready")?;
    match args.source.trim().split_once("://") {
        Some(_) => cluster::import(&args, &target, &info["cluster_uuid"]),
        None => file::import(&args, &target),
    }
}
