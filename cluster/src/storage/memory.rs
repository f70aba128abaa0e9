//! An in-memory [`Directory`] for unit tests. Unlike the simulator's, it never loses a write.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex};

use futures::FutureExt;
use futures::future::{BoxFuture, ready};

use super::{Directory, File, Table};
use crate::limits::Sizes;

#[derive(Default)]
pub(crate) struct MemoryDirectory(pub Mutex<BTreeMap<String, Arc<MemoryFile>>>);

#[derive(Default)]
pub(crate) struct MemoryFile(pub Mutex<Vec<u8>>);

impl MemoryDirectory {
    pub fn table(self: &Arc<Self>) -> Arc<Table> {
        let table = Table::open(self.clone(), Sizes::default(), Arc::default());
        Arc::new(table.now_or_never().unwrap().unwrap())
    }

    pub fn duplicate(&self) -> Arc<Self> {
        let copy = |(name, file): (&String, &Arc<MemoryFile>)| {
            (name.clone(), Arc::new(MemoryFile(file.0.lock().unwrap().clone().into())))
        };
        Arc::new(Self(Mutex::new(self.0.lock().unwrap().iter().map(copy).collect())))
    }

    /// Flips one bit in every occurrence of `pattern`, and returns the number of occurrences.
    pub fn corrupt(&self, pattern: &[u8]) -> usize {
        let mut count = 0;
        for file in self.0.lock().unwrap().values() {
            let mut bytes = file.0.lock().unwrap();
            while let Some(at) = bytes.windows(pattern.len()).position(|it| it == pattern) {
                bytes[at] ^= 1;
                count += 1;
            }
        }
        count
    }
}

/// An empty table.
pub(crate) fn memory_table() -> Arc<Table> {
    Arc::<MemoryDirectory>::default().table()
}

impl Directory for MemoryDirectory {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.0.lock().unwrap().keys().cloned().collect())
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(self.0.lock().unwrap().get(name).ok_or(ErrorKind::NotFound)?.clone())
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(self.0.lock().unwrap().entry(name.into()).or_default().clone())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.0.lock().unwrap().remove(name).map(drop).ok_or(ErrorKind::NotFound.into())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut files = self.0.lock().unwrap();
        let file = files.remove(from).ok_or(ErrorKind::NotFound)?;
        files.insert(to.into(), file);
        Ok(())
    }

    fn sync(&self) -> BoxFuture<'_, io::Result<()>> {
        ready(Ok(())).boxed()
    }

    fn free_bytes(&self) -> io::Result<u64> {
        Ok(u64::MAX)
    }
}

impl File for MemoryFile {
    fn length(&self) -> io::Result<u64> {
        Ok(self.0.lock().unwrap().len() as u64)
    }

    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let bytes = self.0.lock().unwrap();
        let read = bytes.get(offset as usize..offset as usize + length);
        Ok(read.ok_or(ErrorKind::UnexpectedEof)?.to_vec())
    }

    fn read_if_cached(&self, _: u64, _: usize) -> Option<Vec<u8>> {
        None
    }

    fn evict(&self) {}

    fn write(&self, offset: u64, written: &[u8]) -> io::Result<()> {
        let mut bytes = self.0.lock().unwrap();
        let end = offset as usize + written.len();
        let length = bytes.len().max(end);
        bytes.resize(length, 0);
        bytes[offset as usize..end].copy_from_slice(written);
        Ok(())
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.0.lock().unwrap().resize(length as usize, 0);
        Ok(())
    }

    fn sync(&self) -> BoxFuture<'_, io::Result<()>> {
        ready(Ok(())).boxed()
    }
}
