//! Reads a page of an index's change feed from its shards, and waits for changes if there are none.
//!
//! A cursor has a position in each shard (`document/changes.rs`). A page shares its size among the
//! shards, and asks those that have more again until it is full. So everything that a shard returns
//! goes on the page, and nothing is read twice.
//!
//! # Splits
//!
//! The position of a shard that has been split still names that shard. Its records are read from
//! the successor that has kept its number, up to where its log ended. Only then is the position
//! replaced with one for each child. So a document's changes stay in order.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::{select_all, try_join_all};
use pawl_proto::operation::Action;
use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use pawl_proto::{
    ChangeFilter, ChangePage, Document, DocumentChange, FeedCursor, FeedPosition, Index, IndexId,
    Operation, PartitionId, ReadChanges, Rejection, ShardCursor, TransactionRef,
};
use prost::Message;
use tokio::time::Instant;

use super::commit_watch::CommitWatch;
use super::{Client, Deadline};
use crate::document::blocks;
use crate::env::{MemoryReservation, RequestFailure};
use crate::limits::{CHANGE_PAGE_BYTES, MAX_CONCURRENT_SHARD_REQUESTS, MAX_READS_PER_CHANGE_PAGE};
use crate::metadata::Catalog;
use crate::storage::key;
use crate::timing::{MAX_FILTERED_READ_PAUSE, TICK};

/// Where a reader starts.
#[derive(Clone, Debug)]
pub enum Since {
    /// With the documents that exist.
    Beginning,
    /// With the next change.
    Now,
    /// Where an earlier page ended.
    Cursor(FeedCursor),
}

/// A request for one page of changes.
#[derive(Clone, Debug)]
pub struct ChangesRequest {
    /// The index.
    pub index: IndexId,
    /// Where the page begins.
    pub since: Since,
    /// The documents whose changes to return.
    pub filter: ChangeFilter,
    /// The most changes to return. At least 1.
    pub size: usize,
    /// How long to wait for a change, if there is none.
    pub wait: Duration,
    /// How long each read may wait for a shard.
    pub timeout: Duration,
}

/// One version of a document, or its delete.
#[derive(Clone, Debug)]
pub struct Change {
    key: Bytes,
    /// The document, or its tombstone.
    pub document: Document,
    /// The transaction that the write was part of.
    pub transaction: Option<TransactionRef>,
    /// Whether the document existed before the reader began.
    pub is_snapshot: bool,
}

impl Change {
    fn decode(change: DocumentChange) -> Option<Self> {
        key::is_document(&change.key).then(|| key::id_and_type(&change.key))??;
        Some(Self {
            is_snapshot: change.is_snapshot(),
            key: change.key,
            document: Document::decode(change.document).ok()?,
            transaction: change.transaction,
        })
    }

    /// The document's id and type.
    pub fn id_and_type(&self) -> (&str, &str) {
        key::id_and_type(&self.key).expect("the key was checked when it was decoded")
    }
}

/// A page of changes.
#[derive(Clone, Debug)]
pub struct ChangesPage {
    /// In order for each document.
    pub changes: Vec<Change>,
    /// Where the next page begins.
    pub cursor: FeedCursor,
    /// Whether the reader now has every change that was acknowledged before its request.
    pub is_caught_up: bool,
}

/// Why there is no page. The reader's cursor stays valid unless it has expired.
#[derive(Clone, Debug, PartialEq)]
pub enum ChangesError {
    /// The index does not have the change feed turned on.
    Disabled,
    /// The cursor is that of another index.
    OtherIndex,
    /// Some changes since the cursor are no longer kept, or may have been lost in a salvage.
    Expired,
    /// The cursor does not describe the shards of the index.
    InvalidCursor,
    /// A shard rejected the read.
    Rejected(Rejection),
    /// A shard did not reply.
    Failed(RequestFailure),
}

impl From<RequestFailure> for ChangesError {
    fn from(failure: RequestFailure) -> Self {
        Self::Failed(failure)
    }
}

type Result<T> = std::result::Result<T, ChangesError>;

/// A page that is being collected.
struct PageReader<'a> {
    client: &'a Client,
    request: &'a ChangesRequest,
    reservation: &'a Arc<MemoryReservation>,
    /// The shards that may have more changes, and those that had none left when they were read.
    unfinished: VecDeque<ShardCursor>,
    finished: Vec<ShardCursor>,
    /// For finished shards, by their numbers.
    watches: BTreeMap<u32, CommitWatch>,
    changes: Vec<Change>,
    bytes: usize,
}

