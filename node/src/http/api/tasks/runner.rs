//! The running side of a task: its heartbeats, its checkpoints and its final outcome.

use std::pin::pin;
use std::time::Duration;

use pawl_cluster::RequestFailure;
use pawl_proto::{Level, PartitionId, Stamp};
use serde_json::Value;
use tokio::sync::{Mutex, OwnedSemaphorePermit, oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::key::IdempotencyKey;
use super::limits::{
    HEARTBEAT_INTERVAL, MAX_PAUSE, MAX_RESPONSE_DELAY, MIN_STORE_TIMEOUT, RECORD_DELAY,
    RECORD_SLOTS,
};
use super::record::{TaskId, TaskRecord, interrupted_error, show_rate};
use super::slots::SlotAllocator;
use super::store::{StoreError, TaskStore};
use super::{DetachedRequest, InFlightWrites, TaskOutcome, TaskTarget, marker};
use crate::http::authorize;
use crate::http::context::too_many_tasks;
use crate::http::wire::error::{ApiError, abbreviate};
use crate::http::wire::response::ApiResponse;

/// How many times a finished task tries to save its outcome. If all attempts fail, observers will
/// report the task as failed.
const MAX_FINAL_SAVE_ATTEMPTS: usize = 5;

/// The description of a task, which its handler supplies.
pub(crate) struct TaskSpec {
    /// Elasticsearch's name for this kind of task.
    pub action: &'static str,
    pub description: String,
    pub target: TaskTarget,
    /// The indices on which the caller must keep the write privilege.
    pub written_indices: Vec<String>,
    /// The further indices on which the caller must keep the read privilege.
    pub read_indices: Vec<String>,
    /// The throttle at the start, in documents per second.
    pub rate: Option<f64>,
    /// The counts at the start, as an object.
    pub status: Value,
    pub wait_for_completion: bool,
    /// How long each step may wait for the cluster.
    pub timeout: Duration,
}

/// Why a task ends early.
#[derive(Clone, Debug)]
pub(crate) enum StopReason {
    Cancelled,
    Failed(ApiError),
}

impl From<ApiError> for StopReason {
    fn from(error: ApiError) -> Self {
        Self::Failed(error)
    }
}

pub(crate) struct Task<'a> {
    detached: &'a DetachedRequest,
    spec: &'a TaskSpec,
    key: Option<IdempotencyKey>,
    store: TaskStore,
    started: Instant,
    /// Locked while the record is being written, so that heartbeats and checkpoints never overlap.
    state: Mutex<TaskState>,
    /// The first reason to stop, once there is one.
    stop: watch::Sender<Option<StopReason>>,
    /// Follows the rate in the record.
    rate: watch::Sender<Option<f64>>,
}

struct TaskState {
    record: TaskRecord,
    /// The stamp of the stored record, once there is one, and the permit that counts it against
    /// this node's limit.
    stored: Option<(Stamp, OwnedSemaphorePermit)>,
    paused_until: Instant,
    /// When the latest page started, and how many documents it had.
    last_page: (Instant, usize),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum RecordWrite {
    Put,
    Delete,
}

impl<'a> Task<'a> {
    pub(super) fn new(
        detached: &'a DetachedRequest,
        spec: &'a TaskSpec,
        key: Option<IdempotencyKey>,
    ) -> Self {
        let api = &detached.api;
        let opaque_id = detached.head.headers.get("x-opaque-id");
        let record = TaskRecord {
            // A placeholder. The real id is chosen together with the record's slot.
            id: TaskId::new(api.client.node_info().id, 0, 0),
            boot: api.client.node_info().incarnation.0,
            action: spec.action.into(),
            description: abbreviate(&spec.description).into(),
            owner: api.caller.clone(),
            opaque_id: opaque_id.map(|id| String::from_utf8_lossy(id.as_bytes()).into()),
            started_ms: api.client.wall_ms(),
            running_ms: 0,
            status: spec.status.clone(),
            in_flight: InFlightWrites::default(),
            has_sent_writes: false,
            is_cancelled: false,
            rate: spec.rate,
            is_answered: false,
            outcome: None,
        };
        let started = Instant::now();
        Self {
            detached,
            spec,
            key,
            store: TaskStore::new(api, spec.timeout.max(MIN_STORE_TIMEOUT)),
            started,
            state: Mutex::new(TaskState {
                record,
                stored: None,
                paused_until: started,
                last_page: (started, 0),
            }),
            stop: watch::Sender::new(None),
            rate: watch::Sender::new(spec.rate),
        }
    }

