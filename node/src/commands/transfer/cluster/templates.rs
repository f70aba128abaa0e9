//! Selects and translates the source's index templates.
//!
//! A template is copied if it would apply to a future index with a name like the imported ones, and
//! so are the component templates that it is composed of.

use std::collections::BTreeSet;

use anyhow::Result;
use pawl_cluster::search::matches_pattern;
use serde_json::Value;

use super::listing::{entries, get_or_null, is_built_in, items};
use super::source::SourceCluster;
use crate::commands::transfer::JsonObject;
use crate::commands::transfer::definition::{mapping, settings, tree};
use crate::commands::transfer::report::{ImportReport, Severity};
use crate::commands::transfer::selection::IndexSelection;
use crate::remote::{RemoteCluster, escape_segment};

const LEGACY: &str = "_template";
const COMPOSABLE: &str = "_index_template";
const COMPONENT: &str = "_component_template";

pub(super) struct Template {
    endpoint: &'static str,
    name: String,
    body: Value,
}

/// Returns the templates that the target lacks, with each component before its users.
pub(super) fn check(
    source: &SourceCluster,
    target: &RemoteCluster,
    selection: &IndexSelection,
    drops_types: bool,
    report: &mut ImportReport,
) -> Result<Vec<Template>> {
    let mut templates = select(source, selection, report)?;
    // A mapping may use an analyzer that another template defines.
    let mut shared = JsonObject::new();
    for template in &mut templates {
        shared.extend(settings::flatten(&template.definition()["settings"]));
    }
    shared.retain(|name, _| name.starts_with("analysis.") || name.ends_with("_diff"));

    let mut missing = Vec::new();
    for mut template in templates {
        template.translate(&shared, drops_types, report);
        let existing = target.request("GET", &template.path(), "")?.json().unwrap_or_default();
        let is_same = list(template.endpoint, &existing)
            .pop()
            .map(|mut it| it.summary() == template.summary());
        match is_same {
            None => missing.push(template),
            Some(true) => {}
            Some(false) => report.add(
                Severity::Change,
                &template.subject(),
                "the target has a different one of this name, which it keeps",
            ),
        }
    }
    Ok(missing)
}

fn select(
    source: &SourceCluster,
    selection: &IndexSelection,
    report: &mut ImportReport,
) -> Result<Vec<Template>> {
    let mut read = |endpoint| {
        let response = get_or_null(source, &format!("/{endpoint}"), Severity::Change, report)?;
        anyhow::Ok(list(endpoint, &response))
    };
    let mut selected: Vec<Template> = read(LEGACY)?.into_iter().chain(read(COMPOSABLE)?).collect();
    selected.retain(|Template { name, body, .. }| {
        let applies = |pattern: &str| {
            selection.definitions.keys().any(|index| matches_pattern(pattern, index))
                || (source.patterns.overlaps(pattern)
                    && !pattern.starts_with('.')
                    && !is_built_in(name, body))
        };
        items(&body["index_patterns"]).filter_map(Value::as_str).any(applies)
    });
    let streams: Vec<_> = selected.extract_if(.., |it| !it.body["data_stream"].is_null()).collect();

    let used: BTreeSet<&str> = selected
        .iter()
        .flat_map(|it| items(&it.body["composed_of"]))
        .filter_map(Value::as_str)
        .collect();
    let mut components = if used.is_empty() { Vec::new() } else { read(COMPONENT)? };
    components.retain(|component| used.contains(component.name.as_str()));
    for template in streams {
        report.add(
            Severity::Change,
            &template.subject(),
            "Pawl has no data streams, so it would be left out",
        );
    }
    Ok(components.into_iter().chain(selected).collect())
}

/// Reads the response to a request for the templates of one kind.
fn list(endpoint: &'static str, response: &Value) -> Vec<Template> {
    let key = &endpoint[1..];
    let listed =
        items(&response[format!("{key}s")]).filter_map(|it| Some((it["name"].as_str()?, &it[key])));
    let legacy = entries(response).filter(|_| endpoint == LEGACY);
    let templates = legacy.chain(listed).filter(|(_, body)| body.is_object());
    templates
        .map(|(name, body)| Template { endpoint, name: name.into(), body: body.clone() })
        .collect()
}

impl Template {
    pub fn path(&self) -> String {
        format!("/{}/{}", self.endpoint, escape_segment(&self.name))
    }

    pub fn body(&self) -> String {
        self.body.to_string()
    }

    pub fn subject(&self) -> String {
        let kind = if self.endpoint == COMPONENT { "component template" } else { "template" };
        format!("the {kind} {}", self.name)
    }

    /// The object with the settings, mappings and aliases.
    fn definition(&mut self) -> &mut Value {
        let definition =
            if self.endpoint == LEGACY { &mut self.body } else { &mut self.body["template"] };
        if !definition.is_object() {
            *definition = JsonObject::new().into();
        }
        definition
    }

    /// What the template gives to which indices, in a form that does not depend on how it is spelt.
    fn summary(&mut self) -> Vec<Value> {
        let or_null = |value: &Value| {
            if [Value::from(0), JsonObject::new().into(), Value::Array(Vec::new())].contains(value)
            {
                Value::Null
            } else {
                value.clone()
            }
        };
        let outer = ["index_patterns", "order", "priority", "composed_of"]
            .map(|key| or_null(&self.body[key]));
        let definition = self.definition();
        let settings =
            settings::to_raw(&settings::flatten(&definition["settings"])).into_iter().collect();
        let inner = [&settings, &definition["mappings"], &definition["aliases"]].map(or_null);
        outer.into_iter().chain(inner).collect()
    }

    fn translate(
        &mut self,
        shared_settings: &JsonObject,
        drops_types: bool,
        report: &mut ImportReport,
    ) {
        let subject = self.subject();
        // The source records when a template was written, and a request cannot say so.
        self.body
            .as_object_mut()
            .into_iter()
            .for_each(|body| body.retain(|key, _| !key.contains("_date")));
        let definition = self.definition();
        if definition.as_object_mut().and_then(|it| it.shift_remove("lifecycle")).is_some() {
            report.add(Severity::Notice, &subject, "its [lifecycle] is left out");
        }

        let own = settings::flatten(&definition["settings"]);
        let mut all = shared_settings.clone();
        all.extend(own.clone());
        let translated = settings::translate(&all.into(), &subject, report);
        let kept = own.into_iter().filter(|(name, _)| translated.supported.contains_key(name));
        definition["settings"] = kept.collect::<JsonObject>().into();

        let mut mappings = JsonObject::new();
        let source_mappings =
            definition["mappings"].as_object().map(tree::type_mappings).unwrap_or_default();
        for (doc_type, type_mapping) in source_mappings {
            let translated =
                mapping::translate(type_mapping, &translated.supported, &translated.unsupported);
            for (path, reason) in translated.unsearchable {
                report.add_item(Severity::UnsearchableField, &subject, reason, path);
            }
            translated
                .changes
                .iter()
                .for_each(|change| report.add(Severity::Change, &subject, change));
            match doc_type.filter(|_| !drops_types) {
                Some(name) => drop(mappings.insert(name, translated.mapping.into())),
                None => mappings.extend(translated.mapping),
            }
        }
        definition["mappings"] = mappings.into();
    }
}
