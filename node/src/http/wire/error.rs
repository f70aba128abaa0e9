//! [`ApiError`], and the HTTP status and error type of each failure in the cluster.
//!
//! The status matters for correctness. Elasticsearch's official clients silently retry on 429, 502,
//! 503 and 504. So those statuses are used only for a request that was certainly not applied, and a
//! write with an unknown outcome returns 500.

use std::borrow::Cow;
use std::fmt::Display;

use hyper::StatusCode;
use pawl_cluster::limits::{DISK_RESERVE_BYTES, MAX_LOCK_TABLE_BYTES};
use pawl_cluster::{RequestFailure, SearchError, search};
use pawl_proto::index_blocked::Block;
use pawl_proto::limit_reached::Limit;
use pawl_proto::rejection::Reason;
use pawl_proto::search_failure::Cause;
use pawl_proto::{
    Holder, LimitReached, LockConflict, Rejection, ScriptFailure, SearchFailure, TooLarge, Version,
};
use serde_json::{Map, Value, json};

use super::response::ApiResponse;

pub(crate) type Result<T> = std::result::Result<T, ApiError>;

/// A reason may quote the request, so it is truncated in the middle to about this length.
const MAX_REASON_BYTES: usize = 5000;
const MAX_QUOTED_BYTES: usize = 200;
const ERROR_OVERHEAD_BYTES: usize = 256;

/// Shortens a client's text so that an error can quote it.
pub(crate) fn abbreviate(text: &str) -> Cow<'_, str> {
    truncate_middle(text, MAX_QUOTED_BYTES)
}

/// The name of a limit in a 429 response. Clients match on these, so they do not follow the schema.
fn limit_name(limit: Limit) -> &'static str {
    match limit {
        Limit::QueuedWrites => "queued_writes",
        Limit::QueuedReads => "queued_reads",
        Limit::PendingReplies => "held_answers",
        Limit::NodeBacklog => "node_backlog",
        Limit::LockDocuments => "lock_documents",
    }
}

pub(crate) fn mode_name(shared: bool) -> &'static str {
    if shared { "shared" } else { "exclusive" }
}

fn truncate_middle(text: &str, max_bytes: usize) -> Cow<'_, str> {
    if text.len() <= max_bytes {
        return text.into();
    }
    let [end, start] =
        [max_bytes / 2, text.len() - max_bytes / 2].map(|at| text.floor_char_boundary(at));
    format!("{}...{}", &text[..end], &text[start..]).into()
}

/// An error in Elasticsearch's format: a status, a `type`, a `reason`, optional extra fields, and
/// an optional cause.
#[derive(Clone, Debug)]
pub(crate) struct ApiError(Box<ErrorInner>);

#[derive(Clone, Debug)]
struct ErrorInner {
    status: StatusCode,
    kind: Cow<'static, str>,
    reason: String,
    details: Map<String, Value>,
    cause: Option<ApiError>,
}

impl ApiError {
    pub fn new(
        status: StatusCode,
        kind: impl Into<Cow<'static, str>>,
        reason: impl Display,
    ) -> Self {
        let kind = kind.into();
        let reason = truncate_middle(&reason.to_string(), MAX_REASON_BYTES).into_owned();
        Self(Box::new(ErrorInner { status, kind, reason, details: Map::new(), cause: None }))
    }

    /// An error with status 400.
    pub fn bad_request(kind: impl Into<Cow<'static, str>>, reason: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, kind, reason)
    }

    pub fn illegal_argument(reason: impl Display) -> Self {
        Self::bad_request("illegal_argument_exception", reason)
    }

    /// A request with missing or contradictory arguments.
    pub fn validation_failed(reason: impl Display) -> Self {
        Self::bad_request(
            "action_request_validation_exception",
            format!("Validation Failed: 1: {reason};"),
        )
    }

