//! `_cat`: tables about the cluster, as aligned text or as JSON.
//!
//! If there is no quorum, the tables show this node's last known state instead of failing, because
//! that is when an operator needs them most.
//!
//! | file | contents |
//! | --- | --- |
//! | `layout` | The parameters that select, sort and format the columns of any table |
//! | `cell` | The values in a table, and their units |
//! | `indices` | The tables `indices` and `shards` |
//! | `definitions` | `aliases`, `templates` and `component_templates` |
//! | `nodes` | `nodes` and `master` |
//! | `summaries` | `health` and `count` |

mod cell;
mod definitions;
mod indices;
mod layout;
mod nodes;
mod summaries;

use self::layout::{Column, Layout};
use super::health::recent_status;
use crate::http::context::Api;
use crate::http::resolve::IndicesOptions;
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Table {
    Aliases,
    ComponentTemplates,
    Count,
    Health,
    Indices,
    Master,
    Nodes,
    Shards,
    Templates,
}

/// Each table with its name, and what a further segment of the path selects, if there may be one.
const TABLES: [(Table, &str, Option<&str>); 10] = [
    (Table::Aliases, "aliases", Some("alias")),
    (Table::Master, "cluster_manager", None),
    (Table::ComponentTemplates, "component_templates", Some("name")),
    (Table::Count, "count", Some("index")),
    (Table::Health, "health", None),
    (Table::Indices, "indices", Some("index")),
    (Table::Master, "master", None),
    (Table::Nodes, "nodes", None),
    (Table::Shards, "shards", Some("index")),
    (Table::Templates, "templates", Some("name")),
];

impl Table {
    fn columns(self) -> &'static [Column] {
        match self {
            Self::Aliases => definitions::ALIAS_COLUMNS,
            Self::ComponentTemplates => definitions::COMPONENT_COLUMNS,
            Self::Count => summaries::COUNT_COLUMNS,
            Self::Health => summaries::HEALTH_COLUMNS,
            Self::Indices => indices::INDEX_COLUMNS,
            Self::Master => nodes::MASTER_COLUMNS,
            Self::Nodes => nodes::NODE_COLUMNS,
            Self::Shards => indices::SHARD_COLUMNS,
            Self::Templates => definitions::TEMPLATE_COLUMNS,
        }
    }
}

pub(crate) async fn get(
    api: &Api,
    mut request: Request<'_>,
    table: &str,
    names: Option<&str>,
) -> Result<ApiResponse> {
    if table.is_empty() {
        request.finish_without_body()?;
        return Ok(list_tables());
    }
    let found = TABLES.iter().find(|it| it.1 == table && (names.is_none() || it.2.is_some()));
    let &(table, ..) =
        found.ok_or_else(|| ApiError::unsupported(format!("[{}]", request.head.uri.path())))?;
    let layout = Layout::from_request(table.columns(), &mut request)?;
    if layout.is_help {
        return Ok(layout.help());
    }
    let names = names.unwrap_or("_all");
    if table == Table::Count {
        return Ok(layout.render(vec![summaries::count(api, request, names).await?]));
    }

    let params = &mut request.params;
    let timeout = params.admin_timeout()?;
    let mut color = None;
    if table == Table::Indices {
        params.add_default("expand_wildcards", "open");
        color = params.choice("health", &indices::COLORS)?;
        params.flag("include_unloaded_segments")?;
    }
    let options = IndicesOptions::from_wildcard_param(params)?;
    // These have no effect: the response is at least as fresh as a local one, and ids are always
    // shown in full.
    params.ignore(&["local", "full_id"]);
    request.finish_without_body()?;

    let status = recent_status(api, timeout).await?;
    let catalog = &status.catalog;
    let rows = match table {
        Table::Aliases => definitions::aliases(catalog, names, options),
        Table::ComponentTemplates => definitions::components(catalog, names),
        Table::Templates => definitions::templates(catalog, names),
        Table::Health => vec![summaries::health(api, &status)],
        Table::Master => vec![nodes::master(&status)],
        Table::Nodes => nodes::nodes(api, &status, &layout).await,
        Table::Indices => {
            let mut selected = options.resolve_indices(api, catalog, names)?;
            selected.retain(|index| color.is_none_or(|color| status.index_color(index) == color));
            indices::indices(api, &status, &selected).await?
        }
        Table::Shards => {
            let selected = options.resolve_indices(api, catalog, names)?;
            indices::shards(api, &status, &selected, &layout).await?
        }
        Table::Count => unreachable!("it was answered above"),
    };
    Ok(layout.render(rows))
}

fn list_tables() -> ApiResponse {
    let routes = TABLES.iter().flat_map(|(_, name, selector)| {
        let narrowed = selector.map(|it| format!("/_cat/{name}/{{{it}}}\n"));
        [format!("/_cat/{name}\n")].into_iter().chain(narrowed)
    });
    ApiResponse::text(routes.collect())
}
