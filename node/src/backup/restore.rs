//! `pawl restore`.

use std::path::Path;

use anyhow::{Context, Result};
use bytes::Bytes;
use indicatif::ProgressBar;
use pawl_proto::{BackupMetadata, EndRestore, Index, Lane, Term};
use prost::Message;
use serde_json::Value;

use super::folder::{self, METADATA, Manifest};
use super::{in_parallel, lanes, part_name, url};
use crate::cli::{BackupArgs, RestoreArgs};
use crate::progress::bar;
use crate::remote::{Binary, Remote, printable};

const UNIT: &str = "{bytes} of {total_bytes}";

/// A folder whose every file has passed its checksum.
struct Backup<'a> {
    folder: &'a Path,
    manifest: Manifest,
    metadata: BackupMetadata,
    bytes: u64,
}

pub fn restore(
    RestoreArgs { backup: BackupArgs { folder, cluster }, check }: &RestoreArgs,
) -> Result<()> {
    let cluster = (!check).then(|| Remote::new(cluster.endpoints()?)).transpose()?;
    cluster.as_ref().map(Remote::greet).transpose().context("cannot reach Pawl")?;
    let backup = Backup::check(folder)
        .with_context(|| format!("cannot restore from {}", folder.display()))?;
    let indices = backup.metadata.indices.len();
    let Some(cluster) = cluster else {
        println!("{} holds a whole backup. Indices: {indices}.", folder.display());
        return Ok(());
    };
    let begun = send(&cluster, "PUT", "/_restore", backup.metadata.encode_to_vec().into());
    let begun = serde_json::from_slice(&begun.context("cannot begin the restore")?)?;
    backup.write(&cluster, &begun).context("the restore has not ended; run it again")?;
    println!("Restored. Indices: {indices}, users: {}.", backup.metadata.accounts.users.len());
    Ok(())
}

impl<'a> Backup<'a> {
    fn check(folder: &'a Path) -> Result<Self> {
        let (manifest, mut encoded) = (Manifest::read(folder)?, Vec::new());
        manifest.each(folder, METADATA, |message| {
            encoded.extend(message);
            Ok(())
        })?;
        let metadata = BackupMetadata::decode(&encoded[..])?;
        let files: Vec<String> =
            metadata.indices.iter().flat_map(lanes).map(|(_, it)| folder::file_of(it)).collect();
        let bytes = files
            .iter()
            .filter_map(|name| folder.join(name).metadata().ok())
            .map(|it| it.len())
            .sum();
        let bar = bar("check", bytes, UNIT);
        in_parallel(&files, |name| {
            manifest.each(folder, name, |page| {
                bar.inc(page.len() as u64);
                Ok(())
            })
        })?;
        bar.finish_and_clear();
        Ok(Self { folder, manifest, metadata, bytes })
    }

    /// `begun` is the cluster's answer to the metadata.
    fn write(&self, cluster: &Remote, begun: &Value) -> Result<()> {
        let (lanes, bar) =
            (self.metadata.indices.iter().flat_map(lanes), bar("restore", self.bytes, UNIT));
        in_parallel(&lanes.collect::<Vec<_>>(), |&(index, lane): &(&Index, Lane)| {
            let id =
                begun["ids"][&index.name].as_str().context("the cluster has not made the index");
            id.and_then(|id| self.write_lane(cluster, lane, id, &bar))
                .with_context(|| printable(&format!("[{}][{}]", index.name, part_name(lane))))
        })?;
        bar.finish_and_clear();
        let first_term =
            Term(begun["first_term"].as_u64().context("the cluster has named no term")?);
        let end = EndRestore { first_term, accounts: self.metadata.accounts.clone() };
        send(cluster, "POST", "/_restore", end.encode_to_vec().into()).map(drop)
    }

    fn write_lane(
        &self,
        cluster: &Remote,
        lane: Lane,
        new_id: &str,
        bar: &ProgressBar,
    ) -> Result<()> {
        let path = format!("/_restore/{new_id}/{}", part_name(lane));
        self.manifest.each(self.folder, &folder::file_of(lane), |page| {
            bar.inc(page.len() as u64);
            send(cluster, "POST", &path, page).map(drop)
        })
    }
}

/// Repeats only a request of which nothing is still under way. An unanswered page might yet arrive
/// after a later one, and undo it.
fn send(cluster: &Remote, method: &str, path: &str, body: Bytes) -> Result<Bytes> {
    let is_refused =
        |answer: &Result<Binary>| matches!(answer, Ok(Binary { status: 429 | 503, .. }));
    cluster.fetch(method, &url(path), body, is_refused)?.success()
}
