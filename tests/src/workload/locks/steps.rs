//! The steps that a client of the lock workload performs.

use std::time::Duration;

use rand::RngExt;
use rand::seq::IndexedRandom;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::fenced::FencedAccess;
use super::lease_history::{LeaseHistory, LockListing, LockModes, LockRequest, ObservedLease};
use crate::workload::client::{Completion, WorkloadClient};
use crate::workload::{TimeSpan, list_append};

/// The number of steps after which the clients move on to new locks, which keeps each lease history
/// short.
const STEPS_PER_GENERATION: u64 = 300;
const TTLS_MS: [u64; 3] = [300, 800, 2000];
const WAITS_MS: [u64; 4] = [0, 300, 2500, 2500];

/// A lease that this client was granted, with the requests that renew and release it.
struct HeldLease {
    scope: String,
    owner: String,
    ttl: Duration,
    renewal: String,
    release: String,
}

impl WorkloadClient {
    pub(in crate::workload) async fn lock_step(&mut self, step: u64) {
        let (scope, owner) = (format!("g{}-", step / STEPS_PER_GENERATION), format!("o{step}"));
        match self.rng.random_range(0..40) {
            0..28 => self.use_lock_service(scope, owner).await,
            28..33 => self.use_lock_document(format!("/locks/_doc/{scope}lock"), owner).await,
            33..39 => self.list_locks(&scope).await,
            _ => self.force_release(&scope).await,
        }
    }

    /// Lists the locks that the other clients are currently using.
    pub(in crate::workload) async fn watch(&mut self) {
        let step = self.history.record().steps;
        self.list_locks(&format!("g{}-", step / STEPS_PER_GENERATION)).await;
    }

    /// Acquires a lease from the lock service, does a fenced write if it holds an exclusive lock,
    /// and then renews and releases the lease.
    async fn use_lock_service(&mut self, scope: String, owner: String) {
        let (locks, modes) = self.pick_locks(&scope);
        let (ttl_ms, wait_ms) = (self.pick(&TTLS_MS), self.pick(&WAITS_MS));
        let body = json!({ "owner": owner, "locks": locks, "ttl": format!("{ttl_ms}ms") });
        let ttl = Duration::from_millis(ttl_ms);
        let request = format!("POST /_lock?wait={wait_ms}ms {body}");
        let max_attempts = self.rng.random_range(1..=3);
        let recorded = LockRequest { modes: modes.clone(), ttl, ..LockRequest::default() };
        let Some(token) = self.acquire(&scope, &owner, recorded, &request, max_attempts).await
        else {
            return;
        };

        // Repeating the original request with the same owner also renews the lease.
        let renewal = match self.rng.random_bool(0.7) {
            true => format!("POST /_lock/_renew?token={token}"),
            false => format!("POST /_lock? {body}"),
        };
        let held = HeldLease {
            scope,
            owner,
            ttl,
            renewal,
            release: format!("DELETE /_lock?token={token}"),
        };
        if let Some((name, _)) = modes.iter().find(|(_, shared)| !**shared) {
            self.write_fenced(&name.replace('/', "."), token, &held).await;
        }
        self.renew_and_release(&held).await;
    }

