//! Takes a lease, keeps it and gives it back.
//!
//! A lease is sure to last for its time to live from when its last renewal was *sent*. All times
//! here count from then, on this machine's clock.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use anyhow::{Error, Result, anyhow, bail};
use hyper::{Method, StatusCode};
use pawl_cluster::timing::LOCK_WAIT_MAX;
use pawl_proto::Token;
use serde_json::json;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::nodes::{Answer, Nodes, Question};
use crate::cli::LockArgs;

/// The share of a lease after which it is renewed.
const RENEW_AT: f64 = 0.25;
/// The command is not started later than this.
const START_BY: f64 = 0.5;
/// If there is still no renewal, the command is asked to stop.
const TERMINATE_AT: f64 = 0.75;
/// And then made to.
const KILL_AT: f64 = 0.9;
/// The longest silence before one more node is asked.
const STAGGER: Duration = Duration::from_secs(1);
/// How long the cluster may take to say no once the wait is over, or to take a release.
const GRACE: Duration = Duration::from_secs(10);

pub struct Lease {
    nodes: Nodes,
    token: Token,
    ttl: Duration,
    renewed_at: Instant,
}

/// What came of waiting for a lock.
pub enum Taken {
    Held(Lease),
    /// With the cluster's reason.
    Busy(String),
}

/// A lease is over, or may soon be.
pub struct Loss {
    pub cause: Error,
    pub kill_at: Instant,
}

impl Lease {
    /// Every request has the same owner, so those to several nodes share one place in the queue.
    pub async fn take(mut nodes: Nodes, args: &LockArgs) -> Result<Taken> {
        let mode = if args.shared { "shared" } else { "exclusive" };
        let body = json!({
            "owner": owner(args.owner.as_deref()),
            "locks": [{ "name": args.name, "mode": mode, "tree": args.tree }],
            "ttl": format!("{}ms", args.ttl.as_millis()),
        });
        let until = args.wait.map(|wait| Instant::now() + wait);
        let question = || {
            let wait =
                until.map_or(LOCK_WAIT_MAX, |until| LOCK_WAIT_MAX.min(until - Instant::now()));
            let path = format!("/_lock?wait={}ms", wait.as_micros().div_ceil(1000));
            Question { method: Method::POST, path, body: Some(body.clone()) }
        };
        loop {
            let answer =
                ask_until(until.map(|it| it + GRACE), &mut nodes, question, STAGGER).await?;
            let token = match (answer.status, answer.json["token"].as_u64()) {
                (StatusCode::OK, Some(token)) => Token(token),
                (StatusCode::CONFLICT, _) if until.is_some_and(|until| Instant::now() >= until) => {
                    return Ok(Taken::Busy(answer.reason()));
                }
                (StatusCode::CONFLICT, _) => continue,
                _ => bail!(answer.reason()),
            };
            let mut lease = Self { nodes, token, ttl: args.ttl, renewed_at: answer.sent_at };
            // After a wait, nothing says when the lease began.
            if lease.is_fresh()
                || (lease.renew(Instant::now() + args.ttl).await.is_ok() && lease.is_fresh())
            {
                return Ok(Taken::Held(lease));
            }
            nodes = lease.nodes;
        }
    }

    pub fn token(&self) -> Token {
        self.token
    }

    /// How long a process may take to end before it is killed.
    pub fn time_to_stop(&self) -> Duration {
        self.ttl.mul_f64(KILL_AT - TERMINATE_AT)
    }

    /// Renews for as long as it can.
    pub async fn keep(&mut self) -> Loss {
        loop {
            sleep_until(self.at(RENEW_AT)).await;
            if let Err(cause) = self.renew(self.at(TERMINATE_AT)).await {
                let kill_at = self.at(KILL_AT).min(Instant::now() + self.time_to_stop());
                return Loss { cause: cause.context("cannot renew the lease"), kill_at };
            }
        }
    }

    pub async fn release(mut self) -> Result<()> {
        let until = Instant::now() + GRACE.min(self.ttl);
        let answer = self.ask(Method::DELETE, "/_lock", until).await?;
        match answer.status {
            StatusCode::OK => Ok(()),
            StatusCode::CONFLICT if self.nodes.has_repeated() => Ok(()),
            _ => Err(anyhow!(answer.reason())),
        }
    }

    async fn renew(&mut self, until: Instant) -> Result<()> {
        let answer = self.ask(Method::POST, "/_lock/_renew", until).await?;
        if answer.status != StatusCode::OK {
            bail!(answer.reason());
        }
        self.renewed_at = answer.sent_at;
        Ok(())
    }

    async fn ask(&mut self, method: Method, path: &str, until: Instant) -> Result<Answer> {
        let question =
            Question { method, path: format!("{path}?token={}", self.token), body: None };
        ask_until(Some(until), &mut self.nodes, || question.clone(), STAGGER.min(self.ttl / 10))
            .await
    }

    fn is_fresh(&self) -> bool {
        Instant::now() < self.at(START_BY)
    }

    fn at(&self, share: f64) -> Instant {
        self.renewed_at + self.ttl.mul_f64(share)
    }
}

async fn ask_until(
    until: Option<Instant>,
    nodes: &mut Nodes,
    question: impl Fn() -> Question,
    stagger: Duration,
) -> Result<Answer> {
    let Some(until) = until else { return nodes.ask(question, stagger).await };
    let answered = timeout_at(until, nodes.ask(question, stagger)).await;
    answered.unwrap_or_else(|_| Err(nodes.silence()))
}

/// Always unique, since two runs with one owner would both be let in.
fn owner(label: Option<&str>) -> String {
    let system = rustix::system::uname();
    let host = system.nodename().to_string_lossy();
    let (pid, nonce) = (std::process::id(), RandomState::new().hash_one(()));
    format!("{}:{pid}:{nonce:016x}", label.unwrap_or(&host))
}
