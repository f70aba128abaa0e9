//! The options that updates by query, deletes by query and reindexing have in common.

use std::num::NonZeroU32;
use std::time::Duration;

use pawl_cluster::DocumentOptions;

use crate::http::api::{document, tasks};
use crate::http::wire::error::{ApiError, Result, abbreviate};
use crate::http::wire::params::Params;

const DEFAULT_SCROLL_SIZE: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum JobKind {
    Update,
    Delete,
    Reindex,
}

impl JobKind {
    pub(super) fn of(is_delete: bool) -> Self {
        if is_delete { Self::Delete } else { Self::Update }
    }

    /// Elasticsearch's name for the task.
    pub fn action(self) -> &'static str {
        match self {
            Self::Update => "indices:data/write/update/byquery",
            Self::Delete => "indices:data/write/delete/byquery",
            Self::Reindex => "indices:data/write/reindex",
        }
    }
}

/// What to do when the condition of a write fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ConflictPolicy {
    Abort,
    Proceed,
    /// Check the document against the query again, and write it if it still matches. This is a Pawl
    /// extension, and does not apply to reindexing.
    Retry,
}

#[derive(Debug)]
pub(crate) struct JobOptions {
    pub kind: JobKind,
    pub conflicts: ConflictPolicy,
    pub max_docs: usize,
    pub scroll_size: usize,
    /// The throttle at the start, in documents per second.
    pub rate: Option<f64>,
    pub writes: DocumentOptions,
    pub search_timeout: Duration,
    pub should_refresh: bool,
    pub wait_for_completion: bool,
}

impl JobOptions {
    /// Parses the options in the URL, and the `conflicts`, `max_docs` and `size` of the body.
    pub fn parse(
        params: &mut Params<'_>,
        body_params: &mut Params<'_>,
        scroll_size: Option<usize>,
        kind: JobKind,
    ) -> Result<Self> {
        let (writes, refresh) = document::for_writes(params)?;
        let conflicts = take_conflicts(params, kind)?.or(take_conflicts(body_params, kind)?);
        let max_docs =
            resolve_max_docs([take_limits(body_params)?, take_limits(params)?].concat())?;
        if scroll_size == Some(0) {
            let name = if kind == JobKind::Reindex { "source.size" } else { "scroll_size" };
            return Err(ApiError::validation_failed(format!("[{name}] must be greater than 0")));
        }
        document::reject_ingest(params)?;

        // `slices` and `scroll` cannot affect the result: all shards are processed together, and an
        // expired search context is reopened.
        let slices = take_slices(params)?;
        if kind == JobKind::Reindex && slices.is_some_and(|it| it > 1 && max_docs < it) {
            return Err(ApiError::validation_failed("[max_docs] should be >= [slices]"));
        }
        params.duration("scroll")?;

        Ok(Self {
            kind,
            conflicts: conflicts.unwrap_or(ConflictPolicy::Abort),
            max_docs,
            scroll_size: scroll_size.unwrap_or(DEFAULT_SCROLL_SIZE),
            rate: tasks::parse_rate(params)?.flatten(),
            writes,
            search_timeout: params.duration("search_timeout")?.unwrap_or(writes.timeout),
            should_refresh: refresh.is_requested(),
            wait_for_completion: params.flag("wait_for_completion")?.unwrap_or(true),
        })
    }
}

/// Returns the number of slices, unless it is absent or `auto`.
fn take_slices(params: &mut Params<'_>) -> Result<Option<usize>> {
    let Some(text) = params.text("slices")?.filter(|text| text != "auto") else { return Ok(None) };
    let slices = text.parse::<NonZeroU32>().map_err(|_| {
        ApiError::illegal_argument(format!(
            "[slices] must be a positive integer or the string \"auto\", but was [{}]",
            abbreviate(&text)
        ))
    })?;
    Ok(Some(slices.get() as usize))
}

fn take_conflicts(params: &mut Params<'_>, kind: JobKind) -> Result<Option<ConflictPolicy>> {
    let choices = match kind {
        JobKind::Reindex => r#""proceed" or "abort""#,
        JobKind::Update | JobKind::Delete => r#""proceed", "abort" or "retry""#,
    };
    match params.text("conflicts")?.as_deref() {
        None => Ok(None),
        Some("abort") => Ok(Some(ConflictPolicy::Abort)),
        Some("proceed") => Ok(Some(ConflictPolicy::Proceed)),
        Some("retry") if kind != JobKind::Reindex => Ok(Some(ConflictPolicy::Retry)),
        Some(other) => Err(ApiError::illegal_argument(format!(
            "conflicts may only be {choices} but was [{other}]"
        ))),
    }
}

/// `size` is the older name of `max_docs`.
fn take_limits(params: &mut Params<'_>) -> Result<Vec<i64>> {
    Ok([params.number("size")?, params.number("max_docs")?].into_iter().flatten().collect())
}

fn resolve_max_docs(values: Vec<i64>) -> Result<usize> {
    match (values.first(), values.iter().find(|other| Some(*other) != values.first())) {
        (Some(one), Some(other)) => Err(ApiError::illegal_argument(format!(
            "[max_docs] set to two different values [{one}] and [{other}]"
        ))),
        (None | Some(-1), _) => Ok(usize::MAX),
        (Some(&count), None) => usize::try_from(count).map_err(|_| {
            ApiError::illegal_argument(format!(
                "[max_docs] parameter cannot be negative, found [{count}]"
            ))
        }),
    }
}
