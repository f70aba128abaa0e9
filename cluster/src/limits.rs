//! Every limit on a size or a count. Those on time are in [`crate::timing`], those inside a
//! script in [`pawl_script::limits`], and those of a mapping or a query in [`pawl_search::limits`].

use std::time::Duration;

use crate::timing::SCRUB_PAUSE;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

// What a client may ask for.

/// The request line and the headers.
pub const MAX_REQUEST_HEAD_BYTES: usize = 24 * KIB;
/// The body of a request, both as it is sent and after gzip.
pub const MAX_BODY_BYTES: usize = 100 * MIB;
/// The source of a document.
pub const MAX_DOCUMENT_BYTES: usize = 16 * MIB;
/// The body of an update, which may hold a partial document and an upsert.
pub const MAX_UPDATE_BYTES: usize = 2 * MAX_DOCUMENT_BYTES + MIB;
/// The body of an mget.
pub const MAX_MULTI_GET_BYTES: usize = 16 * MIB;
/// The action line of a bulk item, or one of the `docs` of an mget.
pub const MAX_ACTION_LINE_BYTES: usize = 16 * KIB;
/// The items of one bulk or mget.
pub const MAX_REQUEST_ITEMS: usize = 250_000;
/// The patterns of one source filter or `filter_path`, or the names in `fields`.
pub const MAX_FILTER_PATTERN_BYTES: usize = 8 * KIB;
/// The fields in all the objects that one partial update has to take apart.
pub const MAX_MERGED_FIELDS: usize = 500_000;
/// The text that one partial update has to parse. An object counts once for each level around it.
pub const MAX_MERGED_BYTES: usize = 128 * MIB;
/// The source of a lock document, which every node keeps in memory.
pub const MAX_LOCK_DOCUMENT_BYTES: usize = 64 * KIB;
/// A document's id, type, routing value or idempotency key, the id of a stored script, or the
/// name or owner of a lock.
pub const MAX_ID_BYTES: usize = 512;
/// The body of a request of the lock service.
pub const MAX_LOCK_REQUEST_BYTES: usize = 256 * KIB;
/// The locks of one lease, with the ancestors of its tree locks.
pub const MAX_LOCKS_PER_LEASE: usize = 256;
/// The locks on one page of a listing, and the holders and the waiters that are shown of each.
pub const MAX_LISTED_LOCKS: usize = 1000;
/// The holders and waiters at which a page takes no further lock, and a turn no further page.
pub const MAX_LISTED_ROWS: usize = 10_000;
/// The holders that a refusal names.
pub const MAX_CONFLICT_HOLDERS: usize = 16;
/// The name of an index.
pub const MAX_INDEX_NAME_BYTES: usize = 255;
/// The settings that are given for one index.
pub const MAX_INDEX_SETTINGS: usize = 1000;
/// The dotted name of an index setting.
pub const MAX_SETTING_NAME_BYTES: usize = 200;
/// The documents in the answer to one bulk or mget.
pub const MAX_MULTI_RESPONSE_BYTES: usize = 100 * MIB;
/// An index's settings and mapping, or a request to store a script. Every node keeps those in memory.
pub const MAX_DEFINITION_BYTES: usize = MIB;
/// The body of a search, with what its terms lookups find.
pub const MAX_SEARCH_BODY_BYTES: usize = 4 * MIB;
/// The searches of one msearch, and the terms lookups of one search.
pub const MAX_SEARCH_ITEMS: usize = 1000;
/// The aliases of all indices.
pub const MAX_ALIASES: usize = 10_000;
/// The users, roles and API keys of a cluster, which every node keeps in memory.
pub const MAX_TOTAL_ACCOUNT_BYTES: usize = 8 * MIB;
/// The body of a request that makes or changes one of those.
pub const MAX_ACCOUNT_REQUEST_BYTES: usize = 16 * KIB;
/// Objects and arrays inside one another.
pub const MAX_JSON_DEPTH: usize = 100;
/// The shards of one index.
pub const MAX_SHARDS_PER_INDEX: u32 = 1024;
/// The replicas that an index may ask for.
pub const MAX_REPLICAS: u32 = 1000;
/// The fields of an object that makes up a request, such as an update's. None has nearly so many.
pub const MAX_REQUEST_FIELDS: usize = 64;
/// A transfer that stays below this rate is given up, as a silent one is.
pub const MIN_BYTES_PER_SECOND: u32 = 1024;
/// The shards of all indices.
pub const MAX_CLUSTER_SHARDS: usize = 10_000;

// Queues. A request that finds one full is refused as overloaded.

