//! Reads one segment, and caches what searches derive from its columns.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use pawl_proto::{SeqNo, Stamp, StoredDocument, Term};
use prost::Message;
use tantivy::columnar::{self, BytesColumn, ColumnarReader, DynamicColumn};
use tantivy::directory::{FileSlice, OwnedBytes};
use tantivy::fieldnorm::FieldNormReader;
use tantivy::index::SegmentComponent;
use tantivy::schema::Field;
use tantivy::store::StoreReader;
use tantivy::{DocId, HasLen, SegmentReader};

use super::bundle::{Bundle, MappingDigests, PackedFile};
use super::cache::{CacheItem, CachedFile};
use super::checked::{BLOCK_BYTES, CheckedFile};
use super::filter::KeyFilter;
use super::nested::{NestedDocuments, NestedJoin, is_within};
use super::{
    ColumnSketch, DenseOrdinals, EXACT_TERMS, InvertedIndex, KEYS, RandomAccessFile, SegmentCache,
    TEXT_TERMS,
};
use crate::limits::MAX_PATH_BYTES;
use crate::mapping::{DOC_TYPE, PRIMARY_TERM, SEQ_NO, TYPE};
use crate::{Error, Mapping, Result};

const VERIFY_CHUNK_BYTES: usize = 64 * BLOCK_BYTES;

/// The values of one field, by document. A numeric column holds codes, and a term column holds
/// ordinals into its own sorted dictionary.
#[derive(Clone)]
pub(crate) enum Column {
    Numeric(columnar::Column<i64>),
    Terms(BytesColumn),
    /// No document in the segment has a value.
    Empty,
}

impl Column {
    /// Returns `(min, spread)` such that every code or ordinal lies in `min..=min + spread`.
    pub fn min_and_spread(&self) -> (i64, u64) {
        match self {
            Self::Numeric(codes) => {
                (codes.min_value(), codes.max_value().abs_diff(codes.min_value()))
            }
            Self::Terms(terms) => (0, terms.num_terms() as u64),
            Self::Empty => (0, 0),
        }
    }
}

/// Calls `visit` with the term of each of `ordinals`, which must be in ascending order.
pub(crate) fn for_each_term(
    terms: &BytesColumn,
    ordinals: impl Iterator<Item = usize>,
    mut visit: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let ordinals: Vec<u64> = ordinals.map(|ordinal| ordinal as u64).collect();
    let mut result = Ok(());
    let has_all = terms.dictionary().sorted_ords_to_term_cb(&ordinals, |term| {
        if result.is_ok() {
            result = visit(term);
        }
    })?;
    if has_all { result } else { Err(Error::unreadable("a column lacks one of its terms")) }
}

/// The length of a text field in one document.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct TextLength {
    positions: u32,
    /// The tokens that share their position with an earlier one, such as synonyms. They count
    /// towards the field's average length, but not towards the length of the document.
    overlaps: u32,
}

impl TextLength {
    pub fn add_token(&mut self, is_overlap: bool) {
        let count = if is_overlap { &mut self.overlaps } else { &mut self.positions };
        *count = count.saturating_add(1);
    }

    pub fn to_code(self) -> i64 {
        (u64::from(self.overlaps) << 32 | u64::from(self.positions)).cast_signed()
    }

    fn from_code(code: i64) -> Self {
        Self { positions: code as u32, overlaps: (code >> 32) as u32 }
    }
}

/// The lengths of a text field, which BM25 needs.
#[derive(Debug, Default)]
pub(crate) struct FieldNorms {
    /// Each document's token count, in Lucene's lossy one-byte encoding.
    pub norms: Vec<u8>,
    /// The number of documents with at least one token.
    pub doc_count: u64,
    pub total_terms: u64,
}

/// The stamp of each document.
pub(super) struct StampColumns([columnar::Column<i64>; 2]);

impl StampColumns {
    pub fn get(&self, doc: DocId) -> Stamp {
        let [term, seq_no] = self.0.each_ref().map(|it| it.first(doc).unwrap_or(0).cast_unsigned());
        Stamp { term: Term(term), seq_no: SeqNo(seq_no) }
    }
}

