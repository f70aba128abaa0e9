//! Builds a segment from a batch of documents.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use pawl_proto::{InferredField, StoredDocument};
use prost::Message;

use super::bundle::MappingDigests;
use super::checked::add_checksums;
use super::writer::SegmentWriter;
use super::{ChunkedBytes, document_key};
use crate::limits::{MAX_IGNORED_FIELDS, MAX_PATH_BYTES};
use crate::mapping::{
    EVERY_DOCUMENT, FieldMapping, ID, IGNORED, IndexedValue, NestedOptions, PRIMARY_TERM, ROUTING,
    SEQ_NO, WalkEvent,
};
use crate::{Mapping, Result};

/// What is stored for a nested document. Its source is read from the root document, but tantivy
/// cannot merge a store without an entry for each document.
const NESTED_PLACEHOLDER: [u8; 1] = [0];

/// The result of [`build`].
#[derive(Debug)]
pub enum BuildResult {
    /// The bytes of a segment.
    Segment(ChunkedBytes),
    /// No segment was built, because these fields must first be added to the mapping, in this
    /// order. A write normally has its fields inferred before it is stored, so this happens only
    /// for documents that were stored while the mapping did not infer them.
    NewFields(Vec<InferredField>),
}

/// The documents of the root, or of one nested path.
struct Scope<'a> {
    node_id: usize,
    options: NestedOptions,
    writer: SegmentWriter<'a>,
    /// The scopes directly inside this one, each with its number of documents in the current one.
    children: Vec<(usize, i64)>,
}

struct SegmentBuilder<'a> {
    mapping: &'a Mapping,
    /// The root comes first, and every scope comes before those inside it.
    scopes: Vec<Scope<'a>>,
    /// The scopes of the documents that the walk is inside, outermost first.
    open: Vec<usize>,
    /// By node id, whether the contents of the segment depend on that part of the mapping.
    is_used: Vec<bool>,
    ignored: BTreeSet<String>,
    new_fields: Vec<InferredField>,
    /// How many more nodes the mapping could accept after `new_fields`.
    remaining_fields: usize,
}

/// Indexes documents, which must have distinct keys. They keep their order in the segment.
pub fn build(documents: &[StoredDocument], mapping: &Mapping) -> Result<BuildResult> {
    build_with_room(documents, mapping, mapping.remaining_fields())
}

/// Like [`build`], but leaves out the values for which the mapping has no field, as if it had
/// reached its field limit.
pub fn build_without_new_fields(
    documents: &[StoredDocument],
    mapping: &Mapping,
) -> Result<BuildResult> {
    build_with_room(documents, mapping, 0)
}

fn build_with_room(
    documents: &[StoredDocument],
    mapping: &Mapping,
    remaining_fields: usize,
) -> Result<BuildResult> {
    let mut builder = SegmentBuilder {
        mapping,
        scopes: vec![Scope::new(mapping, 0)?],
        open: vec![0],
        is_used: vec![false; mapping.field_count() + 1],
        ignored: BTreeSet::new(),
        new_fields: Vec::new(),
        remaining_fields,
    };
    let mut buffer = Vec::new();
    documents.iter().try_for_each(|document| builder.add(document, &mut buffer))?;
    if !builder.new_fields.is_empty() {
        return Ok(BuildResult::NewFields(builder.new_fields));
    }

    // The segment depends only on the paths that its documents used, so a change elsewhere in the
    // mapping does not invalidate it.
    let used = builder.is_used.iter().enumerate().filter(|(_, is_used)| **is_used);
    let paths =
        used.map(|(node_id, _)| mapping.path(node_id)).chain([mapping.type_path(), EVERY_DOCUMENT]);
    let digests = paths.map(|path| (path.into(), mapping.digest(path))).collect();
    let mut scopes: Vec<_> = builder.scopes.into_iter().map(Some).collect();
    Ok(BuildResult::Segment(add_checksums(pack(&mut scopes, 0, mapping, digests)?)?))
}

