//! How long a node waits for a client that is slow to send, or to read.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use pawl_cluster::host::Stream;
use pawl_cluster::limits::MIN_BYTES_PER_SECOND;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep_until};

/// The deadline of one transfer. Bytes put it off, but never by more than the idle timeout.
#[derive(Clone, Copy, Debug)]
pub(super) struct Patience {
    idle: Duration,
    pub deadline: Instant,
}

impl Patience {
    pub fn new(idle: Duration) -> Self {
        Self { idle, deadline: Instant::now() + idle }
    }

    pub fn earn(&mut self, bytes: usize) {
        let earned = Duration::from_secs(bytes as u64) / MIN_BYTES_PER_SECOND;
        self.deadline = (self.deadline + earned).min(Instant::now() + self.idle);
    }
}

/// A connection whose writes fail when the client does not take them.
pub(super) struct Impatient {
    stream: Box<dyn Stream>,
    idle: Duration,
    /// From when a write first had to wait, until all is flushed.
    stall: Option<(Patience, Pin<Box<Sleep>>)>,
}

impl Impatient {
    pub fn new(stream: Box<dyn Stream>, idle: Duration) -> Self {
        Self { stream, idle, stall: None }
    }

    fn watch(
        &mut self,
        written: Poll<io::Result<usize>>,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<usize>> {
        if let Poll::Ready(result) = &written {
            if let (Ok(bytes), Some((patience, timer))) = (result, &mut self.stall) {
                patience.earn(*bytes);
                timer.as_mut().reset(patience.deadline);
            }
            return written;
        }
        let (_, timer) = self.stall.get_or_insert_with(|| {
            let patience = Patience::new(self.idle);
            (patience, Box::pin(sleep_until(patience.deadline)))
        });
        timer.as_mut().poll(context).map(|()| Err(io::ErrorKind::TimedOut.into()))
    }
}

impl AsyncRead for Impatient {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Impatient {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.watch(written, context)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.watch(written, context)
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
