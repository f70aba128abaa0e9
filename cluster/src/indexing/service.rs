//! Dispatches the events of all state machines, and owns the indexing and search tasks.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard};

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use pawl_proto::peer_message::Kind;
use pawl_proto::search::Phase;
use pawl_proto::search_failure::Cause;
use pawl_proto::{
    ForwardReply, Incarnation, NodeId, PartitionId, SearchResult, SeqNo, StoreId, outcome,
};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::backlog::Backlog;
use super::row_cursor::RowSource;
use super::{
    ProcessProbe, Shared, contexts, indexer, offers, remap, scrubber, serve, space, usage,
};
use crate::client::Client;
use crate::counters::Counter;
use crate::env::{Inbox, NodeContext, SearchEvent, ShardSearch};
use crate::host::BlobStore;
use crate::limits::MAX_OPEN_SEARCHES;
use crate::transport::Transport;

type Backlogs = BTreeMap<PartitionId, Arc<Backlog>>;

pub(crate) struct SearchService {
    shared: Arc<Shared>,
    transport: Arc<Transport>,
    backlogs: RwLock<Backlogs>,
    /// The ids of the requests in progress. A coordinator resends a request that is slow to reply,
    /// and such duplicates are ignored.
    in_flight: Arc<Mutex<BTreeSet<(NodeId, Incarnation, u64)>>>,
    open_searches: Arc<Semaphore>,
    tasks: Mutex<JoinSet<()>>,
}

impl SearchService {
    /// Starts the thread pools and background tasks. Removes the search files of every store that
    /// is not in `live_stores`.
    pub fn start(
        client: Client,
        node: &NodeContext,
        inbox: Inbox,
        transport: Arc<Transport>,
        blob_store: Arc<dyn BlobStore>,
        live_stores: &BTreeSet<StoreId>,
        process_probe: Option<ProcessProbe>,
    ) -> io::Result<Self> {
        let shared =
            Arc::new(Shared::new(client, node, inbox, blob_store, live_stores, process_probe)?);
        let mut tasks = JoinSet::new();
        tasks.spawn(contexts::expire(shared.clone()));
        tasks.spawn(space::monitor(shared.clone()));
        tasks.spawn(scrubber::run(shared.clone()));
        tasks.spawn(remap::coordinate(shared.client.clone()));
        Ok(Self {
            shared,
            transport,
            backlogs: RwLock::default(),
            in_flight: Arc::default(),
            open_searches: Semaphore::new(MAX_OPEN_SEARCHES).into(),
            tasks: tasks.into(),
        })
    }

    /// Handles an event from a state machine.
    ///
    /// A turn's events must be handled before its jobs are submitted to the table. Otherwise an
    /// indexer could publish a snapshot of a store that is being purged, or read rows that are
    /// beyond the backlog's horizon.
    pub fn handle(&self, event: SearchEvent) {
        // A backlog is used under the lock, so that no event goes to one that its successor has
        // replaced.
        match event {
            SearchEvent::CopyReady {
                partition,
                store,
                split_shards,
                pending,
                horizon,
                transactions,
                term_history,
                is_primary,
                progress,
            } => {
                let set_role = |it: &Backlog| {
                    it.set_horizon(horizon, transactions);
                    it.set_role(term_history, is_primary, progress);
                };
                let source = RowSource::Store(store);
                self.update_or_start(partition, split_shards, source, pending, set_role);
            }
            SearchEvent::Applying { partition, point, transactions } => {
                self.backlogs().get(&partition).inspect(|it| it.set_horizon(point, transactions));
            }
            SearchEvent::Applied { partition, changes, point } => {
                self.backlogs().get(&partition).inspect(|backlog| backlog.add(&changes, point));
            }
            SearchEvent::CatchUp { partition, parent, handle } => {
                // An index with a disabled mapping is indexed only once it has been searched.
                let catalog = self.shared.client.catalog();
                let backlogs = self.backlogs();
                let is_searched =
                    catalog.mapping(partition.index).is_some_and(|it| !it.is_disabled())
                        || backlogs.get(&parent).is_some_and(|it| it.latest().is_some());
                if let Some(backlog) = backlogs.get(&partition).filter(|_| is_searched).cloned() {
                    self.spawn(async move {
                        backlog.catch_up(SeqNo(0)).await;
                        drop(handle);
                    });
                }
            }
            SearchEvent::CopyClosed(partition) => {
                self.backlogs_mut().remove(&partition).inspect(|it| it.close());
            }
            SearchEvent::LockDocuments { partition, rows, point } => {
                let source = RowSource::Memory(rows.clone());
                self.update_or_start(partition, None, source, point..point, |it| {
                    it.replace_rows(&rows, point)
                });
            }
            SearchEvent::Search(request) => self.search(*request),
        }
    }

