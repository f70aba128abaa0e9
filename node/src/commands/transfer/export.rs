//! `pawl export`: writes Pawl indices as NDJSON.
//!
//! The definitions of all indices come first. Each index's records follow, and then a line that
//! marks its end. An import can therefore detect a truncated file, wherever it was cut.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use pawl_cluster::system::private;
use serde_json::json;

use super::plan::aliases;
use super::record::{TransferRecord, one_line};
use super::report::print_status;
use super::selection::{IndexPatterns, IndexSelection, SYSTEM_NOTICE};
use super::snapshot::PawlIndex;
use crate::cli::ExportArgs;
use crate::progress::progress_bar;
use crate::remote::RemoteCluster;

/// Writes the export to standard output or to a file, which only its owner can read. With
/// `--output`, the file is renamed to its final name only when it is complete.
pub fn export(args: &ExportArgs) -> Result<()> {
    let Some(path) = args.output.as_ref().filter(|path| *path != Path::new("-")) else {
        let stdout = File::from(std::io::stdout().as_fd().try_clone_to_owned()?);
        // The shell created this file, so we may lack permission to change its mode.
        if stdout.metadata()?.is_file() {
            private::restrict_file(&stdout).ok();
        }
        return write(args, stdout);
    };

    let partial = path.with_added_extension("partial");
    let file = private::create_file(&partial)
        .with_context(|| format!("cannot write {}", partial.display()))?;
    write(args, &file)
        .and_then(|()| Ok(file.sync_all()?))
        .inspect_err(|_| drop(std::fs::remove_file(&partial)))?;
    Ok(std::fs::rename(partial, path)?)
}

fn write(args: &ExportArgs, out: impl Write) -> Result<()> {
    let cluster = RemoteCluster::new(args.cluster.endpoints()?)?;
    let info = cluster.fetch_info().context("Pawl is unreachable or not ready")?;
    ensure!(
        info["version"]["product"] == "pawl",
        "only a Pawl cluster can be exported; `pawl import URL` copies from Elasticsearch or \
         OpenSearch"
    );

    let IndexSelection { mut definitions, system, .. } =
        IndexSelection::read(&cluster, &IndexPatterns::new(&args.indices))?;
    system.iter().for_each(|name| print_status(name, SYSTEM_NOTICE));
    ensure!(!definitions.is_empty(), "no index matches {}", args.indices);
    aliases::add_alias_indices(&cluster, &mut definitions)?;

    let mut out = BufWriter::new(out);
    let mut indices = Vec::new();
    for (name, mut definition) in definitions {
        let index = PawlIndex::new(&cluster, &name, &definition["settings"])?;
        index
            .complete_definition(&mut definition)
            .with_context(|| format!("cannot export {name}"))?;
        writeln!(
            out,
            "{}",
            json!({ "_index": name, "_definition": definition, "_has_end": true })
        )?;
        indices.push((name, index));
    }

    for (name, index) in &indices {
        let written =
            cluster.count(name).and_then(|count| write_index(name, index, count, &mut out));
        written.with_context(|| format!("cannot export {name}"))?;
    }
    Ok(out.flush()?)
}

fn write_index(name: &str, index: &PawlIndex<'_>, count: u64, out: &mut impl Write) -> Result<()> {
    let bar = progress_bar(name, count, "{human_pos} of {human_len}");
    for shard in index.shards() {
        index.read(shard, None, |record| {
            let line = match record {
                TransferRecord::Document(document) => {
                    bar.inc(1);
                    serde_json::to_string(&document)?
                }
                TransferRecord::State(state) => {
                    json!({ "_index": name, "_state": state }).to_string()
                }
            };
            Ok(writeln!(out, "{}", one_line(&line))?)
        })?;
    }
    writeln!(out, "{}", json!({ "_index": name, "_end": true }))?;
    print_status(name, format!("{} documents", bar.position()));
    bar.finish_and_clear();
    Ok(())
}
