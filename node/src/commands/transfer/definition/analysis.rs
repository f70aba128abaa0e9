//! Finds the analyzers, and the parts of analyzers, that Pawl cannot build.

use std::collections::{BTreeMap, BTreeSet};

use pawl_cluster::search::SearchSettings;
use serde_json::Value;

use super::is_under;

/// The kinds of component. Each may use only those of earlier kinds.
const KINDS: [&str; 5] = ["char_filter", "tokenizer", "filter", "normalizer", "analyzer"];

/// The component that a setting belongs to, such as `analysis.filter.stems` or `similarity.default`.
pub(crate) fn component_of(name: &str) -> String {
    let parts = name.split('.').take(if is_under(name, "analysis") { 3 } else { 2 });
    parts.collect::<Vec<_>>().join(".")
}

/// Returns the components that must be left out of `settings`, each with the reason.
pub(super) fn unsupported_components(
    settings: &BTreeMap<String, String>,
) -> BTreeMap<String, String> {
    let mut unsupported = BTreeMap::new();
    if SearchSettings::check(settings).is_ok() {
        return unsupported;
    }

    let (analysis, mut kept): (BTreeMap<_, _>, _) =
        settings.clone().into_iter().partition(|(name, _)| is_under(name, "analysis"));
    let rank =
        |component: &str| KINDS.iter().position(|kind| component.split('.').nth(1) == Some(kind));
    let components: BTreeSet<_> =
        analysis.keys().map(|name| component_of(name)).map(|it| (rank(&it), it)).collect();
    for (_, component) in components {
        let own = analysis.iter().filter(|(name, _)| is_under(name, &component));
        let mut extended = kept.clone();
        extended.extend(own.clone().map(|(name, value)| (name.clone(), value.clone())));
        // A part that is left out may have the name of a built-in one, which must not replace it.
        let missing = own
            .flat_map(|(name, value)| used_parts(name, value))
            .find(|it| unsupported.contains_key(it));
        match (missing, SearchSettings::check(&extended)) {
            (Some(part), _) => drop(unsupported.insert(component, format!("it uses [{part}]"))),
            (None, Err(error)) => drop(unsupported.insert(component, error.to_string())),
            (None, Ok(())) => kept = extended,
        }
    }
    unsupported
}

/// The components that a setting such as `analysis.analyzer.a.filter` names.
fn used_parts(name: &str, value: &str) -> Vec<String> {
    let kind = name.split('.').nth(3).unwrap_or_default();
    let listed = match serde_json::from_str(value) {
        Ok(Value::Array(items)) => {
            items.iter().filter_map(Value::as_str).map(String::from).collect()
        }
        _ => Vec::from_iter(value.split(',').map(|it| it.trim().to_owned())),
    };
    listed.iter().map(|part| format!("analysis.{kind}.{part}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_components_that_depend_on_an_unsupported_one_are_left_out() {
        let settings = [
            ("analysis.filter.stop.type", "stop"),
            ("analysis.filter.stop.stopwords_path", "words.txt"),
            ("analysis.filter.short.type", "length"),
            ("analysis.analyzer.filtered.tokenizer", "standard"),
            ("analysis.analyzer.filtered.filter", r#"["lowercase","stop"]"#),
            ("analysis.analyzer.japanese.tokenizer", "kuromoji_tokenizer"),
            ("analysis.analyzer.plain.tokenizer", "standard"),
            ("analysis.analyzer.plain.filter", r#"["short"]"#),
        ];
        let unsupported = unsupported_components(
            &settings.map(|(name, value)| (name.into(), value.into())).into(),
        );
        let expected =
            ["analysis.analyzer.filtered", "analysis.analyzer.japanese", "analysis.filter.stop"];
        assert_eq!(Vec::from_iter(unsupported.keys()), expected);
    }
}
