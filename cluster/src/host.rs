//! Traits for everything outside a node: the network, the clock, threads and files.
//!
//! A node reaches the outside world only through its [`Host`]. [`crate::system`] implements these
//! traits on the operating system. The simulator implements them in memory, with injected faults,
//! and so runs the same code that ships.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use pawl_search::ChunkedBytes;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::oneshot;

use crate::storage::Directory;

/// Everything that a node needs from its surroundings.
pub struct Host {
    /// Opens connections to peers.
    pub network: Arc<dyn Network>,
    /// Accepts connections from peers.
    pub listener: Box<dyn Listener>,
    /// Provides the time and timers.
    pub clock: Arc<dyn Clock>,
    /// Holds the journal.
    pub journal: Arc<dyn Directory>,
    /// Holds the table, and so the documents.
    pub table: Arc<dyn Directory>,
    /// Holds the search indices.
    pub blob_store: Arc<dyn BlobStore>,
    /// Runs the tasks that block on file I/O, and long computations.
    pub workers: Arc<dyn Workers>,
    /// Seeds every random choice, including ids. It must differ for each start of each node.
    pub seed: u64,
}

/// A connection.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Opens outgoing connections.
pub trait Network: Send + Sync {
    /// Connects to `address`. Fails with [`io::ErrorKind::ConnectionRefused`] only if nothing
    /// listens there, because that error marks a peer as down at once.
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Stream>>>;
}

/// Accepts incoming connections.
pub trait Listener: Send {
    /// Waits for the next connection.
    fn accept(&mut self) -> BoxFuture<'_, io::Result<Box<dyn Stream>>>;
}

/// The time as the state machine sees it.
pub trait Clock: Send + Sync {
    /// Unix time. It may jump.
    fn wall_ms(&self) -> u64;

    /// Milliseconds since an arbitrary fixed moment. This clock never jumps, and keeps running
    /// while the process is paused.
    fn monotonic_ms(&self) -> u64;

    /// Completes when `duration` has passed on this node's clock.
    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()>;
}

/// Runs tasks that block.
pub trait Workers: Send + Sync {
    /// Runs a task to completion, on a thread where it blocks no other task.
    fn spawn(&self, name: &str, task: BoxFuture<'static, ()>) -> io::Result<()>;

    /// Runs a data machine. It never blocks, and may use the runtime's timers and tasks.
    fn spawn_machine(&self, name: &str, task: BoxFuture<'static, ()>) -> io::Result<()>;

    /// Runs one long computation, on a thread where it blocks no task.
    fn compute(&self, work: Box<dyn FnOnce() + Send>);

    /// The number of cores to plan for.
    fn cores(&self) -> usize;
}

impl dyn Workers {
    /// Runs `work` as a computation, and returns its result. Dropping the future does not cancel
    /// work that has started.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let (sender, result) = oneshot::channel();
        self.compute(Box::new(move || drop(sender.send(work()))));
        result.await.expect("a panic ends the process")
    }
}

/// A set of named, immutable files. Any file may be lost or damaged at any time.
pub trait BlobStore: Send + Sync {
    /// Lists the names of all files.
    fn list(&self) -> io::Result<Vec<String>>;

    /// Returns the size of a file.
    fn size_bytes(&self, name: &str) -> io::Result<usize>;

    /// Reads an entire file.
    fn read(&self, name: &str) -> io::Result<Vec<u8>>;

    /// Reads exactly this range of a file.
    fn read_range(&self, name: &str, range: Range<usize>) -> io::Result<Vec<u8>>;

    /// Creates a file, under a name that is not in use. A failed write leaves nothing behind.
    fn write(&self, name: &str, bytes: ChunkedBytes) -> io::Result<()>;

    /// Returns the free space on the disk that holds the files.
    fn free_bytes(&self) -> io::Result<u64>;

    /// Removes a file.
    fn remove(&self, name: &str) -> io::Result<()>;
}
