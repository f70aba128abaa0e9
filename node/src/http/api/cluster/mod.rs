//! The endpoints for monitoring and operating the cluster.
//!
//! | file | endpoints |
//! | --- | --- |
//! | `health`, `health_reasons` | `_cluster/health`, and its explanations |
//! | `identity` | `/` and `_license` |
//! | `nodes` | `_nodes`, including the removal of a node |
//! | `stats` | `_stats`, `_nodes/stats`, `_cluster/stats` |
//! | `state` | `_cluster/state` |
//! | `maintenance` | `_flush`, `_forcemerge` |
//! | `cat` | `_cat/nodes`, `_cat/indices`, `_cat/shards` |
//! | `metrics` | `_metrics`, for Prometheus |
//! | `overview` | `_overview`, for `pawl status` and the web UI |
//! | `ui` | `_ui`, and the commands of `pawl dev` |

pub(crate) mod cat;
pub(crate) mod health;
mod health_reasons;
pub(crate) mod identity;
pub(crate) mod maintenance;
pub(crate) mod metrics;
pub(crate) mod nodes;
pub(crate) mod overview;
pub(crate) mod state;
pub(crate) mod stats;
pub(crate) mod ui;
