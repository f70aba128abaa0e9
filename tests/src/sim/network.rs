//! Pawl's network traits on turmoil, with the faults that turmoil's TCP does not have.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use futures::future::BoxFuture;
use pawl_cluster::host::{Listener, Network, Stream};
use rand::RngExt;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use turmoil::net::{TcpListener, TcpStream};

use super::cluster::{Life, World};

/// The frames kept for each pair of nodes, to be delivered again.
const ECHOES: usize = 8;

/// The network as one node, or with no node the clients, see it.
pub(super) struct SimNetwork {
    pub world: World,
    pub from: Option<usize>,
}

impl Network for SimNetwork {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        async move {
            let to: usize =
                address[1..address.find(':').unwrap_or(1)].parse().map_err(io::Error::other)?;
            // turmoil has these the wrong way round: it hangs on a dead host, and refuses across
            // a partition.
            let life = self.world.lock().nodes[to].life;
            match (life, self.from) {
                (Life::Ended | Life::Left, _) | (Life::PoweredOff, None) => {
                    return Err(io::ErrorKind::ConnectionRefused.into());
                }
                (Life::PoweredOff, Some(_)) => return std::future::pending().await,
                (Life::Running, _) => {}
            }
            let stream =
                TcpStream::connect(address).await.map_err(|_| io::ErrorKind::HostUnreachable)?;
            Ok(match self.from {
                Some(from) => Box::new(Socket::new(stream, &self.world, from, Some(to))),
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
            Ok(Box::new(Socket::new(stream, &self.world, self.node, None)) as Box<dyn Stream>)
        }
        .boxed()
    }
}

/// Closes a stopped node's sockets, in the order in which they were opened, when it is dropped.
///
/// tokio drops a runtime's tasks in the order of their ids, which are counted for the whole
/// process. Left to that, a crash would go differently after other runs than in a replay.
pub(super) struct Undertaker(pub World, pub usize);

impl Drop for Undertaker {
    fn drop(&mut self) {
        let sockets = std::mem::take(&mut self.0.lock().nodes[self.1].abandoned);
        sockets.into_values().for_each(drop);
    }
}

/// A node's end of a connection.
///
/// One to a peer loses, delays and repeats whole frames. A node writes one frame at a time, and
/// turmoil takes each write whole. A kept frame comes again much later, and perhaps on another
/// connection.
struct Socket {
    stream: Option<TcpStream>,
    serial: u64,
    world: World,
    node: usize,
    peer: Option<usize>,
    has_greeted: bool,
}

impl Socket {
    fn new(stream: TcpStream, world: &World, node: usize, peer: Option<usize>) -> Self {
        let mut state = world.lock();
        state.sockets += 1;
        Self {
            stream: Some(stream),
            serial: state.sockets,
            world: world.clone(),
            node,
            peer,
            has_greeted: false,
        }
    }

    fn stream(&mut self) -> Pin<&mut TcpStream> {
        Pin::new(self.stream.as_mut().expect("it is there until the socket is dropped"))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let node = &mut self.world.lock().nodes[self.node];
        if node.life != Life::Running {
            node.abandoned.extend(self.stream.take().map(|stream| (self.serial, stream)));
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        frame: &[u8],
    ) -> Poll<io::Result<usize>> {
        let mut bytes = frame.to_vec();
        if let Some(peer) = self.peer.filter(|_| self.has_greeted)
            && let state = &mut *self.world.lock()
            && self.serial > state.nodes[peer].wiped_at_socket
        {
            let echoes = state.echoes.entry((self.node, peer)).or_default();
            let is_kept = state.rng.random_bool(state.duplication) && echoes.len() < ECHOES;
            let is_lost = state.rng.random_bool(state.loss);
            if is_lost {
                bytes.clear();
            }
            if !echoes.is_empty() && state.rng.random_ratio(1, 30) {
                bytes.extend(echoes.swap_remove(state.rng.random_range(0..echoes.len())));
            }
            echoes.extend(is_kept.then(|| frame.to_vec()));
            match (is_kept, is_lost) {
                (true, true) => state.count("frames delayed"),
                (true, false) => state.count("frames duplicated"),
                (false, true) => state.count("frames lost"),
                (false, false) => {}
            }
        }
        if !bytes.is_empty() {
            ready!(self.stream().poll_write(cx, &bytes))?;
        }
        self.has_greeted = true;
        Poll::Ready(Ok(frame.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream().poll_shutdown(cx)
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.stream().poll_read(cx, buf)
    }
}
