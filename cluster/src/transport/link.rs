//! One outgoing connection to a peer, which is reopened whenever there is something to send.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use pawl_proto::{Envelope, NodeId};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{sleep, timeout};

use super::AddressBook;
use super::wire::{self, EMPTY_FRAME, FrameReader, PeerConnection};
use crate::env::{Inbox, Input};
use crate::host::Network;
use crate::storage::MachineId;
use crate::timing::{LINK_PING_INTERVAL, MAX_RECONNECT_BACKOFF, MIN_RECONNECT_BACKOFF};

/// The send queue of a connection. Dropping it closes the connection.
pub(super) struct Link {
    queue: UnboundedSender<Bytes>,
    queued_bytes: Arc<AtomicUsize>,
}

impl Link {
    /// Returns a link, and the task that the caller must spawn to serve it.
    pub fn new(
        peer: NodeId,
        network: Arc<dyn Network>,
        address_book: Arc<AddressBook>,
        inbox: Inbox,
    ) -> (Self, impl Future<Output = ()>) {
        let (queue, frames) = unbounded_channel();
        let queued_bytes = Arc::new(AtomicUsize::new(0));
        let link = Self { queue, queued_bytes: queued_bytes.clone() };
        (link, LinkTask { peer, network, address_book, inbox, frames, queued_bytes }.run())
    }

    /// Queues a frame, or drops it if the queue holds `max_bytes`.
    pub fn send(&self, frame: Bytes, max_bytes: usize) {
        if self.queued_bytes.load(Ordering::Relaxed) < max_bytes {
            self.queued_bytes.fetch_add(frame.len(), Ordering::Relaxed);
            self.queue.send(frame).ok();
        }
    }
}

struct LinkTask {
    peer: NodeId,
    network: Arc<dyn Network>,
    address_book: Arc<AddressBook>,
    inbox: Inbox,
    frames: UnboundedReceiver<Bytes>,
    queued_bytes: Arc<AtomicUsize>,
}

impl LinkTask {
    async fn run(mut self) {
        let mut backoff = MIN_RECONNECT_BACKOFF;
        let mut last_failure = None;
        while let Some(first) = self.next_frame().await {
            match self.dial().await {
                Ok(connection) => {
                    backoff = MIN_RECONNECT_BACKOFF;
                    // Frames were dropped while the peer was unreachable, so trigger their resend.
                    if last_failure.take().is_some() {
                        self.inbox.notify_reconnected(self.peer);
                    }
                    if let Err(error) = self.run_connection(connection, first).await {
                        tracing::debug!(peer = self.address_book.name(self.peer), %error, "lost a connection to a peer");
                        self.inbox.notify_reconnected(self.peer);
                    }
                }
                Err(error) => {
                    // Warn about an incompatible peer once, not on every attempt.
                    if last_failure.replace(error.kind()) != Some(error.kind())
                        && error.kind() == ErrorKind::InvalidData
                    {
                        tracing::warn!(peer = self.address_book.name(self.peer), %error, "the handshake with a peer failed");
                    }
                    if error.kind() == ErrorKind::ConnectionRefused {
                        self.inbox.notify(MachineId::CONTROL, Input::PeerGone(self.peer));
                    }

                    // Back off, and drop the frames that have queued up. The state machine resends
                    // whatever is still needed.
                    sleep(backoff).await;
                    backoff = MAX_RECONNECT_BACKOFF.min(2 * backoff);
                    while let Ok(frame) = self.frames.try_recv() {
                        self.queued_bytes.fetch_sub(frame.len(), Ordering::Relaxed);
                    }
                }
            }
        }
    }

    async fn dial(&self) -> io::Result<PeerConnection> {
        let address = self.address_book.address(self.peer).ok_or(ErrorKind::NotFound)?;
        let own = self.address_book.hello();
        let connection = wire::dial(self.network.as_ref(), &address, &own).await?;

        // A member's identity is tied to its data directory. If another node has this address, the
        // member is gone from it, just as if the port had refused the connection.
        if connection.peer.info.id != self.peer {
            return Err(ErrorKind::ConnectionRefused.into());
        }
        if connection.peer.cluster != own.cluster {
            return Err(ErrorKind::NotConnected.into());
        }
        Ok(connection)
    }

    /// Sends frames until the link is dropped or the connection fails.
    async fn run_connection(&mut self, connection: PeerConnection, first: Bytes) -> io::Result<()> {
        let address_book = self.address_book.clone();
        let _connected = address_book.connected(self.peer);
        let (reader, writer) = tokio::io::split(connection.stream);
        tokio::select! {
            biased;
            result = self.write(writer, first) => result,
            Err(error) = read_keepalives(reader, connection.frames) => Err(error),
        }
    }

    /// Writes the queued frames, and an empty frame as a keepalive whenever the queue is idle.
    async fn write(&mut self, mut writer: impl AsyncWrite + Unpin, first: Bytes) -> io::Result<()> {
        let mut next = Some(first);
        while let Some(frame) = next {
            wire::send(&mut writer, &frame).await?;
            let ping = |_| Some(Bytes::from_static(&EMPTY_FRAME));
            next = timeout(LINK_PING_INTERVAL, self.next_frame()).await.unwrap_or_else(ping);
        }
        Ok(())
    }

    async fn next_frame(&mut self) -> Option<Bytes> {
        let frame = self.frames.recv().await?;
        self.queued_bytes.fetch_sub(frame.len(), Ordering::Relaxed);
        Some(frame)
    }
}

/// Reads the peer's keepalives, and fails when they stop or the connection closes.
async fn read_keepalives(
    mut reader: impl AsyncRead + Unpin,
    mut frames: FrameReader,
) -> io::Result<Infallible> {
    loop {
        frames.fill(&mut reader).await?;
        while frames.next::<Envelope>(0)?.is_some() {}
    }
}
