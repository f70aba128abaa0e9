//! An accepted TLS connection that performs its handshake on first use.
//!
//! If the listener performed the handshake, one slow peer would delay all other new connections.
//! Here the handshake is part of the first read or write, so the usual idle timeouts cover it too.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pawl_cluster::host::Stream;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::Accept;
use tokio_rustls::server::TlsStream;

type PlainStream = Box<dyn Stream>;

/// Holds `handshake` until the handshake ends, and then `stream`. After a failed handshake, both
/// are `None`.
pub(super) struct LazyTlsStream {
    handshake: Option<Box<Accept<PlainStream>>>,
    stream: Option<TlsStream<PlainStream>>,
}

impl LazyTlsStream {
    pub fn new(handshake: Accept<PlainStream>) -> Self {
        Self { handshake: Some(handshake.into()), stream: None }
    }

    fn poll_handshake(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<Pin<&mut TlsStream<PlainStream>>>> {
        if let Some(handshake) = &mut self.handshake {
            let result = ready!(Pin::new(handshake.as_mut()).poll(context));
            self.handshake = None;
            self.stream = Some(
                result.inspect_err(|error| tracing::debug!(%error, "a TLS handshake failed"))?,
            );
        }
        Poll::Ready(self.stream.as_mut().map(Pin::new).ok_or(io::ErrorKind::NotConnected.into()))
    }
}

impl AsyncRead for LazyTlsStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(self.poll_handshake(context))?.poll_read(context, buffer)
    }
}

impl AsyncWrite for LazyTlsStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_handshake(context))?.poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_handshake(context))?.poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// Nothing is written before the handshake completes, so there is nothing to flush until then.
    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.as_mut().map_or(Poll::Ready(Ok(())), |it| Pin::new(it).poll_flush(context))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.as_mut().map_or(Poll::Ready(Ok(())), |it| Pin::new(it).poll_shutdown(context))
    }
}
