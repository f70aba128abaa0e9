//! Describes the fields of indices: `_field_caps`, `_mapping/field` and `_analyze`.

mod analyze;
mod capabilities;
mod mappings;

use pawl_cluster::search::limits::MAX_FETCHED_PATTERNS;

pub(crate) use analyze::analyze;
pub(crate) use capabilities::capabilities;
pub(crate) use mappings::field_mappings;

use crate::http::wire::error::{ApiError, Result};

fn check_patterns(patterns: &[String]) -> Result<()> {
    if patterns.len() > MAX_FETCHED_PATTERNS {
        return Err(ApiError::illegal_argument(format!(
            "a request may name at most {MAX_FETCHED_PATTERNS} fields"
        )));
    }
    Ok(())
}
