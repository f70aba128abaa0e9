//! Renders the outcome of an operation in the API style of its request.

use hyper::StatusCode;
use pawl_cluster::{CopyCounts, DocumentResponse, RequestFailure};
use pawl_proto::operation::Condition;
use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use pawl_proto::written::Effect;
use pawl_proto::{CurrentVersion, ExternalCreate, Found, PartitionId, Rejection, Stamp, Written};

use super::item::RequestItem;
use super::options::RefreshPolicy;
use super::{OpType, Projected};
use crate::http::context::Api;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::names::DEFAULT_TYPE;
use crate::http::wire::resource::UrlParts;
use crate::http::wire::response::JsonWriter;

/// The result of a write that was not rejected.
pub(super) struct WriteResult {
    written: Written,
    copies: CopyCounts,
    projected: Projected,
}

/// A document that a read found.
pub(super) struct GetResult {
    found: Found,
    pub projected: Projected,
}

/// Whether [`RequestItem::complete_write`] will succeed.
pub(super) fn is_written(response: &DocumentResponse) -> bool {
    matches!(&response.result, Ok((outcome, _)) if matches!(outcome.kind, Some(Kind::Written(_))))
}

impl GetResult {
    pub fn source_bytes(&self) -> usize {
        self.found.document.source().len()
    }
}

impl WriteResult {
    pub fn source_bytes(&self) -> usize {
        self.written.source().len()
    }

    pub fn status(&self) -> StatusCode {
        match self.written.effect() {
            Effect::Created => StatusCode::CREATED,
            Effect::NotFound => StatusCode::NOT_FOUND,
            Effect::Updated | Effect::Deleted | Effect::Noop => StatusCode::OK,
        }
    }
}

impl RequestItem {
    pub async fn complete_write(
        &mut self,
        response: DocumentResponse,
        api: &Api,
    ) -> Result<WriteResult> {
        let (outcome, copies) = self.take_outcome(response)?;
        let unchanged = Written { effect: Effect::Noop.into(), ..Written::default() };
        let written = match outcome {
            Some(Kind::Written(written)) => written,
            // In an atomic bulk, a check is reported like a `noop`.
            Some(Kind::Found(Found { document, .. })) => Written {
                version: Some(document.version),
                stamp: Some(document.stamp),
                ..unchanged
            },
            Some(Kind::Missing(_)) => unchanged,
            _ => return Err(RequestFailure::OutcomeUnknown.into()),
        };
        let projected = self.projection.apply(written.source.as_ref(), &self.index, api).await;
        Ok(WriteResult { written, copies, projected })
    }

    pub async fn complete_get(
        &mut self,
        response: DocumentResponse,
        api: &Api,
    ) -> Result<Option<GetResult>> {
        let found = match self.take_outcome(response)?.0 {
            Some(Kind::Found(found)) => found,
            Some(Kind::Missing(_)) => return Ok(None),
            _ => return Err(RequestFailure::NoPrimary.into()),
        };
        let projected =
            self.projection.apply(found.document.source.as_ref(), &self.index, api).await;
        Ok(Some(GetResult { found, projected }))
    }

    /// Renders the fields that identify the document: `_index`, `_type` and `_id`.
    pub fn render_address(&self, out: &mut JsonWriter<'_>) {
        self.render_address_as(self.type_name(), out);
    }

    pub fn render_write(
        &self,
        write_result: &WriteResult,
        op_type: OpType,
        refresh: RefreshPolicy,
        out: &mut JsonWriter<'_>,
    ) {
        let written = &write_result.written;
        let effect = write_result.written.effect();

        self.render_address(out);
        out.field("_version", written.version.map_or(-1, |version| version.0.cast_signed()));
        out.field("result", result_name(effect));
        if refresh == RefreshPolicy::Immediate && effect != Effect::Noop {
            out.field("forced_refresh", true);
        }
        let CopyCounts { total, successful } =
            if effect == Effect::Noop { CopyCounts::default() } else { write_result.copies };
        out.object("_shards", |shards| {
            shards
                .field("total", total.max(successful))
                .field("successful", successful)
                .field("failed", 0);
        });
        render_stamp(written.stamp, out);

        // Only a typed response has Elasticsearch 2's `created` and `found` flags.
        match op_type {
            _ if self.doc_type.is_none() => {}
            OpType::Index | OpType::Create => drop(out.field("created", effect == Effect::Created)),
            OpType::Delete => drop(out.field("found", effect == Effect::Deleted)),
            OpType::Update | OpType::Check => {}
        }
        if self.projection.includes_anything() {
            out.object("get", |get| {
                render_stamp(written.stamp, get);
                get.field("found", written.source.is_some());
                write_result.projected.render(get);
            });
        }
    }

