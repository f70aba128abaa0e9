//! Stores the cluster's settings, and answers what they allow. The API validates them first.

use std::collections::BTreeMap;

use pawl_proto::rejection::Reason;
use pawl_proto::{ClusterSettingChanges, Configuration, Index, SettingChanges};
use pawl_search::matches_pattern;

use super::admin::invalid;
use super::{Catalog, split};
use crate::limits::MAX_CLUSTER_SETTING_BYTES;

const ALLOCATION: &str = "cluster.routing.allocation.enable";

impl Catalog {
    /// The value of a cluster setting, unless it has its default. A transient value overrides a
    /// persistent one.
    pub fn cluster_setting(&self, name: &str) -> Option<&str> {
        let Configuration { persistent_settings, transient_settings, .. } = &*self.configuration;
        transient_settings.get(name).or(persistent_settings.get(name)).map(String::as_str)
    }

    /// Checks that a write may create the missing index `name`.
    pub(crate) fn check_automatic_creation(&self, name: &str) -> Result<(), Reason> {
        let forbid = |rule: String| {
            Err(Reason::CreationForbidden(format!("no such index [{name}] and {rule}")))
        };
        let template = self.composable_template_for(name, false);
        match template.and_then(|(name, it)| Some((name, it.allows_auto_create?))) {
            Some((_, true)) => return Ok(()),
            Some((template, false)) => {
                return forbid(format!(
                    "composable template [{template}] forbids index auto creation"
                ));
            }
            None => {}
        }

        let rules = match self.cluster_setting("action.auto_create_index") {
            None | Some("true") => return Ok(()),
            Some("false") => return forbid("[action.auto_create_index] is [false]".into()),
            Some(rules) => rules,
        };
        let is_match = |rule: &&str| matches_pattern(rule.trim_start_matches(['+', '-']), name);
        match rules.split(',').map(str::trim).find(is_match) {
            Some(rule) if rule.starts_with('-') => forbid(format!(
                "[action.auto_create_index] contains [{rule}] which forbids automatic creation of \
                 the index"
            )),
            Some(_) => Ok(()),
            None => forbid(format!("[action.auto_create_index] ([{rules}]) doesn't match")),
        }
    }

    /// Whether existing shards may get new copies.
    pub(crate) fn allows_allocation(&self) -> bool {
        self.cluster_setting(ALLOCATION).is_none_or(|it| it == "all")
    }

    /// Whether copies and primaries may be moved just to balance the load.
    pub(crate) fn allows_rebalancing(&self) -> bool {
        self.allows_allocation()
            && self.cluster_setting("cluster.routing.rebalance.enable") != Some("none")
    }
}

pub(super) fn apply_changes(
    catalog: &mut Catalog,
    changes: ClusterSettingChanges,
) -> Result<(), Reason> {
    let apply = |settings: &mut BTreeMap<String, String>, SettingChanges { reset, set }| {
        settings.retain(|name, _| !reset.iter().any(|pattern| matches_pattern(pattern, name)));
        settings.extend(set);
    };
    let mut changed = Configuration::clone(&catalog.configuration);
    apply(&mut changed.persistent_settings, changes.persistent);
    apply(&mut changed.transient_settings, changes.transient);
    check_limits(&changed)?;
    changed.version += 1;
    catalog.configuration = changed.into();
    Ok(())
}

pub(super) fn check_limits(configuration: &Configuration) -> Result<(), Reason> {
    let all = configuration.persistent_settings.iter().chain(&configuration.transient_settings);
    if all.map(|(name, value)| name.len() + value.len()).sum::<usize>() > MAX_CLUSTER_SETTING_BYTES
    {
        return Err(Reason::Malformed(format!(
            "the cluster's settings may total at most {MAX_CLUSTER_SETTING_BYTES} bytes"
        )));
    }
    Ok(())
}

/// Checks that the settings allow a new index. They do not apply to the internal indices.
pub(super) fn check_new_index(catalog: &Catalog, index: &Index, shards: u32) -> Result<(), Reason> {
    if index.id.is_internal() {
        return Ok(());
    }
    if catalog.cluster_setting(ALLOCATION) == Some("none") {
        let reason = format!("no index can be created while [{ALLOCATION}] is [none]");
        return Err(Reason::Malformed(reason));
    }
    check_shards_per_node(catalog, index, shards)
}

/// Checks that a new index stays within `cluster.max_shards_per_node`, which counts replicas too.
pub(super) fn check_shards_per_node(
    catalog: &Catalog,
    index: &Index,
    shards: u32,
) -> Result<(), Reason> {
    let setting = catalog.cluster_setting("cluster.max_shards_per_node");
    let Some(per_node) = setting.and_then(|it| it.parse::<usize>().ok()) else { return Ok(()) };
    let limit = per_node.saturating_mul(catalog.non_leaving_members().count());
    let open: usize =
        catalog.indices().map(|it| split::planned_shards(it) * catalog.configured_copies(it)).sum();
    let added = shards as usize * catalog.configured_copies(index);
    if open + added > limit {
        let reason = format!(
            "Validation Failed: 1: this action would add [{added}] shards, but this cluster \
             currently has [{open}]/[{limit}] maximum normal shards open; see \
             [cluster.max_shards_per_node]"
        );
        return Err(invalid("validation_exception", reason));
    }
    Ok(())
}
