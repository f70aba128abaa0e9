//! API keys. A key's secret is shown once, and only its hash is kept.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use pawl_cluster::Failure;
use pawl_proto::ApiKey;
use pawl_proto::account_change::Step;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Names, roles};
use crate::http::access::{self, Caller};
use crate::http::error::{ApiError, Result};
use crate::http::reply::Reply;
use crate::http::request::Request;
use crate::http::{Api, parse_duration};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Given {
    name: String,
    expiration: Option<String>,
    roles: Option<Names>,
    #[serde(default)]
    role_descriptors: BTreeMap<String, roles::Given>,
}

/// Some keys. Each field that is given must match.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Wanted {
    #[serde(alias = "id")]
    ids: Option<Names>,
    name: Option<String>,
}

impl Wanted {
    fn among(self, keys: &BTreeMap<String, ApiKey>) -> impl Iterator<Item = (&String, &ApiKey)> {
        let (ids, name) = (self.ids.map(Vec::from), self.name);
        keys.iter().filter(move |(id, key)| {
            ids.as_ref().is_none_or(|it| it.contains(id))
                && name.as_ref().is_none_or(|it| *it == key.name)
        })
    }
}

/// A key that is given no roles gets those that its maker has now.
pub(in crate::http) async fn create(api: &Api, mut request: Request<'_>) -> Result<Reply> {
    let (Given { name, expiration, roles, role_descriptors }, timeout) = super::read(&mut request)?;
    super::check_name(&name)?;
    let life = expiration.map(|it| {
        parse_duration(&it)
            .ok_or_else(|| ApiError::illegal("[expiration] takes a number and a unit, such as 90d"))
    });
    // Keys that expired before `created_ms` are dropped. If clocks disagree, both times err on the
    // side of keeping a key.
    let (created_ms, latest_ms) = api.client.possible_wall_ms().into_inner();
    let expires_ms =
        life.transpose()?.map(|life| latest_ms.saturating_add(life.as_millis() as u64));
    let accounts = super::fresh(api, timeout).await?;
    let roles = match (roles, &api.caller) {
        (_, Caller::Anyone) => {
            return Err(ApiError::illegal("the cluster is open; make a user before a key"));
        }
        (Some(roles), _) => roles.into(),
        (None, _) if !role_descriptors.is_empty() => Vec::new(),
        (None, Caller::User(name)) => {
            accounts.users.get(name).ok_or(Failure::Forbidden)?.roles.clone()
        }
        (None, Caller::Key(_)) => {
            return Err(ApiError::invalid("give [roles] or [role_descriptors]"));
        }
    };
    let own_roles = role_descriptors
        .into_iter()
        .map(|(name, it)| Ok((name, it.read()?)))
        .collect::<Result<_>>()?;
    let (id, secret, hash) = access::new_key();
    let key = ApiKey { name: name.clone(), hash, roles, own_roles, created_ms, expires_ms };
    super::change(api, &id, Step::PutKey(key), timeout).await?;
    let encoded = BASE64_STANDARD.encode(format!("{id}:{secret}"));
    Ok(Reply::ok(&json!({
        "id": id, "name": name, "expiration": expires_ms, "api_key": secret, "encoded": encoded,
    })))
}

pub(in crate::http) async fn list(api: &Api, mut request: Request<'_>) -> Result<Reply> {
    let wanted = Wanted {
        ids: request.params.list("id")?.map(Names::Many),
        name: request.params.text("name")?.map(String::from),
    };
    let timeout = super::timeout(&mut request)?;
    request.finish_without_body()?;
    let accounts = super::fresh(api, timeout).await?;
    let keys = wanted.among(&accounts.keys).map(|(id, key)| {
        let own: Value =
            key.own_roles.iter().map(|(name, role)| (name, roles::show(role))).collect();
        json!({
            "id": id, "name": key.name, "creation": key.created_ms, "expiration": key.expires_ms,
            "invalidated": false, "roles": key.roles, "role_descriptors": own,
        })
    });
    Ok(Reply::ok(&json!({ "api_keys": keys.collect::<Value>() })))
}

pub(in crate::http) async fn invalidate(api: &Api, mut request: Request<'_>) -> Result<Reply> {
    let (wanted, timeout) = super::read::<Wanted>(&mut request)?;
    if wanted.ids.is_none() && wanted.name.is_none() {
        return Err(ApiError::invalid("give [ids] or [name]"));
    }
    let (accounts, mut gone) = (super::fresh(api, timeout).await?, Vec::new());
    for id in wanted.among(&accounts.keys).map(|(id, _)| id).collect::<Vec<_>>() {
        match super::change(api, id, Step::DeleteKey(true), timeout).await {
            // The request as a whole can no longer be said not to have been applied.
            Err(_) if !gone.is_empty() => return Err(Failure::Unknown.into()),
            found => gone.extend(found?.then_some(id)),
        }
    }
    Ok(Reply::ok(&json!({
        "invalidated_api_keys": gone, "previously_invalidated_api_keys": [], "error_count": 0,
    })))
}
