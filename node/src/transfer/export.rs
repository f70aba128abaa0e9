//! Writes indices as NDJSON: for each its definition, and then its documents.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::json;

use super::{one_line, say, scroll};
use crate::cli::ExportArgs;
use crate::progress::bar;
use crate::remote::{Remote, escape};

/// A file gets its name only when it is complete.
pub fn export(args: &ExportArgs) -> Result<()> {
    let Some(path) = args.output.as_ref().filter(|path| *path != Path::new("-")) else {
        return write(args, std::io::stdout().lock());
    };
    let partial = path.with_added_extension("partial");
    let file =
        File::create(&partial).with_context(|| format!("cannot write {}", partial.display()))?;
    write(args, &file)
        .and_then(|()| Ok(file.sync_all()?))
        .inspect_err(|_| drop(std::fs::remove_file(&partial)))?;
    Ok(std::fs::rename(partial, path)?)
}

fn write(args: &ExportArgs, out: impl Write) -> Result<()> {
    let (cluster, mut out) = (Remote::new(args.cluster.endpoints()?)?, BufWriter::new(out));
    cluster.greet().context("cannot reach Pawl")?;
    for (index, definition) in scroll::definitions(&cluster, &args.indices)? {
        writeln!(out, "{}", json!({ "_index": index, "_definition": definition }))?;
        cluster.ask("POST", &format!("/{}/_refresh", escape(&index)), "")?.success()?;
        let bar = bar(&index, cluster.count(&index)?, "{human_pos} of {human_len}");
        let body = json!({ "size": args.page, "sort": "_doc", "version": true });
        let written = scroll::each_page(&cluster, &index, "", &body, |documents| {
            for document in documents {
                writeln!(out, "{}", one_line(&serde_json::to_string(document)?))?;
            }
            bar.inc(documents.len() as u64);
            Ok(())
        });
        written.with_context(|| format!("cannot export {index}"))?;
        say(&index, format!("{} documents", bar.position()));
        bar.finish_and_clear();
    }
    Ok(out.flush()?)
}
