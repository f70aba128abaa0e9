//! `_tasks`: list, get and cancel.
//!
//! A caller sees and cancels its own tasks. Seeing those of others takes `read` on the cluster, and
//! cancelling them `admin`. So does seeing their errors, which may quote documents.

use std::time::Duration;

use futures::future::try_join_all;
use hyper::StatusCode;
use pawl_cluster::search::matches_pattern;
use pawl_cluster::timing::ADMIN_TIMEOUT;
use pawl_proto::Level;
use serde_json::json;

use super::observer::Observer;
use super::record::{Record, TaskId};
use super::render::{self, GroupBy};
use crate::http::error::{ApiError, Result, brief};
use crate::http::params::Params;
use crate::http::reply::Reply;
use crate::http::request::Request;
use crate::http::{Api, access};

pub(in crate::http) async fn get(api: &Api, mut request: Request<'_>, id: &str) -> Result<Reply> {
    let wait = Wait::read(&mut request.params)?;
    request.finish_without_body()?;
    let observer = Observer::new(api, ADMIN_TIMEOUT);
    let record = find_visible(api, &observer, id).await?;
    let record = wait.apply(&observer, vec![record]).await?.pop().ok_or_else(|| missing(id))?;
    let shows_errors = check_access(api, &record, Level::Admin).is_ok();
    Ok(Reply::ok(&render::result(&record, shows_errors)))
}

pub(in crate::http) async fn list(api: &Api, mut request: Request<'_>) -> Result<Reply> {
    let params = &mut request.params;
    let filter = Filter::read(params)?;
    let wait = Wait::read(params)?;
    let group_by = read_group_by(params)?;
    let is_detailed = params.flag("detailed")?.unwrap_or(false);
    let includes_completed = params.flag("include_completed")?.unwrap_or(false);
    request.finish_without_body()?;

    let observer = Observer::new(api, ADMIN_TIMEOUT);
    let mut stored = observer.stored().await?;
    stored.retain(|it| filter.matches(api, it) && check_access(api, it, Level::Read).is_ok());
    let (mut records, running): (Vec<_>, Vec<_>) =
        stored.into_iter().partition(|record| record.outcome.is_some());
    let checked = try_join_all(running.iter().map(|record| observer.find(record.id))).await?;
    records.extend(checked.into_iter().flatten());
    records.retain(|record| includes_completed || record.outcome.is_none());
    records.sort_by_key(|record| record.started_ms);
    let records = wait.apply(&observer, records).await?;
    Ok(Reply::ok(&render::listing(&api.client.catalog(), &records, group_by, is_detailed)))
}

/// Without an id, cancels all matching tasks that the caller may cancel.
pub(in crate::http) async fn cancel(
    api: &Api,
    mut request: Request<'_>,
    id: Option<&str>,
) -> Result<Reply> {
    let filter = Filter::read(&mut request.params)?;
    let wait = Wait::read(&mut request.params)?;
    let group_by = read_group_by(&mut request.params)?;
    request.finish_without_body()?;

    let observer = Observer::new(api, ADMIN_TIMEOUT);
    let mut chosen = match id {
        None => observer.stored().await?,
        Some(id) => {
            let record = find_visible(api, &observer, id).await?;
            check_access(api, &record, Level::Admin)?;
            vec![record]
        }
    };
    chosen.retain(|it| {
        it.outcome.is_none()
            && filter.matches(api, it)
            && check_access(api, it, Level::Admin).is_ok()
    });
    let cancelled = try_join_all(chosen.iter().map(|record| observer.cancel(record.id))).await?;
    let cancelled: Vec<Record> = cancelled.into_iter().flatten().collect();
    let mut body = render::listing(&api.client.catalog(), &cancelled, group_by, false);
    if let Some(id) = id.filter(|_| cancelled.is_empty()) {
        let node = id.split(':').next().unwrap_or_default();
        let cause = ApiError::not_found(format!("no matching task [{id}] is running"));
        let failure = ApiError::bad("failed_node_exception", format!("Failed node [{node}]"));
        body["node_failures"] = json!([failure.with("node_id", node).caused_by(cause).to_json()]);
    }
    wait.apply(&observer, cancelled).await?;
    Ok(Reply::ok(&body))
}

