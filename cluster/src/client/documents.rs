//! Runs operations on documents: finds or makes their indices, and splits them by lane.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::join_all;
use pawl_proto::operation::{Action, Condition};
use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use pawl_proto::{Idempotency, Index, IndexId, Operation, Outcome, PartitionId, Rejection};
use prost::Message;

use super::{Client, Deadline};
use crate::env::{Batch, Call, CopyCounts, MemoryReservation, Reply, RequestFailure, ServedBy};
use crate::limits::{MAX_BATCH_BYTES, MAX_BATCH_OPERATIONS};
use crate::metadata::Catalog;
use crate::timing::Ticks;

/// An operation on a document of a named index.
#[derive(Clone, Debug)]
pub struct DocumentRequest {
    /// A valid name of an index or an alias.
    pub index: Arc<str>,
    /// What that must stand for.
    pub target: IndexTarget,
    /// What to do.
    pub operation: Operation,
}

/// What the name in a [`DocumentRequest`] must stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IndexTarget {
    /// Whatever has the name. A write makes an index if nothing does.
    Any,
    /// An alias.
    Alias,
    /// This index, and no later one of its name.
    Index(IndexId),
}

/// How to run operations.
#[derive(Clone, Copy, Debug)]
pub struct DocumentOptions {
    /// How long each step may wait for a leader, a primary or an answer.
    pub timeout: Duration,
    /// Who answers, and when.
    pub source: ServedBy,
    /// How many copies must be in sync and up before a write starts.
    pub active_copies: ActiveCopies,
}

/// A number of copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ActiveCopies {
    /// This many.
    Count(usize),
    /// More than half of those that the index asks for.
    Quorum,
    /// All that the index asks for.
    All,
}

impl ActiveCopies {
    /// How many that is, where `configured` are asked for.
    pub fn count(self, configured: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Quorum => configured / 2 + 1,
            Self::All => configured,
        }
    }
}

/// What came of a [`DocumentRequest`].
#[derive(Clone, Debug)]
pub struct DocumentResponse {
    /// The index that was meant, if the request named an alias.
    pub concrete_index: Option<Arc<str>>,
    /// Where the document lives, if its index exists.
    pub partition: Option<PartitionId>,
    /// The outcome, or why there is none.
    pub result: Result<(Outcome, CopyCounts), RequestFailure>,
}

/// A request, with its place among those that came together.
type Positioned<T> = (usize, T);
type OperationResult = Result<(Outcome, CopyCounts), RequestFailure>;

/// What came of the operations for one lane.
#[derive(Default)]
pub(super) struct PartitionResults {
    pub results: Vec<Positioned<OperationResult>>,
    /// Those that did not run, since their index had been deleted.
    pub index_deleted: Vec<Positioned<Operation>>,
}

