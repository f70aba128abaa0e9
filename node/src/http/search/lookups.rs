//! Reads the documents that `terms` queries take their values from.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use pawl_cluster::limits::{SEARCH_BYTES, SEARCH_ITEMS};
use pawl_cluster::search::Lookup;
use pawl_cluster::{ActiveCopies, Claim, Failure, Meant, Options, Request, Source};
use pawl_proto::operation::Action;
use pawl_proto::outcome::Kind;
use pawl_proto::{Get, Operation};

use crate::http::document::DEFAULT_TYPE;
use crate::http::error::{ApiError, Result};
use crate::http::{Api, json};

/// For each lookup, a JSON array. A document that does not exist has no values.
pub(super) async fn find(
    wanted: Vec<Lookup>,
    api: &Api,
    timeout: Duration,
    claim: &Arc<Claim>,
) -> Result<BTreeMap<String, Bytes>> {
    if wanted.len() > SEARCH_ITEMS {
        return Err(ApiError::illegal(format!("a search may have {SEARCH_ITEMS} terms lookups")));
    }
    let request = |Lookup { index, doc_type, id, routing, .. }: Lookup| {
        let (doc_type, action) =
            (doc_type.unwrap_or(DEFAULT_TYPE.into()), Some(Action::Get(Get::default())));
        let operation = Operation { doc_type, id, routing, action, ..Operation::default() };
        Request { index: index.into(), meant: Meant::Any, operation }
    };
    let options =
        Options { timeout, source: Source::Primary, active_copies: ActiveCopies::Count(1) };
    let responses =
        api.client.run(wanted.iter().cloned().map(request).collect(), options, claim).await;
    let (mut found, mut bytes) = (BTreeMap::new(), 0);
    for (Lookup { key, index, path, .. }, response) in wanted.into_iter().zip(responses) {
        let source = match response.result.map(|(outcome, _)| outcome.kind) {
            Ok(Some(Kind::Found(found))) => found.document.source.unwrap_or_default(),
            Ok(Some(Kind::Refused(refusal))) => return Err(refusal.into()),
            Ok(_) => Bytes::new(),
            Err(Failure::NoIndex) => return Err(ApiError::no_index(&index)),
            Err(failure) => return Err(failure.into()),
        };
        let values = api.workers.run(source.len(), move || {
            let mut values = Vec::new();
            json::values_at(&source, &[path].into(), |_, value| {
                if value != b"null" {
                    values.extend([b",", value].concat());
                }
            });
            [b"[", values.get(1..).unwrap_or_default(), b"]"].concat()
        });
        let values = values.await;
        bytes += values.len();
        ApiError::check_size("what the terms lookups have found", bytes, SEARCH_BYTES)?;
        found.insert(key, values.into());
    }
    Ok(found)
}
