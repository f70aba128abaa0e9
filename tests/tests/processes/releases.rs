//! How a node handles a Raft command from a peer of a newer release.

use pawl_proto::peer_message::Kind;
use pawl_proto::{Envelope, Hello, NodeId, NodeInfo};
use pawl_tests::process::Cluster;
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::{PAWL, fill};

/// The raft crate's `MsgPropose`.
const PROPOSE: i32 = 2;

/// The fields of the raft crate's `Message` that a proposal needs.
#[derive(Message)]
struct RaftMessage {
    #[prost(int32, tag = "1")]
    kind: i32,
    #[prost(uint64, tag = "2")]
    to: u64,
    #[prost(message, repeated, tag = "7")]
    entries: Vec<RaftEntry>,
}

#[derive(Message)]
struct RaftEntry {
    #[prost(message, required, tag = "4")]
    data: NewerCommand,
}

#[derive(Message)]
struct NewerCommand {
    #[prost(bool, tag = "999")]
    unknown: bool,
}

async fn send(stream: &mut TcpStream, message: &impl Message) {
    stream.write_u32(message.encoded_len() as u32).await.unwrap();
    stream.write_all(&message.encode_to_vec()).await.unwrap();
}

#[tokio::test]
async fn a_node_stops_at_a_raft_command_that_it_does_not_know() {
    let mut cluster = Cluster::start(PAWL, 1, &[]).await;
    fill(&cluster, 1).await;
    let mut stream = TcpStream::connect(cluster.transport_address(0)).await.unwrap();
    let mut encoded_hello = vec![0; stream.read_u32().await.unwrap() as usize];
    stream.read_exact(&mut encoded_hello).await.unwrap();
    let hello = Hello::decode(&*encoded_hello).unwrap();
    let entries = vec![RaftEntry { data: NewerCommand { unknown: true } }];
    let proposal = RaftMessage { kind: PROPOSE, to: hello.info.id.0, entries };
    let info = NodeInfo { id: NodeId(1), ..NodeInfo::default() };
    send(&mut stream, &Hello { info, ..hello }).await;
    let tagged =
        pawl_proto::RaftMessage { encoded: proposal.encode_to_vec().into(), ..Default::default() };
    let messages = vec![Kind::Raft(tagged).into()];
    send(&mut stream, &Envelope { messages }).await;
    assert!(!cluster.wait_for_exit(0).await);
    assert!(cluster.log(0).contains("holds a command that this release does not know"));
}
