//! The search service: maintains a search index for each shard copy on this node, and executes
//! searches against those indices.
//!
//! Unlike Elasticsearch, which adds a document to Lucene as part of the write, Pawl derives its
//! indices from the table asynchronously. No write waits for indexing. Instead, a search waits
//! until the index includes the writes that the search must see.
//!
//! The service runs beside the state machine. The state machine sends it [`SearchEvent`]s, and gets
//! nothing back except the replies to searches.
//!
//! # Indexing
//!
//! 1. When a copy has applied committed entries to the table, the keys of the changed documents are
//!    added to the copy's [`Backlog`].
//! 2. The copy's [`indexer`] task takes the backlog. It marks the old versions of those documents
//!    as deleted, and builds immutable segments from the new versions, as Lucene does.
//! 3. The indexer publishes a *snapshot* of the index, together with the position in the log that
//!    the snapshot has reached.
//! 4. In the background, segments are merged, and a *checkpoint* of the snapshot is saved so that a
//!    restart can resume from it.
//!
//! Every complete copy has an indexer. A primary's keeps up with the writes. A replica's is
//! [throttled](throttle) to the node's spare time, and exists so that little is left to index after
//! a failover. Lock documents have an indexer on the Raft leader, which reads them from memory.
//!
//! # Searching
//!
//! 1. A search is sent to the primary, and waits there like any other read.
//! 2. Once it is safe to reply, the state machine passes the search on, with the position in the
//!    log that the index must have reached.
//! 3. [`serve`] waits for such a snapshot, and runs the query on a thread pool.
//! 4. If a later request will need the same snapshot, it is kept in a search [context](contexts).
//!
//! # Why search files are never synced
//!
//! The table holds only committed entries, and every indexed document carries the stamp of its
//! write. So an indexer can always compare the stamps in its segments with those in the table, and
//! index the difference. This is called a *scan*. It makes any set of segments a valid starting
//! point, and is the fallback whenever the changes are unknown: after a restart without a usable
//! checkpoint, when the backlog overflows, or when a segment is damaged or incompatible with a new
//! mapping.
//!
//! # Disk faults
//!
//! No disk fault stops the service or changes the result of a search:
//!
//! | fault                 | response                                                            |
//! | --------------------- | ------------------------------------------------------------------- |
//! | a damaged search file | A read or the [`scrubber`] finds it. Its documents are reindexed.   |
//! | a full disk           | Indexing pauses before that (see [`space`]), and merges free space. |
//! | a failed table read   | The read is retried.                                                |
//!
//! Searches wait in the meantime. A search that runs out of time reports the reason for the stall.
//!
//! # Files
//!
//! | module                         | contents                                         |
//! | ------------------------------ | ------------------------------------------------ |
//! | [`backlog`], [`buffered_rows`] | The changes that are waiting to be indexed.      |
//! | [`indexer`], [`row_cursor`]    | The indexing task, and how it reads rows.        |
//! | [`merge_scheduler`]            | Chooses and runs segment merges.                 |
//! | [`forced_merges`]              | The merges that clients have asked for.          |
//! | [`remap`]                      | Indexing for a new mapping, beside the old one.  |
//! | [`snapshots`]                  | Chooses the snapshot for a search.               |
//! | [`serve`], [`contexts`]        | Executes searches, and keeps their contexts.     |
//! | [`segment_store`]              | Checkpoints, and the lifetime of files.          |
//! | [`files`], [`segment_file`]    | Reads and writes search files.                   |
//! | [`space`], [`shortage`]        | Disk space accounting, and running out of space. |
//! | [`throttle`], [`pool`]         | The limit on replica indexing, and the threads.  |
//! | [`scrubber`]                   | Verifies search files in the background.         |
//! | [`usage`]                      | Statistics of each copy's space and work.        |

mod backlog;
mod buffered_rows;
mod contexts;
mod files;
mod forced_merges;
mod indexer;
mod merge_scheduler;
mod pool;
mod remap;
mod row_cursor;
mod scrubber;
mod segment_file;
mod segment_store;
mod serve;
mod shortage;
mod snapshots;
mod space;
mod throttle;
mod usage;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures::FutureExt;
use pawl_proto::search::Phase;
use pawl_proto::search_failure::Cause;
use pawl_proto::{ForwardReply, Incarnation, NodeId, PartitionId, SeqNo, StoreId};
use pawl_search::SegmentCache;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

pub use usage::ProcessProbe;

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

/// The state that all of the service's tasks share.
struct Shared {
    client: Client,
    table: Arc<Table>,
    storage: Arc<SearchStorage>,
    sizes: Sizes,
    /// The pools are separate, so that a search never queues behind unrelated indexing, and
    /// indexing never queues behind a merge.
    search_pool: ThreadPool,
    index_pool: ThreadPool,
    /// Builds the indices that no search uses yet: those for a remap or a split. Their large jobs
    /// would delay every step of the indexing that a search waits for.
    reshape_pool: ThreadPool,
    merge_pool: ThreadPool,
    throttle: Throttle,
    /// The node's memory budget for [`buffered_rows`], with one permit per byte.
    row_budget: Arc<Semaphore>,
    skipped_key_budget: KeyBudget,
    contexts: SearchContexts,
    scrubber: SearchScrubber,
    process_probe: Option<ProcessProbe>,
}

/// Dispatches the state machine's events, and owns the indexing and search tasks.
pub(crate) struct SearchService {
    shared: Arc<Shared>,
    backlogs: BTreeMap<PartitionId, Arc<Backlog>>,
    /// The ids of the searches in progress. A coordinator resends a search that is slow to reply,
    /// and such duplicates are ignored.
    in_flight: BTreeSet<(NodeId, Incarnation, u64)>,
    tasks: JoinSet<Option<(NodeId, ForwardReply)>>,
}

