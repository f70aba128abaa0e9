//! A task, on the node that runs it.

use std::pin::pin;
use std::time::Duration;

use pawl_cluster::Failure;
use pawl_proto::{Lane, Stamp};
use serde_json::Value;
use tokio::sync::{Mutex, OwnedSemaphorePermit, oneshot, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::detached::Detached;
use super::key::{Key, Target};
use super::limits::{ANSWER_DELAY, HEARTBEAT, MIN_STORE_TIMEOUT, RECORD_DELAY, SLOTS};
use super::local::too_many;
use super::marker;
use super::record::{InFlight, Outcome, Record, TaskId, interrupted};
use super::store::{Store, StoreError};
use crate::http::access;
use crate::http::error::{ApiError, brief};
use crate::http::reply::Reply;

/// How often a finished task tries to update its record. After that, observers report it as failed.
const FINAL_ATTEMPTS: usize = 5;

/// What a task is.
pub(in crate::http) struct Spec {
    /// Elasticsearch's name for this kind of task.
    pub action: &'static str,
    pub description: String,
    pub target: Target,
    /// The indices on which the caller must keep the write privilege.
    pub written_indices: Vec<String>,
    /// The counts at the start, as an object.
    pub status: Value,
    pub client_waits: bool,
    /// How long each step may wait for the cluster.
    pub timeout: Duration,
}

/// Why a task ends early.
#[derive(Clone, Debug)]
pub(in crate::http) enum Stop {
    Cancelled,
    Failed(ApiError),
}

impl From<ApiError> for Stop {
    fn from(error: ApiError) -> Self {
        Self::Failed(error)
    }
}

pub(in crate::http) struct Task<'a> {
    detached: &'a Detached,
    spec: &'a Spec,
    key: Option<Key>,
    store: Store,
    started: Instant,
    /// Held while the record is being written, so that writes of it never overlap.
    state: Mutex<State>,
    stop: watch::Sender<Option<Stop>>,
}

struct State {
    record: Record,
    /// The stamp of the stored record, once there is one.
    stored: Option<(Stamp, OwnedSemaphorePermit)>,
    paused_until: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Write {
    Put,
    Delete,
}

impl<'a> Task<'a> {
    pub(super) fn new(detached: &'a Detached, spec: &'a Spec, key: Option<Key>) -> Self {
        let api = &detached.api;
        let opaque_id = detached.head.headers.get("x-opaque-id");
        let record = Record {
            id: TaskId::new(api.client.profile().id, 0, 0),
            boot: api.client.profile().boot.0,
            action: spec.action.into(),
            description: brief(&spec.description).into(),
            owner: api.caller.clone(),
            opaque_id: opaque_id.map(|id| String::from_utf8_lossy(id.as_bytes()).into()),
            started_ms: api.client.wall_ms(),
            running_ms: 0,
            status: spec.status.clone(),
            in_flight: InFlight::default(),
            has_sent_writes: false,
            is_cancelled: false,
            is_answered: false,
            outcome: None,
        };
        let started = Instant::now();
        Self {
            detached,
            spec,
            key,
            store: Store::new(api, spec.timeout.max(MIN_STORE_TIMEOUT)),
            started,
            state: Mutex::new(State { record, stored: None, paused_until: started }),
            stop: watch::Sender::new(None),
        }
    }

    /// Runs the task's work, with heartbeats beside it.
    pub async fn supervise<T>(&self, work: impl Future<Output = T>) -> T {
        let (running, mut ended) = oneshot::channel::<()>();
        let work = async {
            let output = work.await;
            drop(running);
            output
        };
        // A heartbeat is never dropped halfway, or a record could be created and forgotten.
        let heartbeats = async {
            let mut interval = RECORD_DELAY;
            while timeout(interval, &mut ended).await.is_err() {
                self.heartbeat(&mut *self.state.lock().await).await;
                interval = HEARTBEAT;
            }
        };
        futures::future::join(work, heartbeats).await.0
    }

    /// Must succeed before the task reads what it will change. `lanes` are all that it may write to.
    pub async fn write_markers(&self, lanes: &[Lane]) -> Result<(), Stop> {
        let Some(key) = &self.key else { return Ok(()) };
        let timeout = self.spec.timeout.max(MIN_STORE_TIMEOUT);
        Ok(marker::write(&self.detached.api, &key.marker, lanes, timeout).await?)
    }

    /// Must succeed before each batch of writes. `status` counts all earlier batches.
    pub async fn checkpoint(&self, status: Value, batch: InFlight) -> Result<(), Stop> {
        let mut state = self.state.lock().await;
        self.check()?;
        state.record.status = status;
        state.record.in_flight = batch;
        state.record.has_sent_writes = true;
        self.save(&mut state, Write::Put).await.map_err(ApiError::from)?;
        self.check()
    }

    /// Waits between batches, unless the task is stopped. `status` counts all earlier batches.
    pub async fn pause_until(&self, due: Instant, status: Value) -> Result<(), Stop> {
        {
            let mut state = self.state.lock().await;
            state.record.status = status;
            state.record.in_flight = InFlight::default();
            state.paused_until = due;
            self.heartbeat(&mut state).await;
        }
        let mut stop = self.stop.subscribe();
        let stopped = async {
            tokio::select! {
                biased;
                _ = stop.wait_for(Option::is_some) => {}
                () = self.detached.api.tasks.stopping() => {}
            }
        };
        timeout_at(due, stopped).await.ok();
        self.check()
    }

