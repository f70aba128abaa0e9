//! What the values of a document mean.
//!
//! A mapping has *declared* fields, which a client gave, and [*inferred*](infer) ones, which took
//! their type from their first value. Every write is [checked](check) against both. A value that
//! was stored before its field had a type may not fit, and is then left out of the index.

mod check;
mod definition;
mod field;
mod infer;
mod numeric;
mod parse;
mod settings;
mod stored;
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
pub use definition::{extend_mapping, is_typed as is_typed_mapping};
pub(crate) use field::{FieldKind, FieldMapping, IndexedValue, ip_term};
pub(crate) use numeric::{CodeBounds, DateContext, NumericKind, real_code};
pub use settings::SearchSettings;
pub(crate) use walk::WalkEvent;

use self::infer::DateDetection;
use crate::limits::{MAX_FIELD_DEPTH, MAX_PATH_BYTES};
use crate::{Error, Result};

pub(crate) const ID: &str = "_id";
pub(crate) const INDEX: &str = "_index";
/// A document's type, unless the documents have a field of this name, as they may since
/// Elasticsearch 8.
pub(crate) const TYPE: &str = "_type";
/// A document's type in any index, for a `terms` query or a sort.
pub const DOC_TYPE: &str = "_doc_type";
pub(crate) const ROUTING: &str = "_routing";
pub(crate) const IGNORED: &str = "_ignored";
pub(crate) const SEQ_NO: &str = "_seq_no";
pub(crate) const PRIMARY_TERM: &str = "_primary_term";

/// The fields that every document has.
static METADATA: LazyLock<BTreeMap<&str, FieldMapping>> = LazyLock::new(|| {
    let keywords = [ID, INDEX, TYPE, DOC_TYPE, ROUTING, IGNORED]
        .map(|it| (it, FieldMapping::new("keyword", FieldKind::KEYWORD)));
    let numbers =
        [SEQ_NO, PRIMARY_TERM].map(|name| (name, FieldMapping::new("long", FieldKind::LONG)));
    keywords.into_iter().chain(numbers).collect()
});

/// What an object does with a field that the mapping does not have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum DynamicMode {
    Infer,
    Ignore,
    Strict,
    /// Not even its known fields are looked at.
    Disabled,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum MappingNode {
    Object {
        dynamic: DynamicMode,
        /// Whether it is the document, or is inferred with no declared object around it. Its rule
        /// is then that of the document's type.
        follows_root: bool,
    },
    Field(FieldMapping),
}

/// The options at the top of a mapping, or of one type in a typed mapping.
#[derive(Clone, Debug, PartialEq, Eq)]
struct RootOptions {
    dynamic: DynamicMode,
    requires_routing: bool,
    date_detection: DateDetection,
}

impl Default for RootOptions {
    fn default() -> Self {
        Self {
            dynamic: DynamicMode::Infer,
            requires_routing: false,
            date_detection: DateDetection::default(),
        }
    }
}

/// A part of a declared mapping that is wrong, or that Pawl does not support.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MappingProblem {
    /// The keys that lead to it.
    pub json_path: Vec<String>,
    /// What is the matter.
    pub error: Error,
}

/// The fields of an index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// By their dotted paths. The first is the document itself, with an empty one.
    nodes: IndexMap<String, MappingNode, foldhash::fast::FixedState>,
    /// For each type of a typed mapping.
    types: BTreeMap<String, RootOptions>,
    /// For any other type.
    root: RootOptions,
    /// Whether any document could be refused.
    is_enforced: bool,
    declared: Arc<Map<String, Json>>,
    inferred: Vec<InferredField>,
    problems: Vec<MappingProblem>,
    settings: SearchSettings,
}

impl Default for Mapping {
    fn default() -> Self {
        Self::new(b"{}", &[], SearchSettings::default())
    }
}

impl Mapping {
    /// `declared` is a JSON object. A field with a [flaw](Self::flaws) cannot be searched.
    pub fn new(declared: &[u8], inferred: &[InferredField], settings: SearchSettings) -> Self {
        let mut mapping =
            parse::parse(serde_json::from_slice(declared).unwrap_or_default(), settings);
        inferred.iter().for_each(|field| mapping.add_inferred(field));
        mapping
    }

    /// The declared and the inferred fields together, as a client is shown them.
    pub fn definition(&self) -> Map<String, Json> {
        let mut definition = Map::clone(&self.declared);
        definition::add_inferred(&mut definition, self.current_inferred());
        definition
    }

    /// What is wrong with the declared fields.
    pub fn problems(&self) -> &[MappingProblem] {
        &self.problems
    }

    /// The settings that it was made with.
    pub fn settings(&self) -> &SearchSettings {
        &self.settings
    }

    /// Whether it is switched off as a whole, so that no document has any field.
    pub fn is_disabled(&self) -> bool {
        let is_disabled_object = |node: &MappingNode| {
            matches!(node, MappingNode::Object { dynamic: DynamicMode::Disabled, .. })
        };
        self.nodes.values().all(is_disabled_object)
            && self.types.values().all(|it| it.dynamic == DynamicMode::Disabled)
    }

    /// How many fields and objects it has.
    pub fn field_count(&self) -> usize {
        self.nodes.len() - 1
    }

    /// How many inferred fields it was made with. A field that was widened counts twice.
    pub fn inferred_count(&self) -> usize {
        self.inferred.len()
    }

