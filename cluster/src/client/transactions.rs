//! Executes a transaction: resolves its documents, and sends it to their shard or to the sequencer.
//!
//! The path is chosen once for each attempt, and the coordinator's retries keep to it. A new
//! attempt is made only after a definite rejection, when a shard is unavailable or has been
//! split or an index has been deleted, and resolves every name again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::join_all;
use pawl_proto::operation::Action;
use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use pawl_proto::written::Effect;
use pawl_proto::{
    Check, Idempotency, IndexId, ItemRejection, Level, Operation, Outcome, PartitionId, Rejection,
    Script, Transaction, TransactionItem, TransactionResult,
};

use super::documents::{OperationResult, check_operation, creates_index, resolve_index};
use super::{
    ActiveCopies, Client, Deadline, DocumentOptions, DocumentRequest, DocumentResponse, IndexTarget,
};
use crate::document::{self, transaction};
use crate::env::{CopyCounts, MemoryReservation, RequestFailure};
use crate::metadata::{Catalog, sequencer_index};
use crate::timing::{MAX_TRANSACTION_RETRY_PAUSE, TICK};

/// Operations on documents of named indices, which take effect together or not at all.
#[derive(Clone, Debug, Default)]
pub struct TransactionRequest {
    /// The operations in order: indexes, updates, deletes and checks.
    pub items: Vec<DocumentRequest>,
    /// Either empty, or a name for each item. Named items must be checks of different documents.
    pub names: Vec<String>,
    /// A script that may change the named documents.
    pub script: Option<Script>,
    /// The idempotency key of the whole transaction.
    pub idempotency: Option<Idempotency>,
    /// Whether the outcomes of the checks include their documents.
    pub returns_sources: bool,
    /// Whether every later search must see the writes, whatever the `refresh_interval`.
    pub refresh: bool,
}

impl TransactionRequest {
    fn has_idempotency_key(&self) -> bool {
        self.idempotency.is_some() || self.items.iter().any(|it| it.operation.idempotency.is_some())
    }
}

/// The result of a transaction that succeeded.
#[derive(Clone, Debug)]
pub struct TransactionResponse {
    /// One for each item.
    pub items: Vec<DocumentResponse>,
    /// What the script returned, as JSON.
    pub script_result: Option<Bytes>,
}

/// Why a transaction did not succeed. It changed no document, unless its outcome is unknown.
#[derive(Clone, Debug)]
pub struct TransactionError {
    /// The position of the item at fault, if it is one item.
    pub item: Option<usize>,
    /// The rejection or the failure.
    pub response: Box<DocumentResponse>,
}

impl TransactionError {
    fn new(item: Option<usize>, result: OperationResult) -> Self {
        let response = DocumentResponse { concrete_index: None, partition: None, result };
        Self { item, response: response.into() }
    }

    fn malformed(item: usize, reason: String) -> Self {
        Self::new(Some(item), Ok((Reason::Malformed(reason).into(), CopyCounts::default())))
    }
}

impl From<RequestFailure> for TransactionError {
    fn from(failure: RequestFailure) -> Self {
        Self::new(None, Err(failure))
    }
}

type Result<T> = std::result::Result<T, TransactionError>;

