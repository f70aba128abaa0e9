//! What an answer shows of a document: `_source`, its filters, `fields` and `stored_fields`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use pawl_cluster::limits::PATTERN_BYTES;
use pawl_cluster::search::{Mapping, legacy_boolean, matches_pattern};
use serde_json::value::RawValue;

use crate::http::Api;
use crate::http::error::{ApiError, Result, brief};
use crate::http::json::{self, Fields, Filter};
use crate::http::params::{Params, split_list};
use crate::http::reply::Object;

const SOURCE: &str = "_source";
/// Each has an older name too.
const INCLUDES: [&str; 2] = ["_source_includes", "_source_include"];
const EXCLUDES: [&str; 2] = ["_source_excludes", "_source_exclude"];
const FIELDS: &str = "fields";
const STORED_FIELDS: &str = "stored_fields";
/// Preparing to look for one field takes about as long as parsing this much.
const PATH_COST_BYTES: usize = 64;

#[derive(Clone, Debug)]
enum Source {
    Nothing,
    Whole,
    Part(Arc<Filter>),
}

/// Fields whose values are listed beside the source, or in its place.
#[derive(Debug)]
struct Listed {
    paths: BTreeSet<String>,
    /// Whether only those count that the mapping marks with `store`.
    only_stored: bool,
}

/// What was asked for. A part that is absent is left to a default.
#[derive(Clone, Debug, Default)]
pub(in crate::http) struct Shape {
    source: Option<Source>,
    listed: Option<Arc<Listed>>,
}

/// The two parts of an answer, as JSON.
#[derive(Debug, Default)]
pub(in crate::http) struct Shown {
    pub source: Option<Bytes>,
    pub fields: Option<Vec<u8>>,
}

impl Shown {
    pub fn write(&self, out: &mut Object<'_>) {
        if let Some(source) = &self.source {
            out.raw("_source", source);
        }
        if let Some(fields) = &self.fields {
            out.raw("fields", fields);
        }
    }
}

impl Shape {
    pub fn from_params(params: &mut Params<'_>) -> Result<Self> {
        let mut either = |[name, old]: [&'static str; 2]| {
            Ok::<_, ApiError>(params.list(name)?.or(params.list(old)?))
        };
        let (includes, excludes) = (either(INCLUDES)?, either(EXCLUDES)?);
        params.normalize_boolean(SOURCE);
        let source = match params.text(SOURCE)?.as_deref() {
            Some("false") => Some(Source::Nothing),
            None if includes.is_none() && excludes.is_none() => None,
            Some("true") | None => Some(part(includes, excludes)?),
            Some(list) => Some(part(includes.or(Some(split_list(list))), excludes)?),
        };
        Ok(Self { source, listed: listed(params.list(FIELDS)?, params.list(STORED_FIELDS)?)? })
    }

    /// Takes its fields out of an action line, one of an mget's `docs`, or an update's body.
    pub fn from_json(fields: &mut Fields<'_>, is_typed: bool) -> Result<Self> {
        let mut take = |name: &str| {
            let position = fields.iter().position(|(given, _)| given == name)?;
            Some(fields.remove(position).1).filter(|value| !json::is_null(value))
        };
        let source = take(SOURCE).map(|value| source_in(value, is_typed)).transpose()?;
        let [plain, stored] =
            [FIELDS, STORED_FIELDS].map(|name| take(name).map(|it| names(name, it)).transpose());
        Ok(Self { source, listed: listed(plain?, stored?)? })
    }

    /// With what it leaves open taken from `default`.
    pub fn or(self, default: &Self) -> Self {
        Self {
            source: self.source.or_else(|| default.source.clone()),
            listed: self.listed.or_else(|| default.listed.clone()),
        }
    }

    /// A read shows the whole source, unless it asks for something else.
    pub fn or_whole(self) -> Self {
        if self.source.is_none() && self.listed.is_none() {
            return Self { source: Some(Source::Whole), listed: None };
        }
        self
    }

    pub fn shows_source(&self) -> bool {
        !matches!(self.source(), Source::Nothing)
    }

    pub fn shows_anything(&self) -> bool {
        self.shows_source() || self.listed.is_some()
    }

    /// About how much memory it takes, with the defaults that it shares with other items left out.
    pub fn size_bytes(&self) -> usize {
        let filter_bytes = match &self.source {
            Some(Source::Part(filter)) if Arc::strong_count(filter) == 1 => filter.pattern_bytes(),
            _ => 0,
        };
        let own = self.listed.iter().filter(|listed| Arc::strong_count(listed) == 1);
        let path_bytes: usize =
            own.flat_map(|listed| &listed.paths).map(|path| path.len() + 1).sum();
        // At worst each pattern is one letter and a comma, and has a string to itself.
        (filter_bytes + path_bytes) * size_of::<String>()
    }

    /// The work of showing a source, as so many bytes of parsing.
    pub fn cost(&self, bytes: usize) -> usize {
        let listing = self.listed.as_ref().map_or(0, |it| bytes + it.paths.len() * PATH_COST_BYTES);
        listing + if let Source::Part(filter) = self.source() { filter.cost(bytes) } else { bytes }
    }

