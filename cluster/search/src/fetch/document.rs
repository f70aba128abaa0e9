//! The values of a hit's fields, and its nested objects, as read from its source.
//!
//! The same walk that indexed the document reads it here. So a field has exactly the values that it
//! was indexed with, after `copy_to`, `null_value` and normalizers, and the nested objects are in
//! the order of their document ids.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

use bytes::Bytes;
use pawl_proto::StoredDocument;

use crate::Mapping;
use crate::geo::GeoPoint;
use crate::mapping::{IndexedValue, WalkEvent};
use crate::tokens::RawObject;

#[derive(Clone, Debug)]
pub(super) enum FieldValue {
    Code(i64),
    /// A term, and the text that it was made from.
    Term(Vec<u8>, String),
    Text(String),
    Point(GeoPoint),
}

pub(super) struct NestedObject {
    pub node_id: usize,
    /// The index of the nested object that contains this one.
    pub parent: Option<usize>,
    /// The number of earlier objects with the same path and parent.
    pub offset: usize,
    pub source: Bytes,
    values: Range<usize>,
}

pub(super) struct ParsedDocument<'a> {
    pub stored: &'a StoredDocument,
    /// In the order of the source, each with the node id of its field.
    values: Vec<(usize, FieldValue)>,
    pub nested: Vec<NestedObject>,
}

impl<'a> ParsedDocument<'a> {
    /// Keeps the values of the fields that are `wanted`, which is indexed by node id.
    pub fn new(stored: &'a StoredDocument, mapping: &Mapping, wanted: &[bool]) -> Self {
        let mut values = Vec::new();
        let mut nested: Vec<NestedObject> = Vec::new();
        let mut open = None;
        // By node id, the parent of the last nested object and the offset of the next.
        let mut siblings = BTreeMap::<usize, (Option<usize>, usize)>::new();
        mapping.walk(&stored.doc_type, &stored.source, false, &mut |event| {
            match event {
                WalkEvent::Value { node_id, value, text, .. } if wanted[node_id] => {
                    values.extend(FieldValue::new(value, text).map(|value| (node_id, value)));
                }
                WalkEvent::EnterNested { node_id } => {
                    let offset = siblings
                        .get(&node_id)
                        .filter(|(parent, _)| *parent == open)
                        .map_or(0, |it| it.1);
                    siblings.insert(node_id, (open, offset + 1));
                    let start = values.len();
                    nested.push(NestedObject {
                        node_id,
                        parent: open,
                        offset,
                        source: Bytes::new(),
                        values: start..start,
                    });
                    open = Some(nested.len() - 1);
                }
                WalkEvent::LeaveNested { source, implied_name } => {
                    let object = &mut nested[open.expect("a nested document was entered")];
                    object.values.end = values.len();
                    object.source = match implied_name {
                        Some(name) => RawObject::default().raw(name, source).finish().into(),
                        None => stored.source.slice_ref(source),
                    };
                    open = object.parent;
                }
                _ => {}
            }
            ControlFlow::Continue(())
        });
        Self { stored, values, nested }
    }

    /// The nested objects with this path inside another, or in the entire document, in order.
    pub fn objects_inside(
        &self,
        outer: Option<usize>,
        path: &str,
        mapping: &Mapping,
    ) -> Vec<usize> {
        // An object is followed by those inside it.
        let first = outer.map_or(0, |at| at + 1);
        let inside = (first..self.nested.len()).take_while(|at| self.nested[*at].parent >= outer);
        inside.filter(|at| mapping.path(self.nested[*at].node_id) == path).collect()
    }

    /// The values of one field inside a nested object, or in the entire document.
    pub fn values(
        &self,
        object: Option<usize>,
        node_id: usize,
    ) -> impl Iterator<Item = &FieldValue> {
        let range = object.map_or(0..self.values.len(), |at| self.nested[at].values.clone());
        self.values[range].iter().filter(move |(it, _)| *it == node_id).map(|(_, value)| value)
    }
}

impl FieldValue {
    fn new(value: IndexedValue<'_>, text: &str) -> Option<Self> {
        Some(match value {
            IndexedValue::Code(code) => Self::Code(code),
            IndexedValue::Term(term) => Self::Term(term.into(), text.into()),
            IndexedValue::Text(text) | IndexedValue::Present(text) => Self::Text(text.into()),
            IndexedValue::Point(point) => Self::Point(point),
            IndexedValue::Null | IndexedValue::Ignored => return None,
        })
    }

    /// The text of a string, as the source has it.
    pub fn text(&self) -> Option<&str> {
        if let Self::Term(_, text) | Self::Text(text) = self { Some(text) } else { None }
    }
}
