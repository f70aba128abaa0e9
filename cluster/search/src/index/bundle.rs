//! Packs tantivy's files for one segment into a single file, like Lucene's compound file.
//!
//! ```text
//! length, SegmentHeader | the files, in the order of their names | checksums
//! ```
//!
//! tantivy's term dictionaries are not stored. Each field has a [`Dictionary`] instead, and the
//! keys also have a [`KeyFilter`]. The child segment of a nested path is one of the files, packed
//! in the same way but without checksums of its own.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use pawl_proto::SegmentHeader;
use prost::Message;
use tantivy::directory::error::{DeleteError, OpenReadError, OpenWriteError};
use tantivy::directory::{
    AntiCallToken, CompositeFile, FileHandle, FileSlice, TerminatingWrite, WatchCallback,
    WatchHandle, WritePtr,
};
use tantivy::index::SegmentComponent;
use tantivy::postings::{InvertedIndexSerializer, TermInfo};
use tantivy::schema::Field;
use tantivy::termdict::TermDictionary;
use tantivy::{Directory, HasLen};

use super::dictionary::{Dictionary, DictionaryWriter};
use super::filter::{KeyFilter, KeyHash};
use super::{
    ChunkStore, ChunkedBytes, FIELDS, FORMAT_VERSION, KEYS, RandomAccessFile, SCHEMA, settings,
};
use crate::{Error, Result};

/// A digest of each part of the mapping that a segment depends on, by path.
pub(super) type MappingDigests = BTreeMap<String, u32>;

/// The names of tantivy's term dictionary file and column file.
const TERMS_FILE: &str = "term";
const COLUMNS_FILE: &str = "fast";
const FILTER_FILE: &str = "filter";
/// The start of the name of a child segment. Its nested path follows.
const CHILD_PREFIX: &str = "nested:";
const TERMS_PER_READ: u64 = if cfg!(test) { 7 } else { 1 << 16 };

/// The maximum length of a varint.
const MAX_VARINT_BYTES: usize = 10;

/// A term dictionary file with no terms. tantivy cannot open the postings without a dictionary, so
/// it is given this placeholder.
static EMPTY_TERMS_FILE: LazyLock<ChunkedBytes> = LazyLock::new(|| {
    let write = || {
        let bundle = Bundle::default();
        let mut serializer = InvertedIndexSerializer::open(&bundle.segment(0)?)?;
        for field in FIELDS {
            serializer.new_field(field, 0, None)?.close()?;
        }
        serializer.close()?;
        Ok::<_, Error>(bundle.files()[TERMS_FILE].to_contiguous()?.into())
    };
    write().expect("writing to memory cannot fail")
});

/// A tantivy `Directory` for one segment. New files are [`ChunkedBytes`], and the files of an
/// existing segment are slices of its packed file.
#[derive(Clone, Debug, Default)]
pub(super) struct Bundle {
    written: Arc<Mutex<BTreeMap<String, ChunkedBytes>>>,
    /// The files inside the packed file, if the bundle was opened from one.
    packed: Arc<BTreeMap<String, PackedFile>>,
    /// Each new file starts as a clone of this, which determines where its chunks go.
    empty_file: ChunkedBytes,
}

/// A range of a segment file, which can be read with or without the cache.
#[derive(Clone, Debug)]
pub(super) struct PackedFile {
    pub cached: FileSlice,
    pub uncached: FileSlice,
}

impl Bundle {
    /// Creates an empty bundle, whose files are written to `store` if there is one.
    pub fn new(store: Option<Arc<dyn ChunkStore>>) -> Self {
        Self { empty_file: ChunkedBytes::new(store), ..Self::default() }
    }

    /// Moves the written files out of the bundle, and packs them into the contents of a segment.
    pub fn pack(&self, documents: u32, mapping_digests: MappingDigests) -> Result<ChunkedBytes> {
        self.convert_dictionaries()?;
        let files = std::mem::take(&mut *self.files());
        let lengths = files.iter().map(|(name, file)| (name.clone(), file.size_bytes() as u64));
        let header = SegmentHeader {
            format: FORMAT_VERSION,
            documents,
            mapping_digests,
            files: lengths.collect(),
        };
        let mut packed = ChunkedBytes::from(header.encode_length_delimited_to_vec());
        files.into_values().for_each(|file| packed.append(file));
        Ok(packed)
    }