impl Client {
    /// Executes a transaction. An item that may store a document creates its index if necessary.
    pub async fn transact(
        &self,
        request: &TransactionRequest,
        options: DocumentOptions,
        reservation: &Arc<MemoryReservation>,
    ) -> Result<TransactionResponse> {
        let deadline = Deadline::after(options.timeout);
        let mut pause = TICK;
        let mut only_replays = false;
        loop {
            let catalog = self.catalog();
            let Some(items) = self.resolve_items(request, &catalog)? else {
                Box::pin(self.create_missing_indices(request, deadline)).await?;
                continue;
            };
            let partitions: Vec<PartitionId> = items.iter().map(|item| item.partition).collect();

            let transaction = Transaction {
                items,
                script: request.script.clone(),
                idempotency: request.idempotency.clone(),
                returns_sources: request.returns_sources,
                only_replays: only_replays.then_some(true),
            };
            let attempt =
                self.attempt(request, transaction, &catalog, options, deadline, reservation);
            let failure = match attempt.await? {
                // This may be a repeat, whose rows can be larger than they were the first time.
                Ok(outcome)
                    if request.has_idempotency_key()
                        && !only_replays
                        && outcome == Outcome::from(transaction::too_large("reads")) =>
                {
                    only_replays = true;
                    continue;
                }
                Ok(outcome) => return respond(request, &partitions, outcome, &catalog),
                Err(failure) => failure,
            };
            if deadline.remaining().is_zero() {
                return Err(failure.into());
            }
            tokio::time::sleep(pause.min(deadline.remaining())).await;
            pause = MAX_TRANSACTION_RETRY_PAUSE.min(2 * pause);
        }
    }

    /// Checks the items, and assigns each to a shard. Returns `None` if an index is missing from
    /// `catalog`, but only if no item is invalid, so that bad input creates no index.
    fn resolve_items(
        &self,
        request: &TransactionRequest,
        catalog: &Catalog,
    ) -> Result<Option<Vec<TransactionItem>>> {
        let mut items = Vec::with_capacity(request.items.len());
        let mut named = BTreeMap::new();
        for (position, original) in request.items.iter().enumerate() {
            let fail =
                |result: Box<OperationResult>| TransactionError::new(Some(position), *result);
            self.check_request(catalog, original).map_err(|it| fail(Err(it).into()))?;

            let is_read_only = request.script.is_some()
                && !self.allows_index_or_alias(catalog, &original.index, Level::Write);
            let is_write = !document::is_read(&original.operation)
                || (request.script.is_some() && !is_read_only);
            let mut item = original.clone();
            let is_missing_alias =
                item.target == IndexTarget::Alias && !catalog.is_alias(&item.index);
            let index = if is_missing_alias {
                None
            } else {
                resolve_index(catalog, &mut item, is_write).map_err(fail)?
            };
            let mut operation = item.operation;
            operation.refresh = request.refresh.then_some(true);

            let routing = operation.routing.as_ref().unwrap_or(&operation.id);
            let partition =
                index.map(|index| catalog.partition_for(index, &operation.doc_type, routing));
            if partition.is_some_and(|it| it.shard.is_none()) {
                let reason = "a lock document cannot be part of a transaction".into();
                return Err(TransactionError::malformed(position, reason));
            }
            index
                .map_or(Ok(()), |index| check_operation(catalog, index, &operation))
                .map_err(fail)?;

            let name = request.names.get(position);
            let index_name = index.map_or(&*original.index, |index| &index.name);
            let document =
                (index_name, partition, &original.operation.doc_type, &original.operation.id);
            if let Some(name) = name
                && let Some(other) = named.insert(document, name)
            {
                let reason = format!("[{other}] and [{name}] are names for the same document");
                return Err(TransactionError::malformed(position, reason));
            }
            let name = name.cloned().unwrap_or_default();
            items.extend(partition.map(|partition| TransactionItem {
                partition,
                operation,
                name,
                is_read_only,
            }));
        }
        Ok((items.len() == request.items.len()).then_some(items))
    }

