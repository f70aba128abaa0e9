//! Creates, lists and invalidates API keys. A key's secret is returned once, and only its hash is
//! stored.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use pawl_cluster::RequestFailure;
use pawl_proto::ApiKey;
use pawl_proto::account_change::Step;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{OneOrMany, roles};
use crate::http::auth::{self, Caller};
use crate::http::context::Api;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::params::parse_duration;
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CreateKeyRequest {
    name: String,
    expiration: Option<String>,
    roles: Option<OneOrMany>,
    #[serde(default)]
    role_descriptors: BTreeMap<String, roles::RoleBody>,
}

/// Selects API keys. Every field that is present must match.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct KeyFilter {
    #[serde(alias = "id")]
    ids: Option<OneOrMany>,
    name: Option<String>,
}

impl KeyFilter {
    fn select(self, keys: &BTreeMap<String, ApiKey>) -> impl Iterator<Item = (&String, &ApiKey)> {
        let ids = self.ids.map(Vec::from);
        let name = self.name;
        keys.iter().filter(move |(id, key)| {
            ids.as_ref().is_none_or(|it| it.contains(id))
                && name.as_ref().is_none_or(|it| *it == key.name)
        })
    }
}

/// Creates an API key. If the request specifies no roles, the key gets the roles that its creator
/// has now.
pub(crate) async fn create(api: &Api, mut request: Request<'_>) -> Result<ApiResponse> {
    let (CreateKeyRequest { name, expiration, roles, role_descriptors }, timeout) =
        super::parse_body(&mut request)?;
    super::check_name(&name)?;
    let lifetime = expiration.map(|it| {
        parse_duration(&it).ok_or_else(|| {
            ApiError::illegal_argument("[expiration] must be a number and a unit, such as 90d")
        })
    });

    // Storing a key also drops the keys that expired before its `created_ms`. If clocks disagree,
    // use the earliest time for that and the latest for the expiry, so that both err on the side of
    // keeping a key.
    let (created_ms, latest_ms) = api.client.possible_wall_ms().into_inner();
    let expires_ms =
        lifetime.transpose()?.map(|lifetime| latest_ms.saturating_add(lifetime.as_millis() as u64));

    let accounts = super::fetch_accounts(api, timeout).await?;
    let roles = match (roles, &api.caller) {
        (_, Caller::Anyone) => {
            return Err(ApiError::illegal_argument(
                "authentication is disabled; create a user before creating an API key",
            ));
        }
        (Some(roles), _) => roles.into(),
        (None, _) if !role_descriptors.is_empty() => Vec::new(),
        (None, Caller::User(name)) => {
            accounts.users.get(name).ok_or(RequestFailure::Forbidden)?.roles.clone()
        }
        (None, Caller::Key(_)) => {
            return Err(ApiError::validation_failed("give [roles] or [role_descriptors]"));
        }
    };
    let own_roles = role_descriptors
        .into_iter()
        .map(|(name, it)| Ok((name, it.into_role()?)))
        .collect::<Result<_>>()?;

    let (id, secret, hash) = auth::generate_api_key();
    let key = ApiKey { name: name.clone(), hash, roles, own_roles, created_ms, expires_ms };
    super::apply_change(api, &id, Step::PutKey(key), timeout).await?;
    let encoded = BASE64_STANDARD.encode(format!("{id}:{secret}"));
    Ok(ApiResponse::ok(&json!({
        "id": id, "name": name, "expiration": expires_ms, "api_key": secret, "encoded": encoded,
    })))
}

pub(crate) async fn list(api: &Api, mut request: Request<'_>) -> Result<ApiResponse> {
    let filter = KeyFilter {
        ids: request.params.list("id")?.map(OneOrMany::Many),
        name: request.params.text("name")?.map(String::from),
    };
    let timeout = super::parse_timeout(&mut request)?;
    request.finish_without_body()?;
    let accounts = super::fetch_accounts(api, timeout).await?;
    let keys = filter.select(&accounts.keys).map(|(id, key)| {
        let descriptors: Value =
            key.own_roles.iter().map(|(name, role)| (name, roles::to_json(role))).collect();
        json!({
            "id": id, "name": key.name, "creation": key.created_ms, "expiration": key.expires_ms,
            "invalidated": false, "roles": key.roles, "role_descriptors": descriptors,
            // A key has no owner, and authenticates under its own name.
            "type": "rest", "username": key.name, "realm": super::REALM, "metadata": {},
        })
    });
    Ok(ApiResponse::ok(&json!({ "api_keys": keys.collect::<Value>() })))
}

pub(crate) async fn invalidate(api: &Api, mut request: Request<'_>) -> Result<ApiResponse> {
    let (filter, timeout) = super::parse_body::<KeyFilter>(&mut request)?;
    if filter.ids.is_none() && filter.name.is_none() {
        return Err(ApiError::validation_failed("give [ids] or [name]"));
    }

    let accounts = super::fetch_accounts(api, timeout).await?;
    let mut invalidated = Vec::new();
    for id in filter.select(&accounts.keys).map(|(id, _)| id).collect::<Vec<_>>() {
        match super::apply_change(api, id, Step::DeleteKey(true), timeout).await {
            // Some keys are already invalidated, so the error must not claim that nothing was
            // applied.
            Err(_) if !invalidated.is_empty() => return Err(RequestFailure::OutcomeUnknown.into()),
            found => invalidated.extend(found?.then_some(id)),
        }
    }
    Ok(ApiResponse::ok(&json!({
        "invalidated_api_keys": invalidated, "previously_invalidated_api_keys": [], "error_count": 0,
    })))
}
