//! Copies partitions to their files, and brings them all to one *cut*.
//!
//! Each partition is read at its own time. A transaction that commits in between would be in the
//! files of some of its shards only. But the sequencer's batches are totally ordered, and each
//! shard reports the last one that its pages include. So once all are copied, the highest of those
//! is the cut, and every shard appends the changes from its log up to that batch.
//!
//! A log is kept only briefly. Shards that take part in transactions are therefore *followed* from
//! their last page until the others are copied too. A shard whose log is gone nonetheless is copied
//! again, which moves the cut.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use indicatif::ProgressBar;
use pawl_cluster::limits::BACKUP_PAGE_BYTES;
use pawl_proto::{BackupCursor, BatchId, Dump, DumpPage, IndexId, PartitionId, row};
use prost::Message;

use super::directory::{self, BackupFileWriter};
use super::{in_parallel, pages, partition_name, read_metadata};
use crate::remote::{BinaryResponse, RemoteCluster, printable};

/// Well below the time for which a shard retains its log after a page.
const FOLLOW_INTERVAL: Duration = Duration::from_secs(1);
/// How many times shards are copied again because their logs do not reach the cut.
const MAX_CUT_ATTEMPTS: usize = 10;

/// A partition, and the name of its index.
pub(super) type NamedPartition = (PartitionId, String);

/// A partition's file, whose pages add up to the partition at one point.
struct PartitionCopy {
    index_name: String,
    file: BackupFileWriter,
    /// That point. Absent if the index has been deleted or split.
    end: Option<BackupCursor>,
}

/// The partitions that a backup has copied so far.
pub(super) struct PartitionCopies<'a> {
    directory: &'a Path,
    cluster: &'a RemoteCluster,
    bar: &'a ProgressBar,
    /// A copy is taken out of the map while a thread works on it.
    copies: Mutex<BTreeMap<PartitionId, PartitionCopy>>,
}

impl<'a> PartitionCopies<'a> {
    pub fn new(directory: &'a Path, cluster: &'a RemoteCluster, bar: &'a ProgressBar) -> Self {
        Self { directory, cluster, bar, copies: Mutex::default() }
    }

    /// Copies these partitions, and then brings all copies to one cut.
    pub fn add(&self, mut partitions: Vec<NamedPartition>) -> Result<()> {
        for _ in 0..MAX_CUT_ATTEMPTS {
            self.copy_while_following(&partitions)?;
            let Some(cut) = self.cut() else { return Ok(()) };
            let shards = self.shards(|_| true);
            let expired = in_parallel(&shards, |shard| self.advance(*shard, Some(cut)))?;
            partitions = expired.into_iter().flatten().collect();
            if partitions.is_empty() {
                return Ok(());
            }
            partitions.iter().for_each(|(partition, _)| drop(self.copies().remove(partition)));
        }
        bail!("the shards are written faster than they can be read, or keep losing their primaries")
    }

    /// Whether the copies may have part of a transaction whose rest is on this shard, which has
    /// not been copied.
    pub fn may_share_transaction(&self, shard: PartitionId) -> Result<bool> {
        let Some(cut) = self.cut() else { return Ok(false) };
        let dump = Dump { after: None, bytes: 1, cut: Some(cut) };
        let response = pages::request_page(self.cluster, shard, dump)?;
        let Some(DumpPage { next, end, .. }) = self.decode(shard, response)? else {
            return Ok(false);
        };
        Ok(next.or(end).is_some_and(|cursor| cursor.last_batch.is_some()))
    }

    /// Forgets the copies of an index, which is about to be copied again.
    pub fn remove(&self, index: IndexId) {
        self.copies().retain(|partition, _| partition.index != index);
    }

    /// Syncs the files, and returns their names and checksums.
    pub fn finish(self) -> Result<BTreeMap<String, String>> {
        std::mem::take(&mut *self.copies()).into_values().map(|copy| copy.file.finish()).collect()
    }

    fn cut(&self) -> Option<BatchId> {
        self.copies().values().filter_map(|copy| copy.end.as_ref()?.last_batch).max()
    }

