//! Tests which lease events a node keeps when it replays its Raft log.

use pawl_proto::lease_request::Action;
use pawl_proto::outcome::Kind;
use pawl_proto::*;
use prost::Message as _;
use protobuf::Message as _;
use raft::eraftpb::{Entry, HardState};

use crate::consensus::Consensus;
use crate::env::Env;
use crate::limits::Sizes;
use crate::metadata::LeaseEvent;
use crate::metadata::leases::tests::*;
use crate::storage::{RaftLog, memory_table};

const ME: NodeId = NodeId(1);

/// Starts a node in its second incarnation, from a log with one entry for each of `requests`. Each
/// is a sending node, its incarnation and an action.
fn start(requests: Vec<(NodeId, u64, Action)>) -> Consensus {
    let commit = 1 + requests.len() as u64;
    let entries = requests.into_iter().zip(2..).map(|((node, incarnation, action), index)| {
        let origin =
            RequestOrigin { node, incarnation: Incarnation(incarnation), oldest_open: index };
        let requests = vec![LeaseRequest { number: index, action: Some(action) }];
        let command = Command::from(command::Kind::Leases(LeaseRequests { origin, requests }));
        let data = command.encode_to_vec().into();
        Entry { index, term: 1, data, ..Entry::default() }.write_to_bytes().unwrap().into()
    });
    let hard_state = HardState { term: 1, commit, ..HardState::default() };
    let record = RaftRecord {
        entries: entries.collect(),
        hard_state: Some(hard_state.write_to_bytes().unwrap().into()),
        ..Consensus::initial_record(ME, 1, 1, MetaSnapshot::default().encode_to_vec().into())
    };
    let mut log = RaftLog::default();
    log.replay(&record).unwrap();
    let table = memory_table();
    let mut env = Env::for_test((ME, Incarnation(2)), 0, Sizes::default(), table);
    Consensus::open(log, &mut env).unwrap()
}

#[test]
fn a_follower_keeps_no_events_but_the_outcomes_for_its_own_incarnation() {
    let mut requests = vec![(OTHER_NODE, 2, try_acquire("other: X"))];
    requests.extend((0..100).flat_map(|_| [(OTHER_NODE, 2, renew(1)), (ME, 1, renew(1))]));
    requests.push((ME, 2, try_acquire("me: Y")));
    let mut consensus = start(requests);
    assert_eq!(consensus.state.leases.table.leases[&FencingToken(1)].renewals, 200);
    let request_id =
        RequestId { node: ME, incarnation: Incarnation(2), number: consensus.applied() };
    assert_eq!(
        consensus.take_lease_events(),
        [LeaseEvent::Outcome(request_id, Kind::Granted(FencingToken(2)).into())]
    );
    assert_eq!(consensus.state.leases.take_events(), []);
}
