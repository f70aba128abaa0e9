//! Mappings: the fields of an index, and how each one indexes its values.
//!
//! A [`Mapping`] is built from two inputs. *Declared* fields come from the JSON that a client sent.
//! [*Inferred*](infer) fields took their type from their first value, which Elasticsearch calls
//! dynamic mapping. Both inputs are part of the cluster metadata, so all shards agree on each type.
//!
//! The fields and objects form a tree, which is stored flat as *nodes* keyed by dotted path. A node
//! id is an index into that list, and node 0 is the document itself.
//!
//! # Checking and indexing
//!
//! One [`walk`] over a document's JSON reports what the mapping does with each value. It has
//! two callers, which therefore cannot disagree:
//!
//! - Before a write, the primary runs the [`check`]. It rejects a document with an
//!   incompatible value, and otherwise returns the fields that must be inferred first.
//! - After the write is committed, the segment builder indexes the values. It can no longer reject
//!   anything. A value that was stored before its field had a type may be incompatible, and is then
//!   left out of the index and listed in `_ignored`.
//!
//! | rule | without it |
//! | --- | --- |
//! | A document is checked with its new fields in place. | A rejected write decides a type. |
//! | An incompatible value may stay if it is already stored. | It blocks updates of other fields. |
//! | An update keeps every type and date format, unless every document is checked. | Stored values can no longer be indexed. |
//! | Parsing continues after a problem. | A mapping that was stored unchecked cannot open. |
//!
//! A mapping may change in other ways after documents are indexed. [`Mapping::digest`] lets each
//! segment detect whether a change affects it.
//!
//! # Files
//!
//! | file | contents |
//! | --- | --- |
//! | `parse.rs` | Parses the declared JSON. |
//! | `definition.rs` | Extends that JSON with updates and inferred fields. |
//! | `field.rs`, `options.rs` | One field: its type, how it parses a value, and its options. |
//! | `references.rs` | Field aliases, `copy_to` and nested scopes. |
//! | `numeric.rs` | Encodes numbers, dates and booleans as sortable integers. |
//! | `infer.rs`, `template.rs` | Infers and widens types, and applies dynamic templates. |
//! | `walk.rs`, `check.rs` | The walk over a document, and the check before a write. |
//! | `remap.rs` | How a mapping relates to the one that replaces it. |
//! | `settings.rs` | The index settings that affect search. |
//! | `describe.rs` | What clients can ask about a field. |
//! | `stored.rs` | Fields with the `store` option. |

mod check;
mod definition;
mod describe;
mod field;
mod infer;
mod numeric;
mod options;
mod parse;
mod references;
mod remap;
mod settings;
mod stored;
mod template;
#[cfg(test)]
mod tests;
mod walk;

use std::collections::BTreeMap;
use std::hash::Hash;
use std::mem::discriminant;
use std::sync::{Arc, LazyLock};

use indexmap::IndexMap;
use pawl_proto::InferredField;
use serde_json::{Map, Value as Json};

pub use check::CandidateDocument;
pub use definition::{extend_mapping, is_typed as is_typed_mapping, redeclare_mapping};
pub use describe::FieldCapabilities;
pub(crate) use field::{FieldKind, FieldMapping, IndexedValue, ip_term};
pub(crate) use numeric::{CodeBounds, DateContext, NumericKind, real_code};
pub(crate) use references::NestedOptions;
pub use settings::SearchSettings;
pub(crate) use walk::WalkEvent;

use self::infer::TypeDetection;
use self::template::DynamicTemplates;
use crate::limits::{MAX_FIELD_DEPTH, MAX_PATH_BYTES};
use crate::{Error, Result};

pub(crate) const ID: &str = "_id";
pub(crate) const INDEX: &str = "_index";
/// The document's type, unless the mapping has its own field of this name, which Elasticsearch 8
/// allows.
pub(crate) const TYPE: &str = "_type";
/// A name for the document's type that works in any index, for a `terms` query or a sort.
pub const DOC_TYPE: &str = "_doc_type";
pub(crate) const ROUTING: &str = "_routing";
pub(crate) const IGNORED: &str = "_ignored";
pub(crate) const SEQ_NO: &str = "_seq_no";
pub(crate) const PRIMARY_TERM: &str = "_primary_term";
/// A key for [`Mapping::digest`], for the parts of a mapping that affect every document. No field
/// can have this path.
pub(crate) const EVERY_DOCUMENT: &str = ".";

