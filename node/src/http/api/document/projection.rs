//! Selects the parts of a document that a response contains: `_source`, its filters, `fields` and
//! `stored_fields`.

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
/// These two parameters each have a current name and a legacy name.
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

/// Fields whose values are returned in addition to the source, or instead of it.
#[derive(Debug)]
struct FieldList {
    paths: BTreeSet<String>,
    /// Whether to return only the fields that the mapping marks with `store`.
    only_stored: bool,
}

/// The parts of a document that a request asks for. `None` means that the default applies.
#[derive(Clone, Debug, Default)]
pub(crate) struct Projection {
    source: Option<SourceFilter>,
    field_list: Option<Arc<FieldList>>,
}

/// The `_source` and `fields` of one document in a response, as JSON.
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

    /// Removes the projection's fields from a bulk action line, an mget item or an update body, and
    /// parses them.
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

    /// Fills in the unspecified parts from `default`.
    pub fn or(self, default: &Self) -> Self {
        Self {
            source: self.source.or_else(|| default.source.clone()),
            field_list: self.field_list.or_else(|| default.field_list.clone()),
        }
    }

    /// Applies the default for reads: the full source, unless the request asks for something else.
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

    /// Estimates the memory that the projection uses, excluding defaults that are shared with other
    /// items.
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
        // In the worst case, each pattern is one letter and a comma, and needs its own `String`.
        (filter_bytes + path_bytes) * size_of::<String>()
    }

    /// The cost of projecting a source of `bytes`, in equivalent bytes of parsing.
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
                let filter = filter.clone();
                let full_source = full_source.clone();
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
        let mapping = mapping.unwrap_or_default();
        let full_source = full_source.clone();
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
    /// Returns a JSON object that maps each requested path to an array of its values, or `None` if
    /// there are no values.
    fn extract(&self, source: &[u8], mapping: &Mapping) -> Option<Vec<u8>> {
        // Wildcards match only stored fields, even in `fields`. `stored` maps a path in the source
        // to the stored fields that take their values from it.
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
            serde_json::to_writer(&mut out, path).expect("writing to a vector cannot fail");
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

/// Parses `_source` in a body: a boolean, a pattern, an array of patterns, or an object with
/// `includes` and `excludes`.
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
            // Pawl has no vector fields to exclude.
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
