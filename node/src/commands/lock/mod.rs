//! `pawl lock`: runs a command while it holds a lock.

mod client;
mod job;
mod lease;
mod process_tree;
mod relay;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;

pub use job::tether;

use self::client::HedgedClient;
use self::job::Job;
use self::lease::{AcquireResult, Lease};
use self::relay::SignalRelay;
use crate::cli::LockArgs;

/// The lock was not to be had in time. This is `EX_TEMPFAIL`.
const EXIT_BUSY: u8 = 75;
/// The command was stopped, because the lease was lost. This and the next are as in `timeout`.
const EXIT_LEASE_LOST: u8 = 124;
/// The command was not run, for a fault of `pawl lock` or of the cluster.
const EXIT_FAILED: u8 = 125;

pub async fn run(args: LockArgs) -> ExitCode {
    let status = hold_and_run(args).await.unwrap_or_else(|error| {
        eprintln!("pawl: {error:#}");
        EXIT_FAILED
    });
    status.into()
}

async fn hold_and_run(args: LockArgs) -> Result<u8> {
    let mut lease =
        match Lease::acquire(HedgedClient::new(args.cluster.endpoints()?), &args).await? {
            AcquireResult::Granted(lease) => lease,
            AcquireResult::Busy(reason) => {
                eprintln!("pawl: {reason}");
                return Ok(EXIT_BUSY);
            }
        };
    let status = supervise(&args, &mut lease).await;
    if let Err(error) = lease.release().await
        && !matches!(status, Ok(None))
    {
        eprintln!("pawl: could not release the lock: {error:#}");
    }
    Ok(status?.unwrap_or(EXIT_LEASE_LOST))
}

/// Returns the command's status, or nothing if it had to be stopped.
async fn supervise(args: &LockArgs, lease: &mut Lease) -> Result<Option<u8>> {
    let mut relay = SignalRelay::new()?;
    let mut job = Job::start(&args.command, lease.token())?;
    let stop_timeout = lease.stop_timeout();
    let loss = tokio::select! {
        biased;
        status = wait_and_relay_signals(&mut job, &mut relay, stop_timeout) => return Ok(Some(status)),
        loss = lease.keep_alive() => loss,
    };
    // The message comes second: standard error may be a pipe that nobody reads.
    job.stop(loss.kill_at).await;
    eprintln!("pawl: stopped the command: {:#}", loss.cause);
    Ok(None)
}

/// Passes signals on until the command ends, and returns its status.
///
/// A shell that is cut short leaves its children at work, so those are stopped too. What a command
/// leaves behind when it ends undisturbed, such as an agent or a server, is meant to stay.
async fn wait_and_relay_signals(
    job: &mut Job,
    relay: &mut SignalRelay,
    stop_timeout: Duration,
) -> u8 {
    let status = loop {
        tokio::select! {
            biased;
            signal = relay.next() => job.signal(signal),
            status = job.wait() => break status,
        }
    };
    if relay.has_caught() || status > job::EXIT_SIGNAL_BASE {
        job.stop(Instant::now() + stop_timeout).await;
    }
    status
}
