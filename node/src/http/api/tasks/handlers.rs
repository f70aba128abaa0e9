//! The `_tasks` handlers: list, get, cancel and rethrottle.
//!
//! A caller may see and cancel its own tasks. Seeing other callers' tasks requires `read` on the
//! cluster. Cancelling or rethrottling them requires `admin`, and so does seeing their errors,
//! which may quote documents.

use std::time::Duration;

use futures::future::{join_all, try_join, try_join_all};
use hyper::StatusCode;
use pawl_cluster::search::matches_pattern;
use pawl_cluster::timing::ADMIN_TIMEOUT;
use pawl_proto::{Index, Level};
use serde_json::{Value, json};

use super::observer::TaskObserver;
use super::record::{TaskId, TaskRecord};
use super::render::{self, GroupBy};
use super::reshaping;
use crate::http::authorize;
use crate::http::context::Api;
use crate::http::wire::error::{ApiError, Result, abbreviate};
use crate::http::wire::params::Params;
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;

pub(crate) async fn get(api: &Api, mut request: Request<'_>, id: &str) -> Result<ApiResponse> {
    let wait = WaitForCompletion::from_params(&mut request.params)?;
    request.finish_without_body()?;

    if let Some((index, record)) = find_reshaping(api, id).await? {
        let record = wait.apply_to_reshaping(api, vec![record]).await?.pop();
        let record = record.ok_or_else(|| task_not_found(id))?;
        return Ok(ApiResponse::ok(&render::result(&record, reshaping::may_read(api, &index))));
    }

    let observer = TaskObserver::new(api, ADMIN_TIMEOUT);
    let record = find_visible(api, &observer, id).await?;
    let record =
        wait.apply(&observer, vec![record]).await?.pop().ok_or_else(|| task_not_found(id))?;
    let includes_errors = check_access(api, &record, Level::Admin).is_ok();
    Ok(ApiResponse::ok(&render::result(&record, includes_errors)))
}

pub(crate) async fn list(api: &Api, mut request: Request<'_>) -> Result<ApiResponse> {
    let params = &mut request.params;
    let filter = TaskFilter::from_params(params)?;
    let wait = WaitForCompletion::from_params(params)?;
    let group_by = parse_group_by(params)?;
    let is_detailed = params.flag("detailed")?.unwrap_or(false);
    let includes_completed = params.flag("include_completed")?.unwrap_or(false);
    request.finish_without_body()?;

    let observer = TaskObserver::new(api, ADMIN_TIMEOUT);
    let mut stored = observer.stored().await?;
    stored.retain(|it| filter.matches(api, it) && check_access(api, it, Level::Read).is_ok());
    let (mut records, running): (Vec<_>, Vec<_>) =
        stored.into_iter().partition(|record| record.outcome.is_some());
    // A record that says it is running may belong to a dead node, so check each one.
    let checked = try_join_all(running.iter().map(|record| observer.find(record.id))).await?;
    records.extend(checked.into_iter().flatten());
    records.retain(|record| includes_completed || record.outcome.is_none());
    let catalog = api.client.status(ADMIN_TIMEOUT).await?.catalog;
    let mut of_indices = reshaping::records(api, &catalog).await?;
    of_indices.retain(|it| filter.matches(api, it) && (includes_completed || it.outcome.is_none()));

    let waits = (wait.apply(&observer, records), wait.apply_to_reshaping(api, of_indices));
    let (mut records, of_indices) = try_join(waits.0, waits.1).await?;
    records.extend(of_indices);
    records.sort_by_key(|record| record.started_ms);
    Ok(ApiResponse::ok(&render::listing(&api.client.catalog(), &records, group_by, is_detailed)))
}