    async fn create_missing_indices(
        &self,
        request: &TransactionRequest,
        deadline: Deadline,
    ) -> Result<()> {
        let catalog = self.catalog();
        let may_create = |item: &DocumentRequest| {
            let script_may_write = request.script.is_some()
                && !requires_document(&item.operation)
                && self.allows_index_or_alias(&catalog, &item.index, Level::Write);
            item.target == IndexTarget::Any && (creates_index(&item.operation) || script_may_write)
        };
        let creatable: BTreeSet<&str> =
            request.items.iter().filter(|it| may_create(it)).map(|it| &*it.index).collect();

        // Look for all the other indices first, because a missing one fails the transaction.
        let names: Vec<&str> = request.items.iter().map(|item| &*item.index).collect();
        let catalog = self.fresh_catalog_for(&names, deadline.remaining()).await?;
        let exists = |name: &str| catalog.is_alias(name) || catalog.index_named(name).is_some();
        for (position, DocumentRequest { index, target, .. }) in request.items.iter().enumerate() {
            if *target == IndexTarget::Alias && !catalog.is_alias(index) {
                return Err(TransactionError::new(Some(position), Err(RequestFailure::NotAnAlias)));
            }
            if !exists(index) && !creatable.contains(&**index) {
                return Err(TransactionError::new(Some(position), Err(RequestFailure::NoIndex)));
            }
        }
        let missing = || creatable.iter().filter(|name| !exists(name));
        if let Err(reason) = missing().try_for_each(|it| catalog.check_automatic_creation(it)) {
            return Err(TransactionError::new(None, Ok((reason.into(), CopyCounts::default()))));
        }
        for name in missing() {
            let created = self.find_or_create_index(name, true, deadline).await;
            created.map_err(|result| TransactionError::new(None, result))?;
        }
        Ok(())
    }

    /// Sends the transaction once. The inner error means that nothing was changed, and that another
    /// attempt may succeed.
    async fn attempt(
        &self,
        request: &TransactionRequest,
        transaction: Transaction,
        catalog: &Catalog,
        options: DocumentOptions,
        deadline: Deadline,
        reservation: &Arc<MemoryReservation>,
    ) -> Result<std::result::Result<Outcome, RequestFailure>> {
        let partitions: Vec<_> = transaction.items.iter().map(|item| item.partition).collect();
        let shards = BTreeSet::from_iter(partitions.iter().copied());
        if options.active_copies != ActiveCopies::Count(1)
            && let Err(failure) = Box::pin(self.check_active_copies(&shards, options)).await
        {
            return Ok(Err(failure));
        }
        let partition = match shards.first() {
            Some(only) if shards.len() == 1 => *only,
            _ => PartitionId::SEQUENCER,
        };
        if partition == PartitionId::SEQUENCER && catalog.index(IndexId::SEQUENCER).is_none() {
            let created = self.create_internal_index(sequencer_index(), deadline.remaining());
            if let Some(rejection) = Box::pin(created).await? {
                return Ok(Ok(Kind::Rejected(rejection).into()));
            }
        }

        let sent =
            self.send_transaction(partition, transaction, request.refresh, deadline, reservation);
        let outcome = match sent.await {
            Err(RequestFailure::NoIndex) => return Ok(Err(RequestFailure::NoPrimary)),
            result => result?,
        };
        match &outcome.kind {
            Some(Kind::Rejected(Rejection { reason: Some(Reason::ShardUnavailable(_)) })) => {
                return Ok(Err(RequestFailure::NoPrimary));
            }
            Some(Kind::TransactionResult(result)) if result.may_be_unapplied() => {
                Box::pin(self.wait_until_applied(
                    request,
                    &partitions,
                    result,
                    deadline,
                    reservation,
                ))
                .await?;
            }
            _ => {}
        }
        Ok(Ok(outcome))
    }

    async fn check_active_copies(
        &self,
        shards: &BTreeSet<PartitionId>,
        options: DocumentOptions,
    ) -> std::result::Result<(), RequestFailure> {
        let status = self.local_status().await?;
        for shard in shards {
            let catalog = &status.catalog;
            let (index, config) = catalog
                .index(shard.index)
                .zip(catalog.shard(*shard))
                .ok_or(RequestFailure::NoPrimary)?;
            let active = status.started_copies(config);
            let needed = options.active_copies.count(catalog.configured_copies(index));
            if active < needed {
                return Err(RequestFailure::TooFewCopies { active, needed });
            }
        }
        Ok(())
    }

