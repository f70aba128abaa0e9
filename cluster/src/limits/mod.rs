//! Every limit on a size or a count. Each constant's comment says what it bounds.
//!
//! The limits that depend on a node's memory are in [`Sizes`]. Limits on time are in
//! [`crate::timing`], limits on scripts in [`pawl_script::limits`], and limits
//! on mappings and queries in [`pawl_search::limits`].

mod sizes;

pub use sizes::{MIN_MEMORY_BYTES, Sizes};

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

// Limits on what a client may request.

/// The request line and the headers.
pub const MAX_REQUEST_HEAD_BYTES: usize = 24 * KIB;
/// The body of a request, both before and after gzip decompression.
pub const MAX_BODY_BYTES: usize = 100 * MIB;
/// The source of a document, on a node with enough memory: see [`Sizes::document_bytes`].
pub const MAX_DOCUMENT_BYTES: usize = 16 * MIB;
/// The body of an update, which may hold a partial document and an upsert.
pub const MAX_UPDATE_BYTES: usize = 2 * MAX_DOCUMENT_BYTES + MIB;
/// The body of an mget.
pub const MAX_MULTI_GET_BYTES: usize = 16 * MIB;
/// The action line of a bulk item, or one of the `docs` of an mget.
pub const MAX_ACTION_LINE_BYTES: usize = 16 * KIB;
/// The items of one bulk or mget.
pub const MAX_REQUEST_ITEMS: usize = 250_000;
/// The items of an atomic bulk, or the documents of a `_transaction`.
pub const MAX_TRANSACTION_ITEMS: usize = 1000;
/// The sources of the documents that a transaction reads. The same limit applies to those that it
/// writes.
pub const MAX_TRANSACTION_BYTES: usize = 16 * MIB;
/// The rows that a transaction or a batch of transactions reads. Besides sources, these have
/// versions, routing values and idempotency records.
pub const MAX_TRANSACTION_ROW_BYTES: usize = MAX_TRANSACTION_BYTES + 4 * MIB;
/// The result of a transaction. A repeat must be able to read the record that stores it.
pub const MAX_TRANSACTION_RESULT_BYTES: usize = MAX_TRANSACTION_ROW_BYTES - MIB;
/// The work of all the items of a transaction, in script steps. A transaction cannot pause, so this
/// bounds how long it occupies the state machine.
pub const MAX_TRANSACTION_STEPS: u64 = 5_000_000;
/// The body of an atomic bulk, or of a `_transaction`, whose parameters may hold documents.
pub const MAX_TRANSACTION_BODY_BYTES: usize = 2 * MAX_TRANSACTION_BYTES;
/// The value that the script of a transaction returns, as JSON.
pub const MAX_SCRIPT_RESULT_BYTES: usize = MIB;
/// The patterns of one source filter or `filter_path`, or the names in `fields`.
pub const MAX_FILTER_PATTERN_BYTES: usize = pawl_search::limits::MAX_FILTER_PATTERN_BYTES;
/// The total fields of all the objects that one partial update parses.
pub const MAX_MERGED_FIELDS: usize = 500_000;
/// The JSON text that one partial update parses. A nested object counts again for each object that
/// encloses it.
pub const MAX_MERGED_BYTES: usize = 128 * MIB;
/// The source of a lock document, which every node keeps in memory.
pub const MAX_LOCK_DOCUMENT_BYTES: usize = 64 * KIB;
/// A document's id, type, routing value or idempotency key, the id of a stored script, or the
/// name or owner of a lock.
pub const MAX_ID_BYTES: usize = 512;
/// The body of a request to the lock service.
pub const MAX_LOCK_REQUEST_BYTES: usize = 256 * KIB;
/// The locks of one lease, including the ancestors of its tree locks.
pub const MAX_LOCKS_PER_LEASE: usize = 256;
/// The locks on one page of a listing. It also bounds the holders, and the waiters, that are listed
/// for each lock.
pub const MAX_LISTED_LOCKS: usize = 1000;
/// Once this many holders and waiters are listed, a page adds no more locks, and a turn builds no
/// more pages.
pub const MAX_LISTED_ROWS: usize = 10_000;
/// The holders that a lock conflict reports.
pub const MAX_CONFLICT_HOLDERS: usize = 16;
/// The name of an index.
pub const MAX_INDEX_NAME_BYTES: usize = 255;
/// The explicit settings of one index.
pub const MAX_INDEX_SETTINGS: usize = 1000;
/// The dotted name of an index setting.
pub const MAX_SETTING_NAME_BYTES: usize = 200;
/// The documents in the response to one bulk or mget.
pub const MAX_MULTI_RESPONSE_BYTES: usize = 100 * MIB;
/// An index's settings and mapping, or a request to store a script. Every node keeps these
/// definitions in memory.
pub const MAX_DEFINITION_BYTES: usize = MIB;
/// The body of a search, including the results of its terms lookups.
pub const MAX_SEARCH_BODY_BYTES: usize = 4 * MIB;
/// The searches of one msearch, and the terms lookups of one search.
pub const MAX_SEARCH_ITEMS: usize = 1000;
/// The aliases of all indices.
pub const MAX_ALIASES: usize = 10_000;
/// The templates of a cluster, of all three kinds.
pub const MAX_TEMPLATES: usize = 2000;
/// The same, in bytes. Every node keeps them in memory.
pub const MAX_TOTAL_TEMPLATE_BYTES: usize = 16 * MIB;
/// The index patterns of one template, and the components that it is composed of.
pub const MAX_TEMPLATE_LIST_ITEMS: usize = 100;
/// The names and values of all cluster settings.
pub const MAX_CLUSTER_SETTING_BYTES: usize = 64 * KIB;
/// The users, roles and API keys of a cluster, which every node keeps in memory.
pub const MAX_TOTAL_ACCOUNT_BYTES: usize = 8 * MIB;
/// The body of a request that creates or changes a user, a role or an API key.
pub const MAX_ACCOUNT_REQUEST_BYTES: usize = 16 * KIB;
/// The nesting depth of JSON objects and arrays.
pub const MAX_JSON_DEPTH: usize = 100;
/// The changes on one page of a change feed.
pub const MAX_CHANGES_PER_PAGE: usize = 10_000;
/// The `ids` of a request for changes, and the number of slices.
pub const MAX_CHANGE_FILTER_ITEMS: usize = 1024;
/// The body of a request for changes. A cursor may have a document's key for every shard.
pub const MAX_CHANGES_BODY_BYTES: usize = 4 * MIB;
/// One shard's change feed, unless its index sets `changes.max_size`.
pub const DEFAULT_FEED_BYTES: u64 = 1024 * MIB as u64;
/// The shards of one index.
pub const MAX_SHARDS_PER_INDEX: u32 = 1024;
/// An index's `number_of_replicas`.
pub const MAX_REPLICAS: u32 = 1000;
/// The fields of an object that is part of a request's syntax, such as the body of an update. No
/// valid request comes close.
pub const MAX_REQUEST_FIELDS: usize = 64;
/// A transfer that stays below this rate times out, as if it had stopped.
pub const MIN_BYTES_PER_SECOND: u32 = 1024;
/// The shards of all indices.
pub const MAX_CLUSTER_SHARDS: usize = 10_000;

