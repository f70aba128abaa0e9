//! Stores the list of the table's files.
//!
//! There are two copies, each a checksum and then a `TableManifest`. They are overwritten one after
//! the other, so a crash leaves at least one whole, and the newest whole one counts.

use std::io;
use std::sync::Arc;

use pawl_proto::TableManifest;
use prost::Message;

use super::checksum;
use crate::storage::directory::{Directory, is_out_of_space, read_all, write_all};

const NAMES: [&str; 2] = ["manifest-1", "manifest-2"];

pub(super) struct ManifestFiles {
    directory: Arc<dyn Directory>,
    /// The current manifest, as it is stored.
    stored: Vec<u8>,
    /// The copy to overwrite first. The other is known to be whole.
    first: usize,
}

impl ManifestFiles {
    /// Reads the newest manifest, if either copy is whole, and makes it durable: a process that was
    /// killed may have left it unsynced.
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
        let is_first_ever = self.stored.is_empty();
        (self.stored, self.first) = (stored, 1 - self.first);
        if is_first_ever {
            self.directory.sync().await?;
        }
        self.write_other_copy().await
    }

    /// Rewrites a copy that is damaged, and returns whether there was one.
    pub async fn scrub(&mut self) -> io::Result<bool> {
        if self.stored.is_empty() {
            return Ok(false);
        }
        let mut was_damaged = false;
        for copy in [self.first, 1 - self.first] {
            if let Ok(file) = self.directory.open(NAMES[copy]) {
                file.evict(0, self.stored.len());
            }
            if read_all(self.directory.as_ref(), NAMES[copy])? != self.stored {
                (self.first, was_damaged) = (copy, true);
                write_all(self.directory.as_ref(), NAMES[copy], &self.stored).await?;
                self.directory.sync().await?;
            }
        }
        Ok(was_damaged)
    }

    /// Keeps copies that fail their checksum, since nothing else says how the files fit together.
    /// A crash during the very first write leaves just one, which is of no use.
    fn quarantine(&self) -> io::Result<()> {
        let names = self.directory.list()?;
        if NAMES.iter().all(|name| names.iter().any(|it| it == name)) {
            NAMES
                .iter()
                .try_for_each(|name| self.directory.rename(name, &format!("{name}.damaged")))?;
        }
        Ok(())
    }

    /// Brings the other copy up to date. A full disk leaves that to the next write or scrub.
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
