//! `pawl backup`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use pawl_cluster::limits::BODY_BYTES;
use pawl_proto::{BackupMetadata, Index, IndexId, Lane, row};
use prost::Message;

use super::folder::{self, METADATA, Manifest, Writer};
use super::{in_parallel, lanes, pages, part_name, url};
use crate::cli::BackupArgs;
use crate::progress::bar;
use crate::remote::{Remote, has_passing_fault, printable};

/// How often the backup goes on to the indices that were made meanwhile, such as for an alias that
/// has moved. Any that are made later still are left out.
const ROUNDS: usize = 3;

pub fn take(BackupArgs { folder, cluster }: &BackupArgs) -> Result<()> {
    let cluster = Remote::new(cluster.endpoints()?)?;
    cluster.greet().context("cannot reach Pawl")?;
    let metadata = read_metadata(&cluster)?;
    let indices = folder::create(folder).and_then(|()| fill(folder, &cluster, metadata));
    let indices = indices.with_context(|| format!("cannot back up into {}", folder.display()))?;
    println!("{} holds a whole backup. Indices: {indices}.", folder.display());
    Ok(())
}

/// The metadata that is kept is read after the rows, so it has every field and token that they do.
fn fill(folder: &Path, cluster: &Remote, mut metadata: BackupMetadata) -> Result<usize> {
    let overview = cluster.ask("GET", "/_overview", "")?.json()?;
    let counts = overview["indices"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|it| it["documents"].as_u64());
    let bar = bar("backup", counts.sum(), "{human_pos} of about {human_len} documents");
    let (mut files, mut seen) = (BTreeMap::new(), BTreeSet::<IndexId>::new());
    for _ in 0..ROUNDS {
        let new: Vec<_> =
            metadata.indices.iter().filter(|it| seen.insert(it.id)).flat_map(lanes).collect();
        if new.is_empty() {
            break;
        }
        let copy = |&(index, lane): &(&Index, Lane)| {
            copy_lane(folder, cluster, lane, &bar)
                .with_context(|| printable(&format!("[{}][{}]", index.name, part_name(lane))))
        };
        files.extend(in_parallel(&new, copy)?);
        metadata = read_metadata(cluster)?;
    }
    bar.finish_and_clear();
    metadata.indices.retain(|index| seen.contains(&index.id));
    let kept: BTreeSet<String> =
        metadata.indices.iter().flat_map(lanes).map(|(_, it)| folder::file_of(it)).collect();
    for (deleted, _) in files.extract_if(.., |name, _| !kept.contains(name)) {
        std::fs::remove_file(folder.join(deleted))?;
    }
    ensure!(
        metadata.encoded_len() <= BODY_BYTES,
        "the metadata has more than the {BODY_BYTES} bytes that a restore takes"
    );
    let mut file = Writer::create(folder, METADATA)?;
    file.push(&metadata.encode_to_vec())?;
    files.extend([file.finish()?]);
    Manifest::write(folder, files)?;
    Ok(metadata.indices.len())
}

fn read_metadata(cluster: &Remote) -> Result<BackupMetadata> {
    let answer = cluster.fetch("GET", &url("/_backup"), Default::default(), has_passing_fault)?;
    Ok(BackupMetadata::decode(answer.success()?)?)
}

/// Returns the file's name and checksum. It is cut short only if the index is deleted.
fn copy_lane(
    folder: &Path,
    cluster: &Remote,
    lane: Lane,
    bar: &ProgressBar,
) -> Result<(String, String)> {
    let begin = || Writer::create(folder, &folder::file_of(lane));
    let (file, error) = pages::read(cluster, lane, begin, |file, encoded, rows| {
        bar.inc(rows.iter().filter(|it| it.kind() == row::Kind::Document).count() as u64);
        file.push(encoded)
    })?;
    if let Some(error) = error
        && !(error.status == 404 && is_deleted(cluster, lane.index)?)
    {
        error.success()?;
    }
    file.finish()
}

fn is_deleted(cluster: &Remote, index: IndexId) -> Result<bool> {
    Ok(read_metadata(cluster)?.indices.iter().all(|it| it.id != index))
}