/// Clients' connections to one node. It is lower if the process may not open that many files.
pub const MAX_CONNECTIONS: usize = 16_384;
/// The bodies, items and answers of the requests that one node has open.
pub const MAX_IN_FLIGHT_BYTES: usize = 384 * MIB;
/// A request that needs no more than this is taken even when that limit is reached.
pub const SMALL_REQUEST_BYTES: usize = 8 * KIB;
/// What an item of a bulk or mget counts for, beside its text.
pub const ITEM_OVERHEAD_BYTES: usize = KIB;
/// Document requests, and parts of bulks, that one node has open at a time.
pub const MAX_OPEN_BATCHES: usize = 16_384;
/// Shards that are being searched on one node, or wait to be.
pub const MAX_OPEN_SEARCHES: usize = 4096;
/// Shards whose views one node keeps for scrolls and points in time.
pub const MAX_SEARCH_CONTEXTS: usize = 2000;
/// The queries of the scrolls that one node keeps.
pub const MAX_SEARCH_CONTEXT_BYTES: usize = 64 * MIB;
/// The lock documents of all indices, with their tombstones, fence marks and idempotency keys. Every
/// node keeps them in memory.
pub const MAX_TOTAL_LOCK_DOCUMENT_BYTES: usize = 64 * MIB;
/// Writes that wait at all the primaries of one node for their logs to drain.
pub const MAX_QUEUED_WRITE_BYTES: usize = 64 * MIB;
/// Reads, and writes that are to be rejected, that wait at all the primaries of one node.
pub const MAX_QUEUED_READ_BYTES: usize = 64 * MIB;
/// Answers that wait for a commit or a round at all the primaries of one node.
pub const MAX_PENDING_REPLY_BYTES: usize = 128 * MIB;
/// Requests of the lock service that one node has open, those that wait in a queue among them.
pub const MAX_OPEN_LOCK_REQUESTS: usize = 2 * MAX_CONNECTIONS;
/// Requests on one node that wait for their password to be hashed.
pub const MAX_QUEUED_PASSWORD_CHECKS: usize = 1024;
/// The share of a node's connections that may wait for locks. Holders need the rest, to let go.
pub const MAX_WAITING_CONNECTIONS_PERCENT: usize = 75;
/// The leases and waiters of a cluster, which every node keeps in memory. Each node checks this as
/// it applies a request, so it is part of the format, as is the next.
pub const MAX_LOCK_TABLE_BYTES: usize = 192 * MIB;
/// What a lease or a waiter counts for beside its owner, and each of its locks beside twice the
/// name.
pub const LOCK_ENTRY_OVERHEAD_BYTES: usize = 320;

// Batches and buffers. Work past these waits.

