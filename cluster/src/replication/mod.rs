//! Shards: one primary, and replicas that take its writes in any order.
//!
//! # A write
//!
//! 1. The [`primary`] decides it against the newest state, stamps it with its term and the next
//!    sequence number, and logs the result.
//! 2. It sends the entry to each [`progress`] at once, without waiting for its own disk or for
//!    earlier batches. Batches take different connections, and overtake each other.
//! 3. A [`replica`] refuses an older term. Otherwise it logs the entry on arrival, and makes it
//!    the document's state only if it is newer than the one held.
//! 4. Each copy reports the point up to which its disk has no gap. The lowest such point among
//!    the in-sync copies is the *commit point*. The answer waits for it.
//! 5. Each [`copy`] feeds its table from its log, up to the commit point. So nothing in a table is
//!    ever undone, and a replica never reads its table to write.
//!
//! # A new primary
//!
//! Raft promotes only an in-sync copy, which has every committed entry, and always with a new
//! term. The new primary keeps its log up to the first gap, and sends its [`term_history`] to the other
//! copies, which drop whatever it disowns. It answers nothing until every in-sync copy has taken
//! the new term, and from then on the old primary can commit nothing.
//!
//! # A copy that is behind
//!
//! The primary has Raft remove a failed copy from the in-sync set, and only then stops waiting for
//! it. When the copy returns it gets the entries that it missed, or where those are gone it is
//! [`rebuild`]t from the primary's table. The rules for the set are in [`in_sync`].
//!
//! # A faulty disk
//!
//! A copy's disk may lose what it has confirmed, which shows after a restart. So acknowledgements
//! name the run of their node, and the primary forgets those of earlier runs. A restarted copy takes
//! no entries until its node has current metadata, and leads only after it has been compared with
//! others, as a [`candidate`]. No copy drops an entry that it knows to be committed, except after a
//! salvage. Damaged rows are [`repair`]ed one by one.

mod candidate;
mod copy;
mod hosted_copy;
mod in_sync;
mod local_shards;
mod orphans;
mod primary;
mod progress;
mod rebuild;
mod recovered;
mod repair;
mod replica;
mod stored;
#[cfg(test)]
mod tests;

pub(crate) use local_shards::LocalShards;
pub(crate) use recovered::RecoveredState;
pub(crate) use stored::StoredCopy;
