//! Timeouts for clients that are slow to send a request or to read a response.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use pawl_cluster::host::Stream;
use pawl_cluster::limits::MIN_BYTES_PER_SECOND;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep_until};

/// The deadline of one transfer, which enforces both an idle timeout and a minimum rate.
///
/// Each byte extends the deadline by its share of [`MIN_BYTES_PER_SECOND`], but never to more than
/// the idle timeout from now. So a client can neither hold a connection by trickling bytes, nor
/// save up time with a fast start.
#[derive(Clone, Copy, Debug)]
pub(super) struct TransferDeadline {
    idle_timeout: Duration,
    pub at: Instant,
}

impl TransferDeadline {
    pub fn new(idle_timeout: Duration) -> Self {
        Self { idle_timeout, at: Instant::now() + idle_timeout }
    }

    pub fn extend(&mut self, bytes: usize) {
        let extension = Duration::from_secs(bytes as u64) / MIN_BYTES_PER_SECOND;
        self.at = (self.at + extension).min(Instant::now() + self.idle_timeout);
    }
}

/// A stream whose writes time out if the client reads too slowly.
pub(super) struct WriteTimeoutStream {
    stream: Box<dyn Stream>,
    idle_timeout: Duration,
    /// Set from when a write first blocks until the next flush.
    stall: Option<(TransferDeadline, Pin<Box<Sleep>>)>,
}

impl WriteTimeoutStream {
    pub fn new(stream: Box<dyn Stream>, idle_timeout: Duration) -> Self {
        Self { stream, idle_timeout, stall: None }
    }

    fn enforce_deadline(
        &mut self,
        written: Poll<io::Result<usize>>,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<usize>> {
        if let Poll::Ready(result) = &written {
            if let (Ok(bytes), Some((deadline, timer))) = (result, &mut self.stall) {
                deadline.extend(*bytes);
                timer.as_mut().reset(deadline.at);
            }
            return written;
        }
        let (_, timer) = self.stall.get_or_insert_with(|| {
            let deadline = TransferDeadline::new(self.idle_timeout);
            (deadline, Box::pin(sleep_until(deadline.at)))
        });
        timer.as_mut().poll(context).map(|()| Err(io::ErrorKind::TimedOut.into()))
    }
}

impl AsyncRead for WriteTimeoutStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for WriteTimeoutStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.enforce_deadline(written, context)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.enforce_deadline(written, context)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stall = None;
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