/// Updates that return their documents, or parts of bulks with any, that one node has sent and not
/// had answered. Such an answer cannot be refused, and its size is not known in advance.
pub const MAX_RETURNING_BATCHES: usize = 16;
/// The operations in one part of a bulk.
pub const MAX_BATCH_OPERATIONS: usize = 1000;
/// The provisional receipts that one write makes final, which bounds its entry.
pub const MAX_FINALIZED_IDEMPOTENCY_RECORDS: usize = 1000;
/// The size at which a part of a bulk, or the answer to it, takes no further operation.
pub const MAX_BATCH_BYTES: usize = 4 * MIB;
/// The work, in script steps, after which no further operation starts until all else has had its
/// turn. All shards share one such allowance for reads and one for writes, and so do lock documents.
pub const MAX_STEPS_PER_TURN: u64 = 200_000;
/// The size at which a batch takes no further entry: for a replica, or of Raft entries to apply.
pub const ENTRY_BATCH_BYTES: usize = 512 * KIB;
/// Entries sent to one replica and not yet acknowledged.
pub const REPLICATION_WINDOW_BYTES: usize = 4 * MIB;
/// Entries of one lane that are not in the table yet. New writes wait past this.
pub const MAX_PARTITION_BACKLOG_BYTES: usize = 16 * MIB;
/// The same for all the copies on one node.
pub const MAX_NODE_BACKLOG_BYTES: usize = 128 * MIB;
/// The size at which a batch of rows for the table, or for a rebuild, takes no further row.
pub const APPLY_BATCH_BYTES: usize = MIB;
/// Applied entries that one node keeps in memory for copies that are behind.
pub const MAX_RETAINED_BYTES: usize = 64 * MIB;
/// The size at which the journal starts a new segment and frees the old ones.
pub const JOURNAL_SEGMENT_BYTES: u64 = 32 * MIB as u64;
/// The size at which a frame of the journal takes no further record.
pub const JOURNAL_FRAME_BYTES: usize = 64 * MIB;
/// The zeros that are written ahead of the journal's end.
pub const JOURNAL_PADDING_BYTES: usize = 512 * KIB;
/// Rows that the table holds in memory. As a rule a new journal segment has it write them first.
pub const MEMTABLE_BYTES: usize = 48 * MIB;
/// The runs of one size that the table merges at once.
pub const TABLE_RUNS_PER_MERGE: usize = 6;
/// With this many runs, a flush waits for merges.
pub const MAX_TABLE_RUNS: usize = 48;
/// The times, a pulse apart, that a merge reads a damaged row again before it copies it as damaged.
pub const MAX_MERGE_READ_ATTEMPTS: u32 = 20;
/// The size at which the table starts another file. A merge needs room for one for each run.
pub const TABLE_FILE_BYTES: u64 = 8 * MIB as u64;
/// The values that are compressed together, and so the most that one flipped bit can damage.
pub const TABLE_BLOCK_BYTES: usize = 4 * KIB;
/// The table's cache of blocks.
pub const TABLE_CACHE_BYTES: usize = 64 * MIB;
/// The files that the table keeps open.
pub const MAX_TABLE_OPEN_FILES: usize = 128;
/// The damaged rows that one node keeps track of. Further ones are found again later.
pub const MAX_DAMAGE_REPORTS: usize = 4096;
/// The damaged rows that one node asks other copies for in one tick.
pub const MAX_REPAIRS_PER_TICK: usize = 32;
/// The faults of copies that one heartbeat lists.
pub const MAX_FAULTS_PER_HEARTBEAT: usize = 256;
/// What the scrubber reads in a second of the table and the journal, and again of the search files.
pub const SCRUB_BYTES_PER_SECOND: u64 = 4 * MIB as u64;
/// Applied Raft entries kept for followers that are behind.
pub const MAX_RAFT_RETAINED_BYTES: usize = 4 * MIB;
/// Rows that one entry purges.
pub const MAX_PURGED_ROWS_PER_ENTRY: usize = 4096;
/// Leases that one tick ends.
pub const MAX_EXPIRED_LEASES_PER_TICK: usize = 2048;
/// Shards that one search asks at a time.
pub const MAX_CONCURRENT_SHARD_REQUESTS: usize = 32;
/// The documents that come with the hits of all shards, before it is known which make the page.
pub const MAX_INLINE_FETCH_BYTES: usize = 256 * KIB;
/// A page of more hits than this fetches its documents afterwards.
pub const MAX_INLINE_FETCH_HITS: usize = 50;
/// The size at which a new segment of a search index takes no further document.
pub const SEARCH_SEGMENT_SOURCE_BYTES: usize = 4 * MIB;
/// The documents of such a segment.
pub const SEARCH_SEGMENT_DOCUMENTS: usize = 16_384;
/// A smaller segment stays in memory, since it is quicker to make again than to keep.
pub const MIN_SEARCH_FILE_BYTES: usize = 32 * KIB;
/// The keys of documents that wait to be indexed on one node. Past this, a scan finds them.
pub const MAX_SEARCH_BACKLOG_BYTES: usize = 32 * MIB;
/// The documents that wait to be indexed for one node's primaries. Past this they are read from the
/// table, and a search may see a write without an earlier one that was made while it waited.
pub const MAX_SEARCH_BUFFERED_BYTES: usize = 8 * MIB;
/// One node's cache of what it has read from search files and verified.
pub const SEARCH_CACHE_BYTES: usize = 128 * MIB;
/// The segments that one node keeps in memory because its disk has no room for them.
pub const MAX_SEARCH_UNWRITTEN_BYTES: usize = 64 * MIB;
/// Compiled scripts that one node keeps.
pub const SCRIPT_CACHE_BYTES: usize = 32 * MIB;
/// The documents whose conflicts one node counts.
pub const MAX_CONTENDED_DOCUMENTS: usize = 32;
/// Inputs that wait for the state machine.
pub const INBOX_CAPACITY: usize = 4096;
/// Messages that wait for one connection. Further ones are dropped, and sent again by their owner.
pub const MAX_LINK_QUEUE_BYTES: usize = 128 * MIB;
/// A frame from a peer. The largest is a snapshot of the metadata and all lock documents.
pub const MAX_FRAME_BYTES: usize = 1024 * MIB;
/// The first frame of a connection, before the peer is known to be a Pawl node.
pub const MAX_HELLO_BYTES: usize = 4 * KIB;
/// The profiles of other members in that frame.
pub const MAX_HELLO_NODE_INFO_BYTES: usize = 2 * KIB;
/// A connection gives its buffer up after a larger frame than this.
pub const MAX_FRAME_BUFFER_BYTES: usize = 2 * MAX_DOCUMENT_BYTES;

// The cluster.

