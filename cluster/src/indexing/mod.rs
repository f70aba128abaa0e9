//! The search service: maintains a search index for each shard copy on this node, and executes
//! searches against those indices.
//!
//! Unlike Elasticsearch, which adds a document to Lucene on every copy as part of the write, Pawl
//! derives its indices from the table asynchronously, and only on the primary. A search waits until
//! the index includes the writes that it must see. A write waits only if the index has fallen
//! behind by more than a [limit](lag).
//!
//! The service runs beside the state machines. They send it [events](crate::env::SearchEvent), and
//! get back the replies to searches, and the progress of the indexers.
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
//! Every complete copy has an indexer. A replica's [downloads] the segments that the primary
//! [offers], so that only the last moments are left to index after a failover. Lock documents have
//! an indexer on the Raft leader, which reads them from memory.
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
//! | [`backlog`], [`changes`]       | The changes that are waiting to be indexed.      |
//! | [`lag`]                        | How much of them writers wait for.               |
//! | [`indexer`], [`row_cursor`]    | The indexing task, and how it reads rows.        |
//! | [`offers`], [`downloads`]      | Copies segments from a primary to its replicas.  |
//! | [`merge_scheduler`]            | Chooses and runs segment merges.                 |
//! | [`forced_merges`]              | The merges that clients have asked for.          |
//! | [`remap`]                      | Indexing for a new mapping, beside the old one.  |
//! | [`snapshots`]                  | Chooses the snapshot for a search.               |
//! | [`serve`], [`contexts`]        | Executes searches, and keeps their contexts.     |
//! | [`segment_store`]              | Checkpoints, and the lifetime of files.          |
//! | [`files`], [`segment_file`]    | Reads and writes search files.                   |
//! | [`chunk_files`]                | The temporary files of large segments.           |
//! | [`space`], [`shortage`]        | Disk space accounting, and running out of space. |
//! | [`service`], [`pool`]          | Dispatches events to tasks, and jobs to threads. |
//! | [`scrubber`]                   | Verifies search files in the background.         |
//! | [`usage`]                      | Statistics of each copy's space and work.        |

mod backlog;
mod changes;
mod chunk_files;
mod contexts;
mod downloads;
mod files;
mod forced_merges;
mod indexer;
mod lag;
mod merge_scheduler;
mod offers;
mod pool;
mod remap;
mod row_cursor;
mod scrubber;
mod segment_file;
mod segment_store;
mod serve;
mod service;
mod shortage;
mod snapshots;
mod space;
mod usage;

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use pawl_proto::{PartitionId, StoreId};
use pawl_search::MergeLimits;

pub(crate) use service::SearchService;
pub use usage::ProcessProbe;

use self::contexts::SearchContexts;
use self::downloads::DownloadLimits;
use self::files::SearchStorage;
use self::offers::Offers;
use self::pool::ThreadPool;
use self::scrubber::SearchScrubber;
use self::space::ByteBudget;
use crate::client::Client;
use crate::env::{Inbox, Input, MachineLayout, MachineMessage, NodeContext};
use crate::host::BlobStore;
use crate::limits::Sizes;
use crate::storage::Table;

/// The memory for the changes that wait to be indexed.
struct ChangeBudgets {
    primary_keys: ByteBudget,
    replica_keys: ByteBudget,
    skipped_keys: ByteBudget,
    rows: ByteBudget,
}

/// The state that all of the service's tasks share.
struct Shared {
    client: Client,
    inbox: Inbox,
    layout: MachineLayout,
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
    large_merge_pool: ThreadPool,
    /// Reads and writes files for replicas, checkpoints, the scrubber and statistics.
    file_pool: ThreadPool,
    budgets: ChangeBudgets,
    offers: Offers,
    download_limits: DownloadLimits,
    contexts: SearchContexts,
    scrubber: SearchScrubber,
    process_probe: Option<ProcessProbe>,
}

impl Shared {
    /// Starts the thread pools. Removes the search files of every store that is not in
    /// `live_stores`.
    fn new(
        client: Client,
        node: &NodeContext,
        inbox: Inbox,
        blob_store: Arc<dyn BlobStore>,
        live_stores: &BTreeSet<StoreId>,
        process_probe: Option<ProcessProbe>,
    ) -> io::Result<Self> {
        let workers = client.workers();
        let cores = workers.cores();
        let pool = |name, threads| ThreadPool::start(name, threads, workers.as_ref());
        let sizes = node.sizes;
        let merge_threads = node.index_threads.div_ceil(2);
        let file_pool = pool("search-io", cores.clamp(3, 8))?;
        Ok(Self {
            storage: SearchStorage::open(
                blob_store,
                live_stores,
                client.clone(),
                file_pool.clone(),
            )
            .into(),
            client,
            inbox,
            layout: node.layout,
            table: node.table.clone(),
            sizes,
            search_pool: pool("search", cores)?,
            index_pool: pool("index", node.index_threads)?,
            reshape_pool: pool("reshape", node.index_threads)?,
            merge_pool: pool("merge", merge_threads)?,
            large_merge_pool: pool("large-merge", merge_threads)?,
            file_pool,
            budgets: ChangeBudgets {
                primary_keys: ByteBudget::new(sizes.search_backlog_bytes),
                replica_keys: ByteBudget::new(sizes.search_backlog_bytes),
                skipped_keys: ByteBudget::new(sizes.search_backlog_bytes / 4),
                rows: ByteBudget::new(sizes.search_buffered_bytes),
            },
            offers: Offers::default(),
            download_limits: DownloadLimits::default(),
            contexts: SearchContexts::default(),
            scrubber: SearchScrubber::default(),
            process_probe,
        })
    }

    fn merge_limits(&self) -> MergeLimits {
        MergeLimits {
            bytes: self.sizes.merged_segment_bytes,
            documents: self.sizes.merged_segment_documents,
        }
    }

    fn notify_machine(&self, partition: PartitionId, message: MachineMessage) {
        self.inbox.notify(self.layout.owner(partition), Input::Machine(message));
    }
}
