//! `pretty` and `filter_path`, the parameters with which any request can format its response.

use std::sync::Arc;

use bytes::Bytes;
use pawl_cluster::MemoryReservation;
use pawl_cluster::limits::MAX_MULTI_RESPONSE_BYTES;

use super::error::{ApiError, Result};
use super::json::{self, FieldFilter};
use super::params::Params;
use super::workers::WorkerPool;

/// The factor by which `pretty` may enlarge a response. Only a response that consists mostly of
/// deeply nested brackets needs more.
const MAX_INDENTED_GROWTH: usize = 16;

#[derive(Debug, Default)]
pub(crate) struct OutputFormat {
    pretty: bool,
    filter: Option<FieldFilter>,
}

impl OutputFormat {
    pub fn from_params(params: &mut Params<'_>) -> Result<Self> {
        // These would only add fields: human-readable copies of numbers, and a stack trace.
        params.ignore(&["human", "error_trace"]);
        // The path has not been parsed yet, so the request may turn out to be typed.
        params.allows_legacy_booleans = true;
        let pretty = params.flag("pretty")?.unwrap_or(false);
        params.allows_legacy_booleans = false;
        let filter = params.list("filter_path")?.filter(|patterns| !patterns.is_empty());
        Ok(Self {
            pretty,
            filter: filter
                .map(FieldFilter::for_response)
                .transpose()
                .map_err(ApiError::illegal_argument)?,
        })
    }

    /// Drops the filter. An error is never filtered, or the client could not see what went wrong.
    pub fn for_error(self) -> Self {
        Self { filter: None, ..self }
    }

    pub fn is_plain(&self) -> bool {
        !self.pretty && self.filter.is_none()
    }

    /// Filters and indents a response. This must not fail, because the request has already taken
    /// effect. If there is no memory for indentation, the response stays compact.
    pub async fn apply(
        self,
        mut json: Bytes,
        reservation: &Arc<MemoryReservation>,
        workers: &WorkerPool,
    ) -> Bytes {
        if let Some(filter) = self.filter {
            json = workers.run(filter.cost(json.len()), move || filter.apply(&json).into()).await;
        }
        let max_bytes = MAX_MULTI_RESPONSE_BYTES.min(MAX_INDENTED_GROWTH * json.len());
        if self.pretty && reservation.grow(max_bytes).is_ok() {
            let indent = move || json::indent(&json, max_bytes).map_or(json, Bytes::from);
            json = workers.run(max_bytes, indent).await;
        }
        json
    }
}
