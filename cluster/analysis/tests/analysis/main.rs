//! Tests of analyzers, through the crate's public interface.

mod definitions;
mod generated;
mod limits;
mod recorded;

use std::collections::BTreeMap;

use pawl_analysis::{Analysis, Analyzer};
use serde_json::{Value, json};

/// Flattens the `analysis` object of an index's settings, as the server does.
fn analysis(definitions: &Value) -> Analysis {
    fn flatten(key: String, value: &Value, settings: &mut BTreeMap<String, String>) {
        match value {
            Value::Object(fields) => {
                fields.iter().for_each(|(name, it)| flatten(format!("{key}.{name}"), it, settings));
            }
            Value::String(text) => drop(settings.insert(key, text.clone())),
            other => drop(settings.insert(key, other.to_string())),
        }
    }
    let mut settings = BTreeMap::new();
    flatten("analysis".into(), definitions, &mut settings);
    Analysis::new(&settings)
}

fn terms(analyzer: &Analyzer, text: &str) -> Vec<String> {
    let mut terms = Vec::new();
    analyzer.analyze(text, |token| terms.push(token.text.to_owned())).unwrap();
    terms
}

/// The settings of one custom analyzer, named `it`, whose filter `step` is `filter`.
fn with_filter(tokenizer: &str, filter: Value) -> Analysis {
    let analyzer = json!({ "tokenizer": tokenizer, "filter": ["step"] });
    analysis(&json!({ "analyzer": { "it": analyzer }, "filter": { "step": filter } }))
}
