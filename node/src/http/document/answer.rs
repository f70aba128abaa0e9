//! Words an outcome in the dialect of its request.

use hyper::StatusCode;
use pawl_cluster::{Copies, Failure, Response};
use pawl_proto::operation::Condition;
use pawl_proto::outcome::Kind;
use pawl_proto::refusal::Reason;
use pawl_proto::written::Effect;
use pawl_proto::{Current, ExternalCreate, Found, Lane, Refusal, Stamp, Written};

use super::item::{DEFAULT_TYPE, Item, Url};
use super::options::Refresh;
use super::shape::Shown;
use super::write::Verb;
use crate::http::Api;
use crate::http::error::{ApiError, Result};
use crate::http::reply::Object;

/// A write that was not refused.
pub(super) struct Done {
    written: Written,
    copies: Copies,
    shown: Shown,
}

/// A document that a read found.
pub(super) struct Hit {
    found: Found,
    pub shown: Shown,
}

/// Whether [`Item::done`] will succeed.
pub(super) fn is_done(response: &Response) -> bool {
    matches!(&response.result, Ok((outcome, _)) if matches!(outcome.kind, Some(Kind::Written(_))))
}

impl Hit {
    pub fn source_bytes(&self) -> usize {
        self.found.document.source().len()
    }
}

impl Done {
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

impl Item {
    pub async fn done(&mut self, response: Response, api: &Api) -> Result<Done> {
        let (Some(Kind::Written(written)), copies) = self.outcome(response)? else {
            return Err(Failure::Unknown.into());
        };
        let shown = self.shape.show(written.source.as_ref(), &self.index, api).await;
        Ok(Done { written, copies, shown })
    }

    pub async fn found(&mut self, response: Response, api: &Api) -> Result<Option<Hit>> {
        let found = match self.outcome(response)?.0 {
            Some(Kind::Found(found)) => found,
            Some(Kind::Missing(_)) => return Ok(None),
            _ => return Err(Failure::NoPrimary.into()),
        };
        let shown = self.shape.show(found.document.source.as_ref(), &self.index, api).await;
        Ok(Some(Hit { found, shown }))
    }

    /// The fields that say which document an answer is about.
    pub fn write_address(&self, out: &mut Object<'_>) {
        self.write_address_as(self.type_name(), out);
    }

    pub fn write_done(&self, done: &Done, verb: Verb, refresh: Refresh, out: &mut Object<'_>) {
        let (written, effect) = (&done.written, done.written.effect());
        let result = match effect {
            Effect::Created => "created",
            Effect::Updated => "updated",
            Effect::Deleted => "deleted",
            Effect::NotFound => "not_found",
            Effect::Noop => "noop",
        };
        self.write_address(out);
        out.field("_version", written.version.map_or(-1, |version| version.0.cast_signed()));
        out.field("result", result);
        if refresh == Refresh::Forced && effect != Effect::Noop {
            out.field("forced_refresh", true);
        }
        let Copies { total, successful } =
            if effect == Effect::Noop { Copies::default() } else { done.copies };
        out.object("_shards", |shards| {
            shards
                .field("total", total.max(successful))
                .field("successful", successful)
                .field("failed", 0);
        });
        write_stamp(written.stamp, out);
        match verb {
            _ if self.doc_type.is_none() => {}
            Verb::Index | Verb::Create => drop(out.field("created", effect == Effect::Created)),
            Verb::Delete => drop(out.field("found", effect == Effect::Deleted)),
            Verb::Update => {}
        }
        if self.shape.shows_anything() {
            out.object("get", |get| {
                write_stamp(written.stamp, get);
                get.field("found", written.source.is_some());
                done.shown.write(get);
            });
        }
    }

    pub fn write_found(&self, hit: Option<&Hit>, out: &mut Object<'_>) {
        let Some(Hit { found: Found { doc_type, document }, shown }) = hit else {
            self.write_address(out);
            out.field("found", false);
            return;
        };
        self.write_address_as(doc_type, out);
        out.field("_version", document.version.0);
        write_stamp(Some(document.stamp), out);
        if let Some(routing) = &document.routing {
            out.field("_routing", routing);
        }
        out.field("found", true);
        shown.write(out);
    }

    fn write_address_as(&self, doc_type: &str, out: &mut Object<'_>) {
        out.field("_index", &*self.index);
        if self.doc_type.is_some() || self.shows_type || doc_type != DEFAULT_TYPE {
            out.field("_type", doc_type);
        }
        out.field("_id", &self.id);
    }

