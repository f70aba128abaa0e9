//! Starts and stops the databases' processes.

use std::fs::File;
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

const START_TIMEOUT: Duration = Duration::from_secs(60);

/// A process that is stopped when this value is dropped.
pub struct Server {
    process: Child,
    stop_signal: Signal,
}

impl Server {
    /// Starts a command, with its output in the file `log`.
    pub fn start(command: &mut Command, log: &Path, stop_signal: Signal) -> Result<Self> {
        let log = File::create(log)?;
        let process = command.stdout(log.try_clone()?).stderr(log).spawn();
        Ok(Self {
            process: process.with_context(|| format!("cannot run {command:?}"))?,
            stop_signal,
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        kill_process(Pid::from_child(&self.process), self.stop_signal).ok();
        self.process.wait().ok();
    }
}

/// Runs a command to its end, and returns its standard output.
pub fn output(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(output.stdout)
}

pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

/// Repeats `attempt` until it succeeds, or has failed for too long.
pub async fn wait_until<T>(attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt().await {
            Err(_) if start.elapsed() < START_TIMEOUT => {
                tokio::time::sleep(Duration::from_millis(200)).await
            }
            result => return result,
        }
    }
}
