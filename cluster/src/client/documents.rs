//! Executes document operations: resolves or creates their indices, and splits them by partition.
//!
//! Partitions run concurrently. Within a partition, the operations are sent one batch at a time, so
//! operations on the same document take effect in request order.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use pawl_proto::operation::{Action, Condition};
use pawl_proto::rejection::Reason;
use pawl_proto::{Idempotency, Index, IndexId, Operation, Outcome, PartitionId};
use prost::Message;

use super::{Client, Deadline};
use crate::document::blocks;
use crate::env::{Batch, Call, CopyCounts, MemoryReservation, Reply, RequestFailure, ServedBy};
use crate::limits::{MAX_BATCH_BYTES, MAX_BATCH_OPERATIONS};
use crate::metadata::Catalog;
use crate::timing::Ticks;

/// An operation on a document of a named index.
#[derive(Clone, Debug)]
pub struct DocumentRequest {
    /// A valid name of an index or an alias.
    pub index: Arc<str>,
    /// What the name must refer to.
    pub target: IndexTarget,
    /// The operation to execute.
    pub operation: Operation,
}

/// What the name in a [`DocumentRequest`] must refer to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IndexTarget {
    /// An index or an alias. If neither exists, a write creates the index.
    Any,
    /// An alias.
    Alias,
    /// This particular index, and not a later index with the same name.
    Index(IndexId),
}

/// Options for executing document operations.
#[derive(Clone, Copy, Debug)]
pub struct DocumentOptions {
    /// How long each step may wait for a leader, a primary or a reply.
    pub timeout: Duration,
    /// Which copy serves the operations, and when it replies.
    pub served_by: ServedBy,
    /// How many copies must be in sync and up before a write starts.
    pub active_copies: ActiveCopies,
}

/// The number of copies that must be active.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ActiveCopies {
    /// This many.
    Count(usize),
    /// More than half of the index's configured copies.
    Quorum,
    /// All of the index's configured copies.
    All,
}

impl ActiveCopies {
    /// The required number, for an index with `configured` copies.
    pub fn count(self, configured: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Quorum => configured / 2 + 1,
            Self::All => configured,
        }
    }
}

/// The result of a [`DocumentRequest`].
#[derive(Clone, Debug)]
pub struct DocumentResponse {
    /// The index that the alias resolved to, if the request named an alias.
    pub concrete_index: Option<Arc<str>>,
    /// The document's partition, if its index exists.
    pub partition: Option<PartitionId>,
    /// The outcome, or why there is none.
    pub result: Result<(Outcome, CopyCounts), RequestFailure>,
}

/// A request or result, with its position in the caller's list.
type Positioned<T> = (usize, T);
pub(super) type OperationResult = Result<(Outcome, CopyCounts), RequestFailure>;

/// The results of the operations on one partition.
#[derive(Default)]
pub(super) struct PartitionResults {
    pub results: Vec<Positioned<OperationResult>>,
    /// The operations that were not executed because their index had been deleted.
    pub index_deleted: Vec<Positioned<Operation>>,
}

impl Client {
    /// Executes requests that are all reads or all writes, and returns their responses in the same
    /// order.
    ///
    /// Requests for the same document are executed in order. A write creates its index if
    /// necessary. The outcomes are charged to `reservation`.
    pub async fn execute(
        &self,
        requests: Vec<DocumentRequest>,
        options: DocumentOptions,
        reservation: &Arc<MemoryReservation>,
    ) -> Vec<DocumentResponse> {
        let missing = DocumentResponse {
            concrete_index: None,
            partition: None,
            result: Err(RequestFailure::NoIndex),
        };
        let mut responses = vec![missing; requests.len()];
        let mut remaining: Vec<Positioned<DocumentRequest>> =
            requests.into_iter().enumerate().collect();

        // The local catalog may have resolved a name to an index that has since been deleted, and
        // perhaps created again. Such requests are resolved anew.
        while !remaining.is_empty() {
            remaining = self.execute_once(remaining, options, reservation, &mut responses).await;
        }
        responses
    }

