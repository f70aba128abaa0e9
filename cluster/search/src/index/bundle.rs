//! tantivy's files for one segment, in memory, and packed into one file.
//!
//! ```text
//! length, SegmentHeader | the files, in the order of their names | checksums
//! ```
//!
//! tantivy's term dictionaries are not among the files. Each field has a [`Dictionary`] instead, and
//! the keys have a [`KeyFilter`].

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
use tantivy::postings::InvertedIndexSerializer;
use tantivy::schema::Field;
use tantivy::termdict::TermDictionary;
use tantivy::{Directory, HasLen};

use super::cache::CachedFile;
use super::checked::add_checksums;
use super::dictionary::{Dictionary, DictionaryWriter};
use super::filter::{KeyFilter, KeyHash};
use super::{FIELDS, FORMAT, File, KEYS, Pieces, SCHEMA, settings};
use crate::{Error, Result};

/// For each part of a mapping that a segment depends on, by its path, a digest of that part.
pub(super) type Basis = BTreeMap<String, u32>;

/// The names of tantivy's files of term dictionaries and of columns.
const TERMS_FILE: &str = "term";
const COLUMNS_FILE: &str = "fast";
const FILTER_FILE: &str = "filter";
/// The most that a varint takes.
const VARINT_BYTES: usize = 10;

/// What tantivy is given in place of its term dictionaries, without which it opens no postings.
static NO_TERMS: LazyLock<Pieces> = LazyLock::new(|| {
    let write = || {
        let bundle = Bundle::default();
        let mut serializer = InvertedIndexSerializer::open(&bundle.segment(0)?)?;
        for field in FIELDS {
            serializer.new_field(field, 0, None)?.close()?;
        }
        serializer.close()?;
        Ok::<_, Error>(bundle.files()[TERMS_FILE].joined().into())
    };
    write().expect("it is written to memory")
});

#[derive(Clone, Debug, Default)]
pub(super) struct Bundle {
    written: Arc<Mutex<BTreeMap<String, Pieces>>>,
    /// The parts of the packed file that it was opened from.
    packed: Arc<BTreeMap<String, FileSlice>>,
}

impl Bundle {
    /// Takes the files out.
    pub fn pack(&self, documents: u32, basis: Basis) -> Result<Pieces> {
        self.convert_dictionaries()?;
        let files = std::mem::take(&mut *self.files());
        let lengths = files.iter().map(|(name, file)| (name.clone(), file.size_bytes() as u64));
        let header = SegmentHeader { format: FORMAT, documents, basis, files: lengths.collect() };
        let mut packed = Pieces::from(header.encode_length_delimited_to_vec());
        files.into_values().for_each(|file| packed.append(file));
        Ok(add_checksums(packed))
    }

    fn convert_dictionaries(&self) -> Result<()> {
        let terms = self.segment(0)?.open_read(SegmentComponent::Terms).map_err(Error::broken)?;
        let terms = CompositeFile::open(&terms)?;
        let mut files = self.files();
        files.remove(TERMS_FILE);
        let mut keys = Vec::new();
        for field in FIELDS {
            let source = terms.open_read(field).expect("every field has been written");
            let source = TermDictionary::open(source)?;
            let mut stream = source.stream()?;
            let mut writer = DictionaryWriter::default();
            while let Some((term, info)) = stream.next() {
                writer.push(term, info);
                keys.extend((field == KEYS).then(|| KeyHash::of(term)));
            }
            let (index, pages) = writer.finish();
            files.extend(dictionary_files(field).into_iter().zip([index, pages]));
        }
        files.insert(FILTER_FILE.into(), KeyFilter::write(&keys).into());
        Ok(())
    }

