//! Parses a template, and makes the checks that do not depend on other templates.

use pawl_cluster::limits::{MAX_INDEX_NAME_BYTES, MAX_TEMPLATE_LIST_ITEMS};
use pawl_proto::Template;
use pawl_proto::template::Kind;
use serde_json::Value;

use crate::http::api::indices::definition::{self, JsonObject, parse_error, take_object};
use crate::http::wire::error::{ApiError, Result, abbreviate};
use crate::http::wire::names;

pub(super) fn parse(kind: Kind, name: &str, mut body: JsonObject) -> Result<Template> {
    if body.remove("data_stream").is_some_and(|it| !it.is_null()) {
        return Err(ApiError::unsupported("data streams: [data_stream] in a template"));
    }
    let version = take_integer(&mut body, "version")?;
    let template = match kind {
        Kind::Legacy => parse_legacy(body)?,
        Kind::Composable => parse_composable(body)?,
        Kind::Component => parse_component(body)?,
    };
    if kind != Kind::Component && template.patterns.is_empty() {
        return Err(ApiError::validation_failed("index patterns are missing"));
    }
    let checked =
        check_name(name).and(template.patterns.iter().try_for_each(|it| check_pattern(it)));
    checked.map_err(|cause| {
        let reason = format!("index_template [{}] invalid, cause [{cause}]", abbreviate(name));
        ApiError::bad_request("invalid_index_template_exception", reason)
    })?;
    Ok(Template { version, ..template })
}

fn parse_legacy(mut body: JsonObject) -> Result<Template> {
    let mut patterns = take_list(&mut body, "index_patterns")?;
    // Until Elasticsearch 6, this key held the only pattern.
    if body.get("template").is_some_and(Value::is_string) {
        patterns.extend(take_list(&mut body, "template")?);
    }
    let priority = take_integer(&mut body, "order")?;
    let definition = Some(definition::parse(body, "a legacy template")?);
    Ok(Template { patterns, priority, definition, ..Template::default() })
}

fn parse_composable(mut body: JsonObject) -> Result<Template> {
    let template = Template {
        patterns: take_list(&mut body, "index_patterns")?,
        priority: take_integer(&mut body, "priority")?,
        composed_of: take_list(&mut body, "composed_of")?,
        optional_components: take_list(&mut body, "ignore_missing_component_templates")?,
        allows_auto_create: take_flag(&mut body, "allow_auto_create")?,
        ..parse_common(body, "an index template")?
    };
    if template.priority() < 0 {
        return Err(ApiError::validation_failed("index template priority must be >= 0"));
    }
    Ok(template)
}

fn parse_component(body: JsonObject) -> Result<Template> {
    let template = parse_common(body, "a component template")?;
    match template.definition {
        Some(_) => Ok(template),
        None => Err(ApiError::illegal_argument("Required [template]")),
    }
}

/// Parses the keys that composable and component templates share, which must be all that remain.
fn parse_common(mut body: JsonObject, what: &str) -> Result<Template> {
    let meta = take_object(&mut body, "_meta")?.map(|it| Value::Object(it).to_string().into());
    let is_deprecated = take_flag(&mut body, "deprecated")?;
    let definition = take_object(&mut body, "template")?;
    definition::reject_other_keys(&body, what)?;
    if definition.as_ref().is_some_and(|it| it.contains_key("lifecycle")) {
        return Err(ApiError::unsupported("lifecycle management: [lifecycle] in a template"));
    }
    let definition = definition.map(|it| definition::parse(it, "[template]")).transpose()?;
    Ok(Template { definition, meta, is_deprecated, ..Template::default() })
}

/// Removes a key whose value is a string or a list of strings.
fn take_list(body: &mut JsonObject, key: &str) -> Result<Vec<String>> {
    let items = match body.remove(key) {
        None | Some(Value::Null) => Vec::new(),
        Some(Value::Array(items)) => items,
        Some(item) => vec![item],
    };
    if items.len() > MAX_TEMPLATE_LIST_ITEMS {
        let reason = format!("[{key}] may have at most {MAX_TEMPLATE_LIST_ITEMS} items");
        return Err(ApiError::illegal_argument(reason));
    }
    let strings: Option<_> = items.iter().map(|it| it.as_str().map(String::from)).collect();
    strings.ok_or_else(|| parse_error(format!("key [{key}] must be a string or a list of strings")))
}

fn take_integer(body: &mut JsonObject, key: &str) -> Result<Option<i64>> {
    take_scalar(body, key, "a whole number")
}

fn take_flag(body: &mut JsonObject, key: &str) -> Result<Option<bool>> {
    take_scalar(body, key, "true or false")
}

/// Removes a key whose value may also be written as a string.
fn take_scalar<T: std::str::FromStr>(
    body: &mut JsonObject,
    key: &str,
    expected: &str,
) -> Result<Option<T>> {
    let text = match body.remove(key) {
        None | Some(Value::Null) => return Ok(None),
        Some(Value::String(text)) => text,
        Some(other) => other.to_string(),
    };
    text.parse().map(Some).map_err(|_| parse_error(format!("key [{key}] must be {expected}")))
}

fn check_name(name: &str) -> std::result::Result<(), String> {
    if let Some(found) = name.chars().find(|c| c.is_control() || " ,#*".contains(*c)) {
        Err(format!("name must not contain {found:?}"))
    } else if name.starts_with('_') {
        Err("name must not start with '_'".into())
    } else if name.chars().any(char::is_uppercase) {
        Err("name must be lower cased".into())
    } else if name.len() > MAX_INDEX_NAME_BYTES {
        Err(format!("name must be no longer than {MAX_INDEX_NAME_BYTES} bytes"))
    } else {
        Ok(())
    }
}

fn check_pattern(pattern: &str) -> std::result::Result<(), String> {
    // Elasticsearch accepts upper-case letters, although they match nothing.
    let example = pattern.to_lowercase().replace('*', "x");
    names::index_name_problem(&example)
        .map_or(Ok(()), |problem| Err(format!("index_pattern [{}] {problem}", abbreviate(pattern))))
}
