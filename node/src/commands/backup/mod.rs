//! `pawl backup` and `pawl restore`: full, online backups of a whole cluster.
//!
//! Both commands are HTTP clients. They work on a few partitions at a time, and keep only one page
//! of each in memory.
//!
//! # Backup
//!
//! A backup is a [`directory`] with the cluster's metadata and one file for each partition: each
//! shard, and each index's lock documents. The file is a sequence of [`pages`] which, applied in
//! order, give the partition's rows at one committed point. Different partitions are captured at
//! different points, all after the start of the backup, but no transaction lies partly before and
//! partly after those points ([`copies`]).
//!
//! # Restore
//!
//! 1. Verify the checksum of every file.
//! 2. Send the metadata. The cluster creates the indices under new ids, and rejects requests for
//!    indices and locks until the restore ends.
//! 3. Send the pages of each partition, in order.
//! 4. End the restore, which adds the backup's accounts, templates and cluster settings.
//!
//! An interrupted restore is not resumed. Running it again starts from the beginning.
//!
//! | rule | without it |
//! | --- | --- |
//! | The saved metadata is read after the rows. | A row has a field or a fencing token that the metadata does not know. |
//! | The manifest is written last, after every other file is synced. | An interrupted backup looks complete. |
//! | A restore verifies all files before it writes. | Damage is found only when the cluster is half restored. |
//! | A restore never resends a page that got no response. | The first attempt arrives after a later page, and undoes it. |
//!
//! `create.rs` and `restore.rs` hold the two commands. The server's side is in `http/api/backup`.

mod copies;
mod create;
mod directory;
pub(crate) mod pages;
mod restore;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use pawl_proto::{BACKUP_FORMAT, BackupMetadata, Configuration, Index, PartitionId};
use prost::Message;

use crate::remote::{RemoteCluster, is_transient_failure};

pub use create::create;
pub use restore::restore;

const MAX_CONCURRENT_PARTITIONS: usize = 4;

/// Returns the partitions of an index: its shards, and then its lock documents.
fn partitions(index: &Index) -> impl Iterator<Item = (&Index, PartitionId)> {
    let partitions = index.partitions().chain([PartitionId::lock_documents(index.id)]);
    partitions.map(move |partition| (index, partition))
}

/// Returns the name that identifies a partition within its index, in file names and URLs.
fn partition_name(partition: PartitionId) -> String {
    partition.shard.map_or("locks".into(), |shard| shard.to_string())
}

/// Adds the backup format to a request's path, so that a node with another format rejects the
/// request.
pub(crate) fn versioned_path(path: &str) -> String {
    format!("{path}?format={BACKUP_FORMAT}")
}

fn read_metadata(cluster: &RemoteCluster) -> Result<BackupMetadata> {
    let path = versioned_path("/_backup");
    let response = cluster.request_bytes("GET", &path, Default::default(), is_transient_failure)?;
    Ok(BackupMetadata::decode(response.success_body()?)?)
}

/// Returns the cluster's templates and persistent settings.
fn read_configuration(cluster: &RemoteCluster) -> Result<Configuration> {
    let path = versioned_path("/_backup") + "&part=configuration";
    let response = cluster.request_bytes("GET", &path, Default::default(), is_transient_failure)?;
    Ok(Configuration::decode(response.success_body()?)?)
}

/// Runs `work` on several items at a time, and returns the results in no particular order. After a
/// failure, no further item is started.
fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let next = AtomicUsize::new(0);
    let worker = || -> Result<Vec<R>> {
        let results = std::iter::from_fn(|| items.get(next.fetch_add(1, Relaxed))).map(&work);
        results.collect::<Result<_>>().inspect_err(|_| next.store(items.len(), Relaxed))
    };
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..MAX_CONCURRENT_PARTITIONS).map(|_| scope.spawn(worker)).collect();
        let results = workers.into_iter().map(|it| it.join().expect("a panic aborts the process"));
        Ok(results.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    })
}
