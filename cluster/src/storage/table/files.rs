//! The set of files that make up the table, and atomic changes to that set.
//!
//! A change first writes and syncs its new files, then replaces the manifest, and only then removes
//! the files that it has made obsolete. A crash at any point leaves either the old table or the new
//! one, and possibly some files that the manifest does not list.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use pawl_proto::{TableFileInfo, TableManifest, TableRun, TableSlice};

use super::block::FileIndex;
use super::builder::{BuiltFile, metadata_offsets, values_offset};
use super::cache::{Block, TableCache, file_name, file_number};
use super::file::TableFile;
use super::keys;
use super::manifest::ManifestFiles;
use super::run::{FileSlice, SortedRun};
use crate::counters::Counter;
use crate::storage::directory::{Directory, remove_if_present};
use crate::storage::{Result, StorageError, lock};

/// The runs at one moment, newest first. Their files are not removed while a reader holds this.
pub(super) type SortedRuns = Arc<[SortedRun]>;

pub(super) struct FileSet {
    cache: Arc<TableCache>,
    runs: Mutex<SortedRuns>,
    /// The next number for a file or a run, which share one sequence.
    next_number: AtomicU64,
    state: tokio::sync::Mutex<State>,
}

struct State {
    manifest: ManifestFiles,
    generation: u64,
    /// Files that the manifest no longer lists, and that a reader may still be using.
    obsolete: Vec<Arc<TableFile>>,
    /// The new files of a commit that failed. Its manifest may have reached the disk all the same,
    /// so they can be removed only after a later commit has succeeded.
    abandoned: Vec<Arc<TableFile>>,
    /// Files that the manifest did not list at startup. Usually a crash left them behind. But if
    /// the manifest was lost or is outdated, they may be the last copy of their rows.
    unlisted: Vec<u64>,
}

impl FileSet {
    pub async fn open(cache: Arc<TableCache>) -> Result<Self> {
        let (manifest_files, manifest) = ManifestFiles::open(cache.directory.clone()).await?;
        let manifest = manifest.unwrap_or_default();

        // Never reuse the number of an existing file, even if the manifest does not know of it.
        let mut unlisted: Vec<u64> =
            cache.directory.list()?.iter().filter_map(|name| file_number(name)).collect();
        let mut next_number =
            unlisted.iter().map(|number| number + 1).fold(manifest.next_file, Ord::max);

        let file =
            |info: TableFileInfo| (info.number, Arc::new(TableFile::new(info, cache.clone())));
        let listed: BTreeMap<u64, Arc<TableFile>> = manifest.files.into_iter().map(file).collect();
        unlisted.retain(|number| !listed.contains_key(number));
        let slice = |slice: &TableSlice| {
            Some(FileSlice {
                file: listed.get(&slice.file)?.clone(),
                keys: keys::decode(&slice.keys),
            })
        };
        let mut runs = Vec::new();
        for TableRun { slices, unreadable_ranges } in &manifest.runs {
            let slices = slices.iter().map(slice).collect::<Option<_>>();
            let slices = slices
                .ok_or_else(|| StorageError::malformed("a table run refers to an unlisted file"))?;
            runs.push(SortedRun {
                id: next_number,
                slices,
                unreadable_ranges: unreadable_ranges.iter().map(keys::decode).collect(),
            });
            next_number += 1;
        }

        let state = State {
            manifest: manifest_files,
            generation: manifest.generation,
            obsolete: Vec::new(),
            abandoned: Vec::new(),
            unlisted,
        };
        Ok(Self {
            cache,
            runs: Mutex::new(runs.into()),
            next_number: next_number.into(),
            state: state.into(),
        })
    }

    pub fn runs(&self) -> SortedRuns {
        self.cache.counters.lock(&self.runs, Counter::CacheLockWaits).clone()
    }

    pub fn cache(&self) -> &TableCache {
        &self.cache
    }

    pub fn directory(&self) -> &dyn Directory {
        self.cache.directory.as_ref()
    }

    pub fn new_number(&self) -> u64 {
        self.next_number.fetch_add(1, Ordering::Relaxed)
    }