/// A task that the caller may not see is reported as missing.
async fn find_visible(api: &Api, observer: &Observer<'_>, id: &str) -> Result<Record> {
    let record = observer.find(TaskId::parse(id)?.ok_or_else(|| missing(id))?).await?;
    record.filter(|it| check_access(api, it, Level::Read).is_ok()).ok_or_else(|| missing(id))
}

fn check_access(api: &Api, record: &Record, level_for_others: Level) -> Result<()> {
    if record.owner == api.caller { Ok(()) } else { access::check_cluster(api, level_for_others) }
}

fn missing(id: &str) -> ApiError {
    ApiError::not_found(format!("task [{}] isn't running and hasn't stored its results", brief(id)))
}

fn read_group_by(params: &mut Params<'_>) -> Result<GroupBy> {
    let ways = [("nodes", GroupBy::Nodes), ("parents", GroupBy::Parents), ("none", GroupBy::None)];
    Ok(params.choice("group_by", &ways)?.unwrap_or(GroupBy::Nodes))
}

/// How long to wait for tasks to end, if at all.
struct Wait(Option<Duration>);

impl Wait {
    fn read(params: &mut Params<'_>) -> Result<Self> {
        let timeout = params.admin_timeout()?;
        Ok(Self(params.flag("wait_for_completion")?.unwrap_or(false).then_some(timeout)))
    }

    /// Leaves out tasks that end without keeping a result.
    async fn apply(&self, observer: &Observer<'_>, records: Vec<Record>) -> Result<Vec<Record>> {
        let Some(limit) = self.0 else { return Ok(records) };
        let ends = try_join_all(records.into_iter().map(|record| async move {
            if record.outcome.is_some() { Ok(Some(record)) } else { observer.wait(record.id).await }
        }));
        let ended = tokio::time::timeout(limit, ends).await.map_err(|_| {
            let reason = "Timed out waiting for completion of a task, which goes on";
            ApiError::new(StatusCode::REQUEST_TIMEOUT, "timeout_exception", reason)
        })?;
        Ok(ended?.into_iter().flatten().collect())
    }
}

struct Filter {
    actions: Vec<String>,
    nodes: Vec<String>,
    /// No task has a parent, so none matches then.
    needs_parent: bool,
}

impl Filter {
    fn read(params: &mut Params<'_>) -> Result<Self> {
        let nodes = params.list("nodes")?.unwrap_or_default();
        let is_selector = |node: &&String| {
            node.contains(':') || (node.starts_with('_') && *node != "_all" && *node != "_local")
        };
        if let Some(selector) = nodes.iter().find(is_selector) {
            return Err(ApiError::unsupported(format!("the node selector [{}]", brief(selector))));
        }
        let parent = params.text("parent_task_id")?;
        Ok(Self {
            actions: params.list("actions")?.unwrap_or_default(),
            nodes,
            needs_parent: parent.map(|id| TaskId::parse(&id)).transpose()?.is_some(),
        })
    }

    fn matches(&self, api: &Api, record: &Record) -> bool {
        let node = record.id.node();
        let catalog = api.client.catalog();
        let name = catalog.members.get(&node).map(|member| &member.profile.name);
        let is_node = |wanted: &String| match wanted.as_str() {
            "_all" => true,
            "_local" => node == api.client.profile().id,
            wanted => {
                wanted == node.to_string() || name.is_some_and(|it| matches_pattern(wanted, it))
            }
        };
        let is_action = |wanted: &String| matches_pattern(wanted, &record.action);
        !self.needs_parent
            && (self.nodes.is_empty() || self.nodes.iter().any(is_node))
            && (self.actions.is_empty() || self.actions.iter().any(is_action))
    }
}
