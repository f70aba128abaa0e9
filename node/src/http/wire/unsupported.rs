//! Recognises the routes of Elasticsearch 2 to 9 and of OpenSearch that Pawl does not serve.
//!
//! Every such route has a segment that starts with `_`. So any path that has one, and matches no
//! served route, is rejected as unsupported. [`FEATURES`] need not be complete: it only lets the
//! error name the feature.

use hyper::http::request::Parts;

use super::error::{ApiError, abbreviate};

/// Features, and the path segments that belong to them.
const FEATURES: [(&str, &str); 21] = [
    ("search templates", "_render"),
    ("data streams", "_data_stream _streams _create_from _downsample"),
    ("lifecycle management", "_ilm _lifecycle"),
    ("ingest pipelines", "_ingest _enrich _logstash _connector"),
    ("snapshots", "_snapshot _slm _searchable_snapshots _remotestore _features"),
    ("remote clusters", "_ccr _remote _project _project_routing"),
    ("closing or freezing an index", "_close _open _freeze _unfreeze"),
    ("resizing an index", "_shrink _split _clone _scale"),
    ("this kind of index maintenance", "_optimize _upgrade _cache _dangling _tier"),
    (
        "this kind of index statistics",
        "_recovery _shard_stores _disk_usage _field_stats _field_usage_stats",
    ),
    ("this kind of analysis API", "_synonyms _reload_search_analyzers _text_structure"),
    ("vector search", "_knn_search"),
    ("suggesters", "_suggest"),
    ("term vectors", "_termvector _termvectors _mtermvectors"),
    ("percolation or warmers", "_percolate _mpercolate _warmer _warmers"),
    ("other query languages", "_sql _eql _query _prometheus"),
    (
        "this kind of search",
        "_async_search _explain _validate _search_shards _terms_enum \
         _rank_eval _mvt _graph _fleet _application _query_rules _ltr",
    ),
    ("rollups or transforms", "_rollup _rollup_search _transform _data_frame"),
    ("machine learning", "_ml _inference"),
    (
        "X-Pack",
        "_xpack _license _watcher _monitoring _migration _autoscaling _ssl _encryption _shield",
    ),
    ("OpenSearch's plugins", "_plugins _opendistro _insights _wlm _extensions"),
];

/// The other first segments that name an API. Pawl serves only some of their routes, if any.
const APIS: &str = "_alias _aliases _analyze _bulk _capabilities _cat _changes _cluster \
    _component_template _count _delete_by_query _field_caps _flush _forcemerge _health_report \
    _index_template _info _internal _list _mapping _mappings _mget _msearch _nodes _pit _refresh _reindex \
    _resolve _rollover _script_context _script_language _scripts _search _security _segments \
    _settings _stats _tasks _template _transaction _update_by_query";

/// What an unsupported path refers to.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum UnsupportedFeature<'a> {
    Named(&'static str),
    Unnamed,
    /// The first segment, which is neither a known API nor a valid index name.
    Unknown(&'a str),
}

impl UnsupportedFeature<'_> {
    pub fn to_error(&self, head: &Parts) -> ApiError {
        match self {
            Self::Named(name) => ApiError::unsupported(format!("{name}: {}", describe(head))),
            Self::Unnamed => route_error(head),
            Self::Unknown(name) => {
                let reason = format!(
                    "Invalid index name [{}], must not start with '_'. Pawl does not support an API \
                     of that name either",
                    abbreviate(name)
                );
                ApiError::bad_request("invalid_index_name_exception", reason)
            }
        }
    }
}

/// The error for an unsupported combination of method and path.
pub(crate) fn route_error(head: &Parts) -> ApiError {
    ApiError::unsupported(format!("the route {}", describe(head)))
}

fn describe(head: &Parts) -> String {
    format!("[{} {}]", head.method, abbreviate(head.uri.path()))
}

/// Classifies a path that matches no served route. `None` if it cannot be a route of any API.
pub(crate) fn feature<'a>(segments: &[&'a str]) -> Option<UnsupportedFeature<'a>> {
    let name_of = |segment: &&str| FEATURES.iter().find(|(_, words)| contains(words, segment));
    let first = segments.first()?;
    if is_reserved(first) && name_of(first).is_none() && !contains(APIS, first) {
        return Some(UnsupportedFeature::Unknown(first));
    }
    match segments.iter().find_map(name_of) {
        Some((name, _)) => Some(UnsupportedFeature::Named(name)),
        None => {
            segments.iter().any(|it| it.starts_with('_')).then_some(UnsupportedFeature::Unnamed)
        }
    }
}

/// Whether a first segment can only name an API, and cannot be an index expression.
pub(super) fn is_reserved(first: &str) -> bool {
    first.starts_with('_') && first.split(',').next() != Some("_all")
}

/// Whether this is an unsupported route that would otherwise match a supported one, with one of its
/// fixed segments mistaken for a name.
pub(super) fn resembles_supported_route(segments: &[&str]) -> bool {
    const LANGUAGES: &str = "painless groovy expression mustache javascript python native";
    match *segments {
        ["_data_stream", "_stats" | "_modify"]
        | ["_security", "user", "_has_privileges" | "_privileges"]
        | ["_scripts", _, "_execute"]
        | [_, "ingestion", "_pause" | "_resume" | "_state"] => true,
        // Before Elasticsearch 6 this is a language and an id, and later an id and a context.
        ["_scripts", first, _] => !contains(LANGUAGES, first),
        ["_nodes", first, second] => is_node_api(first) || is_node_api(second),
        _ => false,
    }
}

/// Whether a segment after `/_nodes` names an API, instead of nodes or sections of the response.
pub(crate) fn is_node_api(segment: &str) -> bool {
    const NODE_APIS: &str = "hot_threads hotthreads usage shutdown reload_secure_settings info \
        _repositories_metering";
    contains(NODE_APIS, segment)
}

/// Whether the segment after a type names an endpoint. Any other segment is a document id, even if
/// it starts with `_`.
pub(super) fn is_endpoint(segment: &str) -> bool {
    const ENDPOINTS: &str = "_alias _aliases _analyze _cat _changes _cluster _count _create \
        _data_stream _delete_by_query _doc _flush _index_template _ingest _mapping _mappings \
        _mpercolate _msearch _mtermvectors _nodes _percolate _pit _query _reindex _rollup_search \
        _scripts _search _search_shards _security _snapshot _source _stats _tasks _template \
        _termvector _termvectors _update _update_by_query _validate _warmer _warmers";
    segment.starts_with('_') && contains(ENDPOINTS, segment)
}

fn contains(words: &str, word: &str) -> bool {
    words.split(' ').any(|it| it == word)
}
