//! What an import will do to one index of the target. Making a plan writes nothing.

pub(crate) mod aliases;
mod create;
mod documents;

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use pawl_cluster::search::{self, Mapping, extend_mapping};
use pawl_proto::InferredField;
use serde_json::{Value, json};

use super::JsonObject;
use super::definition::{inferred, is_under, mapping, settings, tree};
use super::progress::{self, ImportProgress};
use super::report::{ImportReport, Severity};
use crate::http::validate;
use crate::remote::{RemoteCluster, escape_segment};

#[derive(Default)]
pub(super) struct ImportPlan {
    pub index: String,
    exists: bool,
    /// Those that the index has, or will be created with.
    settings: JsonObject,
    /// What is added to the mapping, for each type if it has types.
    additions: Vec<(Option<String>, JsonObject)>,
    /// The declared fields with those additions, as JSON.
    declared: String,
    /// The fields that a new index gets as inferred ones.
    inferred: Vec<InferredField>,
    /// The fields that the documents which have been checked will add.
    predicted: Vec<InferredField>,
    /// All those fields together.
    mapping: Mapping,
    /// The `long` fields of a Pawl source that does not say which of its fields are inferred.
    possibly_inferred: BTreeSet<String>,
    /// Whether documents that shared a shard in the source may not share one here, or the reverse.
    changes_sharding: bool,
    /// The paths of the fields that the import makes unsearchable.
    unsearchable: Vec<String>,
    pub aliases: JsonObject,
    /// The definition's [`aliases::ALIAS_INDICES_KEY`].
    alias_indices: Value,
    lock_types: Vec<String>,
}

impl ImportPlan {
    /// `definition` is what `GET /index` shows in the source, or null if there is none.
    pub fn new(
        target: &RemoteCluster,
        index: &str,
        definition: &Value,
        drops_types: bool,
        report: &mut ImportReport,
    ) -> Result<Self> {
        let aliases = definition["aliases"].as_object().cloned().unwrap_or_default();
        let alias_indices = definition[aliases::ALIAS_INDICES_KEY].clone();
        let mut plan = Self { index: index.into(), aliases, alias_indices, ..Self::default() };
        if let Err(reason) = validate::index_name(index) {
            report.add(Severity::Error, index, reason);
            return Ok(plan);
        }
        let existing = plan.inspect_target(target, report)?;
        plan.exists = existing.is_some();
        let source_settings = settings::translate(&definition["settings"], index, report);
        plan.settings = existing
            .as_ref()
            .map_or(source_settings.supported.clone(), |it| settings::flatten(&it["settings"]));
        for (name, _) in source_settings
            .supported
            .iter()
            .filter(|(name, it)| plan.settings.get(*name) != Some(it))
        {
            report.add_item(Severity::Notice, index, "it exists, and keeps its own settings", name);
        }
        if plan.is_set("blocks.write") {
            report.add(
                Severity::Error,
                index,
                "it is read-only here. Set index.blocks.write to false",
            );
        }
        let old = existing.and_then(|it| it["mappings"].as_object().cloned()).unwrap_or_default();
        let mut type_mappings =
            definition["mappings"].as_object().map(tree::type_mappings).unwrap_or_default();
        if drops_types {
            type_mappings.retain(|(name, _)| name.as_deref() != Some("_default_"));
            type_mappings.iter_mut().for_each(|(name, _)| *name = None);
        }
        for (doc_type, type_mapping) in type_mappings {
            let mut translated = mapping::translate(type_mapping, &source_settings.unsupported);
            if !plan.exists {
                plan.inferred
                    .extend(inferred::extract(&mut translated.mapping, &definition[inferred::KEY]));
            }
            plan.add_type_mapping(doc_type, translated, &old, report);
        }
        if let Err(error) = plan.build_mapping(old) {
            let message = format!("{error}. Create the index first, with a mapping of your choice");
            report.add(Severity::Error, index, message);
        }
        plan.compare_with_source(definition);
        Ok(plan)
    }

    fn compare_with_source(&mut self, definition: &Value) {
        let source_settings = settings::flatten(&definition["settings"]);
        // A definition that someone has written has no source.
        let Some(uuid) = source_settings.get("uuid").and_then(Value::as_str) else { return };
        // Elasticsearch has longer UUIDs, and another way to choose a shard.
        let is_pawl = u64::from_str_radix(uuid, 16).is_ok();
        let shards = shard_count(&source_settings);
        self.changes_sharding = shards != self.shards() || (shards > 1 && !is_pawl);
        if is_pawl && definition[inferred::KEY].is_null() {
            let target_longs = inferred::plain_longs(&self.mapping.definition().into());
            self.possibly_inferred =
                &inferred::plain_longs(&definition["mappings"]) & &target_longs;
        }
    }