    /// From here on the item goes by the name of its index, rather than by an alias.
    fn outcome(&mut self, response: Response) -> Result<(Option<Kind>, Copies)> {
        let Response { aliased, lane, result } = response;
        aliased.into_iter().for_each(|index| self.index = index);
        let error = match result.map(|(outcome, copies)| (outcome.kind, copies)) {
            Ok((Some(Kind::Refused(refusal)), _)) => self.refusal(refusal),
            Ok(answered) => return Ok(answered),
            Err(Failure::NoIndex) => return Err(ApiError::no_index(&self.index)),
            Err(Failure::NoAlias) => {
                let name = &self.index;
                let why = format!(
                    "{name}] and [require_alias] request flag is [true] and [{name}] is not an alias"
                );
                ApiError::new(
                    StatusCode::NOT_FOUND,
                    "index_not_found_exception",
                    format!("no such index [{why}"),
                )
            }
            Err(failure) => failure.into(),
        };
        let error = error.with("index", &*self.index);
        Err(match lane {
            Some(Lane { index, shard }) => error
                .with("shard", shard.unwrap_or(0).to_string())
                .with("index_uuid", index.to_string()),
            None => error,
        })
    }

    fn refusal(&self, refusal: Refusal) -> ApiError {
        match refusal.reason {
            Some(Reason::Conflict(conflict)) => {
                let current = conflict.current;
                self.conflict(current)
                    .with("current_version", current.map(|it| it.version.0))
                    .with("current_seq_no", current.map(|it| it.stamp.seq_no.0))
                    .with("current_primary_term", current.map(|it| it.stamp.term.0))
                    .with("deleted", current.is_some_and(|it| it.deleted))
            }
            Some(Reason::DocumentMissing(_)) => {
                self.error(StatusCode::NOT_FOUND, "document_missing_exception", "document missing")
            }
            _ => refusal.into(),
        }
    }

    fn conflict(&self, current: Option<Current>) -> ApiError {
        let version = current.map_or(-1, |current| current.version.0.cast_signed());
        let live = current.filter(|current| !current.deleted).map(|current| current.stamp);
        let detail = match (self.condition, self.doc_type.is_some()) {
            // As in Elasticsearch 2, a version that is too low is reported first.
            (
                Some(Condition::ExternalCreate(ExternalCreate { version: given, allows_equal })),
                _,
            ) if current
                .is_some_and(|it| given < it.version || (given == it.version && !allows_equal)) =>
            {
                format!("current [{version}], provided [{given}]")
            }
            (Some(Condition::Absent(_)) | None, true) | (Some(Condition::ExternalCreate(_)), _) => {
                let kind = "document_already_exists_exception";
                return self.error(StatusCode::CONFLICT, kind, "document already exists");
            }
            (Some(Condition::Absent(_)) | None, false) => {
                format!("document already exists (current version [{version}])")
            }
            (Some(Condition::Stamp(Stamp { term, seq_no })), _) => {
                let held =
                    live.map_or("but no document was found".into(), |Stamp { term, seq_no }| {
                        format!("current document has seqNo [{seq_no}] and primary term [{term}]")
                    });
                format!("required seqNo [{seq_no}], primary term [{term}]. {held}")
            }
            (
                Some(
                    Condition::Version(given)
                    | Condition::External(given)
                    | Condition::ExternalGte(given),
                ),
                true,
            ) => {
                format!("current [{version}], provided [{given}]")
            }
            (Some(Condition::Version(given)), false) if current.is_none() => {
                format!("document does not exist (expected version [{given}])")
            }
            (Some(Condition::Version(given)), false) => {
                format!("current version [{version}] is different than the one provided [{given}]")
            }
            (Some(Condition::External(given)), false) => {
                format!(
                    "current version [{version}] is higher or equal to the one provided [{given}]"
                )
            }
            (Some(Condition::ExternalGte(given)), false) => {
                format!("current version [{version}] is higher than the one provided [{given}]")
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

/// Words why a write on the condition of a `stamp` was not done.
pub(in crate::http) fn refusal(url: Url<'_>, stamp: Stamp, mut response: Response) -> ApiError {
    // A document that is deleted has changed like any other.
    if let Ok((outcome, _)) = &mut response.result
        && let Some(Kind::Refused(Refusal { reason: Some(reason @ Reason::DocumentMissing(_)) })) =
            &mut outcome.kind
    {
        *reason = Reason::Conflict(Default::default());
    }
    let item = Item::new(url, Some(Condition::Stamp(stamp)), Default::default());
    item.and_then(|mut item| item.outcome(response)).err().unwrap_or(Failure::Unknown.into())
}

fn write_stamp(stamp: Option<Stamp>, out: &mut Object<'_>) {
    if let Some(Stamp { term, seq_no }) = stamp {
        out.field("_seq_no", seq_no.0).field("_primary_term", term.0);
    }
}
