//! Stores the manifest, which lists the table's runs and files.
//!
//! There are two copies, each consisting of a checksum followed by a `TableManifest`. They are
//! overwritten one after the other, so a crash leaves at least one intact. The intact copy with the
//! higher generation is the current manifest.

use std::io;
use std::sync::Arc;

use pawl_proto::TableManifest;
use prost::Message;

use super::checksum;
use crate::storage::directory::{Directory, is_out_of_space, read_all, write_all};

const NAMES: [&str; 2] = ["manifest-1", "manifest-2"];

pub(super) struct ManifestFiles {
    directory: Arc<dyn Directory>,
    /// The current manifest, encoded and with its checksum. Empty if there is none yet.
    stored: Vec<u8>,
    /// The copy to overwrite first. The other is known to be intact.
    first: usize,
}

impl ManifestFiles {
    /// Reads the newest intact manifest, if there is one. Also syncs it, because a killed process
    /// may have left it unsynced.
    pub async fn open(directory: Arc<dyn Directory>) -> io::Result<(Self, Option<TableManifest>)> {
        let mut files = Self { directory, stored: Vec::new(), first: 0 };
        let mut newest: Option<TableManifest> = None;
        for (copy, name) in NAMES.into_iter().enumerate() {
            let stored = read_all(files.directory.as_ref(), name)?;
            if let Some(manifest) = decode(&stored)
                && newest.as_ref().is_none_or(|newest| newest.generation < manifest.generation)
            {
                (newest, files.stored, files.first) = (Some(manifest), stored, 1 - copy);
            }
        }

        if newest.is_some() {
            files.directory.open(NAMES[1 - files.first])?.sync().await?;
            files.write_other_copy().await?;
        } else {
            files.quarantine()?;
        }
        Ok((files, newest))
    }

    /// Replaces the manifest. After an error, a restart may find either the old one or the new.
    pub async fn write(&mut self, manifest: &TableManifest) -> io::Result<()> {
        let encoded = manifest.encode_to_vec();
        let stored = [&checksum(&encoded).to_le_bytes(), &encoded[..]].concat();
        write_all(self.directory.as_ref(), NAMES[self.first], &stored).await?;

        // The new manifest is durable, so the other copy may now be overwritten.
        let is_first_ever = self.stored.is_empty();
        self.stored = stored;
        self.first = 1 - self.first;
        if is_first_ever {
            self.directory.sync().await?;
        }
        self.write_other_copy().await
    }

    /// Rewrites any damaged copy, and returns whether there was one.
    pub async fn scrub(&mut self) -> io::Result<bool> {
        if self.stored.is_empty() {
            return Ok(false);
        }
        let mut was_damaged = false;
        for copy in [self.first, 1 - self.first] {
            if let Ok(file) = self.directory.open(NAMES[copy]) {
                file.evict();
            }
            if read_all(self.directory.as_ref(), NAMES[copy])? != self.stored {
                self.first = copy;
                was_damaged = true;
                write_all(self.directory.as_ref(), NAMES[copy], &self.stored).await?;
                self.directory.sync().await?;
            }
        }
        Ok(was_damaged)
    }

    /// Preserves both invalid copies under other names, since nothing else records how the files
    /// fit together. A single invalid copy is what a crash during the very first write leaves, and
    /// is not worth keeping.
    fn quarantine(&self) -> io::Result<()> {
        let names = self.directory.list()?;
        if NAMES.iter().all(|name| names.iter().any(|it| it == name)) {
            NAMES
                .iter()
                .try_for_each(|name| self.directory.rename(name, &format!("{name}.damaged")))?;
        }
        Ok(())
    }

    /// Brings the other copy up to date. If the disk is full, that is left to the next write or
    /// scrub.
    async fn write_other_copy(&mut self) -> io::Result<()> {
        let written = async {
            write_all(self.directory.as_ref(), NAMES[self.first], &self.stored).await?;
            self.directory.sync().await
        };
        written.await.or_else(|error| if is_out_of_space(&error) { Ok(()) } else { Err(error) })
    }
}

pub(crate) fn decode(stored: &[u8]) -> Option<TableManifest> {
    let (expected, encoded) = stored.split_first_chunk()?;
    (u64::from_le_bytes(*expected) == checksum(encoded))
        .then(|| TableManifest::decode(encoded).ok())?
}