/// Connections to each peer for documents, beside the one for heartbeats and Raft.
pub const DATA_LINKS_PER_PEER: usize = 2;
/// Incoming connections whose peer has yet to say who it is. Any more are closed, or strangers could
/// use up the files that a node may open.
pub const MAX_PENDING_HANDSHAKES: usize = 128;
/// Members of other clusters that a node remembers to have been dialled by.
pub const MAX_FOREIGN_PEERS: usize = 8;
/// The open files that clients cannot take: about 160 for the storage, 192 for connections that
/// are not greeted yet or are being rejected, and six for each peer.
pub const RESERVED_FILES: u64 = 512;
/// A node does not start with a lower limit on its open files.
pub const MIN_OPEN_FILES: u64 = RESERVED_FILES + 128;
/// Members that vote in Raft. The rest only learn.
pub const MAX_VOTERS: usize = 5;
/// Copies of a shard when the index does not say.
pub const DEFAULT_COPIES: usize = 3;
/// Copies that one node is given to build at a time.
pub const MAX_RECOVERIES_PER_NODE: usize = 8;
/// With less free disk space than this, a node takes no more documents.
pub const DISK_RESERVE_BYTES: u64 = 256 * MIB as u64;

/// The limits that a test may lower, to reach rare paths with little data.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// See [`JOURNAL_SEGMENT_BYTES`].
    pub journal_segment_bytes: u64,
    /// See [`JOURNAL_PADDING_BYTES`].
    pub journal_padding_bytes: usize,
    /// See [`MEMTABLE_BYTES`].
    pub memtable_bytes: usize,
    /// See [`TABLE_FILE_BYTES`].
    pub table_file_bytes: u64,
    /// See [`TABLE_BLOCK_BYTES`].
    pub table_block_bytes: usize,
    /// See [`TABLE_CACHE_BYTES`].
    pub table_cache_bytes: usize,
    /// See [`MAX_RETAINED_BYTES`].
    pub retained_bytes: usize,
    /// See [`MAX_RAFT_RETAINED_BYTES`].
    pub raft_retained_bytes: usize,
    /// See [`APPLY_BATCH_BYTES`].
    pub apply_batch_bytes: usize,
    /// See [`ENTRY_BATCH_BYTES`].
    pub entry_batch_bytes: usize,
    /// See [`SEARCH_SEGMENT_SOURCE_BYTES`].
    pub search_segment_source_bytes: usize,
    /// See [`MAX_SEARCH_BACKLOG_BYTES`].
    pub search_backlog_bytes: usize,
    /// See [`MAX_SEARCH_BUFFERED_BYTES`].
    pub search_buffered_bytes: usize,
    /// See [`MIN_SEARCH_FILE_BYTES`].
    pub min_search_file_bytes: usize,
    /// See [`MAX_SEARCH_UNWRITTEN_BYTES`].
    pub search_unwritten_bytes: usize,
    /// See [`SCRUB_PAUSE`].
    pub scrub_pause: Duration,
    /// See [`MAX_TOTAL_LOCK_DOCUMENT_BYTES`].
    pub total_lock_document_bytes: usize,
    /// See [`MAX_NODE_BACKLOG_BYTES`].
    pub node_backlog_bytes: usize,
    /// See [`MAX_QUEUED_WRITE_BYTES`].
    pub queued_write_bytes: usize,
}

impl Default for Sizes {
    fn default() -> Self {
        Self {
            journal_segment_bytes: JOURNAL_SEGMENT_BYTES,
            journal_padding_bytes: JOURNAL_PADDING_BYTES,
            memtable_bytes: MEMTABLE_BYTES,
            table_file_bytes: TABLE_FILE_BYTES,
            table_block_bytes: TABLE_BLOCK_BYTES,
            table_cache_bytes: TABLE_CACHE_BYTES,
            retained_bytes: MAX_RETAINED_BYTES,
            raft_retained_bytes: MAX_RAFT_RETAINED_BYTES,
            apply_batch_bytes: APPLY_BATCH_BYTES,
            entry_batch_bytes: ENTRY_BATCH_BYTES,
            search_segment_source_bytes: SEARCH_SEGMENT_SOURCE_BYTES,
            search_backlog_bytes: MAX_SEARCH_BACKLOG_BYTES,
            search_buffered_bytes: MAX_SEARCH_BUFFERED_BYTES,
            min_search_file_bytes: MIN_SEARCH_FILE_BYTES,
            search_unwritten_bytes: MAX_SEARCH_UNWRITTEN_BYTES,
            scrub_pause: SCRUB_PAUSE,
            total_lock_document_bytes: MAX_TOTAL_LOCK_DOCUMENT_BYTES,
            node_backlog_bytes: MAX_NODE_BACKLOG_BYTES,
            queued_write_bytes: MAX_QUEUED_WRITE_BYTES,
        }
    }
}