/// An immutable, indexed set of documents. It does not know which of them are still live.
pub struct Segment {
    name: u64,
    file: Arc<CachedFile>,
    /// The nested path of a child segment. Empty for the root documents.
    scope: String,
    pub(super) children: BTreeMap<String, Segment>,
    pub(super) mapping_digests: MappingDigests,
    pub(super) tantivy_segment: tantivy::Segment,
    reader: SegmentReader,
    pub(crate) keys: InvertedIndex,
    pub(crate) exact_terms: InvertedIndex,
    pub(crate) text_terms: InvertedIndex,
    columnar: ColumnarReader,
    key_filter: FileSlice,
    first_seq_no: SeqNo,
}

impl fmt::Debug for Segment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Segment({}, {} documents)", self.name, self.max_doc())
    }
}

impl Segment {
    /// Opens a segment, reading only a few blocks. `name` is chosen by the caller to identify the
    /// file.
    pub fn open(name: u64, file: Arc<dyn RandomAccessFile>, cache: &SegmentCache) -> Result<Self> {
        Self::open_checked(name, CheckedFile::open(file)?.into(), cache)
    }

    /// Whether a file that cannot be opened is of an earlier format, rather than damaged.
    pub fn is_outdated(file: &dyn RandomAccessFile) -> bool {
        Bundle::is_outdated(file)
    }

    /// Opens the same segment with another cache. Damage found through either handle marks both.
    pub(super) fn with_cache(&self, cache: &SegmentCache) -> Result<Self> {
        Self::open_checked(self.name, self.file.checked.clone(), cache)
    }

    fn open_checked(name: u64, checked: Arc<CheckedFile>, cache: &SegmentCache) -> Result<Self> {
        let file = Arc::new(CachedFile::new(checked, cache));
        let cached = FileSlice::new(file.clone());
        let contents = PackedFile { cached, uncached: FileSlice::new(file.checked.clone()) };
        Self::open_packed(name, &file, "", &contents)
    }

    fn open_packed(
        name: u64,
        file: &Arc<CachedFile>,
        scope: &str,
        contents: &PackedFile,
    ) -> Result<Self> {
        let (bundle, header) = Bundle::unpack(contents)?;
        let open_child = |(path, child): (&str, _)| match path.len() > scope.len()
            && path.len() <= MAX_PATH_BYTES
        {
            true => Ok((path.to_owned(), Self::open_packed(name, file, path, child)?)),
            false => Err(Error::unreadable("a segment has an invalid nested path")),
        };
        let children = bundle.children().map(open_child).collect::<Result<_>>()?;
        let tantivy_segment = bundle.segment(header.documents)?;
        let reader = SegmentReader::open(&tantivy_segment)?;
        let columnar = ColumnarReader::open(
            tantivy_segment.open_read(SegmentComponent::FastFields).map_err(Error::unreadable)?,
        )?;
        let inverted = |field| {
            let dictionary = bundle.dictionary(field)?;
            let postings = reader.inverted_index(field)?;
            Ok::<_, Error>(InvertedIndex { dictionary, postings })
        };
        let (seq_nos, _) = open_column(&columnar, SEQ_NO)?;
        Ok(Self {
            name,
            file: file.clone(),
            scope: scope.into(),
            children,
            mapping_digests: header.mapping_digests,
            tantivy_segment,
            keys: inverted(KEYS)?,
            exact_terms: inverted(EXACT_TERMS)?,
            text_terms: inverted(TEXT_TERMS)?,
            reader,
            columnar,
            key_filter: bundle.key_filter()?,
            first_seq_no: SeqNo(seq_nos.min_and_spread().0.cast_unsigned()),
        })
    }

    /// The name that the segment was opened with.
    pub fn name(&self) -> u64 {
        self.name
    }

    /// The lowest sequence number in the segment, which is used to sort segments into write order.
    pub fn first_seq_no(&self) -> SeqNo {
        self.first_seq_no
    }

    /// The size of the segment's file.
    pub fn size_bytes(&self) -> usize {
        self.file.checked.size_bytes()
    }

    /// Whether the segment is held in memory rather than on disk.
    pub fn is_in_memory(&self) -> bool {
        self.file.checked.is_in_memory()
    }

    /// The reason for the first failed read of the file, if there has been one.
    pub fn damage(&self) -> Option<&str> {
        self.file.checked.damage()
    }

