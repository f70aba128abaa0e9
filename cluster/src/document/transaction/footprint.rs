//! The rows that a transaction needs, which are known before it runs.

use bytes::Bytes;
use pawl_proto::operation::Action;
use pawl_proto::rejection::Reason;
use pawl_proto::{HeldRow, Idempotency, Transaction, TransactionItem};

use crate::document::{idempotency, is_read, too_long};
use crate::limits::{MAX_ID_BYTES, MAX_TRANSACTION_ITEMS};
use crate::storage::key;

/// Checks what the coordinating node should have checked. The other functions of this module rely
/// on it.
pub(crate) fn validate(transaction: &Transaction) -> Result<(), Reason> {
    let is_supported = |item: &TransactionItem| {
        let is_allowed = match item.operation.action {
            Some(Action::Check(_)) => true,
            Some(Action::Index(_) | Action::Update(_) | Action::Delete(_)) => {
                transaction.script.is_none()
            }
            _ => false,
        };
        is_allowed && item.partition.shard.is_some() && !item.partition.index.is_internal()
    };
    if !(1..=MAX_TRANSACTION_ITEMS).contains(&transaction.items.len())
        || !transaction.items.iter().all(is_supported)
    {
        return Err(Reason::Malformed("the items do not form a valid transaction".into()));
    }

    let has_short_keys = transaction.items.iter().all(|it| key::is_within_limits(&it.operation))
        && transaction.idempotency.as_ref().is_none_or(|it| it.key.len() <= MAX_ID_BYTES);
    has_short_keys.then_some(()).ok_or_else(too_long)
}

/// Whether an item may write its document, which then takes one stamp.
pub(crate) fn may_change_document(transaction: &Transaction, item: &TransactionItem) -> bool {
    match item.operation.action {
        Some(Action::Check(_)) => transaction.script.is_some() && !item.is_read_only,
        _ => true,
    }
}

/// If an item must not be executed, returns the idempotency key whose record has its result. That
/// is so for every item with a key, once the transaction's rows have proved too large.
pub(super) fn replayed_key<'a>(
    transaction: &'a Transaction,
    item: &'a TransactionItem,
) -> Option<&'a Idempotency> {
    let own = item.operation.idempotency.as_ref().filter(|_| !is_read(&item.operation));
    transaction.idempotency.as_ref().or(own).filter(|_| transaction.only_replays())
}

/// Returns every row that executing an item may read: its document first, and then any fence and
/// idempotency records. An item that only replays needs nothing but one record.
pub(crate) fn needed_rows(
    transaction: &Transaction,
    item: &TransactionItem,
) -> impl Iterator<Item = HeldRow> + use<> {
    let operation = &item.operation;
    let document = HeldRow {
        key: key::document(&operation.doc_type, &operation.id),
        is_exclusive: may_change_document(transaction, item),
    };
    let fence = operation.fence.map(|_| key::fence(&operation.doc_type, &operation.id));
    let record =
        |it: Option<&Idempotency>| it.map(|it| idempotency::record_key(operation, &it.key));
    let shared = |key: Option<Bytes>| key.map(|key| HeldRow { key, is_exclusive: false });
    let rows = match replayed_key(transaction, item) {
        Some(key) => [shared(record(Some(key))), None, None, None],
        None => [
            Some(document),
            shared(fence),
            shared(record(operation.idempotency.as_ref())),
            shared(record(transaction.idempotency.as_ref())),
        ],
    };
    rows.into_iter().flatten()
}

/// Returns the transaction's idempotency key, and the position of the item beside which its record
/// is stored. A transaction that cannot write needs no record.
pub(super) fn idempotency_home(transaction: &Transaction) -> Option<(&Idempotency, usize)> {
    let key = transaction.idempotency.as_ref()?;
    Some((key, transaction.items.iter().position(|it| may_change_document(transaction, it))?))
}
