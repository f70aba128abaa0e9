//! Index templates: the settings, mappings and aliases that a new index gets because of its name.
//!
//! The rules are Elasticsearch's. The matching *composable* template with the highest priority
//! applies, after the *components* that it lists. Only if none matches, all matching *legacy*
//! templates apply, from the lowest order to the highest. The request's own definition comes last.
//!
//! Checking a template and composing an index both parse mappings, which is too slow for the state
//! machine, and whose result may differ between releases. So the proposer does both, and its
//! command carries the result and the version of the [`Configuration`] that it used. The state
//! machine only compares that version. An index is therefore created in one step, from exactly the
//! templates that precede it in the Raft log.
//!
//! `check` validates a change of templates, `compose` builds an index, and `mapping` merges
//! mappings.

mod check;
mod compose;
mod mapping;

use std::collections::BTreeMap;
use std::sync::Arc;

use pawl_proto::rejection::Reason;
use pawl_proto::template::Kind;
use pawl_proto::{Configuration, Conflict, Template, TemplateChanges};
use pawl_search::matches_pattern;
use prost::Message;

use super::Catalog;
use crate::limits::{MAX_TEMPLATES, MAX_TOTAL_TEMPLATE_BYTES};

type NamedTemplate<'a> = (&'a str, &'a Template);

impl Catalog {
    /// The templates of one kind, by name.
    pub fn templates(&self, kind: Kind) -> &BTreeMap<String, Template> {
        match kind {
            Kind::Legacy => &self.configuration.legacy_templates,
            Kind::Composable => &self.configuration.composable_templates,
            Kind::Component => &self.configuration.component_templates,
        }
    }

    /// The composable template that applies to a new index, with its name.
    pub fn composable_template_for(
        &self,
        index: &str,
        is_hidden: bool,
    ) -> Option<NamedTemplate<'_>> {
        self.matching(Kind::Composable, index, is_hidden).max_by_key(|(_, it)| it.priority())
    }

    /// The templates that apply to a new index, with their names. Later ones override earlier ones.
    pub fn templates_for(&self, index: &str, is_hidden: bool) -> Vec<NamedTemplate<'_>> {
        if let Some(template) = self.composable_template_for(index, is_hidden) {
            return self.with_components(template);
        }
        let mut legacy: Vec<_> = self.matching(Kind::Legacy, index, is_hidden).collect();
        legacy.sort_by_key(|(_, template)| template.priority());
        legacy
    }

    /// The templates of one kind that share a possible index name with `template`.
    pub fn overlapping_templates<'a>(
        &'a self,
        kind: Kind,
        template: &'a Template,
    ) -> impl Iterator<Item = NamedTemplate<'a>> {
        self.named(kind).filter(move |(_, other)| overlaps(template, other))
    }

    fn named(&self, kind: Kind) -> impl Iterator<Item = NamedTemplate<'_>> {
        self.templates(kind).iter().map(|(name, template)| (name.as_str(), template))
    }

    /// A template for all indices does not match one that its request makes hidden.
    fn matching<'a>(
        &'a self,
        kind: Kind,
        index: &str,
        is_hidden: bool,
    ) -> impl Iterator<Item = NamedTemplate<'a>> {
        let is_match = move |it: &String| !(is_hidden && it == "*") && matches_pattern(it, index);
        self.named(kind).filter(move |(_, template)| template.patterns.iter().any(is_match))
    }

    /// The components of a template that exist, followed by the template itself.
    fn with_components<'a>(&'a self, template: NamedTemplate<'a>) -> Vec<NamedTemplate<'a>> {
        let components = self.templates(Kind::Component);
        let names = template.1.composed_of.iter();
        let existing = names.filter_map(|name| Some((name.as_str(), components.get(name)?)));
        existing.chain([template]).collect()
    }
}

/// Whether some name matches both templates.
fn overlaps(one: &Template, other: &Template) -> bool {
    one.patterns.iter().any(|one| other.patterns.iter().any(|other| patterns_overlap(one, other)))
}

/// Whether some name matches both patterns. If both have a wildcard, such a name can contain all
/// their inner parts, so only the two ends matter.
fn patterns_overlap(one: &str, other: &str) -> bool {
    fn ends(pattern: &str) -> Option<(&str, &str)> {
        Some((pattern.split_once('*')?.0, pattern.rsplit_once('*')?.1))
    }
    match (ends(one), ends(other)) {
        (None, _) => matches_pattern(other, one),
        (_, None) => matches_pattern(one, other),
        (Some((start, end)), Some((other_start, other_end))) => {
            (start.starts_with(other_start) || other_start.starts_with(start))
                && (end.ends_with(other_end) || other_end.ends_with(end))
        }
    }
}

