//! The production [`Host`]: TCP, the system clock, threads and the file system.
//!
//! The rest of the crate reaches the outside world only through the traits in [`crate::host`] and
//! [`storage::Directory`], so that the simulator can replace it. This module implements those
//! traits with the operating system.
//!
//! | module           | contents                                             |
//! | ---------------- | ---------------------------------------------------- |
//! | `data_directory` | The layout of a node's data directory, and its lock. |
//! | `files`          | The files of the journal and the table.              |
//! | `blob_store`     | The search files.                                    |
//! | [`private`]      | Restricts files and directories to their owner.      |
//! | `upgrade`        | Converts a table from the previous disk format.      |

mod blob_store;
mod data_directory;
mod files;
pub mod private;
mod upgrade;

use std::io;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime};

use futures::FutureExt;
use futures::future::BoxFuture;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};

pub use blob_store::OsBlobStore;
pub use data_directory::{DamagedComponent, DataDirectory, DataDirectoryError};
pub use files::OsDirectory;

use crate::host::{Clock, Host, Listener, Network, Stream, Workers};
use crate::storage::{self, Journal};
use crate::timing::{TCP_KEEPALIVE_INTERVAL, TCP_KEEPALIVE_PROBES, TCP_KEEPALIVE_TIME};

/// Creates the host for a node that keeps its data in `directory` and accepts peers on `listener`.
/// Its threads are planned for `cores`. Converts the table first if it has the previous disk
/// format.
#[allow(clippy::disallowed_methods, reason = "the one place where a node gets its seed")]
pub async fn host(
    directory: &DataDirectory,
    listener: TcpListener,
    cores: usize,
) -> storage::Result<Host> {
    let journal = directory.journal()?;
    // Check the format first, so that nothing is written to the directory of a newer release.
    Journal::check_format(journal.as_ref())?;
    upgrade::convert_if_old_format(&directory.table_path(), &journal).await?;

    Ok(Host {
        network: Arc::new(System),
        listener: Box::new(listener),
        clock: Arc::new(System),
        journal,
        table: Arc::new(OsDirectory::new(directory.table_path())?),
        blob_store: Arc::new(OsBlobStore(directory.search_path())),
        workers: Arc::new(OsThreads { cores }),
        seed: rand::random(),
    })
}

/// Implements the network and the clock with the operating system.
#[derive(Debug)]
pub struct System;

impl Network for System {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Stream>>> {
        async move { configure_stream(TcpStream::connect(address).await?) }.boxed()
    }
}

impl Listener for TcpListener {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<Box<dyn Stream>>> {
        async move { configure_stream(TcpListener::accept(self).await?.0) }.boxed()
    }
}

/// Enables TCP keepalive and disables Nagle's algorithm. A connection that is waiting for a lock is
/// silent in both directions, so only keepalive probes reveal that the other host is gone.
fn configure_stream(stream: TcpStream) -> io::Result<Box<dyn Stream>> {
    let keepalive = TcpKeepalive::new()
        .with_time(TCP_KEEPALIVE_TIME)
        .with_interval(TCP_KEEPALIVE_INTERVAL)
        .with_retries(TCP_KEEPALIVE_PROBES);
    SockRef::from(&stream).set_tcp_keepalive(&keepalive)?;
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}

impl Clock for System {
    #[allow(clippy::disallowed_methods, reason = "the one place where a node reads the time")]
    fn wall_ms(&self) -> u64 {
        SystemTime::now()
            .duration_since(SystemTime::UNIX_EPOCH)
            .map_or(0, |it| it.as_millis() as u64)
    }

    #[allow(clippy::disallowed_methods, reason = "the one place where a node reads the time")]
    fn monotonic_ms(&self) -> u64 {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed().as_millis() as u64
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        tokio::time::sleep(duration).boxed()
    }
}

/// Implements the workers with threads.
#[derive(Debug)]
pub struct OsThreads {
    /// The number of cores to plan for.
    pub cores: usize,
}

#[allow(clippy::disallowed_methods, reason = "the one place where a node gets its threads")]
impl Workers for OsThreads {
    fn spawn(&self, name: &str, task: BoxFuture<'static, ()>) -> io::Result<()> {
        let thread = std::thread::Builder::new().name(name.into());
        thread.spawn(|| futures::executor::block_on(task)).map(drop)
    }

    /// With one core, a thread of its own would only add a switch to every request.
    fn spawn_machine(&self, name: &str, task: BoxFuture<'static, ()>) -> io::Result<()> {
        let runtime = tokio::runtime::Handle::current();
        if self.cores == 1 {
            runtime.spawn(task);
            return Ok(());
        }
        std::thread::Builder::new()
            .name(name.into())
            .spawn(move || runtime.block_on(task))
            .map(drop)
    }

    fn compute(&self, work: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(work);
    }

    fn cores(&self) -> usize {
        self.cores
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_connection_survives_nine_lost_probes_and_a_dead_one_times_out_in_40_seconds() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let socket = SockRef::from(&stream).try_clone().unwrap();
        let _stream = configure_stream(stream).unwrap();
        let probes = socket.tcp_keepalive_retries().unwrap();
        let timeout = socket.tcp_keepalive_time().unwrap()
            + probes * socket.tcp_keepalive_interval().unwrap();
        assert!(socket.keepalive().unwrap() && probes > 9);
        assert_eq!(timeout, Duration::from_secs(40));
    }
}
