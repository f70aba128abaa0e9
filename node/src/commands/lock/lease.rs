//! Acquires, renews and releases a lease.
//!
//! A lease is guaranteed to last for its ttl from the moment that its last renewal was *sent*. All
//! times here count from that moment, on this machine's clock.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use anyhow::{Error, Result, anyhow, bail};
use hyper::{Method, StatusCode};
use pawl_cluster::timing::MAX_LOCK_WAIT;
use pawl_proto::FencingToken;
use serde_json::json;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::client::{HedgedClient, LockRequest, LockResponse};
use crate::cli::LockArgs;

/// The fraction of the ttl after which the lease is renewed.
const RENEW_FRACTION: f64 = 0.25;
/// The command is started only before this fraction of the ttl has passed.
const START_BY_FRACTION: f64 = 0.5;
/// If no renewal has succeeded by this fraction of the ttl, the command gets SIGTERM.
const TERMINATE_FRACTION: f64 = 0.75;
/// The command gets SIGKILL at this fraction of the ttl.
const KILL_FRACTION: f64 = 0.9;
/// The longest wait for a response before the request also goes to another node.
const MAX_HEDGE_DELAY: Duration = Duration::from_secs(1);
/// How long the cluster may take to reject a request whose wait is over, or to confirm a release.
const GRACE_PERIOD: Duration = Duration::from_secs(10);

pub struct Lease {
    client: HedgedClient,
    token: FencingToken,
    ttl: Duration,
    /// When the last successful request to acquire or renew the lease was sent.
    renewed_at: Instant,
}

/// The result of waiting for a lock.
pub enum AcquireResult {
    Granted(Lease),
    /// The lock did not become free in time. Contains the cluster's reason.
    Busy(String),
}

/// The lease has ended or may end soon, so the command must be stopped.
pub struct LeaseLoss {
    pub cause: Error,
    pub kill_at: Instant,
}

impl Lease {
    /// Waits for the lock. All attempts have the same owner, so attempts on several nodes share one
    /// place in the queue.
    pub async fn acquire(mut client: HedgedClient, args: &LockArgs) -> Result<AcquireResult> {
        let mode = if args.shared { "shared" } else { "exclusive" };
        let body = json!({
            "owner": unique_owner(args.owner.as_deref()),
            "locks": [{ "name": args.name, "mode": mode, "tree": args.tree }],
            "ttl": format!("{}ms", args.ttl.as_millis()),
        });
        let deadline = args.wait.map(|wait| Instant::now() + wait);
        let make_request = || {
            let wait = deadline
                .map_or(MAX_LOCK_WAIT, |deadline| MAX_LOCK_WAIT.min(deadline - Instant::now()));
            let path = format!("/_lock?wait={}ms", wait.as_micros().div_ceil(1000));
            LockRequest { method: Method::POST, path, body: Some(body.clone()) }
        };

        // The cluster caps the wait of one request, so a longer wait takes several requests.
        loop {
            let response = send_with_deadline(
                deadline.map(|it| it + GRACE_PERIOD),
                &mut client,
                make_request,
                MAX_HEDGE_DELAY,
            )
            .await?;
            let token = match (response.status, response.json["token"].as_u64()) {
                (StatusCode::OK, Some(token)) => FencingToken(token),
                (StatusCode::CONFLICT, _)
                    if deadline.is_some_and(|deadline| Instant::now() >= deadline) =>
                {
                    return Ok(AcquireResult::Busy(response.reason()));
                }
                (StatusCode::CONFLICT, _) => continue,
                _ => bail!(response.reason()),
            };
            let mut lease = Self { client, token, ttl: args.ttl, renewed_at: response.sent_at };

            // The response does not say when the lease began, so it counts from the request. After
            // a long wait that leaves too little time, and a renewal provides a later starting
            // point. If the renewal fails, acquire the lock again.
            if lease.is_fresh()
                || (lease.renew(Instant::now() + args.ttl).await.is_ok() && lease.is_fresh())
            {
                return Ok(AcquireResult::Granted(lease));
            }
            client = lease.client;
        }
    }

    pub fn token(&self) -> FencingToken {
        self.token
    }

    /// How long a process has to exit between SIGTERM and SIGKILL.
    pub fn stop_timeout(&self) -> Duration {
        self.ttl.mul_f64(KILL_FRACTION - TERMINATE_FRACTION)
    }

    /// Renews the lease repeatedly. Returns only when a renewal is rejected or takes too long.
    pub async fn keep_alive(&mut self) -> LeaseLoss {
        loop {
            sleep_until(self.instant_at(RENEW_FRACTION)).await;
            if let Err(cause) = self.renew(self.instant_at(TERMINATE_FRACTION)).await {
                let kill_at =
                    self.instant_at(KILL_FRACTION).min(Instant::now() + self.stop_timeout());
                return LeaseLoss { cause: cause.context("cannot renew the lease"), kill_at };
            }
        }
    }

    pub async fn release(mut self) -> Result<()> {
        let deadline = Instant::now() + GRACE_PERIOD.min(self.ttl);
        let response = self.send(Method::DELETE, "/_lock", deadline).await?;
        match response.status {
            StatusCode::OK => Ok(()),
            // An earlier attempt may have released the lease already.
            StatusCode::CONFLICT if self.client.was_resent() => Ok(()),
            _ => Err(anyhow!(response.reason())),
        }
    }

    async fn renew(&mut self, deadline: Instant) -> Result<()> {
        let response = self.send(Method::POST, "/_lock/_renew", deadline).await?;
        if response.status != StatusCode::OK {
            bail!(response.reason());
        }
        self.renewed_at = response.sent_at;
        Ok(())
    }

    async fn send(
        &mut self,
        method: Method,
        path: &str,
        deadline: Instant,
    ) -> Result<LockResponse> {
        let request =
            LockRequest { method, path: format!("{path}?token={}", self.token), body: None };
        send_with_deadline(
            Some(deadline),
            &mut self.client,
            || request.clone(),
            MAX_HEDGE_DELAY.min(self.ttl / 10),
        )
        .await
    }

    /// Whether enough of the lease remains to start the command.
    fn is_fresh(&self) -> bool {
        Instant::now() < self.instant_at(START_BY_FRACTION)
    }

    fn instant_at(&self, fraction: f64) -> Instant {
        self.renewed_at + self.ttl.mul_f64(fraction)
    }
}

async fn send_with_deadline(
    deadline: Option<Instant>,
    client: &mut HedgedClient,
    make_request: impl Fn() -> LockRequest,
    hedge_delay: Duration,
) -> Result<LockResponse> {
    let Some(deadline) = deadline else { return client.send(make_request, hedge_delay).await };
    let result = timeout_at(deadline, client.send(make_request, hedge_delay)).await;
    result.unwrap_or_else(|_| Err(client.take_last_failure()))
}

/// Returns an owner name that is unique even if `label` is not, because two processes with the same
/// owner would both hold the lock.
fn unique_owner(label: Option<&str>) -> String {
    let system = rustix::system::uname();
    let host = system.nodename().to_string_lossy();
    let pid = std::process::id();
    let nonce = RandomState::new().hash_one(());
    format!("{}:{pid}:{nonce:016x}", label.unwrap_or(&host))
}
