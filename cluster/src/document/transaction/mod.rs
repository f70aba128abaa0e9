//! Transaction semantics: what a transaction returns, and which rows it changes.
//!
//! A transaction names all its documents in advance. So the rows that it needs can be listed
//! ([`needed_rows`]), copied into a [`Workspace`] for each shard, and changed there by [`execute`],
//! which reads nothing else. The same code therefore runs on a shard's primary, for a transaction
//! on that shard alone, and on the [sequencer](crate::sequencer), for any other.
//!
//! Each item is executed by the rules for a single document. Versions, fences, idempotency keys,
//! write blocks and mappings thus mean the same inside a transaction as outside it.
//!
//! 1. If the transaction's idempotency key has a record, the recorded result is returned.
//! 2. The items run in order, and each sees the changes of those before it.
//! 3. If there is a script, it runs on the documents that the items have read. Each document that
//!    it changes is then written by an index or delete operation.
//! 4. The result is stored under the idempotency key, beside the first document that the
//!    transaction may write. The `noop` of an item with a key of its own is stored too, so that a
//!    repeat cannot apply that item without the others.
//!
//! If any step is rejected, all changes are undone, with one exception. As for a single operation,
//! the items that were executed still raise their fences, because a rejection also tells a lock's
//! holder something about the documents.
//!
//! | file | contents |
//! | --- | --- |
//! | `footprint` | The rows and stamps that a transaction needs, and whether it is well formed. |
//! | `workspace` | A shard's rows in memory, and the changes that transactions have made to them. |
//! | `attempt` | Executes the items of one transaction, and can undo them. |
//! | `script` | Runs the script, and converts its actions to operations. |

mod attempt;
mod footprint;
mod script;
mod workspace;

use std::collections::BTreeMap;

use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use pawl_proto::written::Effect;
use pawl_proto::{
    Empty, Idempotency, IdempotencyRecord, Index, IndexId, InferredField, ItemRejection, Operation,
    Outcome, PartitionId, Rejection, Transaction, TransactionResult,
};
use pawl_search::Mapping;
use prost::Message;

pub(crate) use footprint::{may_change_document, needed_rows, validate};
pub(crate) use workspace::{Workspace, read_held_state};

use self::attempt::Attempt;
use super::{ScriptCache, ScriptInputs, idempotency};
use crate::counters::{Counter, Counters};
use crate::limits::{MAX_TRANSACTION_BYTES, MAX_TRANSACTION_RESULT_BYTES};
use crate::storage::StorageError;

/// Looks up an index and its mapping.
pub(crate) type IndexLookup<'a> = &'a dyn Fn(IndexId) -> Option<(&'a Index, &'a Mapping)>;

/// Everything that a transaction's execution depends on.
pub(crate) struct TransactionContext<'a> {
    pub max_source_bytes: usize,
    /// Must have every shard of the transaction.
    pub workspaces: &'a mut BTreeMap<PartitionId, Workspace>,
    /// Must know every index of the transaction.
    pub indices: IndexLookup<'a>,
    pub scripts: &'a mut ScriptCache,
    pub inputs: ScriptInputs,
    /// The Unix time from which a ttl counts.
    pub ttl_start_ms: u64,
    /// The work done so far in this turn, measured in script steps. Execution adds to it.
    pub steps: &'a mut u64,
    pub counters: &'a Counters,
}

/// The result of executing a transaction.
#[derive(Debug)]
pub(crate) enum Executed {
    Finished {
        outcome: Outcome,
        /// The size of the rows that the transaction changed. Zero if it changed none.
        changed_bytes: usize,
    },
    /// Nothing was changed. The transaction must be executed again once the mappings of these
    /// indices have these fields.
    NeedsFields(BTreeMap<IndexId, Vec<InferredField>>),
}

/// Why a transaction is rejected.
#[derive(Debug)]
struct Failure {
    /// The position of the item at fault, if it is one item.
    item: Option<usize>,
    reason: Reason,
}

impl Failure {
    fn of_item(item: usize, reason: Reason) -> Self {
        Self { item: Some(item), reason }
    }

