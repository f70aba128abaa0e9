//! `pawl backup`: writes a running cluster's partitions and metadata to a directory.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use pawl_cluster::limits::MAX_BODY_BYTES;
use pawl_proto::{BackupMetadata, Index, IndexId, PartitionId, row};
use prost::Message;

use super::directory::{self, BackupFileWriter, METADATA, Manifest};
use super::{in_parallel, pages, partition_name, partitions, versioned_path};
use crate::cli::BackupArgs;
use crate::progress::progress_bar;
use crate::remote::{RemoteCluster, is_transient_failure, printable};

/// The maximum number of passes over the indices. Each later pass copies the indices that were
/// created during the previous one, such as the new target of an alias. Indices that are created
/// during the last pass are omitted.
const MAX_PASSES: usize = 3;

pub fn create(BackupArgs { directory, cluster }: &BackupArgs) -> Result<()> {
    let cluster = RemoteCluster::new(cluster.endpoints()?)?;
    cluster.fetch_info().context("Pawl is unreachable or not ready")?;
    let metadata = read_metadata(&cluster)?;
    let indices =
        directory::create(directory).and_then(|()| write_backup(directory, &cluster, metadata));
    let indices =
        indices.with_context(|| format!("cannot back up into {}", directory.display()))?;
    println!("{} contains a complete backup. Indices: {indices}.", directory.display());
    Ok(())
}

/// Writes the backup, and returns its number of indices.
///
/// The saved metadata is read after the rows, so it covers every field and fencing token in them.
fn write_backup(
    directory: &Path,
    cluster: &RemoteCluster,
    mut metadata: BackupMetadata,
) -> Result<usize> {
    let overview = cluster.request("GET", "/_overview", "")?.json()?;
    let counts = overview["indices"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|it| it["documents"].as_u64());
    let bar = progress_bar("backup", counts.sum(), "{human_pos} of about {human_len} documents");

    let mut files = BTreeMap::new();
    let mut seen = BTreeSet::<IndexId>::new();
    for _ in 0..MAX_PASSES {
        let new: Vec<_> =
            metadata.indices.iter().filter(|it| seen.insert(it.id)).flat_map(partitions).collect();
        if new.is_empty() {
            break;
        }
        let copy = |&(index, partition): &(&Index, PartitionId)| {
            copy_partition(directory, cluster, partition, &bar).with_context(|| {
                printable(&format!("[{}][{}]", index.name, partition_name(partition)))
            })
        };
        files.extend(in_parallel(&new, copy)?);
        metadata = read_metadata(cluster)?;
    }
    bar.finish_and_clear();

    // Make the metadata and the files agree: omit the indices that were created too late to be
    // copied, and remove the files of indices that have been deleted.
    metadata.indices.retain(|index| seen.contains(&index.id));
    let referenced: BTreeSet<String> = metadata
        .indices
        .iter()
        .flat_map(partitions)
        .map(|(_, it)| directory::file_name(it))
        .collect();
    for (deleted, _) in files.extract_if(.., |name, _| !referenced.contains(name)) {
        std::fs::remove_file(directory.join(deleted))?;
    }

    ensure!(
        metadata.encoded_len() <= MAX_BODY_BYTES,
        "the metadata exceeds the {MAX_BODY_BYTES} bytes that a restore accepts"
    );
    let mut file = BackupFileWriter::create(directory, METADATA)?;
    file.push(&metadata.encode_to_vec())?;
    files.extend([file.finish()?]);
    Manifest::write(directory, files)?;
    Ok(metadata.indices.len())
}

fn read_metadata(cluster: &RemoteCluster) -> Result<BackupMetadata> {
    let response = cluster.request_bytes(
        "GET",
        &versioned_path("/_backup"),
        Default::default(),
        is_transient_failure,
    )?;
    Ok(BackupMetadata::decode(response.success_body()?)?)
}

/// Copies a partition to its file, and returns the file's name and checksum. The file is incomplete
/// only if the index has been deleted, in which case the caller removes it.
fn copy_partition(
    directory: &Path,
    cluster: &RemoteCluster,
    partition: PartitionId,
    bar: &ProgressBar,
) -> Result<(String, String)> {
    let new_writer = || BackupFileWriter::create(directory, &directory::file_name(partition));
    let (file, error) =
        pages::read_partition(cluster, partition, new_writer, |file, encoded, rows| {
            bar.inc(rows.iter().filter(|it| it.kind() == row::Kind::Document).count() as u64);
            file.push(encoded)
        })?;
    if let Some(error) = error
        && !(error.status == 404 && is_deleted(cluster, partition.index)?)
    {
        error.success_body()?;
    }
    file.finish()
}

fn is_deleted(cluster: &RemoteCluster, index: IndexId) -> Result<bool> {
    Ok(read_metadata(cluster)?.indices.iter().all(|it| it.id != index))
}
