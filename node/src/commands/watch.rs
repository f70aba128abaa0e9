//! `pawl watch`: prints an index's change feed, one change on each line.
//!
//! The cursor is saved after its page has been written out. So an interrupted run may print the
//! last page again, and never misses a change.

use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use tempfile::NamedTempFile;

use crate::cli::WatchArgs;
use crate::remote::{RemoteCluster, escape_segment, is_transient_failure};

const WAIT: &str = "30s";

#[derive(Deserialize)]
struct Page<'a> {
    #[serde(borrow)]
    changes: Vec<&'a RawValue>,
    cursor: String,
    caught_up: bool,
}

pub fn run(args: &WatchArgs) -> Result<()> {
    let cluster = RemoteCluster::new(args.cluster.endpoints()?)?;
    cluster.fetch_info().context("Pawl is unreachable or not ready")?;
    let saved = args.cursor_file.as_deref().map(load_cursor).transpose()?.flatten();
    let mut since = saved.unwrap_or_else(|| args.since.clone());
    let path = format!("/{}/_changes", escape_segment(&args.index));

    // The first request does not wait. If it were repeated after a failure, `now` would have moved.
    let mut wait = None;
    loop {
        let WatchArgs { ids, prefix, slice, .. } = args;
        let body =
            json!({ "since": since, "wait": wait, "ids": ids, "prefix": prefix, "slice": slice });
        let response =
            cluster.request_bytes("POST", &path, body.to_string().into(), is_transient_failure);
        if wait.is_some() && is_transient_failure(&response) {
            eprintln!("pawl watch: the cluster is unavailable; still trying");
            continue;
        }
        let bytes = response?.success_body()?;
        let page: Page<'_> =
            serde_json::from_slice(&bytes).context("the response is not a page of changes")?;

        match print(&page.changes) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
            printed => printed.context("cannot write the changes")?,
        }
        if let Some(file) =
            args.cursor_file.as_deref().filter(|_| page.cursor != since || wait.is_none())
        {
            save_cursor(file, &page.cursor)
                .with_context(|| format!("cannot save the cursor in {}", file.display()))?;
        }
        if page.caught_up && args.no_follow {
            return Ok(());
        }
        since = page.cursor;
        wait = (!args.no_follow).then_some(WAIT);
    }
}

fn print(changes: &[&RawValue]) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    for change in changes {
        // A source is stored as it was sent. In JSON, a line break can only be whitespace.
        change.get().split(['\n', '\r']).try_for_each(|part| out.write_all(part.as_bytes()))?;
        out.write_all(b"\n")?;
    }
    out.flush()
}

/// Returns `None` if the file does not exist or is empty, as `mktemp` leaves it.
fn load_cursor(file: &Path) -> Result<Option<String>> {
    match std::fs::read_to_string(file) {
        Ok(text) => Ok(Some(text.trim().to_owned()).filter(|it| !it.is_empty())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot read {}", file.display())),
    }
}

/// Replaces the file atomically, so that a crash leaves the old cursor or the new one.
fn save_cursor(file: &Path, cursor: &str) -> io::Result<()> {
    let file = std::path::absolute(file)?;
    let mut new = NamedTempFile::new_in(file.parent().unwrap_or(&file))?;
    writeln!(new, "{cursor}")?;
    new.as_file().sync_data()?;
    new.persist(&file)?;
    Ok(())
}