// Queues. A request that finds a queue full is rejected as overload.

/// Client connections to one node. The limit is lower if the process may not open enough files.
pub const MAX_CONNECTIONS: usize = 16_384;
/// A request that needs no more than this is accepted even at [`Sizes::in_flight_bytes`].
pub const SMALL_REQUEST_BYTES: usize = 8 * KIB;
/// The memory that is charged for each item of a bulk or mget, in addition to its text.
pub const ITEM_OVERHEAD_BYTES: usize = KIB;
/// The batches that one node coordinates at a time. A request for a single document is one batch.
pub const MAX_OPEN_BATCHES: usize = 16_384;
/// The shard searches that are running or queued on one node.
pub const MAX_OPEN_SEARCHES: usize = 4096;
/// The search contexts that one node keeps for scrolls and points in time, one for each shard.
pub const MAX_SEARCH_CONTEXTS: usize = 2000;
/// Open requests to the lock service on one node, including those that wait for a lock.
pub const MAX_OPEN_LOCK_REQUESTS: usize = 2 * MAX_CONNECTIONS;
/// Requests on one node that wait for their password to be hashed.
pub const MAX_QUEUED_PASSWORD_CHECKS: usize = 1024;
/// The share of a node's connections that may wait for locks or changes. The rest stay available,
/// so that holders can release their locks.
pub const MAX_WAITING_CONNECTIONS_PERCENT: usize = 75;
/// The leases and waiters of a cluster, which every node keeps in memory. Each node checks this
/// limit as it applies a Raft command, so all nodes must agree on it: it is part of the format, as
/// is [`LOCK_ENTRY_OVERHEAD_BYTES`].
pub const MAX_LOCK_TABLE_BYTES: usize = 192 * MIB;
/// The fixed cost in the lock table. A lease or a waiter is charged this plus the length of its
/// owner, and each of its locks this plus twice the length of the lock's name.
pub const LOCK_ENTRY_OVERHEAD_BYTES: usize = 320;

