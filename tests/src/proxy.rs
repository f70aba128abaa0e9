//! A proxy in front of each node's transport port, to create network partitions between real
//! processes.

use std::collections::BTreeSet;
use std::io;

use pawl_proto::Hello;
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::process::node_number;

/// The direction from one node to another: `(sender, receiver)`.
pub type Route = (usize, usize);

#[derive(Debug, Default)]
struct Rules {
    /// The running nodes. The proxy of a stopped node refuses connections, as the node's own port
    /// would.
    running: BTreeSet<usize>,
    blocked: BTreeSet<Route>,
}

/// The proxies of one cluster. They stop when this value is dropped.
#[derive(Debug, Default)]
pub struct Proxies {
    rules: watch::Sender<Rules>,
    tasks: JoinSet<()>,
}

impl Proxies {
    /// Forwards connections from `listen_address` to `node`, which listens at `node_address`.
    pub fn add(&mut self, node: usize, listen_address: String, node_address: String) {
        self.tasks.spawn(serve(node, listen_address, node_address, self.rules.subscribe()));
    }

    /// Records that a node has started or stopped.
    pub fn set_running(&self, node: usize, is_running: bool) {
        self.rules.send_if_modified(|rules| match is_running {
            true => rules.running.insert(node),
            false => rules.running.remove(&node),
        });
    }

    /// Blocks these routes, and unblocks all others. Blocked data is not dropped: it arrives late,
    /// as it does over TCP.
    pub fn block_routes(&self, routes: impl IntoIterator<Item = Route>) {
        self.rules.send_modify(|rules| rules.blocked = routes.into_iter().collect());
    }
}

async fn serve(
    node: usize,
    listen_address: String,
    node_address: String,
    mut rules: watch::Receiver<Rules>,
) {
    while rules.wait_for(|rules| rules.running.contains(&node)).await.is_ok() {
        let listener = TcpListener::bind(&listen_address).await.expect("the proxy's port is free");
        let mut connections = JoinSet::new();
        let shared = rules.clone();
        let accept = async {
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(relay(client, node, node_address.clone(), shared.clone()));
                while connections.try_join_next().is_some() {}
            }
        };
        tokio::select! {
            () = accept => {}
            _ = rules.wait_for(|rules| !rules.running.contains(&node)) => {}
        }
    }
}

/// Relays one connection to `node`. A node sends messages only on connections that it opened, and
/// identifies itself in their first frame, so that frame determines the route.
async fn relay(
    mut client: TcpStream,
    node: usize,
    node_address: String,
    rules: watch::Receiver<Rules>,
) -> io::Result<()> {
    let length = client.read_u32().await?;
    let mut hello = vec![0; length as usize];
    client.read_exact(&mut hello).await?;
    let route = (node_number(&Hello::decode(&*hello)?.info.name.into()), node);

    let mut server = TcpStream::connect(node_address).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let hello_frame = [&length.to_be_bytes(), &*hello].concat();
    tokio::select! {
        result = pump(hello_frame.chain(from_client), to_server, route, rules.clone()) => result,
        result = pump(from_server, to_client, route, rules) => result,
    }
}

/// Copies bytes in one direction, and waits while `route` is blocked.
async fn pump(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    route: Route,
    mut rules: watch::Receiver<Rules>,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let length = from.read(&mut buffer).await?;
        let is_open = rules.wait_for(|rules| !rules.blocked.contains(&route)).await.is_ok();
        if length == 0 || !is_open {
            return Ok(());
        }
        to.write_all(&buffer[..length]).await?;
    }
}
