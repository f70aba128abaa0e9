//! Dispatches a request to its handler, by resource and method.

use hyper::{Method, StatusCode};
use serde_json::json;

use super::api::cluster::{
    cat, health, identity, maintenance, metrics, nodes, overview, state, stats, ui,
};
use super::api::document::{self, OpType};
use super::api::indices::{self, aliases, blocks, cluster_settings, mapping, rollover, templates};
use super::api::security::{keys, roles, users};
use super::api::{backup, by_query, changes, fields, locks, reindex, scripts, search, tasks};
use super::context::Api;
use super::wire::error::{ApiError, Result};
use super::wire::request::Request;
use super::wire::resource::{Resource, UrlParts, effective_method};
use super::wire::response::ApiResponse;
use super::wire::unsupported;

/// Handles the most frequent routes, and passes all others to [`dispatch_uncommon`].
pub(super) async fn dispatch(
    api: &Api,
    request: Request<'_>,
    resource: Resource<'_>,
) -> Result<ApiResponse> {
    use Resource::*;
    let method = effective_method(&request.head.method);
    let write = |request, url, op_type| Box::pin(document::write(api, request, url, op_type));
    match (resource, method) {
        (Document(url), "GET") => document::get(api, request, url).await,
        // The other handlers are boxed. A future is as large as its largest branch, and every
        // request would pay for moving it.
        (Source(url), "GET") => Box::pin(document::source(api, request, url)).await,
        (Document(url), "PUT" | "POST") | (Documents(url), "POST") => {
            write(request, url, OpType::Index).await
        }
        (Document(url), "DELETE") => write(request, url, OpType::Delete).await,
        (Create(url), "PUT" | "POST") => write(request, url, OpType::Create).await,
        (Update(url), "POST") => write(request, url, OpType::Update).await,
        (Lock(name), "PUT" | "POST") => {
            Box::pin(locks::acquire(api, request, name.as_deref())).await
        }
        (Lock(name), "DELETE") => Box::pin(locks::release(api, request, name.as_deref())).await,
        (LockRenewal(name), "PUT" | "POST") => {
            Box::pin(locks::renew(api, request, name.as_deref())).await
        }
        (Bulk(url), "PUT" | "POST") => Box::pin(document::bulk(api, request, url)).await,
        (Transaction(url), "POST") => Box::pin(document::transaction(api, request, url)).await,
        (MultiGet(url), "GET" | "POST") => Box::pin(document::multi_get(api, request, url)).await,
        (Search(url), "GET" | "POST") => Box::pin(search::search(api, request, url)).await,
        (resource, method) => Box::pin(dispatch_uncommon(api, request, resource, method)).await,
    }
}