    pub fn unpack(file: &Arc<CachedFile>) -> Result<(Self, SegmentHeader)> {
        let cut_short = || Error::broken("a segment is cut short");
        let cached = FileSlice::new(file.clone());
        let uncached = FileSlice::new(file.checked.clone());
        let prefix = uncached.read_bytes_slice(0..VARINT_BYTES.min(file.len()))?;
        let length = prost::decode_length_delimiter(prefix.as_slice()).map_err(Error::broken)?;
        let mut offset = prost::length_delimiter_len(length);
        let mut take = |length: usize| {
            let end = offset.checked_add(length).filter(|end| *end <= file.len());
            end.map(|end| std::mem::replace(&mut offset, end)..end).ok_or_else(cut_short)
        };
        let header = uncached.read_bytes_slice(take(length)?)?;
        let header = SegmentHeader::decode(header.as_slice()).map_err(Error::broken)?;
        if header.format != FORMAT {
            return Err(Error::broken(format!("a segment has format {}", header.format)));
        }
        let mut packed = BTreeMap::new();
        for (name, length) in &header.files {
            // A column is cached once it is opened, so its blocks would be counted twice.
            let whole = if name == COLUMNS_FILE { &uncached } else { &cached };
            packed.insert(name.clone(), whole.slice(take(*length as usize)?));
        }
        let bundle = Self { packed: packed.into(), ..Self::default() };
        bundle.files().insert(TERMS_FILE.into(), NO_TERMS.clone());
        Ok((bundle, header))
    }

    /// Whether a file begins as one of an earlier format does. Nothing is verified.
    pub fn is_outdated(file: &dyn File) -> bool {
        let format = || {
            let start = file.read(0..file.size_bytes().min(VARINT_BYTES + 2)).ok()?;
            let mut rest = start.as_slice();
            prost::decode_length_delimiter(&mut rest).ok()?;
            // The format is the header's first field, and takes two bytes.
            Some(SegmentHeader::decode(rest.get(..2)?).ok()?.format)
        };
        format().is_some_and(|format| (1..FORMAT).contains(&format))
    }

    pub fn dictionary(&self, field: Field) -> Result<Dictionary> {
        let [index, pages] = dictionary_files(field);
        Ok(Dictionary { index: self.part(&index)?, pages: self.part(&pages)? })
    }

    pub fn key_filter(&self) -> Result<FileSlice> {
        self.part(FILTER_FILE)
    }

    fn part(&self, name: &str) -> Result<FileSlice> {
        let missing = || Error::broken(format!("a segment has no file [{name}]"));
        self.packed.get(name).cloned().ok_or_else(missing)
    }

    /// tantivy's handle for reading or writing the files.
    pub fn segment(&self, documents: u32) -> Result<tantivy::Segment> {
        let index = tantivy::Index::create(self.clone(), SCHEMA.clone(), settings())?;
        Ok(index.new_segment().with_max_doc(documents))
    }

    fn files(&self) -> MutexGuard<'_, BTreeMap<String, Pieces>> {
        self.written.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn get(&self, path: &Path) -> std::result::Result<FileSlice, OpenReadError> {
        let name = name(path);
        let written = || self.files().get(&name).map(|it| FileSlice::new(Arc::new(it.joined())));
        let file = self.packed.get(&name).cloned().or_else(written);
        file.ok_or_else(|| OpenReadError::FileDoesNotExist(path.into()))
    }
}

/// The names of the index and the pages of a field's dictionary.
fn dictionary_files(field: Field) -> [String; 2] {
    ["index", "pages"].map(|part| format!("{part}{}", field.field_id()))
}

/// A bundle has one segment, so its files need not carry that segment's random id.
fn name(path: &Path) -> String {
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
        self.files().remove(&name(path));
        Ok(())
    }

    fn exists(&self, path: &Path) -> std::result::Result<bool, OpenReadError> {
        Ok(self.packed.contains_key(&name(path)) || self.files().contains_key(&name(path)))
    }

    fn open_write(&self, path: &Path) -> std::result::Result<WritePtr, OpenWriteError> {
        Ok(BufWriter::new(Box::new(NewFile {
            bundle: self.clone(),
            name: name(path),
            bytes: Pieces::default(),
        })))
    }

    fn atomic_read(&self, path: &Path) -> std::result::Result<Vec<u8>, OpenReadError> {
        let bytes = self.get(path)?.read_bytes();
        Ok(bytes.map_err(|error| OpenReadError::wrap_io_error(error, path.into()))?.to_vec())
    }

    /// These are tantivy's lists of segments and files, which a bundle has no need of.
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

struct NewFile {
    bundle: Bundle,
    name: String,
    bytes: Pieces,
}

impl Write for NewFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl TerminatingWrite for NewFile {
    fn terminate_ref(&mut self, _: AntiCallToken) -> io::Result<()> {
        self.bundle.files().insert(self.name.clone(), std::mem::take(&mut self.bytes));
        Ok(())
    }
}
