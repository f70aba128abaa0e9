//! Renders a template as Elasticsearch does.

use pawl_proto::Template;
use pawl_proto::template::Kind;
use serde_json::Value;

use crate::http::api::indices::definition::{self, JsonObject};
use crate::http::api::indices::settings::SettingsFormat;

pub(super) fn render(kind: Kind, template: &Template, format: &SettingsFormat) -> Value {
    let list = |items: &Vec<String>| Value::from(items.clone());
    let mut definition = template.definition.as_ref().map(|it| definition::render(it, format));
    if kind == Kind::Legacy {
        let mut body = without_absent([
            ("order", Some(template.priority().into())),
            ("version", template.version.map(Value::from)),
            ("index_patterns", Some(list(&template.patterns))),
        ]);
        body.extend(definition.unwrap_or_default());
        return body.into();
    }

    if let Some(parts) = &mut definition {
        parts.retain(|_, part| part.as_object().is_none_or(|it| !it.is_empty()));
    }
    let is_composable = kind == Kind::Composable;
    let optional = Some(&template.optional_components).filter(|it| !it.is_empty());
    let body = without_absent([
        ("index_patterns", is_composable.then(|| list(&template.patterns))),
        ("template", definition.map(Value::from)),
        ("composed_of", is_composable.then(|| list(&template.composed_of))),
        ("priority", template.priority.map(Value::from)),
        ("version", template.version.map(Value::from)),
        ("_meta", template.meta.as_ref().and_then(|json| serde_json::from_slice(json).ok())),
        ("allow_auto_create", template.allows_auto_create.map(Value::from)),
        ("ignore_missing_component_templates", optional.map(list)),
        ("deprecated", template.is_deprecated.map(Value::from)),
    ]);
    body.into()
}

fn without_absent<const N: usize>(fields: [(&str, Option<Value>); N]) -> JsonObject {
    fields.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
}
