//! Turns documents into a segment.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use pawl_proto::inferred_field::Type;
use pawl_proto::{InferredField, Stored};
use prost::Message;
use tantivy::DocId;
use tantivy::columnar::ColumnarWriter;
use tantivy::directory::TerminatingWrite;
use tantivy::fieldnorm::FieldNormsSerializer;
use tantivy::index::SegmentComponent;
use tantivy::postings::InvertedIndexSerializer;
use tantivy::store::StoreWriter;

use super::Pieces;
use super::bundle::Bundle;
use super::postings::Postings;
use super::{KEYS, TERMS, WORDS, code_term, key, settings, term};
use crate::limits::IGNORED_FIELDS;
use crate::mapping::{Event, ID, IGNORED, Kind, ROUTING, SEQ_NO, TERM, Value};
use crate::{Mapping, Result};

/// Where tantivy's positions end.
const LAST_POSITION: u32 = i32::MAX as u32;

/// What came of [`build`].
#[derive(Debug)]
pub enum Built {
    /// The bytes of a segment.
    Segment(Pieces),
    /// The documents have fields that the mapping must first be given, in this order. A write has
    /// its fields before it is stored, so these were stored when the mapping inferred none.
    NewFields(Vec<InferredField>),
}

/// What the documents have brought for one place in the mapping.
#[derive(Default)]
struct Slot {
    postings: Postings,
    is_text: bool,
    /// In a text field, the words of the current document and the position of the next.
    text: Option<(u32, u32)>,
}

struct Builder<'a> {
    mapping: &'a Mapping,
    doc: DocId,
    slots: Vec<Option<Slot>>,
    keys: Postings,
    metadata: BTreeMap<&'static str, Postings>,
    columns: ColumnarWriter,
    /// The text fields of the current document.
    texts: Vec<usize>,
    ignored: BTreeSet<String>,
    new_fields: Vec<InferredField>,
    /// How many more nodes the mapping could take, after those.
    room: usize,
}

/// Indexes documents with distinct keys, which keep their order.
pub fn build(documents: &[Stored], mapping: &Mapping) -> Result<Built> {
    let bundle = Bundle::default();
    let (segment, settings) = (bundle.segment(0)?, settings());
    let open = |component| segment.open_write(component).map_err(tantivy::TantivyError::from);
    let (compression, block_bytes) = (settings.docstore_compression, settings.docstore_blocksize);
    let mut store =
        StoreWriter::new(open(SegmentComponent::Store)?, compression, block_bytes, false)?;
    let (mut builder, mut encoded) = (Builder::new(mapping), Vec::new());
    for document in documents {
        encoded.clear();
        let ignored = builder.add(document);
        let stored =
            if ignored.is_empty() { document } else { &Stored { ignored, ..document.clone() } };
        stored.encode(&mut encoded).expect("a vector grows");
        store.store_bytes(&encoded)?;
    }
    if !builder.new_fields.is_empty() {
        return Ok(Built::NewFields(builder.new_fields));
    }
    store.close()?;
    FieldNormsSerializer::from_write(open(SegmentComponent::FieldNorms)?)?.close()?;
    let mut columns = open(SegmentComponent::FastFields)?;
    builder.columns.serialize(builder.doc, None, &mut columns)?;
    columns.terminate()?;
    builder.write_postings(InvertedIndexSerializer::open(&segment)?)?;
    let paths = builder.used().map(|(path, _)| path).chain([mapping.type_path()]);
    let basis = paths.map(|path| (path.into(), mapping.digest(path))).collect();
    Ok(Built::Segment(bundle.pack(builder.doc, basis)?))
}

impl<'a> Builder<'a> {
    fn new(mapping: &'a Mapping) -> Self {
        Self {
            mapping,
            doc: 0,
            slots: Vec::new(),
            keys: Postings::default(),
            metadata: BTreeMap::new(),
            columns: ColumnarWriter::default(),
            texts: Vec::new(),
            ignored: BTreeSet::new(),
            new_fields: Vec::new(),
            room: mapping.room(),
        }
    }

