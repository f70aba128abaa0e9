//! Divides a node's memory among its caches, buffers and queues.
//!
//! Each gets a number of 256ths of the memory, up to the size beyond which it gains nothing. The
//! shares add up to more than the whole, because no load fills all of them: the queues of writes
//! mostly refer to the bodies of requests in flight, and a node that is full of those rejects
//! reads.

use std::time::Duration;

use super::{
    ENTRY_BATCH_BYTES, KIB, MAX_CONNECTIONS, MAX_DATA_MACHINES, MAX_DOCUMENT_BYTES,
    MAX_MULTI_RESPONSE_BYTES, MIB, TABLE_OPEN_FILES,
};
use crate::timing::SCRUB_PAUSE;

/// The least memory that a node can be given.
pub const MIN_MEMORY_BYTES: usize = 256 * MIB;

/// On a disk with little free space, the write buffers shrink to this.
const MIN_WRITE_BUFFER_BYTES: u64 = 32 * MIB as u64;

/// The limits that depend on a node's memory, and those that a test may lower to reach rare paths
/// with little data.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// The memory that the other sizes were derived from.
    pub memory_bytes: usize,

    /// Client connections.
    pub connections: usize,
    /// The bodies, items and responses of all open requests.
    pub in_flight_bytes: usize,
    /// The source of one document. A write copies it about ten times on its way to the disks.
    pub document_bytes: usize,
    /// The documents in the response to one bulk or mget.
    pub response_bytes: usize,
    /// The batches in flight whose updates return their documents. The reply to a write cannot be
    /// rejected, and its size is not known in advance, so the count is limited.
    pub returning_batches: usize,

    /// Writes that wait for room in a log, over all primaries.
    pub queued_write_bytes: usize,
    /// Queued reads, and queued writes that will be rejected, over all primaries.
    pub queued_read_bytes: usize,
    /// Replies that wait for a commit or a leadership round, over all primaries.
    pub pending_reply_bytes: usize,
    /// The unapplied entries of all copies.
    pub node_backlog_bytes: usize,
    /// Applied entries that are kept for copies that are behind.
    pub retained_bytes: usize,
    /// Applied Raft entries that are kept for followers that are behind.
    pub raft_retained_bytes: usize,
    /// A batch of rows, for the table or for a rebuild, is full at this size.
    pub apply_batch_bytes: usize,
    /// See [`ENTRY_BATCH_BYTES`].
    pub entry_batch_bytes: usize,
    /// The messages that are queued for one connection to a peer. Further ones are dropped, and the
    /// component that sent them retries.
    pub link_queue_bytes: usize,
    /// The compiled scripts of all state machines.
    pub script_cache_bytes: usize,
    /// The lock documents of all indices, including their tombstones, fences and idempotency
    /// records. Every node keeps them in memory, and the Raft leader's limit applies.
    pub total_lock_document_bytes: usize,
    /// A node accepts no request for a new lease once the leases and waiters take this much.
    pub lease_bytes: usize,

    /// The size at which the journal starts a new segment and frees the old ones.
    pub journal_segment_bytes: u64,
    /// The zeros that are written ahead of the journal's end.
    pub journal_padding_bytes: usize,
    /// The rows of one memtable. There are two while one is flushed.
    pub memtable_bytes: usize,
    /// The size at which the table starts another file. A merge needs free space for one file for
    /// each input run.
    pub table_file_bytes: u64,
    /// The values that are compressed together, and so the most that one flipped bit can damage.
    pub table_block_bytes: usize,
    /// The table's cache of blocks and file indices.
    pub table_cache_bytes: usize,
    /// The files that the table keeps open.
    pub table_open_files: usize,
    /// While prefetches have pinned this much, no further request starts one.
    pub pinned_bytes: usize,
    /// See [`SCRUB_PAUSE`].
    pub scrub_pause: Duration,

    /// The cache of verified data from search files.
    pub search_cache_bytes: usize,
    /// The aggregations and sort values of all searches. Each search thread has an equal part.
    pub aggregation_bytes: usize,
    /// The queries of the open scrolls.
    pub search_context_bytes: usize,
    /// A new segment of a search index is full once its documents reach this size.
    pub search_segment_source_bytes: usize,
    /// Segments are not merged beyond this size.
    pub merged_segment_bytes: usize,
    /// Nor beyond this many documents, because a merge needs some 60 bytes of memory for each.
    pub merged_segment_documents: usize,
    /// A merge with a larger result writes it to temporary files, rather than hold it in memory.
    pub buffered_segment_bytes: usize,
    /// The size of those files, and of the pieces in which a replica fetches a segment.
    pub search_chunk_bytes: usize,
    /// A smaller segment stays in memory, since rebuilding it is cheaper than storing it.
    pub min_search_file_bytes: usize,
    /// The segments that are kept in memory because the disk has no room for them.
    pub search_unwritten_bytes: usize,
    /// The keys of documents that wait to be indexed. Beyond this, the keys are dropped, and a scan
    /// of the table finds the changed documents.
    pub search_backlog_bytes: usize,
    /// The documents that primaries buffer for indexing. Beyond this they are read back from the
    /// table. A search may then see one write but not an earlier one, if both were made while the
    /// search waited.
    pub search_buffered_bytes: usize,
    /// The writes that wait for one indexing thread. Beyond this, further writes wait.
    pub index_lag_bytes: usize,
}