async fn dispatch_uncommon(
    api: &Api,
    request: Request<'_>,
    resource: Resource<'_>,
    method: &str,
) -> Result<ApiResponse> {
    use Resource::*;
    match (resource, method) {
        (Unsupported(feature), _) => Err(feature.to_error(request.head)),
        (Nodes(selector, None), "GET" | "POST") if unsupported::is_node_api(selector) => {
            Err(unsupported::route_error(request.head))
        }
        (Root, "GET") => identity::root(api, request),
        (License, "GET") => identity::license(api, request),
        (Health(indices), "GET") => health::get(api, request, indices).await,
        (Cat(table, indices), "GET") | (Cat(table @ "count", indices), "POST") => {
            cat::get(api, request, table, indices).await
        }
        (Nodes(selector, metrics), "GET") => nodes::info(api, request, selector, metrics).await,
        (Nodes(selector, None), "DELETE") => nodes::remove(api, request, selector).await,
        (NodeStats(selector, metrics, index_metrics), "GET") => {
            stats::nodes::get(api, request, selector, metrics, index_metrics).await
        }
        (ClusterStats(selector), "GET") => stats::cluster::get(api, request, selector).await,
        (ClusterState(metrics, names), "GET") => state::get(api, request, metrics, names).await,
        (Segments(names), "GET") => stats::segments::get(api, request, names).await,
        (IndexStats(names, metrics), "GET") => {
            stats::indices::get(api, request, names, metrics).await
        }
        (Flush(names), "GET" | "POST") => maintenance::flush(api, request, names).await,
        (ForceMerge(names), "POST") => maintenance::force_merge(api, request, names).await,
        (Script(_, id), "GET") => scripts::get(api, request, id).await,
        (Script(lang, id), "PUT" | "POST") => scripts::put(api, request, lang, id).await,
        (Script(_, id), "DELETE") => scripts::delete(api, request, id).await,
        (Lock(Some(name)), "GET") => locks::get(api, request, &name).await,
        (Lock(None), "GET") => locks::list(api, request).await,
        (Index(name), "PUT" | "POST") => indices::create(api, request, name).await,
        (Index(names), "DELETE") => indices::delete(api, request, names).await,
        (Index(names), "GET") => indices::get(api, request, names).await,
        (Mapping(names, doc_type), "GET") => mapping::get(api, request, names, doc_type).await,
        (Mapping(names, doc_type), "PUT" | "POST") => {
            mapping::put(api, request, names, doc_type).await
        }
        (FieldMapping(names, patterns), "GET") => {
            fields::field_mappings(api, request, names, patterns).await
        }
        (FieldCaps(names), "GET" | "POST") => fields::capabilities(api, request, names).await,
        (Analyze(index), "GET" | "POST") => fields::analyze(api, request, index).await,
        (Template(kind, names), "GET") => templates::get(api, request, kind, names).await,
        (Template(kind, Some(name)), "PUT" | "POST") => {
            templates::put(api, request, kind, name).await
        }
        (Template(kind, Some(names)), "DELETE") => {
            templates::delete(api, request, kind, names).await
        }
        (SimulateIndex(name), "POST") => templates::simulate_index(api, request, name).await,
        (SimulateTemplate(name), "POST") => templates::simulate(api, request, name).await,
        (ClusterSettings, "GET") => cluster_settings::get(api, request).await,
        (ClusterSettings, "PUT") => cluster_settings::put(api, request).await,
        (Rollover(alias, name), "POST") => rollover::rollover(api, request, alias, name).await,
        (Block(names, block), "PUT") => blocks::set(api, request, names, block, true).await,
        (Block(names, block), "DELETE") => blocks::set(api, request, names, block, false).await,
        // Pawl has no data streams. Clients send this to find out whether a name is an index.
        (DataStream(name), "GET") if name.contains('*') => {
            Ok(ApiResponse::ok(&json!({ "data_streams": [] })))
        }
        (DataStream(name), "GET") => Err(ApiError::index_not_found(name)),
        (Settings(names, name_filter), "GET") => {
            indices::get_settings(api, request, names, name_filter).await
        }
        (Settings(names, None), "PUT") => indices::update_settings(api, request, names).await,
        (Refresh(names), "GET" | "POST") => search::refresh(api, request, names).await,
        (Aliases(indices, names), "GET") => aliases::get(api, request, indices, names).await,
        (Aliases("_all", None), "POST") => aliases::change(api, request).await,
        (Aliases(indices, names), "PUT" | "POST") => {
            aliases::change_one(api, request, "add", indices, names.unwrap_or_default()).await
        }
        (Aliases(indices, Some(names)), "DELETE") => {
            aliases::change_one(api, request, "remove", indices, names).await
        }
        (Changes(index), "GET" | "POST") => changes::get(api, request, index).await,
        (Count(url), "GET" | "POST") => search::count(api, request, url).await,
        (MultiSearch(url), "GET" | "POST") => search::multi_search(api, request, url).await,
        (Scroll(id), "GET" | "POST") => search::next_page(api, request, id).await,
        (Scroll(ids), "DELETE") => search::clear_scroll(api, request, ids).await,
        (PointInTime(index @ Some(_)), "POST") => {
            search::open_pit(api, request, UrlParts { index, ..UrlParts::default() }).await
        }
        (PointInTime(None), "DELETE") => search::close_pit(api, request).await,
        (UpdateByQuery(url), "POST") => by_query::by_query(api, request, url, false).await,
        (DeleteByQuery(url), "POST") => by_query::by_query(api, request, url, true).await,
        (Reindex, "POST") => reindex::reindex(api, request).await,
        (Rethrottle(id), "POST") => tasks::rethrottle(api, request, id).await,
        (Tasks(None), "GET") => tasks::list(api, request).await,
        (Tasks(Some(id)), "GET") => tasks::get(api, request, id).await,
        (CancelTasks(id), "POST") => tasks::cancel(api, request, id).await,
        (Metrics, "GET") => metrics::get(api, request).await,
        (Overview, "GET") => overview::get(api, request).await,
        (UiFile(file), "GET") => ui::get(request, file),
        (DevNode(name, command), "POST") => ui::command(api, request, name, command),
        (CurrentUser, "GET") => users::get_current(api, request),
        (User(names), "GET") => users::get(api, request, names).await,
        (User(Some(name)), "PUT" | "POST") => users::put(api, request, name).await,
        (User(Some(name)), "DELETE") => users::delete(api, request, name).await,
        (Password(name), "PUT" | "POST") => users::set_password(api, request, name).await,
        (Role(names), "GET") => roles::get(api, request, names).await,
        (Role(Some(name)), "PUT" | "POST") => roles::put(api, request, name).await,
        (Role(Some(name)), "DELETE") => roles::delete(api, request, name).await,
        (ApiKeys, "GET") => keys::list(api, request).await,
        // A retry would have to create a second key, because the first key's secret is not stored.
        (ApiKeys, "PUT" | "POST") if request.head.headers.contains_key("idempotency-key") => {
            Err(ApiError::unsupported("an Idempotency-Key on the creation of an API key"))
        }
        (ApiKeys, "PUT" | "POST") => keys::create(api, request).await,
        (ApiKeys, "DELETE") => keys::invalidate(api, request).await,
        (Backup(None), "GET") => backup::metadata(api, request).await,
        (Backup(Some(partition)), "POST") => backup::read_page(api, request, partition).await,
        (Backup(Some(partition)), "GET") => backup::index_metadata(api, request, partition).await,
        (Import(index), "GET") => super::api::backup::import_info(api, request, index),
        (Import(index), "POST") => super::api::backup::merge(api, request, index).await,
        (Restore(None), "PUT") => backup::begin_restore(api, request).await,
        (Restore(Some(partition)), "POST") => backup::write_page(api, request, partition).await,
        (Restore(None), "POST") => backup::end_restore(api, request).await,
        // Elasticsearch or OpenSearch accepts these methods, so report them as unsupported instead
        // of returning 405.
        (DataStream(_), "PUT" | "DELETE")
        | (Role(None), "POST" | "DELETE")
        | (License, "PUT" | "POST" | "DELETE") => Err(unsupported::route_error(request.head)),
        (Documents(_), _) if request.head.method == Method::HEAD => {
            Err(unsupported::route_error(request.head))
        }
        _ => {
            let (method, path) = (&request.head.method, request.head.uri.path());
            let reason = format!("Incorrect HTTP method for uri [{path}] and method [{method}]");
            Err(ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "illegal_argument_exception", reason))
        }
    }
}
