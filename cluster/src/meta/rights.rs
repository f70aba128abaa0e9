//! The rule that says what a user or an API key may do.

use pawl_proto::{Accounts, ApiKey, Hold, Level, Names, Privilege, Role};
use pawl_search::matches_pattern;

/// What a right is to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Object<'a> {
    /// The nodes, stored scripts, accounts and backups.
    Cluster,
    /// The index with this name, whether or not it exists.
    Index(&'a str),
    /// Any index at all.
    SomeIndex,
    /// The lock with this name.
    Lock(&'a str),
    /// Every lock whose name begins with this.
    LocksUnder(&'a str),
    /// Any lock at all.
    SomeLock,
}

/// All that some roles allow together.
#[derive(Clone, Debug, Default)]
pub struct Rights(Vec<Role>);

impl Rights {
    /// Those of the roles with these names.
    pub fn of_roles(names: &[String], accounts: &Accounts) -> Self {
        let role =
            |name: &String| accounts.roles.get(name).cloned().or_else(|| built_in_role(name));
        Self(names.iter().filter_map(role).collect())
    }

    /// Those of a key.
    pub fn of_key(key: &ApiKey, accounts: &Accounts) -> Self {
        let mut rights = Self::of_roles(&key.roles, accounts);
        rights.0.extend(key.own_roles.values().cloned());
        rights
    }

    /// Whether any of the roles has this level on the object, or a higher one.
    pub fn allows(&self, object: Object<'_>, level: Level) -> bool {
        let (mut indices, mut locks) = (self.patterns(|it| &it.indices, level), self.locks(level));
        match object {
            Object::Cluster => self.0.iter().any(|role| role.cluster() >= level),
            Object::Index(name) => indices.any(|it| matches_pattern(it, name)),
            Object::SomeIndex => indices.next().is_some(),
            Object::Lock(name) => locks.any(|it| matches_pattern(it, name)),
            Object::LocksUnder(start) => {
                locks.any(|it| it.ends_with('*') && matches_pattern(it, start))
            }
            Object::SomeLock => locks.next().is_some(),
        }
    }

    /// The patterns of the locks on which they have a level.
    pub(crate) fn locks(&self, level: Level) -> impl Iterator<Item = &String> {
        self.patterns(|role| &role.locks, level)
    }

    fn patterns(
        &self,
        of: fn(&Role) -> &Vec<Privilege>,
        level: Level,
    ) -> impl Iterator<Item = &String> {
        self.0.iter().flat_map(of).filter(move |it| it.level() >= level).flat_map(|it| &it.names)
    }
}

/// The roles `read`, `write` and `admin` have that level on everything.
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

/// Whether some patterns cover the locks of a lease. Whoever may hold a path may also share its
/// ancestors, or a tree lock would need a right to the root.
pub(crate) fn covers(Names { names: patterns }: &Names, holds: &[Hold]) -> bool {
    let (own, other): (Vec<&Hold>, Vec<&Hold>) =
        holds.iter().partition(|hold| patterns.iter().any(|it| matches_pattern(it, &hold.name)));
    let is_above = |above: &str, path: &str| {
        path.strip_prefix(above).is_some_and(|rest| above == "/" || rest.starts_with('/'))
    };
    other.iter().all(|hold| hold.shared && own.iter().any(|it| is_above(&hold.name, &it.name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_needs_a_pattern_for_every_name_that_it_could_show() {
        let names = ["jobs/*", "one", "*.txt"].map(String::from).into();
        let locks = vec![Privilege { names, level: Level::Write.into() }];
        let rights = Rights(vec![Role { locks, ..Role::default() }]);
        let may_list = |start| rights.allows(Object::LocksUnder(start), Level::Read);
        assert_eq!(["jobs/", "jobs/7"].map(may_list), [true; 2]);
        assert_eq!(["", "jobs", "one", "a.txt"].map(may_list), [false; 4]);
        assert!(!rights.allows(Object::Lock("one"), Level::Admin));
        assert!(!rights.allows(Object::Index("one"), Level::Read));
    }

    #[test]
    fn a_path_brings_only_a_share_of_its_own_ancestors() {
        let with = |name: &str, shared| {
            let holds = [
                Hold { name: "/jobs/7".into(), shared: false },
                Hold { name: name.into(), shared },
            ];
            covers(&Names { names: vec!["/jobs/*".into()] }, &holds)
        };
        assert!(with("/", true) && with("/jobs", true));
        assert!(!with("/jobs", false) && !with("/job", true) && !with("/other", true));
    }
}
