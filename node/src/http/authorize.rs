//! Authenticates the caller of a request, and checks its privileges.
//!
//! A request is checked in two stages:
//!
//! 1. Before the body is read, [`authorize`] checks that the caller has the privilege that the
//!    route requires ([`route_privileges`]), such as `write` on at least one index.
//! 2. Each index or lock that the request touches is checked at the point where its name becomes
//!    known. For documents, searches and leases, the cluster client does that on behalf of its
//!    [`Requester`]. For index expressions, [`resolve`](super::resolve) does it.
//!
//! Authentication is enabled when the cluster has a user, or when the node is configured to require
//! it. Otherwise every request is allowed.

use std::time::Duration;

use hyper::http::request::Parts;
use pawl_cluster::timing::{ADMIN_TIMEOUT, REQUEST_TIMEOUT};
use pawl_cluster::{AccessTarget, Catalog, Privileges, RequestFailure, Requester};
use pawl_proto::Level;

use super::auth::{Caller, Credentials, route_privileges};
use super::context::Api;
use super::wire::admin;
use super::wire::error::{ApiError, Result, abbreviate};
use super::wire::params::{self, Params};
use super::wire::resource::{self, Resource};

/// Authenticates the caller, and checks the privilege that the route requires. Returns an [`Api`]
/// whose cluster client acts with the caller's privileges.
pub(super) async fn authorize(
    api: &Api,
    head: &Parts,
    params: &Params<'_>,
    resource: &Resource<'_>,
    opaque_id: Option<String>,
) -> Result<Api> {
    let mut catalog = api.client.catalog();
    // A node that has not yet received the cluster's metadata knows of no users, and must not
    // conclude that authentication is disabled. So it waits for the metadata.
    let is_ready = |it: &Catalog| {
        it.cluster.is_some() && !(api.settings.requires_auth && it.accounts.users.is_empty())
    };
    if !is_ready(&catalog) && (api.settings.requires_auth || *resource != Resource::Root) {
        if api.settings.requires_auth {
            // Reject missing or malformed credentials at once, without waiting.
            Credentials::from_headers(&head.headers)?;
        }
        catalog =
            Box::pin(api.client.wait_for_catalog(is_ready, catalog_timeout(params, resource)))
                .await?;
    }

    let required = route_privileges::required(resource, resource::effective_method(&head.method));
    let (mut caller, mut privileges) = authenticate(api, head, &catalog).await?;
    // This node's metadata may be stale. Check account requests against the latest metadata, or a
    // caller whose privileges were revoked could grant itself new ones.
    if route_privileges::is_account_api(resource) {
        catalog = Box::pin(api.client.status(catalog_timeout(params, resource))).await?.catalog;
        (caller, privileges) = Box::pin(authenticate(api, head, &catalog)).await?;
    }

    let api = Api {
        client: api.client.on_behalf_of(Requester { privileges, opaque_id }),
        caller,
        accounts: catalog.accounts.clone(),
        index_level: required
            .filter(|(object, _)| *object == AccessTarget::AnyIndex)
            .map(|(_, level)| level),
        shared: api.shared.clone(),
    };

    match required {
        Some((object, level)) if !api.client.allows(object, level) => {
            Err(missing_privilege(&api, object, level))
        }
        Some((AccessTarget::AnyIndex | AccessTarget::AnyLock, _)) if catalog.is_restoring => {
            Err(RequestFailure::Restoring.into())
        }
        _ => Ok(api),
    }
}

async fn authenticate(
    api: &Api,
    head: &Parts,
    catalog: &Catalog,
) -> Result<(Caller, Option<Privileges>)> {
    if !is_auth_enabled(api, catalog) {
        return Ok((Caller::Anyone, None));
    }
    let (caller, privileges) = Credentials::from_headers(&head.headers)?
        .verify(&catalog.accounts, &api.passwords, &api.client)
        .await?;
    Ok((caller, Some(privileges)))
}

