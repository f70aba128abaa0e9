//! Incoming connections.

use std::io;
use std::sync::Arc;

use pawl_proto::Envelope;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::Directory;
use super::wire::{self, EMPTY_FRAME, Greeted};
use crate::engine::Inbox;
use crate::host::{Listener, Stream};
use crate::limits::{FRAME_BYTES, UNGREETED_CONNECTIONS};
use crate::machine::Input;
use crate::timing::{LINK_PING, REDIAL_MAX};

/// Takes connections for ever, and puts their messages into the inbox.
pub(crate) async fn listen(
    mut listener: Box<dyn Listener>,
    directory: Arc<Directory>,
    inbox: Inbox,
) {
    let (mut connections, seats) =
        (JoinSet::new(), Arc::new(Semaphore::new(UNGREETED_CONNECTIONS)));
    loop {
        match listener.accept().await {
            Ok(stream) => {
                let Ok(seat) = seats.clone().try_acquire_owned() else { continue };
                let (directory, inbox) = (directory.clone(), inbox.clone());
                connections.spawn(async move {
                    if let Err(error) = receive(stream, seat, &directory, &inbox).await {
                        tracing::debug!(%error, "an incoming connection ended");
                    }
                });
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a peer's connection");
                sleep(REDIAL_MAX).await;
            }
        }
        while connections.try_join_next().is_some() {}
    }
}

async fn receive(
    stream: Box<dyn Stream>,
    seat: OwnedSemaphorePermit,
    directory: &Directory,
    inbox: &Inbox,
) -> io::Result<()> {
    let own = directory.hello();
    let Greeted { mut stream, mut frames, peer } = wire::greet(stream, &own).await?;
    drop(seat);
    directory.note_caller(&peer);
    // A node without a cluster only wanted the greeting, and one of another gets no more.
    if peer.cluster.is_none() || peer.cluster != own.cluster || peer.profile.id == own.profile.id {
        return Ok(());
    }
    let from = peer.profile.id;
    directory.learn(&peer.profile);
    // A member that greets its seed sends nothing more, and must not cause anything to be resent.
    if frames.is_empty() {
        frames.fill(&mut stream).await?;
    }
    inbox.send(Input::Reconnected(from)).await;
    let mut answered_at = Instant::now();
    loop {
        while let Some(envelope) = frames.next::<Envelope>(FRAME_BYTES)? {
            for message in envelope.messages.into_iter().filter_map(|message| message.kind) {
                inbox.send(Input::Message(from, message)).await;
            }
        }
        frames.fill(&mut stream).await?;
        if answered_at.elapsed() >= LINK_PING / 2 {
            wire::send(&mut stream, &EMPTY_FRAME).await?;
            answered_at = Instant::now();
        }
    }
}
