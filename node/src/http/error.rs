//! How an error becomes an HTTP answer.
//!
//! Official clients silently resend on 429, 502, 503 and 504. So those statuses are only for a
//! request that surely was not applied, and an unknown outcome is a 500.

use std::borrow::Cow;
use std::fmt::Display;

use hyper::StatusCode;
use pawl_cluster::limits::{DISK_RESERVE_BYTES, LOCK_TABLE_BYTES};
use pawl_cluster::{Failure, SearchError, search};
use pawl_proto::limit_reached::Limit;
use pawl_proto::refusal::Reason;
use pawl_proto::search_fault::Cause;
use pawl_proto::{
    Holder, LimitReached, LockConflict, Refusal, ScriptFailure, SearchFault, TooLarge, Version,
};
use serde_json::{Map, Value, json};

use super::reply::Reply;

pub(super) type Result<T> = std::result::Result<T, ApiError>;

/// A reason may quote the request, so it is cut in the middle to about this.
const REASON_BYTES: usize = 5000;
const QUOTED_BYTES: usize = 200;
const ERROR_BYTES: usize = 256;

/// A user's text, short enough to quote.
pub(super) fn brief(text: &str) -> Cow<'_, str> {
    shorten(text, QUOTED_BYTES)
}

pub(super) fn mode_name(shared: bool) -> &'static str {
    if shared { "shared" } else { "exclusive" }
}

fn shorten(text: &str, max_bytes: usize) -> Cow<'_, str> {
    if text.len() <= max_bytes {
        return text.into();
    }
    let [end, start] =
        [max_bytes / 2, text.len() - max_bytes / 2].map(|at| text.floor_char_boundary(at));
    format!("{}...{}", &text[..end], &text[start..]).into()
}

/// An error in Elasticsearch's shape.
#[derive(Clone, Debug)]
pub(super) struct ApiError(Box<Parts>);

