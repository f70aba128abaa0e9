//! `/` and `_license`: what clients check before they send any other request.

use hyper::header::USER_AGENT;
use pawl_cluster::Catalog;
use serde_json::json;

use crate::http::context::Api;
use crate::http::wire::error::Result;
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;

pub(super) const CLUSTER_NAME: &str = "pawl";
/// Typed clients require details of the build. Elasticsearch uses this word where it has none.
pub(super) const UNKNOWN: &str = "unknown";
/// Stands for a date that typed clients require, and that Pawl does not record.
const EPOCH: &str = "1970-01-01T00:00:00.000Z";

pub(super) fn cluster_uuid(catalog: &Catalog) -> String {
    catalog.cluster.map_or("_na_".into(), |id| id.to_string())
}

pub(crate) fn root(api: &Api, mut request: Request<'_>) -> Result<ApiResponse> {
    request.finish_without_body()?;
    let number = api.reported_version(request.head);
    // These belong to the reported release of Elasticsearch, and say nothing about Pawl's formats.
    let (lucene, oldest_peer, oldest_index) = match number.split('.').next() {
        Some("6") => ("7.7.3", "5.6.0", "5.0.0"),
        Some("7") => ("8.11.1", "6.8.0", "6.0.0"),
        Some("8") => ("9.11.1", "7.17.0", "7.0.0"),
        _ => ("10.1.0", "8.18.0", "8.0.0"),
    };
    let mut version = json!({
        "number": number,
        "build_flavor": "default",
        "build_type": UNKNOWN,
        "build_hash": UNKNOWN,
        "build_date": EPOCH,
        "build_snapshot": false,
        "lucene_version": lucene,
        "minimum_wire_compatibility_version": oldest_peer,
        "minimum_index_compatibility_version": oldest_index,
        "product": "pawl",
        "pawl_version": env!("CARGO_PKG_VERSION"),
    });
    // OpenSearch's Java client requires this field, while Hibernate Search rejects any value that
    // it does not know.
    let user_agent = request.head.headers.get(USER_AGENT);
    if user_agent.is_some_and(|it| it.as_bytes().starts_with(b"opensearch-java")) {
        version["distribution"] = "pawl".into();
    }
    Ok(ApiResponse::ok(&json!({
        "name": api.client.node_info().name,
        "cluster_name": CLUSTER_NAME,
        "cluster_uuid": cluster_uuid(&api.client.catalog()),
        "version": version,
        "tagline": "You Know, for Search",
    })))
}

/// Pawl needs no licence. Logstash and Beats refuse to start unless they find an active one, so
/// this reports the level at which Elasticsearch offers no paid features.
pub(crate) fn license(api: &Api, mut request: Request<'_>) -> Result<ApiResponse> {
    request.params.flag("local")?;
    request.params.flag("accept_enterprise")?;
    request.params.admin_timeout()?;
    request.finish_without_body()?;
    Ok(ApiResponse::ok(&json!({
        "license": {
            "status": "active",
            "uid": cluster_uuid(&api.client.catalog()),
            "type": "basic",
            "issue_date": EPOCH,
            "issue_date_in_millis": 0,
            "max_nodes": null,
            "max_resource_units": null,
            "issued_to": CLUSTER_NAME,
            "issuer": "pawl",
            "start_date_in_millis": -1,
        },
    })))
}
