//! The aliases of imported indices. An import never changes what an existing alias stands for,
//! except to bring it closer to the source's.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde_json::Value;

use super::Plan;
use crate::http::validate;
use crate::remote::{Remote, escape};
use crate::transfer::Object;
use crate::transfer::definition::settings::is_in;
use crate::transfer::report::{Report, Severity};

/// The key in a definition that lists, for each of its aliases, all the source's indices that have it.
pub(super) const HOLDERS: &str = "alias_holders";

/// Adds [`HOLDERS`] to the definitions of a cluster's indices, as far as its user may see them.
pub(in crate::transfer) fn add_holders(
    cluster: &Remote,
    definitions: &mut BTreeMap<String, Value>,
) -> Result<()> {
    let all = cluster.ask("GET", "/_alias", "")?.json().unwrap_or_default();
    let mut holders = BTreeMap::<&str, Vec<&str>>::new();
    for (index, about) in all.as_object().into_iter().flatten() {
        for name in about["aliases"].as_object().into_iter().flat_map(Object::keys) {
            holders.entry(name).or_default().push(index);
        }
    }
    for definition in definitions.values_mut() {
        let names = definition["aliases"].as_object().into_iter().flat_map(Object::keys);
        let own = names.filter_map(|name| Some((name.clone(), holders.get(&**name)?.clone())));
        definition[HOLDERS] = own.collect();
    }
    Ok(())
}

/// Removes from the plans the aliases that cannot be added.
pub(in crate::transfer) fn check(
    plans: &mut [&mut Plan],
    target: &Remote,
    report: &mut Report,
) -> Result<()> {
    if plans.iter().all(|plan| plan.aliases.is_empty()) {
        return Ok(());
    }
    let here = target.ask("GET", "/_alias", "")?.json().context("cannot read Pawl's aliases")?;
    let here = here.as_object().cloned().unwrap_or_default();
    let planned: Vec<_> = plans.iter().map(|it| (it.index.clone(), it.aliases.clone())).collect();
    let mut in_source = BTreeMap::<&str, BTreeSet<String>>::new();
    for (plan, (index, aliases)) in plans.iter().zip(&planned) {
        for name in aliases.keys() {
            let listed = plan.alias_holders[name].as_array().into_iter().flatten();
            let listed = listed.filter_map(Value::as_str).chain([index.as_str()]);
            in_source.entry(name).or_default().extend(listed.map(String::from));
        }
    }
    let will_have = |index: &str, name: &str| {
        here.get(index).is_some_and(|about| about["aliases"].get(name).is_some())
            || planned.iter().any(|(it, aliases)| it == index && aliases.contains_key(name))
    };
    let obstacle = |index: &str, name: &str, options: &Value| {
        if here.contains_key(name) || planned.iter().any(|(it, _)| it == name) {
            return Some("an index has that name".into());
        }
        let mut holders =
            here.iter().filter_map(|(it, about)| Some((it, about["aliases"].get(name)?)));
        let conflict = holders.find(|(it, own)| {
            if *it == index { *own != options } else { !in_source[name].contains(*it) }
        });
        let conflict =
            conflict.map(|(it, _)| format!("Pawl has it on [{it}]. Change it after the import"));
        let missing = in_source[name].iter().find(|it| !will_have(it, name)).map(|it| {
            format!("it also covers [{it}]. Import its indices together, or add it afterwards")
        });
        conflict.or(missing).or_else(|| validate::alias(name, options).err())
    };
    // An alias that one index cannot have would show only a part of its documents on the others.
    let mut obstacles = BTreeMap::new();
    for (index, aliases) in &planned {
        for (name, options) in aliases {
            obstacles.extend(obstacle(index, name, options).map(|reason| (name, reason)));
        }
    }
    for plan in plans {
        let Plan { index, aliases, unsearchable, regroups_documents, .. } = &mut **plan;
        aliases.retain(|name, options| {
            if let Some(reason) = obstacles.get(name) {
                report.add(
                    Severity::Change,
                    index,
                    format!("the alias [{name}] would be left out: {reason}"),
                );
                return false;
            }
            let is_routed = ["routing", "search_routing"].iter().any(|key| !options[key].is_null());
            if is_routed && options["filter"].is_null() && *regroups_documents {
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
        ("field" | "default_field", Some(name)) => is_in(name, path),
        ("query", Some(text)) => text.contains(&format!("{path}:")),
        ("fields", None) if value.is_array() => {
            let names = value.as_array().into_iter().flatten().filter_map(Value::as_str);
            names.filter_map(|it| it.split('^').next()).any(|name| is_in(name, path))
        }
        _ => is_in(key, path) || mentions(value, path),
    };
    match query {
        Value::Object(object) => object.iter().any(mentioned_by),
        Value::Array(items) => items.iter().any(|item| mentions(item, path)),
        _ => false,
    }
}

impl Plan {
    /// For a copy under another name: clients of an alias must not be led to it.
    pub fn drop_aliases(&mut self, report: &mut Report) {
        for (name, _) in std::mem::take(&mut self.aliases) {
            report.add_item(Severity::Notice, &self.index, "a renamed copy gets no aliases", name);
        }
    }

    pub fn add_aliases(&self, target: &Remote, withheld: &BTreeSet<String>) -> Result<()> {
        for (name, options) in self.aliases.iter().filter(|(name, _)| !withheld.contains(*name)) {
            let path = format!("/{}/_alias/{}", escape(&self.index), escape(name));
            let added = target.ask("PUT", &path, &options.to_string())?.success();
            added.with_context(|| format!("cannot give {} the alias {name:?}", self.index))?;
        }
        Ok(())
    }
}