    /// Resolves and executes the requests, and fills in their `responses`. Returns the requests
    /// whose index turned out to be deleted.
    async fn execute_once(
        &self,
        requests: Vec<Positioned<DocumentRequest>>,
        options: DocumentOptions,
        reservation: &Arc<MemoryReservation>,
        responses: &mut [DocumentResponse],
    ) -> Vec<Positioned<DocumentRequest>> {
        let (catalog, unresolved) = self.find_or_create_indices(&requests, options.timeout).await;

        // Check and resolve each request, and group the operations by partition.
        let mut remaining = Vec::new();
        let mut by_partition: BTreeMap<PartitionId, (&Index, Vec<Positioned<Operation>>)> =
            BTreeMap::new();
        // The name and target of each request that used an alias or an explicit target. A retry
        // must resolve what the client sent, and not the index that it led to this time.
        let mut original_targets: BTreeMap<usize, (Arc<str>, IndexTarget)> = BTreeMap::new();
        for (position, mut request) in requests {
            let allowed = self.check_request(&catalog, &request).map_err(|it| Box::new(Err(it)));
            let is_write = !crate::document::is_read(&request.operation);
            let resolved = allowed
                .and_then(|()| resolve_index(&catalog, &mut request, is_write))
                .and_then(|index| {
                    index.map_or(Ok(()), |index| {
                        check_operation(&catalog, index, &request.operation)
                    })?;
                    Ok(index)
                });
            let index = match (resolved, unresolved.get(&request.index)) {
                (Ok(Some(index)), _) => index,
                // The index was found or created above, and has been deleted again since.
                (Ok(None), None) => {
                    remaining.push((position, request));
                    continue;
                }
                (Err(result), _) => {
                    responses[position] =
                        DocumentResponse { concrete_index: None, partition: None, result: *result };
                    continue;
                }
                (Ok(None), Some(result)) => {
                    responses[position] = DocumentResponse {
                        concrete_index: None,
                        partition: None,
                        result: result.clone(),
                    };
                    continue;
                }
            };

            let DocumentRequest { index: name, target, operation } = request;
            responses[position].concrete_index =
                (*name != index.name).then(|| index.name.as_str().into());
            if responses[position].concrete_index.is_some() || target != IndexTarget::Any {
                original_targets.insert(position, (name, target));
            }
            let routing = operation.routing.as_ref().unwrap_or(&operation.id);
            let partition = catalog.partition_for(index, &operation.doc_type, routing);
            responses[position].partition = Some(partition);
            by_partition
                .entry(partition)
                .or_insert((index, Vec::new()))
                .1
                .push((position, operation));
        }

        // Execute all partitions concurrently.
        let executions = by_partition.into_iter().map(|(partition, (index, operations))| {
            let active_copies = options.active_copies.count(catalog.configured_copies(index));
            self.execute_on_partition(partition, operations, active_copies, reservation, options)
                .map(move |executed| (index, executed))
        });
        for (index, PartitionResults { results, index_deleted }) in join_all(executions).await {
            results.into_iter().for_each(|(position, result)| responses[position].result = result);
            for (position, operation) in index_deleted {
                let by_index_name = || (index.name.as_str().into(), IndexTarget::Any);
                let (index, target) =
                    original_targets.remove(&position).unwrap_or_else(by_index_name);
                remaining.push((position, DocumentRequest { index, target, operation }));
            }
        }
        remaining
    }