    /// Runs the task's work, and sends heartbeats until it completes.
    pub async fn supervise<T>(&self, work: impl Future<Output = T>) -> T {
        let (running, mut ended) = oneshot::channel::<()>();
        let work = async {
            let output = work.await;
            drop(running);
            output
        };
        // Let a heartbeat in progress finish. If it were cancelled, it could create a record that
        // the task never learns about.
        let heartbeats = async {
            let mut interval = RECORD_DELAY;
            while timeout(interval, &mut ended).await.is_err() {
                self.heartbeat(&mut *self.state.lock().await).await;
                interval = HEARTBEAT_INTERVAL;
            }
        };
        futures::future::join(work, heartbeats).await.0
    }

    /// Writes the task's [markers](marker), if it has an idempotency key. This must succeed before
    /// the task reads the documents that it will change. `partitions` are all those that it may
    /// write to.
    pub async fn write_markers(&self, partitions: &[PartitionId]) -> Result<(), StopReason> {
        let Some(key) = &self.key else { return Ok(()) };
        let timeout = self.spec.timeout.max(MIN_STORE_TIMEOUT);
        Ok(marker::write(&self.detached.api, &key.marker, partitions, timeout).await?)
    }

    /// Records the batch that is about to be written. This must succeed before each batch. `status`
    /// counts all earlier batches.
    pub async fn checkpoint(&self, status: Value, batch: InFlightWrites) -> Result<(), StopReason> {
        let mut state = self.state.lock().await;
        self.check_can_continue()?;
        state.record.status = status;
        state.record.in_flight = batch;
        state.record.has_sent_writes = true;
        self.save(&mut state, RecordWrite::Put).await.map_err(ApiError::from)?;
        // Saving may have revealed that the task was cancelled or declared failed.
        self.check_can_continue()
    }

    /// Waits until the rate allows a page of this many `documents` to start, unless the task is
    /// stopped. `status` counts all earlier pages. Also returns the time spent waiting.
    pub async fn throttle(
        &self,
        documents: usize,
        status: Value,
    ) -> (Duration, Result<(), StopReason>) {
        let mut paused = Duration::ZERO;
        let mut rate = self.rate.subscribe();
        let mut stop = self.stop.subscribe();
        loop {
            let mut state = self.state.lock().await;
            let (last_start, last_documents) = state.last_page;
            let seconds = rate.borrow_and_update().map_or(0.0, |it| last_documents as f64 / it);
            let due = last_start + Duration::from_secs_f64(seconds.min(MAX_PAUSE.as_secs_f64()));
            let now = Instant::now();
            state.paused_until = due;
            if due <= now {
                state.last_page = (now, documents);
                return (paused, Ok(()));
            }
            state.record.status = status.clone();
            state.record.in_flight = InFlightWrites::default();
            self.heartbeat(&mut state).await;
            drop(state);

            tokio::select! {
                biased;
                _ = stop.wait_for(Option::is_some) => {}
                () = self.detached.api.tasks.stopping() => {}
                _ = rate.changed() => {}
                () = sleep_until(due) => {}
            }
            paused += now.elapsed().min(due - now);
            if let Err(stop) = self.check_can_continue() {
                return (paused, Err(stop));
            }
        }
    }

    /// Records the outcome, and returns the response for a waiting client.
    pub async fn finish(&self, status: Value, mut outcome: TaskOutcome) -> ApiResponse {
        let is_delivered = self.spec.wait_for_completion && !self.detached.is_client_gone();
        let mut state = self.state.lock().await;
        outcome.response.iter_mut().for_each(|response| show_rate(response, state.record.rate));
        if !is_delivered && !outcome.is_success() {
            let task = state.stored.as_ref().map(|_| state.record.id.to_string());
            let action = self.spec.action;
            let status = outcome.status;
            tracing::warn!(task, action, status, "a task failed");
        }

        if state.stored.is_some() {
            state.record.status = status;
            state.record.in_flight = InFlightWrites::default();
            state.record.is_answered = is_delivered;
            state.record.outcome = Some(outcome.clone().truncated());
            state.paused_until = self.started;

            // If saving is slow, respond to the client now and finish saving afterwards.
            let mut storing = pin!(self.store_outcome(&mut state));
            if timeout(MAX_RESPONSE_DELAY, &mut storing).await.is_err() {
                self.detached.respond(Ok(outcome.to_response()));
                storing.await;
            }
        }
        outcome.to_response()
    }

    /// Creates the task's record unless it exists, and returns the task's id.
    pub(super) async fn register(&self) -> Result<TaskId, StoreError> {
        let mut state = self.state.lock().await;
        if state.stored.is_none() {
            self.create_record(&mut state).await?;
        }
        Ok(state.record.id)
    }

    /// Deletes the record of a task that will not run.
    pub(super) async fn discard(self) {
        self.save(&mut *self.state.lock().await, RecordWrite::Delete).await.ok();
    }

