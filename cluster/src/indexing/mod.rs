//! Keeps a search index for each copy on this node, and answers searches from them.
//!
//! An index is derived from the document table and holds no write back. The machine sends
//! [`SearchEvent`]s, and hears only answers in return:
//!
//! - Each whole copy has a [`indexer`], which is told the documents that have reached the table,
//!   and indexes them. A primary's follower keeps up. A replica's takes only spare time, so that a
//!   failover has little left to do.
//! - A search comes to the primary like any read. Once it is safe to answer, the machine passes it
//!   on with the point that the index must have reached, and it is [`serve`]d when that is so.
//!
//! Lock documents have a follower on the Raft leader, which reads them from memory.
//!
//! No fault of a disk stops the finder, or changes an answer:
//!
//! | fault                    | what happens                                                          |
//! | ------------------------ | --------------------------------------------------------------------- |
//! | a search file is damaged | A read or the [`scrubber`] finds it. Its documents are indexed again. |
//! | the disk is full         | Indexing stops short of it, as [`space`] describes. Merges free room. |
//! | a table read fails       | It is retried.                                                        |
//!
//! Searches wait meanwhile. One that runs out of time is told the reason.

mod backlog;
mod buffered_rows;
mod contexts;
mod files;
mod indexer;
mod merge_scheduler;
mod pool;
mod row_cursor;
mod scrubber;
mod segment_file;
mod segment_store;
mod serve;
mod shortage;
mod snapshots;
mod space;
mod throttle;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures::FutureExt;
use pawl_proto::search_failure::Cause;
use pawl_proto::{ForwardReply, Incarnation, NodeId, PartitionId, SeqNo, StoreId};
use pawl_search::SegmentCache;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use self::backlog::Backlog;
use self::contexts::SearchContexts;
use self::files::SearchStorage;
use self::pool::ThreadPool;
use self::row_cursor::RowSource;
use self::scrubber::SearchScrubber;
use self::shortage::KeyBudget;
use self::space::SpaceTracker;
use self::throttle::Throttle;
use crate::client::Client;
use crate::env::{SearchEvent, ShardSearch};
use crate::host::{BlobStore, Workers};
use crate::limits::{MAX_OPEN_SEARCHES, SEARCH_CACHE_BYTES, Sizes};
use crate::storage::Table;

/// What all of the finder's tasks work with.
struct Shared {
    client: Client,
    table: Arc<Table>,
    storage: Arc<SearchStorage>,
    sizes: Sizes,
    /// Apart, so that no search waits for an index that it does not need, and no index for a merge.
    search_pool: ThreadPool,
    index_pool: ThreadPool,
    merge_pool: ThreadPool,
    throttle: Throttle,
    /// The bytes that are left for [`buffered_rows`] rows.
    row_budget: Arc<Semaphore>,
    skipped_key_budget: KeyBudget,
    contexts: SearchContexts,
    scrubber: SearchScrubber,
}

pub(crate) struct SearchService {
    shared: Arc<Shared>,
    backlogs: BTreeMap<PartitionId, Arc<Backlog>>,
    /// The asks that are being served. A sender that has to wait sends again.
    in_flight: BTreeSet<(NodeId, Incarnation, u64)>,
    tasks: JoinSet<Option<(NodeId, ForwardReply)>>,
}

impl SearchService {
    /// The files of all stores but the `live_stores` ones are removed.
    pub fn start(
        client: Client,
        table: Arc<Table>,
        blob_store: Arc<dyn BlobStore>,
        sizes: Sizes,
        workers: &dyn Workers,
        live_stores: &BTreeSet<StoreId>,
    ) -> io::Result<Self> {
        files::remove_orphans(blob_store.as_ref(), live_stores);
        let cores = workers.cores();
        let index_pool = ThreadPool::start("index", cores.div_ceil(2), workers)?;
        let storage = Arc::new(SearchStorage {
            space: SpaceTracker::new(blob_store.clone(), sizes.search_unwritten_bytes),
            blob_store,
            cache: SegmentCache::new(SEARCH_CACHE_BYTES),
            min_file_bytes: sizes.min_search_file_bytes,
            client: client.clone(),
            removal_pool: index_pool.clone(),
        });
        let shared = Arc::new(Shared {
            client,
            table,
            storage,
            sizes,
            search_pool: ThreadPool::start("search", cores, workers)?,
            index_pool,
            merge_pool: ThreadPool::start("merge", cores.div_ceil(4), workers)?,
            throttle: Throttle::default(),
            row_budget: Semaphore::new(sizes.search_buffered_bytes).into(),
            skipped_key_budget: KeyBudget {
                used_bytes: Arc::default(),
                max_bytes: sizes.search_backlog_bytes / 4,
            },
            contexts: SearchContexts::default(),
            scrubber: SearchScrubber::default(),
        });
        let mut tasks = JoinSet::new();
        tasks.spawn(contexts::expire(shared.clone()).map(|()| None));
        tasks.spawn(space::monitor(shared.clone()).map(|()| None));
        tasks.spawn(scrubber::run(shared.clone()).map(|()| None));
        Ok(Self { shared, backlogs: BTreeMap::new(), in_flight: BTreeSet::new(), tasks })
    }