    /// Refuses to take the place of `old` if it has a new flaw, gives a field another type, could
    /// no longer read a stored date, or has grown past the limit.
    pub fn check_update(&self, old: &Self) -> Result<()> {
        if let Some(problem) = self.problems.iter().find(|problem| !old.problems.contains(problem))
        {
            return Err(problem.error.clone());
        }
        for (path, before) in &old.nodes {
            let from = before.type_name();
            if let Some(to) =
                self.nodes.get(path).map(MappingNode::type_name).filter(|to| *to != from)
            {
                return Err(definition::type_change_error(path, from, to));
            }
            if let (MappingNode::Field(before), Some(after)) = (before, self.field(path))
                && let Some(lost) =
                    before.date_formats().find(|it| after.date_formats().all(|kept| kept != *it))
            {
                return Err(Error::illegal(format!(
                    "the [format] of [{path}] must keep [{lost}], since stored values may have it"
                )));
            }
        }
        self.check_field_limit(old)
    }

    fn check_field_limit(&self, old: &Self) -> Result<()> {
        if self.field_count() > old.field_count().max(self.settings.max_total_fields) {
            return Err(self.too_many_fields());
        }
        Ok(())
    }

    fn too_many_fields(&self) -> Error {
        let limit = self.settings.max_total_fields;
        Error::illegal(format!("Limit of total fields [{limit}] has been exceeded"))
    }

    /// Refuses to take the place of `old` if it changes whether documents need a routing value,
    /// since those that are stored without one could no longer be reached.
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

    /// Refuses a path that is, or lies inside, a field of the type `unsearchable`.
    pub fn check_searchable(&self, path: &str) -> Result<()> {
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

    /// The object with `enabled: false` that a path is, or lies inside. The document itself has an
    /// empty path.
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

    /// The field with this path, be it declared, inferred or metadata.
    pub(crate) fn field(&self, path: &str) -> Option<&FieldMapping> {
        match self.nodes.get(path) {
            Some(MappingNode::Field(field)) => Some(field),
            Some(MappingNode::Object { .. }) => None,
            None => METADATA.get(path),
        }
    }

    /// The path under which the documents' types are indexed.
    pub(crate) fn type_path(&self) -> &'static str {
        if self.nodes.contains_key(TYPE) { DOC_TYPE } else { TYPE }
    }

    /// The type of a field to sort or group by, if the mapping has it.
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

    /// Refuses a field whose values cannot be compared between indices, such as numbers and keywords.
    pub(crate) fn check_comparable(mappings: &[&Self], path: &str) -> Result<()> {
        let mut fields = mappings.iter().filter_map(|mapping| mapping.field(path));
        let Some(first) = fields.next() else { return Ok(()) };
        match fields.find(|other| discriminant(other.kind()) != discriminant(first.kind())) {
            Some(other) => Err(Error::illegal(format!(
                "Cannot sort or aggregate by [{path}]: it is of type [{}] in one index and [{}] in another",
                first.type_name, other.type_name
            ))),
            None => Ok(()),
        }
    }

    /// All but the metadata, with their paths.
    pub(crate) fn fields(&self) -> impl Iterator<Item = (&str, &FieldMapping)> {
        self.nodes.iter().filter_map(|(path, node)| match node {
            MappingNode::Field(field) => Some((path.as_str(), field)),
            MappingNode::Object { .. } => None,
        })
    }

    /// The paths of the objects.
    pub(crate) fn objects(&self) -> impl Iterator<Item = &str> {
        let objects =
            self.nodes.iter().filter(|(_, node)| matches!(node, MappingNode::Object { .. }));
        objects.map(|(path, _)| path.as_str())
    }

    /// The path of a field or an object, by its place.
    pub(crate) fn path(&self, node_id: usize) -> &str {
        self.nodes.get_index(node_id).map_or("", |(path, _)| path)
    }

    /// A digest of all that decides what is indexed for the values at `path`. For an object, those
    /// are the values that it has no field for.
    pub(crate) fn digest(&self, path: &str) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        match self.nodes.get(path) {
            Some(MappingNode::Field(field)) => {
                field.indexing.hash(&mut hasher);
                field.multi_fields.iter().for_each(|node_id| self.path(*node_id).hash(&mut hasher));
            }
            Some(MappingNode::Object { dynamic, .. }) => {
                (dynamic, self.settings.max_total_fields).hash(&mut hasher);
                self.types.iter().for_each(|(name, root)| (name, root.dynamic).hash(&mut hasher));
                let is_child = |child: &&String| parent(child) == path;
                self.nodes.keys().filter(is_child).for_each(|child| child.hash(&mut hasher));
            }
            None => {}
        }
        hasher.finalize()
    }

    /// The nodes that a new field may still add.
    pub(crate) fn remaining_fields(&self) -> usize {
        self.settings.max_total_fields.saturating_sub(self.field_count())
    }

    /// How many nodes a new field at `path` adds, with the objects on the way to it.
    pub(crate) fn new_node_count(&self, path: &str) -> usize {
        ancestors(path).take_while(|path| !self.nodes.contains_key(*path)).count()
    }
}

impl MappingNode {
    fn type_name(&self) -> &str {
        match self {
            Self::Object { .. } => "object",
            Self::Field(field) => &field.type_name,
        }
    }
}

fn parent(path: &str) -> &str {
    path.rsplit_once('.').map_or("", |(parent, _)| parent)
}

/// A path, and then the paths of the objects around it, ending with the document's empty one.
fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| (!path.is_empty()).then(|| parent(path)))
}

/// Why no field can have this path, if none can.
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
