//! The aliases of imported indices. An import never changes what an existing alias stands for,
//! except to bring it closer to the source's.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde_json::Value;

use super::ImportPlan;
use crate::commands::transfer::JsonObject;
use crate::commands::transfer::definition::is_under;
use crate::commands::transfer::report::{ImportReport, Severity};
use crate::http::validate;
use crate::remote::{RemoteCluster, escape_segment};

/// The key in a definition that lists, for each of its aliases, all the source's indices that have it.
pub(super) const ALIAS_INDICES_KEY: &str = "alias_holders";

/// Adds [`ALIAS_INDICES_KEY`] to the definitions of a cluster's indices, as far as its user may see them.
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

/// Removes from the plans the aliases that cannot be added.
pub(crate) fn check(
    plans: &mut [&mut ImportPlan],
    target: &RemoteCluster,
    report: &mut ImportReport,
) -> Result<()> {
    if plans.iter().all(|plan| plan.aliases.is_empty()) {
        return Ok(());
    }
    let on_target =
        target.request("GET", "/_alias", "")?.json().context("cannot read Pawl's aliases")?;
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
        let conflict =
            conflict.map(|(it, _)| format!("Pawl has it on [{it}]. Change it after the import"));
        let missing = in_source[name].iter().find(|it| !will_have(it, name)).map(|it| {
            format!("it also covers [{it}]. Import its indices together, or add it afterwards")
        });
        conflict.or(missing).or_else(|| validate::alias(name, options).err())
    };
    // An alias that one index cannot have would show only a part of its documents on the others.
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
                let message = "an alias with routing and no filter finds all documents of a shard, \
                               and those are others here. Add a filter to";
                report.add_item(Severity::Change, index, message, name);
            }
            for path in unsearchable.iter().filter(|path| mentions(&options["filter"], path)) {
                let message = format!(
                    "a search through the alias [{name}] would be a 400, since it filters on"
                );
                report.add_item(Severity::Change, index, message, path);
            }
            true
        });
    }
    Ok(())
}

/// Whether a query names a field, or one inside it.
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
    /// For a copy under another name: clients of an alias must not be led to it.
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
            added.with_context(|| format!("cannot give {} the alias {name:?}", self.index))?;
        }
        Ok(())
    }
}