    /// A request body that cannot be parsed.
    pub fn malformed_body(reason: impl Display) -> Self {
        Self::bad_request("x_content_parse_exception", reason)
    }

    /// A body that is valid JSON, but has the wrong structure.
    pub fn invalid_structure(reason: impl Display) -> Self {
        Self::bad_request("parsing_exception", reason)
    }

    /// An Elasticsearch feature that Pawl does not have.
    pub fn unsupported(what: impl Display) -> Self {
        Self::illegal_argument(format!("Pawl does not support {what}"))
    }

    pub fn forbidden(reason: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, "security_exception", reason)
    }

    pub fn not_found(reason: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, "resource_not_found_exception", reason)
    }

    pub fn index_not_found(index: &str) -> Self {
        Self::new(
            StatusCode::NOT_FOUND,
            "index_not_found_exception",
            format!("no such index [{index}]"),
        )
        .with_detail("index", index)
        .with_detail("resource.id", index)
        .with_detail("resource.type", "index_expression")
        .with_detail("index_uuid", "_na_")
    }

    pub fn aliases_not_found(name: &str) -> Self {
        Self::new(
            StatusCode::NOT_FOUND,
            "aliases_not_found_exception",
            format!("aliases [{name}] missing"),
        )
    }

    /// The index has a block that forbids the request.
    pub fn index_blocked(index: &str, block: Block) -> Self {
        let (status, description) = match block {
            Block::Read => (StatusCode::FORBIDDEN, "FORBIDDEN/7/index read (api)"),
            Block::ReadOnly => (StatusCode::FORBIDDEN, "FORBIDDEN/5/index read-only (api)"),
            Block::Metadata => (StatusCode::FORBIDDEN, "FORBIDDEN/9/index metadata (api)"),
            Block::ReadOnlyAllowDelete => (
                StatusCode::TOO_MANY_REQUESTS,
                "TOO_MANY_REQUESTS/12/index has read-only-allow-delete block",
            ),
        };
        let reason = format!("index [{index}] blocked by: [{description}];");
        Self::new(status, "cluster_block_exception", reason)
    }

    /// A request that is too large as a whole.
    pub fn content_too_long(reason: impl Display) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "content_too_long_exception", reason)
    }

    pub fn check_size(what: &str, bytes: usize, limit_bytes: usize) -> Result<()> {
        let sizes = TooLarge { bytes: bytes as u64, limit_bytes: limit_bytes as u64 };
        if bytes > limit_bytes { Err(Self::too_large(what, sizes)) } else { Ok(()) }
    }

    fn too_large(what: &str, TooLarge { bytes, limit_bytes }: TooLarge) -> Self {
        Self::illegal_argument(format!("{what} has {bytes} bytes, and the limit is {limit_bytes}"))
    }

    pub fn script_exception(failure: ScriptFailure) -> Self {
        let ScriptFailure { while_compiling, class, message, offset } = failure;
        let stage = if while_compiling { "compile error" } else { "runtime error" };
        Self::bad_request("script_exception", stage)
            .with_detail("lang", "painless")
            .with_detail("position", json!({ "offset": offset }))
            .caused_by(Self::bad_request(class, message))
    }

    /// The script of an update could not be found, compiled or run.
    pub fn script_failed(cause: Self) -> Self {
        Self::illegal_argument("failed to execute script").caused_by(cause)
    }

    fn lock_conflict(LockConflict { name, holders }: LockConflict) -> Self {
        let reason = match holders.first() {
            Some(holder) => format!("the lock [{name}] is held by [{}]", holder.owner),
            None => "an earlier request is waiting for the lock".to_owned(),
        };
        let holders = holders.into_iter().map(|Holder { owner, shared, token, ttl_ms }| {
            json!({ "owner": owner, "mode": mode_name(shared), "ttl_millis": ttl_ms, "token": token.0 })
        });
        Self::new(StatusCode::CONFLICT, "lock_conflict_exception", reason)
            .with_detail("name", name)
            .with_detail("holders", holders.collect::<Value>())
    }

    fn limit_reached(reached: LimitReached) -> Self {
        const QUEUE: &str = "es_rejected_execution_exception";
        let (kind, what, advice) = match reached.limit() {
            Limit::QueuedWrites => (QUEUE, "the writes waiting on the primary's node", ""),
            Limit::QueuedReads => (QUEUE, "the reads waiting on the primary's node", ""),
            Limit::PendingReplies => {
                (QUEUE, "the replies waiting for replicas on the primary's node", "")
            }
            Limit::NodeBacklog => (QUEUE, "the unapplied writes on the primary's node", ""),
            Limit::LockDocuments => (
                "circuit_breaking_exception",
                "the lock documents of all indices",
                "; tombstones, fencing tokens and idempotency keys count too; delete lock \
                 documents to make room",
            ),
        };
        let limit_bytes = reached.limit_bytes;
        let reason = format!("{what} have reached their limit of {limit_bytes} bytes{advice}");
        Self::new(StatusCode::TOO_MANY_REQUESTS, kind, reason)
            .with_detail("limit", limit_name(reached.limit()))
            .with_detail("bytes_limit", limit_bytes)
    }

    pub fn with_detail(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.0.details.insert(name.to_owned(), value.into());
        self
    }

    pub fn caused_by(mut self, cause: Self) -> Self {
        self.0.cause = Some(cause);
        self
    }

    /// Estimates the memory that the error uses, including its rendering in a response.
    pub fn size_bytes(&self) -> usize {
        ERROR_OVERHEAD_BYTES
            + 2 * self.0.reason.len()
            + self.0.cause.as_ref().map_or(0, Self::size_bytes)
    }

    pub fn reason(&self) -> &str {
        &self.0.reason
    }

    pub fn status(&self) -> StatusCode {
        self.0.status
    }

    /// Renders the error and its causes, as in a bulk item.
    pub fn to_json(&self) -> Value {
        let mut error = self.summary(&self.0.reason);
        error.extend(self.0.cause.iter().map(|cause| ("caused_by".to_owned(), cause.to_json())));
        error.into()
    }

    /// Like [`to_json`](Self::to_json), but adds `root_cause`. Clients print that field, so it
    /// includes the innermost reason too.
    pub fn to_json_with_root(&self) -> Value {
        let innermost =
            std::iter::successors(self.0.cause.as_ref(), |it| it.0.cause.as_ref()).last();
        let root = match innermost {
            Some(innermost) => self.summary(&format!("{}: {}", self.0.reason, innermost.0.reason)),
            None => self.summary(&self.0.reason),
        };
        let mut error = self.to_json();
        error["root_cause"] = json!([root]);
        error
    }

    fn summary(&self, reason: &str) -> Map<String, Value> {
        let fields = [("type", &*self.0.kind), ("reason", reason)];
        let fields = fields.map(|(name, value)| (name.to_owned(), value.into()));
        fields.into_iter().chain(self.0.details.clone()).collect()
    }
}

