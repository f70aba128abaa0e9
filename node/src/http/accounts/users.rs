//! Users and their passwords.

use pawl_proto::account_change::Step;
use pawl_proto::{PasswordHash, UserChange};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Names;
use crate::http::Api;
use crate::http::access::{Caller, check_password};
use crate::http::error::{ApiError, Result};
use crate::http::reply::Reply;
use crate::http::request::Request;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Given {
    password: Option<String>,
    roles: Option<Names>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GivenPassword {
    password: String,
}

pub(in crate::http) fn get_own(api: &Api, mut request: Request<'_>) -> Result<Reply> {
    request.finish_without_body()?;
    let accounts = &api.client.catalog().accounts;
    let (mut shown, kind) = match &api.caller {
        Caller::User(name) => {
            (show(name, accounts.users.get(name).map_or(&[], |it| &it.roles)), "realm")
        }
        Caller::Key(id) => {
            let key = accounts.keys.get(id).cloned().unwrap_or_default();
            let mut shown = show(&key.name, &key.roles);
            shown["api_key"] = json!({ "id": id, "name": key.name });
            (shown, "api_key")
        }
        Caller::Anyone => (show("_anonymous", &["admin".into()]), "anonymous"),
    };
    shown["authentication_type"] = kind.into();
    Ok(Reply::ok(&shown))
}

pub(in crate::http) async fn get(
    api: &Api,
    request: Request<'_>,
    names: Option<&str>,
) -> Result<Reply> {
    super::get(api, request, names, |accounts| {
        accounts.users.iter().map(|(name, user)| (name.clone(), show(name, &user.roles))).collect()
    })
    .await
}

pub(in crate::http) async fn put(api: &Api, mut request: Request<'_>, name: &str) -> Result<Reply> {
    let (Given { password, roles }, timeout) = super::read(&mut request)?;
    super::check_name(name)?;
    let created = !super::fresh(api, timeout).await?.users.contains_key(name);
    let password = match password {
        Some(password) => Some(hash(api, password).await?),
        None => None,
    };
    let roles = roles.map(|names| pawl_proto::Names { names: names.into() });
    match super::change(api, name, Step::PutUser(UserChange { password, roles }), timeout).await? {
        true => Ok(Reply::ok(&json!({ "created": created }))),
        false => Err(ApiError::invalid("a new user needs a password and roles")),
    }
}

pub(in crate::http) async fn set_password(
    api: &Api,
    mut request: Request<'_>,
    name: Option<&str>,
) -> Result<Reply> {
    let (GivenPassword { password }, timeout) = super::read(&mut request)?;
    let name = match (name, &api.caller) {
        (Some(name), _) => name,
        (None, Caller::User(own)) => own,
        (None, caller) => return Err(ApiError::illegal(format!("{caller} has no password"))),
    };
    let change = UserChange { password: Some(hash(api, password).await?), roles: None };
    match super::change(api, name, Step::PutUser(change), timeout).await? {
        true => Ok(Reply::ok(&json!({}))),
        false => Err(ApiError::not_found(format!("no user is named [{name}]"))),
    }
}

pub(in crate::http) async fn delete(api: &Api, request: Request<'_>, name: &str) -> Result<Reply> {
    super::delete(api, request, name, Step::DeleteUser(true)).await
}

async fn hash(api: &Api, password: String) -> Result<PasswordHash> {
    check_password(&password).map_err(ApiError::invalid)?;
    api.passwords.hash(password).await
}

fn show(name: &str, roles: &[String]) -> Value {
    json!({ "username": name, "roles": roles, "enabled": true })
}
