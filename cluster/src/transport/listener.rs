//! Accepts connections from peers, and delivers their messages to the state machines.

use std::io;
use std::sync::Arc;

use pawl_proto::Envelope;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::AddressBook;
use super::wire::{self, EMPTY_FRAME, PeerConnection};
use crate::env::Inbox;
use crate::host::{Listener, Stream};
use crate::limits::{MAX_FRAME_BYTES, MAX_PENDING_HANDSHAKES};
use crate::timing::{LINK_PING_INTERVAL, MAX_RECONNECT_BACKOFF};

/// Accepts connections, and forwards their messages to the inbox. Never returns.
pub(crate) async fn listen(
    mut listener: Box<dyn Listener>,
    address_book: Arc<AddressBook>,
    inbox: Inbox,
) {
    let mut connections = JoinSet::new();
    let handshake_slots = Arc::new(Semaphore::new(MAX_PENDING_HANDSHAKES));
    loop {
        match listener.accept().await {
            Ok(stream) => {
                // Close connections beyond the limit, so that unidentified peers cannot use up the
                // node's file descriptors.
                let Ok(handshake_slot) = handshake_slots.clone().try_acquire_owned() else {
                    continue;
                };
                let (address_book, inbox) = (address_book.clone(), inbox.clone());
                connections.spawn(async move {
                    if let Err(error) = receive(stream, handshake_slot, &address_book, &inbox).await
                    {
                        tracing::debug!(%error, "an incoming connection ended");
                    }
                });
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a peer's connection");
                sleep(MAX_RECONNECT_BACKOFF).await;
            }
        }
        while connections.try_join_next().is_some() {}
    }
}

async fn receive(
    stream: Box<dyn Stream>,
    handshake_slot: OwnedSemaphorePermit,
    address_book: &AddressBook,
    inbox: &Inbox,
) -> io::Result<()> {
    let own = address_book.hello();
    let PeerConnection { mut stream, mut frames, peer } = wire::handshake(stream, &own).await?;
    drop(handshake_slot);
    address_book.record_foreign_peer(&peer);

    // A node without a cluster only wanted this node's `Hello`. Messages from another cluster, or
    // from this node itself, are not accepted.
    if peer.cluster.is_none() || peer.cluster != own.cluster || peer.info.id == own.info.id {
        return Ok(());
    }
    let from = peer.info.id;
    address_book.learn(&peer.info);

    // Wait for a first frame before reporting the connection. A member that only exchanges
    // addresses with its seed sends none, and must not trigger any resends.
    if frames.is_empty() {
        frames.fill(&mut stream).await?;
    }
    inbox.notify_reconnected(from);

    let mut last_keepalive = Instant::now();
    loop {
        while let Some(envelope) = frames.next::<Envelope>(MAX_FRAME_BYTES)? {
            for message in envelope.messages.into_iter().filter_map(|message| message.kind) {
                inbox.deliver(from, message).await;
            }
        }
        frames.fill(&mut stream).await?;

        // The sender pings an idle link, so responding to its traffic needs no timer here.
        if last_keepalive.elapsed() >= LINK_PING_INTERVAL / 2 {
            wire::send(&mut stream, &EMPTY_FRAME).await?;
            last_keepalive = Instant::now();
        }
    }
}