    /// Executes one partition's operations, one batch at a time so that they keep their order.
    pub(super) async fn execute_on_partition(
        &self,
        partition: PartitionId,
        mut operations: Vec<Positioned<Operation>>,
        active_copies: usize,
        reservation: &Arc<MemoryReservation>,
        DocumentOptions { timeout, served_by, .. }: DocumentOptions,
    ) -> PartitionResults {
        link_idempotency_keys(&mut operations);
        let mut executed = PartitionResults::default();
        let mut rest = operations.into_iter();
        while rest.len() > 0 {
            let (positions, operations): (Vec<usize>, Vec<Operation>) =
                next_batch(&mut rest).unzip();
            let reservation = reservation.clone();
            let opaque_id = self.opaque_id();
            let batch =
                Batch { partition, operations, served_by, active_copies, reservation, opaque_id };
            let call = Call::Execute(batch, Ticks::at_least(timeout));
            let (outcomes, copies, unfinished) = match self.0.inbox.call(call).await {
                Some(Reply::Executed { outcomes, copies, unfinished }) => {
                    (outcomes, copies, unfinished)
                }
                // The node stopped before it replied, and may have sent the batch.
                _ => (
                    Vec::new(),
                    CopyCounts::default(),
                    Some((RequestFailure::OutcomeUnknown, Vec::new())),
                ),
            };

            let (completed, uncompleted) = positions.split_at(outcomes.len());
            let (completed, uncompleted) = (completed.iter().copied(), uncompleted.iter().copied());
            executed.results.extend(completed.zip(outcomes.into_iter().map(|it| Ok((it, copies)))));

            // A failure also ends all later batches, which must not overtake the failed operations.
            match unfinished {
                None => {}
                Some((RequestFailure::NoIndex, operations)) => {
                    executed.index_deleted.extend(uncompleted.zip(operations).chain(&mut rest));
                }
                Some((failure, _)) => {
                    // The later batches were never sent, so their outcome is known: no change.
                    let unsent = if failure == RequestFailure::OutcomeUnknown {
                        RequestFailure::NoPrimary
                    } else {
                        failure
                    };
                    executed.results.extend(uncompleted.map(|position| (position, Err(failure))));
                    executed
                        .results
                        .extend(rest.by_ref().map(|(position, _)| (position, Err(unsent))));
                }
            }
        }
        executed
    }

    /// Executes operations on a partition's primary, and fails unless each has an outcome.
    pub(super) async fn execute_on_primary(
        &self,
        partition: PartitionId,
        operations: Vec<Operation>,
        timeout: Duration,
        reservation: &Arc<MemoryReservation>,
    ) -> Result<Vec<Outcome>, RequestFailure> {
        let operations = operations.into_iter().enumerate().collect();
        let options = DocumentOptions {
            timeout,
            served_by: ServedBy::Primary,
            active_copies: ActiveCopies::Count(1),
        };
        let executed =
            self.execute_on_partition(partition, operations, 1, reservation, options).await;
        if !executed.index_deleted.is_empty() {
            return Err(RequestFailure::NoIndex);
        }
        executed.results.into_iter().map(|(_, result)| Ok(result?.0)).collect()
    }

    /// Looks up or creates the indices that the requests name. Returns a catalog that includes
    /// them, and a result for each name that could not be resolved.
    async fn find_or_create_indices(
        &self,
        requests: &[Positioned<DocumentRequest>],
        timeout: Duration,
    ) -> (Arc<Catalog>, BTreeMap<Arc<str>, OperationResult>) {
        let catalog = self.catalog();
        let deadline = Deadline::after(timeout);

        // The names that the local catalog lacks, and whether any request may create each.
        let mut missing: BTreeMap<&Arc<str>, bool> = BTreeMap::new();
        for (_, request @ DocumentRequest { index, target, operation }) in requests {
            let is_missing = match target {
                IndexTarget::Any => {
                    catalog.index_named(index).is_none() && !catalog.is_alias(index)
                }
                IndexTarget::Alias => !catalog.is_alias(index),
                IndexTarget::Index(_) => false,
            };
            if is_missing {
                *missing.entry(index).or_default() |= creates_index(operation)
                    && *target == IndexTarget::Any
                    && self.check_request(&catalog, request).is_ok();
            }
        }
        if missing.is_empty() {
            return (catalog, BTreeMap::new());
        }

        let mut unresolved = BTreeMap::new();
        for (name, may_create) in missing {
            let result =
                Box::pin(self.find_or_create_index(name, may_create, deadline)).await.err();
            unresolved.extend(result.map(|result| (name.clone(), result)));
        }
        (self.catalog(), unresolved)
    }
}