impl Sizes {
    /// The sizes for a node that may use this much memory.
    pub fn for_memory(memory_bytes: usize) -> Self {
        assert!(memory_bytes >= MIN_MEMORY_BYTES, "the caller has checked the minimum");
        let share = |parts: usize, max_bytes: usize| (memory_bytes / 256 * parts).min(max_bytes);
        let uncapped = |parts| share(parts, usize::MAX);
        Self {
            memory_bytes,

            connections: (memory_bytes / (128 * KIB)).min(MAX_CONNECTIONS),
            in_flight_bytes: share(48, 1024 * MIB),
            document_bytes: share(4, MAX_DOCUMENT_BYTES),
            response_bytes: share(16, MAX_MULTI_RESPONSE_BYTES),
            returning_batches: (memory_bytes / (64 * MIB)).min(16),

            queued_write_bytes: share(16, 64 * MIB),
            queued_read_bytes: share(8, 64 * MIB),
            pending_reply_bytes: share(8, 128 * MIB),
            node_backlog_bytes: share(12, 128 * MIB),
            retained_bytes: share(8, 64 * MIB),
            raft_retained_bytes: 4 * MIB,
            apply_batch_bytes: MIB,
            entry_batch_bytes: ENTRY_BATCH_BYTES,
            link_queue_bytes: share(12, 128 * MIB),
            script_cache_bytes: share(4, 32 * MIB),
            total_lock_document_bytes: share(16, 64 * MIB),
            lease_bytes: uncapped(48),

            journal_segment_bytes: share(14, 128 * MIB) as u64,
            journal_padding_bytes: 512 * KIB,
            memtable_bytes: share(16, 160 * MIB),
            table_file_bytes: share(4, 8 * MIB) as u64,
            table_block_bytes: 4 * KIB,
            table_cache_bytes: uncapped(52),
            table_open_files: *TABLE_OPEN_FILES.start(),
            pinned_bytes: share(8, 256 * MIB),
            scrub_pause: SCRUB_PAUSE,

            search_cache_bytes: uncapped(16),
            aggregation_bytes: uncapped(64),
            search_context_bytes: share(8, 64 * MIB),
            search_segment_source_bytes: share(2, 4 * MIB),
            merged_segment_bytes: share(64, 512 * MIB),
            merged_segment_documents: memory_bytes / KIB,
            buffered_segment_bytes: share(4, 32 * MIB),
            search_chunk_bytes: MIB,
            min_search_file_bytes: 32 * KIB,
            search_unwritten_bytes: share(8, 64 * MIB),
            search_backlog_bytes: share(8, 64 * MIB),
            search_buffered_bytes: share(10, 256 * MIB),
            index_lag_bytes: share(5, 8 * MIB),
        }
    }

    /// The number of threads that build segments, and of data machines: one for every two cores, if
    /// there is memory for them. Each may take a quarter of the least memory, for a segment or for
    /// a script.
    pub fn parallelism(&self, cores: usize) -> usize {
        cores.div_ceil(2).min(self.memory_bytes / MIN_MEMORY_BYTES).min(MAX_DATA_MACHINES as usize)
    }

    /// The size of a journal segment on a disk with this much free space.
    pub(crate) fn max_segment_bytes(&self, free_bytes: u64) -> u64 {
        self.journal_segment_bytes.min(max_write_buffer_bytes(free_bytes))
    }

    /// The size of a memtable on a disk with this much free space. A journal checkpoint usually
    /// flushes it before it is full.
    pub(crate) fn max_memtable_bytes(&self, free_bytes: u64) -> usize {
        (self.memtable_bytes as u64).min(max_write_buffer_bytes(free_bytes) * 3 / 2) as usize
    }
}

/// What is buffered must still fit into the disk's reserve when the disk has filled up.
fn max_write_buffer_bytes(free_bytes: u64) -> u64 {
    (free_bytes / 64).max(MIN_WRITE_BUFFER_BYTES)
}

impl Default for Sizes {
    /// The sizes for 2 GiB.
    fn default() -> Self {
        Self::for_memory(2048 * MIB)
    }
}