    /// Reads and verifies a range of the file, bypassing the cache. A failure marks the segment as
    /// damaged.
    pub fn read(&self, range: Range<usize>) -> Result<OwnedBytes> {
        Ok(self.file.checked.read(range)?)
    }

    /// Verifies the entire file.
    pub fn verify_all(&self) -> Result<()> {
        self.chunks().try_for_each(|chunk| self.read(chunk).map(drop))
    }

    /// Splits the file into ranges that are small enough for one call of [`read`](Self::read).
    pub fn chunks(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let size = self.size_bytes();
        (0..size)
            .step_by(VERIFY_CHUNK_BYTES)
            .map(move |start| start..size.min(start + VERIFY_CHUNK_BYTES))
    }

    /// A checksum of the whole file.
    pub fn checksum(&self) -> u32 {
        self.file.checked.checksum()
    }

    pub(super) fn bytes_in_memory(&self) -> Option<OwnedBytes> {
        self.is_in_memory().then(|| self.file.checked.read(0..self.size_bytes()).ok())?
    }

    /// The number of documents, including deleted ones.
    pub(crate) fn max_doc(&self) -> u32 {
        self.reader.max_doc()
    }

    /// Like [`Self::max_doc`], with the nested documents.
    pub(super) fn total_documents(&self) -> usize {
        self.max_doc() as usize + self.children.values().map(Self::total_documents).sum::<usize>()
    }

    /// Whether `mapping` would index the segment's documents exactly as they are indexed now.
    pub(super) fn is_compatible(&self, mapping: &Mapping) -> bool {
        self.mapping_digests.iter().all(|(path, digest)| mapping.digest(path) == *digest)
    }