/// Packs one scope, with the scopes inside it as its child segments.
fn pack(
    scopes: &mut [Option<Scope<'_>>],
    at: usize,
    mapping: &Mapping,
    digests: MappingDigests,
) -> Result<ChunkedBytes> {
    let Scope { writer, children, .. } = scopes[at].take().expect("a scope has only one parent");
    let documents = writer.doc;
    let bundle = writer.finish()?;
    for (child, _) in children {
        let path = mapping.path(scopes[child].as_ref().map_or(0, |it| it.node_id));
        bundle.add_child(path, pack(scopes, child, mapping, MappingDigests::new())?);
    }
    bundle.pack(documents, digests)
}

impl<'a> Scope<'a> {
    fn new(mapping: &'a Mapping, node_id: usize) -> Result<Self> {
        let options = mapping.nested_options(mapping.path(node_id)).unwrap_or_default();
        Ok(Self { node_id, options, writer: SegmentWriter::new(mapping)?, children: Vec::new() })
    }
}

impl SegmentBuilder<'_> {
    fn add(&mut self, document: &StoredDocument, buffer: &mut Vec<u8>) -> Result<()> {
        let mapping = self.mapping;
        let mut result = Ok(());
        mapping.walk(&document.doc_type, &document.source, false, &mut |event| {
            result = self.handle_event(event);
            if result.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        result?;

        // Index the metadata. The stamp is what a snapshot later compares with the table.
        let root = &mut self.scopes[0].writer;
        let doc = root.doc;
        root.keys.add(&document_key(&document.id, &document.doc_type), doc, 0);
        root.columns.record_bytes(doc, ID, document.id.as_bytes());
        root.columns.record_numerical(doc, SEQ_NO, document.seq_no.0.cast_signed());
        root.columns.record_numerical(doc, PRIMARY_TERM, document.term.0.cast_signed());
        root.add_metadata(mapping.type_path(), &document.doc_type);
        document.routing.iter().for_each(|routing| root.add_metadata(ROUTING, routing));
        let ignored: Vec<String> = std::mem::take(&mut self.ignored).into_iter().collect();
        ignored.iter().for_each(|path| root.add_metadata(IGNORED, path));

        let stored = if ignored.is_empty() {
            document
        } else {
            &StoredDocument { ignored, ..document.clone() }
        };
        buffer.clear();
        stored.encode(buffer).expect("writing to a Vec cannot fail");
        self.finish_document(0, buffer)
    }

    fn handle_event(&mut self, event: WalkEvent<'_>) -> Result<()> {
        match event {
            WalkEvent::Value { node_id, field, value, .. } => {
                self.is_used[node_id] = true;
                if field.indexing.is_searchable || field.indexing.tracks_presence {
                    self.add_value(node_id, field, &value);
                }
            }
            // Nothing is indexed, but another mapping might index the value.
            WalkEvent::Skipped { node_id } => self.is_used[node_id] = true,
            WalkEvent::Incompatible { node_id, path, .. } => {
                node_id.into_iter().for_each(|node_id| self.is_used[node_id] = true);
                if self.ignored.len() < MAX_IGNORED_FIELDS {
                    self.ignored.insert(path[..path.floor_char_boundary(MAX_PATH_BYTES)].into());
                }
            }
            WalkEvent::NewField(field) => {
                let new_nodes = self.mapping.new_node_count(&field);
                if new_nodes <= self.remaining_fields
                    && self.new_fields.iter().all(|listed| listed.path != field.path)
                {
                    self.remaining_fields -= new_nodes;
                    self.new_fields.push(field);
                }
            }
            WalkEvent::EnterNested { node_id } => self.enter_nested(node_id)?,
            WalkEvent::LeaveNested { .. } => {
                let scope = self.open.pop().expect("a nested document was entered");
                self.finish_document(scope, &NESTED_PLACEHOLDER)?;
            }
        }
        Ok(())
    }

    /// Adds a value to the document of its field's scope, which `copy_to` can make an outer one,
    /// and to the outer documents that include that scope.
    fn add_value(&mut self, node_id: usize, field: &FieldMapping, value: &IndexedValue<'_>) {
        let mut is_included = true;
        let mut is_in_root = false;
        for &at in self.open.iter().take(field.nested_depth + 1).rev() {
            let Scope { options, writer, .. } = &mut self.scopes[at];
            if is_included || (at == 0 && is_in_root) {
                writer.add_value(node_id, field.kind(), value);
            }
            is_in_root |= is_included && options.in_root;
            is_included &= options.in_parent;
        }
    }

    fn enter_nested(&mut self, node_id: usize) -> Result<()> {
        let parent = self.open[self.open.len() - 1];
        let is_wanted = |(child, _): &(usize, i64)| self.scopes[*child].node_id == node_id;
        let at = match self.scopes[parent].children.iter().position(is_wanted) {
            Some(at) => at,
            None => {
                let child = self.scopes.len();
                self.scopes.push(Scope::new(self.mapping, node_id)?);
                self.scopes[parent].children.push((child, 0));
                self.scopes[parent].children.len() - 1
            }
        };
        let (child, count) = &mut self.scopes[parent].children[at];
        *count += 1;
        self.open.push(*child);
        Ok(())
    }

    fn finish_document(&mut self, scope: usize, stored: &[u8]) -> Result<()> {
        for at in 0..self.scopes[scope].children.len() {
            let (child, count) = &mut self.scopes[scope].children[at];
            let (child, count) = (*child, std::mem::take(count));
            if count > 0 {
                let path = self.mapping.path(self.scopes[child].node_id);
                let writer = &mut self.scopes[scope].writer;
                writer.columns.record_numerical(writer.doc, path, count);
            }
        }
        self.scopes[scope].writer.finish_document(stored)
    }
}
