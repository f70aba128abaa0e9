//! The options that control how a search response is rendered.
//!
//! A scroll stores them as JSON for its later pages, so the field names are part of a format.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{RawSearchBody, common_params};
use crate::http::api::document::Projection;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::json;
use crate::http::wire::params::{Params, split_list};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct ResponseOptions {
    /// Whether the request is typed, and so gets a response in the style of Elasticsearch 2.
    pub is_typed: bool,
    /// Whether each hit includes `_type` even if the request is typeless.
    pub shows_type: bool,
    /// Whether hits have no `_id`, as with `"stored_fields": "_none_"`.
    pub hides_id: bool,
    pub shows_version: bool,
    pub shows_stamp: bool,
    /// The number of matches to count. `None` disables counting.
    pub count_to: Option<u64>,
    /// Whether the total is a number, rather than an object.
    pub is_total_plain: bool,
    pub has_typed_keys: bool,
    /// Whether the request has a sort, in which case each hit includes its sort values.
    pub is_sorted: bool,
    /// Whether the sort values end with the hit's position, which makes them unique within a point
    /// in time.
    pub shows_position: bool,
    /// Whether the first page has no hits, as with Elasticsearch 2's `search_type=scan`.
    pub skips_first_page: bool,
    /// `_source`, `fields` and `stored_fields`, in the form that they have in a body.
    shown: Map<String, Value>,
}

impl ResponseOptions {
    pub fn parse(
        raw_body: &mut RawSearchBody,
        is_typed: bool,
        params: &mut Params<'_>,
    ) -> Result<Self> {
        let mut body_params =
            raw_body.take_scalars(&["version", "seq_no_primary_term", "track_total_hits"])?;
        body_params.allows_legacy_booleans = is_typed;
        let mut flag = |name| {
            Ok::<_, ApiError>(params.flag(name)?.or(body_params.flag(name)?).unwrap_or(false))
        };
        let (shows_version, shows_stamp) = (flag("version")?, flag("seq_no_primary_term")?);
        let has_typed_keys = flag("typed_keys")?;
        let is_total_plain = flag("rest_total_hits_as_int")? || is_typed;
        let tracked = params.text("track_total_hits")?.map(String::from);
        let tracked = tracked.or(body_params.text("track_total_hits")?.map(String::from));
        if params.flag("include_named_queries_score")? == Some(true) {
            raw_body.0.insert("include_named_queries_score".into(), true.into());
        }
        let shown = take_projection_fields(raw_body, is_typed, params)?;
        let options = Self {
            hides_id: shown
                .get("stored_fields")
                .is_some_and(|it| *it == "_none_" || *it == json!(["_none_"])),
            is_typed,
            shows_version,
            shows_stamp,
            count_to: common_params::parse_count_limit(tracked.as_deref(), is_total_plain)?,
            is_total_plain,
            has_typed_keys,
            shown,
            ..Self::default()
        };
        options.projection().map(|_| options)
    }

    /// Gives inner hits the dialect of the response that they are part of.
    pub fn inherit_from(&mut self, outer: &Self) {
        self.shows_type = outer.shows_type || outer.is_typed;
        self.is_total_plain = outer.is_total_plain;
        self.count_to = Some(u64::MAX);
    }

    pub fn projection(&self) -> Result<Projection> {
        let text = serde_json::to_string(&self.shown).expect("a JSON map can be serialised");
        let mut fields = json::fields(&text).map_err(ApiError::malformed_body)?;
        Ok(Projection::from_json(&mut fields, self.is_typed)?.or_full_source())
    }
}

/// Merges the projection options of the body and the URL into the body's form.
fn take_projection_fields(
    raw_body: &mut RawSearchBody,
    is_typed: bool,
    params: &mut Params<'_>,
) -> Result<Map<String, Value>> {
    let names = ["_source", "fields", "stored_fields"];
    let mut projection: Map<_, _> =
        names.iter().filter_map(|name| raw_body.0.shift_remove_entry(*name)).collect();
    for name in ["fields", "stored_fields"] {
        projection.extend(params.list(name)?.map(|fields| (name.into(), fields.into())));
    }

    let mut with_legacy_name = |[name, legacy]: [&'static str; 2]| {
        Ok::<_, ApiError>(params.list(name)?.or(params.list(legacy)?))
    };
    let includes = with_legacy_name(["_source_includes", "_source_include"])?;
    let excludes = with_legacy_name(["_source_excludes", "_source_exclude"])?;
    params.normalize_boolean("_source");
    let source = match params.text("_source")?.as_deref() {
        Some("false") => Some(json!(false)),
        None if includes.is_none() && excludes.is_none() => None,
        list => {
            let includes = includes.or(list.filter(|list| *list != "true").map(split_list));
            Some(
                json!({ "includes": includes.unwrap_or_default(), "excludes": excludes.unwrap_or_default() }),
            )
        }
    };
    projection.extend(source.map(|source| ("_source".into(), source)));

    // Since Elasticsearch 7, `fields` returns values as the mapping reads them, which the partitions
    // do.
    if !is_typed {
        raw_body.0.extend(projection.shift_remove_entry("fields"));
    }
    raw_body
        .0
        .extend(params.list("docvalue_fields")?.map(|it| ("docvalue_fields".into(), it.into())));
    Ok(projection)
}
