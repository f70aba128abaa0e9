//! Executes an index, update or delete, and computes the rows that it changes.
//!
//! A write has two stages. The first checks the condition and runs any update, which yields a
//! [`WriteIntent`]. The second validates that intent, and builds the new document or tombstone.

use bytes::Bytes;
use pawl_proto::operation::Action;
use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use pawl_proto::update::Change;
use pawl_proto::written::Effect;
use pawl_proto::{Deletion, Document, Empty, IndexId, InferredField, Operation, TooLarge, Written};
use pawl_script::limits::BYTES_PER_STEP;
use pawl_search::CandidateDocument;

use super::{
    ExecResult, Initiator, OperationContext, PartitionKind, blocks, damage, expiry, fence, routing,
    rows, update, version,
};
use crate::counters::Counter;
use crate::log::Overlay;
use crate::storage::{self, StorageError, key};

/// The cost of copying one field of a mapping, in script steps.
pub(super) const STEPS_PER_FIELD: u64 = 5;

/// What a write will do to its document, if the remaining checks pass.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum WriteIntent {
    Store(Bytes),
    Delete,
    Noop,
}

pub(super) fn execute(
    operation: &Operation,
    overlay: &mut Overlay<'_>,
    context: &mut OperationContext<'_>,
) -> storage::Result<ExecResult> {
    let lock_timer_ms = match context.kind {
        PartitionKind::Shard => None,
        PartitionKind::LockDocuments => match expiry::lock_timer_ms(operation, context.now_ms) {
            Ok(timer_ms) => timer_ms,
            Err(reason) => return Ok(ExecResult::from_outcome(reason)),
        },
    };

    // A write block applies only to clients, so lock documents still expire.
    if context.initiator == Initiator::Client
        && let Err(blocked) = blocks::check_write(context.index)
    {
        return Ok(ExecResult::from_outcome(blocked));
    }
    if let Some(stale) = fence::reject_if_stale(operation, overlay)? {
        context.counters.increment(Counter::StaleFences);
        return Ok(ExecResult::from_outcome(stale));
    }

    let key = key::document(&operation.doc_type, &operation.id);
    let stored: Option<Document> = match overlay.get_decoded(&key) {
        Err(StorageError::Damaged(damage)) if damage::can_replace(operation, &damage) => {
            Some(damage::placeholder_document(&key, context.stamp, context.now_ms, overlay)?)
        }
        stored => stored?,
    };

    let write = Write { operation, key, stored: stored.as_ref() };
    let executed = write.intent(context).and_then(|intent| write.execute_intent(intent, context));
    let mut result = executed.unwrap_or_else(|reason| {
        if matches!(reason, Reason::Conflict(_)) && context.index.id != IndexId::INTERNAL {
            context.counters.increment(Counter::Conflicts);
            context.counters.contention.record_conflict(
                context.index.id,
                &operation.doc_type,
                &operation.id,
            );
        }
        ExecResult::from_outcome(reason)
    });

    if context.kind == PartitionKind::LockDocuments {
        result.changes.extend(expiry::lock_row_change(
            operation,
            lock_timer_ms,
            &result.outcome,
            overlay,
        )?);
    }
    Ok(result)
}

/// A write, with the document or tombstone that is stored under its key.
struct Write<'a> {
    operation: &'a Operation,
    key: Bytes,
    stored: Option<&'a Document>,
}