    /// Renders what the script of a transaction did to the document.
    pub fn render_script_write(&self, write_result: &WriteResult, out: &mut JsonWriter<'_>) {
        let WriteResult { written, projected, .. } = write_result;
        self.render_address(out);
        out.field("result", result_name(written.effect()));
        if let Some(version) = written.version {
            out.field("_version", version.0);
        }
        render_stamp(written.stamp, out);
        projected.render(out);
    }

    pub fn render_get(&self, get_result: Option<&GetResult>, out: &mut JsonWriter<'_>) {
        let Some(GetResult { found: Found { doc_type, document }, projected }) = get_result else {
            self.render_address(out);
            out.field("found", false);
            return;
        };
        self.render_address_as(doc_type, out);
        out.field("_version", document.version.0);
        render_stamp(Some(document.stamp), out);
        if let Some(routing) = &document.routing {
            out.field("_routing", routing);
        }
        if let Some(at_ms) = document.expires_at_ms {
            out.field("_expires_at", at_ms);
        }
        out.field("found", true);
        projected.render(out);
    }

    fn render_address_as(&self, doc_type: &str, out: &mut JsonWriter<'_>) {
        out.field("_index", &*self.index);
        if self.doc_type.is_some() || self.includes_type || doc_type != DEFAULT_TYPE {
            out.field("_type", doc_type);
        }
        out.field("_id", &self.id);
    }

    /// Returns the outcome, or converts a rejection or a failure to an error. Also replaces an
    /// alias in the item with the concrete index, which is the name that the response must show.
    pub fn take_outcome(
        &mut self,
        response: DocumentResponse,
    ) -> Result<(Option<Kind>, CopyCounts)> {
        let DocumentResponse { concrete_index, partition, result } = response;
        concrete_index.into_iter().for_each(|index| self.index = index);
        let error = match result.map(|(outcome, copies)| (outcome.kind, copies)) {
            Ok((Some(Kind::Rejected(rejection)), _)) => self.rejection_error(rejection),
            Ok(outcome) => return Ok(outcome),
            Err(RequestFailure::NoIndex) => return Err(ApiError::index_not_found(&self.index)),
            Err(RequestFailure::NotAnAlias) => {
                let name = &self.index;
                let reason = format!(
                    "{name}] and [require_alias] request flag is [true] and [{name}] is not an alias"
                );
                ApiError::new(
                    StatusCode::NOT_FOUND,
                    "index_not_found_exception",
                    format!("no such index [{reason}"),
                )
            }
            Err(failure) => failure.into(),
        };

        let error = error.with_detail("index", &*self.index);
        Err(match partition {
            Some(PartitionId { index, shard, .. }) => error
                .with_detail("shard", shard.unwrap_or(0).to_string())
                .with_detail("index_uuid", index.to_string()),
            None => error,
        })
    }

    fn rejection_error(&self, rejection: Rejection) -> ApiError {
        match rejection.reason {
            Some(Reason::Conflict(conflict)) => {
                let current = conflict.current;
                let stamp = current.map(|it| it.stamp).filter(|it| *it != Stamp::default());
                self.conflict_error(current)
                    .with_detail("current_version", current.map(|it| it.version.0))
                    .with_detail("current_seq_no", stamp.map(|it| it.seq_no.0))
                    .with_detail("current_primary_term", stamp.map(|it| it.term.0))
                    .with_detail("deleted", current.is_some_and(|it| it.deleted))
            }
            Some(Reason::DocumentMissing(_)) => {
                self.error(StatusCode::NOT_FOUND, "document_missing_exception", "document missing")
            }
            _ => rejection.into(),
        }
    }