    /// Has `publish` replace the node's catalog. Closes the lock document indexers of the indices
    /// that it deletes, and acts on the end of remaps, before any other event is handled.
    pub fn change_catalog<T>(&self, publish: impl FnOnce() -> T) {
        let mut backlogs = self.backlogs_mut();
        let old = self.shared.client.catalog();
        publish();
        let catalog = self.shared.client.catalog();
        for id in catalog.changed_indices(&old) {
            // This partition sorts before the shards of its index.
            let locks = PartitionId::lock_documents(id);
            if catalog.index(id).is_none() {
                backlogs.remove(&locks).inspect(|it| it.close());
            }
            for (partition, backlog) in
                backlogs.range_mut(locks..).take_while(|(it, _)| it.index == id)
            {
                if let Some(successor) = backlog.end_remap() {
                    self.shared.scrubber.add(*partition, &successor);
                    *backlog = successor;
                }
            }
        }
    }

    /// Updates the partition's backlog. On first use, creates it and starts its indexer.
    fn update_or_start(
        &self,
        partition: PartitionId,
        split_shards: Option<u32>,
        source: RowSource,
        pending: Range<SeqNo>,
        update: impl FnOnce(&Backlog),
    ) {
        let mut backlogs = self.backlogs_mut();
        if let Some(backlog) = backlogs.get(&partition) {
            return update(backlog);
        }
        let shared = self.shared.clone();
        let backlog =
            Arc::new(Backlog::new(partition, split_shards, source, pending.start, shared));
        update(&backlog);
        self.spawn(indexer::run(pending, backlog.clone(), self.shared.clone()));
        self.shared.scrubber.add(partition, &backlog);
        backlogs.insert(partition, backlog);
    }

    fn search(&self, search: ShardSearch) {
        let (reply_to, reply) = (search.reply_to, search.reply.clone());
        let id = (reply_to, reply.incarnation, reply.number);
        if !lock(&self.shared, &self.in_flight).insert(id) {
            return;
        }

        let result = self.execute(search);
        let (shared, transport, in_flight) =
            (self.shared.clone(), self.transport.clone(), self.in_flight.clone());
        self.spawn(async move {
            let node = shared.client.node_info().id;
            let result = result.await.map(|it| SearchResult { node, ..it }.into());
            let outcomes =
                result.map(|it| outcome::Kind::SearchResult(it).into()).into_iter().collect();
            lock(&shared, &in_flight).remove(&id);
            transport
                .send(vec![(reply_to, Kind::ForwardReply(ForwardReply { outcomes, ..reply }))]);
        });
    }

    /// Monitoring and replicas must be served on an overloaded node too, so only searches count
    /// towards the limit. The senders limit the other requests.
    fn execute(&self, search: ShardSearch) -> BoxFuture<'static, Option<SearchResult>> {
        let shared = self.shared.clone();
        let backlog = self.backlogs().get(&search.reply.partition).cloned();
        let from = search.reply_to;
        match (&search.search.phase, backlog) {
            (Some(Phase::Usage(request)), _) => {
                let with_segments = request.with_segments.iter().copied().collect();
                let backlogs = self.backlogs().iter().map(|(id, it)| (*id, it.clone())).collect();
                usage::report(backlogs, with_segments, shared).map(Some).boxed()
            }
            (Some(Phase::ReleaseScrolls(_)), _) => {
                let total = shared.contexts.release_scrolls();
                ready(Some(SearchResult { total, ..SearchResult::default() })).boxed()
            }
            (&Some(Phase::OfferIndex(request)), Some(backlog)) => async move {
                let offer = offers::offer(from, request, &backlog, &shared).await;
                Some(SearchResult { offer, ..SearchResult::default() })
            }
            .boxed(),
            (&Some(Phase::ReadSegment(request)), Some(backlog)) => async move {
                let chunk = offers::read(from, request, &backlog, &shared).await;
                Some(SearchResult { chunk, ..SearchResult::default() })
            }
            .boxed(),
            (Some(Phase::OfferIndex(_) | Phase::ReadSegment(_)), None) => {
                ready(Some(SearchResult::default())).boxed()
            }
            (_, backlog) => match self.open_searches.clone().try_acquire_owned() {
                Ok(permit) => {
                    serve::serve(search, backlog, shared).inspect(|_| drop(permit)).boxed()
                }
                Err(_) => ready(Some(too_many_searches())).boxed(),
            },
        }
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut tasks = lock(&self.shared, &self.tasks);
        while let Some(ended) = tasks.try_join_next() {
            assert!(!ended.is_err_and(|error| error.is_panic()), "a panic ends the node");
        }
        tasks.spawn(task);
    }

    fn backlogs(&self) -> RwLockReadGuard<'_, Backlogs> {
        self.shared.client.counters().read(&self.backlogs, Counter::SearchLockWaits)
    }

    fn backlogs_mut(&self) -> RwLockWriteGuard<'_, Backlogs> {
        self.shared.client.counters().write(&self.backlogs, Counter::SearchLockWaits)
    }
}

fn lock<'a, T>(shared: &Shared, mutex: &'a Mutex<T>) -> MutexGuard<'a, T> {
    shared.client.counters().lock(mutex, Counter::SearchLockWaits)
}

fn too_many_searches() -> SearchResult {
    let reason =
        format!("a node has reached its limit of {MAX_OPEN_SEARCHES} shards being searched");
    serve::failure_result(Cause::Overloaded, "es_rejected_execution_exception", reason)
}
