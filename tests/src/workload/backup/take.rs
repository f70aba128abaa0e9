//! The requests that take a backup.

use pawl_proto::{BackupMetadata, Dump, DumpPage};
use prost::Message;

use super::{Backup, INDICES, PartitionDump, send};
use crate::http::{HttpResponse, NoResponse, NodeClients};
use crate::workload::History;

/// Takes a backup, retrying until it is complete. Like `pawl backup`, reads the metadata again at
/// the end.
pub async fn take(nodes: &mut NodeClients, history: &History, page_bytes: u64) -> Backup {
    let mut partitions = Vec::new();
    for index in read_metadata(nodes, history).await.indices {
        let shards = (0..index.shards.len()).map(|shard| shard.to_string());
        for name in shards.chain(["locks".into()]) {
            let path = format!("/_backup/{}/{name}", index.id);
            let pages = read_pages(nodes, history, &path, page_bytes).await;
            partitions.push(PartitionDump { index: index.name.clone(), name, pages });
        }
    }
    Backup { metadata: read_metadata(nodes, history).await, partitions }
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

async fn read_pages(
    nodes: &mut NodeClients,
    history: &History,
    path: &str,
    bytes: u64,
) -> Vec<DumpPage> {
    let mut pages: Vec<DumpPage> = Vec::new();
    while pages.last().is_none_or(|page| page.next.is_some()) {
        let after = pages.last().and_then(|page| page.next.clone());
        match send(nodes, "POST", path, &Dump { after, bytes, cut: None }).await {
            Ok(HttpResponse { status: 200, bytes, .. }) => {
                pages.push(DumpPage::decode(bytes).expect("a page decodes"));
            }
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
    history.count_coverage("backup pages after the first of a shard", pages.len() as u64 - 1);
    pages
}

/// Records an anomaly unless the failure is one that `pawl backup` retries.
fn check_is_transient(history: &History, path: &str, failed: Result<HttpResponse, NoResponse>) {
    if let Ok(HttpResponse { status, text, .. }) = failed
        && !matches!(status, 429 | 500 | 503)
    {
        history.record().anomalies.push(format!("{path} -> {text}"));
    }
}