/// The metadata fields, which exist in every mapping.
static METADATA: LazyLock<BTreeMap<&str, FieldMapping>> = LazyLock::new(|| {
    let keywords = [ID, INDEX, TYPE, DOC_TYPE, ROUTING, IGNORED]
        .map(|it| (it, FieldMapping::new("keyword", FieldKind::KEYWORD)));
    let numbers =
        [SEQ_NO, PRIMARY_TERM].map(|name| (name, FieldMapping::new("long", FieldKind::LONG)));
    keywords.into_iter().chain(numbers).collect()
});

/// How an object handles a field that is not in the mapping: its `dynamic` and `enabled` options.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum DynamicMode {
    Infer,
    Ignore,
    Strict,
    /// `enabled: false`. Nothing inside the object is examined, not even mapped fields.
    Disabled,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "most nodes are fields, so a box would save nothing")]
enum MappingNode {
    Object {
        dynamic: DynamicMode,
        /// True for the document itself, and for an inferred object with no declared object around
        /// it. The mode then comes from the document's type, and not from `dynamic`.
        follows_root: bool,
        /// Set if each of the object's values is indexed as a document of its own.
        nested: Option<NestedOptions>,
    },
    Field(FieldMapping),
    /// Another name for the field at this path.
    Alias(String),
}

/// The options at the top of a mapping, or of one type in a typed mapping.
#[derive(Clone, Debug, PartialEq, Eq)]
struct RootOptions {
    dynamic: DynamicMode,
    requires_routing: bool,
    detection: TypeDetection,
    templates: DynamicTemplates,
}

impl Default for RootOptions {
    fn default() -> Self {
        Self {
            dynamic: DynamicMode::Infer,
            requires_routing: false,
            detection: TypeDetection::default(),
            templates: DynamicTemplates::default(),
        }
    }
}

/// A part of a declared mapping that is invalid, or that Pawl does not support.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MappingProblem {
    /// The JSON keys that lead to that part.
    pub json_path: Vec<String>,
    /// The reason that it is rejected.
    pub error: Error,
}

/// The fields of an index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// The fields and objects, by dotted path. The first is the document itself, with an empty
    /// path.
    nodes: IndexMap<String, MappingNode, foldhash::fast::FixedState>,
    /// The options of each type in a typed mapping.
    types: BTreeMap<String, RootOptions>,
    /// The options of every other type.
    root: RootOptions,
    /// Whether any document could be rejected.
    is_enforced: bool,
    /// The number of nested objects.
    nested_count: usize,
    /// The node ids of the `constant_keyword` fields.
    constants: Vec<usize>,
    declared: Arc<Map<String, Json>>,
    inferred: Vec<InferredField>,
    problems: Vec<MappingProblem>,
    settings: SearchSettings,
    /// How many times the index's declared fields have been replaced.
    switches: u32,
    /// The mapping that may replace this one, and which documents must therefore fit too.
    successor: Option<Arc<Mapping>>,
    /// The paths that a search must not use, because another mapping differs there.
    unavailable: BTreeMap<String, remap::Unavailable>,
}

impl Default for Mapping {
    fn default() -> Self {
        Self::new(b"{}", &[], SearchSettings::default())
    }
}

impl Mapping {
    /// Builds a mapping from the JSON object `declared` and the inferred fields. This never fails:
    /// errors are recorded as [problems](Self::problems), and a field with an unsupported type or
    /// option cannot be searched.
    pub fn new(declared: &[u8], inferred: &[InferredField], settings: SearchSettings) -> Self {
        let mut declared = serde_json::from_slice(declared).unwrap_or_default();
        definition::keep_defined_options(&mut declared, inferred);
        parse::parse(declared, inferred, settings)
    }

    /// Returns the declared and the inferred fields together, in the form that clients see.
    pub fn definition(&self) -> Map<String, Json> {
        let mut definition = Map::clone(&self.declared);
        definition::add_inferred(&mut definition, self.current_inferred());
        definition
    }

