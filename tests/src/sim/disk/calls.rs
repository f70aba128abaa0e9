//! Implements the storage traits [`Directory`] and [`File`] on the simulated disk.
//!
//! The message of an injected power cut or sync failure must contain "simulated". That is how the
//! simulator tells the resulting halt from one that a bug caused.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use pawl_cluster::storage::{Directory, File};
use rand::RngExt;

use super::volatile::{DirectoryChange, FileChange, SharedInode};
use super::{Device, DirectoryKind, DiskSpeed, PAGE_BYTES, SimDisk};
use crate::sim::workers::is_in_machine;

/// Linux's `EIO`.
const EIO: i32 = 5;

pub(super) struct SimDirectory {
    pub disk: SimDisk,
    pub kind: DirectoryKind,
}

struct SimFile {
    disk: SimDisk,
    inode: SharedInode,
}

impl Device {
    /// Counts a mutating call, or fails it if the power has been cut.
    fn begin_call(&mut self) -> io::Result<()> {
        if self.calls_until_power_cut == Some(0) {
            return Err(io::Error::other("the simulated power has failed"));
        }
        self.calls += 1;
        self.calls_until_power_cut = self.calls_until_power_cut.map(|calls| calls - 1);
        Ok(())
    }
}

impl SimDisk {
    /// Waits for as long as a sync takes. If the sync fails, the changes stay pending, so any of
    /// them may or may not reach the disk.
    async fn wait_for_sync(&self) -> io::Result<()> {
        self.device().begin_call()?;

        self.wait(|disk| disk.device().speed).await;
        match std::mem::take(&mut self.device().fails_next_sync) {
            true => Err(io::Error::other("the simulated sync failed")),
            false => Ok(()),
        }
    }
}

impl SimDirectory {
    fn inode(&self, name: &str) -> io::Result<SharedInode> {
        self.disk
            .device()
            .directory(self.kind)
            .current
            .get(name)
            .cloned()
            .ok_or(ErrorKind::NotFound.into())
    }

    fn change(&self, removed: Option<&str>, added: Option<(&str, SharedInode)>) -> io::Result<()> {
        let mut device = self.disk.device();
        device.begin_call()?;
        let (removed, added) =
            (removed.map(String::from), added.map(|(name, it)| (name.into(), it)));
        device.directory(self.kind).change(DirectoryChange { removed, added });
        Ok(())
    }
}

impl Directory for SimDirectory {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.disk.device().directory(self.kind).current.keys().cloned().collect())
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(SimFile { disk: self.disk.clone(), inode: self.inode(name)? }))
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        if self.inode(name).is_err() {
            if self.free_bytes()? == 0 {
                return Err(ErrorKind::StorageFull.into());
            }
            self.change(None, Some((name, SharedInode::default())))?;
        }
        self.open(name)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.inode(name)?;
        self.change(Some(name), None)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.change(Some(from), Some((to, self.inode(from)?)))
    }

    fn sync(&self) -> BoxFuture<'_, io::Result<()>> {
        async {
            let change_count = self.disk.device().directory(self.kind).change_count();
            self.disk.wait_for_sync().await?;
            self.disk.device().directory(self.kind).sync(change_count);
            Ok(())
        }
        .boxed()
    }

    fn free_bytes(&self) -> io::Result<u64> {
        Ok(self.disk.device().free_bytes())
    }
}

impl SimFile {
    fn read_bytes(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let (start, end) = (offset as usize, offset as usize + length);
        let garbled = self.disk.device().garbled_text;
        let inode = self.inode.lock();
        if let Some(cached) = inode.page_cache.as_ref().and_then(|it| it.get(start..end)) {
            return Ok(cached.to_vec());
        }
        if inode.bad_pages.range(start / PAGE_BYTES..end.div_ceil(PAGE_BYTES)).next().is_some() {
            return Err(io::Error::from_raw_os_error(EIO));
        }
        let mut bytes =
            inode.bytes.current.get(start..end).ok_or(ErrorKind::UnexpectedEof)?.to_vec();
        if let Some(at) = garbled.and_then(|text| super::find_bytes(&bytes, text)) {
            bytes[at] ^= 1;
        }
        Ok(bytes)
    }
}

impl File for SimFile {
    fn length(&self) -> io::Result<u64> {
        Ok(self.inode.lock().bytes.current.len() as u64)
    }

    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        assert!(!is_in_machine(), "a state machine waits for the disk");
        self.read_bytes(offset, length)
    }

    fn read_if_cached(&self, offset: u64, length: usize) -> Option<Vec<u8>> {
        let is_cached = {
            let device = &mut *self.disk.device();
            device.read_speed == DiskSpeed::Normal && device.rng.random_bool(device.cache_hit_ratio)
        };
        is_cached.then(|| self.read_bytes(offset, length).ok())?
    }

    fn evict(&self) {
        self.inode.lock().page_cache = None;
    }

    /// A write that runs out of space stores the bytes that fit, and then fails.
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut device = self.disk.device();
        device.begin_call()?;
        let free_bytes = device.free_bytes();
        let inode = &mut *self.inode.lock();
        let max_length = (inode.bytes.current.len() as u64).saturating_add(free_bytes);
        let fitting = &bytes[..max_length.saturating_sub(offset).min(bytes.len() as u64) as usize];
        if !fitting.is_empty() {
            let (start, end) = (offset as usize, offset as usize + fitting.len());
            inode
                .bad_pages
                .retain(|page| !(start / PAGE_BYTES..end.div_ceil(PAGE_BYTES)).contains(page));
            inode.bytes.change(FileChange::Write(start, fitting.to_vec()));
        }
        if fitting.len() < bytes.len() { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.disk.device().begin_call()?;
        self.inode.lock().bytes.change(FileChange::Truncate(length as usize));
        Ok(())
    }

    fn sync(&self) -> BoxFuture<'_, io::Result<()>> {
        async {
            let change_count = self.inode.lock().bytes.change_count();
            self.disk.wait_for_sync().await?;
            self.inode.lock().bytes.sync(change_count);
            Ok(())
        }
        .boxed()
    }
}
