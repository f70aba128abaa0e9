//! The options that say what a hit contains.

use serde_json::Value;

use super::fields::{FieldRequest, Retrieval};
use super::highlight::HighlightRequest;
use crate::json::{self, JsonOptions};
use crate::{Error, FieldFilter, Mapping, Result, Sort};

/// The parts of a hit that only its partition can compute.
#[derive(Clone, Debug, Default)]
pub(crate) struct FetchOptions {
    pub(super) fields: Vec<FieldRequest>,
    pub(super) highlight: HighlightRequest,
    /// Whether `matched_queries` has the score of each query.
    pub(super) with_query_scores: bool,
}

impl FetchOptions {
    pub fn from_options(options: &mut JsonOptions<'_>) -> Result<Self> {
        let mut fields =
            FieldRequest::parse_list(options, "docvalue_fields", Retrieval::DocValues)?;
        fields.extend(FieldRequest::parse_list(options, "fields", Retrieval::Fields)?);
        Ok(Self {
            fields,
            highlight: options
                .take("highlight")
                .map(HighlightRequest::parse)
                .transpose()?
                .unwrap_or_default(),
            with_query_scores: options.parsed("include_named_queries_score")?.unwrap_or(false),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_empty() && self.highlight.is_empty()
    }

    /// The queries inside the options.
    pub fn queries(&self) -> impl Iterator<Item = &Value> {
        self.highlight.queries()
    }
}

/// A few hits inside a larger response: `inner_hits`, or the aggregation `top_hits`. A partition
/// renders such hits completely.
#[derive(Clone, Debug)]
pub(crate) struct HitsRequest {
    pub from: usize,
    pub size: usize,
    pub sort: Sort,
    /// Whether the hits have scores.
    pub with_scores: bool,
    /// `None` if the hits have no `_source`.
    pub(super) source: Option<FieldFilter>,
    pub(super) with_id: bool,
    pub(super) with_version: bool,
    pub(super) with_stamp: bool,
    pub(super) fetch: FetchOptions,
}

impl HitsRequest {
    /// Takes the options that it knows, and leaves the others.
    pub fn from_options(options: &mut JsonOptions<'_>) -> Result<Self> {
        let mut fetch = FetchOptions::from_options(options)?;
        let stored = options.peek("stored_fields");
        let with_id = stored.is_none_or(|it| json::as_list(it) != ["_none_"]);
        fetch.fields.extend(FieldRequest::parse_list(options, "stored_fields", Retrieval::Stored)?);
        let has_source = stored.is_none() || fetch.fields.iter().any(FieldRequest::is_source);
        let sort = Sort::parse(options.take("sort"))?;
        options.allow_only("explain", &["false"])?;
        // Clients send this with an empty value.
        if options
            .peek("script_fields")
            .is_some_and(|it| it.as_object().is_some_and(|it| it.is_empty()))
        {
            options.take("script_fields");
        }
        let mut count = |key, default| {
            Ok::<_, Error>(options.parsed::<u32>(key)?.map_or(default, |it| it as usize))
        };
        Ok(Self {
            from: count("from", 0)?,
            size: count("size", 3)?,
            with_scores: options.parsed("track_scores")?.unwrap_or(false) || sort.needs_scores(),
            sort,
            source: parse_source(options.take("_source").unwrap_or(&has_source.into()))?,
            with_id,
            with_version: options.parsed("version")?.unwrap_or(false),
            with_stamp: options.parsed("seq_no_primary_term")?.unwrap_or(false),
            fetch,
        })
    }

    /// Rejects hits that reach beyond an index's `max_inner_result_window`. `what` names the request.
    pub fn check_window(&self, what: &str, mapping: &Mapping) -> Result<()> {
        mapping.settings().check_inner_window(what, self.from + self.size)
    }
}

fn parse_source(source: &Value) -> Result<Option<FieldFilter>> {
    let names = |value: Option<&Value>| {
        let listed = value.map(json::as_list).unwrap_or_default();
        listed
            .iter()
            .map(|name| json::text("_source", name).map(String::from))
            .collect::<Result<Vec<_>>>()
    };
    let (includes, excludes) = match source {
        _ if source == false || source == "false" => return Ok(None),
        _ if source == true || source == "true" => (Vec::new(), Vec::new()),
        Value::Object(_) => {
            let mut options = JsonOptions::new("_source", source)?;
            let [includes, excludes] = [["includes", "include"], ["excludes", "exclude"]]
                .map(|[name, legacy]| names(options.take(name).or(options.take(legacy))));
            options.finish()?;
            (includes?, excludes?)
        }
        _ => (names(Some(source))?, Vec::new()),
    };
    FieldFilter::for_source(includes, excludes).map(Some).map_err(Error::illegal)
}
