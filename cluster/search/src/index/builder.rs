//! Builds a segment from a batch of documents.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use pawl_proto::inferred_field::Type;
use pawl_proto::{InferredField, StoredDocument};
use prost::Message;
use tantivy::DocId;
use tantivy::columnar::ColumnarWriter;
use tantivy::directory::TerminatingWrite;
use tantivy::fieldnorm::FieldNormsSerializer;
use tantivy::index::SegmentComponent;
use tantivy::postings::InvertedIndexSerializer;
use tantivy::store::StoreWriter;

use super::ChunkedBytes;
use super::bundle::Bundle;
use super::postings::PostingsWriter;
use super::{EXACT_TERMS, KEYS, TEXT_TERMS, document_key, encode_term, numeric_term, settings};
use crate::limits::MAX_IGNORED_FIELDS;
use crate::mapping::{
    FieldKind, ID, IGNORED, IndexedValue, PRIMARY_TERM, ROUTING, SEQ_NO, WalkEvent,
};
use crate::{Mapping, Result};

/// The highest token position that tantivy supports.
const MAX_POSITION: u32 = i32::MAX as u32;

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

/// The postings collected for one node of the mapping.
#[derive(Default)]
struct FieldWriter {
    postings: PostingsWriter,
    is_text: bool,
    /// For a text field, the current document's token count and the position of its next token.
    text_state: Option<(u32, u32)>,
}

struct SegmentBuilder<'a> {
    mapping: &'a Mapping,
    doc: DocId,
    field_writers: Vec<Option<FieldWriter>>,
    keys: PostingsWriter,
    metadata: BTreeMap<&'static str, PostingsWriter>,
    columns: ColumnarWriter,
    /// The text fields of the current document.
    text_fields: Vec<usize>,
    ignored: BTreeSet<String>,
    new_fields: Vec<InferredField>,
    /// How many more nodes the mapping could accept after `new_fields`.
    remaining_fields: usize,
}

/// Indexes documents, which must have distinct keys. They keep their order in the segment.
pub fn build(documents: &[StoredDocument], mapping: &Mapping) -> Result<BuildResult> {
    let bundle = Bundle::default();
    let segment = bundle.segment(0)?;
    let settings = settings();
    let open = |component| segment.open_write(component).map_err(tantivy::TantivyError::from);
    let compression = settings.docstore_compression;
    let block_bytes = settings.docstore_blocksize;
    let mut store =
        StoreWriter::new(open(SegmentComponent::Store)?, compression, block_bytes, false)?;

    // Stored documents are written at once. Postings and columns accumulate in the builder.
    let mut builder = SegmentBuilder::new(mapping);
    let mut encoded = Vec::new();
    for document in documents {
        encoded.clear();
        let ignored = builder.add(document);
        let stored = if ignored.is_empty() {
            document
        } else {
            &StoredDocument { ignored, ..document.clone() }
        };
        stored.encode(&mut encoded).expect("writing to a Vec cannot fail");
        store.store_bytes(&encoded)?;
    }
    if !builder.new_fields.is_empty() {
        return Ok(BuildResult::NewFields(builder.new_fields));
    }

    store.close()?;

    // tantivy expects this file. It stays empty, because the lengths of texts are kept in columns.
    FieldNormsSerializer::from_write(open(SegmentComponent::FieldNorms)?)?.close()?;
    let mut columns = open(SegmentComponent::FastFields)?;
    builder.columns.serialize(builder.doc, None, &mut columns)?;
    columns.terminate()?;
    builder.write_postings(InvertedIndexSerializer::open(&segment)?)?;

    // The segment depends only on the paths that its documents used, so a change elsewhere in the
    // mapping does not invalidate it.
    let paths = builder.used_fields().map(|(path, _)| path).chain([mapping.type_path()]);
    let mapping_digests = paths.map(|path| (path.into(), mapping.digest(path))).collect();
    Ok(BuildResult::Segment(bundle.pack(builder.doc, mapping_digests)?))
}

impl<'a> SegmentBuilder<'a> {
    fn new(mapping: &'a Mapping) -> Self {
        Self {
            mapping,
            doc: 0,
            field_writers: Vec::new(),
            keys: PostingsWriter::default(),
            metadata: BTreeMap::new(),
            columns: ColumnarWriter::default(),
            text_fields: Vec::new(),
            ignored: BTreeSet::new(),
            new_fields: Vec::new(),
            remaining_fields: mapping.remaining_fields(),
        }
    }