/// Without an id, cancels all matching tasks that the caller may cancel.
pub(crate) async fn cancel(
    api: &Api,
    mut request: Request<'_>,
    id: Option<&str>,
) -> Result<ApiResponse> {
    let filter = TaskFilter::from_params(&mut request.params)?;
    let wait = WaitForCompletion::from_params(&mut request.params)?;
    let group_by = parse_group_by(&mut request.params)?;
    request.finish_without_body()?;

    // A split or a remap is cancelled only by its id.
    if let Some(id) = id
        && let Some((index, record)) = find_reshaping(api, id).await?
    {
        let is_cancelled = reshaping::cancel(api, &index, record.id).await?;
        let cancelled = is_cancelled.then_some(TaskRecord { is_cancelled, ..record });
        let mut body =
            render::listing(&api.client.catalog(), cancelled.as_slice(), group_by, false);
        if !is_cancelled {
            body["node_failures"] = not_running(id);
        }
        return Ok(ApiResponse::ok(&body));
    }

    let observer = TaskObserver::new(api, ADMIN_TIMEOUT);
    let mut selected = match id {
        None => observer.stored().await?,
        Some(id) => {
            let record = find_visible(api, &observer, id).await?;
            check_access(api, &record, Level::Admin)?;
            vec![record]
        }
    };
    selected.retain(|it| {
        it.outcome.is_none()
            && filter.matches(api, it)
            && check_access(api, it, Level::Admin).is_ok()
    });

    let cancelled = try_join_all(selected.iter().map(|record| observer.cancel(record.id))).await?;
    let cancelled: Vec<TaskRecord> = cancelled.into_iter().flatten().collect();
    let mut body = render::listing(&api.client.catalog(), &cancelled, group_by, false);
    if let Some(id) = id.filter(|_| cancelled.is_empty()) {
        body["node_failures"] = not_running(id);
    }
    wait.apply(&observer, cancelled).await?;
    Ok(ApiResponse::ok(&body))
}

/// Changes the rate of a task. Its node notices at its next heartbeat.
pub(crate) async fn rethrottle(
    api: &Api,
    mut request: Request<'_>,
    id: &str,
) -> Result<ApiResponse> {
    let missing = || ApiError::illegal_argument("requests_per_second is a required parameter");
    let rate = parse_rate(&mut request.params)?.ok_or_else(missing)?;
    let group_by = parse_group_by(&mut request.params)?;
    request.finish_without_body()?;

    let observer = TaskObserver::new(api, ADMIN_TIMEOUT);
    let record = find_visible(api, &observer, id).await?;
    check_access(api, &record, Level::Admin)?;
    let changed = observer.rethrottle(record.id, rate).await?;
    let mut body = render::listing(&api.client.catalog(), changed.as_slice(), group_by, true);
    if changed.is_none() {
        body["node_failures"] = not_running(id);
    }
    Ok(ApiResponse::ok(&body))
}

/// Parses `requests_per_second`. The inner `None` means no limit.
pub(crate) fn parse_rate(params: &mut Params<'_>) -> Result<Option<Option<f64>>> {
    let Some(text) = params.text("requests_per_second")? else { return Ok(None) };
    match text.parse::<f64>() {
        Ok(rate) if rate == -1.0 || rate == f64::INFINITY => Ok(Some(None)),
        Ok(rate) if rate > 0.0 => Ok(Some(Some(rate))),
        _ => Err(ApiError::illegal_argument(
            "[requests_per_second] must be a float greater than 0. Use -1 to disable throttling.",
        )),
    }
}

/// The `node_failures` of a request to change a task that has ended.
fn not_running(id: &str) -> Value {
    let node = id.split(':').next().unwrap_or_default();
    let cause = ApiError::not_found(format!("no matching task [{id}] is running"));
    let failure = ApiError::bad_request("failed_node_exception", format!("Failed node [{node}]"));

    json!([failure.with_detail("node_id", node).caused_by(cause).to_json()])
}

/// Returns the split or remap with this id, and its index.
async fn find_reshaping(api: &Api, id: &str) -> Result<Option<(Index, TaskRecord)>> {
    let Some(id) = TaskId::parse(id)? else { return Ok(None) };
    if api.client.catalog().members.contains_key(&id.node()) {
        return Ok(None);
    }
    let catalog = api.client.status(ADMIN_TIMEOUT).await?.catalog;
    let Some(index) = reshaping::index_of(&catalog, id) else { return Ok(None) };
    let record = reshaping::records(api, &catalog).await?.into_iter().find(|it| it.id == id);
    Ok(record.map(|record| (index.clone(), record)))
}

fn wait_timed_out() -> ApiError {
    let reason = "Timed out waiting for completion of a task, which is still running";
    ApiError::new(StatusCode::REQUEST_TIMEOUT, "timeout_exception", reason)
}

