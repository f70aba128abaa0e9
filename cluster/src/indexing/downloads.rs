//! Downloads one [offered](super::offers) segment from a primary.

use std::io::Write;
use std::sync::Arc;

use futures::{StreamExt, stream};
use pawl_proto::search::Phase;
use pawl_proto::{NodeId, PartitionId, ReadSegment, SegmentId};
use pawl_search::{ChunkStore, ChunkedBytes};
use tokio::sync::Semaphore;

use super::Shared;
use super::files::{CopyFiles, NewSegment};
use super::offers::segment_id;
use super::space::WritePriority;
use crate::counters::Counter;
use crate::timing::INDEX_OFFER_TTL;

/// A segment of up to this many chunks is put together in memory. A new one is usually smaller.
const MAX_BUFFERED_CHUNKS: usize = 8;
/// The chunks that one download requests at a time.
const CHUNKS_IN_FLIGHT: usize = 2;
const MAX_LARGE_DOWNLOADS: usize = 2;
/// A small download is charged at least this part of a chunk.
const PERMITS_PER_CHUNK: usize = 4;

/// Limits the memory of a node's downloads. Large ones have a limit of their own, so that the
/// newest segments never wait for them.
pub(super) struct DownloadLimits {
    small: Semaphore,
    large: Semaphore,
}

impl Default for DownloadLimits {
    fn default() -> Self {
        Self {
            small: Semaphore::new(MAX_BUFFERED_CHUNKS * PERMITS_PER_CHUNK),
            large: Semaphore::new(MAX_LARGE_DOWNLOADS),
        }
    }
}

#[derive(Clone)]
pub(super) struct Downloader {
    pub primary: NodeId,
    pub partition: PartitionId,
    pub files: CopyFiles,
    pub shared: Arc<Shared>,
}

impl Downloader {
    /// Returns `None` if the primary does not supply the segment, or it cannot be stored.
    pub async fn download(self, id: SegmentId, priority: WritePriority) -> Option<NewSegment> {
        let Self { primary, partition, files, shared } = self;
        let chunk_bytes = shared.sizes.search_chunk_bytes;
        let size_bytes = usize::try_from(id.bytes).ok()?;
        let number = files.storage.next_segment_number();
        let chunk_files =
            files.chunk_files(number, size_bytes, MAX_BUFFERED_CHUNKS * chunk_bytes, priority);
        let permits = size_bytes
            .div_ceil(chunk_bytes / PERMITS_PER_CHUNK)
            .min(MAX_BUFFERED_CHUNKS * PERMITS_PER_CHUNK);
        let _permit = match chunk_files {
            Some(_) => shared.download_limits.large.acquire_many(1),
            None => shared.download_limits.small.acquire_many(permits as u32),
        }
        .await
        .ok()?;

        let client = &shared.client;
        let request = |offset: usize| async move {
            let length = chunk_bytes.min(size_bytes - offset);
            let phase = Phase::ReadSegment(ReadSegment {
                id,
                offset: offset as u64,
                length: length as u64,
            });
            let result = client.ask_search_service(primary, partition, phase, INDEX_OFFER_TTL);
            result.await?.chunk.filter(|chunk| chunk.len() == length)
        };
        let mut chunks = stream::iter((0..size_bytes).step_by(chunk_bytes))
            .map(request)
            .buffered(CHUNKS_IN_FLIGHT);
        let mut bytes = ChunkedBytes::new(chunk_files.map(|it| it as Arc<dyn ChunkStore>));
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk?;
            let write = move || Ok(bytes.write_all(&chunk).map(|()| bytes)?);
            bytes = shared.file_pool.run(write).await.ok()?;
        }

        // The checksum covers those of the blocks, and so each block is verified when it is read.
        let created = shared.file_pool.run(move || files.create_segment(number, bytes, priority));
        let created = created.await.ok()?.ok().filter(|it| segment_id(&it.segment) == id)?;
        client.counters().increment(Counter::SegmentsFetched);
        Some(created)
    }
}