/// Checks again a caller that was authorised earlier, for a long-running task. Fails if its
/// credentials have been revoked since, or if it no longer has `level` on all of `indices`.
pub(super) fn check_still_allowed(api: &Api, indices: &[String], level: Level) -> Result<()> {
    let catalog = api.client.catalog();
    if !is_auth_enabled(api, &catalog) {
        return Ok(());
    }
    let privileges = api
        .caller
        .current_privileges(&api.accounts, &catalog.accounts, &api.client)
        .ok_or_else(|| {
        ApiError::forbidden(format!("the credentials of {} are no longer valid", api.caller))
    })?;
    let mut objects = indices.iter().map(|name| AccessTarget::Index(name));
    let denied = objects.find(|object| !privileges.allows(*object, level));
    denied.map_or(Ok(()), |object| Err(missing_privilege(api, object, level)))
}

/// Rejects a caller that lacks `level` on the cluster.
pub(super) fn check_cluster_privilege(api: &Api, level: Level) -> Result<()> {
    let is_allowed = api.client.allows(AccessTarget::Cluster, level);
    is_allowed.then_some(()).ok_or_else(|| missing_privilege(api, AccessTarget::Cluster, level))
}

/// Whether requests need credentials.
pub(super) fn is_auth_enabled(api: &Api, catalog: &Catalog) -> bool {
    api.settings.requires_auth || !catalog.accounts.users.is_empty()
}

/// Whether the caller has the privilege that this request requires on an index, or on every index
/// behind an alias.
pub(super) fn can_access(api: &Api, catalog: &Catalog, name: &str) -> bool {
    api.index_level.is_none_or(|level| api.client.allows_index_or_alias(catalog, name, level))
}

/// Rejects the name of a new index or alias unless the caller has `admin` on that name.
pub(super) fn check_can_manage(api: &Api, name: &str) -> Result<()> {
    let object = AccessTarget::Index(name);
    api.client
        .allows(object, Level::Admin)
        .then_some(())
        .ok_or_else(|| missing_privilege(api, object, Level::Admin))
}

/// The error for an index that fails [`can_access`].
pub(super) fn index_access_denied(api: &Api, object: AccessTarget<'_>) -> ApiError {
    missing_privilege(api, object, api.index_level.unwrap_or(Level::Admin))
}

pub(super) fn level_name(level: Level) -> String {
    level.as_str_name().to_lowercase()
}

fn missing_privilege(api: &Api, object: AccessTarget<'_>, level: Level) -> ApiError {
    let object = match object {
        AccessTarget::Cluster => "the cluster".into(),
        AccessTarget::Index(name) => format!("[{}], or on an index behind it", abbreviate(name)),
        AccessTarget::AnyIndex => "any index".into(),
        AccessTarget::Lock(_) | AccessTarget::LockPrefix(_) | AccessTarget::AnyLock => {
            "any lock".into()
        }
    };
    ApiError::forbidden(format!(
        "{} lacks the privilege [{}] on {object}",
        api.caller,
        level_name(level)
    ))
}

/// How long a request may wait for this node to receive the cluster's metadata: as long as its
/// handler would wait for a Raft leader.
fn catalog_timeout(params: &Params<'_>, resource: &Resource<'_>) -> Duration {
    use Resource::*;
    let timeout = ["timeout", "master_timeout", "cluster_manager_timeout"]
        .iter()
        .find_map(|it| params.peek(it));
    let timeout = timeout.and_then(params::parse_duration);
    match resource {
        Root | Cat(..) | Nodes(..) | NodeStats(..) | Metrics | Overview | UiFile(_) => {
            timeout.map_or(admin::QUORUM_TIMEOUT, |it| it.min(admin::QUORUM_TIMEOUT))
        }
        Health(_) | Index(_) | Mapping(..) | Settings(..) | Aliases(..) | Script(..)
        | Template(..) | ClusterSettings | Rollover(..) | Block(..) => {
            timeout.unwrap_or(ADMIN_TIMEOUT)
        }
        _ => timeout.unwrap_or(REQUEST_TIMEOUT),
    }
}