impl From<ApiError> for ApiResponse {
    fn from(error: ApiError) -> Self {
        let body = json!({ "error": error.to_json_with_root(), "status": error.status().as_u16() });
        Self::json(error.status(), &body)
    }
}

impl From<RequestFailure> for ApiError {
    fn from(failure: RequestFailure) -> Self {
        let (status, kind) = match failure {
            RequestFailure::NoLeader => {
                (StatusCode::SERVICE_UNAVAILABLE, "master_not_discovered_exception")
            }
            RequestFailure::NoPrimary
            | RequestFailure::SearchTimedOut
            | RequestFailure::IndexBeingDeleted
            | RequestFailure::ShardSplit
            | RequestFailure::TooFewCopies { .. } => {
                (StatusCode::SERVICE_UNAVAILABLE, "unavailable_shards_exception")
            }
            RequestFailure::ReplyTooLarge(_) => {
                (StatusCode::BAD_REQUEST, "illegal_argument_exception")
            }
            RequestFailure::Restoring => {
                (StatusCode::SERVICE_UNAVAILABLE, "cluster_block_exception")
            }
            RequestFailure::Stopping => (StatusCode::SERVICE_UNAVAILABLE, "node_closed_exception"),
            RequestFailure::SearchContextLost => {
                (StatusCode::NOT_FOUND, "search_context_missing_exception")
            }
            RequestFailure::NoIndex | RequestFailure::NotAnAlias => {
                (StatusCode::NOT_FOUND, "index_not_found_exception")
            }
            RequestFailure::Forbidden => return Self::forbidden(failure),
            RequestFailure::RequestTooLarge(_) => return Self::content_too_long(failure),
            RequestFailure::NoMemory(_) | RequestFailure::TooManyLeases(_) => {
                (StatusCode::TOO_MANY_REQUESTS, "circuit_breaking_exception")
            }
            RequestFailure::Overloaded => {
                (StatusCode::TOO_MANY_REQUESTS, "es_rejected_execution_exception")
            }
            RequestFailure::OutcomeUnknown => {
                (StatusCode::INTERNAL_SERVER_ERROR, "write_outcome_unknown_exception")
            }
        };
        Self::new(status, kind, failure)
    }
}