    /// Describes a failed condition. Typed requests get the wording of Elasticsearch 2, and
    /// typeless requests that of later versions.
    fn conflict_error(&self, current: Option<CurrentVersion>) -> ApiError {
        let version = current.map_or(-1, |current| current.version.0.cast_signed());
        let live = current.filter(|current| !current.deleted).map(|current| current.stamp);
        let detail = match (self.condition, self.doc_type.is_some()) {
            _ if self.exists == Some(true) && live.is_none() => "document does not exist".into(),
            _ if self.exists == Some(false) && live.is_some() => {
                format!("document already exists (current version [{version}])")
            }
            (Some(Condition::Stamp(_)), _) if live == Some(Stamp::default()) => {
                "an earlier item of the transaction has changed the document".into()
            }
            // As in Elasticsearch 2, a version that is too low is reported first.
            (
                Some(Condition::ExternalCreate(ExternalCreate { version: provided, allows_equal })),
                _,
            ) if current.is_some_and(|it| {
                provided < it.version || (provided == it.version && !allows_equal)
            }) =>
            {
                format!("current [{version}], provided [{provided}]")
            }
            (Some(Condition::Absent(_)) | None, true) | (Some(Condition::ExternalCreate(_)), _) => {
                let kind = "document_already_exists_exception";
                return self.error(StatusCode::CONFLICT, kind, "document already exists");
            }
            (Some(Condition::Absent(_)) | None, false) => {
                format!("document already exists (current version [{version}])")
            }
            (Some(Condition::Stamp(Stamp { term, seq_no })), _) => {
                let actual =
                    live.map_or("but no document was found".into(), |Stamp { term, seq_no }| {
                        format!("current document has seqNo [{seq_no}] and primary term [{term}]")
                    });
                format!("required seqNo [{seq_no}], primary term [{term}]. {actual}")
            }
            (
                Some(
                    Condition::Version(provided)
                    | Condition::External(provided)
                    | Condition::ExternalGte(provided),
                ),
                true,
            ) => {
                format!("current [{version}], provided [{provided}]")
            }
            (Some(Condition::Version(provided)), false) if current.is_none() => {
                format!("document does not exist (expected version [{provided}])")
            }
            (Some(Condition::Version(provided)), false) => {
                format!(
                    "current version [{version}] is different than the one provided [{provided}]"
                )
            }
            (Some(Condition::External(provided)), false) => {
                format!(
                    "current version [{version}] is higher or equal to the one provided [{provided}]"
                )
            }
            (Some(Condition::ExternalGte(provided)), false) => {
                format!("current version [{version}] is higher than the one provided [{provided}]")
            }
        };
        let reason = format!("version conflict, {detail}");
        self.error(StatusCode::CONFLICT, "version_conflict_engine_exception", &reason)
    }

    fn error(&self, status: StatusCode, kind: &'static str, reason: &str) -> ApiError {
        let doc_type = self.doc_type.as_ref().map(|name| format!("[{name}]")).unwrap_or_default();
        ApiError::new(status, kind, format!("{doc_type}[{}]: {reason}", self.id))
    }
}

/// Returns the error for a failed write with this condition.
pub(crate) fn conditional_write_error(
    url: UrlParts<'_>,
    condition: Option<Condition>,
    mut response: DocumentResponse,
) -> ApiError {
    // If the document has been deleted, report a version conflict, as for any other change.
    if let Ok((outcome, _)) = &mut response.result
        && let Some(Kind::Rejected(Rejection { reason: Some(reason @ Reason::DocumentMissing(_)) })) =
            &mut outcome.kind
    {
        *reason = Reason::Conflict(Default::default());
    }
    let item = RequestItem::new(url, condition, Default::default());
    item.and_then(|mut item| item.take_outcome(response))
        .err()
        .unwrap_or(RequestFailure::OutcomeUnknown.into())
}

fn result_name(effect: Effect) -> &'static str {
    match effect {
        Effect::Created => "created",
        Effect::Updated => "updated",
        Effect::Deleted => "deleted",
        Effect::NotFound => "not_found",
        Effect::Noop => "noop",
    }
}

fn render_stamp(stamp: Option<Stamp>, out: &mut JsonWriter<'_>) {
    if let Some(Stamp { term, seq_no }) = stamp {
        out.field("_seq_no", seq_no.0).field("_primary_term", term.0);
    }
}
