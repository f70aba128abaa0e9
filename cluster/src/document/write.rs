//! From a write to the rows that it changes.

use bytes::Bytes;
use pawl_proto::operation::Action;
use pawl_proto::outcome::Kind;
use pawl_proto::refusal::Reason;
use pawl_proto::written::Effect;
use pawl_proto::{Absent, Change, Deletion, Document, InferredField, Operation, TooLarge, Written};
use pawl_script::limits::BYTES_PER_STEP;
use pawl_search::Candidate;
use prost::Message;

use super::key::{self, Due, Queue};
use super::{Author, Context, Decision, LaneKind, damage, expiry, fence, routing, update, version};
use crate::counters::Counter;
use crate::ledger::View;
use crate::meta::Catalog;
use crate::storage::{self, StorageError};

/// Copying a mapping takes about as long as this many steps of a script for each of its fields.
const STEPS_PER_FIELD: u64 = 5;

/// What a write wants the document to become.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Intent {
    Store(Bytes),
    Delete,
    Keep,
}

pub(super) fn decide(
    operation: &Operation,
    view: &mut View<'_>,
    context: &mut Context<'_>,
) -> storage::Result<Decision> {
    if operation.ttl_ms.is_some() && context.kind != LaneKind::LockDocuments {
        return Ok(Decision::answer(Reason::Malformed("only a lock document takes a ttl".into())));
    }
    if context.author == Author::Client && context.index.settings.blocks_writes() {
        return Ok(Decision::answer(Reason::WriteBlocked(context.index.name.clone())));
    }
    if let Some(stale) = fence::refusal(operation, view)? {
        context.counters.count(Counter::StaleFences);
        return Ok(Decision::answer(stale));
    }
    let key = key::document(&operation.doc_type, &operation.id);
    let stored: Option<Document> = match view.decoded(&key) {
        Err(StorageError::Damaged(damage)) if damage::can_replace(operation, &damage) => {
            Some(damage::stand_in(&key, context, view)?)
        }
        stored => stored?,
    };
    let write = Write { operation, key, stored: stored.as_ref() };
    let decided = write.intent(context).and_then(|intent| write.carry_out(intent, context));
    let mut decision = decided.unwrap_or_else(|reason| {
        if matches!(reason, Reason::Conflict(_)) && context.index.id != Catalog::INTERNAL_INDEX {
            context.counters.count(Counter::Conflicts);
            context.counters.contention.note(context.index.id, &operation.doc_type, &operation.id);
        }
        Decision::answer(reason)
    });
    if context.kind == LaneKind::LockDocuments {
        decision.changes.extend(expiry::change(operation, &decision.outcome, view)?);
    }
    Ok(decision)
}

struct Write<'a> {
    operation: &'a Operation,
    key: Bytes,
    stored: Option<&'a Document>,
}

