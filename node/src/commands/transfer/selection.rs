//! Resolves a list of names and patterns to the indices of a cluster.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use pawl_cluster::search::matches_pattern;
use serde_json::Value;

use super::progress;
use crate::remote::{RemoteCluster, escape_segment};

/// Index names and wildcard patterns. An entry that starts with `-` is an exclusion.
pub(super) struct IndexPatterns(Vec<String>);

impl IndexPatterns {
    pub fn new(list: &str) -> Self {
        let names = list.split(',').map(str::trim).filter(|name| !name.is_empty());
        let names: Vec<String> =
            names.map(|it| if it == "_all" { "*" } else { it }.into()).collect();
        Self(if names.is_empty() { vec!["*".into()] } else { names })
    }

    /// Whether the list selects the whole cluster, apart from any exclusions.
    pub fn is_everything(&self) -> bool {
        self.included().any(|it| it == "*")
    }

    pub fn selects(&self, name: &str) -> bool {
        self.included().any(|it| matches_pattern(it, name)) && !self.excludes(name)
    }

    /// Whether some name could match both this list and `pattern`.
    pub fn overlaps(&self, pattern: &str) -> bool {
        let prefix = |it: &'_ str| it.split('*').next().unwrap_or_default().to_owned();
        let suffix = |it: &'_ str| it.rsplit('*').next().unwrap_or_default().to_owned();
        let overlaps = |own: &str| match (own.contains('*'), pattern.contains('*')) {
            (true, true) => {
                (prefix(own).starts_with(&prefix(pattern))
                    || prefix(pattern).starts_with(&prefix(own)))
                    && (suffix(own).ends_with(&suffix(pattern))
                        || suffix(pattern).ends_with(&suffix(own)))
            }
            _ => matches_pattern(own, pattern) || matches_pattern(pattern, own),
        };
        self.included().any(overlaps) && !self.excludes(pattern)
    }

    /// Whether `name` is skipped as a system index. A name that starts with a dot is selected only
    /// by a pattern that also starts with a dot.
    pub fn skips_as_system(&self, name: &str) -> bool {
        name.starts_with('.')
            && !self.included().any(|it| it.starts_with('.') && matches_pattern(it, name))
    }

    /// Rejects an index that is selected only through filtered aliases, because all its documents
    /// would be copied, not just those that match the filter.
    fn reject_filtered_alias(&self, index: &str, definition: &Value) -> Result<()> {
        let aliases = definition["aliases"].as_object().into_iter().flatten();
        let selected: Vec<_> = aliases.filter(|(name, _)| self.selects(name)).collect();
        let is_filtered = selected.iter().all(|(_, options)| !options["filter"].is_null());
        match selected.first() {
            Some((alias, _)) if is_filtered && !self.selects(index) => bail!(
                "the alias [{alias}] has a filter, and only whole indices are copied. Select \
                 [{index}] by name to copy all its documents"
            ),
            _ => Ok(()),
        }
    }

    fn included(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str).filter(|it| !it.starts_with('-'))
    }

    fn excludes(&self, name: &str) -> bool {
        self.0.iter().filter_map(|it| it.strip_prefix('-')).any(|it| matches_pattern(it, name))
    }
}

#[derive(Default)]
pub(super) struct IndexSelection {
    /// Each index's definition, from `GET /index?flat_settings`. Includes hidden and closed
    /// indices.
    pub definitions: BTreeMap<String, Value>,
    pub data_streams: BTreeSet<String>,
    /// Indices and data streams that matched, but were skipped because they belong to the system.
    pub system: BTreeSet<String>,
}

pub(super) const SYSTEM_NOTICE: &str =
    "skipped, because a name that starts with a dot belongs to the system";

impl IndexSelection {
    pub fn read(cluster: &RemoteCluster, patterns: &IndexPatterns) -> Result<Self> {
        let path = patterns.0.iter().map(|name| escape_segment(name)).collect::<Vec<_>>().join(",");
        let response =
            cluster.request("GET", &format!("/{path}?flat_settings=true&expand_wildcards=all"), "");
        let all = response?.json().context("cannot read the indices")?;
        let all: BTreeMap<String, Value> = serde_json::from_value(all)?;
        ensure!(!all.is_empty(), "no index matches {}", patterns.0.join(","));

        let mut selection = Self::default();
        for (name, definition) in all {
            patterns.reject_filtered_alias(&name, &definition)?;
            match definition["data_stream"].as_str() {
                // A backing index stands for its data stream, unless it is selected by its own
                // name.
                Some(stream) if patterns.skips_as_system(&name) => {
                    selection.add_data_stream(stream, patterns)
                }
                _ if !patterns.skips_as_system(&name) => {
                    drop(selection.definitions.insert(name, definition))
                }
                _ if name == progress::PROGRESS_INDEX => {}
                _ => drop(selection.system.insert(name)),
            }
        }
        Ok(selection)
    }

    pub fn add_data_stream(&mut self, name: &str, patterns: &IndexPatterns) {
        if patterns.skips_as_system(name) {
            self.system.insert(name.into());
        } else if !patterns.excludes(name) {
            self.data_streams.insert(name.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_selected_only_by_a_filtered_alias_is_rejected() {
        let definition = serde_json::json!({ "aliases": { "mine": { "filter": {} }, "all": {} } });
        for (list, is_ok) in
            [("mine", false), ("mi*", false), ("all", true), ("mine,all", true), ("*", true)]
        {
            let checked = IndexPatterns::new(list).reject_filtered_alias("shop", &definition);
            assert_eq!(checked.is_ok(), is_ok, "{list}");
        }
    }

    #[test]
    fn patterns_overlap_if_one_name_can_match_both() {
        let patterns = IndexPatterns::new("cart-*, users, -cart-old*");
        for (other, expected) in [
            ("*", true),
            ("cart-2*", true),
            ("*-eu", true),
            ("use*", true),
            ("cart-7", true),
            ("cart-old-*", false),
            ("users-*", false),
            ("log*", false),
        ] {
            assert_eq!(patterns.overlaps(other), expected, "{other}");
        }
    }
}