impl From<SearchFailure> for ApiError {
    fn from(failure: SearchFailure) -> Self {
        let status = match failure.cause() {
            Cause::Invalid => StatusCode::BAD_REQUEST,
            Cause::ContextMissing => StatusCode::NOT_FOUND,
            Cause::TooManyContexts | Cause::Overloaded => StatusCode::TOO_MANY_REQUESTS,
            Cause::Unreadable => StatusCode::INTERNAL_SERVER_ERROR,
            Cause::Stalled | Cause::FieldPending => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, failure.kind, failure.reason)
    }
}

impl From<search::Error> for ApiError {
    fn from(error: search::Error) -> Self {
        SearchFailure::from(error).into()
    }
}

impl From<SearchError> for ApiError {
    fn from(error: SearchError) -> Self {
        match error {
            SearchError::Failed(failure) => failure.into(),
            SearchError::Rejected(failure) => failure.into(),
        }
    }
}

impl From<Reason> for ApiError {
    fn from(reason: Reason) -> Self {
        Rejection { reason: Some(reason) }.into()
    }
}

/// Converts a rejection to a generic error. If the message should name a document, an index or a
/// script, the handler that knows the name builds the error instead.
impl From<Rejection> for ApiError {
    fn from(rejection: Rejection) -> Self {
        let Some(reason) = rejection.reason else {
            return Self::illegal_argument(
                "another node rejected the request, for a reason that this node does not recognise",
            );
        };
        match reason {
            Reason::Conflict(_) => Self::new(
                StatusCode::CONFLICT,
                "version_conflict_engine_exception",
                "version conflict",
            ),
            Reason::DocumentMissing(_) | Reason::NotFound(_) => Self::not_found("not found"),
            Reason::IndexExists(_) => {
                Self::bad_request("resource_already_exists_exception", "the index exists")
            }
            Reason::ScriptFailed(failure) => Self::script_failed(Self::script_exception(failure)),
            Reason::TooLarge(sizes) => Self::too_large("the document", sizes),
            Reason::VersionExhausted(_) => Self::illegal_argument(format!(
                "the document has reached the highest version, {}",
                Version::MAX
            )),
            Reason::IdempotencyKeyReused(_) => Self::new(
                StatusCode::UNPROCESSABLE_ENTITY,
                "idempotency_key_reused_exception",
                "this idempotency key was used on this document for another request",
            ),
            Reason::PreviousItemNotExecuted(_) => Self::new(
                StatusCode::TOO_MANY_REQUESTS,
                "es_rejected_execution_exception",
                "an earlier item for this document was temporarily rejected; retry both in order",
            ),
            Reason::ShardUnavailable(_) | Reason::FeedDisabled(_) => {
                RequestFailure::NoPrimary.into()
            }
            Reason::Overloaded(_) => Self::new(
                StatusCode::TOO_MANY_REQUESTS,
                "es_rejected_execution_exception",
                "the primary has too many writes waiting",
            ),
            Reason::LimitReached(reached) => Self::limit_reached(reached),
            Reason::UnknownRowPrefix(prefix) => Self::illegal_argument(format!(
                "the shard has a kind of row that this release cannot back up (key prefix \
                 {prefix:#04x}); a newer release probably wrote it, so take the backup with that"
            )),
            Reason::Damaged(reason) => {
                Self::new(StatusCode::INTERNAL_SERVER_ERROR, "document_damaged_exception", reason)
            }
            Reason::DiskFull(_) => Self::new(
                StatusCode::TOO_MANY_REQUESTS,
                "cluster_block_exception",
                format!(
                    "a node that would store this has less than {} MiB of free disk space; \
                     reads and deletes still work, and writes resume when there is room",
                    DISK_RESERVE_BYTES >> 20
                ),
            ),
            Reason::WriteBlocked(index) => Self::new(
                StatusCode::FORBIDDEN,
                "cluster_block_exception",
                format!("index [{index}] blocked by: [FORBIDDEN/8/index write (api)];"),
            ),
            Reason::IndexBlocked(blocked) => Self::index_blocked(&blocked.index, blocked.block()),
            Reason::CreationForbidden(reason) => {
                Self::new(StatusCode::NOT_FOUND, "index_not_found_exception", reason)
            }
            Reason::Incompatible(failure) => failure.into(),
            Reason::AliasMissing(name) => Self::aliases_not_found(&name),
            Reason::IndexBeingDeleted(_) => RequestFailure::IndexBeingDeleted.into(),
            Reason::Malformed(reason) => Self::illegal_argument(reason),
            Reason::TooManyShards(limit) => Self::validation_failed(format!(
                "this would exceed the limit of {limit} shards in a cluster"
            )),
            Reason::LastMember(_) => {
                Self::illegal_argument("the last node of a cluster cannot be removed")
            }
            Reason::StaleFence(fence) => Self::new(
                StatusCode::CONFLICT,
                "stale_fence_exception",
                format!("the fence is stale: the document has seen the fence [{fence}]"),
            )
            .with_detail("current_fence", fence.0),
            Reason::LockConflict(conflict) => Self::lock_conflict(conflict),
            Reason::LockNotHeld(_) => Self::new(
                StatusCode::CONFLICT,
                "lock_not_held_exception",
                "the lease does not hold the lock: it has expired, was released, or never held it",
            ),
            Reason::Forbidden(_) => RequestFailure::Forbidden.into(),
            Reason::CursorExpired(_) => Self::new(
                StatusCode::GONE,
                "bookmark_lost_exception",
                "the shard's log no longer reaches back to the last page",
            ),
            Reason::LocksFull(_) => Self::new(
                StatusCode::TOO_MANY_REQUESTS,
                "circuit_breaking_exception",
                format!(
                    "the cluster's leases and waiters have reached their limit of \
                     {MAX_LOCK_TABLE_BYTES} bytes"
                ),
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_429_names_its_limit_as_the_manual_does() {
        let limits = (0..).map_while(|number| Limit::try_from(number).ok());
        let names = limits.map(|limit| {
            let reached = LimitReached { limit: limit.into(), limit_bytes: 1 };
            ApiError::limit_reached(reached).to_json()["limit"].take()
        });
        assert_eq!(
            names.collect::<Vec<_>>(),
            ["queued_writes", "queued_reads", "held_answers", "node_backlog", "lock_documents"]
        );
    }
}
