//! What the values of a document mean.
//!
//! A mapping has *declared* fields, which a client gave and every write is checked against, and
//! *inferred* ones, which the indexer found. A value that does not fit one of those is only left
//! out of the index.

mod definition;
mod field;
mod numeric;
mod parse;
mod settings;
mod walk;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::sync::LazyLock;

use indexmap::IndexMap;
use pawl_proto::InferredField;
use serde_json::{Map, Value as Json};

pub use definition::extend_mapping;
pub(crate) use field::{Field, Kind, Value, ip_term};
pub(crate) use numeric::{Calendar, Numeric, Span, real_code};
pub use settings::Settings;
pub(crate) use walk::Event;

use crate::limits::{FIELD_DEPTH, PATH_BYTES};
use crate::{Error, Result};

pub(crate) const ID: &str = "_id";
pub(crate) const INDEX: &str = "_index";
pub(crate) const TYPE: &str = "_type";
pub(crate) const ROUTING: &str = "_routing";
pub(crate) const IGNORED: &str = "_ignored";
pub(crate) const SEQ_NO: &str = "_seq_no";
pub(crate) const TERM: &str = "_primary_term";

/// The fields that every document has.
static METADATA: LazyLock<BTreeMap<&str, Field>> = LazyLock::new(|| {
    let keywords =
        [ID, INDEX, TYPE, ROUTING, IGNORED].map(|it| (it, Field::new("keyword", Kind::KEYWORD)));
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
    Object { rule: Rule, is_enforced: bool },
    Field(Field),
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
    /// The document's own rule, for each type of a typed mapping.
    types: BTreeMap<String, Rule>,
    detects_dates: bool,
    /// Whether any document could be refused.
    is_enforced: bool,
    inferred_count: usize,
    /// Inferred fields that something declared is in the way of. Inferring them again is no use.
    unplaced: BTreeSet<String>,
    definition: Map<String, Json>,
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
        let declared = parse::parse(serde_json::from_slice(declared).unwrap_or_default(), settings);
        if inferred.is_empty() {
            return declared;
        }
        let mut definition = declared.definition.clone();
        inferred.iter().for_each(|field| definition::add_inferred(&mut definition, field));
        let mut whole = parse::parse(definition, declared.settings);
        for (path, node) in &mut whole.nodes {
            let (Node::Object { is_enforced, .. } | Node::Field(Field { is_enforced, .. })) = node;
            *is_enforced &= declared.nodes.contains_key(path);
        }
        let paths = inferred.iter().map(|field| &field.path);
        let unplaced = paths.filter(|path| whole.field(path).is_none()).cloned().collect();
        Self {
            is_enforced: declared.is_enforced,
            inferred_count: inferred.len(),
            unplaced,
            ..whole
        }
    }

    /// The declared and the inferred fields together, as a client is shown them.
    pub fn definition(&self) -> &Map<String, Json> {
        &self.definition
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
        self.nodes.values().all(is_off) && self.types.values().all(|rule| *rule == Rule::Disabled)
    }

    /// How many inferred fields it was made with.
    pub fn inferred_count(&self) -> usize {
        self.inferred_count
    }

    /// Refuses to take the place of `old` if it has a new flaw, gives a field another type, or has
    /// grown past the limit.
    pub fn check_after(&self, old: &Self) -> Result<()> {
        if let Some(flaw) = self.flaws.iter().find(|flaw| !old.flaws.contains(flaw)) {
            return Err(flaw.error.clone());
        }
        for (path, before) in &old.nodes {
            let from = before.type_name();
            if let Some(to) = self.nodes.get(path).map(Node::type_name).filter(|to| *to != from) {
                return Err(definition::type_change(path, from, to));
            }
        }
        let limit = self.settings.fields;
        if self.nodes.len() > old.nodes.len().max(limit + 1) {
            return Err(Error::illegal(format!(
                "Limit of total fields [{limit}] has been exceeded"
            )));
        }
        Ok(())
    }

    /// Whether [`check`](Self::check) has anything to do.
    pub fn is_enforced(&self) -> bool {
        self.is_enforced
    }

    /// Refuses a document that does not fit the declared fields. `source` is a JSON object.
    pub fn check(&self, doc_type: &str, source: &[u8]) -> Result<()> {
        if !self.is_enforced {
            return Ok(());
        }
        let mut refusal = None;
        self.walk(doc_type, source, true, &mut |event| {
            if let Event::Misfit { refusal: Some(error), .. } = event {
                refusal.get_or_insert(error);
            }
        });
        refusal.map_or(Ok(()), Err)
    }

    /// The field with this path, be it declared, inferred or metadata.
    pub(crate) fn field(&self, path: &str) -> Option<&Field> {
        match self.nodes.get(path) {
            Some(Node::Field(field)) => Some(field),
            _ => METADATA.get(path),
        }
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

    /// All but the metadata, with their paths.
    pub(crate) fn fields(&self) -> impl Iterator<Item = (&str, &Field)> {
        self.nodes.iter().filter_map(|(path, node)| match node {
            Node::Field(field) => Some((path.as_str(), field)),
            Node::Object { .. } => None,
        })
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
                (rule, &self.types, self.settings.fields).hash(&mut hasher);
                let is_inside = |inner: &&String| parent(inner) == path;
                self.nodes.keys().filter(is_inside).for_each(|inner| inner.hash(&mut hasher));
            }
            None => {}
        }
        hasher.finalize()
    }

    /// The nodes that a new field may still add.
    pub(crate) fn room(&self) -> usize {
        (self.settings.fields + 1).saturating_sub(self.nodes.len())
    }

    /// How many nodes a new field at `path` adds, with the objects on the way to it.
    pub(crate) fn cost(&self, path: &str) -> usize {
        let ancestors = std::iter::successors(Some(path), |path| Some(parent(path)));
        ancestors.take_while(|path| !self.nodes.contains_key(*path)).count()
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

/// Why no field can have this path, if none can.
fn path_fault(path: &str) -> Option<String> {
    Some(if path.split('.').any(|name| name.trim().is_empty()) {
        "has an empty name".into()
    } else if path.len() > PATH_BYTES || path.split('.').count() > FIELD_DEPTH {
        format!("is longer than {PATH_BYTES} bytes or deeper than {FIELD_DEPTH} levels")
    } else if path.contains(['\0', '\u{1}']) {
        "has a control character".into()
    } else if path.split('.').next().is_some_and(|first| METADATA.contains_key(first)) {
        "is a metadata field".into()
    } else {
        return None;
    })
}
