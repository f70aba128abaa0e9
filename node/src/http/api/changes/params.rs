//! Parses a request for changes. Each field may be in the URL or in the body.

use std::time::Duration;

use pawl_cluster::Since;
use pawl_cluster::limits::{MAX_CHANGE_FILTER_ITEMS, MAX_CHANGES_PER_PAGE};
use pawl_cluster::timing::MAX_CHANGES_WAIT;
use pawl_proto::{ChangeFilter, FeedSlice};
use serde_json::value::RawValue;

use super::cursor;
use crate::http::api::document::Projection;
use crate::http::wire::error::{ApiError, Result, abbreviate};
use crate::http::wire::json;
use crate::http::wire::names::check_length;
use crate::http::wire::params::{ParamLocation, Params, split_list};
use crate::http::wire::request::Request;

const DEFAULT_SIZE: usize = 1000;

pub(super) struct ChangesParams {
    pub since: Since,
    pub filter: ChangeFilter,
    pub size: usize,
    pub wait: Duration,
    pub timeout: Duration,
    pub projection: Projection,
}

impl ChangesParams {
    pub fn parse(request: &mut Request<'_>) -> Result<Self> {
        let mut fields = Vec::new();
        if request.has_body() {
            let text = json::check_object(&request.body, 0);
            fields = text.and_then(json::fields).map_err(ApiError::malformed_body)?;
        }
        let in_body = Projection::from_json(&mut fields, false)?;
        let projection = in_body.or(&Projection::from_params(&mut request.params)?);
        let listed = fields.extract_if(.., |(name, it)| name == "ids" && it.get().starts_with('['));
        let listed_ids = listed.last().map(|(_, ids)| parse_ids(ids)).transpose()?;

        let mut params = Params::new(ParamLocation::Body("the request"), Vec::new());
        params.add_fields(fields)?;
        params.append(&mut request.params);

        let ids = match (listed_ids, params.text("ids")?) {
            (Some(_), Some(_)) => return Err(ApiError::illegal_argument("[ids] is given twice")),
            (listed, text) => listed.or(text.as_deref().map(split_list)),
        };
        let parsed = Self {
            since: params.text("since")?.as_deref().map_or(Ok(Since::Beginning), parse_since)?,
            filter: ChangeFilter {
                ids: ids.map(check_ids).transpose()?.unwrap_or_default(),
                prefix: params.text("prefix")?.map(String::from),
                slice: params.parsed("slice", &slice_format(), parse_slice)?,
            },
            size: params
                .parsed("size", &format!("a number from 1 to {MAX_CHANGES_PER_PAGE}"), |text| {
                    text.parse().ok().filter(|size| (1..=MAX_CHANGES_PER_PAGE).contains(size))
                })?
                .unwrap_or(DEFAULT_SIZE),
            wait: params
                .duration_within("wait", Duration::ZERO..=MAX_CHANGES_WAIT)?
                .unwrap_or_default(),
            timeout: params.timeout()?,
            projection: projection.or_full_source(),
        };
        check_length("prefix", parsed.filter.prefix())?;
        params.finish().map(|()| parsed)
    }
}

fn parse_since(text: &str) -> Result<Since> {
    match text.trim() {
        "beginning" => Ok(Since::Beginning),
        "now" => Ok(Since::Now),
        text => cursor::decode(text).map(Since::Cursor).ok_or_else(|| {
            ApiError::illegal_argument(format!(
                "[since] must be beginning, now or the cursor of an earlier response, and [{}] is \
                 none of these",
                abbreviate(text)
            ))
        }),
    }
}

fn parse_ids(array: &RawValue) -> Result<Vec<String>> {
    let invalid = |cause| ApiError::illegal_argument(format!("[ids] is invalid: {cause}"));
    let items = json::items(array, MAX_CHANGE_FILTER_ITEMS).map_err(invalid)?;
    let id = |item| json::scalar(item).filter(|_| !json::is_null(item)).map(String::from);
    let ids = items.into_iter().map(id).collect::<Option<_>>();
    ids.ok_or_else(|| invalid("each id must be a string".into()))
}

/// An empty list is rejected, because it is more likely a mistake than a wish for every document.
fn check_ids(ids: Vec<String>) -> Result<Vec<String>> {
    if !(1..=MAX_CHANGE_FILTER_ITEMS).contains(&ids.len()) {
        let reason = format!("[ids] must have from 1 to {MAX_CHANGE_FILTER_ITEMS} ids");
        return Err(ApiError::illegal_argument(reason));
    }
    ids.iter().try_for_each(|id| check_length("id", id)).map(|()| ids)
}

fn slice_format() -> String {
    format!("i/n such as 0/4, with i from 0 to n - 1 and n at most {MAX_CHANGE_FILTER_ITEMS}")
}

fn parse_slice(text: &str) -> Option<FeedSlice> {
    let (number, count) = text.split_once('/')?;
    let slice =
        FeedSlice { number: number.trim().parse().ok()?, count: count.trim().parse().ok()? };
    (slice.number < slice.count && slice.count as usize <= MAX_CHANGE_FILTER_ITEMS).then_some(slice)
}