    /// Writes and syncs a file. It does not become part of the table until it is committed.
    pub async fn write(&self, built: BuiltFile) -> io::Result<FileSlice> {
        let info = TableFileInfo { number: self.new_number(), ..built.info };
        let written = async {
            let file = self.directory().create(&file_name(info.number))?;
            let [first, second] = metadata_offsets(&info);
            file.write(first, &built.metadata)?;
            file.write(values_offset(&info), &built.values)?;
            file.write(second, &built.metadata)?;
            file.sync().await
        };
        let written = written.await;

        let slice = FileSlice {
            file: Arc::new(TableFile::new(info, self.cache.clone())),
            keys: built.keys,
        };
        if let Err(error) = written {
            self.remove(&slice.file)?;
            return Err(error);
        }

        // Every write will need the index at once, and should not have to wait for a prefetch.
        let index = Bytes::copy_from_slice(&built.metadata[info.index.offset as usize..]);
        let index = FileIndex::decode(index).expect("the builder's index is valid");
        self.cache.insert(slice.file.index_id(), Block::Index(index.into()));
        Ok(slice)
    }

    /// Applies `change` to the runs, atomically and durably. `new` lists the files that it adds.
    pub async fn commit(
        &self,
        new: &[FileSlice],
        change: impl FnOnce(&mut Vec<SortedRun>),
    ) -> io::Result<()> {
        let state = &mut *self.state.lock().await;
        let mut runs = self.runs().to_vec();
        let before = files_of(&runs);
        change(&mut runs);
        runs.retain(|run| !run.is_empty());
        let after = files_of(&runs);

        state.generation += 1;
        let manifest = TableManifest {
            generation: state.generation,
            next_file: self.next_number.load(Ordering::Relaxed),
            files: after.values().map(|file| file.info).collect(),
            runs: runs.iter().map(encode).collect(),
        };
        let written = async {
            // The new files' names must be durable before the manifest that lists them.
            self.directory().sync().await?;
            state.manifest.write(&manifest).await
        };
        if let Err(error) = written.await {
            state.abandoned.extend(new.iter().map(|slice| slice.file.clone()));
            return Err(error);
        }

        // The change is durable, so readers may now see it.
        *lock(&self.runs) = runs.into();
        state.obsolete.append(&mut state.abandoned);
        let dropped = before.into_iter().filter(|(number, _)| !after.contains_key(number));
        state.obsolete.extend(dropped.map(|(_, file)| file));
        Ok(())
    }

    /// Removes the obsolete files that no reader uses any more.
    pub async fn remove_obsolete(&self) -> io::Result<()> {
        // Abandoned files become obsolete only through a successful commit, so make an empty one.
        if !self.state.lock().await.abandoned.is_empty() {
            self.commit(&[], |_| {}).await?;
        }

        let obsolete = &mut self.state.lock().await.obsolete;
        let mut unused = obsolete.extract_if(.., |file| Arc::strong_count(file) == 1);
        unused.try_for_each(|file| self.remove(&file))
    }

    /// Removes a file that no manifest lists. A file that could not be read completely is renamed
    /// to `NAME.damaged` instead.
    pub fn remove(&self, file: &TableFile) -> io::Result<()> {
        let name = file_name(file.info.number);
        self.cache.close(file.info.number);
        self.cache.remove(file.index_id());
        if file.must_preserve()
            && self.directory().rename(&name, &format!("{name}.damaged")).is_ok()
        {
            tracing::warn!("kept the damaged table file {name} as {name}.damaged");
        }
        remove_if_present(self.directory(), &name)
    }

    pub async fn has_unlisted(&self) -> bool {
        !self.state.lock().await.unlisted.is_empty()
    }

    pub async fn remove_unlisted(&self) -> io::Result<()> {
        let unlisted = std::mem::take(&mut self.state.lock().await.unlisted);
        unlisted
            .into_iter()
            .try_for_each(|number| remove_if_present(self.directory(), &file_name(number)))
    }

    pub async fn scrub_manifest(&self) -> io::Result<()> {
        if self.state.lock().await.manifest.scrub().await? {
            tracing::warn!("restored a damaged copy of the table's manifest");
            self.cache.counters.increment(Counter::TableMetadataRepaired);
        }
        Ok(())
    }
}

/// Returns the files that `runs` use, by number.
pub(super) fn files_of(runs: &[SortedRun]) -> BTreeMap<u64, Arc<TableFile>> {
    let slices = runs.iter().flat_map(|run| &run.slices);
    slices.map(|slice| (slice.file.info.number, slice.file.clone())).collect()
}

pub(crate) fn encode(run: &SortedRun) -> TableRun {
    assert!(
        run.slices.is_sorted_by(|one, next| one.keys.end <= next.keys.start),
        "a run is sorted"
    );
    let slice = |slice: &FileSlice| TableSlice {
        file: slice.file.info.number,
        keys: keys::encode(&slice.keys),
    };
    TableRun {
        slices: run.slices.iter().map(slice).collect(),
        unreadable_ranges: run.unreadable_ranges.iter().map(keys::encode).collect(),
    }
}
