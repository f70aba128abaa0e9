//! The request handlers, with one module for each family of endpoints.
//!
//! A handler consumes its parameters, rejects any that remain, calls the cluster client, and
//! renders the result. Each module imports only from those above it in this table.
//!
//! | module | endpoints |
//! | --- | --- |
//! | `scripts` | `_scripts`, and the script references in other requests |
//! | `document` | `_doc`, `_create`, `_update`, `_source`, `_bulk`, `_mget` |
//! | `changes` | `_changes` |
//! | `search` | `_search`, `_msearch`, `_count`, `_refresh`, scrolls and points in time |
//! | `fields` | `_field_caps`, `_analyze`, `_mapping/field` |
//! | `tasks` | `_tasks`, and the machinery for long-running requests |
//! | `by_query` | `_update_by_query`, `_delete_by_query` |
//! | `reindex` | `_reindex` |
//! | `locks` | `_lock` |
//! | `security` | `_security` |
//! | `cluster` | `/`, `_cluster`, `_nodes`, `_stats`, `_flush`, `_forcemerge`, `_cat`, `_metrics`, `_overview`, `_ui` |
//! | `indices` | creating and deleting indices, `_settings`, `_mapping`, `_aliases` |
//! | `backup` | `_backup`, `_restore`, `_import` |

pub(crate) mod backup;
pub(crate) mod by_query;
pub(crate) mod changes;
pub(crate) mod cluster;
pub(crate) mod document;
pub(crate) mod fields;
pub(crate) mod indices;
pub(crate) mod locks;
pub(crate) mod reindex;
pub(crate) mod scripts;
pub(crate) mod search;
pub(crate) mod security;
pub(crate) mod tasks;
