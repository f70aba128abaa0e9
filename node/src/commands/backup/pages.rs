//! Reads a lane from a cluster, as pages that add up to it at one committed point.

use anyhow::{Result, bail};
use bytes::Bytes;
use pawl_cluster::limits::APPLY_BATCH_BYTES;
use pawl_proto::{Dump, DumpPage, PartitionId, Row};
use prost::Message;

use super::{partition_name, versioned_path};
use crate::remote::{BinaryResponse, RemoteCluster, is_transient_failure};

/// How often a lane is begun, if its log keeps leaving the reader behind.
const MAX_ATTEMPTS: usize = 5;

/// Makes a sink with `new_sink`, and hands it to `on_page` with each page, both encoded and as rows. If
/// the lane must be read again from its start, that gets a new sink.
///
/// Returns the last sink, and the cluster's error response if one ended the reading.
pub(crate) fn read_partition<S>(
    cluster: &RemoteCluster,
    partition: PartitionId,
    mut new_sink: impl FnMut() -> Result<S>,
    mut on_page: impl FnMut(&mut S, &Bytes, Vec<Row>) -> Result<()>,
) -> Result<(S, Option<BinaryResponse>)> {
    for _ in 0..MAX_ATTEMPTS {
        let (mut sink, mut after) = (new_sink()?, None);
        loop {
            let response =
                request_page(cluster, partition, Dump { after, bytes: APPLY_BATCH_BYTES as u64 })?;
            match response.status {
                200 => {}
                410 => break,
                _ => return Ok((sink, Some(response))),
            }
            let DumpPage { rows, next } = DumpPage::decode(response.bytes.clone())?;
            on_page(&mut sink, &response.bytes, rows)?;
            after = next;
            if after.is_none() {
                return Ok((sink, None));
            }
        }
    }
    bail!("it is written faster than it can be read, or keeps losing its primary")
}

/// Asks for one page.
pub(crate) fn request_page(
    cluster: &RemoteCluster,
    partition: PartitionId,
    dump: Dump,
) -> Result<BinaryResponse> {
    let path =
        versioned_path(&format!("/_backup/{}/{}", partition.index, partition_name(partition)));
    cluster.request_bytes("POST", &path, dump.encode_to_vec().into(), is_transient_failure)
}
