//! Requests that need no copy of a shard: flushing the table, and those that the search service
//! serves by itself, such as a search in an existing context.
//!
//! They travel as phases of a search, which gives them the coordinator's retries and deadline, and
//! are as safe to repeat.

use std::collections::BTreeMap;

use pawl_proto::search::Phase;
use pawl_proto::{
    ForwardReply, ForwardRequest, NodeId, Operation, Search, SearchResult, SeqNo, outcome,
    peer_message,
};

use crate::env::{Env, SearchEvent, ShardSearch};
use crate::metadata::Catalog;
use crate::storage::FlushTicket;
use crate::{document, partition};

/// How many replies may wait for a flush. Further requests are dropped, and their coordinators send
/// them again.
const MAX_WAITING_FLUSHES: usize = 64;

/// Returns the request if it is for the receiving node, rather than for one of its partitions.
pub(super) fn as_node_request(operations: &[Operation]) -> Option<&Search> {
    document::as_search(operations).filter(|search| {
        matches!(
            search.phase,
            Some(
                Phase::Usage(_)
                    | Phase::Flush(_)
                    | Phase::ReleaseScrolls(_)
                    | Phase::OfferIndex(_)
                    | Phase::ReadSegment(_)
            )
        )
    })
}

/// The replies that wait for a flush, by coordinating node and request number.
#[derive(Debug, Default)]
pub(super) struct NodeRequests(BTreeMap<(NodeId, u64), (FlushTicket, ForwardReply)>);

impl NodeRequests {
    /// Serves a request if it needs no partition, and returns it otherwise.
    pub fn accept(
        &mut self,
        from: NodeId,
        request: ForwardRequest,
        catalog: &Catalog,
        env: &mut Env,
    ) -> Option<ForwardRequest> {
        // Log a request that has an opaque id, so that it can be traced across nodes.
        if let ForwardRequest { opaque_id: Some(opaque_id), partition, operations, .. } = &request {
            let index = catalog.index(partition.index).map(|it| &it.name);
            let peer = env.peers.name(from);
            let count = operations.len();
            tracing::debug!(opaque_id, peer, index, partition.shard, count, "received operations");
        }

        if let Some(search) = as_node_request(&request.operations) {
            self.submit(&request, search, env);
        } else if let Some(search) = partition::as_context_search(&request) {
            // A search context is a fixed snapshot. Serving it needs neither the copy nor the role
            // that this node had when it was created.
            env.notify_search_service(SearchEvent::Search(search));
        } else {
            return Some(request);
        }
        None
    }

    fn submit(&mut self, request: &ForwardRequest, search: &Search, env: &mut Env) {
        let reply_to = request.origin.node;
        if !matches!(search.phase, Some(Phase::Flush(_))) {
            // The search service has the scrolls, and threads on which measuring may read files.
            let search = ShardSearch {
                reply_to,
                reply: partition::build_reply(request, Vec::new()),
                search: search.clone(),
                point: SeqNo(0),
                may_lag: false,
                cut: None,
                handle: None,
            };
            env.notify_search_service(SearchEvent::Search(search.into()));
        } else if self.0.len() < MAX_WAITING_FLUSHES {
            self.0.entry((reply_to, request.number)).or_insert_with(|| {
                let result = SearchResult { node: env.me, ..SearchResult::default() };
                let outcomes = vec![outcome::Kind::SearchResult(result.into()).into()];
                (env.disk.flush_table(), partition::build_reply(request, outcomes))
            });
        }
    }

    /// Replies to the requests whose flush has finished.
    pub fn advance(&mut self, env: &mut Env) {
        let flushed: Vec<_> =
            self.0.extract_if(.., |_, (ticket, _)| env.disk.is_flushed(*ticket)).collect();
        for ((reply_to, _), (_, reply)) in flushed {
            env.send(reply_to, peer_message::Kind::ForwardReply(reply));
        }
    }
}
