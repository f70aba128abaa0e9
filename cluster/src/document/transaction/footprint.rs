//! The rows that a transaction needs, which are known before it runs.

use bytes::Bytes;
use pawl_proto::operation::Action;
use pawl_proto::rejection::Reason;
use pawl_proto::{HeldRow, Idempotency, Transaction, TransactionItem};

use crate::document::{idempotency, too_long};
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
        || (transaction.only_replays() && transaction.idempotency.is_none())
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

/// Returns every row that executing an item may read: its document first, and then any fence and
/// idempotency records. A transaction that only replays needs nothing but its own record.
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
    let [own_record, transaction_record] = [&operation.idempotency, &transaction.idempotency]
        .map(|it| it.as_ref().map(|it| idempotency::record_key(operation, &it.key)));
    let shared = |key: Option<Bytes>| key.map(|key| HeldRow { key, is_exclusive: false });
    let executes = !transaction.only_replays();
    let rows = [Some(document), shared(fence), shared(own_record)].into_iter();
    rows.filter(move |_| executes).chain([shared(transaction_record)]).flatten()
}

/// Returns the transaction's idempotency key, and the position of the item beside which its record
/// is stored. A transaction that cannot write needs no record.
pub(super) fn idempotency_home(transaction: &Transaction) -> Option<(&Idempotency, usize)> {
    let key = transaction.idempotency.as_ref()?;
    Some((key, transaction.items.iter().position(|it| may_change_document(transaction, it))?))
}
