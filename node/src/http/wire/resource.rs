//! Parses a URL path into the [`Resource`] that it names.
//!
//! Parsing is separate from routing because the resource is needed before the body is read: it
//! determines the required privilege, the limit on the body and the metrics label.

use std::borrow::Cow;

use hyper::Method;
use pawl_proto::{IndexId, PartitionId};
use percent_encoding::percent_decode_str;

use super::error::{ApiError, Result};
use super::unsupported::{self, UnsupportedFeature};

/// What a path refers to, regardless of the method.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Resource<'a> {
    Root,
    Health(Option<&'a str>),
    Cat(&'a str, Option<&'a str>),
    License,
    /// A selector of nodes, and a list of metrics.
    Nodes(&'a str, Option<&'a str>),
    /// A selector of nodes, a list of metrics, and a list of the metrics of indices.
    NodeStats(&'a str, Option<&'a str>, Option<&'a str>),
    /// A selector of nodes.
    ClusterStats(&'a str),
    /// A list of metrics, and an index expression.
    ClusterState(Option<&'a str>, &'a str),
    /// An index expression, and a list of metrics.
    IndexStats(&'a str, Option<&'a str>),
    Flush(&'a str),
    ForceMerge(&'a str),
    Segments(&'a str),
    Script(Option<&'a str>, &'a str),
    Lock(Option<String>),
    LockRenewal(Option<String>),
    Index(&'a str),
    DataStream(&'a str),
    Settings(&'a str, Option<&'a str>),
    Mapping(&'a str, Option<&'a str>),
    /// An index expression, and a list of field patterns.
    FieldMapping(&'a str, &'a str),
    FieldCaps(&'a str),
    Analyze(Option<&'a str>),
    Template(TemplateKind, Option<&'a str>),
    /// What the templates would give a new index of this name.
    SimulateIndex(&'a str),
    SimulateTemplate(Option<&'a str>),
    ClusterSettings,
    /// An alias, and the name of the new index.
    Rollover(&'a str, Option<&'a str>),
    /// An index expression, and the kind of block.
    Block(&'a str, &'a str),
    Refresh(&'a str),
    /// An index expression, and a list of alias names.
    Aliases(&'a str, Option<&'a str>),
    Search(UrlParts<'a>),
    MultiSearch(UrlParts<'a>),
    Count(UrlParts<'a>),
    Scroll(Option<&'a str>),
    PointInTime(Option<&'a str>),
    UpdateByQuery(UrlParts<'a>),
    DeleteByQuery(UrlParts<'a>),
    Reindex,
    Bulk(UrlParts<'a>),
    MultiGet(UrlParts<'a>),
    Transaction(UrlParts<'a>),
    /// The change feed of an index.
    Changes(&'a str),
    /// The path to which a document is posted to get a generated id.
    Documents(UrlParts<'a>),
    Document(UrlParts<'a>),
    Create(UrlParts<'a>),
    Update(UrlParts<'a>),
    Source(UrlParts<'a>),
    Metrics,
    Overview,
    /// A file of the web UI.
    UiFile(&'a str),
    /// A node of `pawl dev`, and a command for it.
    DevNode(&'a str, &'a str),
    CurrentUser,
    User(Option<&'a str>),
    /// The password of the named user, or else of the caller.
    Password(Option<&'a str>),
    Role(Option<&'a str>),
    ApiKeys,
    Backup(Option<PartitionId>),
    Restore(Option<PartitionId>),
    Import(&'a str),
    /// One task, or all tasks.
    Tasks(Option<&'a str>),
    CancelTasks(Option<&'a str>),
    /// The rate of a task.
    Rethrottle(&'a str),
    /// A route that Pawl does not support.
    Unsupported(UnsupportedFeature<'a>),
}

/// The three kinds of index template, which have separate names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TemplateKind {
    /// `_template`.
    Legacy,
    /// `_index_template`.
    Composable,
    /// `_component_template`.
    Component,
}

/// Returns `None` if the path is neither supported nor recognisable as an unsupported API.
pub(crate) fn parse<'a>(segments: &[&'a str]) -> Option<Resource<'a>> {
    let supported = if unsupported::resembles_supported_route(segments) {
        None
    } else {
        parse_supported(segments)
    };
    supported.or_else(|| unsupported::feature(segments).map(Resource::Unsupported))
}

/// The order of the arms matters: fixed segments must match before the patterns that accept any
/// index, type or id.
fn parse_supported<'a>(segments: &[&'a str]) -> Option<Resource<'a>> {
    use Resource::*;
    let url = |index, doc_type, id| UrlParts { index, doc_type, id };
    let is_type = |name: &str| name == "_doc" || !name.starts_with('_');
    // Slashes in a lock name need no escaping, except for a leading slash.
    let lock = |parts: &[&str]| (!parts.is_empty()).then(|| parts.join("/"));
    Some(match *segments {
        [] => Root,
        ["_cluster", "health"] => Health(None),
        ["_cluster", "health", indices] => Health(Some(indices)),
        ["_cluster", "settings"] => ClusterSettings,
        ["_index_template", "_simulate_index", name] => SimulateIndex(name),
        ["_index_template", "_simulate"] => SimulateTemplate(None),
        ["_index_template", "_simulate", name] => SimulateTemplate(Some(name)),
        [endpoint] if let Some(kind) = template_kind(endpoint) => Template(kind, None),
        [endpoint, names] if let Some(kind) = template_kind(endpoint) => {
            Template(kind, Some(names))
        }
        ["_cat"] => Cat("", None),
        ["_cat", table] => Cat(table, None),
        ["_cat", table, indices] => Cat(table, Some(indices)),
        ["_cluster", "stats"] => ClusterStats("_all"),
        ["_cluster", "stats", "nodes", nodes] => ClusterStats(nodes),
        ["_cluster", "state"] => ClusterState(None, "_all"),
        ["_cluster", "state", metrics] => ClusterState(Some(metrics), "_all"),
        ["_cluster", "state", metrics, indices] => ClusterState(Some(metrics), indices),
        ["_nodes", "stats", ref metrics @ ..] if metrics.len() <= 2 => {
            NodeStats("_all", metrics.first().copied(), metrics.get(1).copied())
        }
        ["_nodes", nodes, "stats", ref metrics @ ..] if metrics.len() <= 2 => {
            NodeStats(nodes, metrics.first().copied(), metrics.get(1).copied())
        }
        ["_nodes"] => Nodes("_all", None),
        ["_nodes", nodes] => Nodes(nodes, None),
        ["_nodes", nodes, metrics] => Nodes(nodes, Some(metrics)),
        ["_license"] | ["_xpack", "license"] => License,
        ["_stats"] => IndexStats("_all", None),
        ["_stats", metrics] => IndexStats("_all", Some(metrics)),
        ["_flush"] => Flush("_all"),
        ["_segments"] => Segments("_all"),
        ["_forcemerge"] => ForceMerge("_all"),
        ["_scripts", id] => Script(None, id),
        ["_scripts", lang, id] => Script(Some(lang), id),
        ["_lock", ref name @ .., "_renew"] => LockRenewal(lock(name)),
        ["_lock", ref name @ ..] => Lock(lock(name)),
        ["_data_stream"] | ["_data_stream", "_all"] => DataStream("*"),
        ["_data_stream", name] => DataStream(name),
        ["_settings"] => Settings("_all", None),
        ["_settings", name_filter] => Settings("_all", Some(name_filter)),
        ["_mapping" | "_mappings"] => Mapping("_all", None),
        ["_mapping", doc_type] => Mapping("_all", Some(doc_type)),
        ["_mapping", "field", fields] => FieldMapping("_all", fields),
        ["_field_caps"] => FieldCaps("_all"),
        ["_analyze"] => Analyze(None),
        ["_refresh"] => Refresh("_all"),
        ["_bulk"] => Bulk(url(None, None, None)),
        ["_transaction"] => Transaction(url(None, None, None)),
        ["_mget"] => MultiGet(url(None, None, None)),
        ["_alias" | "_aliases"] => Aliases("_all", None),
        ["_alias" | "_aliases", names] => Aliases("_all", Some(names)),
        ["_search", "scroll"] => Scroll(None),
        ["_search", "scroll", ids] => Scroll(Some(ids)),
        ["_pit"] | ["_search", "point_in_time"] => PointInTime(None),
        ["_search"] => Search(url(None, None, None)),
        ["_msearch"] => MultiSearch(url(None, None, None)),
        ["_count"] => Count(url(None, None, None)),
        ["_metrics"] => Metrics,
        ["_overview"] => Overview,
        ["_ui"] => UiFile("index.html"),
        ["_ui", file] => UiFile(file),
        ["_dev", node, command] => DevNode(node, command),
        ["_security", "_authenticate"] => CurrentUser,
        ["_security", "user"] => User(None),
        ["_security", "user", "_password"] => Password(None),
        ["_security", "user", names] => User(Some(names)),
        ["_security", "user", name, "_password"] => Password(Some(name)),
        ["_security", "role"] => Role(None),
        ["_security", "role", names] => Role(Some(names)),
        ["_security", "api_key"] => ApiKeys,
        ["_backup"] => Backup(None),
        ["_backup", index, shard] => Backup(Some(parse_partition(index, shard)?)),
        ["_restore"] => Restore(None),
        ["_restore", index, shard] => Restore(Some(parse_partition(index, shard)?)),
        ["_reindex"] => Reindex,
        ["_reindex" | "_update_by_query" | "_delete_by_query", id, "_rethrottle"] => Rethrottle(id),
        ["_tasks"] => Tasks(None),
        ["_tasks", "_cancel"] => CancelTasks(None),
        ["_tasks", id] => Tasks(Some(id)),
        ["_tasks", id, "_cancel"] => CancelTasks(Some(id)),
        [first, ..] if unsupported::is_reserved(first) => return None,

        [indices] => Index(indices),
        [indices, "_settings"] => Settings(indices, None),
        [indices, "_settings", name_filter] => Settings(indices, Some(name_filter)),
        [indices, "_mapping" | "_mappings"] => Mapping(indices, None),
        [indices, "_mapping" | "_mappings", doc_type] => Mapping(indices, Some(doc_type)),
        [indices, doc_type, "_mapping" | "_mappings"] if is_type(doc_type) => {
            Mapping(indices, Some(doc_type))
        }
        [indices, "_mapping", "field", fields] => FieldMapping(indices, fields),
        [indices, "_field_caps"] => FieldCaps(indices),
        [index, "_analyze"] => Analyze(Some(index)),
        [alias, "_rollover"] => Rollover(alias, None),
        [alias, "_rollover", name] => Rollover(alias, Some(name)),
        [indices, "_block", block] => Block(indices, block),
        [indices, "_refresh"] => Refresh(indices),
        [indices, "_stats"] => IndexStats(indices, None),
        [indices, "_stats", metrics] => IndexStats(indices, Some(metrics)),
        [indices, "_flush"] => Flush(indices),
        [indices, "_segments"] => Segments(indices),
        [indices, "_forcemerge"] => ForceMerge(indices),
        [indices, "_alias" | "_aliases"] => Aliases(indices, None),
        [indices, "_alias" | "_aliases", names] => Aliases(indices, Some(names)),
        [indices, "_pit"] | [indices, "_search", "point_in_time"] => PointInTime(Some(indices)),
        [indices, endpoint] if let Some(resource) = search_endpoint(endpoint) => {
            resource(url(Some(indices), None, None))
        }
        [indices, doc_type, endpoint]
            if let Some(resource) = search_endpoint(endpoint).filter(|_| is_type(doc_type)) =>
        {
            resource(url(
                Some(indices),
                Some(doc_type).filter(|doc_type| *doc_type != "_doc"),
                None,
            ))
        }
        [index, "_changes"] => Changes(index),
        [index, "_import"] => Import(index),
        [index, "_bulk"] => Bulk(url(Some(index), None, None)),
        [index, "_transaction"] => Transaction(url(Some(index), None, None)),
        [index, "_mget"] => MultiGet(url(Some(index), None, None)),
        [index, "_doc"] => Documents(url(Some(index), None, None)),
        [index, doc_type, "_bulk"] if is_type(doc_type) => {
            Bulk(url(Some(index), Some(doc_type), None))
        }
        [index, doc_type, "_transaction"] if is_type(doc_type) => {
            Transaction(url(Some(index), Some(doc_type).filter(|it| *it != "_doc"), None))
        }
        [index, doc_type, "_mget"] if is_type(doc_type) => {
            MultiGet(url(Some(index), Some(doc_type), None))
        }
        // An endpoint must not be mistaken for an id, or a search would be stored as a document.
        [_, doc_type, id] if is_type(doc_type) && unsupported::is_endpoint(id) => return None,
        [index, "_doc", id] => Document(url(Some(index), None, Some(id))),
        [index, "_create", id] => Create(url(Some(index), None, Some(id))),
        [index, "_update", id] => Update(url(Some(index), None, Some(id))),
        [index, "_source", id] => Source(url(Some(index), None, Some(id))),

        [_, doc_type, ..] if !is_type(doc_type) && doc_type != "_all" => return None,
        [index, doc_type] => Documents(url(Some(index), Some(doc_type), None)),
        [index, doc_type, id] => Document(url(Some(index), Some(doc_type), Some(id))),
        [index, doc_type, id, "_create"] => Create(url(Some(index), Some(doc_type), Some(id))),
        [index, doc_type, id, "_update"] => Update(url(Some(index), Some(doc_type), Some(id))),
        [index, doc_type, id, "_source"] => Source(url(Some(index), Some(doc_type), Some(id))),
        _ => return None,
    })
}

fn template_kind(endpoint: &str) -> Option<TemplateKind> {
    Some(match endpoint {
        "_template" => TemplateKind::Legacy,
        "_index_template" => TemplateKind::Composable,
        "_component_template" => TemplateKind::Component,
        _ => return None,
    })
}

/// Parses an index id in hexadecimal, and `locks` or a shard number. A shard that a split has
/// created is followed by a dot and its generation.
fn parse_partition(index: &str, shard: &str) -> Option<PartitionId> {
    let index = IndexId(u64::from_str_radix(index, 16).ok()?);
    if shard == "locks" {
        return Some(PartitionId::lock_documents(index));
    }
    let (shard, generation) = shard.split_once('.').unwrap_or((shard, "0"));
    Some(PartitionId::new(index, generation.parse().ok()?, shard.parse().ok()?))
}

/// The endpoints that run a query on some indices, optionally restricted to a type.
fn search_endpoint<'a>(endpoint: &str) -> Option<fn(UrlParts<'a>) -> Resource<'a>> {
    Some(match endpoint {
        "_search" => Resource::Search,
        "_msearch" => Resource::MultiSearch,
        "_count" => Resource::Count,
        "_update_by_query" => Resource::UpdateByQuery,
        "_delete_by_query" => Resource::DeleteByQuery,
        _ => return None,
    })
}

/// Splits a path into percent-decoded segments. It splits first, so that an id may contain an
/// encoded slash.
pub(crate) fn segments(path: &str) -> Result<Vec<Cow<'_, str>>> {
    let segments = path.split_terminator('/').skip(1).map(|segment| {
        match percent_decode_str(segment).decode_utf8() {
            // Skipping an empty segment would shift the later ones into its place, so an empty
            // variable in a client's URL template would address a different resource.
            Ok(segment) if segment.is_empty() => {
                Err(format!("the path [{path}] has an empty segment"))
            }
            Ok(segment) => Ok(segment),
            Err(_) => Err(format!("[{segment}] in the path is not UTF-8")),
        }
    });
    segments.map(|segment| segment.map_err(ApiError::illegal_argument)).collect()
}

/// Treats HEAD as GET. hyper omits the body from the response to a HEAD request.
pub(crate) fn effective_method(method: &Method) -> &str {
    if method == Method::HEAD { "GET" } else { method.as_str() }
}

/// The address of a document, as far as a URL or a bulk action line specifies it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct UrlParts<'a> {
    pub index: Option<&'a str>,
    /// A request is typed if and only if this is present.
    pub doc_type: Option<&'a str>,
    pub id: Option<&'a str>,
}
