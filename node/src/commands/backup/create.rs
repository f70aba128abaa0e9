//! `pawl backup`: writes a running cluster's partitions and metadata to a directory.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use pawl_cluster::limits::MAX_BODY_BYTES;
use pawl_proto::{BackupMetadata, Index, IndexId};
use prost::Message;

use super::copies::PartitionCopies;
use super::directory::{self, BackupFileWriter, CONFIGURATION, METADATA, Manifest};
use super::{partitions, read_configuration, read_metadata};
use crate::cli::BackupArgs;
use crate::progress::progress_bar;
use crate::remote::RemoteCluster;

/// The number of passes over the indices. Each later pass copies the indices that were created
/// during the previous one, such as the new target of an alias. Indices that are created during
/// the last pass are omitted, unless they have the rest of a transaction that the backup includes.
const PASSES: usize = 3;
/// The limit on the passes, including those that such indices need.
const MAX_PASSES: usize = 10;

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

    let copies = PartitionCopies::new(directory, cluster, &bar);
    // The generation in which each index was copied. An index that is split is copied again.
    let mut seen = BTreeMap::<IndexId, u32>::new();
    for pass in 0.. {
        let mut new = Vec::new();
        for index in &metadata.indices {
            let is_new = match seen.get(&index.id) {
                Some(generation) => *generation != index.generation(),
                None => pass < PASSES || shares_transaction(index, &copies)?,
            };
            if is_new {
                seen.insert(index.id, index.generation());
                copies.remove(index.id);
                new.extend(partitions(index).map(|(_, it)| (it, index.name.clone())));
            }
        }
        if new.is_empty() {
            break;
        }
        ensure!(
            pass < MAX_PASSES,
            "transactions write to new indices faster than they can be read"
        );
        copies.add(new)?;
        metadata = read_metadata(cluster)?;
    }
    let mut files = copies.finish()?;
    bar.finish_and_clear();

    // Make the metadata and the files agree: omit the indices that were created too late to be
    // copied, and remove the files of indices that have been deleted.
    metadata.indices.retain(|index| seen.contains_key(&index.id));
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
    let configuration = Some(read_configuration(cluster)?).filter(|it| it.version > 0);
    let configuration = configuration.map(|it| (CONFIGURATION, it.encode_to_vec()));
    for (name, message) in configuration.into_iter().chain([(METADATA, metadata.encode_to_vec())]) {
        let mut file = BackupFileWriter::create(directory, name)?;
        file.push(&message)?;
        files.extend([file.finish()?]);
    }
    Manifest::write(directory, files)?;
    Ok(metadata.indices.len())
}

fn shares_transaction(index: &Index, copies: &PartitionCopies<'_>) -> Result<bool> {
    for (_, partition) in partitions(index) {
        if copies.may_share_transaction(partition)? {
            return Ok(true);
        }
    }
    Ok(false)
}
