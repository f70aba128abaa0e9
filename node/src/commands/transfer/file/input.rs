//! Presents a file or standard input as a sequence of JSON texts that can be read more than once.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};

use anyhow::{Context, Result, bail, ensure};
use flate2::bufread::MultiGzDecoder;
use pawl_cluster::limits::MAX_BODY_BYTES;
use serde::Deserializer;
use serde::de::{Error, SeqAccess, Visitor};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use crate::progress::progress_bar;

const BYTE_ORDER_MARK: char = '\u{feff}';
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
/// The magic bytes of formats that must be converted first, each with advice for the user.
const UNSUPPORTED_FORMATS: [(&[u8], &str); 6] = [
    (b"\xff\xfe", "UTF-16 text; convert it to UTF-8"),
    (b"\xfe\xff", "UTF-16 text; convert it to UTF-8"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd; decompress it"),
    (b"\xfd7zXZ", "compressed with xz; decompress it"),
    (b"BZh", "compressed with bzip2; decompress it"),
    (b"PK\x03\x04", "a zip archive; extract it"),
];

pub(super) struct Input {
    pub name: String,
    file: File,
    /// Identifies the input, so that only an import of the same input resumes. It is the
    /// fingerprint of a regular file, or the hash of a pipe's content.
    pub source_id: String,
    /// The file's size and modification time when it was opened.
    fingerprint: String,
    /// A hash of the JSON texts, which does not depend on compression or line endings.
    pub digest: [u8; 32],
}

impl Input {
    pub fn open(path: &str) -> Result<Self> {
        let input = Self::open_seekable(path)?;
        let mut hasher = Sha256::new();
        input.for_each_json("read", |_, text| {
            hasher.update(text);
            Ok(())
        })?;
        Ok(Self { digest: hasher.finalize().into(), ..input })
    }

    /// Opens the input. A pipe can be read only once, so it is copied to a temporary file.
    fn open_seekable(path: &str) -> Result<Self> {
        if path == "-" {
            return Self::spool("standard input", io::stdin());
        }
        let file = File::open(path).with_context(|| format!("cannot read {path}"))?;
        let metadata = file.metadata()?;
        ensure!(!metadata.is_dir(), "{path} is a directory. If it is a backup, use `pawl restore`");
        if !metadata.is_file() {
            return Self::spool(path, file);
        }
        let fingerprint = fingerprint(&file)?;
        Ok(Self {
            name: path.into(),
            file,
            source_id: fingerprint.clone(),
            fingerprint,
            digest: [0; 32],
        })
    }

    fn spool(name: &str, mut pipe: impl Read) -> Result<Self> {
        let error_context = || {
            format!("cannot copy {name} to a temporary file; set TMPDIR to use another directory")
        };
        let mut file = tempfile::tempfile().with_context(error_context)?;
        io::copy(&mut pipe, &mut file).with_context(error_context)?;
        file.rewind()?;
        let mut hasher = Sha256::new();
        io::copy(&mut file, &mut hasher)?;
        Ok(Self {
            name: name.into(),
            source_id: format!("{:x}", hasher.finalize()),
            fingerprint: fingerprint(&file)?,
            file,
            digest: [0; 32],
        })
    }

    /// Calls `visit` with each non-blank line and its number, or with each item if the input is one
    /// JSON array. Fails at the end if the file has changed since it was opened. `title` labels the
    /// progress bar.
    pub fn for_each_json(
        &self,
        title: &str,
        mut visit: impl FnMut(u64, &str) -> Result<()>,
    ) -> Result<()> {
        (&self.file).rewind()?;
        let bar = progress_bar(title, self.file.metadata()?.len(), "{bytes} of {total_bytes}");
        let mut reader: Box<dyn BufRead> = Box::new(BufReader::new(bar.wrap_read(&self.file)));
        if reader.fill_buf()?.starts_with(GZIP_MAGIC) {
            reader = Box::new(BufReader::new(MultiGzDecoder::new(reader)));
        }

        let start = reader.fill_buf().with_context(|| format!("cannot read {}", self.name))?;
        if let Some((_, description)) =
            UNSUPPORTED_FORMATS.iter().find(|(magic, _)| start.starts_with(magic))
        {
            bail!("{} is {description} first", self.name);
        }

        let text = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start);
        if text.trim_ascii_start().starts_with(b"[") {
            let bom_len = start.len() - text.len();
            reader.consume(bom_len);
            self.for_each_item(reader, &mut visit)?;
        } else {
            self.for_each_line(reader, &mut visit)?;
        }
        bar.finish_and_clear();
        ensure!(
            fingerprint(&self.file)? == self.fingerprint,
            "{} changed while it was read",
            self.name
        );
        Ok(())
    }

    fn for_each_line(&self, mut reader: impl BufRead, visit: VisitFn<'_>) -> Result<()> {
        let mut line = String::new();
        for number in 1.. {
            line.clear();
            let error_context = || format!("line {number} of {}", self.name);
            match (&mut reader)
                .take(MAX_BODY_BYTES as u64)
                .read_line(&mut line)
                .with_context(error_context)?
            {
                0 => break,
                MAX_BODY_BYTES => {
                    bail!("{} is longer than {MAX_BODY_BYTES} bytes", error_context())
                }
                _ => {}
            }
            let text = line.trim_start_matches(BYTE_ORDER_MARK).trim();
            if !text.is_empty() {
                visit(number, text).with_context(error_context)?;
            }
        }
        Ok(())
    }

    fn for_each_item(&self, reader: impl Read, visit: VisitFn<'_>) -> Result<()> {
        let mut parser = serde_json::Deserializer::from_reader(reader);
        let mut failure = None;
        let parsed = parser.deserialize_seq(ArrayVisitor { visit, failure: &mut failure });
        match failure {
            Some((number, error)) => Err(error.context(format!("item {number} of {}", self.name))),
            None => parsed.and_then(|()| parser.end()).with_context(|| {
                format!("{} starts with `[`, but is not one JSON array", self.name)
            }),
        }
    }
}

fn fingerprint(file: &File) -> Result<String> {
    let metadata = file.metadata()?;
    Ok(format!("{} bytes, {:?}", metadata.len(), metadata.modified()?))
}

type VisitFn<'a> = &'a mut dyn FnMut(u64, &str) -> Result<()>;

/// Visits the items of an array as they are parsed, so that the array need not fit in memory.
struct ArrayVisitor<'a, 'b> {
    visit: VisitFn<'a>,
    /// The item number and error of a failed `visit`, which serde's error type cannot carry.
    failure: &'b mut Option<(u64, anyhow::Error)>,
}

impl<'de> Visitor<'de> for ArrayVisitor<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a JSON array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        for number in 1.. {
            let Some(item) = items.next_element::<Box<RawValue>>()? else { break };
            if let Err(error) = (self.visit)(number, item.get()) {
                *self.failure = Some((number, error));
                return Err(A::Error::custom("an item was rejected"));
            }
        }
        Ok(())
    }
}