    fn check_can_continue(&self) -> Result<(), StopReason> {
        if let Some(stop) = self.stop.borrow().clone() {
            return Err(stop);
        }
        let api = &self.detached.api;
        if api.tasks.is_stopping() {
            return Err(StopReason::Failed(RequestFailure::Stopping.into()));
        }
        authorize::check_still_allowed(api, &self.spec.read_indices, Level::Read)?;
        Ok(authorize::check_still_allowed(api, &self.spec.written_indices, Level::Write)?)
    }

    fn halt(&self, stop: StopReason) {
        self.stop.send_modify(|first| {
            first.get_or_insert(stop);
        });
    }

    async fn heartbeat(&self, state: &mut TaskState) {
        if let Err(stop) = self.check_can_continue() {
            self.halt(stop);
        }
        if state.stored.is_some() {
            // Ignore a failure. If it persists, the next checkpoint ends the task.
            self.save(state, RecordWrite::Put).await.ok();
        } else if let Err(error @ StoreError::Unknown) = self.create_record(state).await {
            // If the record was rejected, the task continues without one. But if the record may
            // exist, the task must stop: an observer would report that record as everything that
            // the task did.
            self.halt(StopReason::Failed(error.into()));
        }
    }

    async fn create_record(&self, state: &mut TaskState) -> Result<(), StoreError> {
        let api = &self.detached.api;
        let permit = api.tasks.record_permit().map_err(StoreError::Rejected)?;
        self.store.create().await?;

        // Try a slot that is probably empty. Read all the records only if that guess is wrong.
        let slots = SlotAllocator::new(api);
        let mut candidate = slots.guess();
        loop {
            let (slot, expected) = candidate;
            state.record.id = TaskId::new(api.client.node_info().id, slot, api.client.random());
            self.update_times(state);
            if let Some(stamp) = self.store.put(&state.record, expected).await? {
                state.stored = Some((stamp, permit));
                return Ok(());
            }
            let is_full =
                || StoreError::Rejected(too_many_tasks("the cluster", RECORD_SLOTS as usize));
            let occupied = self.store.all().await?;
            candidate = slots.choose(&occupied).ok_or_else(is_full)?;
        }
    }

    /// Writes the record, if the task has one. Halts the task if another node has cancelled it or
    /// recorded it as failed.
    async fn save(&self, state: &mut TaskState, write: RecordWrite) -> Result<(), StoreError> {
        self.update_times(state);
        let TaskState { record, stored: Some((stamp, _)), .. } = state else { return Ok(()) };
        loop {
            let written = match write {
                RecordWrite::Put => self.store.put(record, Some(*stamp)).await?,
                RecordWrite::Delete => self.store.delete(record.id, *stamp).await?,
            };
            if let Some(written) = written {
                *stamp = written;
                if write == RecordWrite::Delete {
                    SlotAllocator::new(&self.detached.api).mark_empty(record.id.slot());
                }
                return Ok(());
            }

            // The compare-and-set failed, so another node has changed the record.
            let current = self.store.get(record.id).await?;
            let Some(current) = current.filter(|it| it.record.outcome.is_none()) else {
                let reason = "the task's node was cut off, and the task was reported as failed";
                self.halt(StopReason::Failed(interrupted_error(reason)));
                return Ok(());
            };
            *stamp = current.stamp;
            record.set_rate(current.record.rate);
            self.rate.send_replace(record.rate);
            if current.record.is_cancelled {
                record.is_cancelled = true;
                self.halt(StopReason::Cancelled);
            }
        }
    }

    /// Saves the final record. A task with an idempotency key is archived first, and can then give
    /// up its slot if the client has received the result.
    async fn store_outcome(&self, state: &mut TaskState) {
        self.update_times(state);
        let is_archived = self.key.is_some() && self.store.archive(&state.record).await.is_ok();
        // If archiving failed, a retry of the request needs the record, so it must not expire
        // early.
        state.record.is_answered &= is_archived || self.key.is_none();
        let write = if is_archived && state.record.is_answered {
            RecordWrite::Delete
        } else {
            RecordWrite::Put
        };

        for _ in 0..MAX_FINAL_SAVE_ATTEMPTS {
            if self.save(state, write).await.is_ok() {
                return;
            }
            sleep(HEARTBEAT_INTERVAL).await;
        }
        tracing::warn!(task = %state.record.id, "cannot record the outcome of a task");
    }

    fn update_times(&self, TaskState { record, paused_until, .. }: &mut TaskState) {
        record.running_ms = self.started.elapsed().as_millis() as u64;
        record.set_rate(record.rate);
        let pause = paused_until.saturating_duration_since(Instant::now());
        if let Some(field) = record.status.get_mut("throttled_until_millis") {
            *field = (pause.as_millis() as u64).into();
        }
    }
}
