//! Requests that concern a whole node: flushing its table, measuring its disk usage, and releasing its
//! scrolls.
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
use crate::storage::TableTicket;
use crate::{document, partition};

/// How many replies may wait for a flush. Further requests are dropped, and their coordinators send
/// them again.
const MAX_WAITING_FLUSHES: usize = 64;

/// Returns the request if it is for the receiving node, rather than for one of its partitions.
pub(super) fn as_node_request(operations: &[Operation]) -> Option<&Search> {
    document::as_search(operations).filter(|search| {
        matches!(search.phase, Some(Phase::Usage(_) | Phase::Flush(_) | Phase::ReleaseScrolls(_)))
    })
}

/// The replies that wait for a flush, by coordinating node and request number.
#[derive(Debug, Default)]
pub(super) struct NodeRequests(BTreeMap<(NodeId, u64), (TableTicket, ForwardReply)>);

impl NodeRequests {
    pub fn submit(&mut self, request: &ForwardRequest, search: &Search, env: &mut Env) {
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
                (env.disk.sync_table(), partition::build_reply(request, outcomes))
            });
        }
    }

    /// Replies to the requests whose flush has finished.
    pub fn advance(&mut self, env: &mut Env) {
        let flushed: Vec<_> =
            self.0.extract_if(.., |_, (ticket, _)| env.disk.is_written(*ticket)).collect();
        for ((reply_to, _), (_, reply)) in flushed {
            env.send(reply_to, peer_message::Kind::ForwardReply(reply));
        }
    }
}
