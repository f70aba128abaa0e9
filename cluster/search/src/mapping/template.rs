//! Dynamic templates, which choose the definition of a new field by its name, path and first value.
//!
//! The definition that a template yields is stored with the inferred field. So changing the
//! templates later does not change the fields that exist.

use pawl_proto::InferredField;
use pawl_proto::inferred_field::Type;
use regex::Regex;
use serde_json::{Map, Value};

use super::infer;
use crate::json::{self, JsonOptions};
use crate::limits::MAX_DYNAMIC_TEMPLATES;
use crate::pattern::matches_pattern;
use crate::{Error, Result};

/// The values of `match_mapping_type`.
const VALUE_TYPES: [&str; 8] =
    ["*", "object", "string", "long", "double", "boolean", "date", "binary"];

/// The `dynamic_templates` of a mapping. The first that matches applies.
#[derive(Clone, Debug, Default)]
pub(super) struct DynamicTemplates {
    templates: Vec<DynamicTemplate>,
    source: Value,
}

#[derive(Clone, Debug)]
struct DynamicTemplate {
    value_type: Condition,
    name: Condition,
    path: Condition,
    mapping: Map<String, Value>,
}

/// Holds for a text that matches any of `included`, if there are any, and none of `excluded`.
#[derive(Clone, Debug)]
struct Condition {
    included: Vec<Pattern>,
    excluded: Vec<Pattern>,
}

#[derive(Clone, Debug)]
enum Pattern {
    Wildcard(String),
    Regex(Regex),
}