    /// Records the outcome, and returns the answer for a client that waits.
    pub async fn finish(&self, status: Value, outcome: Outcome) -> Reply {
        let is_answered = self.spec.client_waits && !self.detached.is_client_gone();
        let mut state = self.state.lock().await;
        if !is_answered && !outcome.is_success() {
            let task = state.stored.as_ref().map(|_| state.record.id.to_string());
            let (action, status) = (self.spec.action, outcome.status);
            tracing::warn!(task, action, status, "a task failed");
        }
        if state.stored.is_some() {
            state.record.status = status;
            state.record.in_flight = InFlight::default();
            state.record.is_answered = is_answered;
            state.record.outcome = Some(outcome.clone().abridged());
            state.paused_until = self.started;
            let mut storing = pin!(self.store_outcome(&mut state));
            if timeout(ANSWER_DELAY, &mut storing).await.is_err() {
                self.detached.answer(Ok(outcome.to_reply()));
                storing.await;
            }
        }
        outcome.to_reply()
    }

    /// Gives the task a record, unless it has one.
    pub(super) async fn register(&self) -> Result<TaskId, StoreError> {
        let mut state = self.state.lock().await;
        if state.stored.is_none() {
            self.create_record(&mut state).await?;
        }
        Ok(state.record.id)
    }

    /// Deletes the record of a task that will not run.
    pub(super) async fn discard(self) {
        self.save(&mut *self.state.lock().await, Write::Delete).await.ok();
    }

    fn check(&self) -> Result<(), Stop> {
        if let Some(stop) = self.stop.borrow().clone() {
            return Err(stop);
        }
        let api = &self.detached.api;
        if api.tasks.is_stopping() {
            return Err(Stop::Failed(Failure::Stopping.into()));
        }
        Ok(access::check_still_writable(api, &self.spec.written_indices)?)
    }

    fn halt(&self, stop: Stop) {
        self.stop.send_modify(|first| {
            first.get_or_insert(stop);
        });
    }

    async fn heartbeat(&self, state: &mut State) {
        if let Err(stop) = self.check() {
            self.halt(stop);
        }
        if state.stored.is_some() {
            // The next checkpoint ends the task if the failure lasts.
            self.save(state, Write::Put).await.ok();
        } else if let Err(error @ StoreError::Unknown) = self.create_record(state).await {
            // After a rejection the task goes on without a record. But a record that may exist would
            // be reported as all that the task did.
            self.halt(Stop::Failed(error.into()));
        }
    }

    async fn create_record(&self, state: &mut State) -> Result<(), StoreError> {
        let api = &self.detached.api;
        let permit = api.tasks.record_permit().map_err(StoreError::Rejected)?;
        self.store.create().await?;
        let mut vacancy = api.tasks.slots.guess(&api.client);
        loop {
            let (slot, expected) = vacancy;
            state.record.id = TaskId::new(api.client.profile().id, slot, api.client.random());
            self.update_times(state);
            if let Some(stamp) = self.store.put(&state.record, expected).await? {
                state.stored = Some((stamp, permit));
                return Ok(());
            }
            let is_full = || StoreError::Rejected(too_many("the cluster", SLOTS as usize));
            let taken = self.store.all().await?;
            vacancy = api.tasks.slots.choose(&api.client, &taken).ok_or_else(is_full)?;
        }
    }

    /// Writes the record, if the task has one. Halts the task if another node has cancelled it or
    /// recorded it as failed.
    async fn save(&self, state: &mut State, write: Write) -> Result<(), StoreError> {
        self.update_times(state);
        let State { record, stored: Some((stamp, _)), .. } = state else { return Ok(()) };
        loop {
            let written = match write {
                Write::Put => self.store.put(record, Some(*stamp)).await?,
                Write::Delete => self.store.delete(record.id, *stamp).await?,
            };
            if let Some(written) = written {
                *stamp = written;
                if write == Write::Delete {
                    self.detached.api.tasks.slots.note_empty(record.id.slot());
                }
                return Ok(());
            }
            let current = self.store.get(record.id).await?;
            let Some(current) = current.filter(|it| it.record.outcome.is_none()) else {
                let reason = "the task's node was cut off, and the task was reported as failed";
                self.halt(Stop::Failed(interrupted(reason)));
                return Ok(());
            };
            *stamp = current.stamp;
            if current.record.is_cancelled {
                record.is_cancelled = true;
                self.halt(Stop::Cancelled);
            }
        }
    }

    async fn store_outcome(&self, state: &mut State) {
        self.update_times(state);
        let is_archived = self.key.is_some() && self.store.archive(&state.record).await.is_ok();
        // Without an archive, a repeat of the request needs the record.
        state.record.is_answered &= is_archived || self.key.is_none();
        let write =
            if is_archived && state.record.is_answered { Write::Delete } else { Write::Put };
        for _ in 0..FINAL_ATTEMPTS {
            if self.save(state, write).await.is_ok() {
                return;
            }
            sleep(HEARTBEAT).await;
        }
        tracing::warn!(task = %state.record.id, "cannot record the outcome of a task");
    }

    fn update_times(&self, State { record, paused_until, .. }: &mut State) {
        record.running_ms = self.started.elapsed().as_millis() as u64;
        let pause = paused_until.saturating_duration_since(Instant::now());
        if let Some(shown) = record.status.get_mut("throttled_until_millis") {
            *shown = (pause.as_millis() as u64).into();
        }
    }
}