impl Client {
    /// Runs requests that are all reads or all writes, and answers each in its place. Those on
    /// one document run in order. A write makes its index if there is none.
    /// The outcomes are counted against `reservation`.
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
        // This node may have gone by an index that was deleted since, and perhaps made again.
        while !remaining.is_empty() {
            remaining = self.execute_once(remaining, options, reservation, &mut responses).await;
        }
        responses
    }

    /// Returns the requests whose index turned out to be deleted.
    async fn execute_once(
        &self,
        requests: Vec<Positioned<DocumentRequest>>,
        options: DocumentOptions,
        reservation: &Arc<MemoryReservation>,
        responses: &mut [DocumentResponse],
    ) -> Vec<Positioned<DocumentRequest>> {
        let (catalog, unresolved) = self.find_or_create_indices(&requests, options.timeout).await;
        let mut remaining = Vec::new();
        let mut by_partition: BTreeMap<PartitionId, (&Index, Vec<Positioned<Operation>>)> =
            BTreeMap::new();
        // How those requests named their index that did not simply give its own name.
        let mut original_targets: BTreeMap<usize, (Arc<str>, IndexTarget)> = BTreeMap::new();
        for (position, mut request) in requests {
            let allowed = self.check_request(&catalog, &request).map_err(|it| Box::new(Err(it)));
            let resolved =
                allowed.and_then(|()| resolve_index(&catalog, &mut request)).and_then(|index| {
                    index.map_or(Ok(()), |index| {
                        check_routing(&catalog, index, &request.operation)
                    })?;
                    Ok(index)
                });
            let index = match (resolved, unresolved.get(&request.index)) {
                (Ok(Some(index)), _) => index,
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

    /// Runs one lane's operations, one part at a time so that they keep their order.
    pub(super) async fn execute_on_partition(
        &self,
        partition: PartitionId,
        mut operations: Vec<Positioned<Operation>>,
        active_copies: usize,
        reservation: &Arc<MemoryReservation>,
        DocumentOptions { timeout, source: served_by, .. }: DocumentOptions,
    ) -> PartitionResults {
        link_idempotency_keys(&mut operations);
        let (mut executed, mut rest) = (PartitionResults::default(), operations.into_iter());
        while rest.len() > 0 {
            let (positions, operations): (Vec<usize>, Vec<Operation>) =
                next_batch(&mut rest).unzip();
            let (reservation, opaque_id) = (reservation.clone(), self.opaque_id());
            let batch =
                Batch { partition, operations, served_by, active_copies, reservation, opaque_id };
            let call = Call::Execute(batch, Ticks::at_least(timeout));
            let (outcomes, copies, leftover) = match self.0.inbox.call(call).await {
                Some(Reply::Executed { outcomes, copies, unfinished }) => {
                    (outcomes, copies, unfinished)
                }
                _ => (
                    Vec::new(),
                    CopyCounts::default(),
                    Some((RequestFailure::OutcomeUnknown, Vec::new())),
                ),
            };
            let (completed, uncompleted) = positions.split_at(outcomes.len());
            let (completed, uncompleted) = (completed.iter().copied(), uncompleted.iter().copied());
            executed.results.extend(completed.zip(outcomes.into_iter().map(|it| Ok((it, copies)))));
            match leftover {
                None => {}
                Some((RequestFailure::NoIndex, operations)) => {
                    executed.index_deleted.extend(uncompleted.zip(operations).chain(&mut rest));
                }
                Some((failure, _)) => {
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

    /// A catalog with every index that the requests name or make, and why any is not in it.
    async fn find_or_create_indices(
        &self,
        requests: &[Positioned<DocumentRequest>],
        timeout: Duration,
    ) -> (Arc<Catalog>, BTreeMap<Arc<str>, OperationResult>) {
        let (catalog, deadline) = (self.catalog(), Deadline::after(timeout));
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

    /// Takes a fresh look for an index, since this node may only be behind.
    async fn find_or_create_index(
        &self,
        name: &str,
        may_create: bool,
        deadline: Deadline,
    ) -> Result<(), OperationResult> {
        loop {
            let catalog =
                self.fresh_catalog_for(&[name], deadline.remaining()).await.map_err(Err)?;
            match catalog.index_named(name) {
                Some(_) => return Ok(()),
                None if catalog.is_alias(name) => return Ok(()),
                None if !may_create => return Err(Err(RequestFailure::NoIndex)),
                None => {}
            }
            let index =
                Index { name: name.into(), mapping: Bytes::from_static(b"{}"), ..Index::default() };
            let created = self.create_index(index, 1, deadline.remaining());
            // Whatever became of the index, the document was not written.
            let outcome = created.await.map_err(|_| Err(RequestFailure::NoLeader))?.outcome;
            if let Some(Kind::Rejected(Rejection { reason: Some(reason) })) = &outcome.kind
                && !matches!(
                    reason,
                    Reason::IndexExists(_) | Reason::IndexBeingDeleted(_) | Reason::Incompatible(_)
                )
            {
                return Err(Ok((outcome, CopyCounts::default())));
            }
        }
    }
}

/// The index that a request is for, if there is one. An alias may give the request its routing.
fn resolve_index<'a>(
    catalog: &'a Catalog,
    request: &mut DocumentRequest,
) -> Result<Option<&'a Index>, Box<OperationResult>> {
    let (name, operation) = (&*request.index, &mut request.operation);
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
    let (index, alias) =
        catalog.resolve_alias(name, !crate::document::is_read(operation)).map_err(reject)?;
    if let Some(routing) = &alias.index_routing
        && operation.routing.get_or_insert_with(|| routing.clone()) != routing
    {
        return Err(reject(format!(
            "alias [{name}] has the routing [{routing}], and the request another"
        )));
    }
    Ok(catalog.index(index.id))
}

/// Refuses an operation without a routing value, if the index's mapping requires one.
fn check_routing(
    catalog: &Catalog,
    index: &Index,
    operation: &Operation,
) -> Result<(), Box<OperationResult>> {
    let is_required =
        || catalog.mapping(index.id).is_some_and(|it| it.requires_routing(&operation.doc_type));
    if operation.routing.is_some() || !is_required() {
        return Ok(());
    }
    let reason = format!("routing is required for [{}]/[{}]", index.name, operation.id);
    let error = pawl_search::Error::Invalid { kind: "routing_missing_exception", reason };
    Err(Box::new(Ok((Reason::Incompatible(error.into()).into(), CopyCounts::default()))))
}

/// A delete with an external version must leave its tombstone, in case the write that it overtook
/// is still to come. For the same reason a fence must leave its mark.
fn creates_index(operation: &Operation) -> bool {
    match operation.action {
        _ if operation.fence.is_some() => true,
        Some(Action::Index(_) | Action::Update(_)) => true,
        Some(Action::Delete(_)) => {
            matches!(operation.condition, Some(Condition::External(_) | Condition::ExternalGte(_)))
        }
        Some(Action::Get(_) | Action::Search(_) | Action::Dump(_) | Action::Restore(_)) | None => {
            false
        }
    }
}

/// Tells each operation with an idempotency key of its neighbours on the same document, so that
/// the lane can keep their order if they are sent again.
fn link_idempotency_keys(operations: &mut [Positioned<Operation>]) {
    let mut latest = BTreeMap::<_, &mut Idempotency>::new();
    let mut linked = BTreeSet::new();
    for (_, Operation { doc_type, id, idempotency, .. }) in operations {
        let Some(current) = idempotency else { continue };
        let document = (&**doc_type, &**id);
        // A key that comes again is a repeat, and keeps its first place in the order.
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
