//! The command that runs under the lock.
//!
//! It stays in this process's group, so that the terminal treats the two as one job.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result};
use pawl_proto::Token;
use rustix::process::{Pid, Signal, WaitOptions, getppid, kill_process, wait};
use tokio::signal::unix::{self, SignalKind};
use tokio::time::{Instant, timeout, timeout_at};

use super::{FAILED, family};
use crate::cli::TetherArgs;

/// The variable that holds the token.
const FENCE_VARIABLE: &str = "PAWL_FENCE";
/// These three are as in a shell.
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;
pub const SIGNALLED: u8 = 128;
/// A process may start another just as it is killed, so killing goes in rounds.
const KILL_ROUNDS: usize = 100;
const KILL_ROUND: Duration = Duration::from_millis(20);

pub struct Job {
    pid: Pid,
    status: Option<u8>,
    endings: unix::Signal,
}

impl Job {
    pub fn start(command: &[OsString], token: Token) -> Result<Self> {
        let endings = unix::signal(SignalKind::child())?;
        family::adopt_orphans()?;
        let child = Command::new(family::own_program()?)
            .args(["tether", &std::process::id().to_string(), "--"])
            .args(command)
            .env(FENCE_VARIABLE, token.to_string())
            .spawn()
            .context("cannot start a process")?;
        Ok(Self { pid: Pid::from_child(&child), status: None, endings })
    }

    /// Waits for the command, and returns its status as a shell would.
    pub async fn wait(&mut self) -> u8 {
        loop {
            self.reap();
            if let Some(status) = self.status {
                return status;
            }
            self.endings.recv().await;
        }
    }

    pub fn signal(&self, signal: Signal) {
        if self.status.is_none() {
            kill_process(self.pid, signal).ok();
        }
    }

    /// Ends the command and all that it has started: by asking, and from `kill_at` on by force.
    pub async fn stop(&mut self, kill_at: Instant) {
        self.signal_all(Signal::TERM);
        timeout_at(kill_at, self.wait_for_all()).await.ok();
        for _ in 0..KILL_ROUNDS {
            self.signal_all(Signal::KILL);
            if timeout(KILL_ROUND, self.wait_for_all()).await.is_ok() {
                return;
            }
        }
    }

    fn signal_all(&self, signal: Signal) {
        let others = family::descendants().into_iter().filter(|pid| *pid != self.pid);
        self.signal(signal);
        for pid in others {
            kill_process(pid, signal).ok();
        }
    }

    async fn wait_for_all(&mut self) {
        while self.reap() {
            self.endings.recv().await;
        }
    }

    /// Collects the children that have ended, and returns whether any is left.
    fn reap(&mut self) -> bool {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.pid => {
                    let signalled = status.terminating_signal().map(|it| SIGNALLED + it as u8);
                    self.status = signalled.or(status.exit_status().map(|code| code as u8));
                }
                Ok(Some(_)) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }
}

/// Becomes the command, having arranged to be killed when `pawl lock` is, which would leave nobody
/// to stop it. That can be arranged only from inside the new process.
pub fn tether(TetherArgs { parent, command }: TetherArgs) -> ExitCode {
    let [program, args @ ..] = &command[..] else { return FAILED.into() };
    if family::die_with_parent().is_err() || getppid() != Pid::from_raw(parent) {
        return FAILED.into();
    }
    let error = Command::new(program).args(args).exec();
    eprintln!("pawl: cannot run {program:?}: {error}");
    if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { NOT_EXECUTABLE }.into()
}
