//! Reads a partition from a running cluster, one page at a time. Backup, export and import all use
//! this.
//!
//! The cluster holds no snapshot for the reader. Instead, each page carries the next rows in key
//! order, plus the log's changes to the rows of earlier pages. A row in a later page therefore
//! replaces an earlier one, and all pages together give the partition at one committed point. If
//! the log no longer reaches back to the previous page, the cluster returns 410 and the read starts
//! again.

use anyhow::{Result, bail};
use bytes::Bytes;
use pawl_cluster::limits::BACKUP_PAGE_BYTES;
use pawl_proto::{Dump, DumpPage, PartitionId};
use prost::Message;

use super::{partition_name, versioned_path};
use crate::remote::{BinaryResponse, RemoteCluster, is_transient_failure};

/// How many times a partition is read from its start, if its log keeps being trimmed past the
/// reader's cursor.
const MAX_ATTEMPTS: usize = 5;

/// Creates a sink with `new_sink`, and calls `on_page` with that sink and each page, both encoded
/// and decoded. If the read must start again, it gets a new sink.
///
/// Returns the last sink, and the cluster's error response if one ended the read.
pub(crate) fn read_partition<S>(
    cluster: &RemoteCluster,
    partition: PartitionId,
    mut new_sink: impl FnMut() -> Result<S>,
    mut on_page: impl FnMut(&mut S, &Bytes, DumpPage) -> Result<()>,
) -> Result<(S, Option<BinaryResponse>)> {
    for _ in 0..MAX_ATTEMPTS {
        let mut sink = new_sink()?;
        let mut after = None;
        loop {
            let response = request_page(
                cluster,
                partition,
                Dump { after, bytes: BACKUP_PAGE_BYTES as u64, cut: None },
            )?;
            match response.status {
                200 => {}
                410 => break,
                _ => return Ok((sink, Some(response))),
            }
            let page = DumpPage::decode(response.bytes.clone())?;
            after = page.next.clone();
            on_page(&mut sink, &response.bytes, page)?;
            if after.is_none() {
                return Ok((sink, None));
            }
        }
    }
    bail!("the shard is written faster than it can be read, or keeps losing its primary")
}

/// Requests one page.
pub(crate) fn request_page(
    cluster: &RemoteCluster,
    partition: PartitionId,
    dump: Dump,
) -> Result<BinaryResponse> {
    let generation = partition.generation.map(|it| format!(".{it}")).unwrap_or_default();
    let name = partition_name(partition);
    let path = versioned_path(&format!("/_backup/{}/{name}{generation}", partition.index));
    cluster.request_bytes("POST", &path, dump.encode_to_vec().into(), is_transient_failure)
}
