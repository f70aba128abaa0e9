//! Creates, returns and deletes users, and changes their passwords.

use pawl_proto::account_change::Step;
use pawl_proto::{PasswordHash, UserChange};
use serde::Deserialize;
use serde_json::{Value, json};

use super::OneOrMany;
use crate::http::auth::{Caller, check_password};
use crate::http::context::Api;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PutUserRequest {
    password: Option<String>,
    roles: Option<OneOrMany>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ChangePasswordRequest {
    password: String,
}

pub(crate) fn get_current(api: &Api, mut request: Request<'_>) -> Result<ApiResponse> {
    request.finish_without_body()?;
    let accounts = &api.client.catalog().accounts;
    let (mut body, kind) = match &api.caller {
        Caller::User(name) => {
            (to_json(name, accounts.users.get(name).map_or(&[], |it| &it.roles)), "realm")
        }
        Caller::Key(id) => {
            let key = accounts.keys.get(id).cloned().unwrap_or_default();
            let mut body = to_json(&key.name, &key.roles);
            body["api_key"] = json!({ "id": id, "name": key.name, "managed_by": "elasticsearch" });
            (body, "api_key")
        }
        Caller::Anyone => (to_json("_anonymous", &["admin".into()]), "anonymous"),
    };
    body["authentication_type"] = kind.into();
    let realm = match kind {
        "realm" => json!({ "name": super::REALM, "type": super::REALM }),
        "api_key" => json!({ "name": "_es_api_key", "type": "_es_api_key" }),
        _ => json!({ "name": "__anonymous", "type": "__anonymous" }),
    };
    body["authentication_realm"] = realm.clone();
    body["lookup_realm"] = realm;
    Ok(ApiResponse::ok(&body))
}

pub(crate) async fn get(
    api: &Api,
    request: Request<'_>,
    names: Option<&str>,
) -> Result<ApiResponse> {
    super::get(api, request, names, |accounts| {
        accounts
            .users
            .iter()
            .map(|(name, user)| (name.clone(), to_json(name, &user.roles)))
            .collect()
    })
    .await
}

pub(crate) async fn put(api: &Api, mut request: Request<'_>, name: &str) -> Result<ApiResponse> {
    let (PutUserRequest { password, roles }, timeout) = super::parse_body(&mut request)?;
    super::check_name(name)?;
    let created = !super::fetch_accounts(api, timeout).await?.users.contains_key(name);
    let password = match password {
        Some(password) => Some(hash(api, password).await?),
        None => None,
    };
    let roles = roles.map(|names| pawl_proto::NameList { names: names.into() });
    match super::apply_change(api, name, Step::PutUser(UserChange { password, roles }), timeout)
        .await?
    {
        true => Ok(ApiResponse::ok(&json!({ "created": created }))),
        false => Err(ApiError::validation_failed("a new user needs a password and roles")),
    }
}

pub(crate) async fn set_password(
    api: &Api,
    mut request: Request<'_>,
    name: Option<&str>,
) -> Result<ApiResponse> {
    let (ChangePasswordRequest { password }, timeout) = super::parse_body(&mut request)?;
    let name = match (name, &api.caller) {
        (Some(name), _) => name,
        (None, Caller::User(own_name)) => own_name,
        (None, caller) => {
            return Err(ApiError::illegal_argument(format!("{caller} has no password")));
        }
    };
    let change = UserChange { password: Some(hash(api, password).await?), roles: None };
    match super::apply_change(api, name, Step::PutUser(change), timeout).await? {
        true => Ok(ApiResponse::ok(&json!({}))),
        false => Err(ApiError::not_found(format!("no user is named [{name}]"))),
    }
}

pub(crate) async fn delete(api: &Api, request: Request<'_>, name: &str) -> Result<ApiResponse> {
    super::delete(api, request, name, Step::DeleteUser(true)).await
}

async fn hash(api: &Api, password: String) -> Result<PasswordHash> {
    check_password(&password).map_err(ApiError::validation_failed)?;
    api.passwords.hash(password).await
}

fn to_json(name: &str, roles: &[String]) -> Value {
    json!({ "username": name, "roles": roles, "enabled": true, "metadata": {} })
}
