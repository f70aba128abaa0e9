//! Checks and adds the aliases of imported indices.
//!
//! An alias is added to all of its indices or to none. An import never changes the meaning of an
//! existing alias, except to add indices that the alias also covers in the source.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde_json::Value;

use super::ImportPlan;
use crate::commands::transfer::JsonObject;
use crate::commands::transfer::definition::is_under;
use crate::commands::transfer::report::{ImportReport, Severity};
use crate::http::validate;
use crate::remote::{RemoteCluster, escape_segment};

/// The key under which a definition lists, for each of its aliases, all source indices that have
/// the alias.
pub(super) const ALIAS_INDICES_KEY: &str = "alias_holders";

/// Adds [`ALIAS_INDICES_KEY`] to each definition. The lists include only the indices that the user
/// may see.
pub(crate) fn add_alias_indices(
    cluster: &RemoteCluster,
    definitions: &mut BTreeMap<String, Value>,
) -> Result<()> {
    let all = cluster.request("GET", "/_alias", "")?.json().unwrap_or_default();
    let mut indices_by_alias = BTreeMap::<&str, Vec<&str>>::new();
    for (index, index_info) in all.as_object().into_iter().flatten() {
        for name in index_info["aliases"].as_object().into_iter().flat_map(JsonObject::keys) {
            indices_by_alias.entry(name).or_default().push(index);
        }
    }

    for definition in definitions.values_mut() {
        let names = definition["aliases"].as_object().into_iter().flat_map(JsonObject::keys);
        let alias_indices =
            names.filter_map(|name| Some((name.clone(), indices_by_alias.get(&**name)?.clone())));
        definition[ALIAS_INDICES_KEY] = alias_indices.collect();
    }
    Ok(())
}

/// Removes the aliases that cannot be added from the plans, and reports them. Also reports aliases
/// that would behave differently than in the source.
pub(crate) fn check(
    plans: &mut [&mut ImportPlan],
    target: &RemoteCluster,
    report: &mut ImportReport,
) -> Result<()> {
    if plans.iter().all(|plan| plan.aliases.is_empty()) {
        return Ok(());
    }

    // Collect the aliases in the target, in the plans and in the source.
    let on_target =
        target.request("GET", "/_alias", "")?.json().context("cannot read the target's aliases")?;
    let on_target = on_target.as_object().cloned().unwrap_or_default();
    let planned: Vec<_> = plans.iter().map(|it| (it.index.clone(), it.aliases.clone())).collect();
    let mut in_source = BTreeMap::<&str, BTreeSet<String>>::new();
    for (plan, (index, aliases)) in plans.iter().zip(&planned) {
        for name in aliases.keys() {
            let listed = plan.alias_indices[name].as_array().into_iter().flatten();
            let listed = listed.filter_map(Value::as_str).chain([index.as_str()]);
            in_source.entry(name).or_default().extend(listed.map(String::from));
        }
    }

    // An alias is blocked if its name belongs to an index, if it means something else in the
    // target, if it would lack one of its source indices, or if Pawl rejects its options.
    let will_have = |index: &str, name: &str| {
        on_target.get(index).is_some_and(|index_info| index_info["aliases"].get(name).is_some())
            || planned.iter().any(|(it, aliases)| it == index && aliases.contains_key(name))
    };
    let find_blocker = |index: &str, name: &str, options: &Value| {
        if on_target.contains_key(name) || planned.iter().any(|(it, _)| it == name) {
            return Some("an index has that name".into());
        }
        let mut existing = on_target
            .iter()
            .filter_map(|(it, index_info)| Some((it, index_info["aliases"].get(name)?)));
        let conflict = existing.find(|(it, existing_options)| {
            if *it == index { *existing_options != options } else { !in_source[name].contains(*it) }
        });
        let conflict = conflict.map(|(it, _)| {
            format!("the target already has it on [{it}]. Change it after the import")
        });
        let missing = in_source[name].iter().find(|it| !will_have(it, name)).map(|it| {
            format!("it also covers [{it}]. Import its indices together, or add it afterwards")
        });
        conflict.or(missing).or_else(|| validate::alias(name, options).err())
    };

    // If an alias is blocked on one index, it is left out on all of them. Otherwise it would return
    // only some of its documents.
    let mut blockers = BTreeMap::new();
    for (index, aliases) in &planned {
        for (name, options) in aliases {
            blockers.extend(find_blocker(index, name, options).map(|reason| (name, reason)));
        }
    }

    for plan in plans {
        let ImportPlan { index, aliases, unsearchable, changes_sharding, .. } = &mut **plan;
        aliases.retain(|name, options| {
            if let Some(reason) = blockers.get(name) {
                report.add(
                    Severity::Change,
                    index,
                    format!("the alias [{name}] would be left out: {reason}"),
                );
                return false;
            }
            let is_routed = ["routing", "search_routing"].iter().any(|key| !options[key].is_null());
            if is_routed && options["filter"].is_null() && *changes_sharding {
                let message = "an alias with routing and no filter finds all documents of a \
                               shard, and the target distributes documents differently. Add a \
                               filter to";
                report.add_item(Severity::Change, index, message, name);
            }
            for path in unsearchable.iter().filter(|path| mentions(&options["filter"], path)) {
                let message = format!(
                    "a search through the alias [{name}] would return 400, because it filters on"
                );
                report.add_item(Severity::Change, index, message, path);
            }
            true
        });
    }
    Ok(())
}

/// Whether a query refers to the field at `path`, or to a field inside it.
fn mentions(query: &Value, path: &str) -> bool {
    let mentioned_by = |(key, value): (&String, &Value)| match (key.as_str(), value.as_str()) {
        ("field" | "default_field", Some(name)) => is_under(name, path),
        ("query", Some(text)) => text.contains(&format!("{path}:")),
        ("fields", None) if value.is_array() => {
            let names = value.as_array().into_iter().flatten().filter_map(Value::as_str);
            names.filter_map(|it| it.split('^').next()).any(|name| is_under(name, path))
        }
        _ => is_under(key, path) || mentions(value, path),
    };
    match query {
        Value::Object(object) => object.iter().any(mentioned_by),
        Value::Array(items) => items.iter().any(|item| mentions(item, path)),
        _ => false,
    }
}

impl ImportPlan {
    /// Drops all aliases of an index that is imported under another name, so that their clients do
    /// not reach the copy.
    pub fn drop_aliases(&mut self, report: &mut ImportReport) {
        for (name, _) in std::mem::take(&mut self.aliases) {
            report.add_item(Severity::Notice, &self.index, "a renamed copy gets no aliases", name);
        }
    }

    pub fn add_aliases(
        &self,
        target: &RemoteCluster,
        withheld_aliases: &BTreeSet<String>,
    ) -> Result<()> {
        for (name, options) in
            self.aliases.iter().filter(|(name, _)| !withheld_aliases.contains(*name))
        {
            let path = format!("/{}/_alias/{}", escape_segment(&self.index), escape_segment(name));
            let added = target.request("PUT", &path, &options.to_string())?.success_body();
            added.with_context(|| format!("cannot add the alias {name:?} to {}", self.index))?;
        }
        Ok(())
    }
}