impl Client {
    /// Returns the next page of changes. The caller's catalog must be up to date.
    pub async fn changes(
        &self,
        request: &ChangesRequest,
        reservation: &Arc<MemoryReservation>,
    ) -> Result<ChangesPage> {
        let catalog = self.catalog();
        let index = self.check_feed(&catalog, request.index)?;
        let mut unfinished = VecDeque::from(start_positions(index, &request.since)?);
        drop(catalog);

        // Begin with a random shard, so that a busy one cannot starve the others.
        unfinished.rotate_left((self.random() % unfinished.len() as u64) as usize);
        let mut reader = PageReader {
            client: self,
            request,
            reservation,
            unfinished,
            finished: Vec::new(),
            watches: BTreeMap::new(),
            changes: Vec::new(),
            bytes: 0,
        };

        let wait = Deadline::after(request.wait);
        let mut pause = Duration::ZERO;
        reader.fill().await?;
        while reader.changes.is_empty() && !wait.remaining().is_zero() {
            // A filter may reject every change of a busy shard. Reading after each would cost more
            // than the writes do.
            let start = Instant::now();
            if !pause.is_zero() {
                tokio::time::sleep(pause.min(wait.remaining())).await;
            }
            if reader.unfinished.is_empty() {
                tokio::time::timeout(wait.remaining(), reader.await_commit()).await.ok();
            }
            pause = match start.elapsed() > pause + MAX_FILTERED_READ_PAUSE {
                true => Duration::ZERO,
                false => (2 * pause).clamp(Duration::from_millis(1), MAX_FILTERED_READ_PAUSE),
            };
            reader.fill().await?;
        }
        Ok(reader.into_page())
    }

    /// Returns the index, if the requester may read its change feed.
    fn check_feed<'a>(&self, catalog: &'a Catalog, id: IndexId) -> Result<&'a Index> {
        let index = catalog.index(id).ok_or(RequestFailure::NoIndex)?;
        self.check_partition(index.partition(0))?;
        if catalog.is_restoring {
            return Err(RequestFailure::Restoring.into());
        }
        blocks::check_read(index)
            .map_err(|it| ChangesError::Rejected(Rejection { reason: Some(it) }))?;
        index.settings.changes_retention_ms.map(|_| index).ok_or(ChangesError::Disabled)
    }
}

/// Returns a reader's position in each shard.
fn start_positions(index: &Index, since: &Since) -> Result<Vec<ShardCursor>> {
    let snapshot_key = match since {
        Since::Beginning => Some(Bytes::new()),
        Since::Now => None,
        Since::Cursor(cursor) if cursor.index != index.id => return Err(ChangesError::OtherIndex),
        Since::Cursor(cursor) => {
            return check_coverage(index, cursor).map(|()| cursor.shards.clone());
        }
    };
    let position = FeedPosition { snapshot_key, ..FeedPosition::default() };
    Ok(index.partitions().map(|partition| shard_cursor(partition, position.clone())).collect())
}

/// Checks that every current shard descends from exactly one shard of the cursor.
fn check_coverage(index: &Index, cursor: &FeedCursor) -> Result<()> {
    let mut is_covered = vec![false; index.shards.len()];
    for ShardCursor { generation, shard, .. } in &cursor.shards {
        // Only a salvage can take a split back.
        if *generation > index.generation() {
            return Err(ChangesError::Expired);
        }
        if *shard >= index.shard_count(*generation) {
            return Err(ChangesError::InvalidCursor);
        }
        let partition = PartitionId::new(index.id, *generation, *shard);
        for current in index.descendants(partition, index.generation()) {
            if std::mem::replace(&mut is_covered[current.shard() as usize], true) {
                return Err(ChangesError::InvalidCursor);
            }
        }
    }
    is_covered.iter().all(|it| *it).then_some(()).ok_or(ChangesError::InvalidCursor)
}

fn shard_cursor(partition: PartitionId, position: FeedPosition) -> ShardCursor {
    ShardCursor { generation: partition.generation(), shard: partition.shard(), position }
}