    /// This must come before the table is given the same turn's jobs: a copy's rows may be purged
    /// only once nothing more will be published from them, and written only once that is expected.
    pub fn handle(&mut self, event: SearchEvent) {
        match event {
            SearchEvent::CopyReady { partition, store, pending, term_history, is_primary } => {
                self.backlog(partition, RowSource::Store(store), pending)
                    .set_role(term_history, is_primary);
            }
            SearchEvent::Applying { partition, point } => {
                self.backlogs.get(&partition).inspect(|backlog| backlog.set_horizon(point));
            }
            SearchEvent::Applied { partition, changes, point } => {
                self.shared.throttle.activity.fetch_add(1, Relaxed);
                self.backlogs.get(&partition).inspect(|backlog| backlog.add(&changes, point));
            }
            SearchEvent::CopyClosed(partition) => {
                drop(self.backlogs.remove(&partition).inspect(|it| it.close()))
            }
            SearchEvent::LockDocuments { partition, rows, point } => {
                self.backlog(partition, RowSource::Memory(rows.clone()), point..point)
                    .replace_rows(rows, point);
            }
            SearchEvent::Search(request) => self.search(*request),
        }
    }

    /// Lets go of the lock documents of indices that are gone.
    pub fn on_catalog_changed(&mut self) {
        let catalog = self.shared.client.catalog();
        let is_gone = |partition: &PartitionId, _: &mut _| {
            partition.shard.is_none() && catalog.index(partition.index).is_none()
        };
        self.backlogs.extract_if(.., is_gone).for_each(|(_, backlog)| backlog.close());
    }

    /// The next answer, and who it is for.
    pub async fn next_reply(&mut self) -> (NodeId, ForwardReply) {
        loop {
            let ended = self.tasks.join_next().await.expect("one task never ends");
            if let Some((reply_to, reply)) = ended.expect("a panic ends the node") {
                self.in_flight.remove(&(reply_to, reply.incarnation, reply.number));
                return (reply_to, reply);
            }
        }
    }

    fn backlog(
        &mut self,
        partition: PartitionId,
        source: RowSource,
        pending: Range<SeqNo>,
    ) -> &Backlog {
        self.backlogs.entry(partition).or_insert_with(|| {
            let backlog = Arc::new(Backlog::new(source, pending.start, self.shared.clone()));
            let indexer = indexer::run(partition, pending, backlog.clone(), self.shared.clone());
            self.tasks.spawn(indexer.map(|()| None));
            self.shared.scrubber.add(partition, &backlog);
            backlog
        })
    }

    fn search(&mut self, search: ShardSearch) {
        if !self.in_flight.insert((search.reply_to, search.reply.incarnation, search.reply.number))
        {
            return;
        }
        self.shared.throttle.activity.fetch_add(1, Relaxed);
        if self.in_flight.len() > MAX_OPEN_SEARCHES {
            let reason = format!(
                "a node has reached its limit of {MAX_OPEN_SEARCHES} shards being searched"
            );
            let rejection =
                serve::failure_result(Cause::Overloaded, "es_rejected_execution_exception", reason);
            self.tasks.spawn(std::future::ready(Some(serve::reply(
                search.reply_to,
                search.reply,
                Some(rejection),
            ))));
            return;
        }
        let backlog = self.backlogs.get(&search.reply.partition).cloned();
        self.tasks.spawn(serve::serve(search, backlog, self.shared.clone()).map(Some));
    }
}
