//! Keeps a search index for each copy on this node, and answers searches from them.
//!
//! An index is derived from the document table and holds no write back. The machine sends
//! [`Notice`]s, and hears only answers in return:
//!
//! - Each whole copy has a [`follower`], which is told the documents that have reached the table,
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

mod archive;
mod backlog;
mod carried;
mod contexts;
mod files;
mod follower;
mod merger;
mod pace;
mod pool;
mod reading;
mod scrubber;
mod segment_file;
mod serve;
mod shortage;
mod space;
mod views;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use futures::FutureExt;
use pawl_proto::search_fault::Cause;
use pawl_proto::{Answer, Boot, Change, Lane, NodeId, Search, SeqNo, StoreId, TermStart};
use pawl_search::Cache;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use self::backlog::Backlog;
use self::contexts::Contexts;
use self::files::FileStore;
use self::pace::Pace;
use self::pool::Pool;
use self::reading::Source;
use self::scrubber::Scrubber;
use self::shortage::KeyBudget;
use self::space::Space;
use crate::Client;
use crate::host::{Shelf, Workers};
use crate::limits::{OPEN_SEARCHES, SEARCH_CACHE_BYTES, Sizes};
use crate::storage::Table;

/// What the machine tells the finder.
#[derive(Debug)]
pub(crate) enum Notice {
    /// A copy is whole, or has a new role or term. Its table has every entry below `pending`, which
    /// its log holds.
    Follow {
        lane: Lane,
        store: StoreId,
        pending: Range<SeqNo>,
        history: Vec<TermStart>,
        leads: bool,
    },
    /// Its table is being brought to `point`, and may have any of the rows already.
    Feeding {
        lane: Lane,
        point: SeqNo,
    },
    /// Its table has come to `point`, by these changes to documents.
    Written {
        lane: Lane,
        changes: Vec<Change>,
        point: SeqNo,
    },
    /// The copy is gone, or is being rebuilt.
    Forget(Lane),
    /// An index's lock documents, as they are at `point`.
    Rows {
        lane: Lane,
        rows: Arc<BTreeMap<Bytes, Bytes>>,
        point: SeqNo,
    },
    Ask(Box<Ask>),
}

/// A step of a search that is safe to answer.
#[derive(Debug)]
pub(crate) struct Ask {
    pub to: NodeId,
    /// As yet without its outcome.
    pub answer: Answer,
    pub search: Search,
    /// It must see every entry below this.
    pub point: SeqNo,
    /// Whether it should see no more than the last such search did, if that is enough.
    pub may_lag: bool,
}

/// What all of the finder's tasks work with.
struct Shared {
    client: Client,
    table: Arc<Table>,
    files: Arc<FileStore>,
    sizes: Sizes,
    /// Apart, so that no search waits for an index that it does not need, and no index for a merge.
    searching: Pool,
    indexing: Pool,
    merging: Pool,
    pace: Pace,
    /// The bytes that are left for [`carried`] rows.
    room: Arc<Semaphore>,
    left_out: KeyBudget,
    contexts: Contexts,
    scrubber: Scrubber,
}

pub(crate) struct Finder {
    shared: Arc<Shared>,
    lanes: BTreeMap<Lane, Arc<Backlog>>,
    /// The asks that are being served. A sender that has to wait sends again.
    open: BTreeSet<(NodeId, Boot, u64)>,
    tasks: JoinSet<Option<(NodeId, Answer)>>,
}

