//! Starts a task, or attaches the request to the task that has its idempotency key.

use pawl_cluster::Failure;
use serde_json::json;

use super::detached::Detached;
use super::key::Key;
use super::observer::Observer;
use super::record::{Outcome, TaskId, interrupted};
use super::runner::{Spec, Task};
use super::store::Store;
use crate::http::error::Result;
use crate::http::reply::Reply;

pub(in crate::http) enum Start<'a> {
    /// The caller must run the task and [finish](Task::finish) it.
    New(Box<Task<'a>>),
    /// The answer to a repeated request.
    Repeat(Reply),
}

/// A client that does not wait is sent the task's id before this returns.
pub(in crate::http) async fn start<'a>(
    detached: &'a Detached,
    spec: &'a Spec,
) -> Result<Start<'a>> {
    let start = match Key::read(detached, spec.action, &spec.target)? {
        Some(key) => start_once(detached, spec, &key).await?,
        None => Start::New(Task::new(detached, spec, None).into()),
    };
    if let Start::New(task) = &start
        && !spec.client_waits
    {
        detached.answer(Ok(id_reply(task.register().await?)));
    }
    Ok(start)
}

async fn start_once<'a>(detached: &'a Detached, spec: &'a Spec, key: &Key) -> Result<Start<'a>> {
    let store = Store::new(&detached.api, spec.timeout);
    let mut attempt = 0;
    loop {
        let earlier = match store.value(key.attempt(attempt)).await? {
            Some(earlier) => earlier,
            None => {
                // The record comes first, so that whoever finds the key also finds the task.
                let task = Task::new(detached, spec, Some(key.clone()));
                let id = task.register().await?;
                match store.set_once(key.attempt(attempt), &id).await {
                    Ok(first) if first == id => return Ok(Start::New(task.into())),
                    Ok(first) => {
                        task.discard().await;
                        first
                    }
                    // The key may name this task now. Its outcome lets a repeat run anew.
                    Err(error) => {
                        let error = error.into();
                        task.finish(spec.status.clone(), Outcome::rejected(&error)).await;
                        return Err(error);
                    }
                }
            }
        };
        if let Some(reply) = attach(detached, spec, earlier).await? {
            return Ok(Start::Repeat(reply));
        }
        attempt += 1;
    }
}

/// The answer of an earlier task with the same key. `None` if that failed and changed nothing.
async fn attach(detached: &Detached, spec: &Spec, id: TaskId) -> Result<Option<Reply>> {
    let observer = Observer::new(&detached.api, spec.timeout);
    let found = match spec.client_waits {
        false => observer.find(id).await?,
        true => tokio::select! {
            biased;
            found = observer.wait(id) => found?,
            // Nobody reads this answer.
            () = detached.client_gone() => return Err(Failure::Stopping.into()),
        },
    };
    let record = found.ok_or_else(|| {
        interrupted(format!(
            "the task [{id}] with this idempotency key was interrupted, and its record is no longer \
             kept. It may have changed documents"
        ))
    })?;
    Ok(match record.outcome {
        Some(outcome) if outcome.allows_rerun() => None,
        Some(outcome) if spec.client_waits => Some(outcome.to_reply()),
        _ => Some(id_reply(id)),
    })
}

fn id_reply(id: TaskId) -> Reply {
    Reply::ok(&json!({ "task": id.to_string() }))
}