    /// Adds the packed child segment of a nested path.
    pub fn add_child(&self, path: &str, child: ChunkedBytes) {
        self.files().insert(format!("{CHILD_PREFIX}{path}"), child);
    }

    /// The child segments, with their nested paths.
    pub fn children(&self) -> impl Iterator<Item = (&str, &PackedFile)> {
        self.packed.iter().filter_map(|(name, file)| Some((name.strip_prefix(CHILD_PREFIX)?, file)))
    }

    /// Replaces tantivy's term dictionaries with Pawl's, and adds the key filter.
    fn convert_dictionaries(&self) -> Result<()> {
        let terms =
            self.segment(0)?.open_read(SegmentComponent::Terms).map_err(Error::unreadable)?;
        let terms = CompositeFile::open(&terms)?;
        let mut files = self.files();
        files.remove(TERMS_FILE);

        let mut keys = Vec::new();
        for field in FIELDS {
            let source = terms.open_read(field).expect("every field has been written");
            let source = TermDictionary::open(source)?;
            let mut writer = DictionaryWriter::new(self.empty_file.clone());
            for_each_entry(&source, |term, info| {
                keys.extend((field == KEYS).then(|| KeyHash::of(term)));
                writer.push(term, info)
            })?;
            let (index, pages) = writer.finish()?;
            files.extend(dictionary_files(field).into_iter().zip([index, pages]));
        }
        files.insert(FILTER_FILE.into(), KeyFilter::build(&keys).into());
        Ok(())
    }

    /// Reads the header of a segment file, and locates the files that it lists.
    pub fn unpack(PackedFile { cached, uncached }: &PackedFile) -> Result<(Self, SegmentHeader)> {
        let truncated = || Error::unreadable("a segment is truncated");
        let prefix = uncached.read_bytes_slice(0..MAX_VARINT_BYTES.min(uncached.len()))?;
        let length =
            prost::decode_length_delimiter(prefix.as_slice()).map_err(Error::unreadable)?;
        let mut offset = prost::length_delimiter_len(length);
        let mut next_range = |length: usize| {
            let end = offset.checked_add(length).filter(|end| *end <= uncached.len());
            end.map(|end| std::mem::replace(&mut offset, end)..end).ok_or_else(truncated)
        };
        let header = uncached.read_bytes_slice(next_range(length)?)?;
        let header = SegmentHeader::decode(header.as_slice()).map_err(Error::unreadable)?;
        if header.format != FORMAT_VERSION {
            return Err(Error::unreadable(format!("unsupported segment format {}", header.format)));
        }

        let mut packed = BTreeMap::new();
        for (name, length) in &header.files {
            // An opened column is cached as a unit. Caching its blocks too would count them twice.
            let source = if name == COLUMNS_FILE { uncached } else { cached };
            let range = next_range(*length as usize)?;
            let file =
                PackedFile { cached: source.slice(range.clone()), uncached: uncached.slice(range) };
            packed.insert(name.clone(), file);
        }
        let bundle = Self { packed: packed.into(), ..Self::default() };
        bundle.files().insert(TERMS_FILE.into(), EMPTY_TERMS_FILE.clone());
        Ok((bundle, header))
    }

    /// Whether a file's header has an earlier format version. No checksum is verified.
    pub fn is_outdated(file: &dyn RandomAccessFile) -> bool {
        let format = || {
            let start = file.read(0..file.size_bytes().min(MAX_VARINT_BYTES + 2)).ok()?;
            let mut rest = start.as_slice();
            prost::decode_length_delimiter(&mut rest).ok()?;
            // The format is the header's first field, and takes two bytes.
            Some(SegmentHeader::decode(rest.get(..2)?).ok()?.format)
        };
        format().is_some_and(|format| (1..FORMAT_VERSION).contains(&format))
    }

    pub fn dictionary(&self, field: Field) -> Result<Dictionary> {
        let [index, pages] = dictionary_files(field);
        Ok(Dictionary { index: self.packed_file(&index)?, pages: self.packed_file(&pages)? })
    }

    pub fn key_filter(&self) -> Result<FileSlice> {
        self.packed_file(FILTER_FILE)
    }

