//! Roles, in the shape that Elasticsearch gives them.

use pawl_cluster::built_in_role;
use pawl_proto::account_change::Step;
use pawl_proto::{Level, Privilege, Role};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Names;
use crate::http::Api;
use crate::http::access::level_name;
use crate::http::error::{ApiError, Result, brief};
use crate::http::reply::Reply;
use crate::http::request::Request;

/// Elasticsearch's narrower privileges are refused, since any of these would allow more.
const LEVELS: [(&str, Level); 4] = [
    ("read", Level::Read),
    ("write", Level::Write),
    ("admin", Level::Admin),
    ("all", Level::Admin),
];
const CLUSTER_LEVELS: [(&str, Level); 4] = [
    ("read", Level::Read),
    ("monitor", Level::Read),
    ("admin", Level::Admin),
    ("all", Level::Admin),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Given {
    cluster: Option<Names>,
    #[serde(default, alias = "index")]
    indices: Vec<GivenPrivilege>,
    #[serde(default)]
    locks: Vec<GivenPrivilege>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GivenPrivilege {
    names: Names,
    privileges: Names,
}

impl Given {
    pub fn read(self) -> Result<Role> {
        let read = |GivenPrivilege { names, privileges }| {
            Ok(Privilege {
                names: names.into(),
                level: highest(privileges.into(), &LEVELS)?.into(),
            })
        };
        let role = Role {
            cluster: highest(self.cluster.map(Vec::from).unwrap_or_default(), &CLUSTER_LEVELS)?
                .into(),
            indices: self.indices.into_iter().map(read).collect::<Result<_>>()?,
            locks: self.locks.into_iter().map(read).collect::<Result<_>>()?,
        };
        let mut patterns = role.indices.iter().flat_map(|it| &it.names);
        match patterns.find(|it| it.is_empty() || it.contains(['/', '?', ',', ' '])) {
            Some(pattern) => Err(ApiError::illegal(format!(
                "no index can match [{}]; give each name apart, with * as the only wildcard",
                brief(pattern)
            ))),
            None => Ok(role),
        }
    }
}

fn highest(names: Vec<String>, levels: &[(&str, Level)]) -> Result<Level> {
    names.iter().try_fold(Level::None, |highest, name| {
        let (_, level) =
            levels.iter().find(|it| it.0.eq_ignore_ascii_case(name)).ok_or_else(|| {
                let known: Vec<&str> = levels.iter().map(|it| it.0).collect();
                ApiError::illegal(format!(
                    "unknown privilege [{}], expected one of {known:?}",
                    brief(name)
                ))
            })?;
        Ok(highest.max(*level))
    })
}

pub(super) fn show(role: &Role) -> Value {
    let level = |level| Vec::from_iter((level != Level::None).then(|| level_name(level)));
    let all = |privileges: &[Privilege]| -> Value {
        privileges
            .iter()
            .map(|it| json!({ "names": it.names, "privileges": level(it.level()) }))
            .collect()
    };
    json!({ "cluster": level(role.cluster()), "indices": all(&role.indices), "locks": all(&role.locks) })
}

pub(in crate::http) async fn get(
    api: &Api,
    request: Request<'_>,
    names: Option<&str>,
) -> Result<Reply> {
    super::get(api, request, names, |accounts| {
        let built_in =
            LEVELS.iter().filter_map(|(name, _)| Some(((*name).into(), built_in_role(name)?)));
        built_in.chain(accounts.roles.clone()).map(|(name, role)| (name, show(&role))).collect()
    })
    .await
}

pub(in crate::http) async fn put(api: &Api, mut request: Request<'_>, name: &str) -> Result<Reply> {
    let (given, timeout) = super::read::<Given>(&mut request)?;
    let role = super::check_name(name).and(given.read())?;
    let created = !super::fresh(api, timeout).await?.roles.contains_key(name);
    super::change(api, name, Step::PutRole(role), timeout).await?;
    Ok(Reply::ok(&json!({ "role": { "created": created } })))
}

pub(in crate::http) async fn delete(api: &Api, request: Request<'_>, name: &str) -> Result<Reply> {
    super::delete(api, request, name, Step::DeleteRole(true)).await
}
