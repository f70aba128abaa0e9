//! What a client of the lock workload does.

use std::time::Duration;

use rand::RngExt;
use rand::seq::IndexedRandom;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::book::{Book, Holds, Lease, Request, Sight};
use super::guarded::Touch;
use crate::workload::client::{Client, Told};
use crate::workload::{Span, ledger};

/// Steps after which the clients move on to fresh locks, which keeps each book short.
const STEPS_PER_GENERATION: u64 = 300;
const TTLS_MS: [u64; 3] = [300, 800, 2000];
const WAITS_MS: [u64; 4] = [0, 300, 2500, 2500];

/// A lease that this client was given, and the requests that keep and end it.
struct Tenure {
    book: String,
    owner: String,
    ttl: Duration,
    renewal: String,
    release: String,
}

impl Client {
    pub(in crate::workload) async fn lock_step(&mut self, step: u64) {
        let (book, owner) = (format!("g{}-", step / STEPS_PER_GENERATION), format!("o{step}"));
        match self.rng.random_range(0..40) {
            0..28 => self.use_service(book, owner).await,
            28..33 => self.use_lock_document(format!("/locks/_doc/{book}lock"), owner).await,
            33..39 => self.look(&book).await,
            _ => self.force(&book).await,
        }
    }

    /// Lists the locks that the others are using.
    pub(in crate::workload) async fn watch(&mut self) {
        let step = self.history.record().steps;
        self.look(&format!("g{}-", step / STEPS_PER_GENERATION)).await;
    }

    async fn use_service(&mut self, book: String, owner: String) {
        let (locks, holds) = self.pick_locks(&book);
        let (ttl_ms, wait_ms) = (self.pick(&TTLS_MS), self.pick(&WAITS_MS));
        let body = json!({ "owner": owner, "locks": locks, "ttl": format!("{ttl_ms}ms") });
        let (ttl, request) =
            (Duration::from_millis(ttl_ms), format!("POST /_lock?wait={wait_ms}ms {body}"));
        let tries = self.rng.random_range(1..=3);
        let wanted = Request { holds: holds.clone(), ttl, ..Request::default() };
        let Some(token) = self.acquire(&book, &owner, wanted, &request, tries).await else {
            return;
        };
        let renewal = match self.rng.random_bool(0.7) {
            true => format!("POST /_lock/_renew?token={token}"),
            false => format!("POST /_lock? {body}"),
        };
        let tenure =
            Tenure { book, owner, ttl, renewal, release: format!("DELETE /_lock?token={token}") };
        if let Some((name, _)) = holds.iter().find(|(_, shared)| !**shared) {
            self.write_guarded(&name.replace('/', "."), token, &tenure).await;
        }
        self.finish(&tenure).await;
    }