impl Finder {
    /// The files of all stores but the `kept` ones are removed.
    pub fn start(
        client: Client,
        table: Arc<Table>,
        shelf: Arc<dyn Shelf>,
        sizes: Sizes,
        workers: &dyn Workers,
        kept: &BTreeSet<StoreId>,
    ) -> io::Result<Self> {
        files::sweep(shelf.as_ref(), kept);
        let cores = workers.cores();
        let indexing = Pool::start("index", cores.div_ceil(2), workers)?;
        let files = Arc::new(FileStore {
            space: Space::new(shelf.clone(), sizes.search_unwritten_bytes),
            shelf,
            cache: Cache::new(SEARCH_CACHE_BYTES),
            least_bytes: sizes.search_file_bytes,
            client: client.clone(),
            removing: indexing.clone(),
        });
        let shared = Arc::new(Shared {
            client,
            table,
            files,
            sizes,
            searching: Pool::start("search", cores, workers)?,
            indexing,
            merging: Pool::start("merge", cores.div_ceil(4), workers)?,
            pace: Pace::default(),
            room: Semaphore::new(sizes.search_carried_bytes).into(),
            left_out: KeyBudget {
                used_bytes: Arc::default(),
                max_bytes: sizes.search_backlog_bytes / 4,
            },
            contexts: Contexts::default(),
            scrubber: Scrubber::default(),
        });
        let mut tasks = JoinSet::new();
        tasks.spawn(contexts::expire(shared.clone()).map(|()| None));
        tasks.spawn(space::monitor(shared.clone()).map(|()| None));
        tasks.spawn(scrubber::run(shared.clone()).map(|()| None));
        Ok(Self { shared, lanes: BTreeMap::new(), open: BTreeSet::new(), tasks })
    }

    /// This must come before the table is given the same turn's jobs: a copy's rows may be purged
    /// only once nothing more will be published from them, and written only once that is expected.
    pub fn take(&mut self, notice: Notice) {
        match notice {
            Notice::Follow { lane, store, pending, history, leads } => {
                self.backlog(lane, Source::Store(store), pending).set_role(history, leads);
            }
            Notice::Feeding { lane, point } => {
                self.lanes.get(&lane).inspect(|backlog| backlog.set_horizon(point));
            }
            Notice::Written { lane, changes, point } => {
                self.shared.pace.activity.fetch_add(1, Relaxed);
                self.lanes.get(&lane).inspect(|backlog| backlog.add(&changes, point));
            }
            Notice::Forget(lane) => drop(self.lanes.remove(&lane).inspect(|it| it.close())),
            Notice::Rows { lane, rows, point } => {
                self.backlog(lane, Source::Memory(rows.clone()), point..point).replace(rows, point);
            }
            Notice::Ask(ask) => self.ask(*ask),
        }
    }

    /// Lets go of the lock documents of indices that are gone.
    pub fn follow_catalog(&mut self) {
        let catalog = self.shared.client.catalog();
        let is_gone =
            |lane: &Lane, _: &mut _| lane.shard.is_none() && catalog.index(lane.index).is_none();
        self.lanes.extract_if(.., is_gone).for_each(|(_, backlog)| backlog.close());
    }

    /// The next answer, and who it is for.
    pub async fn next_answer(&mut self) -> (NodeId, Answer) {
        loop {
            let ended = self.tasks.join_next().await.expect("one task never ends");
            if let Some((to, answer)) = ended.expect("a panic ends the node") {
                self.open.remove(&(to, answer.boot, answer.number));
                return (to, answer);
            }
        }
    }

    fn backlog(&mut self, lane: Lane, source: Source, pending: Range<SeqNo>) -> &Backlog {
        self.lanes.entry(lane).or_insert_with(|| {
            let backlog = Arc::new(Backlog::new(source, pending.start, self.shared.clone()));
            let follow = follower::run(lane, pending, backlog.clone(), self.shared.clone());
            self.tasks.spawn(follow.map(|()| None));
            self.shared.scrubber.add(lane, &backlog);
            backlog
        })
    }

    fn ask(&mut self, ask: Ask) {
        if !self.open.insert((ask.to, ask.answer.boot, ask.answer.number)) {
            return;
        }
        self.shared.pace.activity.fetch_add(1, Relaxed);
        if self.open.len() > OPEN_SEARCHES {
            let reason =
                format!("a node has reached its limit of {OPEN_SEARCHES} shards being searched");
            let refusal =
                serve::refusal(Cause::Overloaded, "es_rejected_execution_exception", reason);
            self.tasks.spawn(std::future::ready(Some(serve::answer(
                ask.to,
                ask.answer,
                Some(refusal),
            ))));
            return;
        }
        let backlog = self.lanes.get(&ask.answer.lane).cloned();
        self.tasks.spawn(serve::serve(ask, backlog, self.shared.clone()).map(Some));
    }
}
