//! Applies changes to users, roles and API keys.

use pawl_proto::account_change::Step;
use pawl_proto::rejection::Reason;
use pawl_proto::{AccountChange, Accounts, Conflict, Level, User, UserChange};
use prost::Message;

use super::admin::NOT_FOUND;
use super::{AccessTarget, Catalog, Privileges, built_in_role};
use crate::limits::MAX_TOTAL_ACCOUNT_BYTES;

pub(super) fn apply_change(
    catalog: &mut Catalog,
    AccountChange { name, step }: AccountChange,
) -> Result<(), Reason> {
    let mut accounts = Accounts::clone(&catalog.accounts);
    let Accounts { users, roles, keys } = &mut accounts;
    match step.ok_or(NOT_FOUND)? {
        Step::FirstUser(_) if !users.is_empty() => {
            return Err(Reason::Conflict(Conflict::default()));
        }
        Step::FirstUser(user) => drop(users.insert(name, user)),
        Step::PutUser(UserChange { password, roles }) => {
            let old = users.remove(&name);
            let password = password.or(old.clone().map(|it| it.password)).ok_or(NOT_FOUND)?;
            let roles = roles.map(|it| it.names).or(old.map(|it| it.roles)).ok_or(NOT_FOUND)?;
            users.insert(name, User { password, roles });
        }
        Step::PutRole(_) | Step::DeleteRole(_) if built_in_role(&name).is_some() => {
            return Err(Reason::Malformed(format!(
                "the role [{name}] is built in and cannot be changed"
            )));
        }
        Step::PutRole(role) => drop(roles.insert(name, role)),
        Step::PutKey(key) => {
            // Purge expired keys. The state machine has no clock, so it uses the new key's creation
            // time.
            keys.retain(|_, old| old.expires_ms.is_none_or(|at_ms| at_ms > key.created_ms));
            keys.insert(name, key);
        }
        Step::DeleteUser(_) => drop(users.remove(&name).ok_or(NOT_FOUND)?),
        Step::DeleteRole(_) => drop(roles.remove(&name).ok_or(NOT_FOUND)?),
        Step::DeleteKey(_) => drop(keys.remove(&name).ok_or(NOT_FOUND)?),
    }
    replace(catalog, accounts)
}

/// Replaces the accounts. Rejects the new ones if they refer to a missing role, exceed the size
/// limit, disable authentication once it is enabled, or leave no user who can manage the cluster.
pub(crate) fn replace(catalog: &mut Catalog, accounts: Accounts) -> Result<(), Reason> {
    let reject = |reason| Err(Reason::Malformed(reason));
    let Accounts { users, roles, keys } = &accounts;
    let user_roles = users.iter().map(|(name, user)| (name, &user.roles));
    for (holder, names) in user_roles.chain(keys.values().map(|key| (&key.name, &key.roles))) {
        if let Some(role) =
            names.iter().find(|it| !roles.contains_key(*it) && built_in_role(it).is_none())
        {
            return reject(format!(
                "[{holder}] would have the role [{role}], which would not exist"
            ));
        }
    }

    let is_admin = |user: &User| {
        Privileges::from_roles(&user.roles, &accounts).allows(AccessTarget::Cluster, Level::Admin)
    };
    let is_auth_disabled = users.is_empty() && keys.is_empty() && catalog.accounts.users.is_empty();
    if !is_auth_disabled && !users.values().any(is_admin) {
        return reject(
            "there must be a user who can manage the cluster, such as one with the role [admin]"
                .into(),
        );
    }

    if accounts.encoded_len() > MAX_TOTAL_ACCOUNT_BYTES {
        return reject(format!(
            "users, roles and API keys may total at most {MAX_TOTAL_ACCOUNT_BYTES} bytes"
        ));
    }
    catalog.accounts = accounts.into();
    Ok(())
}
