//! Resolves the field names and patterns of a query against the mapping.
//!
//! An unmapped field matches nothing, so under `must_not` it matches everything. That result would
//! be wrong for a field that documents do have but the index does not. So no query may reach an
//! `unsearchable` field, and an update or delete by query may not name a disabled object.

use indexmap::{IndexMap, IndexSet};
use serde_json::Value;

use super::plan::TermField;
use super::{Occur, QueryCompiler, QueryPlan, parse_boost};
use crate::json::{self, JsonOptions};
use crate::limits::MAX_CLAUSES;
use crate::mapping::{FieldKind, FieldMapping, IGNORED, INDEX};
use crate::pattern::matches_pattern;
use crate::{Error, Result};

/// Metadata that some version of Elasticsearch has for every document, and Pawl does not index.
const UNSUPPORTED_METADATA: [&str; 4] = ["_all", "_field_names", "_uid", "_version"];

/// Field paths, each with its boost.
pub(super) type BoostedFields = Vec<(String, f32)>;

/// The fields that a full-text query searches.
pub(super) struct QueryFields {
    pub fields: BoostedFields,
    /// Whether one of the names was `*` or `_all`.
    pub is_all: bool,
}

impl<'a> QueryCompiler<'a> {
    /// Returns the field at `path`, or `None` if it is unmapped. Fails if it cannot be searched.
    pub(super) fn searchable_field(&self, path: &str) -> Result<Option<&'a FieldMapping>> {
        self.check_indexed(path)?;
        match self.mapping.field(path) {
            Some(field) if !field.indexing.is_searchable => Err(Error::incompatible(format!(
                "Cannot search on field [{path}] of type [{}] since it is not indexed.",
                field.type_name
            ))),
            field => Ok(field),
        }
    }

    /// Rejects a path that documents may have although it is not indexed. `lenient` does not
    /// suppress these errors.
    fn check_indexed(&self, path: &str) -> Result<()> {
        self.mapping.check_searchable(path).map_err(Error::into_strict)?;
        // While a query is only being validated, it is not known whether the index maps such a
        // name.
        if UNSUPPORTED_METADATA.contains(&path)
            && !self.is_validating()
            && self.mapping.field(path).is_none()
        {
            return Err(Error::unsupported(format!("this query on the field [{path}]")));
        }

        let disabled = self.spec.is_for_write().then(|| self.mapping.disabled_object(path));
        let what = match disabled.flatten() {
            None => return Ok(()),
            Some("") => "the mapping of the index".to_owned(),
            Some(object) => format!("the object [{object}]"),
        };
        Err(Error::illegal(format!(
            "An update or a delete by query cannot search [{path}]: {what} has [enabled: false], \
             so the query cannot tell which documents have it"
        )))
    }

    /// Returns the paths that `pattern` reaches and [`check_indexed`](Self::check_indexed) rejects.
    /// Their contents are unknown, so it is enough that the pattern could match something inside
    /// them.
    fn unindexed_paths(&self, pattern: &str) -> impl Iterator<Item = &str> {
        let prefix = pattern.split('*').next().unwrap_or_default();
        let is_reachable = move |path: &&str| match path.strip_prefix(prefix) {
            Some(_) => true,
            None => {
                path.is_empty() || prefix.strip_prefix(path).is_some_and(|it| it.starts_with('.'))
            }
        };
        // A pattern that starts with `*` counts only if it matches the disabled object itself, and
        // `*` alone never does.
        let is_named = move |path: &&str| match prefix {
            "" => pattern != "*" && matches_pattern(pattern, path),
            _ => is_reachable(path),
        };
        let disabled = self.spec.is_for_write().then(|| self.mapping.disabled_objects());
        let disabled = disabled.into_iter().flatten().filter(is_named);

        // A search may leave out a field that is being added, but a write must not act on such a
        // result.
        let is_pending =
            move |path: &&str| self.spec.is_for_write() && matches_pattern(pattern, path);
        let pending = self.mapping.pending_paths().filter(is_pending);
        self.mapping.unsearchable_paths().filter(is_reachable).chain(disabled).chain(pending)
    }

    /// Returns the fields that a query names, or else the index's default fields. Patterns may
    /// expand to any number of fields, because a field counts as a clause only when it is searched.
    pub(super) fn query_fields(&self, options: &mut JsonOptions<'_>) -> Result<QueryFields> {
        let [listed, default] = ["fields", "default_field"]
            .map(|name| options.take(name).map(json::as_list).unwrap_or_default());
        if !listed.is_empty() && !default.is_empty() {
            return Err(Error::parsing("specify [fields] or [default_field], not both"));
        }
        if listed.iter().any(Value::is_null) {
            return Err(Error::parsing(format!(
                "[{}] field name in [fields] cannot be null",
                options.what()
            )));
        }
        let names = listed.iter().chain(default).map(|name| Ok(json::text("fields", name)?.into()));
        let mut names: Vec<String> = names.collect::<Result<_>>()?;
        if names.is_empty() {
            names.clone_from(&self.mapping.settings().default_fields);
        }
        if names.len() > MAX_CLAUSES {
            return Err(Error::illegal(format!("a query may name at most {MAX_CLAUSES} fields")));
        }

        let mut boosts = IndexMap::<String, f32, foldhash::fast::FixedState>::default();
        let mut is_all = false;
        for name in &names {
            let (pattern, boost) = name.split_once('^').unwrap_or((name, "1"));
            let boost = parse_boost(boost)?;
            is_all |= pattern == "*" || pattern == "_all";
            for (path, _) in self.expand_pattern(pattern) {
                *boosts.entry(path).or_insert(1.0) *= boost;
            }
        }

        // Drop the unmapped fields, unless there are no others. They have no analyzer, so they
        // would produce a clause even for a text that has no terms in any mapped field.
        let is_unmapped = |path: &str| matches!(self.searchable_field(path), Ok(None));
        if !boosts.keys().all(|path| is_unmapped(path)) {
            boosts.retain(|path, _| !is_unmapped(path));
        }
        Ok(QueryFields { fields: boosts.into_iter().collect(), is_all })
    }

    /// Expands a field name that may have wildcards. Unindexed paths are included, and come first,
    /// so the query is rejected only if it actually searches them.
    pub(super) fn expand_pattern(&self, pattern: &str) -> BoostedFields {
        let pattern = if pattern == "_all" { "*" } else { pattern };
        if !pattern.contains('*') {
            return vec![(self.mapping.resolve(pattern).into(), 1.0)];
        }
        let takes_text = |field: &FieldMapping| {
            field.indexing.is_searchable && *field.kind() != FieldKind::GeoPoint
        };
        let matching = self
            .fields_matching(|name| matches_pattern(pattern, name))
            .filter(|(_, field)| takes_text(field));
        let paths = self.unindexed_paths(pattern).chain(matching.map(|(path, _)| path));
        paths.map(|path| (path.into(), 1.0)).collect()
    }

    /// Yields each field that `is_named` by its own path or by an alias, once.
    fn fields_matching(
        &self,
        is_named: impl Fn(&str) -> bool,
    ) -> impl Iterator<Item = (&'a str, &'a FieldMapping)> {
        let mapping = self.mapping;
        let named = mapping.named_fields().filter(|(name, ..)| is_named(name));
        let paths: IndexSet<&str, foldhash::fast::FixedState> =
            named.map(|(_, node_id, _)| mapping.path(node_id)).collect();
        paths.into_iter().filter_map(|path| Some((path, mapping.field(path)?)))
    }

    /// Compiles an `exists` query. `pattern` may name an object, and may have wildcards.
    pub(super) fn exists(&self, pattern: &str) -> Result<QueryPlan> {
        let pattern = self.mapping.resolve(pattern);
        match self.mapping.field(pattern) {
            Some(field) if field.indexing.tracks_presence => {
                return Ok(QueryPlan::Exists { path: pattern.into() });
            }
            // As in Elasticsearch, a binary field without doc values exists in no document.
            Some(field) if field.type_name == "binary" && !self.spec.is_for_write() => {
                return Ok(QueryPlan::MatchNone);
            }
            _ if pattern == INDEX => return Ok(QueryPlan::MatchAll),
            None if pattern == "_version" => return Ok(QueryPlan::MatchAll),
            None if pattern == "_source" => {
                return Err(Error::incompatible("The _source field is not searchable"));
            }
            _ if !pattern.contains('*') => drop(self.searchable_field(pattern)?),
            _ => {}
        }

        let children_pattern = format!("{pattern}.*");
        let is_named =
            |path: &str| matches_pattern(pattern, path) || matches_pattern(&children_pattern, path);
        let (fields, others) = match self.mapping.field(pattern) {
            Some(field) => (vec![(pattern, field)], Vec::new()),
            None => {
                let widest = if pattern.contains('*') { pattern } else { &children_pattern };
                self.unindexed_paths(widest).try_for_each(|path| self.check_indexed(path))?;
                let fields = self.fields_matching(is_named);
                let objects = self.mapping.objects().filter(|path| is_named(path));
                (fields.collect(), objects.chain([pattern]).collect())
            }
        };

        // Elasticsearch finds a stored field even if it is not indexed. Pawl cannot, so it rejects
        // the query.
        for (path, _) in
            fields.iter().filter(|(_, field)| field.is_stored && !field.indexing.tracks_presence)
        {
            self.searchable_field(path)?;
        }

        // A value that was stored before its field had a type may be incompatible, and then appears
        // only in `_ignored`. The field still exists in that document, unless its mapping asks for
        // such values to be ignored.
        let strict = fields.iter().filter(|(_, field)| field.indexes_every_write());
        let terms = strict.map(|(path, _)| *path).chain(others).map(Vec::from).collect();
        let incompatible = QueryPlan::Terms {
            field: TermField { path: IGNORED.into(), is_text: false, has_norms: false },
            terms,
        };
        let indexed = fields.iter().map(|(path, _)| QueryPlan::Exists { path: (*path).into() });
        Ok(QueryPlan::join(Occur::Should, indexed.chain([incompatible])).constant_score())
    }

    /// The values that `_index` matches: the name of the index and those of its aliases.
    pub(super) fn index_names(&self) -> impl Iterator<Item = &str> {
        self.queries_index.set(true);
        let aliases = self.spec.aliases.get(self.index).into_iter().flat_map(|it| &it.names);
        aliases.map(String::as_str).chain([self.index])
    }
}