    /// The problems in the declared mapping.
    pub fn problems(&self) -> &[MappingProblem] {
        &self.problems
    }

    /// The settings that the mapping was built with.
    pub fn settings(&self) -> &SearchSettings {
        &self.settings
    }

    /// Whether the entire mapping is disabled, so that no field of any document is indexed.
    pub fn is_disabled(&self) -> bool {
        let is_disabled_object = |node: &MappingNode| {
            matches!(node, MappingNode::Object { dynamic: DynamicMode::Disabled, .. })
        };
        self.nodes.values().all(is_disabled_object)
            && self.types.values().all(|it| it.dynamic == DynamicMode::Disabled)
    }

    /// The number of fields and objects.
    pub fn field_count(&self) -> usize {
        self.nodes.len() - 1
    }

    /// The number of inferred fields that the mapping was built with. A widened field counts twice.
    pub fn inferred_count(&self) -> usize {
        self.inferred.len()
    }

    /// Checks that this mapping may replace `old`, once all documents are known to fit it. It must
    /// not add a problem, or grow beyond the field limit.
    pub fn check_replacement(&self, old: &Self) -> Result<()> {
        let problem = self.problems.iter().find(|problem| !old.problems.contains(problem));
        problem.map_or_else(|| self.check_limits(old), |problem| Err(problem.error.clone()))
    }

    /// Checks that this mapping may replace `old`, whatever the documents. It must be a valid
    /// replacement that neither changes the type of a field nor drops a date format.
    pub fn check_update(&self, old: &Self) -> Result<()> {
        self.check_replacement(old)?;

        for (path, before) in &old.nodes {
            let from = before.type_name();
            if let Some(to) =
                self.nodes.get(path).map(MappingNode::type_name).filter(|to| *to != from)
            {
                return Err(definition::type_change_error(path, from, to));
            }
            if let (MappingNode::Field(before), Some(after)) = (before, self.field(path))
                && before.indexing.constant.is_some()
                && before.indexing.constant != after.indexing.constant
            {
                return Err(Error::illegal(format!("Cannot update parameter [value] of [{path}]")));
            }
            if let (MappingNode::Field(before), Some(after)) = (before, self.field(path))
                && let Some(lost) =
                    before.date_formats().find(|it| after.date_formats().all(|kept| kept != *it))
            {
                return Err(Error::illegal(format!(
                    "the [format] of [{path}] must keep [{lost}], because stored values may use it"
                )));
            }
        }
        Ok(())
    }

    /// A mapping that is already above a limit is accepted as long as it does not grow.
    fn check_limits(&self, old: &Self) -> Result<()> {
        let SearchSettings { max_total_fields, max_nested_fields, max_depth, .. } = self.settings;
        if self.field_count() > old.field_count().max(max_total_fields) {
            return Err(self.too_many_fields());
        }
        if self.nested_count > old.nested_count.max(max_nested_fields) {
            return Err(Error::illegal(format!(
                "Limit of nested fields [{max_nested_fields}] has been exceeded"
            )));
        }
        // An object counts with the fields that it may get.
        let is_too_deep =
            |path: &&str| max_depth < MAX_FIELD_DEPTH && path.split('.').count() >= max_depth;
        match self.objects().skip(1).filter(is_too_deep).find(|path| !old.nodes.contains_key(*path))
        {
            Some(path) => Err(Error::illegal(format!(
                "Limit of mapping depth [{max_depth}] has been exceeded due to object field [{path}]"
            ))),
            None => Ok(()),
        }
    }

    fn too_many_fields(&self) -> Error {
        let limit = self.settings.max_total_fields;
        Error::illegal(format!("Limit of total fields [{limit}] has been exceeded"))
    }

    /// Checks that this mapping agrees with `old` on whether routing is required. Otherwise
    /// documents that were stored without a routing value could become unreachable.
    pub fn check_routing_update(&self, old: &Self) -> Result<()> {
        let types = old.types.keys().map(String::as_str);
        let mut type_names = types.chain(old.types.is_empty().then_some(""));
        if type_names.any(|name| self.requires_routing(name) != old.requires_routing(name)) {
            return Err(Error::illegal("Cannot update parameter [required] of [_routing]"));
        }
        Ok(())
    }

