//! Reads and writes the files of a backup. This module defines the backup format.
//!
//! | file                  | contents                                                       |
//! | --------------------- | -------------------------------------------------------------- |
//! | `manifest.json`       | The format version, and the SHA-256 of every other file.       |
//! | `metadata`            | One `BackupMetadata` message.                                  |
//! | `configuration`       | One `Configuration` message, if the cluster has had any.       |
//! | `INDEXID-SHARD.pages` | A sequence of `DumpPage` messages. `SHARD` is a number or `locks`. |
//!
//! Each protobuf message is preceded by its length, as a big-endian `u32`. The manifest is written
//! last, so a directory without a manifest is not a backup.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use pawl_cluster::limits::MAX_BODY_BYTES;
use pawl_cluster::system::private;
use pawl_proto::{BACKUP_FORMAT, PartitionId};
use prost::Message;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

pub(super) const METADATA: &str = "metadata";
pub(super) const CONFIGURATION: &str = "configuration";
const MANIFEST: &str = "manifest.json";

pub(super) fn file_name(partition: PartitionId) -> String {
    format!("{}-{}.pages", partition.index, super::partition_name(partition))
}

/// Creates the backup directory, or accepts an existing empty one. Only its owner may read it,
/// because it will contain password hashes.
pub(crate) fn create(directory: &Path) -> Result<()> {
    private::create_dir(directory)?;
    ensure!(directory.read_dir()?.next().is_none(), "the directory is not empty");
    // This can fail on a mount point that belongs to another user. The files are private anyway.
    private::restrict(directory).ok();
    Ok(())
}

pub(super) struct BackupFileWriter {
    name: String,
    /// The file is opened for each write, because a backup may have thousands in progress.
    path: PathBuf,
    hasher: Sha256,
}

impl BackupFileWriter {
    /// Creates the file, replacing any existing file of that name.
    pub fn create(directory: &Path, name: &str) -> Result<Self> {
        let path = directory.join(name);
        private::create_file(&path).with_context(|| format!("cannot write {name}"))?;
        Ok(Self { name: name.into(), path, hasher: Sha256::new() })
    }

    pub fn push(&mut self, message: &[u8]) -> Result<()> {
        let parts = [&u32::try_from(message.len())?.to_be_bytes(), message];
        parts.iter().for_each(|bytes| self.hasher.update(bytes));
        self.with_file(|mut file| parts.iter().try_for_each(|bytes| file.write_all(bytes)))
    }

    /// Syncs the file, and returns its name and checksum.
    pub fn finish(self) -> Result<(String, String)> {
        self.with_file(|file| file.sync_all())?;
        Ok((self.name, hex(self.hasher)))
    }

    fn with_file(&self, action: impl FnOnce(File) -> std::io::Result<()>) -> Result<()> {
        let file = File::options().append(true).open(&self.path);
        file.and_then(action).with_context(|| format!("cannot write {}", self.name))
    }
}

#[derive(Deserialize, Serialize)]
pub(super) struct Manifest {
    format: u32,
    sha256: BTreeMap<String, String>,
}

impl Manifest {
    /// Writes the manifest atomically, which marks the backup as complete.
    pub fn write(directory: &Path, sha256: BTreeMap<String, String>) -> Result<()> {
        let partial = directory.join(MANIFEST).with_extension("partial");
        let directory_file = File::open(directory)?;
        let mut file = private::create_file(&partial)?;
        writeln!(
            file,
            "{}",
            serde_json::to_string_pretty(&Self { format: BACKUP_FORMAT, sha256 })?
        )?;

        // Sync the directory before the rename, so that the manifest cannot survive a crash without
        // the other files. Afterwards, sync the rename and the directory's own entry.
        file.sync_all().and_then(|()| directory_file.sync_all())?;
        fs::rename(partial, directory.join(MANIFEST))?;
        Ok(directory_file.sync_all().and_then(|()| File::open(directory.join(".."))?.sync_all())?)
    }

    pub fn read(directory: &Path) -> Result<Self> {
        ensure!(directory.is_dir(), "no such directory");
        ensure!(
            directory.join(MANIFEST).exists(),
            "{MANIFEST} is missing, so this is not a backup, or the backup did not finish"
        );

        // Check the format version first, because another format may have other fields.
        let damaged = || format!("{MANIFEST} is damaged");
        let json: Value =
            serde_json::from_slice(&fs::read(directory.join(MANIFEST))?).with_context(damaged)?;
        let format = json["format"].as_u64().with_context(damaged)?;
        ensure!(
            format == u64::from(BACKUP_FORMAT),
            "the backup has format {format}, but this release reads format {BACKUP_FORMAT}"
        );
        serde_json::from_value(json).with_context(damaged)
    }

    pub fn lists(&self, name: &str) -> bool {
        self.sha256.contains_key(name)
    }

    /// Verifies and decodes a file that holds one message.
    pub fn decode<M: Message + Default>(&self, directory: &Path, name: &str) -> Result<M> {
        let mut encoded = Vec::new();
        self.for_each_message(directory, name, |message| {
            encoded.extend(message);
            Ok(())
        })?;
        Ok(M::decode(&encoded[..])?)
    }

    /// Calls `visit` with each message of a file. The checksum is verified only at the end, so
    /// `visit` may see damaged messages before this fails.
    pub fn for_each_message(
        &self,
        directory: &Path,
        name: &str,
        mut visit: impl FnMut(Bytes) -> Result<()>,
    ) -> Result<()> {
        let expected =
            self.sha256.get(name).with_context(|| format!("{MANIFEST} does not list {name}"))?;
        let file =
            File::open(directory.join(name)).with_context(|| format!("cannot read {name}"))?;
        let mut file = BufReader::new(file);
        let mut hasher = Sha256::new();
        while let Some(message) =
            next_message(&mut file, &mut hasher).with_context(|| format!("{name} is damaged"))?
        {
            visit(message)?;
        }
        ensure!(hex(hasher) == *expected, "{name} is damaged: its checksum does not match");
        Ok(())
    }
}

fn next_message(file: &mut BufReader<File>, hasher: &mut Sha256) -> Result<Option<Bytes>> {
    if file.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut length = [0; 4];
    file.read_exact(&mut length)?;
    let bytes = u32::from_be_bytes(length) as usize;
    ensure!(bytes <= MAX_BODY_BYTES, "a message has an invalid length of {bytes} bytes");
    let mut message = vec![0; bytes];
    file.read_exact(&mut message).context("the file is truncated")?;
    hasher.update(length);
    hasher.update(&message);
    Ok(Some(message.into()))
}

fn hex(hasher: Sha256) -> String {
    hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
}