impl Write<'_> {
    /// The stored document, unless it is missing or a tombstone.
    fn live(&self) -> Option<&Document> {
        self.stored.filter(|document| document.source.is_some())
    }

    /// Checks the write's condition, and determines what it does to the document.
    fn intent(&self, context: &mut OperationContext<'_>) -> Result<WriteIntent, Reason> {
        let check = || version::check(self.operation.condition, self.stored);
        let external = version::external(self.operation.condition).is_some();
        match &self.operation.action {
            Some(Action::Index(source)) => check().map(|()| WriteIntent::Store(source.clone())),
            Some(Action::Delete(_)) => check().map(|()| WriteIntent::Delete),
            Some(Action::Update(update)) => {
                // With an external version, check the version first. A late update of a deleted
                // document is then reported as a conflict, rather than as a missing document.
                if self.live().is_none() && update.upsert.is_none() && !external {
                    return Err(Reason::DocumentMissing(Empty {}));
                }
                check()?;
                let intent = update::intent(self.operation, update, self.live(), context)?;
                // Store an external version even if no field changes. Otherwise an older update
                // could still be accepted afterwards. Store a new expiry too, unless it is a script
                // that has decided against the write.
                let changes_expiry = context.kind == PartitionKind::Shard
                    && matches!(update.change, Some(Change::Doc(_)))
                    && self.live().and_then(|live| live.expires_at_ms)
                        != expiry::after_write(self.operation, self.live(), context);
                Ok(match (intent, self.live().and_then(|live| live.source.clone())) {
                    (WriteIntent::Noop, Some(source)) if external || changes_expiry => {
                        WriteIntent::Store(source)
                    }
                    (intent, _) => intent,
                })
            }
            _ => Err(Reason::Malformed("the operation is not an index, update or delete".into())),
        }
    }

    /// Validates the intent, and builds the outcome and the row changes.
    fn execute_intent(
        &self,
        intent: WriteIntent,
        context: &mut OperationContext<'_>,
    ) -> Result<ExecResult, Reason> {
        let was_live = self.live().is_some();
        let max_bytes = context.kind.max_source_bytes().min(context.max_source_bytes);
        let (effect, source) = match intent {
            WriteIntent::Noop => {
                return Ok(ExecResult::from_outcome(self.written(Effect::Noop, self.live())));
            }
            WriteIntent::Store(source) if source.len() > max_bytes => {
                let (bytes, limit_bytes) = (source.len() as u64, max_bytes as u64);
                return Err(Reason::TooLarge(TooLarge { bytes, limit_bytes }));
            }
            WriteIntent::Store(source) if was_live => (Effect::Updated, Some(source)),
            WriteIntent::Store(source) => (Effect::Created, Some(source)),
            WriteIntent::Delete if was_live => (Effect::Deleted, None),
            WriteIntent::Delete => (Effect::NotFound, None),
        };
        let version = version::next(self.operation.condition, self.stored)?;

        // The mapping is checked last, so that a write which is rejected for another reason never
        // determines the type of a new field.
        if let Some(source) = source.as_ref().filter(|_| context.mapping.is_enforced()) {
            let missing_fields = self.check_mapping(source, context)?;
            if !missing_fields.is_empty() {
                return Ok(ExecResult { missing_fields, ..ExecResult::default() });
            }
        }

        let external = version::external(self.operation.condition).is_some();
        let expires_at_ms = expiry::after_write(self.operation, self.live(), context)
            .filter(|_| source.is_some() && context.kind == PartitionKind::Shard);
        let document = Document {
            version,
            stamp: context.stamp,
            routing: routing::after_write(self.operation, self.stored).map(String::from),
            deletion: source.is_none().then_some(Deletion {
                at_ms: context.retention_ms,
                external,
                is_expiry: None,
            }),
            expires_at_ms,
            has_external_version: (external && expires_at_ms.is_some()).then_some(true),
            source,
        };
        Ok(ExecResult {
            outcome: self.written(effect, Some(&document)).into(),
            docs_delta: i32::from(document.source.is_some()) - i32::from(was_live),
            changes: rows::replace_document(self.key.clone(), self.stored, Some(&document)),
            ..ExecResult::default()
        })
    }

    /// Checks a source against the mapping, and returns the fields that must be added to it.
    fn check_mapping(
        &self,
        source: &[u8],
        context: &mut OperationContext<'_>,
    ) -> Result<Vec<InferredField>, Reason> {
        let previous = self.live().and_then(|live| live.source.as_deref());
        let candidate = CandidateDocument { doc_type: &self.operation.doc_type, source, previous };
        let checked = context.mapping.check(candidate);
        *context.steps += (source.len() / BYTES_PER_STEP) as u64;
        // The check may have copied the mapping, unless the document matched it with no new fields.
        if !checked.as_ref().is_ok_and(Vec::is_empty) {
            *context.steps += STEPS_PER_FIELD * context.mapping.field_count() as u64;
        }
        checked.map_err(|it| Reason::Incompatible(it.into()))
    }

    fn written(&self, effect: Effect, document: Option<&Document>) -> Kind {
        let wants_source = super::returns_source(self.operation);
        Kind::Written(Written {
            effect: effect.into(),
            version: document.map(|document| document.version),
            stamp: document.map(|document| document.stamp),
            source: document.filter(|_| wants_source).and_then(|document| document.source.clone()),
        })
    }
}