    pub async fn show(&self, source: Option<&Bytes>, index: &str, api: &Api) -> Shown {
        let Some(whole) = source else { return Shown::default() };
        let source = match self.source() {
            Source::Nothing => None,
            Source::Whole => Some(whole.clone()),
            Source::Part(filter) => {
                let (filter, whole) = (filter.clone(), whole.clone());
                Some(
                    api.workers
                        .run(filter.cost(whole.len()), move || filter.apply(&whole))
                        .await
                        .into(),
                )
            }
        };
        let Some(listed) = self.listed.clone() else { return Shown { source, fields: None } };
        let catalog = api.client.catalog();
        let mapping = catalog.index_named(index).and_then(|it| catalog.mapping(it.id)).cloned();
        let (mapping, whole) = (mapping.unwrap_or_default(), whole.clone());
        let cost = whole.len() + (mapping.size() + listed.paths.len()) * PATH_COST_BYTES;
        Shown { source, fields: api.workers.run(cost, move || listed.list(&whole, &mapping)).await }
    }

    #[cfg(feature = "fuzzing")]
    pub fn filter(&self) -> Option<&Filter> {
        if let Source::Part(filter) = self.source() { Some(filter) } else { None }
    }

    fn source(&self) -> &Source {
        match (&self.source, &self.listed) {
            (Some(source), _) => source,
            (None, Some(listed)) if listed.paths.contains(SOURCE) => &Source::Whole,
            (None, _) => &Source::Nothing,
        }
    }
}

impl Listed {
    /// An object with an array for each path that has values, if any has.
    fn list(&self, source: &[u8], mapping: &Mapping) -> Option<Vec<u8>> {
        // A pattern stands only for stored fields, also in `fields`.
        let is_wanted = |path| self.paths.iter().any(|pattern| matches_pattern(pattern, path));
        let mut stored = BTreeMap::<&str, Vec<&str>>::new();
        let mut plain = if self.only_stored { BTreeSet::new() } else { self.paths.clone() };
        for (path, in_source) in mapping.stored_fields().filter(|(path, _)| is_wanted(path)) {
            stored.entry(in_source).or_default().push(path);
            plain.remove(path);
        }
        let wanted = plain.iter().cloned().chain(stored.keys().map(|it| it.to_string())).collect();
        let mut arrays = BTreeMap::<&str, Vec<u8>>::new();
        let mut add = |path, value: &[u8]| {
            let array = arrays.entry(path).or_default();
            array.push(if array.is_empty() { b'[' } else { b',' });
            array.extend_from_slice(value);
        };
        json::values_at(source, &wanted, |in_source, token| {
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

fn part(includes: Option<Vec<String>>, excludes: Option<Vec<String>>) -> Result<Source> {
    match (includes.unwrap_or_default(), excludes.unwrap_or_default()) {
        (includes, excludes) if includes.is_empty() && excludes.is_empty() => Ok(Source::Whole),
        (includes, excludes) => Ok(Source::Part(
            Filter::of_source(includes, excludes).map_err(ApiError::illegal)?.into(),
        )),
    }
}

fn listed(plain: Option<Vec<String>>, stored: Option<Vec<String>>) -> Result<Option<Arc<Listed>>> {
    let (paths, only_stored) = match (plain, stored) {
        (None, None) => return Ok(None),
        (Some(paths), None) => (paths, false),
        (None, Some(paths)) => (paths, true),
        (Some(_), Some(_)) => {
            return Err(ApiError::invalid("give [fields] or [stored_fields], not both"));
        }
    };
    ApiError::check_size(
        "the list of fields",
        paths.iter().map(|it| it.len() + 1).sum(),
        PATTERN_BYTES,
    )?;
    Ok(Some(Arc::new(Listed { paths: paths.into_iter().collect(), only_stored })))
}

/// `_source` in JSON is a boolean, a pattern, an array of them, or an object with two of those.
fn source_in(value: &RawValue, is_typed: bool) -> Result<Source> {
    let flag = |text: &str| if is_typed { legacy_boolean(text) } else { text.parse().ok() };
    match json::scalar(value).as_deref().and_then(flag) {
        Some(true) => return Ok(Source::Whole),
        Some(false) => return Ok(Source::Nothing),
        None if !json::is_object(value) => return part(Some(names(SOURCE, value)?), None),
        None => {}
    }
    let (mut includes, mut excludes) = (None, None);
    for (name, value) in json::fields(value.get()).map_err(ApiError::misshapen)? {
        match &*name {
            "includes" | "include" => includes = Some(names(&name, value)?),
            "excludes" | "exclude" => excludes = Some(names(&name, value)?),
            // Pawl has no vectors to leave out.
            "exclude_vectors" => {}
            _ => {
                return Err(ApiError::misshapen(format!(
                    "[_source] has an unknown key [{}]",
                    brief(&name)
                )));
            }
        }
    }
    part(includes, excludes)
}

fn names(field: &str, value: &RawValue) -> Result<Vec<String>> {
    let wrong = |cause| {
        ApiError::misshapen(format!("[{field}] must be a string or an array of strings{cause}"))
    };
    let values = match value.get().starts_with('[') {
        true => json::items(value, PATTERN_BYTES).map_err(|cause| wrong(format!(": {cause}")))?,
        false => vec![value],
    };
    values
        .into_iter()
        .map(|value| serde_json::from_str(value.get()).map_err(|_| wrong(String::new())))
        .collect()
}
