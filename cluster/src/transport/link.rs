//! One outgoing connection, made again whenever there is something to send.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use pawl_proto::{Envelope, NodeId};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{sleep, timeout};

use super::Directory;
use super::wire::{self, EMPTY_FRAME, Frames, Greeted};
use crate::engine::Inbox;
use crate::host::Network;
use crate::limits::LINK_QUEUE_BYTES;
use crate::machine::Input;
use crate::timing::{LINK_PING, REDIAL_MAX, REDIAL_MIN};

/// The queue of a connection. Dropping it closes the connection.
pub(super) struct Link {
    queue: UnboundedSender<Bytes>,
    queued_bytes: Arc<AtomicUsize>,
}

impl Link {
    /// A link, and the task that serves it.
    pub fn new(
        peer: NodeId,
        network: Arc<dyn Network>,
        directory: Arc<Directory>,
        inbox: Inbox,
    ) -> (Self, impl Future<Output = ()>) {
        let (queue, frames) = unbounded_channel();
        let queued_bytes = Arc::new(AtomicUsize::new(0));
        let link = Self { queue, queued_bytes: queued_bytes.clone() };
        (link, Dialler { peer, network, directory, inbox, frames, queued_bytes }.run())
    }

    pub fn send(&self, frame: Bytes) {
        if self.queued_bytes.load(Ordering::Relaxed) < LINK_QUEUE_BYTES {
            self.queued_bytes.fetch_add(frame.len(), Ordering::Relaxed);
            self.queue.send(frame).ok();
        }
    }
}

struct Dialler {
    peer: NodeId,
    network: Arc<dyn Network>,
    directory: Arc<Directory>,
    inbox: Inbox,
    frames: UnboundedReceiver<Bytes>,
    queued_bytes: Arc<AtomicUsize>,
}

impl Dialler {
    async fn run(mut self) {
        let (mut pause, mut last_failure) = (REDIAL_MIN, None);
        while let Some(first) = self.next_frame().await {
            match self.dial().await {
                Ok(greeted) => {
                    pause = REDIAL_MIN;
                    if last_failure.take().is_some() {
                        self.inbox.send(Input::Reconnected(self.peer)).await;
                    }
                    if let Err(error) = self.converse(greeted, first).await {
                        tracing::debug!(peer = %self.peer, %error, "a connection broke");
                        self.inbox.send(Input::Reconnected(self.peer)).await;
                    }
                }
                Err(error) => {
                    if last_failure.replace(error.kind()) != Some(error.kind())
                        && error.kind() == ErrorKind::InvalidData
                    {
                        tracing::warn!(peer = %self.peer, %error, "cannot talk to a peer");
                    }
                    if error.kind() == ErrorKind::ConnectionRefused {
                        self.inbox.send(Input::Gone(self.peer)).await;
                    }
                    sleep(pause).await;
                    pause = REDIAL_MAX.min(2 * pause);
                    while let Ok(frame) = self.frames.try_recv() {
                        self.queued_bytes.fetch_sub(frame.len(), Ordering::Relaxed);
                    }
                }
            }
        }
    }

    async fn dial(&self) -> io::Result<Greeted> {
        let address = self.directory.address(self.peer).ok_or(ErrorKind::NotFound)?;
        let own = self.directory.hello();
        let greeted = wire::dial(self.network.as_ref(), &address, &own).await?;
        // A member is its data folder. Whoever else has its address, the member is not there.
        if greeted.peer.profile.id != self.peer {
            return Err(ErrorKind::ConnectionRefused.into());
        }
        if greeted.peer.cluster != own.cluster {
            return Err(ErrorKind::NotConnected.into());
        }
        Ok(greeted)
    }

    /// Sends until the link is dropped or the connection fails.
    async fn converse(&mut self, greeted: Greeted, first: Bytes) -> io::Result<()> {
        let directory = self.directory.clone();
        let _connected = directory.connected(self.peer);
        let (reader, writer) = tokio::io::split(greeted.stream);
        tokio::select! {
            biased;
            result = self.write(writer, first) => result,
            Err(error) = expect_signs_of_life(reader, greeted.frames) => Err(error),
        }
    }

    async fn write(&mut self, mut writer: impl AsyncWrite + Unpin, first: Bytes) -> io::Result<()> {
        let mut next = Some(first);
        while let Some(frame) = next {
            wire::send(&mut writer, &frame).await?;
            let ping = |_| Some(Bytes::from_static(&EMPTY_FRAME));
            next = timeout(LINK_PING, self.next_frame()).await.unwrap_or_else(ping);
        }
        Ok(())
    }

    async fn next_frame(&mut self) -> Option<Bytes> {
        let frame = self.frames.recv().await?;
        self.queued_bytes.fetch_sub(frame.len(), Ordering::Relaxed);
        Some(frame)
    }
}

async fn expect_signs_of_life(
    mut reader: impl AsyncRead + Unpin,
    mut frames: Frames,
) -> io::Result<Infallible> {
    loop {
        frames.fill(&mut reader).await?;
        while frames.next::<Envelope>(0)?.is_some() {}
    }
}