#[derive(Clone, Debug)]
struct Parts {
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
        let (kind, reason) = (kind.into(), shorten(&reason.to_string(), REASON_BYTES).into_owned());
        Self(Box::new(Parts { status, kind, reason, details: Map::new(), cause: None }))
    }

    /// A 400.
    pub fn bad(kind: impl Into<Cow<'static, str>>, reason: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, kind, reason)
    }

    pub fn illegal(reason: impl Display) -> Self {
        Self::bad("illegal_argument_exception", reason)
    }

    /// Parts of a request that do not go together.
    pub fn invalid(reason: impl Display) -> Self {
        Self::bad("action_request_validation_exception", format!("Validation Failed: 1: {reason};"))
    }

    /// A request body that cannot be read.
    pub fn unreadable(reason: impl Display) -> Self {
        Self::bad("x_content_parse_exception", reason)
    }

    /// A body that is JSON, but not of the right shape.
    pub fn misshapen(reason: impl Display) -> Self {
        Self::bad("parsing_exception", reason)
    }

    /// Something that Elasticsearch has and Pawl does not.
    pub fn unsupported(what: impl Display) -> Self {
        Self::illegal(format!("Pawl does not support {what}"))
    }

    pub fn forbidden(reason: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, "security_exception", reason)
    }

    pub fn not_found(reason: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, "resource_not_found_exception", reason)
    }

    pub fn no_index(index: &str) -> Self {
        Self::new(
            StatusCode::NOT_FOUND,
            "index_not_found_exception",
            format!("no such index [{index}]"),
        )
        .with("index", index)
        .with("resource.id", index)
        .with("resource.type", "index_expression")
        .with("index_uuid", "_na_")
    }

    pub fn aliases_missing(name: &str) -> Self {
        Self::new(
            StatusCode::NOT_FOUND,
            "aliases_not_found_exception",
            format!("aliases [{name}] missing"),
        )
    }

    /// A request that is too large as a whole.
    pub fn too_long(reason: impl Display) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "content_too_long_exception", reason)
    }

    pub fn check_size(what: &str, bytes: usize, limit_bytes: usize) -> Result<()> {
        let sizes = TooLarge { bytes: bytes as u64, limit_bytes: limit_bytes as u64 };
        if bytes > limit_bytes { Err(Self::too_large(what, sizes)) } else { Ok(()) }
    }

    fn too_large(what: &str, TooLarge { bytes, limit_bytes }: TooLarge) -> Self {
        Self::illegal(format!("{what} has {bytes} bytes, and the limit is {limit_bytes}"))
    }

    pub fn script(failure: ScriptFailure) -> Self {
        let ScriptFailure { while_compiling, class, message, offset } = failure;
        let stage = if while_compiling { "compile error" } else { "runtime error" };
        Self::bad("script_exception", stage)
            .with("lang", "painless")
            .with("position", json!({ "offset": offset }))
            .caused_by(Self::bad(class, message))
    }

    /// A script of an update could not be found, compiled or run.
    pub fn failed_script(cause: Self) -> Self {
        Self::illegal("failed to execute script").caused_by(cause)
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
            .with("name", name)
            .with("holders", holders.collect::<Value>())
    }

    fn limit_reached(reached: LimitReached) -> Self {
        const QUEUE: &str = "es_rejected_execution_exception";
        let (kind, what, advice) = match reached.limit() {
            Limit::QueuedWrites => (QUEUE, "the writes waiting on the primary's node", ""),
            Limit::QueuedReads => (QUEUE, "the reads waiting on the primary's node", ""),
            Limit::HeldAnswers => {
                (QUEUE, "the answers that wait for replicas on the primary's node", "")
            }
            Limit::NodeBacklog => (QUEUE, "the unapplied writes on the primary's node", ""),
            Limit::LockDocuments => (
                "circuit_breaking_exception",
                "the lock documents of all indices",
                "; tombstones, fence marks and idempotency keys count too; delete lock documents \
                 to make room",
            ),
        };
        let limit_bytes = reached.limit_bytes;
        let reason = format!("{what} have reached their limit of {limit_bytes} bytes{advice}");
        Self::new(StatusCode::TOO_MANY_REQUESTS, kind, reason)
            .with("limit", reached.limit().as_str_name().to_lowercase())
            .with("bytes_limit", limit_bytes)
    }

    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.0.details.insert(name.to_owned(), value.into());
        self
    }

    pub fn caused_by(mut self, cause: Self) -> Self {
        self.0.cause = Some(cause);
        self
    }

    /// About how much memory it takes, with its place in an answer.
    pub fn size_bytes(&self) -> usize {
        ERROR_BYTES + 2 * self.0.reason.len() + self.0.cause.as_ref().map_or(0, Self::size_bytes)
    }

    pub fn reason(&self) -> &str {
        &self.0.reason
    }

    pub fn status(&self) -> StatusCode {
        self.0.status
    }

    /// The error with its causes, as a bulk item holds it.
    pub fn to_json(&self) -> Value {
        let mut error = self.summary(&self.0.reason);
        error.extend(self.0.cause.iter().map(|cause| ("caused_by".to_owned(), cause.to_json())));
        error.into()
    }

    /// The same with `root_cause`. That is what clients print, so it has the innermost reason too.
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
        let named = [("type", &*self.0.kind), ("reason", reason)];
        let named = named.map(|(name, value)| (name.to_owned(), value.into()));
        named.into_iter().chain(self.0.details.clone()).collect()
    }
}

impl From<ApiError> for Reply {
    fn from(error: ApiError) -> Self {
        let body = json!({ "error": error.to_json_with_root(), "status": error.status().as_u16() });
        Self::json(error.status(), &body)
    }
}

impl From<Failure> for ApiError {
    fn from(failure: Failure) -> Self {
        let (status, kind) = match failure {
            Failure::NoLeader => {
                (StatusCode::SERVICE_UNAVAILABLE, "master_not_discovered_exception")
            }
            Failure::NoPrimary
            | Failure::SearchTimedOut
            | Failure::Sealing
            | Failure::TooFewCopies { .. } => {
                (StatusCode::SERVICE_UNAVAILABLE, "unavailable_shards_exception")
            }
            Failure::AnswerTooLarge => (StatusCode::BAD_REQUEST, "illegal_argument_exception"),
            Failure::Restoring => (StatusCode::SERVICE_UNAVAILABLE, "cluster_block_exception"),
            Failure::Stopping => (StatusCode::SERVICE_UNAVAILABLE, "node_closed_exception"),
            Failure::ViewLost => (StatusCode::NOT_FOUND, "search_context_missing_exception"),
            Failure::NoIndex | Failure::NoAlias => {
                (StatusCode::NOT_FOUND, "index_not_found_exception")
            }
            Failure::Forbidden => return Self::forbidden(failure),
            Failure::RequestTooLarge => return Self::too_long(failure),
            Failure::NoMemory => (StatusCode::TOO_MANY_REQUESTS, "circuit_breaking_exception"),
            Failure::Overloaded => {
                (StatusCode::TOO_MANY_REQUESTS, "es_rejected_execution_exception")
            }
            Failure::Unknown => {
                (StatusCode::INTERNAL_SERVER_ERROR, "write_outcome_unknown_exception")
            }
        };
        Self::new(status, kind, failure)
    }
}