impl PageReader<'_> {
    fn partition(&self, cursor: &ShardCursor) -> PartitionId {
        PartitionId::new(self.request.index, cursor.generation, cursor.shard)
    }

    /// Reads from the unfinished shards until the page is full, none has more, or much has been
    /// read that the filter rejected.
    async fn fill(&mut self) -> Result<()> {
        let mut reads = 0;
        while !self.unfinished.is_empty()
            && self.changes.len() < self.request.size
            && self.bytes < CHANGE_PAGE_BYTES
            && reads < MAX_READS_PER_CHANGE_PAGE
        {
            let room = self.request.size - self.changes.len();
            let count = self.unfinished.len().min(room).min(MAX_CONCURRENT_SHARD_REQUESTS);
            let cursors: Vec<ShardCursor> = self.unfinished.drain(..count).collect();
            let pages =
                cursors.iter().map(|it| self.read(it, room / count, CHANGE_PAGE_BYTES / count));
            let pages = try_join_all(pages).await?;

            // Only reads that leave something count, so that `now` gets the position of every
            // shard.
            reads += usize::from(pages.iter().any(|(page, _)| !page.is_last));
            for (cursor, (page, is_split)) in cursors.into_iter().zip(pages) {
                self.add(cursor, page, is_split)?;
            }
        }
        Ok(())
    }

    /// Reads from one shard. Also returns whether the page is that of a shard that has been split.
    async fn read(
        &self,
        cursor: &ShardCursor,
        max_changes: usize,
        max_bytes: usize,
    ) -> Result<(ChangePage, bool)> {
        let deadline = Deadline::after(self.request.timeout);
        loop {
            let catalog = self.client.catalog();
            let index = self.client.check_feed(&catalog, self.request.index)?;
            let until = index.split_end(self.partition(cursor)).map(|end| end.point);

            // There is nothing left to read from the old shard, and its records may be gone.
            let from = cursor.position.clone();
            if until.is_some() && (from.point.is_none() || from.point == until) {
                return Ok((ChangePage { changes: Vec::new(), next: from, is_last: true }, true));
            }

            let read = ReadChanges {
                from,
                until,
                filter: self.request.filter.clone(),
                max_changes: max_changes as u32,
                max_bytes: max_bytes as u64,
            };
            let action = Some(Action::ReadChanges(read.into()));
            let operations = vec![Operation { action, ..Operation::default() }];
            let partition = index.partition(cursor.shard);
            let read = self.client.execute_on_primary(
                partition,
                operations,
                deadline.remaining(),
                self.reservation,
            );
            let outcome = match read.await {
                Err(RequestFailure::ShardSplit) => continue,
                outcomes => outcomes?.pop().and_then(|outcome| outcome.kind),
            };

            match outcome {
                Some(Kind::Changes(page)) => return Ok((*page, until.is_some())),
                Some(Kind::Rejected(Rejection { reason: Some(Reason::CursorExpired(_)) })) => {
                    return Err(ChangesError::Expired);
                }
                // The primary has yet to act on the setting, or this node's catalog is behind.
                Some(Kind::Rejected(Rejection { reason: Some(Reason::FeedDisabled(_)) }))
                    if !deadline.remaining().is_zero() =>
                {
                    tokio::time::sleep(TICK).await;
                }
                Some(Kind::Rejected(rejection)) => return Err(ChangesError::Rejected(rejection)),
                _ => return Err(RequestFailure::NoPrimary.into()),
            }
        }
    }

    fn add(&mut self, cursor: ShardCursor, page: ChangePage, is_split: bool) -> Result<()> {
        for change in page.changes {
            self.bytes += change.document.len();
            self.changes.push(Change::decode(change).ok_or(RequestFailure::NoPrimary)?);
        }

        let partition = self.partition(&cursor);
        if !page.is_last {
            self.unfinished.push_back(shard_cursor(partition, page.next));
        } else if is_split {
            let catalog = self.client.catalog();
            let index = catalog.index(partition.index).ok_or(RequestFailure::NoIndex)?;
            let children = index.descendants(partition, partition.generation() + 1);
            self.unfinished.extend(children.map(|child| shard_cursor(child, page.next.clone())));
        } else {
            self.finished.push(shard_cursor(partition, page.next));
        }
        Ok(())
    }

    /// Waits until one of the finished shards may have more, and marks all that may as unfinished.
    async fn await_commit(&mut self) {
        // A watch is kept until it ends. Otherwise a busy shard would cancel those of the others
        // each time, before their replies could arrive.
        for cursor in &self.finished {
            let (partition, position) = (self.partition(cursor), cursor.position.point);
            let watch = || self.client.watch_commit(partition, position.unwrap_or_default());
            self.watches.entry(cursor.shard).or_insert_with(watch);
        }
        select_all(self.watches.values_mut().map(|watch| Box::pin(watch.wait()))).await;

        self.watches.retain(|_, watch| !watch.has_ended());
        let ended = self.finished.extract_if(.., |it| !self.watches.contains_key(&it.shard));
        self.unfinished.extend(ended);
    }

    fn into_page(self) -> ChangesPage {
        let is_caught_up = self.unfinished.is_empty();
        let mut shards = self.finished;
        shards.extend(self.unfinished);
        shards.sort_unstable_by_key(|cursor| cursor.shard);
        ChangesPage {
            changes: self.changes,
            cursor: FeedCursor { index: self.request.index, shards },
            is_caught_up,
        }
    }
}
