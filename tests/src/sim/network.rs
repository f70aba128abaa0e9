//! Implements Pawl's network traits on turmoil, and adds lost, delayed and duplicated frames.
//!
//! One TCP connection never loses or reorders data, but a node sees both effects when connections
//! break or overtake each other. Injecting them frame by frame makes those cases common.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use futures::future::BoxFuture;
use pawl_cluster::host::{Listener, Network, Stream};
use rand::RngExt;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use turmoil::net::{TcpListener, TcpStream};

use super::cluster::{NodeStatus, World};

/// How many frames may be saved for later delivery from one node to another.
const MAX_SAVED_FRAMES: usize = 8;

/// The network as seen by the node `from`, or by the clients if `from` is `None`.
pub(super) struct SimNetwork {
    pub world: World,
    pub from: Option<usize>,
}

impl Network for SimNetwork {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        async move {
            let to: usize =
                address[1..address.find(':').unwrap_or(1)].parse().map_err(io::Error::other)?;

            // turmoil hangs when connecting to a dead host and refuses connections across a network
            // partition, which is the opposite of a real network. Pawl treats a refused connection
            // as proof that the process is gone, so both cases are corrected here.
            let status = self.world.lock().nodes[to].status;
            match (status, self.from) {
                (NodeStatus::Exited | NodeStatus::Removed, _) | (NodeStatus::PoweredOff, None) => {
                    return Err(io::ErrorKind::ConnectionRefused.into());
                }
                (NodeStatus::PoweredOff, Some(_)) => return std::future::pending().await,
                (NodeStatus::Running, _) => {}
            }
            let stream =
                TcpStream::connect(address).await.map_err(|_| io::ErrorKind::HostUnreachable)?;
            Ok(match self.from {
                Some(from) => Box::new(SimSocket::new(stream, &self.world, from, Some(to))),
                None => Box::new(stream) as Box<dyn Stream>,
            })
        }
        .boxed()
    }
}

pub(super) struct SimListener {
    pub listener: TcpListener,
    pub world: World,
    pub node: usize,
}

impl Listener for SimListener {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<Box<dyn Stream>>> {
        async {
            let (stream, _) = self.listener.accept().await?;
            Ok(Box::new(SimSocket::new(stream, &self.world, self.node, None)) as Box<dyn Stream>)
        }
        .boxed()
    }
}

/// When dropped, closes a stopped node's sockets in the order in which they were opened.
///
/// tokio drops a runtime's tasks in an order that depends on their ids, and ids come from a counter
/// that the whole process shares. If each task closed its own sockets, a crash would depend on
/// which seeds had run before, and a replay would differ.
pub(super) struct SocketCleanup(pub World, pub usize);

impl Drop for SocketCleanup {
    fn drop(&mut self) {
        let sockets = std::mem::take(&mut self.0.lock().nodes[self.1].orphaned_sockets);
        sockets.into_values().for_each(drop);
    }
}

/// A node's end of a connection.
///
/// An outgoing connection to a peer loses, delays and duplicates complete frames. This works
/// because a node writes one frame at a time, and turmoil accepts each write in full. A saved frame
/// is sent along with a later write, possibly on another connection to the same peer.
struct SimSocket {
    stream: Option<TcpStream>,
    /// The socket's position in the order in which all sockets were opened.
    serial: u64,
    world: World,
    node: usize,
    /// The node that this socket connected to, or `None` for an accepted connection.
    peer: Option<usize>,
    has_sent_hello: bool,
}

impl SimSocket {
    fn new(stream: TcpStream, world: &World, node: usize, peer: Option<usize>) -> Self {
        let mut state = world.lock();
        state.sockets_opened += 1;
        Self {
            stream: Some(stream),
            serial: state.sockets_opened,
            world: world.clone(),
            node,
            peer,
            has_sent_hello: false,
        }
    }

    fn stream(&mut self) -> Pin<&mut TcpStream> {
        Pin::new(self.stream.as_mut().expect("the stream exists until the socket is dropped"))
    }
}

impl Drop for SimSocket {
    fn drop(&mut self) {
        // While the node is being torn down, leave the stream for `SocketCleanup` to close.
        let node = &mut self.world.lock().nodes[self.node];
        if node.status != NodeStatus::Running {
            node.orphaned_sockets.extend(self.stream.take().map(|stream| (self.serial, stream)));
        }
    }
}

impl AsyncWrite for SimSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        frame: &[u8],
    ) -> Poll<io::Result<usize>> {
        let mut bytes = frame.to_vec();

        // Faults spare the first frame, which identifies the sender, and connections that were
        // opened before the peer lost its disk.
        if let Some(peer) = self.peer.filter(|_| self.has_sent_hello)
            && let state = &mut *self.world.lock()
            && self.serial > state.nodes[peer].wiped_at_socket
        {
            let saved_frames = state.saved_frames.entry((self.node, peer)).or_default();
            let is_saved = state.rng.random_bool(state.duplication_rate)
                && saved_frames.len() < MAX_SAVED_FRAMES;
            let is_lost = state.rng.random_bool(state.loss_rate);
            if is_lost {
                bytes.clear();
            }

            if !saved_frames.is_empty() && state.rng.random_ratio(1, 30) {
                bytes.extend(
                    saved_frames.swap_remove(state.rng.random_range(0..saved_frames.len())),
                );
            }
            saved_frames.extend(is_saved.then(|| frame.to_vec()));

            match (is_saved, is_lost) {
                (true, true) => state.count_fault("frames delayed"),
                (true, false) => state.count_fault("frames duplicated"),
                (false, true) => state.count_fault("frames lost"),
                (false, false) => {}
            }
        }

        if !bytes.is_empty() {
            ready!(self.stream().poll_write(cx, &bytes))?;
        }
        self.has_sent_hello = true;
        Poll::Ready(Ok(frame.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream().poll_shutdown(cx)
    }
}

impl AsyncRead for SimSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.stream().poll_read(cx, buf)
    }
}