    fn if_rejected(item: usize, outcome: Outcome) -> Result<Outcome, Self> {
        match outcome.kind {
            Some(Kind::Rejected(Rejection { reason: Some(reason) })) => {
                Err(Self::of_item(item, reason))
            }
            _ => Ok(outcome),
        }
    }
}

impl From<Reason> for Failure {
    fn from(reason: Reason) -> Self {
        Self { item: None, reason }
    }
}

/// A workspace is in memory, so its only possible fault is a row that does not decode.
impl From<StorageError> for Failure {
    fn from(error: StorageError) -> Self {
        Reason::Damaged(error.to_string()).into()
    }
}

impl From<Failure> for Outcome {
    fn from(Failure { item, reason }: Failure) -> Self {
        let Some(item) = item else { return reason.into() };
        let rejection = Rejection { reason: Some(reason) };
        Kind::ItemRejected(ItemRejection { item: item as u32, rejection }.into()).into()
    }
}

/// Whether a transaction leaves all its documents unchanged, and so can run any number of times.
pub(crate) fn is_read(transaction: &Transaction) -> bool {
    transaction.items.iter().all(|item| !may_change_document(transaction, item))
}

/// The rejection of a transaction whose documents exceed the limit on reading or writing.
pub(crate) fn too_large(verb: &str) -> Reason {
    Reason::Malformed(format!(
        "the transaction {verb} more than the limit of {MAX_TRANSACTION_BYTES} bytes of documents"
    ))
}

/// Executes a transaction that has passed [`validate`], and leaves its changes in the workspaces.
pub(crate) fn execute<'a>(
    transaction: &'a Transaction,
    context: TransactionContext<'a>,
) -> Executed {
    let counters = context.counters;
    let mut attempt = Attempt::new(transaction, context);
    let outcome = match run(transaction, &mut attempt) {
        Ok(_) if attempt.lacks_fields() => return Executed::NeedsFields(attempt.into_new_fields()),
        Ok(result) => {
            counters.increment(Counter::TransactionsSucceeded);
            Kind::TransactionResult(result.into()).into()
        }
        Err(failure) => {
            counters.increment(match failure.reason {
                Reason::ShardUnavailable(_) => Counter::TransactionsDeferred,
                _ => Counter::TransactionsRejected,
            });
            attempt.undo_all_but_fences();
            failure.into()
        }
    };
    Executed::Finished { outcome, changed_bytes: attempt.keep_changes() }
}

fn run(transaction: &Transaction, attempt: &mut Attempt<'_>) -> Result<TransactionResult, Failure> {
    attempt.check_no_row_is_damaged()?;

    // A repeat returns its original result even if its conditions no longer hold.
    if let Some((key, home)) = footprint::idempotency_home(transaction)
        && let Some(result) = recorded_result(transaction, key, home, attempt)?
    {
        attempt.context.counters.increment(Counter::IdempotencyKeysReplayed);
        return Ok(result);
    }
    if transaction.only_replays() && transaction.idempotency.is_some() {
        return Err(too_large("reads").into());
    }

    attempt.check_read_limit()?;
    let items = transaction.items.iter().enumerate();
    let outcomes = items.map(|(position, item)| match footprint::replayed_key(transaction, item) {
        Some(key) => recorded_outcome(position, &item.operation, key, attempt),
        None => attempt.execute(position, &item.operation),
    });
    let outcomes = outcomes.collect::<Result<_, _>>()?;
    let mut result = match &transaction.script {
        Some(script) => script::run(script, transaction, outcomes, attempt)?,
        None => TransactionResult { outcomes, ..TransactionResult::default() },
    };

    if !transaction.returns_sources {
        drop_sources(transaction, &mut result);
    }
    if result.encoded_len() > MAX_TRANSACTION_RESULT_BYTES {
        return Err(too_large("returns").into());
    }

    // Like a single `noop`, a transaction that changes nothing leaves no record.
    if result.outcomes.iter().any(is_write) {
        store_noops(transaction, &result, attempt)?;
        if let Some((key, home)) = footprint::idempotency_home(transaction) {
            store_result(transaction, key, home, &result, attempt)?;
        }
    }
    Ok(result)
}