    /// Locks by creating a lock document, as in the published Elasticsearch locking recipes, but
    /// with a `ttl`.
    async fn use_lock_document(&mut self, scope: String, owner: String) {
        let ttl_ms = self.pick(&TTLS_MS);
        let ttl = Duration::from_millis(ttl_ms);
        let request = format!("PUT {scope}?op_type=create&ttl={ttl_ms}ms {{}}");
        let recorded =
            LockRequest { modes: [(scope.clone(), false)].into(), ttl, ..LockRequest::default() };
        let Some(version) = self.acquire(&scope, &owner, recorded, &request, 1).await else {
            return;
        };

        let update = scope.replace("_doc", "_update");
        let renewal = format!(r#"POST {update}?version={version}&ttl={ttl_ms}ms {{"doc":{{}}}}"#);
        let release = format!("DELETE {scope}?version={version}");
        self.renew_and_release(&HeldLease { scope, owner, ttl, renewal, release }).await;
    }

    /// Picks the locks of a request. Returns them as JSON, and as the modes that they imply, which
    /// include a shared lock on each ancestor.
    fn pick_locks(&mut self, scope: &str) -> (Vec<Value>, LockModes) {
        let (mut locks, mut modes) = (Vec::new(), LockModes::new());
        for _ in 0..self.pick(&[1, 1, 1, 2]) {
            let (leaf, shared) = (self.pick(&["a", "b", "b/c", "b/d"]), self.rng.random_bool(0.3));
            let (name, mode) =
                (format!("{scope}{leaf}"), if shared { "shared" } else { "exclusive" });
            locks.push(json!({ "name": name, "mode": mode, "tree": true }));
            if leaf.contains('/') {
                modes.entry(format!("{scope}b")).or_insert(true);
            }
            *modes.entry(name).or_insert(true) &= shared;
        }
        (locks, modes)
    }

    /// Requests a lease, and returns its token if it is granted. Retries through another node after
    /// a 429 or 503, an unknown outcome or a client timeout.
    async fn acquire(
        &mut self,
        scope: &str,
        owner: &str,
        mut recorded: LockRequest,
        request: &str,
        max_attempts: usize,
    ) -> Option<u64> {
        recorded.span.start = self.history.timestamp();

        // Record the request before sending it, because another client's listing may show its owner
        // at any time from now on.
        self.with_lease_history(scope, |history| {
            history.requests.insert(owner.to_owned(), recorded.clone())
        });

        recorded.was_rejected = true;
        while recorded.attempts < max_attempts {
            recorded.attempts += 1;

            // A short timeout makes the client disconnect while it is still waiting in the queue.
            let client_timeout =
                Duration::from_millis(self.pick(&[50, 400, 60_000, 60_000, 60_000]));
            let start = self.history.timestamp();
            let completion = timeout(client_timeout, self.send(request, &[]))
                .await
                .unwrap_or(Completion::Unknown);
            recorded.span.end = self.history.timestamp();
            match completion {
                Completion::Definite(json) => {
                    let renewals = vec![TimeSpan { start, end: recorded.span.end }];
                    recorded.lease = token(&json).map(|token| ObservedLease {
                        token,
                        renewals,
                        ..ObservedLease::default()
                    });
                    recorded.was_rejected &= recorded.lease.is_none();
                    if recorded.lease.is_none() && json["status"] != 409 {
                        self.record_anomaly(request, &json);
                    }
                    break;
                }
                Completion::Rejected => {}
                Completion::Unknown => recorded.was_rejected = false,
            }
            self.switch_node();
        }

        let token = recorded.lease.as_ref().map(|lease| lease.token);
        self.with_lease_history(scope, |history| {
            history.requests.insert(owner.to_owned(), recorded)
        });
        token
    }

    /// Reads a document, sometimes stalls until the lease has expired, and then writes the
    /// document.
    ///
    /// In `brief`, the write may be a delete. Tombstones there are soon purged, which tests that
    /// the fence outlives them.
    async fn write_fenced(&mut self, id: &str, fence: u64, held: &HeldLease) {
        let index = self.pick(&["docs", "docs", "locks", "brief"]);
        let path = format!("/{index}/_doc/{id}");
        let Some(found) = self.send_fenced("GET", &path, fence, "").await else { return };
        if self.rng.random_bool(0.25) {
            sleep(held.ttl.mul_f64(self.rng.random_range(1.0..2.0)) + Duration::from_millis(300))
                .await;
        }

        let entries = [list_append::entries(&found), vec![fence]].concat();
        let body = json!({ "entries": entries }).to_string();
        if index == "brief" {
            let (method, body) = self.pick(&[("PUT", &*body), ("DELETE", "")]);
            self.send_fenced(method, &path, fence, body).await;
        } else if self.send_fenced("PUT", &path, fence, &body).await.is_some() {
            self.history.record().locks.documents.entry(path).or_default().added.push(fence);
        }
    }

    /// Sends a request with a fencing token. If it was executed, records it and returns the
    /// response.
    async fn send_fenced(
        &mut self,
        method: &str,
        path: &str,
        fence: u64,
        body: &str,
    ) -> Option<Value> {
        let request = format!("{method} {path}?fence={fence} {body}");
        let (span, Completion::Definite(json)) = self.send_timed(&request).await else {
            return None;
        };
        if json["error"].is_object() {
            // The only valid error is the rejection of a write because of a higher token.
            if json["error"]["current_fence"].as_u64() <= Some(fence) || method == "GET" {
                self.record_anomaly(&request, &json);
            }
            return None;
        }

        let access = FencedAccess { span, fence, is_write: method != "GET" };
        self.history
            .record()
            .locks
            .documents
            .entry(path.to_owned())
            .or_default()
            .accesses
            .push(access);
        Some(json)
    }

    /// Renews the lease up to twice, sometimes at the last moment. Then releases it, or
    /// occasionally abandons it as a crashed client would.
    async fn renew_and_release(&mut self, held: &HeldLease) {
        for _ in 0..self.pick(&[0, 0, 1, 2]) {
            sleep(held.ttl.mul_f64(self.pick(&[0.0, 0.3, 0.8, 1.0]))).await;
            let (span, Completion::Definite(json)) = self.send_timed(&held.renewal).await else {
                continue;
            };
            let is_held = self.with_lease(held, |lease| {
                let is_held = token(&json) == Some(lease.token);
                if is_held {
                    lease.renewals.push(span)
                } else {
                    lease.loss = Some(span)
                }
                is_held
            });
            if !is_held {
                return;
            }
        }

        if self.rng.random_bool(0.1) {
            return;
        }
        let (span, completion) = self.send_timed(&held.release).await;
        self.with_lease(held, |lease| match completion {
            Completion::Definite(json) if json["error"].is_object() => lease.loss = Some(span),
            Completion::Definite(_) => (lease.release, lease.was_released) = (Some(span), true),
            Completion::Unknown => lease.release = Some(span),
            Completion::Rejected => {}
        });
    }

    async fn list_locks(&mut self, scope: &str) {
        let request = format!("GET /_lock?prefix={scope}");
        let (span, Completion::Definite(json)) = self.send_timed(&request).await else { return };
        let Some(locks) = json["locks"].as_array() else {
            return self.record_anomaly(&request, &json);
        };
        let listed = |list: &str, id: &str| {
            let all = locks.iter().filter_map(|lock| lock[list].as_array()).flatten();
            all.filter_map(|it| Some((it["owner"].as_str()?.to_owned(), it[id].as_u64()?)))
                .collect()
        };
        let listing = LockListing {
            span,
            holders: listed("holders", "token"),
            waiters: listed("waiters", "place"),
        };
        self.with_lease_history(scope, |history| history.listings.push(listing));
    }

    async fn force_release(&mut self, scope: &str) {
        let name = format!("{scope}{}", self.pick(&["a", "b"]));
        let span = match self.send_timed(&format!("DELETE /_lock/{name}?force")).await {
            (span, Completion::Definite(json)) if json["released"].is_u64() => span,
            (span, Completion::Unknown) => span.open_ended(),
            _ => return,
        };
        self.with_lease_history(scope, |history| history.force_releases.push((name, span)));
    }

    async fn send_timed(&mut self, request: &str) -> (TimeSpan, Completion) {
        if self.rng.random_bool(self.options.node_switch_probability) {
            self.switch_node();
        }
        let start = self.history.timestamp();
        let completion = self.send(request, &[]).await;
        (TimeSpan { start, end: self.history.timestamp() }, completion)
    }

    fn with_lease_history<T>(&self, scope: &str, change: impl FnOnce(&mut LeaseHistory) -> T) -> T {
        change(self.history.record().locks.leases.entry(scope.to_owned()).or_default())
    }

    fn with_lease<T>(&self, held: &HeldLease, change: impl FnOnce(&mut ObservedLease) -> T) -> T {
        self.with_lease_history(&held.scope, |history| {
            let request = history.requests.get_mut(&held.owner);
            change(
                request.and_then(|it| it.lease.as_mut()).expect("a held lease is in the history"),
            )
        })
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.rng).expect("there are choices")
    }
}

/// The token of a lease from the lock service, or the version of a lock document.
fn token(response: &Value) -> Option<u64> {
    response["token"].as_u64().or(response["_version"].as_u64())
}