impl SearchService {
    /// Starts the thread pools and background tasks. Removes the search files of every store that
    /// is not in `live_stores`.
    pub fn start(
        client: Client,
        table: Arc<Table>,
        blob_store: Arc<dyn BlobStore>,
        sizes: Sizes,
        workers: &dyn Workers,
        live_stores: &BTreeSet<StoreId>,
        process_probe: Option<ProcessProbe>,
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
            reshape_pool: ThreadPool::start("reshape", cores.div_ceil(2), workers)?,
            merge_pool: ThreadPool::start("merge", cores.div_ceil(4), workers)?,
            throttle: Throttle::default(),
            row_budget: Semaphore::new(sizes.search_buffered_bytes).into(),
            skipped_key_budget: KeyBudget {
                used_bytes: Arc::default(),
                max_bytes: sizes.search_backlog_bytes / 4,
            },
            contexts: SearchContexts::default(),
            scrubber: SearchScrubber::default(),
            process_probe,
        });

        let mut tasks = JoinSet::new();
        tasks.spawn(contexts::expire(shared.clone()).map(|()| None));
        tasks.spawn(space::monitor(shared.clone()).map(|()| None));
        tasks.spawn(scrubber::run(shared.clone()).map(|()| None));
        tasks.spawn(remap::coordinate(shared.client.clone()).map(|()| None));
        Ok(Self { shared, backlogs: BTreeMap::new(), in_flight: BTreeSet::new(), tasks })
    }

    /// Handles an event from the state machine.
    ///
    /// A turn's events must be handled before its jobs are submitted to the table. Otherwise an
    /// indexer could publish a snapshot of a store that is being purged, or read rows that are
    /// beyond the backlog's horizon.
    pub fn handle(&mut self, event: SearchEvent) {
        match event {
            SearchEvent::CopyReady { partition, store, pending, term_history, is_primary } => {
                self.backlog(partition, RowSource::Store(store), pending)
                    .set_role(term_history, is_primary);
            }
            SearchEvent::Applying { partition, point, transactions } => {
                self.backlogs.get(&partition).inspect(|it| it.set_horizon(point, transactions));
            }
            SearchEvent::Applied { partition, changes, point } => {
                self.shared.throttle.activity.fetch_add(1, Relaxed);
                self.backlogs.get(&partition).inspect(|backlog| backlog.add(&changes, point));
            }
            SearchEvent::CatchUp { partition, parent, handle } => {
                // An index with a disabled mapping is indexed only once it has been searched.
                let catalog = self.shared.client.catalog();
                let is_searched =
                    catalog.mapping(partition.index).is_some_and(|it| !it.is_disabled())
                        || self.backlogs.get(&parent).is_some_and(|it| it.latest().is_some());
                if let Some(backlog) =
                    self.backlogs.get(&partition).filter(|_| is_searched).cloned()
                {
                    self.tasks.spawn(async move {
                        backlog.catch_up(SeqNo(0)).await;
                        drop(handle);
                        None
                    });
                }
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

    /// Closes the lock document indexers of indices that have been deleted, and acts on the end of
    /// remaps.
    pub fn on_catalog_changed(&mut self) {
        let catalog = self.shared.client.catalog();
        let is_gone = |partition: &PartitionId, _: &mut _| {
            partition.shard.is_none() && catalog.index(partition.index).is_none()
        };
        self.backlogs.extract_if(.., is_gone).for_each(|(_, backlog)| backlog.close());

        for (partition, backlog) in &mut self.backlogs {
            if let Some(successor) = backlog.end_remap() {
                self.shared.scrubber.add(*partition, &successor);
                *backlog = successor;
            }
        }
    }

    /// Waits for the next finished search, and returns its reply and the node to send it to.
    pub async fn next_reply(&mut self) -> (NodeId, ForwardReply) {
        loop {
            let ended = self.tasks.join_next().await.expect("the background tasks never end");
            if let Some((reply_to, reply)) = ended.expect("a panic ends the node") {
                self.in_flight.remove(&(reply_to, reply.incarnation, reply.number));
                return (reply_to, reply);
            }
        }
    }

    /// Returns the partition's backlog. On first use, creates it and starts its indexer.
    fn backlog(
        &mut self,
        partition: PartitionId,
        source: RowSource,
        pending: Range<SeqNo>,
    ) -> &Backlog {
        self.backlogs.entry(partition).or_insert_with(|| {
            let backlog =
                Arc::new(Backlog::new(partition.index, source, pending.start, self.shared.clone()));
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

        // Monitoring must work on an overloaded node, and must not keep replicas from indexing. The
        // coordinators' own limits bound the number of these requests.
        if let Some(Phase::Usage(request)) = &search.search.phase {
            let with_segments = request.with_segments.iter().copied().collect();
            let backlogs = self.backlogs.iter().map(|(id, it)| (*id, it.clone())).collect();
            let reply = move |usage| Some(serve::reply(search.reply_to, search.reply, Some(usage)));
            let report = usage::report(backlogs, with_segments, self.shared.clone());
            self.tasks.spawn(report.map(reply));
            return;
        }
        if matches!(search.search.phase, Some(Phase::ReleaseScrolls(_))) {
            let total = self.shared.contexts.release_scrolls();
            let result = pawl_proto::SearchResult { total, ..Default::default() };
            self.tasks.spawn(std::future::ready(Some(serve::reply(
                search.reply_to,
                search.reply,
                Some(result),
            ))));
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
