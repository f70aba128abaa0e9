//! What an answer shows of a document: `_source`, its filters, `fields` and `stored_fields`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use pawl_cluster::limits::MAX_FILTER_PATTERN_BYTES;
use pawl_cluster::search::{Mapping, legacy_boolean, matches_pattern};
use serde_json::value::RawValue;

use crate::http::context::Api;
use crate::http::wire::error::{ApiError, Result, abbreviate};
use crate::http::wire::json::{self, FieldFilter, Fields};
use crate::http::wire::params::{Params, split_list};
use crate::http::wire::response::JsonWriter;

const SOURCE: &str = "_source";
/// Each has an older name too.
const INCLUDES: [&str; 2] = ["_source_includes", "_source_include"];
const EXCLUDES: [&str; 2] = ["_source_excludes", "_source_exclude"];
const FIELDS: &str = "fields";
const STORED_FIELDS: &str = "stored_fields";
/// Preparing to look for one field takes about as long as parsing this much.
const PATH_COST_BYTES: usize = 64;

#[derive(Clone, Debug)]
enum SourceFilter {
    Excluded,
    Full,
    Filtered(Arc<FieldFilter>),
}

/// Fields whose values are listed beside the source, or in its place.
#[derive(Debug)]
struct FieldList {
    paths: BTreeSet<String>,
    /// Whether only those count that the mapping marks with `store`.
    only_stored: bool,
}

/// What was asked for. A part that is absent is left to a default.
#[derive(Clone, Debug, Default)]
pub(crate) struct Projection {
    source: Option<SourceFilter>,
    field_list: Option<Arc<FieldList>>,
}

/// The two parts of an answer, as JSON.
#[derive(Debug, Default)]
pub(crate) struct Projected {
    pub source: Option<Bytes>,
    pub fields: Option<Vec<u8>>,
}

impl Projected {
    pub fn render(&self, out: &mut JsonWriter<'_>) {
        if let Some(source) = &self.source {
            out.raw("_source", source);
        }
        if let Some(fields) = &self.fields {
            out.raw("fields", fields);
        }
    }
}

impl Projection {
    pub fn from_params(params: &mut Params<'_>) -> Result<Self> {
        let mut with_legacy_name = |[name, legacy]: [&'static str; 2]| {
            Ok::<_, ApiError>(params.list(name)?.or(params.list(legacy)?))
        };
        let (includes, excludes) = (with_legacy_name(INCLUDES)?, with_legacy_name(EXCLUDES)?);
        params.normalize_boolean(SOURCE);
        let source = match params.text(SOURCE)?.as_deref() {
            Some("false") => Some(SourceFilter::Excluded),
            None if includes.is_none() && excludes.is_none() => None,
            Some("true") | None => Some(source_filter(includes, excludes)?),
            Some(list) => Some(source_filter(includes.or(Some(split_list(list))), excludes)?),
        };
        Ok(Self {
            source,
            field_list: parse_field_list(params.list(FIELDS)?, params.list(STORED_FIELDS)?)?,
        })
    }

    /// Takes its fields out of an action line, one of an mget's `docs`, or an update's body.
    pub fn from_json(fields: &mut Fields<'_>, is_typed: bool) -> Result<Self> {
        let mut take = |name: &str| {
            let position = fields.iter().position(|(key, _)| key == name)?;
            Some(fields.remove(position).1).filter(|value| !json::is_null(value))
        };
        let source = take(SOURCE).map(|value| parse_source_filter(value, is_typed)).transpose()?;
        let [plain, stored] = [FIELDS, STORED_FIELDS]
            .map(|name| take(name).map(|it| parse_names(name, it)).transpose());
        Ok(Self { source, field_list: parse_field_list(plain?, stored?)? })
    }

    /// With what it leaves open taken from `default`.
    pub fn or(self, default: &Self) -> Self {
        Self {
            source: self.source.or_else(|| default.source.clone()),
            field_list: self.field_list.or_else(|| default.field_list.clone()),
        }
    }

