//! Which handler serves which URL.

use std::borrow::Cow;

use hyper::{Method, StatusCode};
use pawl_cluster::limits::{
    BODY_BYTES, DEFINITION_BYTES, DOCUMENT_BYTES, MULTI_GET_BYTES, SEARCH_BYTES, UPDATE_BYTES,
};
use percent_encoding::percent_decode_str;
use serde_json::json;

use super::body::BYTE_ORDER_MARK;
use super::document::{self, Url, Verb};
use super::error::{ApiError, Result};
use super::reply::Reply;
use super::request::Request;
use super::{Api, aliases, by_query, cat, health, indices, locks, mapping, nodes, scripts, search};

/// What a path names.
#[derive(Debug, PartialEq, Eq)]
enum Resource<'a> {
    Root,
    Health(Option<&'a str>),
    Cat(&'a str, Option<&'a str>),
    Nodes(&'a str),
    NodeStats(&'a str),
    Script(Option<&'a str>, &'a str),
    Lock(Option<String>),
    Renewal(Option<String>),
    Index(&'a str),
    DataStream(&'a str),
    Settings(&'a str, Option<&'a str>),
    Mapping(&'a str, Option<&'a str>),
    Refresh(&'a str),
    /// Indices, and the names of aliases.
    Aliases(&'a str, Option<&'a str>),
    Search(Url<'a>),
    MultiSearch(Url<'a>),
    Count(Url<'a>),
    Scroll(Option<&'a str>),
    PointInTime(Option<&'a str>),
    UpdateByQuery(Url<'a>),
    DeleteByQuery(Url<'a>),
    Bulk(Url<'a>),
    MultiGet(Url<'a>),
    /// Where a document with a generated id goes.
    Documents(Url<'a>),
    Document(Url<'a>),
    Create(Url<'a>),
    Update(Url<'a>),
    Source(Url<'a>),
}

fn resource<'a>(segments: &[&'a str]) -> Option<Resource<'a>> {
    use Resource::*;
    let url = |index, doc_type, id| Url { index, doc_type, id };
    let is_type = |name: &str| name == "_doc" || !name.starts_with('_');
    // The slashes in a lock's name need no escapes, but for one at its start.
    let lock = |parts: &[&str]| (!parts.is_empty()).then(|| parts.join("/"));
    Some(match *segments {
        [] => Root,
        ["_cluster", "health"] => Health(None),
        ["_cluster", "health", indices] => Health(Some(indices)),
        ["_cat", table] => Cat(table, None),
        ["_cat", table, indices] => Cat(table, Some(indices)),
        ["_nodes", "stats"] => NodeStats("_all"),
        ["_nodes", nodes, "stats"] => NodeStats(nodes),
        ["_nodes"] | ["_nodes", "http"] => Nodes("_all"),
        ["_nodes", nodes] | ["_nodes", nodes, "http" | "clear"] => Nodes(nodes),
        ["_scripts", id] => Script(None, id),
        ["_scripts", lang, id] => Script(Some(lang), id),
        ["_lock", ref name @ .., "_renew"] => Renewal(lock(name)),
        ["_lock", ref name @ ..] => Lock(lock(name)),
        ["_data_stream"] => DataStream("*"),
        ["_data_stream", name] => DataStream(name),
        ["_settings"] => Settings("_all", None),
        ["_settings", wanted] => Settings("_all", Some(wanted)),
        ["_mapping" | "_mappings"] => Mapping("_all", None),
        ["_mapping", kind] => Mapping("_all", Some(kind)),
        ["_refresh"] => Refresh("_all"),
        ["_bulk"] => Bulk(url(None, None, None)),
        ["_mget"] => MultiGet(url(None, None, None)),
        ["_alias" | "_aliases"] => Aliases("_all", None),
        ["_alias" | "_aliases", names] => Aliases("_all", Some(names)),
        ["_search", "scroll"] => Scroll(None),
        ["_search", "scroll", ids] => Scroll(Some(ids)),
        ["_pit"] | ["_search", "point_in_time"] => PointInTime(None),
        ["_search"] => Search(url(None, None, None)),
        ["_msearch"] => MultiSearch(url(None, None, None)),
        ["_count"] => Count(url(None, None, None)),
        [first, ..] if first != "_all" && is_endpoint(first) => return None,

        [indices] => Index(indices),
        [indices, "_settings"] => Settings(indices, None),
        [indices, "_settings", wanted] => Settings(indices, Some(wanted)),
        [indices, "_mapping" | "_mappings"] => Mapping(indices, None),
        [indices, "_mapping" | "_mappings", kind] => Mapping(indices, Some(kind)),
        [indices, kind, "_mapping" | "_mappings"] if is_type(kind) => Mapping(indices, Some(kind)),
        [indices, "_refresh"] => Refresh(indices),
        [indices, "_alias" | "_aliases"] => Aliases(indices, None),
        [indices, "_alias" | "_aliases", names] => Aliases(indices, Some(names)),
        [indices, "_pit"] | [indices, "_search", "point_in_time"] => PointInTime(Some(indices)),
        [indices, verb] if let Some(resource) = by_search(verb) => {
            resource(url(Some(indices), None, None))
        }
        [indices, kind, verb] if let Some(resource) = by_search(verb).filter(|_| is_type(kind)) => {
            resource(url(Some(indices), Some(kind).filter(|kind| *kind != "_doc"), None))
        }
        [index, "_bulk"] => Bulk(url(Some(index), None, None)),
        [index, "_mget"] => MultiGet(url(Some(index), None, None)),
        [index, "_doc"] => Documents(url(Some(index), None, None)),
        [index, kind, "_bulk"] if is_type(kind) => Bulk(url(Some(index), Some(kind), None)),
        [index, kind, "_mget"] if is_type(kind) => MultiGet(url(Some(index), Some(kind), None)),
        // These would otherwise be read as ids, and a search stored as a document.
        [_, kind, id] if is_type(kind) && is_endpoint(id) => return None,
        [index, "_doc", id] => Document(url(Some(index), None, Some(id))),
        [index, "_create", id] => Create(url(Some(index), None, Some(id))),
        [index, "_update", id] => Update(url(Some(index), None, Some(id))),
        [index, "_source", id] => Source(url(Some(index), None, Some(id))),

        [_, kind, ..] if !is_type(kind) && kind != "_all" => return None,
        [index, kind] => Documents(url(Some(index), Some(kind), None)),
        [index, kind, id] => Document(url(Some(index), Some(kind), Some(id))),
        [index, kind, id, "_create"] => Create(url(Some(index), Some(kind), Some(id))),
        [index, kind, id, "_update"] => Update(url(Some(index), Some(kind), Some(id))),
        [index, kind, id, "_source"] => Source(url(Some(index), Some(kind), Some(id))),
        _ => return None,
    })
}

/// The requests that find documents by a query, of some indices and perhaps of a type.
fn by_search<'a>(verb: &str) -> Option<fn(Url<'a>) -> Resource<'a>> {
    Some(match verb {
        "_search" => Resource::Search,
        "_msearch" => Resource::MultiSearch,
        "_count" => Resource::Count,
        "_update_by_query" => Resource::UpdateByQuery,
        "_delete_by_query" => Resource::DeleteByQuery,
        _ => return None,
    })
}

/// Whether a segment is one of Elasticsearch's words, rather than a name.
fn is_endpoint(segment: &str) -> bool {
    const ENDPOINTS: &str = "_alias _aliases _analyze _cat _cluster _count _create _data_stream \
        _delete_by_query _flush _index_template _ingest _mapping _mappings _msearch _mtermvectors \
        _nodes _percolate _pit _query _reindex _scripts _search _security _snapshot _source _stats \
        _tasks _template _termvectors _update _update_by_query _validate _warmer";
    segment.starts_with('_') && ENDPOINTS.split(' ').any(|endpoint| endpoint == segment)
}

/// Refuses a body that is announced as larger than its route takes, which spares receiving it.
pub(super) fn check_announced(path: &str, bytes: usize) -> Result<()> {
    use Resource::*;
    // The limits do not count a byte order mark, and a body near one is judged when it is read.
    if !(DEFINITION_BYTES + BYTE_ORDER_MARK.len() + 1..=BODY_BYTES).contains(&bytes) {
        return Ok(());
    }
    let (what, limit) =
        match resource(&segments(path)?.iter().map(AsRef::as_ref).collect::<Vec<_>>()) {
            Some(Document(_) | Documents(_) | Create(_)) => ("the document", DOCUMENT_BYTES),
            Some(Update(_)) => ("the update", UPDATE_BYTES),
            Some(MultiGet(_)) => ("the mget", MULTI_GET_BYTES),
            Some(Search(_) | MultiSearch(_) | Count(_) | UpdateByQuery(_) | DeleteByQuery(_)) => {
                ("the search", SEARCH_BYTES)
            }
            Some(Bulk(_)) | None => return Ok(()),
            Some(_) => ("the body", DEFINITION_BYTES),
        };
    if bytes > limit + BYTE_ORDER_MARK.len() {
        ApiError::check_size(what, bytes, limit)
    } else {
        Ok(())
    }
}

pub(super) async fn dispatch(api: &Api, request: Request<'_>) -> Result<Reply> {
    use Resource::*;
    let (method, path) = (&request.head.method, request.head.uri.path());
    let segments = segments(path)?;
    let Some(resource) = resource(&segments.iter().map(AsRef::as_ref).collect::<Vec<_>>()) else {
        return Err(ApiError::illegal(format!(
            "no handler found for uri [{path}] and method [{method}]"
        )));
    };
    // hyper leaves the body out of an answer to HEAD.
    let method = if method == Method::HEAD { "GET" } else { method.as_str() };
    match (resource, method) {
        (Document(url), "GET") => document::get(api, request, url).await,
        (Source(url), "GET") => document::source(api, request, url).await,
        (Document(url), "PUT" | "POST") | (Documents(url), "POST") => {
            document::write(api, request, url, Verb::Index).await
        }
        (Document(url), "DELETE") => document::write(api, request, url, Verb::Delete).await,
        (Create(url), "PUT" | "POST") => document::write(api, request, url, Verb::Create).await,
        (Update(url), "POST") => document::write(api, request, url, Verb::Update).await,
        (Lock(name), "PUT" | "POST") => locks::acquire(api, request, name.as_deref()).await,
        (Lock(name), "DELETE") => locks::release(api, request, name.as_deref()).await,
        (Renewal(name), "PUT" | "POST") => locks::renew(api, request, name.as_deref()).await,
        // The rest is boxed, so that the futures of the common requests stay small.
        (Bulk(url), "PUT" | "POST") => Box::pin(document::bulk(api, request, url)).await,
        (MultiGet(url), "GET" | "POST") => Box::pin(document::multi_get(api, request, url)).await,
        (Search(url), "GET" | "POST") => Box::pin(search::search(api, request, url)).await,
        (resource, method) => Box::pin(administer(api, request, resource, method)).await,
    }
}

async fn administer(
    api: &Api,
    request: Request<'_>,
    resource: Resource<'_>,
    method: &str,
) -> Result<Reply> {
    use Resource::*;
    match (resource, method) {
        (Root, "GET") => nodes::root(api, request),
        (Health(indices), "GET") => health::get(api, request, indices).await,
        (Cat(table, indices), "GET") => cat::get(api, request, table, indices).await,
        (Nodes(which), "GET") => nodes::info(api, request, which).await,
        (Nodes(which), "DELETE") => nodes::remove(api, request, which).await,
        (NodeStats(which), "GET") => nodes::stats(api, request, which).await,
        (Script(_, id), "GET") => scripts::get(api, request, id).await,
        (Script(lang, id), "PUT" | "POST") => scripts::put(api, request, lang, id).await,
        (Script(_, id), "DELETE") => scripts::delete(api, request, id).await,
        (Lock(Some(name)), "GET") => locks::get(api, request, &name).await,
        (Lock(None), "GET") => locks::list(api, request).await,
        (Index(name), "PUT" | "POST") => indices::create(api, request, name).await,
        (Index(names), "DELETE") => indices::delete(api, request, names).await,
        (Index(names), "GET") => indices::get(api, request, names).await,
        (Mapping(names, kind), "GET") => mapping::get(api, request, names, kind).await,
        (Mapping(names, kind), "PUT" | "POST") => mapping::put(api, request, names, kind).await,
        // There are none. Clients ask, to learn whether a name is an index.
        (DataStream(name), "GET") if name.contains('*') => {
            Ok(Reply::ok(&json!({ "data_streams": [] })))
        }
        (DataStream(name), "GET") => Err(ApiError::no_index(name)),
        (Settings(names, wanted), "GET") => {
            indices::get_settings(api, request, names, wanted).await
        }
        (Settings(names, None), "PUT") => indices::update_settings(api, request, names).await,
        (Refresh(names), "GET" | "POST") => search::refresh(api, request, names).await,
        (Aliases(indices, names), "GET") => aliases::get(api, request, indices, names).await,
        (Aliases("_all", None), "POST") => aliases::change(api, request).await,
        (Aliases(indices, Some(names)), "PUT" | "POST") => {
            aliases::change_one(api, request, "add", indices, names).await
        }
        (Aliases(indices, Some(names)), "DELETE") => {
            aliases::change_one(api, request, "remove", indices, names).await
        }
        (Count(url), "GET" | "POST") => search::count(api, request, url).await,
        (MultiSearch(url), "GET" | "POST") => search::multi_search(api, request, url).await,
        (Scroll(id), "GET" | "POST") => search::next_page(api, request, id).await,
        (Scroll(ids), "DELETE") => search::clear_scroll(api, request, ids).await,
        (PointInTime(index @ Some(_)), "POST") => {
            search::open_pit(api, request, Url { index, ..Url::default() }).await
        }
        (PointInTime(None), "DELETE") => search::close_pit(api, request).await,
        (UpdateByQuery(url), "POST") => by_query::by_query(api, request, url, false).await,
        (DeleteByQuery(url), "POST") => by_query::by_query(api, request, url, true).await,
        _ => {
            let (method, path) = (&request.head.method, request.head.uri.path());
            let reason = format!("Incorrect HTTP method for uri [{path}] and method [{method}]");
            Err(ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "illegal_argument_exception", reason))
        }
    }
}

/// Splits before it decodes, so that an id may hold a slash.
fn segments(path: &str) -> Result<Vec<Cow<'_, str>>> {
    let segments = path.split_terminator('/').skip(1).map(|segment| {
        match percent_decode_str(segment).decode_utf8() {
            // An empty variable in a client's template must not shift the others into its place.
            Ok(segment) if segment.is_empty() => {
                Err(format!("the path [{path}] has an empty part"))
            }
            Ok(segment) => Ok(segment),
            Err(_) => Err(format!("[{segment}] in the path is not UTF-8")),
        }
    });
    segments.map(|segment| segment.map_err(ApiError::illegal)).collect()
}
