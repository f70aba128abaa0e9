//! The input of a connection, as hyper gets it: one request at a time, each with a checked head.
//!
//! A malformed head is replaced by a valid one, which the service answers with the error. The end of
//! the input is held back until the last answer is written, because a client that has closed only
//! its sending side still waits for that answer, and hyper would drop the request.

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

/// What hyper gets in place of a malformed head.
const PLACEHOLDER_HEAD: &[u8] = b"GET / HTTP/1.1\r\nconnection: close\r\n\r\n";
/// How long the input after a malformed head is still read. Closing a socket that has unread input
/// resets it, and the client may then lose the answer.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(1);

/// What a connection shares with the service that answers its requests.
#[derive(Debug, Default)]
pub(super) struct ConnectionState {
    /// Why the current request, which is the last, is refused.
    rejection: OnceLock<ApiError>,
    /// Whether hyper has the answer to the current request.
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
    /// Read from the stream, and not yet given to hyper.
    input: BytesMut,
    /// How much of that was found to be an incomplete head.
    parsed_bytes: usize,
    /// What hyper has yet to read of a checked head.
    head: BytesMut,
    body: Framing,
    /// From when a head is checked until its answer is flushed.
    awaits_response: bool,
    /// Runs from the end of the input. A client that is silent for that long counts as gone.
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

    /// Reads into hyper's buffer, and takes back what lies beyond the body.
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

    /// Begins the next request if its head is complete or malformed, and returns whether it has.
    fn begin_request(&mut self) -> bool {
        if self.input.is_empty() {
            return false;
        }
        // Parsing again for each byte of a long line would take quadratic time.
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

/// An idle connection keeps no buffer.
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
            // While an answer is awaited, `poll_flush` wakes the task when it has been written.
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