impl From<SearchFault> for ApiError {
    fn from(fault: SearchFault) -> Self {
        let status = match fault.cause() {
            Cause::Invalid => StatusCode::BAD_REQUEST,
            Cause::ContextMissing => StatusCode::NOT_FOUND,
            Cause::TooManyContexts | Cause::Overloaded => StatusCode::TOO_MANY_REQUESTS,
            Cause::Broken => StatusCode::INTERNAL_SERVER_ERROR,
            Cause::Stalled => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, fault.kind, fault.reason)
    }
}

impl From<search::Error> for ApiError {
    fn from(error: search::Error) -> Self {
        SearchFault::from(error).into()
    }
}

impl From<SearchError> for ApiError {
    fn from(error: SearchError) -> Self {
        match error {
            SearchError::Failed(failure) => failure.into(),
            SearchError::Refused(fault) => fault.into(),
        }
    }
}

/// Words a refusal in general terms. Those that name a document, an index or a script are worded
/// by the handler that knows which.
impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        let Some(reason) = refusal.reason else {
            return Self::illegal(
                "another node refused the request, for a reason that this one does not know",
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
                Self::bad("resource_already_exists_exception", "the index exists")
            }
            Reason::ScriptFailed(failure) => Self::failed_script(Self::script(failure)),
            Reason::TooLarge(sizes) => Self::too_large("the document", sizes),
            Reason::VersionExhausted(_) => Self::illegal(format!(
                "the document has the highest version that there is, {}",
                Version::MAX
            )),
            Reason::IdempotencyKeyReused(_) => Self::new(
                StatusCode::UNPROCESSABLE_ENTITY,
                "idempotency_key_reused_exception",
                "this idempotency key was used on this document for another request",
            ),
            Reason::PreviousItemUndecided(_) => Self::new(
                StatusCode::TOO_MANY_REQUESTS,
                "es_rejected_execution_exception",
                "an earlier item for this document was rejected for now; send both again, in order",
            ),
            Reason::Overloaded(_) => Self::new(
                StatusCode::TOO_MANY_REQUESTS,
                "es_rejected_execution_exception",
                "the primary has too many writes waiting",
            ),
            Reason::LimitReached(reached) => Self::limit_reached(reached),
            Reason::UnknownRowPrefix(prefix) => Self::illegal(format!(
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
            Reason::Misfit(fault) => fault.into(),
            Reason::AliasMissing(name) => Self::aliases_missing(&name),
            Reason::IndexSealing(_) => Failure::Sealing.into(),
            Reason::Malformed(reason) => Self::illegal(reason),
            Reason::TooManyShards(limit) => {
                Self::invalid(format!("this would pass the limit of {limit} shards in a cluster"))
            }
            Reason::LastMember(_) => Self::illegal("the last node of a cluster cannot be removed"),
            Reason::StaleFence(mark) => Self::new(
                StatusCode::CONFLICT,
                "stale_fence_exception",
                format!("the fence is stale: the document has seen the fence [{mark}]"),
            )
            .with("current_fence", mark.0),
            Reason::LockConflict(conflict) => Self::lock_conflict(conflict),
            Reason::LockNotHeld(_) => Self::new(
                StatusCode::CONFLICT,
                "lock_not_held_exception",
                "no such lease holds the lock: it has run out, was released, or never did",
            ),
            Reason::Forbidden(_) => Failure::Forbidden.into(),
            Reason::BookmarkLost(_) => Self::new(
                StatusCode::GONE,
                "bookmark_lost_exception",
                "the shard's log no longer reaches back to the last page",
            ),
            Reason::LocksFull(_) => Self::new(
                StatusCode::TOO_MANY_REQUESTS,
                "circuit_breaking_exception",
                format!(
                    "the cluster's leases and waiters have reached their limit of \
                     {LOCK_TABLE_BYTES} bytes"
                ),
            ),
        }
    }
}
