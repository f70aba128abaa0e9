//! Parses the body and the parameters of a reindex.

use pawl_cluster::search::SLICE_QUERY;
use pawl_proto::Script;
use serde_json::{Map, Value, json};

use crate::http::api::by_query::{self, JobKind, JobOptions};
use crate::http::api::document::{self, Projection};
use crate::http::api::search::RawSearchBody;
use crate::http::context::Api;
use crate::http::resolve;
use crate::http::wire::error::{ApiError, Result, abbreviate};
use crate::http::wire::params::{ParamLocation, Params};
use crate::http::wire::request::Request;
use crate::http::wire::{json, names};

/// Options of a search that would change which documents or fields are copied, in ways that
/// Elasticsearch does not allow either.
const NOT_FOR_REINDEX: [&str; 3] = ["from", "stored_fields", "fields"];
const DEST_FIELDS: [&str; 6] = ["index", "type", "op_type", "version_type", "routing", "pipeline"];

pub(super) struct ReindexConfig {
    pub job: JobOptions,
    pub source: Source,
    pub dest: Destination,
    pub script: Option<Script>,
}

pub(super) struct Source {
    /// An index expression.
    pub names: String,
    /// A list of types.
    pub doc_types: Option<String>,
    pub projection: Projection,
}

#[derive(Clone)]
pub(super) struct Destination {
    pub index: String,
    /// By default, each document keeps its type.
    pub doc_type: Option<String>,
    pub must_be_alias: bool,
    pub mode: WriteMode,
    pub routing: Routing,
}

/// What happens to a document that the destination already has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WriteMode {
    Overwrite,
    /// It is kept, and counts as a conflict.
    Create,
    /// It is replaced if its version is lower than the source's.
    External,
    /// It is replaced unless its version is higher than the source's.
    ExternalGte,
}

#[derive(Clone)]
pub(super) enum Routing {
    Keep,
    Discard,
    Set(String),
}

impl ReindexConfig {
    /// Parses a request. Also returns the `query` and `sort` of its source.
    pub async fn from_request(
        api: &Api,
        request: &mut Request<'_>,
    ) -> Result<(Self, RawSearchBody)> {
        let mut body =
            RawSearchBody::parse(api, request.required_body()?, request.reservation).await?;
        let mut body_params = body.take_scalars(&["conflicts", "max_docs", "size"])?;
        let mut search = RawSearchBody(take_object(&mut body, "source")?);
        let dest = take_object(&mut body, "dest")?;
        let script = body.0.shift_remove("script");
        if let Some(key) = body.0.keys().next() {
            return Err(unknown_field("reindex", key));
        }

        let scroll_size = take_size(&mut search)?;
        let source = Source::parse(&mut search)?;
        let params = &mut request.params;
        let job = JobOptions::parse(params, &mut body_params, scroll_size, JobKind::Reindex)?;
        let dest = Destination::parse(api, &dest, params.flag("require_alias")?.unwrap_or(false))?;
        params.finish()?;
        if source.names.is_empty() {
            return Err(ApiError::validation_failed(
                "use _all if you really want to copy from all existing indexes",
            ));
        }

        let script = match script {
            Some(script) => Some(by_query::parse_script(api, script, false, &job, request).await?),
            None => None,
        };
        Ok((Self { job, source, dest, script }, search))
    }
}

impl Source {
    /// Removes everything except `query` and `sort` from `search`.
    fn parse(search: &mut RawSearchBody) -> Result<Self> {
        if search.0.contains_key("remote") {
            return Err(ApiError::unsupported(
                "[source.remote] in a reindex. Use `pawl import` to copy from another cluster",
            ));
        }
        // A null query would otherwise mean no query, and so copy every document.
        if search.0.get("query") == Some(&Value::Null) {
            return Err(ApiError::invalid_structure("[query] must not be null"));
        }
        search.0.retain(|_, value| !value.is_null());

        if let Some(slice) = search.0.shift_remove("slice") {
            restrict_to_slice(search, &slice)?;
        }
        let names = take_list(search, "index")?.unwrap_or_default();
        let doc_types = take_list(search, "type")?.filter(|types| types != names::DEFAULT_TYPE);
        let filter: Map<_, _> = search.0.shift_remove_entry("_source").into_iter().collect();
        let filter = Value::from(filter).to_string();
        let mut fields = json::fields(&filter).map_err(ApiError::malformed_body)?;
        let projection = Projection::from_json(&mut fields, false)?.or_full_source();
        if !projection.includes_source() {
            return Err(ApiError::validation_failed(
                "_source:false is not supported in this context",
            ));
        }

        match search.0.iter().find(|(key, _)| !["query", "sort"].contains(&key.as_str())) {
            None => Ok(Self { names, doc_types, projection }),
            Some((key, _)) if NOT_FOR_REINDEX.contains(&key.as_str()) => {
                Err(ApiError::validation_failed(format!("{key} is not supported in this context")))
            }
            Some((key, _)) if key == "runtime_mappings" => {
                Err(ApiError::unsupported(format!("[source.{key}] in a reindex")))
            }
            Some((key, value)) => Err(ApiError::invalid_structure(format!(
                "Unknown key for a {} in [{}].",
                token_name(value),
                abbreviate(key)
            ))),
        }
    }
}

