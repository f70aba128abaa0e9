//! The right that each route needs. No route is open, and one that is not listed needs the highest.

use pawl_cluster::AccessTarget;
use pawl_proto::Level;

use crate::http::wire::resource::Resource::{self, *};

/// With none, any user or key will do.
pub(crate) fn required(
    resource: &Resource<'_>,
    method: &str,
) -> Option<(AccessTarget<'static>, Level)> {
    Some(match (resource, method) {
        (Root | CurrentUser | Password(None) | Unsupported(_), _) => return None,
        // The handlers check the rights on other callers' tasks.
        (Tasks(_) | CancelTasks(_), _) => return None,
        // The handler asks for `read` on the index, or else `admin` on the cluster.
        (Backup(Some(_)), "GET" | "POST") => return None,
        (Import(_), _) => (AccessTarget::AnyIndex, Level::Admin),

        (Document(_) | Source(_) | Index(_) | DataStream(_), "GET")
        | (Mapping(..) | Settings(..) | Aliases(..), "GET")
        | (MultiGet(_) | Search(_) | MultiSearch(_) | Count(_), _)
        | (Scroll(_) | PointInTime(_) | Refresh(_), _) => (AccessTarget::AnyIndex, Level::Read),
        (Document(_) | Documents(_) | Create(_) | Update(_) | Bulk(_), _)
        | (UpdateByQuery(_) | DeleteByQuery(_), _) => (AccessTarget::AnyIndex, Level::Write),
        (Index(_) | Mapping(..) | Settings(..) | Aliases(..), _) => {
            (AccessTarget::AnyIndex, Level::Admin)
        }

        (Lock(_), "GET") => (AccessTarget::AnyLock, Level::Read),
        (Lock(_) | LockRenewal(_), _) => (AccessTarget::AnyLock, Level::Write),

        (Health(_) | Cat(..) | Nodes(_) | NodeStats(_) | Script(..), "GET")
        | (Metrics | Overview | UiFile(_), "GET") => (AccessTarget::Cluster, Level::Read),
        _ => (AccessTarget::Cluster, Level::Admin),
    })
}

/// Whether it can show or change the accounts.
pub(crate) fn is_account_api(resource: &Resource<'_>) -> bool {
    matches!(resource, User(_) | Password(_) | Role(_) | ApiKeys | Backup(None) | Restore(None))
}