    /// Whether every request for a document of this type must give a routing value.
    pub fn requires_routing(&self, doc_type: &str) -> bool {
        self.root(doc_type).requires_routing
    }

    fn root(&self, doc_type: &str) -> &RootOptions {
        self.types.get(doc_type).or(self.types.get("_default_")).unwrap_or(&self.root)
    }

    /// Rejects a path that is, or lies inside, a field of the type `unsearchable` or a field that a
    /// remap has made unavailable.
    pub fn check_searchable(&self, path: &str) -> Result<()> {
        self.check_available(path)?;
        let reason =
            |ancestor| Some((ancestor, self.field(ancestor)?.unsearchable_reason.as_ref()?));
        ancestors(path).find_map(reason).map_or(Ok(()), |(ancestor, reason)| {
            Err(Error::incompatible(format!("The field [{ancestor}] cannot be searched: {reason}")))
        })
    }

    /// The paths of the fields of the type `unsearchable`.
    pub fn unsearchable_paths(&self) -> impl Iterator<Item = &str> {
        self.fields().filter(|(_, field)| field.unsearchable_reason.is_some()).map(|(path, _)| path)
    }

    /// Returns the object with `enabled: false` that `path` is, or lies inside. The path is empty
    /// if the document itself is disabled.
    pub fn disabled_object<'a>(&self, path: &'a str) -> Option<&'a str> {
        let is_disabled = |ancestor: &&str| {
            matches!(
                self.nodes.get(*ancestor),
                Some(MappingNode::Object { dynamic: DynamicMode::Disabled, .. })
            )
        };
        ancestors(path).find(is_disabled).filter(|_| !METADATA.contains_key(path))
    }

    /// The paths of the objects with `enabled: false`.
    pub(crate) fn disabled_objects(&self) -> impl Iterator<Item = &str> {
        let is_disabled = |node: &MappingNode| {
            matches!(node, MappingNode::Object { dynamic: DynamicMode::Disabled, .. })
        };
        self.nodes.iter().filter(move |(_, node)| is_disabled(node)).map(|(path, _)| path.as_str())
    }

    /// Returns the declared, inferred or metadata field at `path`.
    pub(crate) fn field(&self, path: &str) -> Option<&FieldMapping> {
        match self.nodes.get(path) {
            Some(MappingNode::Field(field)) => Some(field),
            Some(_) => None,
            None => METADATA.get(path),
        }
    }

    /// The path under which the documents' types are indexed.
    pub(crate) fn type_path(&self) -> &'static str {
        if self.nodes.contains_key(TYPE) { DOC_TYPE } else { TYPE }
    }

    /// Returns the type of a field for sorting or aggregating, or `None` if it is unmapped. Fails
    /// if the field has no column of values.
    pub(crate) fn column_kind(&self, path: &str) -> Result<Option<&FieldKind>> {
        match self.field(path) {
            Some(field) if matches!(field.kind(), FieldKind::Text { .. }) => {
                Err(Error::illegal(format!(
                    "Text fields are not optimised for sorting and aggregations. Please use a keyword \
                 field, such as [{path}.keyword], in place of [{path}]."
                )))
            }
            Some(field) if !field.indexing.is_searchable => Err(Error::illegal(format!(
                "The field [{path}] of type [{}] has no doc values to sort or aggregate by.",
                field.type_name
            ))),
            field => Ok(field.map(FieldMapping::kind)),
        }
    }

    /// Rejects a field whose values cannot be compared across these mappings, such as a number in
    /// one and a keyword in another.
    pub(crate) fn check_comparable(mappings: &[&Self], path: &str) -> Result<()> {
        let mut fields = mappings.iter().filter_map(|mapping| mapping.field(mapping.resolve(path)));
        let Some(first) = fields.next() else { return Ok(()) };
        match fields.find(|other| discriminant(other.kind()) != discriminant(first.kind())) {
            Some(other) => Err(Error::illegal(format!(
                "Cannot sort or aggregate by [{path}]: it is of type [{}] in one index and [{}] in another",
                first.type_name, other.type_name
            ))),
            None => Ok(()),
        }
    }

    /// Every field except the metadata fields, with its path.
    pub(crate) fn fields(&self) -> impl Iterator<Item = (&str, &FieldMapping)> {
        self.nodes.iter().filter_map(|(path, node)| match node {
            MappingNode::Field(field) => Some((path.as_str(), field)),
            _ => None,
        })
    }

    /// The paths of the objects.
    pub(crate) fn objects(&self) -> impl Iterator<Item = &str> {
        let objects =
            self.nodes.iter().filter(|(_, node)| matches!(node, MappingNode::Object { .. }));
        objects.map(|(path, _)| path.as_str())
    }

    /// The path of the field or object with this node id.
    pub(crate) fn path(&self, node_id: usize) -> &str {
        self.nodes.get_index(node_id).map_or("", |(path, _)| path)
    }

    /// Returns a digest of everything that decides how the values at `path` are indexed. For an
    /// object, this covers the values for which it has no field.
    ///
    /// A segment stores the digests of the paths that it used, and is rebuilt if one changes.
    pub(crate) fn digest(&self, path: &str) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        match self.nodes.get(path) {
            Some(MappingNode::Field(field)) => {
                field.indexing.hash(&mut hasher);
                field.multi_fields.iter().for_each(|node_id| self.path(*node_id).hash(&mut hasher));
                self.nested_ancestors(path)
                    .for_each(|it| self.nested_options(it).hash(&mut hasher));
            }
            Some(MappingNode::Object { dynamic, .. }) => {
                (dynamic, self.settings.max_total_fields).hash(&mut hasher);
                self.types.iter().for_each(|(name, root)| (name, root.dynamic).hash(&mut hasher));
                let is_child = |child: &&String| parent(child) == path;
                self.nodes.keys().filter(is_child).for_each(|child| child.hash(&mut hasher));
            }
            None if path == EVERY_DOCUMENT => {
                let constants = self.constants.iter().map(|node_id| self.path(*node_id));
                let digests: BTreeMap<_, _> = constants.map(|it| (it, self.digest(it))).collect();
                digests.hash(&mut hasher);
            }
            Some(MappingNode::Alias(_)) | None => {}
        }
        hasher.finalize()
    }

    /// How many more nodes fit within the field limit.
    pub(crate) fn remaining_fields(&self) -> usize {
        self.settings.max_total_fields.saturating_sub(self.field_count())
    }

    /// How many nodes a new field would add, including its multi-fields and its missing parents.
    pub(crate) fn new_node_count(&self, field: &InferredField) -> usize {
        let missing = ancestors(&field.path).take_while(|path| !self.nodes.contains_key(*path));
        missing.count() + infer::inner_node_count(field)
    }
}

impl MappingNode {
    fn type_name(&self) -> &str {
        match self {
            Self::Object { nested: Some(_), .. } => "nested",
            Self::Object { .. } => "object",
            Self::Alias(_) => "alias",
            Self::Field(field) => &field.type_name,
        }
    }
}

fn parent(path: &str) -> &str {
    path.rsplit_once('.').map_or("", |(parent, _)| parent)
}

/// Yields `path` and then the paths of its enclosing objects, ending with the empty path.
fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| (!path.is_empty()).then(|| parent(path)))
}

/// Returns the reason if `path` is not a valid path for a field.
fn path_error(path: &str) -> Option<String> {
    Some(if path.split('.').any(|name| name.trim().is_empty()) {
        "has an empty name".into()
    } else if path.len() > MAX_PATH_BYTES || path.split('.').count() > MAX_FIELD_DEPTH {
        format!("is longer than {MAX_PATH_BYTES} bytes or deeper than {MAX_FIELD_DEPTH} levels")
    } else if path.contains(['\0', '\u{1}']) {
        "has a control character".into()
    } else if path
        .split('.')
        .next()
        .is_some_and(|first| first != TYPE && METADATA.contains_key(first))
    {
        "is a metadata field".into()
    } else {
        return None;
    })
}