    /// Adds one document, and returns its `_ignored`: the fields with a value that was not indexed.
    fn add(&mut self, document: &StoredDocument) -> Vec<String> {
        let mapping = self.mapping;
        let doc = self.doc;
        mapping.walk(&document.doc_type, &document.source, false, &mut |event| {
            self.handle_event(event);
            ControlFlow::Continue(())
        });

        // The column of a text field holds the token count of all its values together.
        for node_id in std::mem::take(&mut self.text_fields) {
            let (term_count, _) = self.field_writer(node_id).text_state.take().unwrap_or_default();
            self.columns.record_numerical(doc, mapping.path(node_id), i64::from(term_count));
        }

        // Index the metadata. The stamp is what a snapshot later compares with the table.
        self.keys.add(&document_key(&document.id, &document.doc_type), doc, 0);
        self.columns.record_bytes(doc, ID, document.id.as_bytes());
        self.columns.record_numerical(doc, SEQ_NO, document.seq_no.0.cast_signed());
        self.columns.record_numerical(doc, PRIMARY_TERM, document.term.0.cast_signed());
        let ignored: Vec<String> = std::mem::take(&mut self.ignored).into_iter().collect();
        let keywords = [(mapping.type_path(), &document.doc_type)].into_iter();
        let keywords = keywords.chain(document.routing.iter().map(|routing| (ROUTING, routing)));
        for (path, value) in keywords.chain(ignored.iter().map(|path| (IGNORED, path))) {
            self.metadata.entry(path).or_default().add(value.as_bytes(), doc, 0);
            self.columns.record_bytes(doc, path, value.as_bytes());
        }

        self.doc += 1;
        ignored
    }

    fn handle_event(&mut self, event: WalkEvent<'_>) {
        match event {
            WalkEvent::Value { node_id, field, value } if field.indexing.is_searchable => {
                self.record(node_id, field.kind(), value);
            }

            // Nothing is indexed, but another mapping might index the value. Creating the writer
            // records that dependency.
            WalkEvent::Value { node_id, .. } | WalkEvent::Skipped { node_id } => {
                self.field_writer(node_id);
            }
            WalkEvent::Incompatible { node_id, path, .. } => {
                if let Some(node_id) = node_id {
                    self.field_writer(node_id);
                }
                if self.ignored.len() < MAX_IGNORED_FIELDS {
                    self.ignored.insert(
                        path[..path.floor_char_boundary(crate::limits::MAX_PATH_BYTES)].into(),
                    );
                }
            }
            WalkEvent::NewField(field) => {
                // An inferred text field also gets a `.keyword`.
                let new_nodes = self.mapping.new_node_count(&field.path)
                    + usize::from(field.r#type() == Type::Text);
                if new_nodes <= self.remaining_fields
                    && self.new_fields.iter().all(|listed| listed.path != field.path)
                {
                    self.remaining_fields -= new_nodes;
                    self.new_fields.push(field);
                }
            }
        }
    }

    fn record(&mut self, node_id: usize, kind: &FieldKind, value: IndexedValue<'_>) {
        let doc = self.doc;
        let path = self.mapping.path(node_id);
        match (value, kind) {
            (IndexedValue::Code(code), _) => {
                self.field_writer(node_id).postings.add(&numeric_term(code), doc, 0);
                self.columns.record_numerical(doc, path, code);
            }
            (IndexedValue::Term(term), _) => {
                self.field_writer(node_id).postings.add(&term, doc, 0);
                self.columns.record_bytes(doc, path, &term);
            }
            (IndexedValue::Text(text), FieldKind::Text { analyzer, position_gap }) => {
                if self.field_writer(node_id).text_state.is_none() {
                    self.text_fields.push(node_id);
                }
                let writer = self.field_writer(node_id);
                let (mut term_count, mut position) = writer.text_state.unwrap_or_default();
                analyzer.tokenize(text, |token| {
                    writer.postings.add(token.as_bytes(), doc, position);
                    term_count += 1;
                    position = MAX_POSITION.min(position + 1);
                });
                writer.text_state =
                    Some((term_count, MAX_POSITION.min(position.saturating_add(*position_gap))));
                writer.is_text = true;
            }
            _ => drop(self.field_writer(node_id)),
        }
    }

    /// Returns the writer of a mapping node, creating it if necessary. Every node with a writer is
    /// included in the segment's mapping digests.
    fn field_writer(&mut self, node_id: usize) -> &mut FieldWriter {
        if node_id >= self.field_writers.len() {
            self.field_writers.resize_with(node_id + 1, || None);
        }
        self.field_writers[node_id].get_or_insert_default()
    }

    fn used_fields(&self) -> impl Iterator<Item = (&'a str, &FieldWriter)> {
        let writers = self.field_writers.iter().enumerate();
        writers.filter_map(|(node_id, writer)| Some((self.mapping.path(node_id), writer.as_ref()?)))
    }

    fn write_postings(&self, mut serializer: InvertedIndexSerializer) -> Result<()> {
        let postings_of = |is_text| {
            let writers = self.used_fields().filter(move |(_, writer)| writer.is_text == is_text);
            writers.map(|(path, writer)| (encode_term(path, &[]), &writer.postings))
        };
        let metadata =
            self.metadata.iter().map(|(path, postings)| (encode_term(path, &[]), postings));

        // tantivy needs the terms of a field in sorted order, so the paths are ordered by prefix.
        let fields: [(_, BTreeMap<Vec<u8>, &PostingsWriter>); 3] = [
            (KEYS, [(Vec::new(), &self.keys)].into()),
            (EXACT_TERMS, postings_of(false).chain(metadata).collect()),
            (TEXT_TERMS, postings_of(true).collect()),
        ];
        for (field, paths) in fields {
            let mut out = serializer.new_field(field, 0, None)?;
            for (prefix, postings) in paths {
                postings.write(&prefix, field == TEXT_TERMS, &mut out)?;
            }
            out.close()?;
        }
        Ok(serializer.close()?)
    }
}