pub(super) fn apply_changes(catalog: &mut Catalog, changes: TemplateChanges) -> Result<(), Reason> {
    if changes.configuration_version != catalog.configuration.version {
        return Err(Reason::Conflict(Conflict::default()));
    }
    let mut changed = Configuration::clone(&catalog.configuration);
    let templates = match changes.kind() {
        Kind::Legacy => &mut changed.legacy_templates,
        Kind::Composable => &mut changed.composable_templates,
        Kind::Component => &mut changed.component_templates,
    };
    changes.remove.iter().for_each(|name| drop(templates.remove(name)));
    templates.extend(changes.put);
    check_limits(&changed)?;
    changed.version += 1;
    catalog.configuration = Arc::new(changed);
    Ok(())
}

pub(super) fn check_limits(configuration: &Configuration) -> Result<(), Reason> {
    let Configuration { legacy_templates, composable_templates, component_templates, .. } =
        configuration;
    let all = || legacy_templates.iter().chain(composable_templates).chain(component_templates);
    let bytes: usize = all().map(|(name, template)| name.len() + template.encoded_len()).sum();
    if all().count() > MAX_TEMPLATES || bytes > MAX_TOTAL_TEMPLATE_BYTES {
        return Err(Reason::Malformed(format!(
            "a cluster may have at most {MAX_TEMPLATES} templates, totalling \
             {MAX_TOTAL_TEMPLATE_BYTES} bytes"
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use pawl_proto::admin_request::Change;
    use pawl_proto::{IndexDefinition, Member, NodeId, NodeInfo, Outcome};

    use super::*;
    use crate::metadata::{Leases, admin};

    fn put(catalog: &Catalog, name: &str) -> TemplateChanges {
        let template = Template { patterns: vec!["logs-*".into()], ..Template::default() };
        TemplateChanges {
            configuration_version: catalog.configuration.version,
            put: [(name.into(), template)].into(),
            ..TemplateChanges::default()
        }
    }

    #[test]
    fn patterns_overlap_exactly_if_some_name_matches_both() {
        let strings = |alphabet: &str, length| {
            let mut all = vec![String::new()];
            for _ in 0..length {
                let longer =
                    all.iter().flat_map(|it| alphabet.chars().map(move |c| format!("{it}{c}")));
                all = longer.chain([String::new()]).collect();
            }
            all
        };
        let names = strings("ab", 6);
        let patterns = strings("ab*", 3);
        for (one, other) in itertools::iproduct!(&patterns, &patterns) {
            let expected =
                names.iter().any(|it| matches_pattern(one, it) && matches_pattern(other, it));
            assert_eq!(patterns_overlap(one, other), expected, "{one} and {other}");
        }
    }

    #[test]
    fn a_change_that_was_prepared_before_another_template_is_rejected() {
        let mut catalog = Catalog::default();
        let info = NodeInfo { id: NodeId(1), ..NodeInfo::default() };
        catalog.members.insert(info.id, Member { info, leaving: false });
        let compose = |catalog: &Catalog| {
            Change::CreateIndex(
                catalog.compose_index("logs-1", &IndexDefinition::default()).unwrap(),
            )
        };
        let apply = |catalog: &mut Catalog, change| {
            admin::apply(catalog, &mut Leases::default(), 1, Some(change))
        };

        let stale = [compose(&catalog), Change::Templates(put(&catalog, "second"))];
        let first = put(&catalog, "first");
        apply_changes(&mut catalog, first).unwrap();
        for change in stale {
            let conflict = Outcome::from(Reason::Conflict(Conflict::default()));
            assert_eq!(apply(&mut catalog, change), conflict);
        }
        let current = compose(&catalog);
        apply(&mut catalog, current);
        assert!(catalog.index_named("logs-1").is_some());
    }

    #[test]
    fn a_snapshot_keeps_the_templates_and_their_version() {
        let mut catalog = Catalog::default();
        let first = put(&catalog, "first");
        apply_changes(&mut catalog, first).unwrap();
        let restored = Catalog::from_snapshot(catalog.to_snapshot());
        assert_eq!(restored.configuration, catalog.configuration);
        assert_eq!(restored.templates_for("logs-1", false).len(), 1);
    }

    #[test]
    fn the_number_of_templates_is_limited() {
        let mut catalog = Catalog::default();
        let mut changes = put(&catalog, "last");
        changes.put.extend((1..MAX_TEMPLATES).map(|it| (it.to_string(), Template::default())));
        apply_changes(&mut catalog, changes).unwrap();
        let [replacement, extra] = ["last", "extra"].map(|name| put(&catalog, name));
        assert!(matches!(apply_changes(&mut catalog, extra), Err(Reason::Malformed(_))));
        assert_eq!(apply_changes(&mut catalog, replacement), Ok(()));
    }
}
