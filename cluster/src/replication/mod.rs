//! Replicates each shard from one primary to its replicas, and fails over without losing an
//! acknowledged write.
//!
//! The design is primary-backup replication in the style of PacificA, with Kafka's in-sync set and
//! leader epochs. Writes do not pass through Raft. Raft only agrees on each shard's configuration:
//! its primary, its *term* (the primary's epoch), its copies, and its *in-sync set*, the copies
//! that may be promoted. Three invariants carry the protocol:
//!
//! - **The primary waits for every copy that could be promoted.** So any in-sync copy has every
//!   committed entry, and a failover needs no election.
//! - **One term writes each log position at most once.** So a *stamp*, which is a term and a
//!   sequence number, identifies one entry on every copy.
//! - **Only committed entries reach a table.** So a failover truncates logs, but undoes no row.
//!
//! # Writes
//!
//! 1. The coordinating node sends the request to the primary. The primary executes it against the
//!    newest state, uncommitted writes included, and appends an *entry* to its log. The entry holds
//!    the result, not the request: the complete new document, and the outcome for the client.
//! 2. The primary journals the entry and sends it to the replicas in the same turn. It waits
//!    neither for its own disk nor for earlier entries. Messages use several connections, so they
//!    can overtake each other.
//! 3. A replica rejects a message from an older term. Otherwise it logs and journals each entry on
//!    arrival, even if that leaves a gap. The entry becomes the document's state unless the replica
//!    already has a newer write of that document. In that case the write is *stale*: its value is
//!    dropped, but the entry is still logged and acknowledged.
//! 4. Each copy reports its *durable point*, below which its journal is synced and has no gap.
//! 5. **The commit rule:** the *commit point* is the lowest durable point among the primary and all
//!    the replicas that it waits for. Once it has passed the entry, the primary replies.
//! 6. Replicas learn the commit point from later messages. Each copy applies committed entries to
//!    its table in log order. An entry holds complete values, so applying it needs no read.
//!
//! Every "point" is exclusive: a commit point of 7 means that entries 0 to 6 are committed.
//!
//! For example, a replica has entries 0 to 6, and two writes of document `x` arrive out of order:
//!
//! ```text
//! arrives                  log        state of x    acknowledges, once synced
//! entry 8: x, version 3    0-6 _ 8    version 3     durable point 7 (there is a gap)
//! entry 7: x, version 2    0-6 7 8    version 3     durable point 9 (stale, but it fills the gap)
//! ```
//!
//! # Reads
//!
//! The primary serves reads, and two things could make its reply wrong: the read may have seen a
//! write that a failover will truncate, or the primary may have been deposed without knowing it. So
//! **a read waits** until all the entries that it saw are committed, and until every in-sync copy
//! has confirmed the term in a *round* that began after the read arrived. This is Raft's read
//! index, with the in-sync set in place of a majority. It depends on no clock.
//!
//! A round is a number that the primary sends and the replicas echo, so it costs no disk write.
//! Version conflicts and no-op updates reveal state too, and wait like reads. A write needs no
//! round, because its own commit proves as much. A client can opt out, by reading from a replica or
//! by asking for `replication=async`, and then gives up these guarantees.
//!
//! # Failover
//!
//! The Raft leader picks an in-sync copy, and Raft commits its promotion with a new term. The new
//! primary keeps its log up to the first gap, and its term begins there. It sends the replicas its
//! *term history*, which lists the position at which each term began. Every copy keeps an entry
//! only if the entry's term is the history's term at that position, and truncates the rest.
//!
//! For example, A fails in term 1 with entries 7 to 9 in flight, and B is promoted:
//!
//! ```text
//!                    before          after, with the history "term 1 from 0, term 2 from 8"
//! A (old primary)    0-6 7 8 9       0-6 7    (when it returns)
//! B (new primary)    0-6 7 _ 9       0-6 7
//! C                  0-6 7 8         0-6 7
//! ```
//!
//! Entry 7 must stay: A may have committed it and replied, although neither B nor C has heard so.
//! Entries 8 and 9 can go: B never acknowledged them, so they were never committed. B commits again
//! once Raft has removed A from the in-sync set. When the coordinators retry, B finds the outcome
//! of the first request in entry 7 and repeats it, and executes the other two anew.
//!
//! If A was only cut off, it can do no harm. It needs B's acknowledgement for every commit and
//! every round, and B now rejects term 1. Nor can A remove B from the in-sync set, because the
//! promotion has changed the configuration version that A's proposal would name.
//!
//! | rule | without it |
//! | --- | --- |
//! | Only an in-sync copy is promoted. | The new primary lacks acknowledged writes. |
//! | A primary that restarts needs a new term. | It reuses stamps that it sent but never synced. |
//! | Copies truncate by the term history. | Copies hold different entries at one position. |
//! | No copy truncates to its own commit point. | A second failover loses acknowledged writes. |
//! | A copy syncs a term before it acknowledges in it. | After a crash it helps the old primary. |
//!
//! # The in-sync set
//!
//! Waiting for every in-sync copy means that one failed copy stops the shard, until the primary has
//! Raft remove it. Each change is a compare-and-set on the configuration version, and the order of
//! steps preserves the first invariant:
//!
//! - To remove a copy, the primary proposes the change, and stops waiting only once it is
//!   committed.
//! - To add a copy, the primary first starts waiting for it. It proposes the change once the copy's
//!   durable point has reached both the commit point and the start of the term.
//!
//! The set never shrinks below `min_in_sync`, which is half of the target number of copies, rounded
//! up. So once a shard has three copies in sync, no failure leaves it committing on a single disk.
//! A primary that cannot reach that many stops committing, and soon resigns in case another copy
//! can do better. (After `number_of_replicas` is raised, the set is smaller than the new minimum
//! until the new copies have caught up, and it keeps committing.)
//!
//! # Recovery
//!
//! A returning copy adopts the term history, truncates its log, and receives the entries that it
//! missed. If the primary no longer has them, the copy is *rebuilt*: it starts with an empty store,
//! and pulls the primary's table in chunks while it follows the log like any replica. A single
//! damaged row needs no rebuild, and is *repaired* from any copy that has the right value.
//!
//! # Restarts with lost writes
//!
//! A faulty disk can lose writes that it reported as synced, and the node cannot tell afterwards.
//! So each start of a node is a new *incarnation*, and nothing that an earlier incarnation
//! acknowledged is trusted. These rules keep acknowledged writes safe from one such disk:
//!
//! - Every acknowledgement names its incarnation. When a replica restarts, the primary forgets its
//!   progress. Otherwise the lost entries would never be sent again.
//! - A restarted copy accepts no entries until its node's catalog is current. Otherwise it could
//!   have forgotten a term, and help a deposed primary to commit.
//! - A restarted copy is *unverified* until it holds all that its primary has committed. If it is
//!   promoted before then, it becomes a *candidate*: it compares logs with the other in-sync
//!   copies, and yields to one that is more up to date. Otherwise it could lead without
//!   acknowledged writes.
//! - A new primary commits nothing until every in-sync copy has reached the start of its term.
//!   Otherwise that comparison could prefer a log that lacks a committed entry.
//! - A copy whose table and journal contradict each other is neither promoted nor counted towards a
//!   commit until it is rebuilt. Otherwise rows would be missing silently.
//!
//! If more disks fail, a primary may lack committed entries after all. A copy that knows them to be
//! committed then rejects the new term and reports that it has *diverged*, rather than erase what
//! may be their last trace. Only `pawl salvage` overrides that.
//!
//! # Where to find what
//!
//! | file | contents |
//! | --- | --- |
//! | [`primary`] | **Promotion**, and in `primary/commit.rs` **the commit rule**. |
//! | [`replica`] | Receiving and acknowledging entries, and **dropping stale writes**. |
//! | [`progress`] | The primary's record of one replica: sending, resending and flow control. |
//! | [`in_sync`] | Which replicas the primary waits for, and changes to the in-sync set. |
//! | [`candidate`] | The comparison of logs before an unverified copy becomes primary. |
//! | [`copy`], [`apply`] | What all roles share: entering a term, journalling, and applying to the table. |
//! | [`split`], [`children`] | Splitting a shard while it serves. |
//! | [`rebuild`], [`repair`] | Recovery of an entire copy, and of one damaged row. |
//! | [`hosted_copy`] | A copy's changes of role, and the rejection of old terms. |
//! | [`local_shards`] | The entry point: all copies of one machine, and message dispatch. |
//! | [`assignment`] | Creating and dropping copies as the catalog changes. |
//! | [`local_reads`] | The reads that any copy serves, whatever its role. |
//! | [`recovered`], [`stored`] | Journal replay at startup, for the node and for one copy. |
//!
//! The log and the term history are in [`crate::log`]. Executing requests and holding replies are
//! in [`crate::partition`]. `consensus/placement/promotion.rs` chooses which copy to promote. The
//! tests in `tests/` play the schedules that these rules exist for, message by message.

mod apply;
mod assignment;
mod candidate;
mod children;
mod copy;
mod hosted_copy;
mod in_sync;
mod local_reads;
mod local_shards;
mod primary;
mod progress;
mod rebuild;
mod recovered;
mod repair;
mod replica;
mod split;
mod stored;
#[cfg(test)]
mod tests;

pub(crate) use local_shards::LocalShards;
pub(crate) use recovered::RecoveredState;
pub(crate) use stored::StoredCopy;