fn is_write(outcome: &Outcome) -> bool {
    matches!(&outcome.kind, Some(Kind::Written(written)) if written.effect() != Effect::Noop)
}

/// Empties the sources in the outcomes of the checks. An update decides for itself.
fn drop_sources(transaction: &Transaction, result: &mut TransactionResult) {
    for outcome in &mut result.outcomes {
        match &mut outcome.kind {
            Some(Kind::Found(found)) => found.document.source = Some(Default::default()),
            Some(Kind::Written(written)) if transaction.script.is_some() => written.source = None,
            _ => {}
        }
    }
}

/// Returns the result of an earlier transaction with the same idempotency key.
///
/// The record is stored beside the item at `home`. That item depends on the caller's privileges,
/// which may have changed since, so the record is looked for beside every item.
fn recorded_result(
    transaction: &Transaction,
    Idempotency { key, fingerprint, .. }: &Idempotency,
    home: usize,
    attempt: &Attempt<'_>,
) -> Result<Option<TransactionResult>, Failure> {
    let mut is_reused = false;
    for (position, item) in transaction.items.iter().enumerate() {
        let row = idempotency::record_key(&item.operation, key);
        match attempt.workspace(position).get_decoded::<IdempotencyRecord>(&row)? {
            Some(record) if record.fingerprint == fingerprint => return Ok(record.transaction),
            Some(record) if record.transaction.is_some() => is_reused = true,
            Some(record) => is_reused |= position == home && record.provisional.is_none(),
            None => {}
        }
    }
    if is_reused { Err(Reason::IdempotencyKeyReused(Empty {}).into()) } else { Ok(None) }
}

/// Returns the outcome of an earlier write with an item's own idempotency key. Without one, the
/// item would need its document, for which the transaction has no room.
fn recorded_outcome(
    position: usize,
    operation: &Operation,
    key: &Idempotency,
    attempt: &Attempt<'_>,
) -> Result<Outcome, Failure> {
    let row = idempotency::record_key(operation, &key.key);
    let record = attempt.workspace(position).get_decoded::<IdempotencyRecord>(&row)?;
    let record = record.filter(|it| it.provisional.is_none()).ok_or_else(|| too_large("reads"))?;
    Failure::if_rejected(position, idempotency::replay(record, key, attempt.context.counters))
}

/// Stores a record for each item that has an idempotency key and left none.
fn store_noops(
    transaction: &Transaction,
    result: &TransactionResult,
    attempt: &mut Attempt<'_>,
) -> Result<(), Failure> {
    for (position, (item, outcome)) in transaction.items.iter().zip(&result.outcomes).enumerate() {
        let (Some(key), Some(Kind::Written(_))) = (&item.operation.idempotency, &outcome.kind)
        else {
            continue;
        };
        let row = idempotency::record_key(&item.operation, &key.key);
        let workspace = attempt.workspace(position);
        let old = workspace.get_decoded::<IdempotencyRecord>(&row)?;
        if old.as_ref().is_none_or(|it| it.provisional.is_some()) {
            let at_ms = workspace.retention_ms;
            let record = IdempotencyRecord { at_ms, ..idempotency::new_record(key, outcome) };
            attempt.change_rows(position, idempotency::replace(row, old.as_ref(), Some(&record)));
        }
    }
    Ok(())
}

fn store_result(
    transaction: &Transaction,
    Idempotency { key, fingerprint, .. }: &Idempotency,
    home: usize,
    result: &TransactionResult,
    attempt: &mut Attempt<'_>,
) -> Result<(), Failure> {
    let row = idempotency::record_key(&transaction.items[home].operation, key);
    let workspace = attempt.workspace(home);
    let old = workspace.get_decoded::<IdempotencyRecord>(&row)?;
    let record = IdempotencyRecord {
        fingerprint: fingerprint.clone(),
        at_ms: workspace.retention_ms,
        transaction: Some(result.clone()),
        ..IdempotencyRecord::default()
    };
    attempt.change_rows(home, idempotency::replace(row, old.as_ref(), Some(&record)));
    Ok(())
}
