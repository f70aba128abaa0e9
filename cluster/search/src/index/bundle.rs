//! tantivy's files for one segment, in memory, and packed into one file.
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

use super::{FORMAT, Pieces, SCHEMA, seal, settings};
use crate::{Error, Result};

/// For each part of a mapping that a segment depends on, by its path, a digest of that part.
pub(super) type Basis = BTreeMap<String, u32>;

#[derive(Clone, Debug, Default)]
pub(super) struct Bundle(Arc<Mutex<BTreeMap<String, Pieces>>>);

impl Bundle {
    /// Takes the files out.
    pub fn pack(&self, documents: u32, basis: Basis) -> Pieces {
        let files = std::mem::take(&mut *self.files());
        let lengths = files.iter().map(|(name, file)| (name.clone(), file.size_bytes() as u64));
        let header = SegmentHeader { format: FORMAT, documents, basis, files: lengths.collect() };
        let mut packed = Pieces::from(header.encode_length_delimited_to_vec());
        files.into_values().for_each(|file| packed.append(file));
        seal::add(packed)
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
            bundle.files().insert(name, packed.slice(start..end).into());
            start = end;
        }
        Ok((bundle.segment(header.documents)?, header.basis))
    }

    /// tantivy's handle for reading or writing the files.
    pub fn segment(&self, documents: u32) -> Result<tantivy::Segment> {
        let index = tantivy::Index::create(self.clone(), SCHEMA.clone(), settings())?;
        Ok(index.new_segment().with_max_doc(documents))
    }

    fn files(&self) -> MutexGuard<'_, BTreeMap<String, Pieces>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn get(&self, path: &Path) -> std::result::Result<OwnedBytes, OpenReadError> {
        let file = self.files().get(&name(path)).map(Pieces::joined);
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
        Ok(self.files().contains_key(&name(path)))
    }

    fn open_write(&self, path: &Path) -> std::result::Result<WritePtr, OpenWriteError> {
        Ok(BufWriter::new(Box::new(NewFile {
            bundle: self.clone(),
            name: name(path),
            bytes: Pieces::default(),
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