// Batches and buffers. Work beyond these limits waits.

/// The operations in one batch.
pub const MAX_BATCH_OPERATIONS: usize = 1000;
/// The items of all the transactions in one batch of the sequencer.
pub const MAX_TRANSACTION_BATCH_ITEMS: usize = 2 * MAX_TRANSACTION_ITEMS;
/// The provisional idempotency records that one write finalises. This bounds the size of its entry.
pub const MAX_FINALIZED_IDEMPOTENCY_RECORDS: usize = 1000;
/// A batch of operations, or its reply, is full once it reaches this size.
pub const MAX_BATCH_BYTES: usize = 4 * MIB;
/// The work in one turn, measured in script steps, after which further operations wait for the next
/// turn. All shards share one such budget for reads and one for writes. Lock documents have their
/// own pair.
pub const MAX_STEPS_PER_TURN: u64 = 200_000;
/// A batch of entries, to send to a replica or to apply from Raft, is full at this size.
pub const ENTRY_BATCH_BYTES: usize = 512 * KIB;
/// Entries sent to one replica and not yet acknowledged.
pub const REPLICATION_WINDOW_BYTES: usize = 4 * MIB;
/// One partition's entries that are not yet applied to the table. Beyond this, new writes wait.
pub const MAX_PARTITION_BACKLOG_BYTES: usize = 16 * MIB;
/// A frame of the journal is full at this size.
pub const JOURNAL_FRAME_BYTES: usize = 64 * MIB;
/// The number of sorted runs of similar size that the table merges at once.
pub const TABLE_RUNS_PER_MERGE: usize = 6;
/// When the table has this many sorted runs, a flush waits for merges.
pub const MAX_TABLE_RUNS: usize = 48;
/// How many times a merge rereads a damaged row, one
/// [`DISK_POLL_INTERVAL`](crate::timing::DISK_POLL_INTERVAL) apart, before it copies the row as
/// damaged.
pub const MAX_MERGE_READ_ATTEMPTS: u32 = 20;
/// The files that the table keeps open, at least and at most. It gets an eighth of the process's.
pub const TABLE_OPEN_FILES: std::ops::RangeInclusive<usize> = 128..=8192;
/// A prefetch stops reading further rows once it has pinned this much.
pub const MAX_PREFETCH_BYTES: usize = 4 * MIB;
/// The least that a prefetch reads ahead of a scan.
pub const MIN_READ_AHEAD_BYTES: usize = 256 * KIB;
/// The rows of a prefetch that one worker reads at a time.
pub const ROWS_PER_PREFETCH_JOB: usize = 32;
/// The prefetch jobs that one state machine has outstanding. Beyond this, requests that miss wait.
pub const MAX_PREFETCH_JOBS: usize = 256;
/// The damaged rows that one node tracks. Any others are detected again later.
pub const MAX_DAMAGE_REPORTS: usize = 4096;
/// The damaged rows that one node requests from other copies in one tick.
pub const MAX_REPAIRS_PER_TICK: usize = 32;
/// The faults of copies that one heartbeat lists.
pub const MAX_FAULTS_PER_HEARTBEAT: usize = 256;
/// The read rate of the scrubber for the table and the journal. The scrubber for search files has
/// the same rate again.
pub const SCRUB_BYTES_PER_SECOND: u64 = 4 * MIB as u64;
/// Rows that one entry purges.
pub const MAX_PURGED_ROWS_PER_ENTRY: usize = 4096;
/// Overdue documents that are deleted in one tick, both by one node and in one index. As many again
/// as have just been written may follow. Documents that requests ask for do not count.
pub const MAX_EXPIRED_DOCUMENTS_PER_TICK: usize = 1000;
/// A page of a backup is full at this size.
pub const BACKUP_PAGE_BYTES: usize = MIB;
/// A page of changes is full at this size.
pub const CHANGE_PAGE_BYTES: usize = 4 * MIB;
/// How many times one request reads a page's worth of changes that its filter mostly rejects,
/// before it returns what it has.
pub const MAX_READS_PER_CHANGE_PAGE: usize = 16;
/// Leases that the Raft leader expires in one tick.
pub const MAX_EXPIRED_LEASES_PER_TICK: usize = 2048;
/// Shards that one search queries concurrently.
pub const MAX_CONCURRENT_SHARD_REQUESTS: usize = 32;
/// The documents that all shards together return with their hits, before it is known which hits are
/// on the page.
pub const MAX_INLINE_FETCH_BYTES: usize = 256 * KIB;
/// A page with more hits than this fetches its documents in a separate phase.
pub const MAX_INLINE_FETCH_HITS: usize = 50;
/// A new segment of a search index is also full at this many documents.
pub const SEARCH_SEGMENT_DOCUMENTS: usize = 16_384;
/// A primary does not wait for a replica that fetches a large merged segment more slowly.
pub const MIN_SEGMENT_FETCH_BYTES_PER_SECOND: usize = 10 * MIB;
/// The documents whose conflicts one node counts.
pub const MAX_CONTENDED_DOCUMENTS: usize = 32;
/// The state machines over which one node spreads its shards.
pub const MAX_DATA_MACHINES: u32 = 32;
/// The requests and peers' messages that wait for one state machine.
pub const INBOX_CAPACITY: usize = 4096;
/// A frame from a peer. The largest is a snapshot of the metadata and all lock documents.
pub const MAX_FRAME_BYTES: usize = 1024 * MIB;
/// The first frame of a connection, before the peer is known to be a Pawl node.
pub const MAX_HELLO_BYTES: usize = 4 * KIB;
/// The `NodeInfo` of other members in that first frame.
pub const MAX_HELLO_NODE_INFO_BYTES: usize = 2 * KIB;
/// A connection frees its buffer after a frame that is larger than this.
pub const MAX_FRAME_BUFFER_BYTES: usize = 2 * MIB;