    /// Waits until every shard that a committed transaction wrote to has applied it. A read of one
    /// written document does that, because it waits for the shard's hold and then for the commit.
    async fn wait_until_applied(
        &self,
        request: &TransactionRequest,
        partitions: &[PartitionId],
        result: &TransactionResult,
        deadline: Deadline,
        reservation: &Arc<MemoryReservation>,
    ) -> Result<()> {
        let mut written = BTreeMap::new();
        for ((item, partition), outcome) in
            request.items.iter().zip(partitions).zip(&result.outcomes)
        {
            if matches!(&outcome.kind, Some(Kind::Written(it)) if it.effect() != Effect::Noop) {
                written.insert(*partition, &item.operation);
            }
        }

        let reads = written.into_iter().map(|(partition, Operation { doc_type, id, .. })| {
            let operation = Operation {
                doc_type: doc_type.clone(),
                id: id.clone(),
                action: Some(Action::Check(Check::default())),
                ..Operation::default()
            };
            let items =
                vec![TransactionItem { partition, operation, ..TransactionItem::default() }];
            let read = Transaction { items, ..Transaction::default() };

            // A shard is split only while it has no hold.
            let sent = self.send_transaction(partition, read, false, deadline, reservation);
            sent.map(move |result| match result {
                _ if self.catalog().is_split(partition) => true,
                Ok(outcome) => matches!(outcome.kind, Some(Kind::TransactionResult(_))),
                Err(failure) => failure == RequestFailure::NoIndex,
            })
        });
        let all_applied = join_all(reads).await.into_iter().all(|is_applied| is_applied);
        all_applied.then_some(()).ok_or(RequestFailure::OutcomeUnknown.into())
    }

    async fn send_transaction(
        &self,
        partition: PartitionId,
        transaction: Transaction,
        refresh: bool,
        deadline: Deadline,
        reservation: &Arc<MemoryReservation>,
    ) -> std::result::Result<Outcome, RequestFailure> {
        let operation = Operation {
            action: Some(Action::Transaction(transaction.into())),
            refresh: refresh.then_some(true),
            ..Operation::default()
        };
        let mut outcomes = self
            .execute_on_primary(partition, vec![operation], deadline.remaining(), reservation)
            .await?;
        Ok(outcomes.pop().expect("each operation has an outcome"))
    }
}

/// Whether a check fails if its document is missing.
fn requires_document(operation: &Operation) -> bool {
    operation.condition.is_some()
        || matches!(operation.action, Some(Action::Check(Check { exists: Some(true) })))
}

/// Converts the outcome of a transaction whose items went to `partitions`.
fn respond(
    request: &TransactionRequest,
    partitions: &[PartitionId],
    outcome: Outcome,
    catalog: &Catalog,
) -> Result<TransactionResponse> {
    let response = |position: usize, outcome: Outcome| {
        let partition = partitions[position];
        let (index, shard) = catalog
            .index(partition.index)
            .zip(catalog.shard(partition))
            .expect("the items were resolved with this catalog");
        let copies =
            CopyCounts { total: catalog.configured_copies(index), successful: shard.in_sync.len() };
        DocumentResponse {
            concrete_index: (*request.items[position].index != index.name)
                .then(|| index.name.as_str().into()),
            partition: Some(partition),
            result: Ok((outcome, copies)),
        }
    };
    match outcome.kind {
        Some(Kind::TransactionResult(result)) if result.outcomes.len() == partitions.len() => {
            let TransactionResult { outcomes, script_result, .. } = *result;
            let items = outcomes.into_iter().enumerate().map(|(at, it)| response(at, it)).collect();
            Ok(TransactionResponse { items, script_result })
        }
        Some(Kind::ItemRejected(rejected)) if (rejected.item as usize) < partitions.len() => {
            let ItemRejection { item, rejection } = *rejected;
            let response = response(item as usize, Kind::Rejected(rejection).into()).into();
            Err(TransactionError { item: Some(item as usize), response })
        }
        Some(Kind::Rejected(_)) => {
            Err(TransactionError::new(None, Ok((outcome, CopyCounts::default()))))
        }
        _ => Err(RequestFailure::OutcomeUnknown.into()),
    }
}