    /// One of the published recipes, with a `ttl` added.
    async fn use_lock_document(&mut self, book: String, owner: String) {
        let ttl_ms = self.pick(&TTLS_MS);
        let (ttl, request) = (
            Duration::from_millis(ttl_ms),
            format!("PUT {book}?op_type=create&ttl={ttl_ms}ms {{}}"),
        );
        let wanted = Request { holds: [(book.clone(), false)].into(), ttl, ..Request::default() };
        let Some(version) = self.acquire(&book, &owner, wanted, &request, 1).await else { return };
        let update = book.replace("_doc", "_update");
        let renewal = format!(r#"POST {update}?version={version}&ttl={ttl_ms}ms {{"doc":{{}}}}"#);
        let release = format!("DELETE {book}?version={version}");
        self.finish(&Tenure { book, owner, ttl, renewal, release }).await;
    }

    /// The locks of a request, and what they come to with their ancestors.
    fn pick_locks(&mut self, book: &str) -> (Vec<Value>, Holds) {
        let (mut locks, mut holds) = (Vec::new(), Holds::new());
        for _ in 0..self.pick(&[1, 1, 1, 2]) {
            let (leaf, shared) = (self.pick(&["a", "b", "b/c", "b/d"]), self.rng.random_bool(0.3));
            let (name, mode) =
                (format!("{book}{leaf}"), if shared { "shared" } else { "exclusive" });
            locks.push(json!({ "name": name, "mode": mode, "tree": true }));
            if leaf.contains('/') {
                holds.entry(format!("{book}b")).or_insert(true);
            }
            *holds.entry(name).or_insert(true) &= shared;
        }
        (locks, holds)
    }

    /// Asks for a lease, and again through another node when the answer is lost or the client
    /// loses patience. Returns its token.
    async fn acquire(
        &mut self,
        book: &str,
        owner: &str,
        mut wanted: Request,
        request: &str,
        tries: usize,
    ) -> Option<u64> {
        wanted.span.start = self.history.moment();
        self.with_book(book, |book| book.requests.insert(owner.to_owned(), wanted.clone()));
        wanted.was_refused = true;
        while wanted.tries < tries {
            wanted.tries += 1;
            let patience = Duration::from_millis(self.pick(&[50, 400, 60_000, 60_000, 60_000]));
            let start = self.history.moment();
            let told = timeout(patience, self.send(request, &[])).await.unwrap_or(Told::Unknown);
            wanted.span.end = self.history.moment();
            match told {
                Told::Definite(json) => {
                    let renewals = vec![Span { start, end: wanted.span.end }];
                    wanted.lease =
                        token(&json).map(|token| Lease { token, renewals, ..Lease::default() });
                    wanted.was_refused &= wanted.lease.is_none();
                    if wanted.lease.is_none() && json["status"] != 409 {
                        self.surprise(request, &json);
                    }
                    break;
                }
                Told::Refused => {}
                Told::Unknown => wanted.was_refused = false,
            }
            self.roam();
        }
        let token = wanted.lease.as_ref().map(|lease| lease.token);
        self.with_book(book, |book| book.requests.insert(owner.to_owned(), wanted));
        token
    }

    /// Reads, may stall for longer than the lease, and writes. In `brief` a tombstone is soon purged.
    async fn write_guarded(&mut self, id: &str, fence: u64, tenure: &Tenure) {
        let index = self.pick(&["docs", "docs", "locks", "brief"]);
        let path = format!("/{index}/_doc/{id}");
        let Some(found) = self.touch("GET", &path, fence, "").await else { return };
        if self.rng.random_bool(0.25) {
            sleep(tenure.ttl.mul_f64(self.rng.random_range(1.0..2.0)) + Duration::from_millis(300))
                .await;
        }
        let entries = [ledger::entries(&found), vec![fence]].concat();
        let body = json!({ "entries": entries }).to_string();
        if index == "brief" {
            let (method, body) = self.pick(&[("PUT", &*body), ("DELETE", "")]);
            self.touch(method, &path, fence, body).await;
        } else if self.touch("PUT", &path, fence, &body).await.is_some() {
            self.history.record().locks.documents.entry(path).or_default().added.push(fence);
        }
    }

    /// Returns the answer to a request with a fence, if it was carried out.
    async fn touch(&mut self, method: &str, path: &str, fence: u64, body: &str) -> Option<Value> {
        let request = format!("{method} {path}?fence={fence} {body}");
        let (span, Told::Definite(json)) = self.send_timed(&request).await else { return None };
        if json["error"].is_object() {
            if json["error"]["current_fence"].as_u64() <= Some(fence) || method == "GET" {
                self.surprise(&request, &json);
            }
            return None;
        }
        let touch = Touch { span, fence, is_write: method != "GET" };
        self.history
            .record()
            .locks
            .documents
            .entry(path.to_owned())
            .or_default()
            .touches
            .push(touch);
        Some(json)
    }

    /// Renews a few times, some of them at the last moment, and then lets go or dies.
    async fn finish(&mut self, tenure: &Tenure) {
        for _ in 0..self.pick(&[0, 0, 1, 2]) {
            sleep(tenure.ttl.mul_f64(self.pick(&[0.0, 0.3, 0.8, 1.0]))).await;
            let (span, Told::Definite(json)) = self.send_timed(&tenure.renewal).await else {
                continue;
            };
            let is_held = self.with_lease(tenure, |lease| {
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
        let (span, told) = self.send_timed(&tenure.release).await;
        self.with_lease(tenure, |lease| match told {
            Told::Definite(json) if json["error"].is_object() => lease.loss = Some(span),
            Told::Definite(_) => (lease.release, lease.was_released) = (Some(span), true),
            Told::Unknown => lease.release = Some(span),
            Told::Refused => {}
        });
    }

    async fn look(&mut self, book: &str) {
        let request = format!("GET /_lock?prefix={book}");
        let (span, Told::Definite(json)) = self.send_timed(&request).await else { return };
        let Some(locks) = json["locks"].as_array() else { return self.surprise(&request, &json) };
        let listed = |list: &str, id: &str| {
            let all = locks.iter().filter_map(|lock| lock[list].as_array()).flatten();
            all.filter_map(|it| Some((it["owner"].as_str()?.to_owned(), it[id].as_u64()?)))
                .collect()
        };
        let sight = Sight {
            span,
            holders: listed("holders", "token"),
            waiters: listed("waiters", "place"),
        };
        self.with_book(book, |book| book.sights.push(sight));
    }

    async fn force(&mut self, book: &str) {
        let name = format!("{book}{}", self.pick(&["a", "b"]));
        let span = match self.send_timed(&format!("DELETE /_lock/{name}?force")).await {
            (span, Told::Definite(json)) if json["released"].is_u64() => span,
            (span, Told::Unknown) => span.unending(),
            _ => return,
        };
        self.with_book(book, |book| book.forces.push((name, span)));
    }

    async fn send_timed(&mut self, request: &str) -> (Span, Told) {
        if self.rng.random_bool(self.pace.roaming) {
            self.roam();
        }
        let start = self.history.moment();
        let told = self.send(request, &[]).await;
        (Span { start, end: self.history.moment() }, told)
    }

    fn with_book<T>(&self, book: &str, change: impl FnOnce(&mut Book) -> T) -> T {
        change(self.history.record().locks.books.entry(book.to_owned()).or_default())
    }

    fn with_lease<T>(&self, tenure: &Tenure, change: impl FnOnce(&mut Lease) -> T) -> T {
        self.with_book(&tenure.book, |book| {
            let request = book.requests.get_mut(&tenure.owner);
            change(request.and_then(|it| it.lease.as_mut()).expect("a tenure has its lease"))
        })
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.rng).expect("there are choices")
    }
}

fn token(answer: &Value) -> Option<u64> {
    answer["token"].as_u64().or(answer["_version"].as_u64())
}
