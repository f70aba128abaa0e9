//! Starts a task, or attaches the request to the existing task with the same idempotency key.

use pawl_cluster::RequestFailure;
use serde_json::json;

use super::key::IdempotencyKey;
use super::observer::TaskObserver;
use super::record::{TaskId, interrupted_error};
use super::store::TaskStore;
use super::{DetachedRequest, Task, TaskOutcome, TaskSpec};
use crate::http::wire::error::Result;
use crate::http::wire::response::ApiResponse;

pub(crate) enum StartResult<'a> {
    /// The caller must run the task and [finish](Task::finish) it.
    New(Box<Task<'a>>),
    /// The request repeats an earlier one, and this is its response.
    Repeat(ApiResponse),
}

/// Starts a task. With `wait_for_completion=false`, this also sends the task's id to the client.
pub(crate) async fn start<'a>(
    detached: &'a DetachedRequest,
    spec: &'a TaskSpec,
) -> Result<StartResult<'a>> {
    let start = match IdempotencyKey::from_request(detached, spec.action, &spec.target)? {
        Some(key) => start_idempotent(detached, spec, &key).await?,
        None => StartResult::New(Task::new(detached, spec, None).into()),
    };
    if let StartResult::New(task) = &start
        && !spec.wait_for_completion
    {
        detached.respond(Ok(task_id_response(task.register().await?)));
    }
    Ok(start)
}

/// Goes through the attempts under `key` in order. Attaches to the first that is running or must
/// not be repeated, or else claims the next attempt for a new task.
async fn start_idempotent<'a>(
    detached: &'a DetachedRequest,
    spec: &'a TaskSpec,
    key: &IdempotencyKey,
) -> Result<StartResult<'a>> {
    let store = TaskStore::new(&detached.api, spec.timeout);
    let mut attempt = 0;
    loop {
        let earlier = match store.get_value(key.attempt(attempt)).await? {
            Some(earlier) => earlier,
            None => {
                // Create the record first, so that any request that finds the key also finds the
                // task.
                let task = Task::new(detached, spec, Some(key.clone()));
                let id = task.register().await?;
                match store.set_once(key.attempt(attempt), &id).await {
                    Ok(first) if first == id => return Ok(StartResult::New(task.into())),
                    Ok(first) => {
                        // A concurrent request has claimed this attempt.
                        task.discard().await;
                        first
                    }
                    // The key may have been set to this task despite the error. Record that the
                    // task changed nothing, so that a retry can run as a new attempt.
                    Err(error) => {
                        let error = error.into();
                        task.finish(spec.status.clone(), TaskOutcome::rejected(&error)).await;
                        return Err(error);
                    }
                }
            }
        };
        if let Some(response) = attach(detached, spec, earlier).await? {
            return Ok(StartResult::Repeat(response));
        }
        attempt += 1;
    }
}

/// Returns the response of an earlier task with the same key, or `None` if that task failed without
/// changing anything.
async fn attach(
    detached: &DetachedRequest,
    spec: &TaskSpec,
    id: TaskId,
) -> Result<Option<ApiResponse>> {
    let observer = TaskObserver::new(&detached.api, spec.timeout);
    let found = match spec.wait_for_completion {
        false => observer.find(id).await?,
        true => tokio::select! {
            biased;
            found = observer.wait(id) => found?,
            // The client has disconnected, so the choice of error does not matter.
            () = detached.client_gone() => return Err(RequestFailure::Stopping.into()),
        },
    };
    let record = found.ok_or_else(|| {
        interrupted_error(format!(
            "the task [{id}] with this idempotency key was interrupted, and its record is no longer \
             kept. It may have changed documents"
        ))
    })?;
    Ok(match record.outcome {
        Some(outcome) if outcome.allows_rerun() => None,
        Some(outcome) if spec.wait_for_completion => Some(outcome.to_response()),
        _ => Some(task_id_response(id)),
    })
}

fn task_id_response(id: TaskId) -> ApiResponse {
    ApiResponse::ok(&json!({ "task": id.to_string() }))
}
