//! `pawl restore`: verifies a backup, and uploads it to a cluster.

use std::path::Path;

use anyhow::{Context, Result};
use bytes::Bytes;
use indicatif::ProgressBar;
use pawl_proto::{BackupMetadata, Configuration, EndRestore, Index, PartitionId, Term};
use prost::Message;
use serde_json::Value;

use super::directory::{self, CONFIGURATION, METADATA, Manifest};
use super::{in_parallel, partition_name, partitions, versioned_path};
use crate::cli::{BackupArgs, RestoreArgs};
use crate::progress::progress_bar;
use crate::remote::{BinaryResponse, RemoteCluster, printable};

const PROGRESS_TEMPLATE: &str = "{bytes} of {total_bytes}";

/// A backup in which every file has passed its checksum.
struct VerifiedBackup<'a> {
    directory: &'a Path,
    manifest: Manifest,
    metadata: BackupMetadata,
    configuration: Option<Configuration>,
    bytes: u64,
}

pub fn restore(
    RestoreArgs { backup: BackupArgs { directory, cluster }, check }: &RestoreArgs,
) -> Result<()> {
    // Connect first, so that a wrong address fails before the lengthy verification.
    let cluster = (!check).then(|| RemoteCluster::new(cluster.endpoints()?)).transpose()?;
    cluster
        .as_ref()
        .map(RemoteCluster::fetch_info)
        .transpose()
        .context("Pawl is unreachable or not ready")?;

    let backup = VerifiedBackup::verify(directory)
        .with_context(|| format!("cannot restore from {}", directory.display()))?;
    let indices = backup.metadata.indices.len();
    let Some(cluster) = cluster else {
        println!(
            "{} contains a complete backup, and all checksums match. Indices: {indices}.",
            directory.display()
        );
        return Ok(());
    };

    let begin_response = send(&cluster, "PUT", "/_restore", backup.metadata.encode_to_vec().into());
    let begin_response =
        serde_json::from_slice(&begin_response.context("cannot begin the restore")?)?;
    backup.upload(&cluster, &begin_response).context("the restore did not finish; run it again")?;
    println!("Restored. Indices: {indices}, users: {}.", backup.metadata.accounts.users.len());
    Ok(())
}

impl<'a> VerifiedBackup<'a> {
    fn verify(directory: &'a Path) -> Result<Self> {
        let manifest = Manifest::read(directory)?;
        let metadata: BackupMetadata = manifest.decode(directory, METADATA)?;
        let configuration =
            manifest.lists(CONFIGURATION).then(|| manifest.decode(directory, CONFIGURATION));
        let configuration = configuration.transpose()?;

        let files: Vec<String> = metadata
            .indices
            .iter()
            .flat_map(partitions)
            .map(|(_, it)| directory::file_name(it))
            .collect();
        let bytes = files
            .iter()
            .filter_map(|name| directory.join(name).metadata().ok())
            .map(|it| it.len())
            .sum();
        let bar = progress_bar("check", bytes, PROGRESS_TEMPLATE);
        in_parallel(&files, |name| {
            manifest.for_each_message(directory, name, |page| {
                bar.inc(page.len() as u64);
                Ok(())
            })
        })?;
        bar.finish_and_clear();
        Ok(Self { directory, manifest, metadata, configuration, bytes })
    }

    /// Uploads every partition, and ends the restore. `begin_response` is the cluster's response to
    /// the metadata, which gives each index's new id and the restore's first term.
    fn upload(&self, cluster: &RemoteCluster, begin_response: &Value) -> Result<()> {
        let partitions = self.metadata.indices.iter().flat_map(partitions);
        let bar = progress_bar("restore", self.bytes, PROGRESS_TEMPLATE);
        in_parallel(
            &partitions.collect::<Vec<_>>(),
            |&(index, partition): &(&Index, PartitionId)| {
                let id = begin_response["ids"][&index.name]
                    .as_str()
                    .context("the cluster did not create the index");
                id.and_then(|id| self.upload_partition(cluster, partition, id, &bar)).with_context(
                    || printable(&format!("[{}][{}]", index.name, partition_name(partition))),
                )
            },
        )?;
        bar.finish_and_clear();

        let first_term =
            Term(begin_response["first_term"].as_u64().context("the response has no first_term")?);
        let end = EndRestore {
            first_term,
            accounts: self.metadata.accounts.clone(),
            configuration: self.configuration.clone(),
            configuration_version: None,
        };
        send(cluster, "POST", "/_restore", end.encode_to_vec().into()).map(drop)
    }

    fn upload_partition(
        &self,
        cluster: &RemoteCluster,
        partition: PartitionId,
        new_id: &str,
        bar: &ProgressBar,
    ) -> Result<()> {
        let path = format!("/_restore/{new_id}/{}", partition_name(partition));
        self.manifest.for_each_message(self.directory, &directory::file_name(partition), |page| {
            bar.inc(page.len() as u64);
            send(cluster, "POST", &path, page).map(drop)
        })
    }
}

/// Sends a request, and retries it only after a 429 or 503, when no part of it is still in flight.
/// A page that got no response might yet arrive after a later page, and undo it.
fn send(cluster: &RemoteCluster, method: &str, path: &str, body: Bytes) -> Result<Bytes> {
    let is_rejected = |response: &Result<BinaryResponse>| {
        matches!(response, Ok(BinaryResponse { status: 429 | 503, .. }))
    };
    cluster.request_bytes(method, &versioned_path(path), body, is_rejected)?.success_body()
}
