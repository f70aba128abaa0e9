//! Starts, waits for and stops the command that runs under the lock.
//!
//! The command stays in this process's process group, so that the terminal treats the two as one
//! job.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result};
use pawl_proto::FencingToken;
use rustix::process::{Pid, Signal, WaitOptions, getppid, kill_process, wait};
use tokio::signal::unix::{self, SignalKind};
use tokio::time::{Instant, timeout, timeout_at};

use super::{EXIT_FAILED, process_tree};
use crate::cli::TetherArgs;

/// The environment variable that passes the fencing token to the command.
const FENCE_VARIABLE: &str = "PAWL_FENCE";
/// This exit status and the next two follow the shell's conventions.
const EXIT_NOT_EXECUTABLE: u8 = 126;
const EXIT_NOT_FOUND: u8 = 127;
pub const EXIT_SIGNAL_BASE: u8 = 128;
/// A process may fork just as it is killed, so SIGKILL is repeated until no process remains.
const MAX_KILL_ATTEMPTS: usize = 100;
const KILL_ATTEMPT_TIMEOUT: Duration = Duration::from_millis(20);

pub struct Job {
    pid: Pid,
    status: Option<u8>,
    sigchld: unix::Signal,
}

impl Job {
    /// Starts the command through [`tether`].
    pub fn start(command: &[OsString], token: FencingToken) -> Result<Self> {
        let sigchld = unix::signal(SignalKind::child())?;
        process_tree::adopt_orphans()?;
        let child = Command::new(process_tree::own_program()?)
            .args(["tether", &std::process::id().to_string(), "--"])
            .args(command)
            .env(FENCE_VARIABLE, token.to_string())
            .spawn()
            .context("cannot start a process")?;
        Ok(Self { pid: Pid::from_child(&child), status: None, sigchld })
    }

    /// Waits for the command to exit, and returns its exit status as a shell would report it.
    pub async fn wait(&mut self) -> u8 {
        loop {
            self.reap();
            if let Some(status) = self.status {
                return status;
            }
            self.sigchld.recv().await;
        }
    }

    /// Signals the command, unless it has been reaped, after which its pid may be reused.
    pub fn signal(&self, signal: Signal) {
        if self.status.is_none() {
            kill_process(self.pid, signal).ok();
        }
    }

    /// Stops the command and all its descendants: with SIGTERM now, and with SIGKILL from
    /// `kill_at`.
    pub async fn stop(&mut self, kill_at: Instant) {
        self.signal_all(Signal::TERM);
        timeout_at(kill_at, self.wait_for_all()).await.ok();
        for _ in 0..MAX_KILL_ATTEMPTS {
            self.signal_all(Signal::KILL);
            if timeout(KILL_ATTEMPT_TIMEOUT, self.wait_for_all()).await.is_ok() {
                return;
            }
        }
    }

    fn signal_all(&self, signal: Signal) {
        let others = process_tree::descendants().into_iter().filter(|pid| *pid != self.pid);
        self.signal(signal);
        for pid in others {
            kill_process(pid, signal).ok();
        }
    }

    async fn wait_for_all(&mut self) {
        while self.reap() {
            self.sigchld.recv().await;
        }
    }

    /// Reaps the children that have exited, including adopted orphans. Returns whether any child
    /// remains.
    fn reap(&mut self) -> bool {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.pid => {
                    let signalled =
                        status.terminating_signal().map(|it| EXIT_SIGNAL_BASE + it as u8);
                    self.status = signalled.or(status.exit_status().map(|code| code as u8));
                }
                Ok(Some(_)) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }
}

/// The hidden `pawl tether` subcommand. Asks the kernel to kill this process when `pawl lock` dies,
/// and then executes the command in its place.
///
/// Otherwise, killing `pawl lock` would leave nothing to stop the command. The request can only be
/// made from inside the child process, hence this extra step.
pub fn tether(TetherArgs { parent, command }: TetherArgs) -> ExitCode {
    let [program, args @ ..] = &command[..] else { return EXIT_FAILED.into() };

    // Check the parent afterwards, because it may have died before the request took effect.
    if process_tree::die_with_parent().is_err() || getppid() != Pid::from_raw(parent) {
        return EXIT_FAILED.into();
    }

    let error = Command::new(program).args(args).exec();
    eprintln!("pawl: cannot run {program:?}: {error}");
    if error.kind() == ErrorKind::NotFound { EXIT_NOT_FOUND } else { EXIT_NOT_EXECUTABLE }.into()
}
