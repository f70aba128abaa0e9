//! tantivy's files for one segment, in memory, and packed into one run of bytes.
//!
//! ```text
//! length, SegmentHeader | the files, in the order of their names | CRC-32 of all before it
//! ```

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pawl_proto::SegmentHeader;
use prost::Message;
use tantivy::Directory;
use tantivy::directory::error::{DeleteError, OpenReadError, OpenWriteError};
use tantivy::directory::{
    AntiCallToken, FileHandle, OwnedBytes, TerminatingWrite, WatchCallback, WatchHandle, WritePtr,
};

use super::{FORMAT, SCHEMA, settings};
use crate::{Error, Result};

const CHECKSUM_BYTES: usize = 4;

/// For each part of a mapping that a segment depends on, by its path, a digest of that part.
pub(super) type Basis = BTreeMap<String, u32>;

#[derive(Clone, Debug, Default)]
pub(super) struct Bundle(Arc<Mutex<BTreeMap<String, OwnedBytes>>>);

impl Bundle {
    /// Takes the files out, each as soon as it is copied.
    pub fn pack(&self, documents: u32, basis: Basis) -> Vec<u8> {
        let files = std::mem::take(&mut *self.files());
        let lengths = files.iter().map(|(name, file)| (name.clone(), file.len() as u64)).collect();
        let header = SegmentHeader { format: FORMAT, documents, basis, files: lengths };
        let mut packed = header.encode_length_delimited_to_vec();
        packed.reserve_exact(files.values().map(|file| file.len()).sum::<usize>() + CHECKSUM_BYTES);
        files.into_values().for_each(|file| packed.extend_from_slice(&file));
        packed.extend(crc32fast::hash(&packed).to_le_bytes());
        packed
    }

    pub fn is_whole(packed: &[u8]) -> bool {
        let split = packed.split_last_chunk::<CHECKSUM_BYTES>();
        split.is_some_and(|(rest, checksum)| crc32fast::hash(rest).to_le_bytes() == *checksum)
    }

    pub fn unpack(packed: &OwnedBytes) -> Result<(tantivy::Segment, Basis)> {
        let mut rest = packed.as_slice();
        let header = SegmentHeader::decode_length_delimited(&mut rest).map_err(Error::broken)?;
        if header.format != FORMAT {
            return Err(Error::broken(format!("a segment has format {}", header.format)));
        }
        let (bundle, mut start) = (Self::default(), packed.len() - rest.len());
        for (name, length) in header.files {
            let end = start.checked_add(length as usize).filter(|end| *end <= packed.len());
            let end = end.ok_or_else(|| Error::broken("a segment is cut short"))?;
            bundle.files().insert(name, packed.slice(start..end));
            start = end;
        }
        Ok((bundle.segment(header.documents)?, header.basis))
    }

    /// tantivy's handle for reading or writing the files.
    pub fn segment(&self, documents: u32) -> Result<tantivy::Segment> {
        let index = tantivy::Index::create(self.clone(), SCHEMA.clone(), settings())?;
        Ok(index.new_segment().with_max_doc(documents))
    }

    fn files(&self) -> MutexGuard<'_, BTreeMap<String, OwnedBytes>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn get(&self, path: &Path) -> std::result::Result<OwnedBytes, OpenReadError> {
        let file = self.files().get(&name(path)).cloned();
        file.ok_or_else(|| OpenReadError::FileDoesNotExist(path.into()))
    }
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
        Ok(self.get(path).is_ok())
    }

    fn open_write(&self, path: &Path) -> std::result::Result<WritePtr, OpenWriteError> {
        Ok(BufWriter::new(Box::new(NewFile {
            bundle: self.clone(),
            name: name(path),
            bytes: Vec::new(),
        })))
    }

    fn atomic_read(&self, path: &Path) -> std::result::Result<Vec<u8>, OpenReadError> {
        Ok(self.get(path)?.to_vec())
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
    bytes: Vec<u8>,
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
        let bytes = OwnedBytes::new(std::mem::take(&mut self.bytes));
        self.bundle.files().insert(self.name.clone(), bytes);
        Ok(())
    }
}
