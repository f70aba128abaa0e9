//! Parses the JSON of a declared mapping.
//!
//! The parser records each problem and continues. That way all problems can be reported together,
//! and a mapping that an older release stored unchecked can still be opened.

use pawl_proto::InferredField;
use serde_json::{Map, Value, json};

use super::definition::{expect_object, is_typed, type_of};
use super::field::CONSTANT_KEYWORD;
use super::references::Reference;
use super::template::DynamicTemplates;
use super::{
    DynamicMode, FieldKind, FieldMapping, Mapping, MappingNode, MappingProblem, NestedOptions,
    RootOptions, SearchSettings, parent, path_error,
};
use crate::json::JsonOptions;
use crate::{Error, Result};

type JsonObject = Map<String, Value>;

const DYNAMIC_MODES: &[(&str, DynamicMode)] = &[
    ("true", DynamicMode::Infer),
    ("false", DynamicMode::Ignore),
    ("strict", DynamicMode::Strict),
];

struct MappingParser<'a> {
    mapping: &'a mut Mapping,
    /// The JSON keys that lead to the current value.
    json_path: Vec<String>,
    /// The options of the type that is being parsed.
    root: RootOptions,
    /// The references that have yet to be checked, each with its JSON path.
    references: Vec<(Vec<String>, Reference)>,
}

fn empty_mapping(settings: SearchSettings) -> Mapping {
    Mapping {
        switches: 0,
        successor: None,
        unavailable: Default::default(),
        nodes: Default::default(),
        types: Default::default(),
        root: RootOptions::default(),
        is_enforced: false,
        nested_count: 0,
        constants: Vec::new(),
        declared: Default::default(),
        inferred: Vec::new(),
        problems: Vec::new(),
        settings,
    }
}

/// Adds one field or object to a mapping that already has its parent.
pub(super) fn add_property(
    mapping: &mut Mapping,
    path: &str,
    definition: &JsonObject,
    dynamic: DynamicMode,
) {
    let mut parser = MappingParser::new(mapping);
    parser.with_key("dynamic_templates", |parser| parser.parse_property(path, definition, dynamic));
    parser.check_references();
}

pub(super) fn parse(
    definition: JsonObject,
    inferred: &[InferredField],
    settings: SearchSettings,
) -> Mapping {
    let mut mapping = empty_mapping(settings);
    let mut parser = MappingParser::new(&mut mapping);
    if is_typed(&definition) {
        parser.parse_object("", &JsonObject::new(), DynamicMode::Infer);
        // `_default_` is parsed first, because the other types inherit its routing and date
        // detection.
        let (default, others): (Vec<_>, Vec<_>) =
            definition.iter().partition(|(name, _)| *name == "_default_");
        for (name, type_mapping) in default.into_iter().chain(others) {
            parser.root = parser.mapping.root("_default_").clone();
            parser.with_key(name, |parser| {
                let dynamic =
                    parser.parse_object("", expect_object(type_mapping, name)?, DynamicMode::Infer);
                parser
                    .mapping
                    .types
                    .insert(name.clone(), RootOptions { dynamic, ..parser.root.clone() });
                Ok(())
            });
        }
    } else {
        let dynamic = parser.parse_object("", &definition, DynamicMode::Infer);
        parser.mapping.root = RootOptions { dynamic, ..parser.root.clone() };
    }
    // An alias may refer to an inferred field.
    inferred.iter().for_each(|field| parser.mapping.add_inferred(field));
    parser.check_references();
    Mapping { declared: definition.into(), ..mapping }
}

impl<'a> MappingParser<'a> {
    fn new(mapping: &'a mut Mapping) -> Self {
        Self {
            mapping,
            json_path: Vec::new(),
            root: RootOptions::default(),
            references: Vec::new(),
        }
    }

    /// Records a reference that the option `key` of the current definition makes.
    fn add_reference(&mut self, key: &str, reference: Reference) {
        self.references.push(([&self.json_path[..], &[key.into()]].concat(), reference));
    }

    fn check_references(&mut self) {
        for (json_path, reference) in std::mem::take(&mut self.references) {
            if let Err(error) = self.mapping.check_reference(&reference) {
                self.mapping.problems.push(MappingProblem { json_path, error });
            }
        }
    }

    /// Calls `read` with `key` appended to the JSON path, and records any error as a problem there.
    fn with_key(&mut self, key: &str, read: impl FnOnce(&mut Self) -> Result<()>) {
        self.json_path.push(key.into());
        if let Err(error) = read(self) {
            self.mapping.problems.push(MappingProblem { json_path: self.json_path.clone(), error });
        }
        self.json_path.pop();
    }

