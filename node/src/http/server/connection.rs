//! Wraps a connection so that hyper reads one request at a time, each with a validated head.
//!
//! This works around two behaviours of hyper:
//!
//! - hyper responds to a malformed head with an empty body. [`Connection`] replaces such a head
//!   with a valid placeholder, and the service responds to that with a JSON error.
//! - hyper drops the current request when the input ends. But a client that has closed only its
//!   sending side still expects a response, so [`Connection`] withholds the end of the input until
//!   the last response has been written.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use pawl_cluster::limits::MAX_REQUEST_HEAD_BYTES;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::watch;
use tokio::time::{Sleep, sleep};

use super::framing::Framing;
use super::head;
use crate::http::wire::error::ApiError;
use crate::http::wire::request::EndOfInput;

/// What hyper reads in place of a malformed head.
const PLACEHOLDER_HEAD: &[u8] = b"GET / HTTP/1.1\r\nconnection: close\r\n\r\n";
/// How long input is still read and discarded after a malformed head. Closing a socket with unread
/// input resets the connection, and the client may then lose the response.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(1);

/// The state that a [`Connection`] shares with the service that handles its requests.
#[derive(Debug, Default)]
pub(super) struct ConnectionState {
    /// The error for a malformed head. That request is the last on the connection.
    rejection: OnceLock<ApiError>,
    /// Whether the service has given hyper the response to the current request.
    has_responded: AtomicBool,
    has_input_ended: watch::Sender<bool>,
}

impl ConnectionState {
    pub fn rejection(&self) -> Option<&ApiError> {
        self.rejection.get()
    }

    pub fn mark_responded(&self) {
        self.has_responded.store(true, Ordering::Relaxed);
    }

    pub fn end_of_input(&self) -> EndOfInput {
        EndOfInput(self.has_input_ended.subscribe())
    }
}

pub(super) struct Connection<S> {
    stream: S,
    state: Arc<ConnectionState>,
    idle_timeout: Duration,
    /// Bytes that were read from the stream, and not yet passed to hyper.
    input: BytesMut,
    /// How many bytes of `input` have already been parsed, and found to be an incomplete head.
    parsed_bytes: usize,
    /// The part of a validated head that hyper has not read yet.
    head: BytesMut,
    body: Framing,
    /// Set from when a head is validated until its response is flushed.
    awaits_response: bool,
    /// Starts when the input ends. If it expires before the response is written, the client is
    /// assumed to have gone.
    eof_timer: Option<Pin<Box<Sleep>>>,
    discard_timer: Option<Pin<Box<Sleep>>>,
}

impl<S: AsyncRead + Unpin> Connection<S> {
    pub fn new(stream: S, state: Arc<ConnectionState>, idle_timeout: Duration) -> Self {
        Self {
            stream,
            state,
            idle_timeout,
            input: BytesMut::new(),
            parsed_bytes: 0,
            head: BytesMut::new(),
            body: Framing::Ended,
            awaits_response: false,
            eof_timer: None,
            discard_timer: None,
        }
    }

    /// Reads body bytes into hyper's buffer. Any bytes past the end of the body belong to the next
    /// request, and are moved to `input`.
    fn poll_body(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.input.is_empty() {
            let used = self.body.advance(&self.input[..self.input.len().min(buffer.remaining())]);
            move_bytes(&mut self.input, used, buffer);
            return Poll::Ready(Ok(()));
        }

        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        let end = start + self.body.advance(&buffer.filled()[start..]);
        self.input.extend_from_slice(&buffer.filled()[end..]);
        buffer.set_filled(end);
        Poll::Ready(Ok(()))
    }