    /// Returns the fields that had a value which was left out.
    fn add(&mut self, document: &Stored) -> Vec<String> {
        let (mapping, doc) = (self.mapping, self.doc);
        mapping.walk(&document.doc_type, &document.source, false, &mut |event| {
            self.take(event);
            ControlFlow::Continue(())
        });
        for place in std::mem::take(&mut self.texts) {
            let (words, _) = self.slot(place).text.take().unwrap_or_default();
            self.columns.record_numerical(doc, mapping.path(place), i64::from(words));
        }
        self.keys.add(&key(&document.id, &document.doc_type), doc, 0);
        self.columns.record_bytes(doc, ID, document.id.as_bytes());
        self.columns.record_numerical(doc, SEQ_NO, document.seq_no.0.cast_signed());
        self.columns.record_numerical(doc, TERM, document.term.0.cast_signed());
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

    fn take(&mut self, event: Event<'_>) {
        match event {
            Event::Value { place, field, value } if field.recipe.is_searchable => {
                self.record(place, field.kind(), value);
            }
            Event::Value { place, .. } | Event::Skipped { place } => drop(self.slot(place)),
            Event::Misfit { place, path, .. } => {
                if let Some(place) = place {
                    self.slot(place);
                }
                if self.ignored.len() < IGNORED_FIELDS {
                    self.ignored
                        .insert(path[..path.floor_char_boundary(crate::limits::PATH_BYTES)].into());
                }
            }
            Event::New(field) => {
                let cost =
                    self.mapping.cost(&field.path) + usize::from(field.r#type() == Type::Text);
                if cost <= self.room && self.new_fields.iter().all(|known| known.path != field.path)
                {
                    self.room -= cost;
                    self.new_fields.push(field);
                }
            }
        }
    }

    fn record(&mut self, place: usize, kind: &Kind, value: Value<'_>) {
        let (doc, path) = (self.doc, self.mapping.path(place));
        match (value, kind) {
            (Value::Code(code), _) => {
                self.slot(place).postings.add(&code_term(code), doc, 0);
                self.columns.record_numerical(doc, path, code);
            }
            (Value::Term(term), _) => {
                self.slot(place).postings.add(&term, doc, 0);
                self.columns.record_bytes(doc, path, &term);
            }
            (Value::Text(text), Kind::Text { analyzer, gap }) => {
                if self.slot(place).text.is_none() {
                    self.texts.push(place);
                }
                let slot = self.slot(place);
                let (mut words, mut position) = slot.text.unwrap_or_default();
                analyzer.split(text, |word| {
                    slot.postings.add(word.as_bytes(), doc, position);
                    (words, position) = (words + 1, LAST_POSITION.min(position + 1));
                });
                slot.text = Some((words, LAST_POSITION.min(position.saturating_add(*gap))));
                slot.is_text = true;
            }
            _ => drop(self.slot(place)),
        }
    }

    /// A place that has a slot is part of the segment's basis.
    fn slot(&mut self, place: usize) -> &mut Slot {
        if place >= self.slots.len() {
            self.slots.resize_with(place + 1, || None);
        }
        self.slots[place].get_or_insert_default()
    }

    fn used(&self) -> impl Iterator<Item = (&'a str, &Slot)> {
        let slots = self.slots.iter().enumerate();
        slots.filter_map(|(place, slot)| Some((self.mapping.path(place), slot.as_ref()?)))
    }

    fn write_postings(&self, mut serializer: InvertedIndexSerializer) -> Result<()> {
        let of = |is_text| {
            let slots = self.used().filter(move |(_, slot)| slot.is_text == is_text);
            slots.map(|(path, slot)| (term(path, &[]), &slot.postings))
        };
        let metadata = self.metadata.iter().map(|(path, postings)| (term(path, &[]), postings));
        let fields: [(_, BTreeMap<Vec<u8>, &Postings>); 3] = [
            (KEYS, [(Vec::new(), &self.keys)].into()),
            (TERMS, of(false).chain(metadata).collect()),
            (WORDS, of(true).collect()),
        ];
        for (field, paths) in fields {
            let mut out = serializer.new_field(field, 0, None)?;
            for (prefix, postings) in paths {
                postings.write(&prefix, field == WORDS, &mut out)?;
            }
            out.close()?;
        }
        Ok(serializer.close()?)
    }
}
