//! The privilege that each route requires.
//!
//! When authentication is enabled, every route needs credentials. A route that is not listed
//! requires `admin` on the cluster, so a new route is restricted by default.

use pawl_cluster::AccessTarget;
use pawl_proto::Level;

use crate::http::wire::resource::Resource::{self, *};

/// Returns the privilege that a route requires, or `None` if any authenticated caller may use it.
pub(crate) fn required(
    resource: &Resource<'_>,
    method: &str,
) -> Option<(AccessTarget<'static>, Level)> {
    Some(match (resource, method) {
        (Root | CurrentUser | Password(None) | Unsupported(_), _) | (License, _) => {
            return None;
        }
        // The handlers check the privileges that are needed for other callers' tasks.
        (Tasks(_) | CancelTasks(_) | Rethrottle(_), _) => return None,
        // The handler requires `read` on the index, or else `admin` on the cluster.
        (Backup(Some(_)), "GET" | "POST") => return None,
        (Import(_), _) => (AccessTarget::AnyIndex, Level::Admin),

        (Document(_) | Source(_) | Index(_) | DataStream(_), "GET")
        | (Mapping(..) | Settings(..) | Aliases(..) | IndexStats(..) | Segments(_), "GET")
        | (FieldMapping(..) | FieldCaps(_) | Analyze(_), _)
        | (MultiGet(_) | Transaction(_) | Search(_) | MultiSearch(_) | Count(_), _)
        | (Scroll(_) | PointInTime(_) | Refresh(_) | Changes(_), _) => {
            (AccessTarget::AnyIndex, Level::Read)
        }
        (Document(_) | Documents(_) | Create(_) | Update(_) | Bulk(_), _)
        | (UpdateByQuery(_) | DeleteByQuery(_) | Reindex, _) => {
            (AccessTarget::AnyIndex, Level::Write)
        }
        (Index(_) | Mapping(..) | Settings(..) | Aliases(..) | Rollover(..) | Block(..), _)
        | (Flush(_) | ForceMerge(_), _) => (AccessTarget::AnyIndex, Level::Admin),

        (Lock(_), "GET") => (AccessTarget::AnyLock, Level::Read),
        (Lock(_) | LockRenewal(_), _) => (AccessTarget::AnyLock, Level::Write),

        (Health(_) | Nodes(..) | NodeStats(..) | Script(..), "GET")
        | (ClusterStats(_), "GET")
        | (Template(..) | ClusterSettings | Metrics | Overview | UiFile(_), "GET") => {
            (AccessTarget::Cluster, Level::Read)
        }
        (Cat(..) | SimulateIndex(_) | SimulateTemplate(_), _) => {
            (AccessTarget::Cluster, Level::Read)
        }
        // The state includes every index's mapping, which `read` on the cluster does not reveal.
        (ClusterState(Some(metrics), _), "GET")
            if !metrics.contains("metadata") && !metrics.contains("_all") =>
        {
            (AccessTarget::Cluster, Level::Read)
        }
        _ => (AccessTarget::Cluster, Level::Admin),
    })
}

/// Whether a route can read or change users, roles or API keys. Backups and restores include them.
pub(crate) fn is_account_api(resource: &Resource<'_>) -> bool {
    matches!(resource, User(_) | Password(_) | Role(_) | ApiKeys | Backup(None) | Restore(None))
}