/// Resolves a request's index, if it exists. If the request names an alias with a routing value,
/// sets that routing on the operation.
pub(super) fn resolve_index<'a>(
    catalog: &'a Catalog,
    request: &mut DocumentRequest,
    is_write: bool,
) -> Result<Option<&'a Index>, Box<OperationResult>> {
    let name = &*request.index;
    let operation = &mut request.operation;
    if let IndexTarget::Index(id) = request.target {
        return catalog.index(id).map(Some).ok_or_else(|| Err(RequestFailure::NoIndex).into());
    }
    if !catalog.is_alias(name) {
        return if request.target == IndexTarget::Alias {
            Err(Err(RequestFailure::NotAnAlias).into())
        } else {
            Ok(catalog.index_named(name))
        };
    }

    let reject = |reason| Box::new(Ok((Reason::Malformed(reason).into(), CopyCounts::default())));
    let (index, alias) = catalog.resolve_alias(name, is_write).map_err(reject)?;
    if let Some(routing) = &alias.index_routing
        && operation.routing.get_or_insert_with(|| routing.clone()) != routing
    {
        return Err(reject(format!(
            "alias [{name}] has the routing [{routing}], but the request has a different one"
        )));
    }
    Ok(catalog.index(index.id))
}

/// Rejects a read of an index that blocks reads, and an operation without a routing value if the
/// index's mapping requires one.
pub(super) fn check_operation(
    catalog: &Catalog,
    index: &Index,
    operation: &Operation,
) -> Result<(), Box<OperationResult>> {
    if crate::document::is_read(operation) {
        blocks::check_read(index).map_err(|it| Box::new(Ok((it.into(), CopyCounts::default()))))?;
    }
    let is_required =
        || catalog.mapping(index.id).is_some_and(|it| it.requires_routing(&operation.doc_type));
    if operation.routing.is_some() || !is_required() {
        return Ok(());
    }
    let reason = format!("routing is required for [{}]/[{}]", index.name, operation.id);
    let error = pawl_search::Error::Invalid { kind: "routing_missing_exception", reason };
    Err(Box::new(Ok((Reason::Incompatible(error.into()).into(), CopyCounts::default()))))
}

/// Whether an operation creates its index if that is missing.
///
/// A delete with an external version does, because it must leave a tombstone in case an older write
/// arrives after it. Likewise, any operation with a fencing token must record that token.
pub(super) fn creates_index(operation: &Operation) -> bool {
    match operation.action {
        _ if operation.fence.is_some() => true,
        Some(Action::Index(_) | Action::Update(_)) => true,
        Some(Action::Delete(_)) => {
            matches!(operation.condition, Some(Condition::External(_) | Condition::ExternalGte(_)))
        }
        _ => false,
    }
}

/// Chains together the operations that have an idempotency key and target the same document. The
/// partition uses the chain to preserve their order if the client repeats the request (see
/// `document/idempotency.rs`).
fn link_idempotency_keys(operations: &mut [Positioned<Operation>]) {
    let mut latest = BTreeMap::<_, &mut Idempotency>::new();
    let mut linked = BTreeSet::new();
    for (_, Operation { doc_type, id, idempotency, .. }) in operations {
        let Some(current) = idempotency else { continue };
        let document = (&**doc_type, &**id);
        // A duplicate key is a repeat of its first occurrence, and is not linked again.
        if !linked.insert((document, current.key.clone())) {
            continue;
        }
        current.previous_key = latest.get_mut(&document).map(|previous| {
            previous.is_followed = Some(true);
            previous.key.clone()
        });
        latest.insert(document, current);
    }
}

/// Takes the next batch from `rest`. The size limit is checked before each operation, so an
/// operation of any size fits into an empty batch.
fn next_batch(
    rest: &mut impl Iterator<Item = Positioned<Operation>>,
) -> impl Iterator<Item = Positioned<Operation>> {
    let mut bytes = 0;
    let next = move || {
        let (position, operation) =
            if bytes < MAX_BATCH_BYTES { rest.next()? } else { return None };
        bytes += operation.encoded_len();
        Some((position, operation))
    };
    std::iter::from_fn(next).take(MAX_BATCH_OPERATIONS)
}
