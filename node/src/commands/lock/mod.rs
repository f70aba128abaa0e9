//! `pawl lock`: runs a command while holding a lock from the lock service, like `flock` for a
//! cluster.
//!
//! The lock is a lease, which the cluster gives to another client if it is not renewed in time. So
//! the hard part is to stop the command *before* the lease can expire, even if no node can be
//! reached. The steps are:
//!
//! 1. Acquire the lease, waiting in the queue if necessary.
//! 2. Start the command, with the lease's fencing token in `PAWL_FENCE`.
//! 3. Renew the lease and relay signals until the command exits.
//! 4. Release the lease, and exit with the command's status.
//!
//! A lease lasts at least its ttl from the moment that the last successful request for it was
//! *sent*. All deadlines count from that moment, on this machine's monotonic clock:
//!
//! | fraction of the ttl | action |
//! | --- | --- |
//! | 25% | Start to renew. |
//! | 50% | If the command has not started yet, renew before starting it. |
//! | 75% | If no renewal has succeeded, send SIGTERM to the command and its descendants. |
//! | 90% | Send SIGKILL to any that remain. |
//!
//! | rule | without it |
//! | --- | --- |
//! | A request also goes to another node if the first is slow. | One hung node uses up the time for a renewal. |
//! | Every invocation has a unique owner. | The cluster mistakes a second invocation for a retry, and both hold the lock. |
//! | The command's descendants are stopped with it. | A shell script dies, and its children keep working without the lock. |
//! | The kernel kills the command if `pawl lock` dies. | Nothing renews the lease or stops the command. |
//!
//! The last two rules need Linux. None of this helps if the whole machine pauses for longer than
//! the ttl: only the fencing token protects data then.
//!
//! | file | contents |
//! | --- | --- |
//! | `lease.rs` | Acquires, renews and releases the lease. |
//! | `client.rs` | Sends hedged requests to the cluster's nodes. |
//! | `job.rs` | Starts, waits for and stops the command. |
//! | `process_tree.rs` | Tracks the command's descendants. |
//! | `relay.rs` | Catches the signals to forward. |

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

/// The lock did not become free in time. This is `EX_TEMPFAIL` from `sysexits.h`.
const EXIT_BUSY: u8 = 75;
/// The command was stopped because the lease was lost. `timeout(1)` uses 124 and 125 similarly.
const EXIT_LEASE_LOST: u8 = 124;
/// The command was not run, because `pawl lock` or the cluster failed.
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

    // A failed release is expected if the lease was lost, and that has already been reported.
    if let Err(error) = lease.release().await
        && !matches!(status, Ok(None))
    {
        eprintln!("pawl: could not release the lock: {error:#}");
    }
    Ok(status?.unwrap_or(EXIT_LEASE_LOST))
}

/// Runs the command while renewing the lease. Returns the command's exit status, or `None` if it
/// was stopped because the lease was lost.
async fn supervise(args: &LockArgs, lease: &mut Lease) -> Result<Option<u8>> {
    let mut relay = SignalRelay::new()?;
    let mut job = Job::start(&args.command, lease.token())?;
    let stop_timeout = lease.stop_timeout();
    let loss = tokio::select! {
        biased;
        status = wait_and_relay_signals(&mut job, &mut relay, stop_timeout) => return Ok(Some(status)),
        loss = lease.keep_alive() => loss,
    };

    // Stop the command before printing, because standard error may be a full pipe that blocks.
    job.stop(loss.kill_at).await;
    eprintln!("pawl: stopped the command: {:#}", loss.cause);
    Ok(None)
}

/// Forwards signals until the command exits, and returns its exit status.
///
/// An interrupted shell leaves its children running, so after a signal the command's descendants
/// are stopped too. If the command exits undisturbed, any processes that it leaves behind, such as
/// an agent or a server, are meant to keep running.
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
