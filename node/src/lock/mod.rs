//! `pawl lock`: runs a command while it holds a lock.

mod family;
mod job;
mod lease;
mod nodes;
mod relay;

use std::pin::pin;
use std::process::ExitCode;

use anyhow::Result;

pub use job::tether;

use self::job::Job;
use self::lease::{Lease, Taken};
use self::nodes::Nodes;
use self::relay::Relay;
use crate::cli::LockArgs;

/// The lock was not to be had in time. This is `EX_TEMPFAIL`.
const BUSY: u8 = 75;
/// The command was stopped, because the lease was lost. This and the next are as in `timeout`.
const LOST: u8 = 124;
/// The command was not run, for a fault of `pawl lock` or of the cluster.
const FAILED: u8 = 125;

pub async fn run(args: LockArgs) -> ExitCode {
    let status = hold_and_run(args).await.unwrap_or_else(|error| {
        eprintln!("pawl: {error:#}");
        FAILED
    });
    status.into()
}

async fn hold_and_run(args: LockArgs) -> Result<u8> {
    let mut lease = match Lease::take(Nodes::new(args.url.clone()), &args).await? {
        Taken::Held(lease) => lease,
        Taken::Busy(reason) => {
            eprintln!("pawl: {reason}");
            return Ok(BUSY);
        }
    };
    let status = supervise(&args, &mut lease).await;
    if let Err(error) = lease.release().await
        && !matches!(status, Ok(None))
    {
        eprintln!("pawl: could not release the lock: {error:#}");
    }
    Ok(status?.unwrap_or(LOST))
}

/// Returns the command's status, or nothing if it had to be stopped.
async fn supervise(args: &LockArgs, lease: &mut Lease) -> Result<Option<u8>> {
    let mut relay = Relay::new()?;
    let mut job = Job::start(&args.command, lease.token())?;
    let mut kept = pin!(lease.keep());
    loop {
        tokio::select! {
            biased;
            status = job.wait() => return Ok(Some(status)),
            loss = &mut kept => {
                // The message comes second: standard error may be a pipe that nobody reads.
                job.stop(loss.kill_at).await;
                eprintln!("pawl: stopped the command: {:#}", loss.cause);
                return Ok(None);
            }
            signal = relay.next() => job.signal(signal),
        }
    }
}
