//! Renders the settings of an index.

use std::collections::BTreeMap;

use pawl_cluster::Catalog;
use pawl_proto::Index;
use serde_json::Value;

use super::{SHARDS, nesting};
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::json::FieldFilter;
use crate::http::wire::params::{Params, split_list};

/// Returns an index's settings, keyed by their names without the `index.` prefix.
pub(crate) fn flat_settings(index: &Index, catalog: &Catalog) -> BTreeMap<String, String> {
    let computed = [
        (SHARDS, index.shards.len().to_string()),
        ("number_of_replicas", (catalog.configured_copies(index) - 1).to_string()),
        ("provided_name", index.provided_name.as_ref().unwrap_or(&index.name).clone()),
        ("creation_date", index.created_ms.to_string()),
        ("uuid", index.id.to_string()),
    ];
    index
        .settings
        .raw
        .clone()
        .into_iter()
        .chain(computed.map(|(name, text)| (name.into(), text)))
        .collect()
}

/// Which settings to return, and whether to nest them.
pub(crate) struct SettingsFormat {
    name_filter: Option<FieldFilter>,
    is_flat: bool,
}

impl SettingsFormat {
    /// `name_filter` is a list of names, which may have wildcards.
    pub fn from_params(name_filter: Option<&str>, params: &mut Params<'_>) -> Result<Self> {
        if params.flag("include_defaults")? == Some(true) {
            return Err(ApiError::unsupported("include_defaults"));
        }
        let name_filter = name_filter
            .filter(|it| *it != "_all")
            .map(|it| FieldFilter::for_source(split_list(it), Vec::new()));
        let is_flat = params.flag("flat_settings")?.unwrap_or(false);
        Ok(Self {
            name_filter: name_filter.transpose().map_err(ApiError::illegal_argument)?,
            is_flat,
        })
    }

    pub fn render(&self, index: &Index, catalog: &Catalog) -> Value {
        self.render_entries(flat_settings(index, catalog).into_iter().map(|it| (it.0, Some(it.1))))
    }

    /// Renders settings whose names lack the `index.` prefix.
    pub fn render_entries(&self, entries: impl Iterator<Item = (String, Option<String>)>) -> Value {
        let mut entries: nesting::FlatSettings =
            entries.map(|(name, text)| (format!("index.{name}"), text)).collect();
        if let Some(name_filter) = &self.name_filter {
            let all = serde_json::to_vec(&entries).expect("strings are JSON");
            entries = serde_json::from_slice(&name_filter.apply(&all))
                .expect("a filter only drops fields");
        }
        nesting::to_json(entries, self.is_flat)
    }
}
