//! A proxy in front of each node's transport port, so that real processes can be partitioned.

use std::collections::BTreeSet;
use std::io;

use pawl_proto::Hello;
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::process::number;

/// The messages from one node to another.
pub type Route = (usize, usize);

#[derive(Debug, Default)]
struct Rules {
    /// Nodes that run. The proxy of any other refuses connections, as its own port would.
    running: BTreeSet<usize>,
    cut: BTreeSet<Route>,
}

/// The proxies of one cluster. They end with this value.
#[derive(Debug, Default)]
pub struct Proxies {
    rules: watch::Sender<Rules>,
    tasks: JoinSet<()>,
}

impl Proxies {
    /// Passes connections at `front` on to `node`, which listens at `back`.
    pub fn add(&mut self, node: usize, front: String, back: String) {
        self.tasks.spawn(serve(node, front, back, self.rules.subscribe()));
    }

    /// Says that a node has started or ended.
    pub fn set_running(&self, node: usize, is_running: bool) {
        self.rules.send_if_modified(|rules| match is_running {
            true => rules.running.insert(node),
            false => rules.running.remove(&node),
        });
    }

    /// Holds up these routes, and no others. What was held up arrives late, as it does over TCP.
    pub fn cut(&self, routes: impl IntoIterator<Item = Route>) {
        self.rules.send_modify(|rules| rules.cut = routes.into_iter().collect());
    }
}

async fn serve(node: usize, front: String, back: String, mut rules: watch::Receiver<Rules>) {
    while rules.wait_for(|rules| rules.running.contains(&node)).await.is_ok() {
        let listener = TcpListener::bind(&front).await.expect("the proxy's port is free");
        let (mut connections, shared) = (JoinSet::new(), rules.clone());
        let accept = async {
            while let Ok((caller, _)) = listener.accept().await {
                connections.spawn(relay(caller, node, back.clone(), shared.clone()));
                while connections.try_join_next().is_some() {}
            }
        };
        tokio::select! {
            () = accept => {}
            _ = rules.wait_for(|rules| !rules.running.contains(&node)) => {}
        }
    }
}

/// A node sends only on connections that it dials, and says who it is in their first frame.
async fn relay(
    mut caller: TcpStream,
    node: usize,
    back: String,
    rules: watch::Receiver<Rules>,
) -> io::Result<()> {
    let length = caller.read_u32().await?;
    let mut hello = vec![0; length as usize];
    caller.read_exact(&mut hello).await?;
    let route = (number(&Hello::decode(&*hello)?.profile.name.into()), node);
    let mut callee = TcpStream::connect(back).await?;
    caller.set_nodelay(true).and(callee.set_nodelay(true))?;
    let ((from_caller, to_caller), (from_callee, to_callee)) = (caller.split(), callee.split());
    let greeting = [&length.to_be_bytes(), &*hello].concat();
    tokio::select! {
        result = pump(greeting.chain(from_caller), to_callee, route, rules.clone()) => result,
        result = pump(from_callee, to_caller, route, rules) => result,
    }
}

async fn pump(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    route: Route,
    mut rules: watch::Receiver<Rules>,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let length = from.read(&mut buffer).await?;
        let is_open = rules.wait_for(|rules| !rules.cut.contains(&route)).await.is_ok();
        if length == 0 || !is_open {
            return Ok(());
        }
        to.write_all(&buffer[..length]).await?;
    }
}
