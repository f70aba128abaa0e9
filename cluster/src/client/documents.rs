//! Runs operations on documents: finds or makes their indices, and splits them by lane.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::join_all;
use pawl_proto::operation::{Action, Condition};
use pawl_proto::outcome::Kind;
use pawl_proto::refusal::Reason;
use pawl_proto::{Idempotency, Index, IndexId, Lane, Operation, Outcome, Refusal};
use prost::Message;

use super::{Claim, Client, Deadline};
use crate::limits::{PART_BYTES, PART_OPERATIONS};
use crate::machine::{Call, Copies, Failure, Part, Reply, Source};
use crate::meta::Catalog;
use crate::timing::Ticks;

/// An operation on a document of a named index.
#[derive(Clone, Debug)]
pub struct Request {
    /// A valid name of an index or an alias.
    pub index: Arc<str>,
    /// What that must stand for.
    pub meant: Meant,
    /// What to do.
    pub operation: Operation,
}

/// What the name in a [`Request`] must stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meant {
    /// Whatever has the name. A write makes an index if nothing does.
    Any,
    /// An alias.
    Alias,
    /// This index, and no later one of its name.
    Index(IndexId),
}

/// How to run operations.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// How long each step may wait for a leader, a primary or an answer.
    pub timeout: Duration,
    /// Who answers, and when.
    pub source: Source,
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
    /// How many that is, where `asked` are asked for.
    pub fn count(self, asked: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Quorum => asked / 2 + 1,
            Self::All => asked,
        }
    }
}

/// What came of a [`Request`].
#[derive(Clone, Debug)]
pub struct Response {
    /// The index that was meant, if the request named an alias.
    pub aliased: Option<Arc<str>>,
    /// Where the document lives, if its index exists.
    pub lane: Option<Lane>,
    /// The outcome, or why there is none.
    pub result: Result<(Outcome, Copies), Failure>,
}

/// A request, with its place among those that came together.
type Placed<T> = (usize, T);
type Ending = Result<(Outcome, Copies), Failure>;

/// What came of the operations for one lane.
#[derive(Default)]
pub(super) struct Ran {
    pub endings: Vec<Placed<Ending>>,
    /// Those that did not run, since their index had been deleted.
    pub homeless: Vec<Placed<Operation>>,
}

impl Client {
    /// Runs requests that are all reads or all writes, and answers each in its place. Those on
    /// one document run in order. A write makes its index if there is none.
    /// The outcomes are counted against `claim`.
    pub async fn run(
        &self,
        requests: Vec<Request>,
        options: Options,
        claim: &Arc<Claim>,
    ) -> Vec<Response> {
        let missing = Response { aliased: None, lane: None, result: Err(Failure::NoIndex) };
        let mut responses = vec![missing; requests.len()];
        let mut left: Vec<Placed<Request>> = requests.into_iter().enumerate().collect();
        // This node may have gone by an index that was deleted since, and perhaps made again.
        while !left.is_empty() {
            left = self.run_once(left, options, claim, &mut responses).await;
        }
        responses
    }

