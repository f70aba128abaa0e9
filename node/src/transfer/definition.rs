//! Makes an index like another cluster's, and names all that it cannot be given.

use anyhow::{Context, Result};
use pawl_cluster::search::{Flaw, Mapping, Settings};
use serde_json::{Map, Value, json};

use super::say;
use crate::http::check_setting;
use crate::remote::{Remote, escape};

type Object = Map<String, Value>;

/// Unless the index exists. `definition` is what `GET /index?flat_settings` shows.
pub(super) fn create(target: &Remote, index: &str, definition: &Object) -> Result<()> {
    let (mut notes, path) = (Vec::new(), format!("/{}", escape(index)));
    let part =
        |name: &str| definition.get(name).and_then(Value::as_object).cloned().unwrap_or_default();
    let body = json!({ "settings": settings(part("settings"), &mut notes), "mappings": mapping(part("mappings"), &mut notes) });
    let answer = target.ask("PUT", &path, &body.to_string())?;
    if !answer.text.contains("resource_already_exists_exception") {
        answer.success().with_context(|| format!("cannot create {index}"))?;
    }
    notes.iter().for_each(|note| say(index, note));
    Ok(())
}

/// This comes last, so that no client is led to an index which is half there.
pub(super) fn add_aliases(target: &Remote, index: &str, definition: &Object) -> Result<()> {
    for (name, alias) in definition.get("aliases").and_then(Value::as_object).into_iter().flatten()
    {
        let answer = target.ask(
            "PUT",
            &format!("/{}/_alias/{}", escape(index), escape(name)),
            &alias.to_string(),
        )?;
        match answer.status {
            400 => say(index, format!("the alias [{name}] is left out: {}", answer.reason())),
            _ => drop(answer.success()?),
        }
    }
    Ok(())
}

fn settings(mut given: Object, notes: &mut Vec<String>) -> Object {
    given.retain(|name, value| {
        let is_kept = match name.as_str() {
            "index.number_of_replicas" => Err("each node gets a copy, up to three".into()),
            _ => check_setting(name, value),
        };
        is_kept.unwrap_or_else(|why| {
            notes.push(format!("the setting [{name}] is left out: {why}"));
            false
        })
    });
    given
}

fn mapping(given: Object, notes: &mut Vec<String>) -> Value {
    let mut mapping = Value::Object(given);
    for Flaw { mut place, error } in
        Mapping::new(mapping.to_string().as_bytes(), &[], Settings::default()).flaws().to_vec()
    {
        // Without its format, a date would refuse the very values that it has.
        place.pop_if(|key| key == "format");
        let Some((key, outer)) = place.split_last() else { continue };
        let is_field = outer.last().is_some_and(|it| it == "properties");
        let outer = outer
            .iter()
            .try_fold(&mut mapping, |outer, key| outer.get_mut(key))
            .and_then(Value::as_object_mut);
        match outer.filter(|outer| outer.contains_key(key)) {
            Some(outer) if is_field => {
                outer.insert(key.clone(), json!({ "type": "object", "enabled": false }));
                notes.push(format!("the field [{key}] is stored, and cannot be searched: {error}"));
            }
            Some(outer) => {
                outer.shift_remove(key);
                notes.push(format!("[{}] is left out of the mapping: {error}", place.join(".")));
            }
            None => {}
        }
    }
    mapping
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_cannot_be_carried_is_named_and_the_rest_is_sound() {
        let given = json!({ "dynamic_templates": [{}], "properties": {
            "at": { "type": "geo_point" },
            "week": { "type": "date", "format": "week_date" },
            "body": { "type": "text", "analyzer": "english", "fields": { "more": { "type": "completion" } } },
        }});
        let mut notes = Vec::new();
        let carried = mapping(given.as_object().unwrap().clone(), &mut notes);
        let stored = json!({ "type": "object", "enabled": false });
        let body = json!({ "type": "text", "fields": {} });
        assert_eq!(
            carried,
            json!({ "properties": { "at": stored, "week": stored, "body": body } })
        );
        for name in ["dynamic_templates", "geo_point", "week_date", "english", "completion"] {
            assert!(notes.iter().any(|note| note.contains(name)), "{name} in {notes:?}");
        }
    }
}