    fn packed_file(&self, name: &str) -> Result<FileSlice> {
        let missing = || Error::unreadable(format!("a segment has no file [{name}]"));
        self.packed.get(name).map(|it| it.cached.clone()).ok_or_else(missing)
    }

    /// Returns tantivy's handle for reading or writing the files.
    pub fn segment(&self, documents: u32) -> Result<tantivy::Segment> {
        let index = tantivy::Index::create(self.clone(), SCHEMA.clone(), settings())?;
        Ok(index.new_segment().with_max_doc(documents))
    }

    fn files(&self) -> MutexGuard<'_, BTreeMap<String, ChunkedBytes>> {
        self.written.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn get(&self, path: &Path) -> std::result::Result<FileSlice, OpenReadError> {
        let name = file_name(path);
        let written = || self.files().get(&name).map(|it| FileSlice::new(Arc::new(it.clone())));
        let file = self.packed.get(&name).map(|it| it.cached.clone()).or_else(written);
        file.ok_or_else(|| OpenReadError::FileDoesNotExist(path.into()))
    }
}

/// Visits the terms of a dictionary in order. A stream loads all that it covers, so each covers
/// only some of them.
fn for_each_entry(
    dictionary: &TermDictionary,
    mut visit: impl FnMut(&[u8], &TermInfo) -> io::Result<()>,
) -> io::Result<()> {
    let mut next_term = Some(Vec::new());
    while let Some(from) = next_term.take() {
        let mut stream = dictionary.range().ge(from).limit(TERMS_PER_READ + 1).into_stream()?;
        for _ in 0..TERMS_PER_READ {
            let Some((term, info)) = stream.next() else { return Ok(()) };
            visit(term, info)?;
        }
        next_term = stream.next().map(|(term, _)| term.to_vec());
    }
    Ok(())
}

/// The file names of the index and the pages of a field's dictionary.
fn dictionary_files(field: Field) -> [String; 2] {
    ["index", "pages"].map(|prefix| format!("{prefix}{}", field.field_id()))
}

/// tantivy names a file after its segment's random id. A bundle holds only one segment, so the
/// extension is enough.
fn file_name(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().into_owned()
}

impl Directory for Bundle {
    fn get_file_handle(
        &self,
        path: &Path,
    ) -> std::result::Result<Arc<dyn FileHandle>, OpenReadError> {
        Ok(Arc::new(self.get(path)?))
    }

    fn delete(&self, path: &Path) -> std::result::Result<(), DeleteError> {
        self.files().remove(&file_name(path));
        Ok(())
    }

    fn exists(&self, path: &Path) -> std::result::Result<bool, OpenReadError> {
        Ok(self.packed.contains_key(&file_name(path))
            || self.files().contains_key(&file_name(path)))
    }

    fn open_write(&self, path: &Path) -> std::result::Result<WritePtr, OpenWriteError> {
        Ok(BufWriter::new(Box::new(BundleFileWriter {
            bundle: self.clone(),
            name: file_name(path),
            bytes: self.empty_file.clone(),
        })))
    }

    fn atomic_read(&self, path: &Path) -> std::result::Result<Vec<u8>, OpenReadError> {
        let bytes = self.get(path)?.read_bytes();
        Ok(bytes.map_err(|error| OpenReadError::wrap_io_error(error, path.into()))?.to_vec())
    }

    /// Discards the data. tantivy writes only its lists of segments and files this way, and a
    /// bundle needs neither.
    fn atomic_write(&self, _: &Path, _: &[u8]) -> io::Result<()> {
        Ok(())
    }

    fn sync_directory(&self) -> io::Result<()> {
        Ok(())
    }

    fn watch(&self, _: WatchCallback) -> tantivy::Result<WatchHandle> {
        Ok(WatchHandle::empty())
    }
}

struct BundleFileWriter {
    bundle: Bundle,
    name: String,
    bytes: ChunkedBytes,
}

impl Write for BundleFileWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl TerminatingWrite for BundleFileWriter {
    fn terminate_ref(&mut self, _: AntiCallToken) -> io::Result<()> {
        self.bytes.close_chunk();
        self.bundle.files().insert(self.name.clone(), std::mem::take(&mut self.bytes));
        Ok(())
    }
}
