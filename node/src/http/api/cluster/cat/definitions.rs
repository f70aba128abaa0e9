//! The tables of aliases and templates.

use pawl_cluster::Catalog;
use pawl_proto::Template;
use pawl_proto::template::Kind;

use super::cell::{Cell, Row};
use super::layout::Column;
use crate::http::resolve::{IndicesOptions, matches_expression, split_names};

pub(super) const ALIAS_COLUMNS: &[Column] = &[
    Column::new("alias", "a", "the name of the alias"),
    Column::new("index", "i,idx", "an index that has the alias"),
    Column::new("filter", "f,fi", "* if the alias has a filter"),
    Column::new("routing.index", "ri,routingIndex", "the routing of writes"),
    Column::new("routing.search", "rs,routingSearch", "the routing of searches"),
    Column::new("is_write_index", "w,isWriteIndex", "whether writes go to this index"),
];

pub(super) const TEMPLATE_COLUMNS: &[Column] = &[
    Column::new("name", "n", "the name of the template"),
    Column::new("index_patterns", "t", "the indices that it applies to"),
    Column::new("order", "o,p", "its order or priority"),
    Column::new("version", "v", "its version"),
    Column::new("composed_of", "c", "its components, unless it is a legacy template"),
];

pub(super) const COMPONENT_COLUMNS: &[Column] = &[
    Column::new("name", "n", "the name of the component template"),
    Column::new("version", "v", "its version"),
    Column::new("alias_count", "a", "the number of its aliases"),
    Column::new("settings_count", "s", "the number of its settings"),
    Column::new("included_in", "i", "the templates that use it"),
];

pub(super) fn aliases(catalog: &Catalog, names: &str, options: IndicesOptions) -> Vec<Row> {
    let is_visible =
        |is_hidden: bool| options.expand_wildcards && (options.expand_hidden || !is_hidden);
    let mut rows = Vec::new();
    for index in catalog.indices().filter(|it| is_visible(it.settings.is_hidden())) {
        let aliases = index.aliases.iter().filter(|(name, _)| is_selected(names, name));
        rows.extend(aliases.map(|(name, alias)| {
            vec![
                Cell::text(name),
                Cell::text(&index.name),
                Cell::text_or_dash(alias.filter.as_ref().map(|_| "*")),
                Cell::text_or_dash(alias.index_routing.as_ref()),
                Cell::text_or_dash(alias.search_routing.as_ref()),
                Cell::text_or_dash(alias.is_write_index),
            ]
        }));
    }
    rows
}

pub(super) fn templates(catalog: &Catalog, names: &str) -> Vec<Row> {
    let rows = [Kind::Legacy, Kind::Composable].into_iter().flat_map(|kind| {
        selected(catalog, kind, names).map(move |(name, template)| {
            vec![
                Cell::text(name),
                list(template.patterns.iter()),
                Cell::number(template.priority()),
                template.version.map(Cell::number).into(),
                if kind == Kind::Legacy {
                    Cell::text("")
                } else {
                    list(template.composed_of.iter())
                },
            ]
        })
    });
    rows.collect()
}

pub(super) fn components(catalog: &Catalog, names: &str) -> Vec<Row> {
    let rows = selected(catalog, Kind::Component, names).map(|(name, template)| {
        let definition = template.definition.as_ref();
        let all = catalog.templates(Kind::Composable).iter();
        vec![
            Cell::text(name),
            template.version.map(Cell::number).into(),
            Cell::number(definition.map_or(0, |it| it.aliases.len())),
            Cell::number(definition.map_or(0, |it| it.setting_names.len())),
            list(all.filter(|(_, it)| it.composed_of.contains(name)).map(|(name, _)| name)),
        ]
    });
    rows.collect()
}

fn selected<'a>(
    catalog: &'a Catalog,
    kind: Kind,
    names: &'a str,
) -> impl Iterator<Item = (&'a String, &'a Template)> {
    catalog.templates(kind).iter().filter(move |(name, _)| is_selected(names, name))
}

/// The last item that matches decides. One that starts with `-` excludes.
fn is_selected(names: &str, name: &str) -> bool {
    let matching =
        split_names(names).filter(|it| matches_expression(it.trim_start_matches('-'), name));
    matching.last().is_some_and(|it| !it.starts_with('-'))
}

fn list<'a>(items: impl Iterator<Item = &'a String>) -> Cell {
    Cell::Text(format!("[{}]", items.map(String::as_str).collect::<Vec<_>>().join(", ")))
}
