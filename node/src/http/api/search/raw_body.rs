//! The JSON of a search, from which each API takes the fields that it handles itself.

use bytes::Bytes;
use pawl_cluster::MemoryReservation;
use pawl_cluster::limits::MAX_SEARCH_BODY_BYTES;
use pawl_proto::SearchSpec;
use serde_json::{Map, Value, json};

use super::common_params::parse_count;
use crate::http::context::Api;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::json;
use crate::http::wire::params::{self, Params};
use crate::http::wire::request::Request;

/// A parsed body uses at most about this many times its size in memory.
const PARSED_SIZE_FACTOR: usize = 32;

/// The top-level fields of a search body that have not been consumed yet. Null fields are dropped.
#[derive(Debug, Default)]
pub(crate) struct RawSearchBody(pub Map<String, Value>);

impl RawSearchBody {
    /// Parses the result of [`Self::text_of`].
    pub async fn from_request(api: &Api, request: &mut Request<'_>) -> Result<Self> {
        Self::parse(api, Self::text_of(request)?, request.reservation).await
    }

    /// Returns the body, or the `source` parameter, which serves clients that cannot send a body
    /// with GET.
    pub fn text_of(request: &mut Request<'_>) -> Result<Bytes> {
        request.params.ignore(&["source_content_type"]);
        let in_url = request.params.text("source")?.map(|text| Bytes::from(text.into_owned()));
        if in_url.is_some() && request.has_body() {
            return Err(ApiError::illegal_argument(
                "give a body or the parameter [source], not both",
            ));
        }
        Ok(in_url.unwrap_or(request.body.clone()))
    }

    pub async fn parse(api: &Api, body: Bytes, reservation: &MemoryReservation) -> Result<Self> {
        ApiError::check_size("the search", body.len(), MAX_SEARCH_BODY_BYTES)?;
        reservation.grow(PARSED_SIZE_FACTOR * body.len())?;
        let bytes = body.len();
        let parse = move || match body.trim_ascii() {
            [] => Ok(Map::new()),
            _ => serde_json::from_str(json::check_object(&body, 0)?).map_err(|it| it.to_string()),
        };
        let mut fields = api.workers.run(bytes, parse).await.map_err(ApiError::malformed_body)?;
        fields.retain(|_, value| !value.is_null());
        Ok(Self(fields))
    }

    /// Converts `q` and its options to a `query_string` query. Fails if the body also has a query.
    pub fn take_query_string(&mut self, params: &mut Params<'_>) -> Result<()> {
        let mut query = Map::new();
        let same = ["default_operator", "analyzer", "analyze_wildcard", "lenient"]
            .map(|name| (name, name));
        let has_q = params.peek("q").is_some();
        ["analyze_wildcard", "lenient"].iter().for_each(|name| params.normalize_boolean(name));
        for (param, option) in [("q", "query"), ("df", "default_field")].into_iter().chain(same) {
            let Some(text) = params.text(param)? else { continue };
            if !has_q {
                return Err(ApiError::illegal_argument(format!(
                    "the parameter [{param}] needs [q]"
                )));
            }
            query.insert(option.into(), text.into());
        }
        if has_q && self.0.insert("query".into(), json!({ "query_string": query })).is_some() {
            return Err(ApiError::illegal_argument(
                "give a [query] or the parameter [q], not both",
            ));
        }
        Ok(())
    }

    /// Validates `terminate_after` from the URL or the body, and puts it in the body for the
    /// partitions to read.
    pub fn take_terminate_after(&mut self, params: &mut Params<'_>) -> Result<()> {
        const NAME: &str = "terminate_after";
        let in_body = parse_count(&mut self.take_scalars(&[NAME])?, NAME)?;
        self.0.extend(
            parse_count(params, NAME)?.or(in_body).map(|limit| (NAME.into(), limit.into())),
        );
        Ok(())
    }

    /// Appends the keys of `sort=a:desc,b` to those of the body.
    pub fn take_sort(&mut self, params: &mut Params<'_>) -> Result<()> {
        for key in params.list("sort")?.unwrap_or_default() {
            self.add_sort(match key.rsplit_once(':') {
                Some((name, order))
                    if ["asc", "desc"].iter().any(|it| it.eq_ignore_ascii_case(order)) =>
                {
                    json!({ name: order })
                }
                _ => key.into(),
            });
        }
        Ok(())
    }

    pub fn add_sort(&mut self, key: Value) {
        match self.0.entry("sort").or_insert(json!([])) {
            Value::Array(keys) => keys.push(key),
            one => *one = json!([one.take(), key]),
        }
    }

    /// Removes the named scalar fields, and returns them as parameters.
    pub fn take_scalars(&mut self, names: &[&str]) -> Result<Params<'static>> {
        let taken: Map<_, _> =
            names.iter().filter_map(|name| self.0.shift_remove_entry(*name)).collect();
        let mut params = Params::new(params::ParamLocation::Body("the search"), Vec::new());
        params.add_values(&taken).map(|()| params)
    }

    /// Wraps the remaining fields in a spec for the partitions.
    pub fn into_spec(self, api: &Api) -> SearchSpec {
        let body = Value::Object(self.0).to_string().into();
        SearchSpec { body, now_ms: api.client.wall_ms(), ..SearchSpec::default() }
    }
}