impl Write<'_> {
    fn live(&self) -> Option<&Document> {
        self.stored.filter(|document| document.source.is_some())
    }

    fn intent(&self, context: &mut Context<'_>) -> Result<Intent, Reason> {
        let check = || version::check(self.operation.condition, self.stored);
        let external = version::external(self.operation.condition).is_some();
        match &self.operation.action {
            Some(Action::Index(source)) => check().map(|()| Intent::Store(source.clone())),
            Some(Action::Delete(_)) => check().map(|()| Intent::Delete),
            Some(Action::Update(update)) => {
                // A late patch to a deleted mirror document is out of date, not merely missing.
                if self.live().is_none() && update.upsert.is_none() && !external {
                    return Err(Reason::DocumentMissing(Absent {}));
                }
                check()?;
                let intent = update::intent(self.operation, update, self.live(), context)?;
                // An external version is recorded even where no field changes, or an older
                // patch could still get in.
                Ok(match (intent, self.live().and_then(|live| live.source.clone())) {
                    (Intent::Keep, Some(source)) if external => Intent::Store(source),
                    (intent, _) => intent,
                })
            }
            Some(Action::Get(_) | Action::Search(_) | Action::Dump(_) | Action::Restore(_))
            | None => Err(Reason::Malformed("not a client's write".into())),
        }
    }

    fn carry_out(&self, intent: Intent, context: &mut Context<'_>) -> Result<Decision, Reason> {
        let (was_live, max_bytes) = (self.live().is_some(), context.kind.max_source_bytes());
        let (effect, source) = match intent {
            Intent::Keep => return Ok(Decision::answer(self.written(Effect::Noop, self.live()))),
            Intent::Store(source) if source.len() > max_bytes => {
                let (bytes, limit_bytes) = (source.len() as u64, max_bytes as u64);
                return Err(Reason::TooLarge(TooLarge { bytes, limit_bytes }));
            }
            Intent::Store(source) if was_live => (Effect::Updated, Some(source)),
            Intent::Store(source) => (Effect::Created, Some(source)),
            Intent::Delete if was_live => (Effect::Deleted, None),
            Intent::Delete => (Effect::NotFound, None),
        };
        let version = version::next(self.operation.condition, self.stored)?;
        // This comes after every other check, so that a write which is refused decides no type.
        if let Some(source) = source.as_ref().filter(|_| context.mapping.is_enforced()) {
            let missing_fields = self.check_mapping(source, context)?;
            if !missing_fields.is_empty() {
                return Ok(Decision { missing_fields, ..Decision::default() });
            }
        }
        let external = version::external(self.operation.condition).is_some();
        let document = Document {
            version,
            stamp: context.stamp,
            routing: routing::after(self.operation, self.live()).map(String::from),
            deletion: source
                .is_none()
                .then_some(Deletion { at_ms: context.retention_ms, external }),
            source,
        };
        Ok(Decision {
            outcome: self.written(effect, Some(&document)).into(),
            docs_delta: i32::from(document.source.is_some()) - i32::from(was_live),
            changes: replace_document(self.key.clone(), self.stored, Some(&document)),
            missing_fields: Vec::new(),
        })
    }

    fn check_mapping(
        &self,
        source: &[u8],
        context: &mut Context<'_>,
    ) -> Result<Vec<InferredField>, Reason> {
        let previous = self.live().and_then(|live| live.source.as_deref());
        let candidate = Candidate { doc_type: &self.operation.doc_type, source, previous };
        let checked = context.mapping.check(candidate);
        *context.steps += (source.len() / BYTES_PER_STEP) as u64;
        // Unless the document simply fits, the check may have copied the mapping.
        if !checked.as_ref().is_ok_and(Vec::is_empty) {
            *context.steps += STEPS_PER_FIELD * context.mapping.size() as u64;
        }
        checked.map_err(|it| Reason::Misfit(it.into()))
    }

    fn written(&self, effect: Effect, document: Option<&Document>) -> Kind {
        let wants_source = super::returns_written(self.operation);
        Kind::Written(Written {
            effect: effect.into(),
            version: document.map(|document| document.version),
            stamp: document.map(|document| document.stamp),
            source: document.filter(|_| wants_source).and_then(|document| document.source.clone()),
        })
    }
}

/// The changes that put a document or a tombstone in the place of another.
pub(super) fn replace_document(
    key: Bytes,
    old: Option<&Document>,
    new: Option<&Document>,
) -> Vec<Change> {
    let [old_due, new_due] = [old, new].map(|document| {
        let Deletion { at_ms, external } = document?.deletion?;
        let queue = if external { Queue::ExternalTombstones } else { Queue::Tombstones };
        Some(Due { queue, at_ms, row: key.clone() })
    });
    replace_row(key, new.map(|document| document.encode_to_vec().into()), old_due, new_due)
}

/// The changes that give a row a new value, and move it from its old place in the purge queues to
/// its new one.
pub(super) fn replace_row(
    key: Bytes,
    value: Option<Bytes>,
    old: Option<Due>,
    new: Option<Due>,
) -> Vec<Change> {
    let mut changes = vec![Change { key, value }];
    if old != new {
        changes.extend(old.map(|due| Change { key: due.key(), value: None }));
        changes.extend(new.map(|due| Change { key: due.key(), value: Some(Bytes::new()) }));
    }
    changes
}
