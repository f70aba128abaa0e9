//! Fetches the values of terms lookups: `terms` queries that take their values from a document.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use pawl_cluster::limits::{MAX_SEARCH_BODY_BYTES, MAX_SEARCH_ITEMS};
use pawl_cluster::search::TermsLookup;
use pawl_cluster::{
    ActiveCopies, DocumentOptions, DocumentRequest, IndexTarget, MemoryReservation, RequestFailure,
    ServedBy,
};
use pawl_proto::operation::Action;
use pawl_proto::outcome::Kind;
use pawl_proto::{Get, Operation};

use crate::http::context::Api;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::json;
use crate::http::wire::names::DEFAULT_TYPE;

/// Returns a JSON array of values for each lookup, by its key. A missing document yields an empty
/// array.
pub(super) async fn fetch(
    lookups: Vec<TermsLookup>,
    api: &Api,
    timeout: Duration,
    reservation: &Arc<MemoryReservation>,
) -> Result<BTreeMap<String, Bytes>> {
    if lookups.len() > MAX_SEARCH_ITEMS {
        return Err(ApiError::illegal_argument(format!(
            "a search may have at most {MAX_SEARCH_ITEMS} terms lookups"
        )));
    }

    let request = |TermsLookup { index, doc_type, id, routing, .. }: TermsLookup| {
        let doc_type = doc_type.unwrap_or(DEFAULT_TYPE.into());
        let action = Some(Action::Get(Get::default()));
        let operation = Operation { doc_type, id, routing, action, ..Operation::default() };
        DocumentRequest { index: index.into(), target: IndexTarget::Any, operation }
    };
    let options = DocumentOptions {
        timeout,
        served_by: ServedBy::Primary,
        active_copies: ActiveCopies::Count(1),
    };
    let responses = api
        .client
        .execute(lookups.iter().cloned().map(request).collect(), options, reservation)
        .await;

    let mut found = BTreeMap::new();
    let mut bytes = 0;
    for (TermsLookup { key, index, path, .. }, response) in lookups.into_iter().zip(responses) {
        let source = match response.result.map(|(outcome, _)| outcome.kind) {
            Ok(Some(Kind::Found(found))) => found.document.source.unwrap_or_default(),
            Ok(Some(Kind::Rejected(rejection))) => return Err(rejection.into()),
            Ok(_) => Bytes::new(),
            Err(RequestFailure::NoIndex) => return Err(ApiError::index_not_found(&index)),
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
        ApiError::check_size("the result of the terms lookups", bytes, MAX_SEARCH_BODY_BYTES)?;
        found.insert(key, values.into());
    }
    Ok(found)
}
