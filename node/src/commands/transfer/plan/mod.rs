//! Plans the import of one index. Creating a plan only reads from the target.
//!
//! An [`ImportPlan`] combines the source's translated definition with the target index, if that
//! exists. An existing index keeps its settings and its mapped fields, and gains the source's other
//! fields. The plan builds the resulting [`Mapping`] with the same code as the server, so it can
//! predict which documents the index will reject.
//!
//! | file | contents |
//! | --- | --- |
//! | `documents.rs` | Checks documents against the planned index. |
//! | `aliases.rs` | Decides which aliases can be added, and adds them. |
//! | `create.rs` | Creates or extends the index. |

pub(crate) mod aliases;
mod create;
mod documents;

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use pawl_cluster::search::{self, Mapping, extend_mapping};
use pawl_proto::InferredField;
use serde_json::{Value, json};

use super::JsonObject;
use super::definition::{analysis, inferred, is_under, mapping, settings, tree};
use super::progress::{self, ImportProgress};
use super::report::{ImportReport, Severity};
use crate::http::validate;
use crate::remote::{RemoteCluster, escape_segment};

#[derive(Default)]
pub(super) struct ImportPlan {
    pub index: String,
    exists: bool,
    /// The settings that the index has, or will be created with.
    settings: JsonObject,
    /// The additions to the mapping: one for each type, or a single one if the mapping has no
    /// types.
    additions: Vec<(Option<String>, JsonObject)>,
    /// The declared mapping, including the additions, as JSON.
    declared: String,
    /// The source's inferred fields, which stay inferred in a new index.
    inferred: Vec<InferredField>,
    /// The fields that the index will infer from the documents checked so far.
    predicted: Vec<InferredField>,
    /// The declared, inferred and predicted fields together.
    mapping: Mapping,
    /// The `long` fields of a Pawl source that does not say which of its fields are inferred.
    possibly_inferred: BTreeSet<String>,
    /// Whether the target may distribute documents across shards differently from the source.
    changes_sharding: bool,
    /// The paths of the fields that the import makes unsearchable.
    unsearchable: Vec<String>,
    pub aliases: JsonObject,
    /// The source indices of each alias, from the definition's [`aliases::ALIAS_INDICES_KEY`].
    alias_indices: Value,
    /// The target cluster's `--lock-types`.
    lock_types: Vec<String>,
}

impl ImportPlan {
    /// Plans an import into `index`, and adds the findings to `report`. `definition` is the
    /// source's response to `GET /index`, or null if the source has no definition.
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

        // A new index gets the source's settings, and an existing index keeps its own.
        let source_settings = settings::translate(&definition["settings"], index, report);
        plan.settings = existing
            .as_ref()
            .map_or(source_settings.supported.clone(), |it| settings::flatten(&it["settings"]));
        for (name, _) in source_settings
            .supported
            .iter()
            .filter(|(name, it)| plan.settings.get(*name) != Some(it))
        {
            report.add_item(
                Severity::Notice,
                index,
                "it already exists, and keeps its own settings",
                name,
            );
        }
        if plan.is_set("blocks.write") {
            report.add(
                Severity::Error,
                index,
                "it is read-only in the target. Set index.blocks.write to false",
            );
        }

        // Translate the mapping of each type, and add it to the existing mapping.
        let old = existing.and_then(|it| it["mappings"].as_object().cloned()).unwrap_or_default();
        let mut type_mappings =
            definition["mappings"].as_object().map(tree::type_mappings).unwrap_or_default();
        if drops_types {
            type_mappings.retain(|(name, _)| name.as_deref() != Some("_default_"));
            type_mappings.iter_mut().for_each(|(name, _)| *name = None);
        }
        // An existing index may lack a component of the source's, or define one that Pawl rejected.
        let names = source_settings.unsupported.iter().chain(source_settings.supported.keys());
        let mut lacking: Vec<String> = names.map(|name| analysis::component_of(name)).collect();
        lacking.retain(|component| !plan.settings.keys().any(|name| is_under(name, component)));
        for (doc_type, type_mapping) in type_mappings {
            let mut translated = mapping::translate(type_mapping, &plan.settings, &lacking);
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

    /// Sets `changes_sharding` and `possibly_inferred`.
    fn compare_with_source(&mut self, definition: &Value) {
        let source_settings = settings::flatten(&definition["settings"]);
        // A handwritten definition has no UUID, and no source index to compare with.
        let Some(uuid) = source_settings.get("uuid").and_then(Value::as_str) else { return };
        // Pawl's UUIDs are 64-bit hexadecimal numbers. Elasticsearch has longer ones, and assigns
        // documents to shards differently.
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
            let info = response.json().context(
                "the target does not accept this import; use a `pawl` binary from the same \
                 release as its nodes",
            )?;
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
                "it is an alias in the target, but an import needs an index",
            );
        }
        Ok(existing)
    }

    /// Plans the mapping of one type. Fields that the existing mapping, `old`, already has stay
    /// unchanged, and the others are added.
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

        // Compare the options at the root of the mapping, which are not added to an existing one.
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
                    let message = "it already exists, without some of the source's mapping \
                                   options. Recreate it with these options";
                    report.add_item(Severity::Change, index, message, key);
                }
            }
        }

        for path in &overridden {
            report.add_item(
                Severity::Notice,
                index,
                "it already exists, and keeps its own mapping for",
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
        let settings = search::SearchSettings::from_raw(&settings::to_raw(&self.settings));
        let old = Mapping::new(json!(declared).to_string().as_bytes(), &[], settings.clone());
        for (doc_type, addition) in &self.additions {
            extend_mapping(&mut declared, addition, doc_type.as_deref())?;
        }
        self.declared = json!(declared).to_string();
        self.mapping = Mapping::new(self.declared.as_bytes(), &self.inferred, settings);
        self.mapping.check_update(&old)
    }

    /// Reports an error if the index has documents, unless they are from an unfinished import of
    /// `source_id`.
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
            let message = "it already has documents. Delete it, or import into it with --add";
            report.add(Severity::Error, index, message);
        }
        Ok(())
    }

    /// Returns the paths of the fields that the target maps exactly as `definition` does.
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