    /// The path under which the documents' types are indexed.
    pub(crate) fn type_path(&self) -> &'static str {
        if self.mapping_digests.contains_key(DOC_TYPE) { DOC_TYPE } else { TYPE }
    }

    pub(super) fn inverted(&self, field: Field) -> &InvertedIndex {
        [&self.keys, &self.exact_terms, &self.text_terms][field.field_id() as usize]
    }

    pub(super) fn stamps(&self) -> Result<StampColumns> {
        let numeric_column = |path| match self.column(path)? {
            Column::Numeric(codes) => Ok(codes),
            _ => Err(Error::unreadable("a segment has no stamps")),
        };
        Ok(StampColumns([numeric_column(PRIMARY_TERM)?, numeric_column(SEQ_NO)?]))
    }

    pub(super) fn key_filter(&self) -> Result<KeyFilter> {
        Ok(KeyFilter(self.key_filter.read_bytes()?))
    }

    /// Returns a reader of the stored documents, which caches the last block that it decompressed.
    pub(crate) fn store(&self) -> Result<StoreReader> {
        Ok(self.reader.get_store_reader(1)?)
    }

    /// Reads one stored document.
    pub(crate) fn document(&self, doc: DocId) -> Result<StoredDocument> {
        StoredDocument::decode(self.store()?.get_document_bytes(doc)?.as_slice())
            .map_err(Error::unreadable)
    }

    pub(crate) fn column(&self, path: &str) -> Result<Column> {
        let path = if path == DOC_TYPE { self.type_path() } else { path };
        self.file.get_or_load(CacheItem::Column(self.scope.clone(), path.into()), || {
            let (column, bytes) = open_column(&self.columnar, path)?;
            // A column that was read from disk keeps all of its first and last block in memory.
            let read_bytes = if self.is_in_memory() { 0 } else { bytes + BLOCK_BYTES };
            Ok((column, 2 * path.len() + read_bytes))
        })
    }

    /// The nested path of these documents. It is empty for root documents.
    pub(crate) fn scope(&self) -> &str {
        &self.scope
    }

    /// Returns the documents of a nested path inside this segment, at any depth, or `None` if there
    /// are none.
    pub(crate) fn nested(&self, path: &str) -> Result<Option<NestedDocuments<'_>>> {
        let Some((name, child)) = self.children.iter().find(|(name, _)| is_within(path, name))
        else {
            return Ok(None);
        };
        let inner = match name == path {
            true => None,
            false => match child.nested(path)? {
                None => return Ok(None),
                found => found,
            },
        };
        let join =
            self.file.get_or_load(CacheItem::Join(self.scope.clone(), path.into()), || {
                let (counts, _) = open_column(&self.columnar, name)?;
                let direct = NestedJoin::new(&counts, self.max_doc(), child.max_doc())?;
                let join = inner.iter().fold(direct, |join, inner| join.then(&inner.join));
                Ok::<_, Error>((join.clone(), join.size_bytes()))
            })?;
        Ok(Some(NestedDocuments { segment: inner.map_or(child, |it| it.segment), join }))
    }

    /// This segment and the child segments inside it that could have the field at `path`.
    pub(crate) fn enclosing<'a>(&'a self, path: &str) -> impl Iterator<Item = &'a Self> {
        std::iter::successors(Some(self), move |segment| {
            segment.children.values().find(|child| is_within(path, &child.scope))
        })
    }

    /// Returns the bitset of the documents in one slice of a scroll. `build` runs if it is not
    /// cached.
    pub(crate) fn slice(
        &self,
        id: u32,
        max: u32,
        build: impl FnOnce() -> Result<Vec<u64>>,
    ) -> Result<Arc<[u64]>> {
        self.file.get_or_load(CacheItem::Slice(id, max), || {
            build()
                .map(|bits| (size_of_val(&*bits), bits))
                .map(|(bytes, bits)| (bits.into(), bytes))
        })
    }

    /// Returns the sketch of `column`, the column of `path`. It is built on first use.
    pub(crate) fn sketch(
        &self,
        path: &str,
        column: &columnar::Column<i64>,
    ) -> Option<Arc<ColumnSketch>> {
        let item = CacheItem::Sketch(self.scope.clone(), path.into());
        self.get_or_build(item, ColumnSketch::BYTES_PER_DOCUMENT, || ColumnSketch::build(column))
    }

    /// Returns the dense ordinals of `column`, the column of `path`. They are built on first use.
    pub(crate) fn dense_ordinals(&self, path: &str, column: &Column) -> Option<Arc<DenseOrdinals>> {
        if matches!(column, Column::Empty) {
            return None;
        }
        let item = CacheItem::DenseOrdinals(self.scope.clone(), path.into());
        self.get_or_build(item, size_of::<u16>(), || DenseOrdinals::build(column))
    }

    /// Returns the norms of a text field. They are computed from its column on first use.
    pub(crate) fn field_norms(&self, path: &str) -> Result<Arc<FieldNorms>> {
        self.file.get_or_load(CacheItem::Norms(self.scope.clone(), path.into()), || {
            let mut field_norms = FieldNorms::default();
            if let (Column::Numeric(column), _) = open_column(&self.columnar, path)? {
                field_norms.norms.reserve_exact(self.max_doc() as usize);
                for code in (0..self.max_doc()).map(|doc| column.first(doc).unwrap_or(0)) {
                    let TextLength { positions, overlaps } = TextLength::from_code(code);
                    field_norms.norms.push(FieldNormReader::fieldnorm_to_id(positions));
                    field_norms.doc_count += u64::from(positions > 0);
                    field_norms.total_terms += u64::from(positions) + u64::from(overlaps);
                }
            }
            let bytes = 2 * path.len() + field_norms.norms.len();
            Ok((field_norms.into(), bytes))
        })
    }

    fn get_or_build<T: Send + Sync + 'static>(
        &self,
        item: CacheItem,
        bytes_per_document: usize,
        build: impl FnOnce() -> Option<T>,
    ) -> Option<Arc<T>> {
        let Ok(built) = self.file.get_or_load(item, || {
            let built = build().map(Arc::new);
            let documents = if built.is_some() { self.max_doc() as usize } else { 0 };
            Ok::<_, std::convert::Infallible>((built, documents * bytes_per_document))
        });
        built
    }
}

/// Opens the column of `path`, and returns it with its size in bytes.
fn open_column(columnar: &ColumnarReader, path: &str) -> Result<(Column, usize)> {
    let Some(handle) = columnar.read_columns(path)?.into_iter().next() else {
        return Ok((Column::Empty, 0));
    };
    let column = match handle.open()? {
        DynamicColumn::I64(codes) => Column::Numeric(codes),
        DynamicColumn::Bytes(terms) => Column::Terms(terms),
        other => {
            let kind = other.column_type();
            return Err(Error::unreadable(format!("[{path}] has a column of type {kind}")));
        }
    };
    Ok((column, handle.file_slice().len()))
}
