//! The right that each route needs. No route is open, and one that is not listed needs the highest.

use pawl_cluster::Object;
use pawl_proto::Level;

use crate::http::resource::Resource::{self, *};

/// With none, any user or key will do.
pub(super) fn of(resource: &Resource<'_>, verb: &str) -> Option<(Object<'static>, Level)> {
    Some(match (resource, verb) {
        (Root | OwnAccount | Password(None) | Unsupported(_), _) => return None,
        // The handlers check the rights on other callers' tasks.
        (Tasks(_) | CancelTasks(_), _) => return None,
        // The handler asks for `read` on the index, or else `admin` on the cluster.
        (Backup(Some(_)), "GET" | "POST") => return None,
        (Import(_), _) => (Object::SomeIndex, Level::Admin),

        (Document(_) | Source(_) | Index(_) | DataStream(_), "GET")
        | (Mapping(..) | Settings(..) | Aliases(..), "GET")
        | (MultiGet(_) | Search(_) | MultiSearch(_) | Count(_), _)
        | (Scroll(_) | PointInTime(_) | Refresh(_), _) => (Object::SomeIndex, Level::Read),
        (Document(_) | Documents(_) | Create(_) | Update(_) | Bulk(_), _)
        | (UpdateByQuery(_) | DeleteByQuery(_), _) => (Object::SomeIndex, Level::Write),
        (Index(_) | Mapping(..) | Settings(..) | Aliases(..), _) => {
            (Object::SomeIndex, Level::Admin)
        }

        (Lock(_), "GET") => (Object::SomeLock, Level::Read),
        (Lock(_) | Renewal(_), _) => (Object::SomeLock, Level::Write),

        (Health(_) | Cat(..) | Nodes(_) | NodeStats(_) | Script(..), "GET")
        | (Metrics | Overview | Page(_), "GET") => (Object::Cluster, Level::Read),
        _ => (Object::Cluster, Level::Admin),
    })
}

/// Whether it can show or change the accounts.
pub(super) fn is_about_accounts(resource: &Resource<'_>) -> bool {
    matches!(resource, User(_) | Password(_) | Role(_) | ApiKeys | Backup(None) | Restore(None))
}