    /// A read shows the whole source, unless it asks for something else.
    pub fn or_full_source(self) -> Self {
        if self.source.is_none() && self.field_list.is_none() {
            return Self { source: Some(SourceFilter::Full), field_list: None };
        }
        self
    }

    pub fn includes_source(&self) -> bool {
        !matches!(self.source(), SourceFilter::Excluded)
    }

    pub fn includes_anything(&self) -> bool {
        self.includes_source() || self.field_list.is_some()
    }

    /// About how much memory it takes, with the defaults that it shares with other items left out.
    pub fn size_bytes(&self) -> usize {
        let filter_bytes = match &self.source {
            Some(SourceFilter::Filtered(filter)) if Arc::strong_count(filter) == 1 => {
                filter.pattern_bytes()
            }
            _ => 0,
        };
        let unshared =
            self.field_list.iter().filter(|field_list| Arc::strong_count(field_list) == 1);
        let path_bytes: usize =
            unshared.flat_map(|field_list| &field_list.paths).map(|path| path.len() + 1).sum();
        // At worst each pattern is one letter and a comma, and has a string to itself.
        (filter_bytes + path_bytes) * size_of::<String>()
    }

    /// The work of showing a source, as so many bytes of parsing.
    pub fn cost(&self, bytes: usize) -> usize {
        let field_list_cost =
            self.field_list.as_ref().map_or(0, |it| bytes + it.paths.len() * PATH_COST_BYTES);
        field_list_cost
            + if let SourceFilter::Filtered(filter) = self.source() {
                filter.cost(bytes)
            } else {
                bytes
            }
    }

    pub async fn apply(&self, source: Option<&Bytes>, index: &str, api: &Api) -> Projected {
        let Some(full_source) = source else { return Projected::default() };
        let source = match self.source() {
            SourceFilter::Excluded => None,
            SourceFilter::Full => Some(full_source.clone()),
            SourceFilter::Filtered(filter) => {
                let (filter, full_source) = (filter.clone(), full_source.clone());
                Some(
                    api.workers
                        .run(filter.cost(full_source.len()), move || filter.apply(&full_source))
                        .await
                        .into(),
                )
            }
        };
        let Some(field_list) = self.field_list.clone() else {
            return Projected { source, fields: None };
        };
        let catalog = api.client.catalog();
        let mapping = catalog.index_named(index).and_then(|it| catalog.mapping(it.id)).cloned();
        let (mapping, full_source) = (mapping.unwrap_or_default(), full_source.clone());
        let cost =
            full_source.len() + (mapping.field_count() + field_list.paths.len()) * PATH_COST_BYTES;
        Projected {
            source,
            fields: api.workers.run(cost, move || field_list.extract(&full_source, &mapping)).await,
        }
    }

    #[cfg(feature = "fuzzing")]
    pub fn filter(&self) -> Option<&FieldFilter> {
        if let SourceFilter::Filtered(filter) = self.source() { Some(filter) } else { None }
    }

    fn source(&self) -> &SourceFilter {
        match (&self.source, &self.field_list) {
            (Some(source), _) => source,
            (None, Some(field_list)) if field_list.paths.contains(SOURCE) => &SourceFilter::Full,
            (None, _) => &SourceFilter::Excluded,
        }
    }
}

