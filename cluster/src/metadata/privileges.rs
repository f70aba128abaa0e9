//! Decides what a user or an API key is allowed to do.

use pawl_proto::{Accounts, ApiKey, Level, LockSpec, NameList, Privilege, Role};
use pawl_search::matches_pattern;

/// The resource that a privilege applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AccessTarget<'a> {
    /// The nodes, stored scripts, accounts and backups.
    Cluster,
    /// The index with this name, whether or not it exists.
    Index(&'a str),
    /// At least one index, no matter which.
    AnyIndex,
    /// The lock with this name.
    Lock(&'a str),
    /// Every lock whose name begins with this prefix.
    LockPrefix(&'a str),
    /// At least one lock, no matter which.
    AnyLock,
}

/// The combined privileges of a set of roles.
#[derive(Clone, Debug, Default)]
pub struct Privileges(Vec<Role>);

impl Privileges {
    /// The privileges of the named roles. Unknown names are ignored.
    pub fn from_roles(names: &[String], accounts: &Accounts) -> Self {
        let role =
            |name: &String| accounts.roles.get(name).cloned().or_else(|| built_in_role(name));
        Self(names.iter().filter_map(role).collect())
    }

    /// The privileges of an API key: its named roles and its own.
    pub fn from_key(key: &ApiKey, accounts: &Accounts) -> Self {
        let mut privileges = Self::from_roles(&key.roles, accounts);
        privileges.0.extend(key.own_roles.values().cloned());
        privileges
    }

    /// Whether any of the roles grants at least `level` on `target`.
    pub fn allows(&self, target: AccessTarget<'_>, level: Level) -> bool {
        let mut indices = self.patterns(|it| &it.indices, level);
        let mut locks = self.lock_patterns(level);
        match target {
            AccessTarget::Cluster => self.0.iter().any(|role| role.cluster() >= level),
            AccessTarget::Index(name) => indices.any(|it| matches_pattern(it, name)),
            AccessTarget::AnyIndex => indices.next().is_some(),
            AccessTarget::Lock(name) => locks.any(|it| matches_pattern(it, name)),
            AccessTarget::LockPrefix(prefix) => {
                locks.any(|it| it.ends_with('*') && matches_pattern(it, prefix))
            }
            AccessTarget::AnyLock => locks.next().is_some(),
        }
    }

    /// The lock name patterns on which the roles grant at least `level`.
    pub(crate) fn lock_patterns(&self, level: Level) -> impl Iterator<Item = &String> {
        self.patterns(|role| &role.locks, level)
    }

    fn patterns(
        &self,
        select: fn(&Role) -> &Vec<Privilege>,
        level: Level,
    ) -> impl Iterator<Item = &String> {
        self.0
            .iter()
            .flat_map(select)
            .filter(move |it| it.level() >= level)
            .flat_map(|it| &it.names)
    }
}

/// Returns the built-in role `read`, `write` or `admin`, which has that level on every index and
/// lock. On the cluster, `write` has only the read level.
pub fn built_in_role(name: &str) -> Option<Role> {
    let (cluster, level) = match name {
        "read" => (Level::Read, Level::Read),
        "write" => (Level::Read, Level::Write),
        "admin" => (Level::Admin, Level::Admin),
        _ => return None,
    };
    let all = vec![Privilege { names: vec!["*".into()], level: level.into() }];
    Some(Role { cluster: cluster.into(), indices: all.clone(), locks: all })
}

/// Whether the patterns cover all the locks of a lease. A privilege on a path also allows shared
/// locks on its ancestors. Otherwise every tree lock would need a privilege on the root.
pub(crate) fn patterns_cover_locks(
    NameList { names: patterns }: &NameList,
    locks: &[LockSpec],
) -> bool {
    let (matched, unmatched): (Vec<&LockSpec>, Vec<&LockSpec>) =
        locks.iter().partition(|lock| patterns.iter().any(|it| matches_pattern(it, &lock.name)));
    let is_ancestor = |ancestor: &str, path: &str| {
        path.strip_prefix(ancestor).is_some_and(|rest| ancestor == "/" || rest.starts_with('/'))
    };
    unmatched
        .iter()
        .all(|lock| lock.shared && matched.iter().any(|it| is_ancestor(&lock.name, &it.name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_needs_a_pattern_for_every_name_that_it_could_show() {
        let names = ["jobs/*", "one", "*.txt"].map(String::from).into();
        let locks = vec![Privilege { names, level: Level::Write.into() }];
        let privileges = Privileges(vec![Role { locks, ..Role::default() }]);
        let may_list = |prefix| privileges.allows(AccessTarget::LockPrefix(prefix), Level::Read);
        assert_eq!(["jobs/", "jobs/7"].map(may_list), [true; 2]);
        assert_eq!(["", "jobs", "one", "a.txt"].map(may_list), [false; 4]);
        assert!(!privileges.allows(AccessTarget::Lock("one"), Level::Admin));
        assert!(!privileges.allows(AccessTarget::Index("one"), Level::Read));
    }

    #[test]
    fn a_path_privilege_allows_only_shared_locks_on_its_ancestors() {
        let is_covered = |name: &str, shared| {
            let locks = [
                LockSpec { name: "/jobs/7".into(), shared: false },
                LockSpec { name: name.into(), shared },
            ];
            patterns_cover_locks(&NameList { names: vec!["/jobs/*".into()] }, &locks)
        };
        assert!(is_covered("/", true) && is_covered("/jobs", true));
        assert!(
            !is_covered("/jobs", false) && !is_covered("/job", true) && !is_covered("/other", true)
        );
    }
}
