//! Reads NDJSON. A line is one of:
//!
//! - `{"_index":…,"_definition":{…}}`, as an export has before each index's documents
//! - `{"_index":…,"_id":…,"_source":{…}}`, as an export or elasticdump writes a document
//! - any other object, which is a source by itself

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use pawl_cluster::limits::BODY_BYTES;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::loader::Batch;
use super::progress::Progress;
use super::{Document, definition, say};
use crate::cli::ImportArgs;
use crate::progress::bar;
use crate::remote::Remote;

/// What tells the kinds of line apart.
#[derive(Deserialize)]
struct Kind {
    #[serde(rename = "_index")]
    index: Option<String>,
    #[serde(rename = "_definition")]
    definition: Option<Map<String, Value>>,
    #[serde(rename = "_source")]
    source: Option<IgnoredAny>,
}

/// An index that the file fills.
struct Filled {
    progress: Progress,
    definition: Map<String, Value>,
    batch: Batch,
}

struct Import<'a> {
    args: &'a ImportArgs,
    target: &'a Remote,
    /// Tells this file from another. Standard input has none, and is always read from its start.
    origin: Option<String>,
    indices: BTreeMap<String, Filled>,
}

pub(super) fn import(args: &ImportArgs, target: &Remote) -> Result<()> {
    let (input, bytes, origin): (Box<dyn Read>, _, _) = if args.source == "-" {
        (Box::new(std::io::stdin()), 0, None)
    } else {
        let file =
            File::open(&args.source).with_context(|| format!("cannot read {}", args.source))?;
        let about = file.metadata()?;
        let origin = format!("{} bytes, {:?}", about.len(), about.modified()?);
        (Box::new(file), about.len(), about.is_file().then_some(origin))
    };
    target.greet().context("cannot reach Pawl")?;
    let bar = bar(&args.source, bytes, "{bytes} of {total_bytes}");
    let (mut input, mut line) = (BufReader::new(bar.wrap_read(input)), String::new());
    let mut import = Import { args, target, origin, indices: BTreeMap::new() };
    let mut number = 0;
    loop {
        number += 1;
        line.clear();
        let about = || format!("line {number} of {}", args.source);
        if (&mut input).take(BODY_BYTES as u64).read_line(&mut line).with_context(about)? == 0 {
            break;
        }
        import.take(line.trim_start_matches('\u{feff}').trim(), number).with_context(about)?;
    }
    bar.finish_and_clear();
    import.finish(number)
}

impl Import<'_> {
    fn take(&mut self, line: &str, number: u64) -> Result<()> {
        if line.is_empty() {
            return Ok(());
        }
        ensure!(line.starts_with('{'), "it is not a JSON object");
        let kind: Kind = serde_json::from_str(line)?;
        let index = self
            .args
            .index
            .clone()
            .or(kind.index)
            .context("it has no _index; name one with --index")?;
        if !self.indices.contains_key(&index) {
            let definition = kind.definition.clone().unwrap_or_default();
            definition::create(self.target, &index, &definition)?;
            let origin = self.origin.as_deref().unwrap_or("standard input");
            let mut progress = Progress::open(self.target, &index, origin, self.args.add)?;
            if self.origin.is_none() {
                (progress.positions, progress.documents, progress.refused) = Default::default();
            }
            self.indices
                .insert(index.clone(), Filled { progress, definition, batch: Batch::default() });
        }
        let filled = self.indices.get_mut(&index).expect("it was just made");
        if kind.definition.is_some()
            || filled.progress.positions.get(&0).is_some_and(|done| number <= *done)
        {
            return Ok(());
        }
        let mut document = match kind.source {
            Some(_) => serde_json::from_str(line)?,
            None => Document {
                index: None,
                doc_type: None,
                id: None,
                routing: None,
                version: None,
                seq_no: None,
                source: serde_json::from_str(line)?,
            },
        };
        // The same line gets the same id in every run.
        let digest = || Sha256::new_with_prefix(number.to_be_bytes()).chain_update(line).finalize();
        document.id.get_or_insert_with(|| BASE64_URL_SAFE_NO_PAD.encode(&digest()[..15]).into());
        filled.batch.add(&index, &document);
        if filled.batch.is_full() { self.flush(number) } else { Ok(()) }
    }

    /// Writes all that has been read up to a line.
    fn flush(&mut self, number: u64) -> Result<()> {
        for Filled { progress, batch, .. } in
            self.indices.values_mut().filter(|it| it.batch.len() > 0)
        {
            progress.documents += batch.len();
            std::mem::take(batch).load(self.target, &mut progress.refused)?;
            progress.positions.insert(0, number);
            progress.save(self.target)?;
        }
        Ok(())
    }

    fn finish(mut self, number: u64) -> Result<()> {
        self.flush(number)?;
        ensure!(!self.indices.is_empty(), "{} is empty", self.args.source);
        let (mut complete, mut faulty) = (Vec::new(), Vec::new());
        for (index, Filled { progress, definition, .. }) in self.indices {
            self.target
                .ask("POST", &format!("/{}/_refresh", crate::remote::escape(&index)), "")?
                .success()?;
            let (Progress { documents, refused, .. }, ours) =
                (&progress, self.target.count(&index)?);
            say(
                &index,
                format!("{ours} documents here, and {documents} in the file; {refused} refused"),
            );
            if *refused == 0 && ours >= *documents {
                definition::add_aliases(self.target, &index, &definition)?;
                complete.push(progress);
            } else {
                progress.rewind(self.target)?;
                faulty.push(index);
            }
        }
        ensure!(
            faulty.is_empty(),
            "documents were refused, or share an id, in {}",
            faulty.join(", ")
        );
        Progress::close(&complete, self.target)
    }
}
