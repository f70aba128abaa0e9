//! Collects the postings and columns of one set of documents, and writes them as a segment's files.
//! The root documents of a batch are one such set, and the documents of each nested path another.

use std::collections::BTreeMap;

use tantivy::DocId;
use tantivy::columnar::ColumnarWriter;
use tantivy::directory::TerminatingWrite;
use tantivy::fieldnorm::FieldNormsSerializer;
use tantivy::index::SegmentComponent;
use tantivy::postings::InvertedIndexSerializer;
use tantivy::store::StoreWriter;

use super::bundle::Bundle;
use super::postings::PostingsWriter;
use super::segment::TextLength;
use super::{EXACT_TERMS, KEYS, TEXT_TERMS, encode_term, numeric_term, settings};
use crate::mapping::{FieldKind, IndexedValue};
use crate::{Mapping, Result};

/// The highest token position that tantivy supports.
const MAX_POSITION: u32 = i32::MAX as u32;

/// The postings collected for one field of the mapping.
#[derive(Default)]
struct FieldWriter {
    postings: PostingsWriter,
    is_text: bool,
    /// For a text field, its length in the current document and the position of its next value.
    text_state: Option<(TextLength, u32)>,
}

pub(super) struct SegmentWriter<'a> {
    mapping: &'a Mapping,
    bundle: Bundle,
    tantivy_segment: tantivy::Segment,
    store: StoreWriter,
    /// The id of the current document.
    pub doc: DocId,
    /// By node id.
    field_writers: Vec<Option<Box<FieldWriter>>>,
    pub keys: PostingsWriter,
    metadata: BTreeMap<&'static str, PostingsWriter>,
    pub columns: ColumnarWriter,
    /// The text fields of the current document.
    text_fields: Vec<usize>,
}

impl<'a> SegmentWriter<'a> {
    pub fn new(mapping: &'a Mapping) -> Result<Self> {
        let bundle = Bundle::default();
        let tantivy_segment = bundle.segment(0)?;
        let settings = settings();
        let file = tantivy_segment
            .open_write(SegmentComponent::Store)
            .map_err(tantivy::TantivyError::from)?;
        Ok(Self {
            mapping,
            bundle,
            tantivy_segment,
            store: StoreWriter::new(
                file,
                settings.docstore_compression,
                settings.docstore_blocksize,
                false,
            )?,
            doc: 0,
            field_writers: Vec::new(),
            keys: PostingsWriter::default(),
            metadata: BTreeMap::new(),
            columns: ColumnarWriter::default(),
            text_fields: Vec::new(),
        })
    }

    /// Adds a value to the current document.
    pub fn add_value(&mut self, node_id: usize, kind: &FieldKind, value: &IndexedValue<'_>) {
        let doc = self.doc;
        let path = self.mapping.path(node_id);
        match (value, kind) {
            (IndexedValue::Code(code), _) => {
                self.field_writer(node_id).postings.add(&numeric_term(*code), doc, 0);
                self.columns.record_numerical(doc, path, *code);
            }
            (IndexedValue::Term(term), _) => {
                self.field_writer(node_id).postings.add(term, doc, 0);
                self.columns.record_bytes(doc, path, term);
            }
            (IndexedValue::Point(point), _) => {
                self.columns.record_numerical(doc, path, point.to_code())
            }
            (IndexedValue::Present(_), _) => self.columns.record_numerical(doc, path, 0_i64),
            (IndexedValue::Text(text), FieldKind::Text { analyzer, position_gap }) => {
                if self.field_writer(node_id).text_state.is_none() {
                    self.text_fields.push(node_id);
                }
                let writer = self.field_writer(node_id);
                let (mut length, start) = writer.text_state.unwrap_or_default();
                let mut last = None;
                let analyzed = analyzer.analyze(text, |token| {
                    let position = MAX_POSITION.min(start.saturating_add(token.position));
                    writer.postings.add(token.text.as_bytes(), doc, position);
                    length.add_token(last.replace(token.position) == Some(token.position));
                });
                // A text that was stored before its field had this analyzer may exceed the
                // analyzer's limits. It keeps the tokens up to that point.
                let end = analyzed.unwrap_or(0).max(last.unwrap_or(0));
                let next = start.saturating_add(end).saturating_add(*position_gap);
                writer.text_state = Some((length, MAX_POSITION.min(next)));
                writer.is_text = true;
            }
            _ => {}
        }
    }

    /// Adds the value of a metadata keyword to the current document.
    pub fn add_metadata(&mut self, path: &'static str, value: &str) {
        self.metadata.entry(path).or_default().add(value.as_bytes(), self.doc, 0);
        self.columns.record_bytes(self.doc, path, value.as_bytes());
    }

    /// Ends the current document. `stored` is written at once, and must not be empty.
    pub fn finish_document(&mut self, stored: &[u8]) -> Result<()> {
        // The column of a text field holds the length of all its values together.
        for node_id in std::mem::take(&mut self.text_fields) {
            let (length, _) = self.field_writer(node_id).text_state.take().unwrap_or_default();
            self.columns.record_numerical(self.doc, self.mapping.path(node_id), length.to_code());
        }
        self.doc += 1;
        Ok(self.store.store_bytes(stored)?)
    }

    /// Writes the remaining files.
    pub fn finish(mut self) -> Result<Bundle> {
        self.write_postings(InvertedIndexSerializer::open(&self.tantivy_segment)?)?;
        self.store.close()?;
        let open = |component| {
            self.tantivy_segment.open_write(component).map_err(tantivy::TantivyError::from)
        };
        // tantivy expects this file. It stays empty, because the lengths of texts are kept in columns.
        FieldNormsSerializer::from_write(open(SegmentComponent::FieldNorms)?)?.close()?;
        let mut columns = open(SegmentComponent::FastFields)?;
        self.columns.serialize(self.doc, None, &mut columns)?;
        columns.terminate()?;
        Ok(self.bundle)
    }

    fn field_writer(&mut self, node_id: usize) -> &mut FieldWriter {
        if node_id >= self.field_writers.len() {
            self.field_writers.resize_with(node_id + 1, || None);
        }
        self.field_writers[node_id].get_or_insert_default()
    }

    fn write_postings(&self, mut serializer: InvertedIndexSerializer) -> Result<()> {
        let postings_of = |is_text| {
            let writers = self.field_writers.iter().enumerate();
            writers.filter_map(move |(node_id, writer)| {
                let writer = writer.as_ref().filter(|it| it.is_text == is_text)?;
                Some((encode_term(self.mapping.path(node_id), &[]), &writer.postings))
            })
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
