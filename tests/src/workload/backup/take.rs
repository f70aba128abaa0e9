//! The requests that take a backup.

use pawl_proto::{BackupMetadata, BatchId, Dump, DumpPage};
use prost::Message;

use super::{Backup, INDICES, PartitionDump, send};
use crate::http::{HttpResponse, NoResponse, NodeClients};
use crate::workload::History;

/// Takes a backup, retrying until it is complete. Like `pawl backup`, brings the shards to one cut
/// and then reads the metadata again.
pub async fn take(nodes: &mut NodeClients, history: &History, page_bytes: u64) -> Backup {
    loop {
        match take_unless_split(nodes, history, page_bytes).await {
            Some(backup) => return backup,
            None => history.count_coverage("backups restarted by a split", 1),
        }
    }
}

async fn take_unless_split(
    nodes: &mut NodeClients,
    history: &History,
    page_bytes: u64,
) -> Option<Backup> {
    let mut partitions = Vec::new();
    let indices = read_metadata(nodes, history).await.indices;
    for index in &indices {
        let shards =
            (0..index.shards.len()).map(|it| (it.to_string(), format!(".{}", index.generation())));
        for (name, generation) in shards.chain([("locks".into(), String::new())]) {
            let path = format!("/_backup/{}/{name}{generation}", index.id);
            let mut pages = Vec::new();
            read_pages(nodes, history, &path, page_bytes, None, &mut pages).await?;
            partitions.push((path, PartitionDump { index: index.name.clone(), name, pages }));
        }
    }

    // A shard that has to be read again moves the cut.
    let mut cut = None;
    loop {
        let last_batch = |dump: &PartitionDump| dump.pages.last()?.end.as_ref()?.last_batch;
        let latest = partitions.iter().filter_map(|(_, dump)| last_batch(dump)).max();
        if latest == cut {
            break;
        }
        cut = latest;
        for (path, dump) in &mut partitions {
            let before = last_batch(dump);
            read_pages(nodes, history, path, page_bytes, cut, &mut dump.pages).await?;
            history.count_coverage(
                "backups of a shard brought to a cut",
                (last_batch(dump) > before).into(),
            );
        }
    }
    let partitions = partitions.into_iter().map(|(_, dump)| dump).collect();
    let metadata = read_metadata(nodes, history).await;
    let is_unsplit = indices
        .iter()
        .zip(&metadata.indices)
        .all(|(old, new)| old.generation() == new.generation());
    is_unsplit.then_some(Backup { metadata, partitions })
}

async fn read_metadata(nodes: &mut NodeClients, history: &History) -> BackupMetadata {
    loop {
        match send(nodes, "GET", "/_backup", &()).await {
            Ok(HttpResponse { status: 200, bytes, .. }) => {
                let mut metadata = BackupMetadata::decode(bytes).expect("the metadata decodes");
                metadata.indices.retain(|index| INDICES.contains(&index.name.as_str()));
                return metadata;
            }
            failed => check_is_transient(history, "/_backup", failed),
        }
    }
}

/// Adds to `pages`, up to and including the next page that ends the partition. Returns `None` if
/// the shard has been split.
async fn read_pages(
    nodes: &mut NodeClients,
    history: &History,
    path: &str,
    bytes: u64,
    cut: Option<BatchId>,
    pages: &mut Vec<DumpPage>,
) -> Option<()> {
    loop {
        let after = pages.last().and_then(|page| page.next.clone().or(page.end.clone()));
        match send(nodes, "POST", path, &Dump { after, bytes, cut }).await {
            Ok(HttpResponse { status: 200, bytes, .. }) => {
                history.count_coverage(
                    "backup pages after the first of a shard",
                    (!pages.is_empty()).into(),
                );
                pages.push(DumpPage::decode(bytes).expect("a page decodes"));
                if pages.last().is_some_and(|page| page.next.is_none()) {
                    return Some(());
                }
            }
            Ok(HttpResponse { status: 409, .. }) => return None,
            // The log no longer reaches back to the previous page, so the shard must be read again.
            Ok(HttpResponse { status: 410, .. }) => {
                history.count_coverage("backups of a shard restarted", 1);
                pages.clear();
            }
            failed => {
                history.count_coverage("backup pages requested again", 1);
                check_is_transient(history, path, failed);
            }
        }
    }
}

/// Records an anomaly unless the failure is one that `pawl backup` retries.
fn check_is_transient(history: &History, path: &str, failed: Result<HttpResponse, NoResponse>) {
    if let Ok(HttpResponse { status, text, .. }) = failed
        && !matches!(status, 429 | 500 | 503)
    {
        history.record().anomalies.push(format!("{path} -> {text}"));
    }
}