impl PartialEq for DynamicTemplates {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl Eq for DynamicTemplates {}

impl DynamicTemplates {
    pub fn parse(source: &Value) -> Result<Self> {
        let listed =
            source.as_array().ok_or_else(|| invalid("[dynamic_templates] must be an array"))?;
        if listed.len() > MAX_DYNAMIC_TEMPLATES {
            return Err(Error::illegal(format!(
                "a mapping may have at most {MAX_DYNAMIC_TEMPLATES} dynamic templates"
            )));
        }
        let parse = |entry| {
            json::single_field("a dynamic template", entry)
                .and_then(|(name, body)| DynamicTemplate::parse(name, body))
        };
        Ok(Self {
            templates: listed.iter().map(parse).collect::<Result<_>>()?,
            source: source.clone(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.templates.is_empty()
    }

    /// Returns the field that a template makes of `inferred`, or `None` if no template matches it.
    pub fn apply(&self, inferred: &InferredField) -> Option<InferredField> {
        let path = inferred.path.as_str();
        let name = path.rsplit('.').next().unwrap_or(path);
        let (default_type, format) = infer::declaration(inferred);
        let value_type = match default_type {
            "text" => "string",
            "float" => "double",
            same => same,
        };
        let template = self.templates.iter().find(|it| it.matches(value_type, name, path))?;
        let mut definition = template.instantiate(name, default_type);
        if let Some(format) = format.filter(|_| definition["type"] == "date") {
            definition.entry("format").or_insert(format.into());
        }
        let definition = Some(Value::Object(definition).to_string().into());
        Some(InferredField { definition, ..infer::new_field(path, Type::Defined) })
    }

    /// For each template, the definitions that it gives a sample field, one for each type of value
    /// that it matches.
    pub fn samples(&self) -> impl Iterator<Item = Vec<Map<String, Value>>> {
        let types = [
            ("string", "text"),
            ("long", "long"),
            ("double", "float"),
            ("boolean", "boolean"),
            ("date", "date"),
            ("object", "object"),
        ];
        self.templates
            .iter()
            .filter(|it| !Value::from(it.mapping.clone()).to_string().contains("{name}"))
            .map(move |template| {
                let matching =
                    types.iter().filter(|(value_type, _)| template.value_type.holds(value_type));
                matching.map(|(_, default_type)| template.instantiate("", default_type)).collect()
            })
    }
}

impl DynamicTemplate {
    fn parse(name: &str, body: &Value) -> Result<Self> {
        let mut options = JsonOptions::new(name, body)?;
        let is_regex = options
            .choice("match_pattern", &[("simple", false), ("regex", true)])?
            .unwrap_or(false);
        let value_type =
            Condition::parse(&mut options, ["match_mapping_type", "unmatch_mapping_type"], false)?;
        for pattern in value_type.included.iter().chain(&value_type.excluded) {
            if let Pattern::Wildcard(name) = pattern
                && !VALUE_TYPES.contains(&name.as_str())
            {
                return Err(invalid(format!(
                    "No field type matched on [{name}], possible values are {VALUE_TYPES:?}"
                )));
            }
        }
        let name = Condition::parse(&mut options, ["match", "unmatch"], is_regex)?;
        let path = Condition::parse(&mut options, ["path_match", "path_unmatch"], is_regex)?;
        let mapping = options.take("mapping");
        options.finish()?;
        let mapping = mapping.ok_or_else(|| invalid("a dynamic template must have a [mapping]"))?;
        Ok(Self { value_type, name, path, mapping: json::object("mapping", mapping)?.clone() })
    }

    /// A template without a condition is for requests that name it, and never applies by itself.
    fn matches(&self, value_type: &str, name: &str, path: &str) -> bool {
        let conditions = [(&self.value_type, value_type), (&self.name, name), (&self.path, path)];
        let has_condition = !self.value_type.excluded.is_empty()
            || conditions.iter().any(|(it, _)| !it.included.is_empty());
        has_condition && conditions.iter().all(|(condition, text)| condition.holds(text))
    }

    fn instantiate(&self, name: &str, default_type: &str) -> Map<String, Value> {
        let fill = |text: &str| {
            text.replace("{dynamic_type}", default_type)
                .replace("{dynamicType}", default_type)
                .replace("{name}", name)
        };
        let mut definition = fill_object(&self.mapping, &fill);
        definition.entry("type").or_insert(default_type.into());
        definition
    }
}

fn fill_object(object: &Map<String, Value>, fill: &dyn Fn(&str) -> String) -> Map<String, Value> {
    object.iter().map(|(key, value)| (fill(key), fill_value(value, fill))).collect()
}

fn fill_value(value: &Value, fill: &dyn Fn(&str) -> String) -> Value {
    match value {
        Value::String(text) => fill(text).into(),
        Value::Array(items) => items.iter().map(|item| fill_value(item, fill)).collect(),
        Value::Object(object) => fill_object(object, fill).into(),
        other => other.clone(),
    }
}

impl Condition {
    fn parse(options: &mut JsonOptions<'_>, keys: [&str; 2], is_regex: bool) -> Result<Self> {
        let [included, excluded] = keys.map(|key| {
            let listed = options.take(key).map(json::as_list).unwrap_or_default();
            listed
                .iter()
                .map(|it| Pattern::parse(&json::text(key, it)?, is_regex))
                .collect::<Result<Vec<_>>>()
        });
        Ok(Self { included: included?, excluded: excluded? })
    }

    fn holds(&self, text: &str) -> bool {
        let matches = |pattern: &Pattern| match pattern {
            Pattern::Wildcard(pattern) => matches_pattern(pattern, text),
            Pattern::Regex(regex) => regex.is_match(text),
        };
        (self.included.is_empty() || self.included.iter().any(matches))
            && !self.excluded.iter().any(matches)
    }
}

impl Pattern {
    fn parse(text: &str, is_regex: bool) -> Result<Self> {
        if !is_regex {
            return Ok(Self::Wildcard(text.into()));
        }
        let regex = regex::RegexBuilder::new(&format!("^(?:{text})$")).size_limit(1 << 20).build();
        regex
            .map(Self::Regex)
            .map_err(|cause| invalid(format!("the pattern [{text}] is invalid: {cause}")))
    }
}

fn invalid(reason: impl std::fmt::Display) -> Error {
    Error::invalid("mapper_parsing_exception", reason)
}