    /// Checks the user's privileges, and returns the index's definition if it exists.
    fn inspect_target(
        &mut self,
        target: &RemoteCluster,
        report: &mut ImportReport,
    ) -> Result<Option<Value>> {
        let index = self.index.as_str();
        for name in [index, progress::PROGRESS_INDEX] {
            let response =
                target.request("GET", &format!("/{}/_import", escape_segment(name)), "")?;
            if response.status == 403 {
                report.add(Severity::Error, name, "an import needs the privilege `admin` on it");
                return Ok(None);
            }
            let info = response
                .json()
                .context("the target cannot import; use the `pawl` of its release")?;
            self.lock_types = serde_json::from_value(info["lock_types"].clone())?;
        }
        let response =
            target.request("GET", &format!("/{}?flat_settings=true", escape_segment(index)), "")?;
        if response.status == 404 {
            return Ok(None);
        }
        let existing = response.json()?.get(index).cloned();
        if existing.is_none() {
            report.add(
                Severity::Error,
                index,
                "it is an alias in Pawl, and an import needs an index",
            );
        }
        Ok(existing)
    }

    /// The fields that an existing index maps itself stay as they are, and the others are added.
    fn add_type_mapping(
        &mut self,
        doc_type: Option<String>,
        translated: mapping::TranslatedMapping,
        old: &JsonObject,
        report: &mut ImportReport,
    ) {
        let index = self.index.as_str();
        let mut overridden = Vec::new();
        let mut old_type_mappings = tree::type_mappings(old);
        let same_type =
            old_type_mappings.iter().position(|(name, _)| *name == doc_type).unwrap_or(0);
        let (_, old_type_mapping) = old_type_mappings.swap_remove(same_type);
        let mut addition = match old.is_empty() {
            true => translated.mapping.clone(),
            false => {
                tree::missing_fields(&old_type_mapping, &translated.mapping, "", &mut overridden)
            }
        };
        if self.exists {
            // Whether routing is required cannot be changed.
            addition.shift_remove("_routing");
            let is_kept = |key: &String, value| {
                addition.contains_key(key) || old_type_mapping.get(key) == Some(value)
            };
            let options = translated.mapping.iter().filter(|(key, _)| *key != "properties");
            for (key, _) in options.filter(|(key, value)| !is_kept(key, *value)) {
                if old_type_mapping.contains_key(key) || key == "_meta" {
                    overridden.push(key.clone());
                } else {
                    let message = "it exists without these options of the source's mapping. Create it with them";
                    report.add_item(Severity::Change, index, message, key);
                }
            }
        }
        for path in &overridden {
            report.add_item(
                Severity::Notice,
                index,
                "it exists, and keeps its own mapping for",
                path,
            );
        }
        for (path, reason) in translated.unsearchable {
            if !overridden.iter().any(|it| is_under(&path, it)) {
                report.add_item(Severity::UnsearchableField, index, reason, &path);
                self.unsearchable.push(path);
            }
        }
        translated.changes.iter().for_each(|change| report.add(Severity::Change, index, change));
        if !addition.is_empty() {
            self.additions.push((doc_type, addition));
        }
    }

    /// Applies the additions to the declared fields, and fails if Pawl will not accept the result.
    fn build_mapping(&mut self, mut declared: JsonObject) -> search::Result<()> {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let settings = self.settings.iter().map(|(name, value)| (name.clone(), text(value)));
        let settings = search::SearchSettings::from_raw(&settings.collect());
        let old = Mapping::new(json!(declared).to_string().as_bytes(), &[], settings.clone());
        for (doc_type, addition) in &self.additions {
            extend_mapping(&mut declared, addition, doc_type.as_deref())?;
        }
        self.declared = json!(declared).to_string();
        self.mapping = Mapping::new(self.declared.as_bytes(), &self.inferred, settings);
        self.mapping.check_update(&old)
    }

    /// An index with documents is refused, unless they are from an unfinished import of `source_id`.
    pub fn check_is_empty(
        &self,
        target: &RemoteCluster,
        source_id: &str,
        report: &mut ImportReport,
    ) -> Result<()> {
        let index = self.index.as_str();
        if self.exists
            && target.count(index)? > 0
            && !ImportProgress::exists(target, index, source_id)?
        {
            let message = "it has documents already. Delete it, or import into it with --add";
            report.add(Severity::Error, index, message);
        }
        Ok(())
    }

    /// The paths of the fields that are mapped here exactly as in `definition`.
    pub fn equal_fields(&self, definition: &Value) -> Vec<String> {
        let source_mapping = definition["mappings"].as_object();
        source_mapping
            .map(|it| tree::equal_fields(it, &self.mapping.definition()))
            .unwrap_or_default()
    }

    pub fn shards(&self) -> u32 {
        shard_count(&self.settings)
    }

    fn is_set(&self, setting: &str) -> bool {
        self.settings.get(setting).is_some_and(|it| *it == true || *it == "true")
    }
}

fn shard_count(settings: &JsonObject) -> u32 {
    let value = settings.get("number_of_shards");
    value.and_then(|it| it.to_string().trim_matches('"').parse().ok()).unwrap_or(1)
}