// The cluster.

/// Connections to each peer for documents, in addition to the one for heartbeats and Raft.
pub const DATA_LINKS_PER_PEER: usize = 2;
/// Incoming connections that have not completed their handshake. Any more are closed, or
/// unidentified peers could exhaust the node's file descriptors.
pub const MAX_PENDING_HANDSHAKES: usize = 128;
/// How many members of other clusters a node remembers after they have dialled it.
pub const MAX_FOREIGN_PEERS: usize = 8;
/// The file descriptors that client connections cannot use: about 160 for storage, 192 for
/// connections that await their handshake or are being rejected, and six for each peer.
pub const RESERVED_FILES: u64 = 512;
/// A node does not start with a lower limit on its open files.
pub const MIN_OPEN_FILES: u64 = RESERVED_FILES + 128;
/// Members that vote in Raft. The others are learners.
pub const MAX_VOTERS: usize = 5;
/// Copies of a shard, unless the index sets `number_of_replicas`.
pub const DEFAULT_COPIES: usize = 3;
/// Copies that one node is assigned to recover at a time.
pub const MAX_RECOVERIES_PER_NODE: usize = 8;
/// With less free disk space than this, a node rejects new documents.
pub const DISK_RESERVE_BYTES: u64 = 256 * MIB as u64;
