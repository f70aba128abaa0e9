//! Reads a lane from a cluster, as pages that add up to it at one committed point.

use anyhow::{Result, bail};
use bytes::Bytes;
use pawl_cluster::limits::FEED_BYTES;
use pawl_proto::{Dump, Lane, Page, Row};
use prost::Message;

use super::{part_name, url};
use crate::remote::{Binary, Remote, has_passing_fault};

/// How often a lane is begun, if its log keeps leaving the reader behind.
const TRIES: usize = 5;

/// Makes a sink with `begin`, and hands it to `take` with each page, both encoded and as rows. If
/// the lane must be read again from its start, that gets a new sink.
///
/// Returns the last sink, and the cluster's error response if one ended the reading.
pub(crate) fn read<S>(
    cluster: &Remote,
    lane: Lane,
    mut begin: impl FnMut() -> Result<S>,
    mut take: impl FnMut(&mut S, &Bytes, Vec<Row>) -> Result<()>,
) -> Result<(S, Option<Binary>)> {
    for _ in 0..TRIES {
        let (mut sink, mut after) = (begin()?, None);
        loop {
            let answer = request(cluster, lane, Dump { after, bytes: FEED_BYTES as u64 })?;
            match answer.status {
                200 => {}
                410 => break,
                _ => return Ok((sink, Some(answer))),
            }
            let Page { rows, next } = Page::decode(answer.bytes.clone())?;
            take(&mut sink, &answer.bytes, rows)?;
            after = next;
            if after.is_none() {
                return Ok((sink, None));
            }
        }
    }
    bail!("it is written faster than it can be read, or keeps losing its primary")
}

/// Asks for one page.
pub(crate) fn request(cluster: &Remote, lane: Lane, dump: Dump) -> Result<Binary> {
    let path = url(&format!("/_backup/{}/{}", lane.index, part_name(lane)));
    cluster.fetch("POST", &path, dump.encode_to_vec().into(), has_passing_fault)
}