/// A task that the caller may not see is reported as missing.
async fn find_visible(api: &Api, observer: &TaskObserver<'_>, id: &str) -> Result<TaskRecord> {
    let record = observer.find(TaskId::parse(id)?.ok_or_else(|| task_not_found(id))?).await?;
    record.filter(|it| check_access(api, it, Level::Read).is_ok()).ok_or_else(|| task_not_found(id))
}

fn check_access(api: &Api, record: &TaskRecord, level_for_others: Level) -> Result<()> {
    if record.owner == api.caller {
        Ok(())
    } else {
        authorize::check_cluster_privilege(api, level_for_others)
    }
}

fn task_not_found(id: &str) -> ApiError {
    ApiError::not_found(format!(
        "task [{}] isn't running and hasn't stored its results",
        abbreviate(id)
    ))
}

fn parse_group_by(params: &mut Params<'_>) -> Result<GroupBy> {
    let choices =
        [("nodes", GroupBy::Nodes), ("parents", GroupBy::Parents), ("none", GroupBy::None)];
    Ok(params.choice("group_by", &choices)?.unwrap_or(GroupBy::Nodes))
}

/// How long to wait for tasks to end, if at all.
struct WaitForCompletion(Option<Duration>);

impl WaitForCompletion {
    fn from_params(params: &mut Params<'_>) -> Result<Self> {
        let timeout = params.admin_timeout()?;
        Ok(Self(params.flag("wait_for_completion")?.unwrap_or(false).then_some(timeout)))
    }

    /// Waits for the tasks to end, if requested. Omits any task that ends without keeping a result.
    async fn apply(
        &self,
        observer: &TaskObserver<'_>,
        records: Vec<TaskRecord>,
    ) -> Result<Vec<TaskRecord>> {
        let Some(limit) = self.0 else { return Ok(records) };
        let ends = try_join_all(records.into_iter().map(|record| async move {
            if record.outcome.is_some() { Ok(Some(record)) } else { observer.wait(record.id).await }
        }));
        let ended = tokio::time::timeout(limit, ends).await.map_err(|_| wait_timed_out())?;
        Ok(ended?.into_iter().flatten().collect())
    }

    /// Like [`Self::apply`], for splits and remaps.
    async fn apply_to_reshaping(
        &self,
        api: &Api,
        records: Vec<TaskRecord>,
    ) -> Result<Vec<TaskRecord>> {
        let Some(limit) = self.0.filter(|_| !records.is_empty()) else { return Ok(records) };
        let ended = join_all(records.iter().map(|it| reshaping::wait(api, it.id, limit))).await;
        if ended.contains(&false) {
            return Err(wait_timed_out());
        }
        let mut current = reshaping::records(api, &api.client.catalog()).await?;
        current.retain(|it| records.iter().any(|awaited| awaited.id == it.id));
        Ok(current)
    }
}

struct TaskFilter {
    actions: Vec<String>,
    nodes: Vec<String>,
    /// Whether the request filters by parent task. Pawl's tasks have no parents, so none matches.
    needs_parent: bool,
}

impl TaskFilter {
    fn from_params(params: &mut Params<'_>) -> Result<Self> {
        let nodes = params.list("nodes")?.unwrap_or_default();
        let is_selector = |node: &&String| {
            node.contains(':') || (node.starts_with('_') && *node != "_all" && *node != "_local")
        };
        if let Some(selector) = nodes.iter().find(is_selector) {
            return Err(ApiError::unsupported(format!(
                "the node selector [{}]",
                abbreviate(selector)
            )));
        }
        let parent = params.text("parent_task_id")?;
        Ok(Self {
            actions: params.list("actions")?.unwrap_or_default(),
            nodes,
            needs_parent: parent.map(|id| TaskId::parse(&id)).transpose()?.is_some(),
        })
    }

    fn matches(&self, api: &Api, record: &TaskRecord) -> bool {
        let node = record.id.node();
        let catalog = api.client.catalog();
        let name = catalog.members.get(&node).map(|member| &member.info.name);
        let is_node = |pattern: &String| match pattern.as_str() {
            "_all" => true,
            "_local" => node == api.client.node_info().id,
            pattern => {
                pattern == node.to_string() || name.is_some_and(|it| matches_pattern(pattern, it))
            }
        };
        let is_action = |pattern: &String| matches_pattern(pattern, &record.action);
        !self.needs_parent
            && (self.nodes.is_empty() || self.nodes.iter().any(is_node))
            && (self.actions.is_empty() || self.actions.iter().any(is_action))
    }
}
