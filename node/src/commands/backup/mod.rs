//! `pawl backup` and `pawl restore`. Both are clients, and hold only a page of each lane at a time.
//!
//! A backup is a [`directory`] with the cluster's metadata, and for each shard, and each index's lock
//! documents, the pages that add up to it at one committed point.

mod create;
mod directory;
pub(crate) mod pages;
mod restore;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use pawl_proto::{BACKUP_FORMAT, Index, PartitionId};

pub use create::create;
pub use restore::restore;

const MAX_CONCURRENT_PARTITIONS: usize = 4;

/// The shards of an index, and its lock documents.
fn partitions(index: &Index) -> impl Iterator<Item = (&Index, PartitionId)> {
    let shards = (0..index.shards.len() as u32).map(Some).chain([None]);
    shards.map(move |shard| (index, PartitionId { index: index.id, shard }))
}

/// What follows the index in the name of a lane's file, and in its URL.
fn partition_name(partition: PartitionId) -> String {
    partition.shard.map_or("locks".into(), |shard| shard.to_string())
}

pub(crate) fn versioned_path(path: &str) -> String {
    format!("{path}?format={BACKUP_FORMAT}")
}

/// Works on several items at a time. After a failure no further one is begun.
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
        let results = workers.into_iter().map(|it| it.join().expect("a panic ends the process"));
        Ok(results.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    })
}
