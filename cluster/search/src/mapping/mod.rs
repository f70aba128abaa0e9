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

pub use check::Candidate;
pub use definition::{extend_mapping, is_typed as is_typed_mapping};
pub(crate) use field::{Field, Kind, Value, ip_term};
pub(crate) use numeric::{Calendar, Numeric, Span, real_code};
pub use settings::Settings;
pub(crate) use walk::Event;

use self::infer::DateDetection;
use crate::limits::{FIELD_DEPTH, PATH_BYTES};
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
pub(crate) const TERM: &str = "_primary_term";

/// The fields that every document has.
static METADATA: LazyLock<BTreeMap<&str, Field>> = LazyLock::new(|| {
    let keywords = [ID, INDEX, TYPE, DOC_TYPE, ROUTING, IGNORED]
        .map(|it| (it, Field::new("keyword", Kind::KEYWORD)));
    let numbers = [SEQ_NO, TERM].map(|name| (name, Field::new("long", Kind::LONG)));
    keywords.into_iter().chain(numbers).collect()
});

/// What an object does with a field that the mapping does not have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Rule {
    Infer,
    Skip,
    Strict,
    /// Not even its known fields are looked at.
    Disabled,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Node {
    Object {
        rule: Rule,
        /// Whether it is the document, or is inferred with no declared object around it. Its rule
        /// is then that of the document's type.
        follows_root: bool,
    },
    Field(Field),
}

/// The options at the top of a mapping, or of one type in a typed mapping.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Root {
    rule: Rule,
    requires_routing: bool,
    dates: DateDetection,
}

impl Default for Root {
    fn default() -> Self {
        Self { rule: Rule::Infer, requires_routing: false, dates: DateDetection::default() }
    }
}

/// A part of a declared mapping that is wrong, or that Pawl does not support.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flaw {
    /// The keys that lead to it.
    pub place: Vec<String>,
    /// What is the matter.
    pub error: Error,
}

/// The fields of an index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// By their dotted paths. The first is the document itself, with an empty one.
    nodes: IndexMap<String, Node, foldhash::fast::FixedState>,
    /// For each type of a typed mapping.
    types: BTreeMap<String, Root>,
    /// For any other type.
    root: Root,
    /// Whether any document could be refused.
    is_enforced: bool,
    declared: Arc<Map<String, Json>>,
    inferred: Vec<InferredField>,
    flaws: Vec<Flaw>,
    settings: Settings,
}

impl Default for Mapping {
    fn default() -> Self {
        Self::new(b"{}", &[], Settings::default())
    }
}