    /// Reads more input, with the unfilled part of `scratch` as the buffer.
    fn poll_input(
        &mut self,
        context: &mut Context<'_>,
        scratch: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = scratch.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, scratch))?;
        if scratch.filled().len() == start {
            self.eof_timer = Some(Box::pin(sleep(self.idle_timeout)));
            self.state.has_input_ended.send_replace(true);
        }
        self.input.extend_from_slice(&scratch.filled()[start..]);
        scratch.set_filled(start);
        Poll::Ready(Ok(()))
    }

    /// Starts the next request if its head is complete or malformed. Returns whether it did.
    fn begin_request(&mut self) -> bool {
        if self.input.is_empty() {
            return false;
        }

        // Parse again only when another line is complete. Parsing after each byte of a long line
        // would take quadratic time.
        let is_same_line = self.parsed_bytes > 0
            && self.input.len() < MAX_REQUEST_HEAD_BYTES
            && self.eof_timer.is_none()
            && !self.input[self.parsed_bytes..].contains(&b'\n');
        let parsed = match if is_same_line { Ok(None) } else { head::parse(&self.input) } {
            Ok(Some(head)) => Ok(head),
            Ok(None) if self.eof_timer.is_none() || self.input.trim_ascii().is_empty() => {
                self.parsed_bytes = self.input.len();
                return false;
            }
            Ok(None) => Err(head::malformed("it ends before the empty line after the headers")),
            Err(error) => Err(error),
        };

        match parsed {
            Ok(head) => {
                let original = &self.input[..head.length];
                self.head = head.rewritten.as_deref().unwrap_or(original).into();
                self.body = head.body;
                self.input.advance(head.length);
            }
            Err(error) => {
                self.state.rejection.get_or_init(|| error);
                self.head = PLACEHOLDER_HEAD.into();
                self.input.clear();
            }
        }
        release_if_empty(&mut self.input);
        self.parsed_bytes = 0;
        self.awaits_response = true;
        true
    }
}

fn move_bytes(from: &mut BytesMut, count: usize, to: &mut ReadBuf<'_>) {
    to.put_slice(&from[..count]);
    from.advance(count);
    release_if_empty(from);
}

/// Frees an empty buffer, so that an idle connection holds no memory for it.
fn release_if_empty(bytes: &mut BytesMut) {
    if bytes.is_empty() {
        *bytes = BytesMut::new();
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Connection<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        while buffer.remaining() > 0 {
            if !this.head.is_empty() {
                let count = this.head.len().min(buffer.remaining());
                move_bytes(&mut this.head, count, buffer);
                break;
            }
            if this.body != Framing::Ended {
                return this.poll_body(context, buffer);
            }
            if !this.awaits_response && this.begin_request() {
                continue;
            }

            // Either the next head is incomplete, or it must wait for the current response. In the
            // second case, `poll_flush` wakes the task once that response has been written.
            match &mut this.eof_timer {
                Some(timer) if this.awaits_response => return timer.as_mut().poll(context).map(Ok),
                Some(_) => break,
                None if this.input.len() >= MAX_REQUEST_HEAD_BYTES => return Poll::Pending,
                None => ready!(this.poll_input(context, buffer))?,
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Connection<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_flush(context))?;
        if self.state.has_responded.swap(false, Ordering::Relaxed) {
            self.awaits_response = false;
            // A pipelined request, or the end of the input, may have been waiting for this flush.
            if !self.input.is_empty() || self.eof_timer.is_some() {
                context.waker().wake_by_ref();
            }
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.discard_timer.is_none() {
            ready!(Pin::new(&mut this.stream).poll_shutdown(context))?;
        }

        // After a malformed head, drain the input for a while: see `DISCARD_TIMEOUT`.
        while this.state.rejection().is_some() && this.eof_timer.is_none() {
            let timer = this.discard_timer.get_or_insert_with(|| Box::pin(sleep(DISCARD_TIMEOUT)));
            if timer.as_mut().poll(context).is_ready() {
                break;
            }
            this.input.clear();
            ready!(this.poll_input(context, &mut ReadBuf::new(&mut [0; 4096])))?;
        }
        Poll::Ready(Ok(()))
    }
}
