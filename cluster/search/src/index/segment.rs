//! Reads one segment.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use pawl_proto::{SeqNo, Stamp, Term};
use tantivy::columnar::{self, BytesColumn, ColumnarReader, DynamicColumn};
use tantivy::directory::OwnedBytes;
use tantivy::fieldnorm::FieldNormReader;
use tantivy::index::SegmentComponent;
use tantivy::store::StoreReader;
use tantivy::{DocId, InvertedIndexReader, SegmentReader};

use super::bundle::{Basis, Bundle};
use super::{KEYS, Labels, Sketch, TERMS, WORDS, seal};
use crate::mapping::{SEQ_NO, TERM};
use crate::{Error, Mapping, Result};

/// The values of one field, by document.
#[derive(Clone)]
pub(crate) enum Column {
    Codes(columnar::Column<i64>),
    Terms(BytesColumn),
    /// No document of the segment has one.
    Empty,
}

impl Column {
    /// No code or ordinal is below the one, or further above it than the other.
    pub fn span(&self) -> (i64, u64) {
        match self {
            Self::Codes(codes) => {
                (codes.min_value(), codes.max_value().abs_diff(codes.min_value()))
            }
            Self::Terms(terms) => (0, terms.num_terms() as u64),
            Self::Empty => (0, 0),
        }
    }
}

/// What scoring must know of a text field.
#[derive(Debug, Default)]
pub(crate) struct Lengths {
    /// For each document its number of words, as Lucene fits that into a byte.
    pub norms: Vec<u8>,
    /// The documents that have a word.
    pub documents: u64,
    pub words: u64,
}

/// Some documents, indexed.
pub struct Segment {
    name: u64,
    bytes: OwnedBytes,
    pub(super) basis: Basis,
    pub(super) files: tantivy::Segment,
    reader: SegmentReader,
    pub(crate) keys: Arc<InvertedIndexReader>,
    pub(crate) terms: Arc<InvertedIndexReader>,
    pub(crate) words: Arc<InvertedIndexReader>,
    columnar: ColumnarReader,
    stamps: [columnar::Column<i64>; 2],
    columns: Mutex<BTreeMap<String, Column>>,
    lengths: Mutex<BTreeMap<String, Arc<Lengths>>>,
    sketches: Mutex<BTreeMap<String, Option<Arc<Sketch>>>>,
    labels: Mutex<BTreeMap<String, Option<Arc<Labels>>>>,
}

impl fmt::Debug for Segment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Segment({}, {} documents)", self.name, self.documents())
    }
}

impl Segment {
    /// Whether bytes from a disk are a segment as it was written. Only such may be opened.
    pub fn is_whole(bytes: &[u8]) -> bool {
        seal::check(bytes).is_some()
    }

    /// `name` is the caller's, for finding its file again.
    pub fn open(name: u64, bytes: &OwnedBytes) -> Result<Self> {
        let (files, basis) = Bundle::unpack(bytes)?;
        let reader = SegmentReader::open(&files)?;
        let columnar = ColumnarReader::open(
            files.open_read(SegmentComponent::FastFields).map_err(Error::broken)?,
        )?;
        let codes = |path| match open_column(&columnar, path)? {
            Column::Codes(codes) => Ok(codes),
            _ => Err(Error::broken("a segment has no stamps")),
        };
        Ok(Self {
            name,
            bytes: bytes.clone(),
            basis,
            files,
            keys: reader.inverted_index(KEYS)?,
            terms: reader.inverted_index(TERMS)?,
            words: reader.inverted_index(WORDS)?,
            reader,
            stamps: [codes(TERM)?, codes(SEQ_NO)?],
            columnar,
            columns: Mutex::default(),
            lengths: Mutex::default(),
            sketches: Mutex::default(),
            labels: Mutex::default(),
        })
    }

    /// What it was opened under.
    pub fn name(&self) -> u64 {
        self.name
    }

    /// The lowest sequence number in it, by which segments are put in the order of their writes.
    pub fn first_seq_no(&self) -> SeqNo {
        SeqNo(self.stamps[1].min_value().cast_unsigned())
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Current or not.
    pub(crate) fn documents(&self) -> u32 {
        self.reader.max_doc()
    }

    /// Whether it holds just what `mapping` would make of its documents.
    pub(super) fn fits(&self, mapping: &Mapping) -> bool {
        self.basis.iter().all(|(path, digest)| mapping.digest(path) == *digest)
    }

    pub(super) fn stamp(&self, doc: DocId) -> Stamp {
        let [term, seq_no] =
            self.stamps.each_ref().map(|it| it.first(doc).unwrap_or(0).cast_unsigned());
        Stamp { term: Term(term), seq_no: SeqNo(seq_no) }
    }

    /// It keeps the block that it has read last.
    pub(crate) fn store(&self) -> Result<StoreReader> {
        Ok(self.reader.get_store_reader(1)?)
    }

    pub(crate) fn column(&self, path: &str) -> Result<Column> {
        let mut columns = self.columns.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(column) = columns.get(path) {
            return Ok(column.clone());
        }
        let column = open_column(&self.columnar, path)?;
        // A client can name any number of fields that do not exist.
        if !matches!(column, Column::Empty) {
            columns.insert(path.into(), column.clone());
        }
        Ok(column)
    }

    /// That of a path's `column`, which is made when it is first needed.
    pub(crate) fn sketch(&self, path: &str, column: &columnar::Column<i64>) -> Option<Arc<Sketch>> {
        let mut known = self.sketches.lock().unwrap_or_else(PoisonError::into_inner);
        known.entry(path.into()).or_insert_with(|| Sketch::of(column).map(Arc::new)).clone()
    }

    /// Those of a path's `column`, which are made when they are first needed.
    pub(crate) fn labels(&self, path: &str, column: &Column) -> Option<Arc<Labels>> {
        if matches!(column, Column::Empty) {
            return None;
        }
        let mut known = self.labels.lock().unwrap_or_else(PoisonError::into_inner);
        known.entry(path.into()).or_insert_with(|| Labels::of(column).map(Arc::new)).clone()
    }

    pub(crate) fn lengths(&self, path: &str) -> Result<Arc<Lengths>> {
        let mut known = self.lengths.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(lengths) = known.get(path) {
            return Ok(lengths.clone());
        }
        let Column::Codes(column) = self.column(path)? else { return Ok(Arc::default()) };
        let mut lengths = Lengths::default();
        lengths.norms.reserve_exact(self.documents() as usize);
        for words in (0..self.documents()).map(|doc| column.first(doc).unwrap_or(0) as u32) {
            lengths.norms.push(FieldNormReader::fieldnorm_to_id(words));
            lengths.documents += u64::from(words > 0);
            lengths.words += u64::from(words);
        }
        Ok(known.entry(path.into()).or_insert(lengths.into()).clone())
    }
}

fn open_column(columnar: &ColumnarReader, path: &str) -> Result<Column> {
    match columnar.read_columns(path)?.first().map(|handle| handle.open()).transpose()? {
        Some(DynamicColumn::I64(codes)) => Ok(Column::Codes(codes)),
        Some(DynamicColumn::Bytes(terms)) => Ok(Column::Terms(terms)),
        None => Ok(Column::Empty),
        Some(other) => {
            Err(Error::broken(format!("[{path}] has a column of type {}", other.column_type())))
        }
    }
}
