//! Runs operations on documents: finds or makes their indices, and splits them by lane.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use pawl_proto::operation::{Action, Condition};
use pawl_proto::outcome::Kind;
use pawl_proto::refusal::Reason;
use pawl_proto::{Lane, Operation, Outcome, Refusal, Settings};
use prost::Message;

use super::{Client, Deadline};
use crate::limits::{PART_BYTES, PART_OPERATIONS};
use crate::machine::{Call, Copies, Failure, Part, Reply, Source};
use crate::meta::Catalog;
use crate::timing::Ticks;

/// An operation on a document of a named index.
#[derive(Clone, Debug)]
pub struct Request {
    /// A valid index name.
    pub index: Arc<str>,
    /// What to do.
    pub operation: Operation,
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
    /// Where the document lives, if its index exists.
    pub lane: Option<Lane>,
    /// The outcome, or why there is none.
    pub result: Result<(Outcome, Copies), Failure>,
}

/// The operations for one lane, each with its place among the requests.
type Share = Vec<(usize, Operation)>;

impl Client {
    /// Runs requests that are all reads or all writes, and answers each in its place. Those on
    /// one document run in order. A write makes its index if there is none.
    pub async fn run(&self, requests: Vec<Request>, options: Options) -> Vec<Response> {
        let (catalog, unmade) = self.resolve(&requests, options.timeout).await;
        let mut responses = Vec::with_capacity(requests.len());
        let mut shares: BTreeMap<Lane, Share> = BTreeMap::new();
        for (place, Request { index, operation }) in requests.into_iter().enumerate() {
            let routing = operation.routing.as_ref().unwrap_or(&operation.id);
            let lane = catalog
                .index_named(&index)
                .map(|it| catalog.lane(it, &operation.doc_type, routing));
            let result = match lane {
                // What stands for an operation that is never sent, since an earlier one failed.
                Some(_) => Err(Failure::NoPrimary),
                None => unmade.get(&index).cloned().unwrap_or(Err(Failure::NoIndex)),
            };
            responses.push(Response { lane, result });
            if let Some(lane) = lane {
                shares.entry(lane).or_default().push((place, operation));
            }
        }
        let runs = shares.into_iter().map(|(lane, share)| {
            let asked = catalog.index(lane.index).map_or(1, |index| catalog.copies_asked(index));
            self.run_share(lane, share, options.active_copies.count(asked), options)
        });
        for (place, result) in join_all(runs).await.into_iter().flatten() {
            responses[place].result = result;
        }
        responses
    }

    /// Runs one lane's operations, one part at a time so that they keep their order.
    async fn run_share(
        &self,
        lane: Lane,
        share: Share,
        active_copies: usize,
        Options { timeout, source, .. }: Options,
    ) -> Vec<(usize, Result<(Outcome, Copies), Failure>)> {
        let mut results = Vec::with_capacity(share.len());
        let mut rest = share.into_iter();
        while rest.len() > 0 {
            let (places, operations): (Vec<usize>, Vec<Operation>) = next_part(&mut rest).unzip();
            let part = Part { lane, operations, source, active_copies };
            let (outcomes, end) =
                match self.0.inbox.call(Call::Run(part, Ticks::covering(timeout))).await {
                    Some(Reply::Ran(outcomes, end)) => (outcomes, end),
                    _ => (Vec::new(), Err(Failure::Unknown)),
                };
            let answered =
                outcomes.into_iter().map(|outcome| Ok((outcome, end.unwrap_or_default())));
            let failure = end.err();
            results.extend(
                places.into_iter().zip(answered.chain(failure.map(Err).into_iter().cycle())),
            );
            if let Some(failure) = failure {
                let unsent = if failure == Failure::Unknown { Failure::NoPrimary } else { failure };
                results.extend(rest.by_ref().map(|(place, _)| (place, Err(unsent))));
            }
        }
        results
    }

    /// A catalog with every index that the requests name or make, and why any could not be made.
    async fn resolve(
        &self,
        requests: &[Request],
        timeout: Duration,
    ) -> (Arc<Catalog>, BTreeMap<Arc<str>, Result<(Outcome, Copies), Failure>>) {
        let (catalog, mut unmade) = (self.catalog(), BTreeMap::new());
        let missing = |catalog: Arc<Catalog>| {
            requests.iter().filter(move |request| catalog.index_named(&request.index).is_none())
        };
        if missing(catalog.clone()).next().is_none() {
            return (catalog, unmade);
        }
        let deadline = Deadline::after(timeout);
        // This node may only be behind, so "no such index" needs a fresh look.
        let fresh = match self.status(timeout).await {
            Ok(status) => status.catalog,
            Err(failure) => {
                unmade.extend(missing(catalog.clone()).map(|it| (it.index.clone(), Err(failure))));
                return (catalog, unmade);
            }
        };
        let to_make = missing(fresh).filter(|request| makes_index(&request.operation));
        for name in to_make.map(|request| request.index.clone()).collect::<BTreeSet<_>>() {
            let mapping = Bytes::from_static(b"{}");
            let made = self.create_index(&name, 1, Settings::default(), mapping, deadline.left());
            match made.await.map(|applied| applied.outcome) {
                Ok(Outcome {
                    kind:
                        Some(
                            Kind::Refused(Refusal { reason: Some(Reason::IndexExists(_)) })
                            | Kind::Changed(_),
                        ),
                }) => None,
                Ok(refusal) => unmade.insert(name, Ok((refusal, Copies::default()))),
                // Whatever became of the index, the document was not written.
                Err(_) => unmade.insert(name, Err(Failure::NoLeader)),
            };
        }
        (self.catalog(), unmade)
    }
}

/// A delete with an external version must leave its tombstone, in case the write that it overtook
/// is still to come.
fn makes_index(operation: &Operation) -> bool {
    match operation.action {
        Some(Action::Index(_) | Action::Update(_)) => true,
        Some(Action::Delete(_)) => {
            matches!(operation.condition, Some(Condition::External(_) | Condition::ExternalGte(_)))
        }
        Some(Action::Get(_)) | None => false,
    }
}

fn next_part(
    rest: &mut impl Iterator<Item = (usize, Operation)>,
) -> impl Iterator<Item = (usize, Operation)> {
    let mut bytes = 0;
    let next = move || {
        let (place, operation) = if bytes < PART_BYTES { rest.next()? } else { return None };
        bytes += operation.encoded_len();
        Some((place, operation))
    };
    std::iter::from_fn(next).take(PART_OPERATIONS)
}
