//! Describes the fields of a mapping, for `_field_caps`, `_mapping/field` and `_analyze`.

use pawl_analysis::Analyzer;
use serde_json::{Map, Value};

use super::{DOC_TYPE, FieldKind, METADATA, Mapping, MappingNode, definition};
use crate::{Error, Result};

/// What a field or an object can be used for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldCapabilities<'a> {
    /// The dotted path.
    pub path: &'a str,
    /// The type, or the family of types that behave alike. For an alias, that of its target.
    pub type_name: &'a str,
    /// Whether the mapping asks for the field to be indexed.
    pub is_searchable: bool,
    /// Whether the field has doc values.
    pub is_aggregatable: bool,
    /// Whether this is a metadata field, such as `_id`.
    pub is_metadata: bool,
    /// Whether this is an object, nested or not.
    pub is_object: bool,
    /// Whether it lies inside a nested object.
    pub is_nested: bool,
    /// Whether it is a multi-field.
    pub is_multi_field: bool,
    /// The field's `meta` option.
    pub meta: &'a [(String, String)],
}

impl Mapping {
    /// Describes every field, alias and object, including the metadata fields.
    pub fn capabilities(&self) -> impl Iterator<Item = FieldCapabilities<'_>> {
        let metadata =
            METADATA.keys().copied().filter(|it| *it != DOC_TYPE && !self.nodes.contains_key(*it));
        self.nodes.keys().skip(1).map(String::as_str).chain(metadata).map(|path| {
            let field = self.field(self.resolve(path));
            let is_metadata = !self.nodes.contains_key(path);
            let type_name = match field.map(|it| it.type_name.as_str()) {
                // Each metadata field is a type of its own.
                _ if is_metadata => path,
                Some("constant_keyword") => "keyword",
                Some(name) => name,
                None => self.nodes[path].type_name(),
            };
            let usable = field.filter(|it| it.indexing.is_searchable);
            FieldCapabilities {
                path,
                type_name,
                is_searchable: usable.is_some_and(|it| it.is_indexed),
                is_aggregatable: usable.is_some_and(|it| it.has_doc_values),
                is_metadata,
                is_object: field.is_none(),
                is_nested: !self.nested_scope(path).is_empty(),
                is_multi_field: field.is_some_and(|it| it.is_multi_field),
                meta: field.map_or(&[], |it| &it.meta),
            }
        })
    }

    /// Returns the path and the definition of each field and alias that `is_wanted`.
    pub fn field_definitions(
        &self,
        is_wanted: impl Fn(&str) -> bool,
        with_defaults: bool,
    ) -> Vec<(&str, Map<String, Value>)> {
        let mut whole = self.definition();
        let wanted = self
            .nodes
            .iter()
            .filter(|(path, node)| !matches!(node, MappingNode::Object { .. }) && is_wanted(path));
        let describe = |(path, node): (&'_ String, &MappingNode)| {
            let mut found = definition::find(&mut whole, path)?.clone();
            if let MappingNode::Field(field) = node
                && with_defaults
            {
                for (name, value) in field.default_options() {
                    found.entry(name).or_insert(value);
                }
            }
            Some((self.nodes.get_key_value(path)?.0.as_str(), found))
        };
        wanted.filter_map(describe).collect()
    }

    /// The analyzer that indexes the field at `path`. An unmapped field has the index's default.
    pub fn field_analyzer(&self, path: &str) -> Result<Analyzer> {
        let analysis = self.settings.analysis();
        match self.field(self.resolve(path)).map(|field| field.kind()) {
            None => Ok(analysis.analyzer("default")?),
            Some(
                FieldKind::Text { analyzer, .. }
                | FieldKind::Keyword { normalizer: Some(analyzer) },
            ) => Ok(analyzer.clone()),
            Some(FieldKind::Keyword { .. }) => {
                Ok(pawl_analysis::Analysis::default().analyzer("keyword")?)
            }
            Some(_) => Err(Error::illegal(format!(
                "Can't process field [{path}], Analysis requests are only supported on tokenized fields"
            ))),
        }
    }
}