    /// Returns the copied shards whose last cursor satisfies `predicate`.
    fn shards(&self, predicate: impl Fn(&BackupCursor) -> bool) -> Vec<PartitionId> {
        let copies = self.copies();
        let matching = copies.iter().filter(|(_, copy)| copy.end.as_ref().is_some_and(&predicate));
        matching.map(|(partition, _)| *partition).filter(|it| it.shard.is_some()).collect()
    }

    fn copy_while_following(&self, partitions: &[NamedPartition]) -> Result<()> {
        let (is_copying, until_copied) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            let follower = scope.spawn(move || -> Result<()> {
                while until_copied.recv_timeout(FOLLOW_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    let followed = self.shards(|cursor| cursor.last_batch.is_some());
                    in_parallel(&followed, |shard| self.advance(*shard, None))?;
                }
                Ok(())
            });
            let copied = in_parallel(partitions, |(partition, index_name)| {
                self.copy(*partition, index_name).with_context(|| describe(*partition, index_name))
            });
            drop(is_copying);
            copied.and(follower.join().expect("a panic aborts the process"))
        })
    }

    /// Copies a partition to its file. The file is incomplete only if the index has been deleted or
    /// split.
    fn copy(&self, partition: PartitionId, index_name: &str) -> Result<()> {
        let new_copy = || {
            let file = BackupFileWriter::create(self.directory, &directory::file_name(partition))?;
            Ok(PartitionCopy { index_name: index_name.into(), file, end: None })
        };
        let (copy, error) =
            pages::read_partition(self.cluster, partition, new_copy, |copy, encoded, page| {
                let documents = page.rows.iter().filter(|it| it.kind() == row::Kind::Document);
                self.bar.inc(documents.count() as u64);
                copy.end = page.end;
                copy.file.push(encoded)
            })?;
        error.map(|error| self.decode(partition, error)).transpose()?;
        self.copies().insert(partition, copy);
        Ok(())
    }

    /// Appends a shard's changes up to `cut`, or else up to now. Returns the shard if its log no
    /// longer reaches back far enough.
    fn advance(&self, shard: PartitionId, cut: Option<BatchId>) -> Result<Option<NamedPartition>> {
        let mut copy = self.copies().remove(&shard).expect("one thread works on a copy at a time");
        let has_reached = self
            .append_changes(shard, &mut copy, cut)
            .with_context(|| describe(shard, &copy.index_name))?;
        let expired = (!has_reached).then(|| (shard, copy.index_name.clone()));
        self.copies().insert(shard, copy);
        Ok(expired)
    }

    fn append_changes(
        &self,
        shard: PartitionId,
        copy: &mut PartitionCopy,
        cut: Option<BatchId>,
    ) -> Result<bool> {
        loop {
            let dump = Dump { after: copy.end.clone(), bytes: BACKUP_PAGE_BYTES as u64, cut };
            let response = pages::request_page(self.cluster, shard, dump)?;
            if response.status == 410 {
                return Ok(false);
            }
            let encoded = response.bytes.clone();
            let DumpPage { rows, next, end } = self.decode(shard, response)?.unwrap_or_default();
            if !rows.is_empty() {
                copy.file.push(&encoded)?;
            }
            let is_done = next.is_none();
            copy.end = next.or(end);
            if is_done {
                return Ok(true);
            }
        }
    }

    /// Returns the page in a response, or `None` if the partition's index has been deleted or
    /// split.
    fn decode(&self, partition: PartitionId, response: BinaryResponse) -> Result<Option<DumpPage>> {
        if response.status == 409 || (response.status == 404 && self.is_deleted(partition.index)?) {
            return Ok(None);
        }
        Ok(Some(DumpPage::decode(response.success_body()?)?))
    }

    fn is_deleted(&self, index: IndexId) -> Result<bool> {
        Ok(read_metadata(self.cluster)?.indices.iter().all(|it| it.id != index))
    }

    fn copies(&self) -> MutexGuard<'_, BTreeMap<PartitionId, PartitionCopy>> {
        self.copies.lock().expect("a panic aborts the process")
    }
}

fn describe(partition: PartitionId, index_name: &str) -> String {
    printable(&format!("[{index_name}][{}]", partition_name(partition)))
}
