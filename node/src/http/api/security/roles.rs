//! Creates, returns and deletes roles, in Elasticsearch's format.

use pawl_cluster::built_in_role;
use pawl_proto::account_change::Step;
use pawl_proto::{Level, Privilege, Role};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::OneOrMany;
use crate::http::authorize::level_name;
use crate::http::context::Api;
use crate::http::wire::error::{ApiError, Result, abbreviate};
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;

/// The accepted privilege names. Elasticsearch's narrower privileges are rejected, because mapping
/// them to one of these would grant more than was requested.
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
pub(super) struct RoleBody {
    cluster: Option<OneOrMany>,
    #[serde(default, alias = "index")]
    indices: Vec<PrivilegeBody>,
    #[serde(default)]
    locks: Vec<PrivilegeBody>,
    /// A role is returned with these fields, and can be stored again as long as they are empty.
    #[serde(default)]
    applications: Vec<Value>,
    #[serde(default)]
    metadata: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PrivilegeBody {
    names: OneOrMany,
    privileges: OneOrMany,
}

impl RoleBody {
    pub fn into_role(self) -> Result<Role> {
        if !self.applications.is_empty() || !self.metadata.is_empty() {
            return Err(ApiError::unsupported("[applications] or [metadata] in a role"));
        }
        let into_privilege = |PrivilegeBody { names, privileges }| {
            Ok(Privilege {
                names: names.into(),
                level: highest_level(privileges.into(), &LEVELS)?.into(),
            })
        };
        let role = Role {
            cluster: highest_level(
                self.cluster.map(Vec::from).unwrap_or_default(),
                &CLUSTER_LEVELS,
            )?
            .into(),
            indices: self.indices.into_iter().map(into_privilege).collect::<Result<_>>()?,
            locks: self.locks.into_iter().map(into_privilege).collect::<Result<_>>()?,
        };
        let mut patterns = role.indices.iter().flat_map(|it| &it.names);
        match patterns.find(|it| it.is_empty() || it.contains(['/', '?', ',', ' '])) {
            Some(pattern) => Err(ApiError::illegal_argument(format!(
                "no index can match [{}]; list each name separately, with * as the only wildcard",
                abbreviate(pattern)
            ))),
            None => Ok(role),
        }
    }
}

fn highest_level(names: Vec<String>, levels: &[(&str, Level)]) -> Result<Level> {
    names.iter().try_fold(Level::None, |highest, name| {
        let (_, level) =
            levels.iter().find(|it| it.0.eq_ignore_ascii_case(name)).ok_or_else(|| {
                let known: Vec<&str> = levels.iter().map(|it| it.0).collect();
                ApiError::illegal_argument(format!(
                    "unknown privilege [{}], expected one of {known:?}",
                    abbreviate(name)
                ))
            })?;
        Ok(highest.max(*level))
    })
}

pub(super) fn to_json(role: &Role) -> Value {
    let level = |level| Vec::from_iter((level != Level::None).then(|| level_name(level)));
    let render_all = |privileges: &[Privilege]| -> Value {
        privileges
            .iter()
            .map(|it| json!({ "names": it.names, "privileges": level(it.level()) }))
            .collect()
    };
    json!({ "cluster": level(role.cluster()), "indices": render_all(&role.indices), "locks": render_all(&role.locks), "applications": [], "metadata": {} })
}

pub(crate) async fn get(
    api: &Api,
    request: Request<'_>,
    names: Option<&str>,
) -> Result<ApiResponse> {
    super::get(api, request, names, |accounts| {
        let built_in =
            LEVELS.iter().filter_map(|(name, _)| Some(((*name).into(), built_in_role(name)?)));
        built_in.chain(accounts.roles.clone()).map(|(name, role)| (name, to_json(&role))).collect()
    })
    .await
}

pub(crate) async fn put(api: &Api, mut request: Request<'_>, name: &str) -> Result<ApiResponse> {
    let (descriptor, timeout) = super::parse_body::<RoleBody>(&mut request)?;
    let role = super::check_name(name).and(descriptor.into_role())?;
    let created = !super::fetch_accounts(api, timeout).await?.roles.contains_key(name);
    super::apply_change(api, name, Step::PutRole(role), timeout).await?;
    Ok(ApiResponse::ok(&json!({ "role": { "created": created } })))
}

pub(crate) async fn delete(api: &Api, request: Request<'_>, name: &str) -> Result<ApiResponse> {
    super::delete(api, request, name, Step::DeleteRole(true)).await
}
