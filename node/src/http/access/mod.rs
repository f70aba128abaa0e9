//! Who has sent a request, and whether they may.
//!
//! A request is checked twice. Before its body is read, the caller must have what its route
//! [`needs`]. Then each index or lock that it reaches is checked where that becomes known: for
//! documents, searches and leases by the [client](pawl_cluster::Requester), and for names and patterns
//! by the [selection](super::selection).

mod credentials;
mod needs;
mod passwords;

use std::time::Duration;

use hyper::http::request::Parts;
use pawl_cluster::timing::{ADMIN_TIMEOUT, REQUEST_TIMEOUT};
use pawl_cluster::{Catalog, Failure, Object, Requester, Rights};
use pawl_proto::Level;

pub(super) use credentials::{Caller, new_key};
pub(super) use passwords::Passwords;
pub(crate) use passwords::{check_password, hash_password};

use self::credentials::Credentials;
use super::error::{ApiError, Result, brief};
use super::params::{self, Params};
use super::resource::Resource;
use super::{Api, cat, routes};

/// Returns the API as the request's caller may use it.
pub(super) async fn admit(
    api: &Api,
    head: &Parts,
    params: &Params<'_>,
    resource: &Resource<'_>,
    opaque_id: Option<String>,
) -> Result<Api> {
    let mut catalog = api.client.catalog();
    // A node that has yet to hear of its cluster's users must not take it for one without any.
    let is_ready = |it: &Catalog| {
        it.cluster.is_some() && !(api.settings.is_closed && it.accounts.users.is_empty())
    };
    if !is_ready(&catalog) && (api.settings.is_closed || *resource != Resource::Root) {
        if api.settings.is_closed {
            Credentials::read(&head.headers)?;
        }
        catalog = Box::pin(api.client.catalog_when(is_ready, patience(params, resource))).await?;
    }
    let need = needs::of(resource, routes::verb(&head.method));
    let (mut caller, mut rights) = identify(api, head, &catalog).await?;
    // A node that is behind must not let someone whose rights are gone give themselves new ones.
    if needs::is_about_accounts(resource) {
        catalog = Box::pin(api.client.status(patience(params, resource))).await?.catalog;
        (caller, rights) = Box::pin(identify(api, head, &catalog)).await?;
    }
    let api = Api {
        client: api.client.acting_for(Requester { rights, opaque_id }),
        caller,
        accounts: catalog.accounts.clone(),
        index_level: need
            .filter(|(object, _)| *object == Object::SomeIndex)
            .map(|(_, level)| level),
        shared: api.shared.clone(),
    };
    match need {
        Some((object, level)) if !api.client.allows(object, level) => {
            Err(lack(&api, object, level))
        }
        Some((Object::SomeIndex | Object::SomeLock, _)) if catalog.is_restoring => {
            Err(Failure::Restoring.into())
        }
        _ => Ok(api),
    }
}

async fn identify(api: &Api, head: &Parts, catalog: &Catalog) -> Result<(Caller, Option<Rights>)> {
    if !is_closed(api, catalog) {
        return Ok((Caller::Anyone, None));
    }
    let (caller, rights) = Credentials::read(&head.headers)?.verify(api, &catalog.accounts).await?;
    Ok((caller, Some(rights)))
}

/// Refuses a caller that was admitted earlier, if its credentials have been revoked since or it may
/// no longer write to all these indices.
pub(super) fn check_still_writable(api: &Api, indices: &[String]) -> Result<()> {
    let catalog = api.client.catalog();
    if !is_closed(api, &catalog) {
        return Ok(());
    }
    let rights = api.caller.current_rights(api, &catalog.accounts).ok_or_else(|| {
        ApiError::forbidden(format!("the credentials of {} are no longer valid", api.caller))
    })?;
    let mut objects = indices.iter().map(|name| Object::Index(name));
    let denied = objects.find(|object| !rights.allows(*object, Level::Write));
    denied.map_or(Ok(()), |object| Err(lack(api, object, Level::Write)))
}

/// Refuses a caller that lacks a level on the cluster.
pub(super) fn check_cluster(api: &Api, level: Level) -> Result<()> {
    let is_allowed = api.client.allows(Object::Cluster, level);
    is_allowed.then_some(()).ok_or_else(|| lack(api, Object::Cluster, level))
}

/// Whether requests need credentials.
pub(super) fn is_closed(api: &Api, catalog: &Catalog) -> bool {
    api.settings.is_closed || !catalog.accounts.users.is_empty()
}

/// Whether the caller may use what the name of an index or an alias stands for, in this request.
pub(super) fn reaches(api: &Api, catalog: &Catalog, name: &str) -> bool {
    api.index_level.is_none_or(|level| api.client.reaches(catalog, name, level))
}

/// Refuses a name for a new index or alias that the caller may not manage.
pub(super) fn check_name(api: &Api, name: &str) -> Result<()> {
    let object = Object::Index(name);
    api.client
        .allows(object, Level::Admin)
        .then_some(())
        .ok_or_else(|| lack(api, object, Level::Admin))
}

/// The refusal of an index that the caller does not [reach](reaches).
pub(super) fn denial(api: &Api, object: Object<'_>) -> ApiError {
    lack(api, object, api.index_level.unwrap_or(Level::Admin))
}

pub(super) fn level_name(level: Level) -> String {
    level.as_str_name().to_lowercase()
}

fn lack(api: &Api, object: Object<'_>, level: Level) -> ApiError {
    let object = match object {
        Object::Cluster => "the cluster".into(),
        Object::Index(name) => format!("[{}], or on an index behind it", brief(name)),
        Object::SomeIndex => "any index".into(),
        Object::Lock(_) | Object::LocksUnder(_) | Object::SomeLock => "any lock".into(),
    };
    ApiError::forbidden(format!(
        "{} lacks the right [{}] on {object}",
        api.caller,
        level_name(level)
    ))
}

/// As long as the request would have waited for a leader.
fn patience(params: &Params<'_>, resource: &Resource<'_>) -> Duration {
    use Resource::*;
    let timeout = ["timeout", "master_timeout", "cluster_manager_timeout"]
        .iter()
        .find_map(|it| params.peek(it));
    let timeout = timeout.and_then(params::parse_duration);
    match resource {
        Root | Cat(..) | Nodes(_) | NodeStats(_) | Metrics | Overview | Page(_) => {
            timeout.map_or(cat::PATIENCE, |it| it.min(cat::PATIENCE))
        }
        Health(_) | Index(_) | Mapping(..) | Settings(..) | Aliases(..) | Script(..) => {
            timeout.unwrap_or(ADMIN_TIMEOUT)
        }
        _ => timeout.unwrap_or(REQUEST_TIMEOUT),
    }
}