    /// Returns the requests whose index turned out to be deleted.
    async fn run_once(
        &self,
        requests: Vec<Placed<Request>>,
        options: Options,
        claim: &Arc<Claim>,
        responses: &mut [Response],
    ) -> Vec<Placed<Request>> {
        let (catalog, unmade) = self.resolve(&requests, options.timeout).await;
        let mut left = Vec::new();
        let mut shares: BTreeMap<Lane, (&Index, Vec<Placed<Operation>>)> = BTreeMap::new();
        // How those requests named their index that did not simply give its own name.
        let mut given: BTreeMap<usize, (Arc<str>, Meant)> = BTreeMap::new();
        for (place, mut request) in requests {
            let allowed = self.check_request(&catalog, &request).map_err(|it| Box::new(Err(it)));
            let target = allowed.and_then(|()| target(&catalog, &mut request)).and_then(|index| {
                index.map_or(Ok(()), |index| check_routing(&catalog, index, &request.operation))?;
                Ok(index)
            });
            let index = match (target, unmade.get(&request.index)) {
                (Ok(Some(index)), _) => index,
                (Ok(None), None) => {
                    left.push((place, request));
                    continue;
                }
                (Err(result), _) => {
                    responses[place] = Response { aliased: None, lane: None, result: *result };
                    continue;
                }
                (Ok(None), Some(result)) => {
                    responses[place] =
                        Response { aliased: None, lane: None, result: result.clone() };
                    continue;
                }
            };
            let Request { index: name, meant, operation } = request;
            responses[place].aliased = (*name != index.name).then(|| index.name.as_str().into());
            if responses[place].aliased.is_some() || meant != Meant::Any {
                given.insert(place, (name, meant));
            }
            let routing = operation.routing.as_ref().unwrap_or(&operation.id);
            let lane = catalog.lane(index, &operation.doc_type, routing);
            responses[place].lane = Some(lane);
            shares.entry(lane).or_insert((index, Vec::new())).1.push((place, operation));
        }
        let runs = shares.into_iter().map(|(lane, (index, share))| {
            let active_copies = options.active_copies.count(catalog.copies_asked(index));
            self.run_share(lane, share, active_copies, claim, options).map(move |ran| (index, ran))
        });
        for (index, Ran { endings, homeless }) in join_all(runs).await {
            endings.into_iter().for_each(|(place, ending)| responses[place].result = ending);
            for (place, operation) in homeless {
                let own = || (index.name.as_str().into(), Meant::Any);
                let (index, meant) = given.remove(&place).unwrap_or_else(own);
                left.push((place, Request { index, meant, operation }));
            }
        }
        left
    }

    /// Runs one lane's operations, one part at a time so that they keep their order.
    pub(super) async fn run_share(
        &self,
        lane: Lane,
        mut share: Vec<Placed<Operation>>,
        active_copies: usize,
        claim: &Arc<Claim>,
        Options { timeout, source, .. }: Options,
    ) -> Ran {
        link_keys(&mut share);
        let (mut ran, mut rest) = (Ran::default(), share.into_iter());
        while rest.len() > 0 {
            let (places, operations): (Vec<usize>, Vec<Operation>) = next_part(&mut rest).unzip();
            let (claim, opaque_id) = (claim.clone(), self.opaque_id());
            let part = Part { lane, operations, source, active_copies, claim, opaque_id };
            let call = Call::Run(part, Ticks::covering(timeout));
            let (outcomes, copies, leftover) = match self.0.inbox.call(call).await {
                Some(Reply::Ran { outcomes, copies, leftover }) => (outcomes, copies, leftover),
                _ => (Vec::new(), Copies::default(), Some((Failure::Unknown, Vec::new()))),
            };
            let (answered, unanswered) = places.split_at(outcomes.len());
            let (answered, unanswered) = (answered.iter().copied(), unanswered.iter().copied());
            ran.endings.extend(answered.zip(outcomes.into_iter().map(|it| Ok((it, copies)))));
            match leftover {
                None => {}
                Some((Failure::NoIndex, operations)) => {
                    ran.homeless.extend(unanswered.zip(operations).chain(&mut rest));
                }
                Some((failure, _)) => {
                    let unsent =
                        if failure == Failure::Unknown { Failure::NoPrimary } else { failure };
                    ran.endings.extend(unanswered.map(|place| (place, Err(failure))));
                    ran.endings.extend(rest.by_ref().map(|(place, _)| (place, Err(unsent))));
                }
            }
        }
        ran
    }

    /// A catalog with every index that the requests name or make, and why any is not in it.
    async fn resolve(
        &self,
        requests: &[Placed<Request>],
        timeout: Duration,
    ) -> (Arc<Catalog>, BTreeMap<Arc<str>, Ending>) {
        let (catalog, deadline) = (self.catalog(), Deadline::after(timeout));
        let mut missing: BTreeMap<&Arc<str>, bool> = BTreeMap::new();
        for (_, request @ Request { index, meant, operation }) in requests {
            let is_missing = match meant {
                Meant::Any => catalog.index_named(index).is_none() && !catalog.is_alias(index),
                Meant::Alias => !catalog.is_alias(index),
                Meant::Index(_) => false,
            };
            if is_missing {
                *missing.entry(index).or_default() |= makes_index(operation)
                    && *meant == Meant::Any
                    && self.check_request(&catalog, request).is_ok();
            }
        }
        if missing.is_empty() {
            return (catalog, BTreeMap::new());
        }
        let mut unmade = BTreeMap::new();
        for (name, make) in missing {
            let ending = Box::pin(self.find_index(name, make, deadline)).await.err();
            unmade.extend(ending.map(|ending| (name.clone(), ending)));
        }
        (self.catalog(), unmade)
    }