impl FieldList {
    /// An object with an array for each path that has values, if any has.
    fn extract(&self, source: &[u8], mapping: &Mapping) -> Option<Vec<u8>> {
        // A pattern stands only for stored fields, also in `fields`.
        let is_requested = |path| self.paths.iter().any(|pattern| matches_pattern(pattern, path));
        let mut stored = BTreeMap::<&str, Vec<&str>>::new();
        let mut plain = if self.only_stored { BTreeSet::new() } else { self.paths.clone() };
        for (path, in_source) in mapping.stored_fields().filter(|(path, _)| is_requested(path)) {
            stored.entry(in_source).or_default().push(path);
            plain.remove(path);
        }
        let requested =
            plain.iter().cloned().chain(stored.keys().map(|it| it.to_string())).collect();
        let mut arrays = BTreeMap::<&str, Vec<u8>>::new();
        let mut add = |path, value: &[u8]| {
            let array = arrays.entry(path).or_default();
            array.push(if array.is_empty() { b'[' } else { b',' });
            array.extend_from_slice(value);
        };
        json::values_at(source, &requested, |in_source, token| {
            for path in stored.get(in_source).into_iter().flatten() {
                if let Some(value) = mapping.stored_value(path, token) {
                    add(*path, value.to_string().as_bytes());
                }
            }
            if plain.contains(in_source) && token != b"null" {
                add(in_source, token);
            }
        });
        let mut out = Vec::new();
        for (path, array) in arrays {
            out.push(if out.is_empty() { b'{' } else { b',' });
            serde_json::to_writer(&mut out, path).expect("a vector grows");
            out.extend([&b":"[..], &array, b"]"].concat());
        }
        (!out.is_empty()).then(|| [out, b"}".into()].concat())
    }
}

fn source_filter(
    includes: Option<Vec<String>>,
    excludes: Option<Vec<String>>,
) -> Result<SourceFilter> {
    match (includes.unwrap_or_default(), excludes.unwrap_or_default()) {
        (includes, excludes) if includes.is_empty() && excludes.is_empty() => {
            Ok(SourceFilter::Full)
        }
        (includes, excludes) => Ok(SourceFilter::Filtered(
            FieldFilter::for_source(includes, excludes).map_err(ApiError::illegal_argument)?.into(),
        )),
    }
}

fn parse_field_list(
    plain: Option<Vec<String>>,
    stored: Option<Vec<String>>,
) -> Result<Option<Arc<FieldList>>> {
    let (paths, only_stored) = match (plain, stored) {
        (None, None) => return Ok(None),
        (Some(paths), None) => (paths, false),
        (None, Some(paths)) => (paths, true),
        (Some(_), Some(_)) => {
            return Err(ApiError::validation_failed("give [fields] or [stored_fields], not both"));
        }
    };
    ApiError::check_size(
        "the list of fields",
        paths.iter().map(|it| it.len() + 1).sum(),
        MAX_FILTER_PATTERN_BYTES,
    )?;
    Ok(Some(Arc::new(FieldList { paths: paths.into_iter().collect(), only_stored })))
}

/// `_source` in JSON is a boolean, a pattern, an array of them, or an object with two of those.
fn parse_source_filter(value: &RawValue, is_typed: bool) -> Result<SourceFilter> {
    let flag = |text: &str| if is_typed { legacy_boolean(text) } else { text.parse().ok() };
    match json::scalar(value).as_deref().and_then(flag) {
        Some(true) => return Ok(SourceFilter::Full),
        Some(false) => return Ok(SourceFilter::Excluded),
        None if !json::is_object(value) => {
            return source_filter(Some(parse_names(SOURCE, value)?), None);
        }
        None => {}
    }
    let (mut includes, mut excludes) = (None, None);
    for (name, value) in json::fields(value.get()).map_err(ApiError::invalid_structure)? {
        match &*name {
            "includes" | "include" => includes = Some(parse_names(&name, value)?),
            "excludes" | "exclude" => excludes = Some(parse_names(&name, value)?),
            // Pawl has no vectors to leave out.
            "exclude_vectors" => {}
            _ => {
                return Err(ApiError::invalid_structure(format!(
                    "[_source] has an unknown key [{}]",
                    abbreviate(&name)
                )));
            }
        }
    }
    source_filter(includes, excludes)
}

fn parse_names(field: &str, value: &RawValue) -> Result<Vec<String>> {
    let type_error = |cause| {
        ApiError::invalid_structure(format!(
            "[{field}] must be a string or an array of strings{cause}"
        ))
    };
    let values = match value.get().starts_with('[') {
        true => json::items(value, MAX_FILTER_PATTERN_BYTES)
            .map_err(|cause| type_error(format!(": {cause}")))?,
        false => vec![value],
    };
    values
        .into_iter()
        .map(|value| serde_json::from_str(value.get()).map_err(|_| type_error(String::new())))
        .collect()
}