impl Destination {
    fn parse(api: &Api, fields: &Map<String, Value>, must_be_alias: bool) -> Result<Self> {
        if let Some(key) = fields.keys().find(|key| !DEST_FIELDS.contains(&key.as_str())) {
            return Err(unknown_field("dest", key));
        }
        let mut params = Params::new(ParamLocation::Body("[dest]"), Vec::new());
        params.add_values(fields)?;
        document::reject_ingest(&mut params)?;

        let modes = [
            ("internal", WriteMode::Overwrite),
            ("external", WriteMode::External),
            ("external_gt", WriteMode::External),
            ("external_gte", WriteMode::ExternalGte),
        ];
        let mode = params.choice("version_type", &modes)?.unwrap_or(WriteMode::Overwrite);
        let mode = match params.choice("op_type", &[("index", false), ("create", true)])? {
            None | Some(false) => mode,
            Some(true) if mode == WriteMode::Overwrite => WriteMode::Create,
            Some(true) => {
                return Err(ApiError::validation_failed(
                    "create operations only support internal versioning. use index instead",
                ));
            }
        };
        let routing = match params.text("routing")?.as_deref() {
            None | Some("keep") => Routing::Keep,
            Some("discard") => Routing::Discard,
            Some(other) => {
                Routing::Set(other.strip_prefix('=').map(String::from).ok_or_else(|| {
                    ApiError::validation_failed(
                        "routing must be unset, [keep], [discard] or [=<some new value>]",
                    )
                })?)
            }
        };

        let index = params.text("index")?;
        let index = index.ok_or_else(|| ApiError::validation_failed("index must be specified"))?;
        let index = resolve::date_math(api, &index)?;
        names::check_index_name(&index)?;
        let doc_type = params.text("type")?.map(String::from);
        Ok(Self { index: index.into(), doc_type, must_be_alias, mode, routing })
    }
}

/// Limits the query to one of several disjoint parts of its matches, which a client copies with one
/// request each.
fn restrict_to_slice(search: &mut RawSearchBody, slice: &Value) -> Result<()> {
    let mut params = Params::new(ParamLocation::Body("[slice]"), Vec::new());
    params.add_values(slice.as_object().unwrap_or(&Map::new()))?;
    // Any field gives disjoint slices that cover all the matches, and so does the id.
    params.text("field")?;
    let slice = params.number::<u32>("id")?.zip(params.number::<u32>("max")?);
    params.finish()?;
    let (id, max) = slice.filter(|(id, max)| id < max && *max > 1).ok_or_else(|| {
        ApiError::illegal_argument("[slice] needs a [max] above 1, and an [id] below [max]")
    })?;
    let query = search.0.entry("query").or_insert(json!({ "match_all": {} }));
    let filter = json!({ SLICE_QUERY: { "id": id, "max": max } });
    *query = json!({ "bool": { "must": query.take(), "filter": filter } });
    Ok(())
}

fn take_object(body: &mut RawSearchBody, name: &str) -> Result<Map<String, Value>> {
    match body.0.shift_remove(name) {
        None => Ok(Map::new()),
        Some(Value::Object(fields)) => Ok(fields),
        Some(_) => Err(ApiError::malformed_body(format!("[{name}] must be an object"))),
    }
}

/// Takes a string or an array of strings, as a comma-separated list.
fn take_list(search: &mut RawSearchBody, name: &str) -> Result<Option<String>> {
    let list = match search.0.shift_remove(name) {
        None => return Ok(None),
        Some(Value::Array(items)) => {
            items.iter().map(Value::as_str).collect::<Option<Vec<_>>>().map(|it| it.join(","))
        }
        Some(one) => one.as_str().map(String::from),
    };
    let invalid = || {
        ApiError::malformed_body(format!("[source.{name}] must be a string or a list of strings"))
    };
    list.map(Some).ok_or_else(invalid)
}

/// Takes the number of documents in a page.
fn take_size(search: &mut RawSearchBody) -> Result<Option<usize>> {
    let Some(text) = search.take_scalars(&["size"])?.text("size")? else { return Ok(None) };
    text.parse().map(Some).map_err(|_| {
        let cause = format!("For input string: \"{}\"", abbreviate(&text));
        ApiError::malformed_body("[source.size] must be a whole number")
            .caused_by(ApiError::bad_request("number_format_exception", cause))
    })
}

fn unknown_field(object: &str, key: &str) -> ApiError {
    ApiError::malformed_body(format!("[{object}] unknown field [{}]", abbreviate(key)))
}

/// The name that Elasticsearch's errors give the start of a value.
fn token_name(value: &Value) -> &'static str {
    match value {
        Value::Object(_) => "START_OBJECT",
        Value::Array(_) => "START_ARRAY",
        Value::String(_) => "VALUE_STRING",
        Value::Number(_) => "VALUE_NUMBER",
        Value::Bool(_) => "VALUE_BOOLEAN",
        Value::Null => "VALUE_NULL",
    }
}