    /// Calls `read` with each option separately, so that each can have its own problem. Skips the
    /// options that are `handled` elsewhere.
    fn for_each_option(
        &mut self,
        path: &str,
        definition: &JsonObject,
        handled: &[&str],
        mut read: impl FnMut(&mut Self, &mut JsonOptions<'_>) -> Result<()>,
    ) {
        let what = if path.is_empty() { "mappings" } else { path };
        for (key, value) in definition.iter().filter(|(key, _)| !handled.contains(&key.as_str())) {
            self.with_key(key, |parser| {
                read(parser, &mut JsonOptions::new(what, &json!({ key: value }))?)
            });
        }
    }

    /// Adds an object and its fields, and returns its dynamic mode.
    fn parse_object(
        &mut self,
        path: &str,
        definition: &JsonObject,
        inherited: DynamicMode,
    ) -> DynamicMode {
        let mut dynamic = inherited;
        let mut is_enabled = true;
        let mut nested =
            (!path.is_empty() && type_of(definition) == "nested").then(NestedOptions::default);
        self.for_each_option(path, definition, &["properties"], |parser, options| {
            options.allow_only("type", &[if nested.is_some() { "nested" } else { "object" }])?;
            if let Some(nested) = &mut nested {
                nested.in_parent |= options.parsed("include_in_parent")?.unwrap_or(false);
                nested.in_root |= options.parsed("include_in_root")?.unwrap_or(false);
            }
            dynamic = options.choice("dynamic", DYNAMIC_MODES)?.unwrap_or(dynamic);
            is_enabled &= options.parsed("enabled")?.unwrap_or(true);
            if path.is_empty() {
                parser.parse_root_option(options)?;
            }
            options.finish()
        });

        let dynamic = if is_enabled { dynamic } else { DynamicMode::Disabled };
        self.mapping.is_enforced |=
            matches!(dynamic, DynamicMode::Infer | DynamicMode::Strict) || !path.is_empty();
        if !self.mapping.nodes.contains_key(path) {
            let object = MappingNode::Object { dynamic, follows_root: path.is_empty(), nested };
            self.mapping.nodes.insert(path.into(), object);
            self.mapping.nested_count += usize::from(nested.is_some());
        }
        if is_enabled {
            self.for_each_field(path, definition, "properties", |parser, path, child| {
                parser.parse_property(path, child, dynamic)
            });
        }
        dynamic
    }

    /// Calls `read` with the path and the definition of each field under `key`.
    fn for_each_field(
        &mut self,
        path: &str,
        definition: &JsonObject,
        key: &str,
        mut read: impl FnMut(&mut Self, &str, &JsonObject) -> Result<()>,
    ) {
        let Some(fields) = definition.get(key) else { return };
        self.with_key(key, |parser| {
            for (name, child) in expect_object(fields, key)? {
                let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
                parser.with_key(name, |parser| match path_error(&path) {
                    Some(reason) => Err(Error::illegal(format!("the field [{path}] {reason}"))),
                    None => read(parser, &path, expect_object(child, name)?),
                });
            }
            Ok(())
        });
    }

    fn parse_property(
        &mut self,
        path: &str,
        definition: &JsonObject,
        dynamic: DynamicMode,
    ) -> Result<()> {
        // A name with dots implies its parent objects.
        if !self.mapping.nodes.contains_key(parent(path)) {
            self.parse_property(parent(path), &JsonObject::new(), dynamic)?;
        }
        if let Some(existing) = self.mapping.nodes.get(path).map(MappingNode::type_name)
            && existing != type_name(definition)
        {
            return Err(super::definition::type_change_error(
                path,
                existing,
                type_name(definition),
            ));
        }
        match type_of(definition) {
            "object" | "nested" => drop(self.parse_object(path, definition, dynamic)),
            "alias" => self.parse_alias(path, definition)?,
            _ => drop(self.parse_field(path, definition, false)?),
        }
        Ok(())
    }

    fn parse_alias(&mut self, path: &str, definition: &JsonObject) -> Result<()> {
        let definition = Value::Object(definition.clone());
        let mut options = JsonOptions::new(path, &definition)?;
        options.ignore(&["type"]);
        let target = options.required_text("path")?.into_owned();
        options.finish()?;
        self.add_reference("path", Reference::Alias { path: path.into(), target: target.clone() });
        self.mapping.is_enforced = true;
        self.mapping.nodes.entry(path.into()).or_insert(MappingNode::Alias(target));
        Ok(())
    }

    /// Adds a field and its multi-fields, and returns the field's node id.
    fn parse_field(
        &mut self,
        path: &str,
        definition: &JsonObject,
        is_multi_field: bool,
    ) -> Result<usize> {
        let name = type_name(definition);
        let kind = FieldKind::from_name(name)
            .map_err(|_| Error::unsupported(format!("the type [{name}] of the field [{path}]")));
        let mut field = FieldMapping {
            is_multi_field,
            nested_depth: self.mapping.nested_ancestors(path).count(),
            ..FieldMapping::new(name, kind.clone().unwrap_or(FieldKind::Opaque))
        };

        // A field with an option that cannot be applied would be indexed wrongly, so it becomes
        // unsearchable and accepts any value.
        let problems_before = self.mapping.problems.len();
        if kind.is_ok() {
            self.with_key("type", |parser| {
                field.set_defaults(&parser.mapping.settings, definition)
            });
            self.for_each_option(path, definition, &["type", "fields"], |parser, options| {
                field.set_option(options, parser.mapping.settings.analysis())
            });
        }
        for target in field.indexing.copy_to.clone() {
            self.add_reference("copy_to", Reference::Copy { path: path.into(), target });
        }

        let is_false = |key| matches!(definition.get(key), Some(it) if it == false || it == "false" || it == "no");
        field.is_stored = definition.contains_key("store") && !is_false("store");
        field.is_indexed = !is_false("index");
        field.has_doc_values &= !is_false("doc_values");
        field.indexing.tracks_presence = name == "binary"
            && (field.is_stored
                || definition.contains_key("doc_values") && !is_false("doc_values"));
        // Elasticsearch searches the column of a field that is not indexed, where there is one.
        field.indexing.is_searchable &= (field.is_indexed || field.has_doc_values)
            && self.mapping.problems.len() == problems_before;
        field.is_enforced &= self.mapping.problems.len() == problems_before;

        // Problems found from here on are reported too, but leave the field usable.
        if kind.is_ok() {
            self.for_each_option(path, definition, &[], |_, options| {
                field.check_same_results(options)
            });
        }
        if name == "scaled_float" && definition.get("scaling_factor").is_none_or(Value::is_null) {
            let reason = format!("the field [{path}] needs a [scaling_factor]");
            self.with_key("scaling_factor", |_| {
                Err(Error::invalid("mapper_parsing_exception", reason))
            });
        }

        self.for_each_field(path, definition, "fields", |parser, path, child| {
            if is_multi_field {
                return Err(Error::unsupported(format!(
                    "[{path}], a multi-field of a multi-field"
                )));
            }
            field.multi_fields.push(parser.parse_field(path, child, true)?);
            Ok(())
        });

        let null_value = field.indexing.null_value.clone();
        let checked =
            null_value.as_deref().map(|text| field.parse_value(text, false, false).map(drop));
        self.with_key("null_value", |_| checked.unwrap_or(Ok(())));

        self.mapping.is_enforced = true;
        let entry = self.mapping.nodes.entry(path.into());
        let node_id = entry.index();
        let indexing = field.indexing.clone();
        // All types of an index share one field per path, so the first definition wins.
        if matches!(entry.or_insert(MappingNode::Field(field)), MappingNode::Field(it) if it.indexing != indexing)
        {
            let reason = format!("the field [{path}] has different options in another type");
            self.with_key("type", |_| Err(Error::illegal(reason)));
        }
        if name == CONSTANT_KEYWORD && !self.mapping.constants.contains(&node_id) {
            self.mapping.constants.push(node_id);
        }
        kind.map(|_| node_id)
    }

    fn parse_root_option(&mut self, options: &mut JsonOptions<'_>) -> Result<()> {
        // `_field_names` only chooses how Lucene answers `exists`.
        options.ignore(&["_meta", "_field_names"]);
        if let Some(detects) = options.parsed("numeric_detection")? {
            self.root.detection.detects_numbers = detects;
        }
        if let Some(detects) = options.parsed::<bool>("date_detection")? {
            self.root.detection.ignores_dates = !detects;
        }
        if let Some(formats) = options.take("dynamic_date_formats") {
            self.root.detection.set_formats(formats)?;
        }
        for key in ["_source", "_all", "_routing"] {
            let Some(value) = options.take(key) else { continue };
            let mut metadata_options = JsonOptions::new(key, value)?;
            match key {
                "_source" => metadata_options.allow_only("enabled", &["true"])?,
                // Whatever `_all` says, a query that names no field searches every field.
                "_all" => metadata_options.allow_only("enabled", &["true", "false"])?,
                _ => {
                    self.root.requires_routing =
                        metadata_options.parsed("required")?.unwrap_or(false)
                }
            }
            metadata_options.finish()?;
        }
        if let Some(templates) = options.take("dynamic_templates") {
            self.root.templates = DynamicTemplates::parse(templates)?;
            self.root.templates.samples().try_for_each(|it| self.check_template(&it))?;
        }
        Ok(())
    }

    /// Rejects a dynamic template that is invalid for every type of value that it matches. It would
    /// otherwise fail only when a document is written.
    fn check_template(&self, samples: &[JsonObject]) -> Result<()> {
        let mut first_error = None;
        for definition in samples {
            let mut mapping = empty_mapping(self.mapping.settings.clone());
            let mut parser = MappingParser::new(&mut mapping);
            parser.parse_object("", &JsonObject::new(), DynamicMode::Infer);
            let name = "dynamic_templates";
            parser.with_key(name, |parser| {
                parser.parse_property(name, definition, DynamicMode::Infer)
            });
            let Some(problem) = mapping.problems.pop() else { return Ok(()) };
            first_error.get_or_insert(problem.error);
        }
        first_error.map_or(Ok(()), Err)
    }
}

/// Returns a field's type. Elasticsearch 2's `string` is a `keyword` if it is `not_analyzed`, and
/// otherwise a `text`.
fn type_name(definition: &JsonObject) -> &str {
    match type_of(definition) {
        "string" if definition.get("index").is_some_and(|it| it == "not_analyzed") => "keyword",
        "string" => "text",
        name => name,
    }
}
