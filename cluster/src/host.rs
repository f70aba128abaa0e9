//! The world outside a node, behind traits, so that the simulator runs the code that ships.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use pawl_search::ChunkedBytes;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::oneshot;

use crate::storage::Directory;

/// All that a node takes from its surroundings.
pub struct Host {
    /// Reaches peers.
    pub network: Arc<dyn Network>,
    /// Takes connections from peers.
    pub listener: Box<dyn Listener>,
    /// Tells the time.
    pub clock: Arc<dyn Clock>,
    /// Holds the journal.
    pub journal: Arc<dyn Directory>,
    /// Holds the documents.
    pub table: Arc<dyn Directory>,
    /// Holds the search indices.
    pub blob_store: Arc<dyn BlobStore>,
    /// Runs the tasks that block on those.
    pub workers: Arc<dyn Workers>,
    /// Seeds every random choice, ids among them. It must differ for each start of each node.
    pub seed: u64,
}

/// A connection.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Makes connections.
pub trait Network: Send + Sync {
    /// Fails with [`io::ErrorKind::ConnectionRefused`] only if nothing listens there.
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Stream>>>;
}

/// Takes connections.
pub trait Listener: Send {
    /// The next connection.
    fn accept(&mut self) -> BoxFuture<'_, io::Result<Box<dyn Stream>>>;
}

/// The time as the state machine sees it.
pub trait Clock: Send + Sync {
    /// Unix time. It may jump.
    fn wall_ms(&self) -> u64;

    /// Milliseconds since some fixed moment. They never jump, and go on while the process is paused.
    fn monotonic_ms(&self) -> u64;

    /// Ends when `duration` has passed on this node's clock.
    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()>;
}

/// Runs tasks that block.
pub trait Workers: Send + Sync {
    /// Runs a task to its end, where it holds up no other.
    fn spawn(&self, name: &str, task: BoxFuture<'static, ()>) -> io::Result<()>;

    /// Does one long computation, where it holds up no task.
    fn compute(&self, work: Box<dyn FnOnce() + Send>);

    /// How many can compute at once.
    fn cores(&self) -> usize;
}

impl dyn Workers {
    /// Computes `work` and gives its result. Once begun, it goes on even if this is dropped.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let (sender, result) = oneshot::channel();
        self.compute(Box::new(move || drop(sender.send(work()))));
        result.await.expect("a panic ends the process")
    }
}

/// Named files that are written once. Any of them may be lost or damaged at any time.
pub trait BlobStore: Send + Sync {
    /// Their names.
    fn list(&self) -> io::Result<Vec<String>>;

    /// The size of one.
    fn size_bytes(&self, name: &str) -> io::Result<usize>;

    /// The whole of one.
    fn read(&self, name: &str) -> io::Result<Vec<u8>>;

    /// Exactly these bytes of one.
    fn read_range(&self, name: &str, range: Range<usize>) -> io::Result<Vec<u8>>;

    /// Makes one, under a name that is not in use. A failure leaves nothing behind.
    fn write(&self, name: &str, bytes: &ChunkedBytes) -> io::Result<()>;

    /// The space that is left on their disk.
    fn free_bytes(&self) -> io::Result<u64>;

    /// Removes one.
    fn remove(&self, name: &str) -> io::Result<()>;
}