impl Mapping {
    /// `declared` is a JSON object. A field with a [flaw](Self::flaws) cannot be searched.
    pub fn new(declared: &[u8], inferred: &[InferredField], settings: Settings) -> Self {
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
    pub fn flaws(&self) -> &[Flaw] {
        &self.flaws
    }

    /// The settings that it was made with.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Whether it is switched off as a whole, so that no document has any field.
    pub fn is_disabled(&self) -> bool {
        let is_off = |node: &Node| matches!(node, Node::Object { rule: Rule::Disabled, .. });
        self.nodes.values().all(is_off) && self.types.values().all(|it| it.rule == Rule::Disabled)
    }

    /// How many fields and objects it has.
    pub fn size(&self) -> usize {
        self.nodes.len() - 1
    }

    /// How many inferred fields it was made with. A field that was widened counts twice.
    pub fn inferred_count(&self) -> usize {
        self.inferred.len()
    }

    /// Refuses to take the place of `old` if it has a new flaw, gives a field another type, could
    /// no longer read a stored date, or has grown past the limit.
    pub fn check_after(&self, old: &Self) -> Result<()> {
        if let Some(flaw) = self.flaws.iter().find(|flaw| !old.flaws.contains(flaw)) {
            return Err(flaw.error.clone());
        }
        for (path, before) in &old.nodes {
            let from = before.type_name();
            if let Some(to) = self.nodes.get(path).map(Node::type_name).filter(|to| *to != from) {
                return Err(definition::type_change(path, from, to));
            }
            if let (Node::Field(before), Some(now)) = (before, self.field(path))
                && let Some(lost) =
                    before.date_formats().find(|it| now.date_formats().all(|kept| kept != *it))
            {
                return Err(Error::illegal(format!(
                    "the [format] of [{path}] must keep [{lost}], since stored values may have it"
                )));
            }
        }
        self.check_size_after(old)
    }

    fn check_size_after(&self, old: &Self) -> Result<()> {
        if self.size() > old.size().max(self.settings.fields) {
            return Err(self.too_many_fields());
        }
        Ok(())
    }

    fn too_many_fields(&self) -> Error {
        let limit = self.settings.fields;
        Error::illegal(format!("Limit of total fields [{limit}] has been exceeded"))
    }

    /// Refuses to take the place of `old` if it changes whether documents need a routing value,
    /// since those that are stored without one could no longer be reached.
    pub fn check_routing_after(&self, old: &Self) -> Result<()> {
        let types = old.types.keys().map(String::as_str);
        let mut known = types.chain(old.types.is_empty().then_some(""));
        if known.any(|name| self.requires_routing(name) != old.requires_routing(name)) {
            return Err(Error::illegal("Cannot update parameter [required] of [_routing]"));
        }
        Ok(())
    }

    /// Whether every request for a document of this type must give a routing value.
    pub fn requires_routing(&self, doc_type: &str) -> bool {
        self.root(doc_type).requires_routing
    }

    fn root(&self, doc_type: &str) -> &Root {
        self.types.get(doc_type).or(self.types.get("_default_")).unwrap_or(&self.root)
    }

    /// Refuses a path that is, or lies inside, a field of the type `unsearchable`.
    pub fn check_searchable(&self, path: &str) -> Result<()> {
        let reason = |outer| Some((outer, self.field(outer)?.unsearchable.as_ref()?));
        ancestors(path).find_map(reason).map_or(Ok(()), |(outer, reason)| {
            Err(Error::misfit(format!("The field [{outer}] cannot be searched: {reason}")))
        })
    }

    /// The paths of the fields of the type `unsearchable`.
    pub fn unsearchable(&self) -> impl Iterator<Item = &str> {
        self.fields().filter(|(_, field)| field.unsearchable.is_some()).map(|(path, _)| path)
    }

    /// The object with `enabled: false` that a path is, or lies inside. The document itself has an
    /// empty path.
    pub fn disabled_object<'a>(&self, path: &'a str) -> Option<&'a str> {
        let is_disabled = |outer: &&str| {
            matches!(self.nodes.get(*outer), Some(Node::Object { rule: Rule::Disabled, .. }))
        };
        ancestors(path).find(is_disabled).filter(|_| !METADATA.contains_key(path))
    }

    /// The paths of the objects with `enabled: false`.
    pub(crate) fn disabled_objects(&self) -> impl Iterator<Item = &str> {
        let is_disabled = |node: &Node| matches!(node, Node::Object { rule: Rule::Disabled, .. });
        self.nodes.iter().filter(move |(_, node)| is_disabled(node)).map(|(path, _)| path.as_str())
    }

    /// The field with this path, be it declared, inferred or metadata.
    pub(crate) fn field(&self, path: &str) -> Option<&Field> {
        match self.nodes.get(path) {
            Some(Node::Field(field)) => Some(field),
            Some(Node::Object { .. }) => None,
            None => METADATA.get(path),
        }
    }

    /// The path under which the documents' types are indexed.
    pub(crate) fn type_path(&self) -> &'static str {
        if self.nodes.contains_key(TYPE) { DOC_TYPE } else { TYPE }
    }

    /// The type of a field to sort or group by, if the mapping has it.
    pub(crate) fn column(&self, path: &str) -> Result<Option<&Kind>> {
        match self.field(path) {
            Some(field) if matches!(field.kind(), Kind::Text { .. }) => {
                Err(Error::illegal(format!(
                    "Text fields are not optimised for sorting and aggregations. Please use a keyword \
                 field, such as [{path}.keyword], in place of [{path}]."
                )))
            }
            Some(field) if !field.recipe.is_searchable => Err(Error::illegal(format!(
                "The field [{path}] of type [{}] has no doc values to sort or aggregate by.",
                field.type_name
            ))),
            field => Ok(field.map(Field::kind)),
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
    pub(crate) fn fields(&self) -> impl Iterator<Item = (&str, &Field)> {
        self.nodes.iter().filter_map(|(path, node)| match node {
            Node::Field(field) => Some((path.as_str(), field)),
            Node::Object { .. } => None,
        })
    }

    /// The paths of the objects.
    pub(crate) fn objects(&self) -> impl Iterator<Item = &str> {
        let objects = self.nodes.iter().filter(|(_, node)| matches!(node, Node::Object { .. }));
        objects.map(|(path, _)| path.as_str())
    }

    /// The path of a field or an object, by its place.
    pub(crate) fn path(&self, place: usize) -> &str {
        self.nodes.get_index(place).map_or("", |(path, _)| path)
    }

    /// A digest of all that decides what is indexed for the values at `path`. For an object, those
    /// are the values that it has no field for.
    pub(crate) fn digest(&self, path: &str) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        match self.nodes.get(path) {
            Some(Node::Field(field)) => {
                field.recipe.hash(&mut hasher);
                field.also.iter().for_each(|place| self.path(*place).hash(&mut hasher));
            }
            Some(Node::Object { rule, .. }) => {
                (rule, self.settings.fields).hash(&mut hasher);
                self.types.iter().for_each(|(name, root)| (name, root.rule).hash(&mut hasher));
                let is_inside = |inner: &&String| parent(inner) == path;
                self.nodes.keys().filter(is_inside).for_each(|inner| inner.hash(&mut hasher));
            }
            None => {}
        }
        hasher.finalize()
    }

    /// The nodes that a new field may still add.
    pub(crate) fn room(&self) -> usize {
        self.settings.fields.saturating_sub(self.size())
    }

    /// How many nodes a new field at `path` adds, with the objects on the way to it.
    pub(crate) fn cost(&self, path: &str) -> usize {
        ancestors(path).take_while(|path| !self.nodes.contains_key(*path)).count()
    }
}

impl Node {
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
fn path_fault(path: &str) -> Option<String> {
    Some(if path.split('.').any(|name| name.trim().is_empty()) {
        "has an empty name".into()
    } else if path.len() > PATH_BYTES || path.split('.').count() > FIELD_DEPTH {
        format!("is longer than {PATH_BYTES} bytes or deeper than {FIELD_DEPTH} levels")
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