    /// Takes a fresh look for an index, since this node may only be behind.
    async fn find_index(&self, name: &str, make: bool, deadline: Deadline) -> Result<(), Ending> {
        loop {
            let catalog = self.catalog_for(&[name], deadline.left()).await.map_err(Err)?;
            match catalog.index_named(name) {
                Some(_) => return Ok(()),
                None if catalog.is_alias(name) => return Ok(()),
                None if !make => return Err(Err(Failure::NoIndex)),
                None => {}
            }
            let index =
                Index { name: name.into(), mapping: Bytes::from_static(b"{}"), ..Index::default() };
            let made = self.create_index(index, 1, deadline.left());
            // Whatever became of the index, the document was not written.
            let outcome = made.await.map_err(|_| Err(Failure::NoLeader))?.outcome;
            if let Some(Kind::Refused(Refusal { reason: Some(reason) })) = &outcome.kind
                && !matches!(
                    reason,
                    Reason::IndexExists(_) | Reason::IndexSealing(_) | Reason::Misfit(_)
                )
            {
                return Err(Ok((outcome, Copies::default())));
            }
        }
    }
}

/// The index that a request is for, if there is one. An alias may give the request its routing.
fn target<'a>(
    catalog: &'a Catalog,
    request: &mut Request,
) -> Result<Option<&'a Index>, Box<Ending>> {
    let (name, operation) = (&*request.index, &mut request.operation);
    if let Meant::Index(id) = request.meant {
        return catalog.index(id).map(Some).ok_or_else(|| Err(Failure::NoIndex).into());
    }
    if !catalog.is_alias(name) {
        return if request.meant == Meant::Alias {
            Err(Err(Failure::NoAlias).into())
        } else {
            Ok(catalog.index_named(name))
        };
    }
    let refuse = |reason| Box::new(Ok((Reason::Malformed(reason).into(), Copies::default())));
    let (index, alias) =
        catalog.behind_alias(name, !crate::document::is_read(operation)).map_err(refuse)?;
    if let Some(routing) = &alias.index_routing
        && operation.routing.get_or_insert_with(|| routing.clone()) != routing
    {
        return Err(refuse(format!(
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
) -> Result<(), Box<Ending>> {
    let is_required =
        || catalog.mapping(index.id).is_some_and(|it| it.requires_routing(&operation.doc_type));
    if operation.routing.is_some() || !is_required() {
        return Ok(());
    }
    let reason = format!("routing is required for [{}]/[{}]", index.name, operation.id);
    let error = pawl_search::Error::Invalid { kind: "routing_missing_exception", reason };
    Err(Box::new(Ok((Reason::Misfit(error.into()).into(), Copies::default()))))
}

/// A delete with an external version must leave its tombstone, in case the write that it overtook
/// is still to come. For the same reason a fence must leave its mark.
fn makes_index(operation: &Operation) -> bool {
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
fn link_keys(share: &mut [Placed<Operation>]) {
    let mut latest = BTreeMap::<_, &mut Idempotency>::new();
    let mut linked = BTreeSet::new();
    for (_, Operation { doc_type, id, idempotency, .. }) in share {
        let Some(own) = idempotency else { continue };
        let document = (&**doc_type, &**id);
        // A key that comes again is a repeat, and keeps its first place in the order.
        if !linked.insert((document, own.key.clone())) {
            continue;
        }
        own.previous_key = latest.get_mut(&document).map(|previous| {
            previous.is_followed = Some(true);
            previous.key.clone()
        });
        latest.insert(document, own);
    }
}

fn next_part(
    rest: &mut impl Iterator<Item = Placed<Operation>>,
) -> impl Iterator<Item = Placed<Operation>> {
    let mut bytes = 0;
    let next = move || {
        let (place, operation) = if bytes < PART_BYTES { rest.next()? } else { return None };
        bytes += operation.encoded_len();
        Some((place, operation))
    };
    std::iter::from_fn(next).take(PART_OPERATIONS)
}
