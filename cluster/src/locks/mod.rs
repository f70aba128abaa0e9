//! The lock service: named locks with leases, a fair queue, and fencing tokens.
//!
//! A client asks for one or more named locks, each shared or exclusive, and may wait for them. It
//! is granted a *lease*, which holds all of those locks for one owner. The lease lasts until the
//! client releases it or fails to renew it within its time to live, so a crashed client cannot hold
//! a lock for ever. Chubby's locks and sequencers, and etcd's leases, solve the same problem.
//!
//! # Where the state is
//!
//! Leases and waiters are in the [lease table](crate::metadata::leases), which is part of the Raft
//! state. The table makes every decision, and every node's table makes the same ones. It has no
//! clock and knows nothing of clients, so this module supplies both:
//!
//! - The [`LeaseProposer`] on each node proposes its own clients' requests, and replies to them.
//! - The [`LeaseExpirer`] on the Raft leader times the leases, and proposes their expiry.
//!
//! Both can only propose. Nothing takes effect until it is committed and applied, so races between
//! a renewal and an expiry, or a grant and a withdrawal, are settled by their order in the log.
//!
//! # The life of a lease
//!
//! 1. A client sends an acquire request to any node. That node's proposer gives it a request id and
//!    proposes it, repeatedly if necessary. The id ensures that it is executed at most once.
//! 2. Every node applies the request. If it conflicts with no holder and no waiter, the table
//!    creates a lease with the next fencing token. Otherwise the request is queued or, if it may
//!    not wait, rejected. A request with the same owner and locks as an existing lease renews that
//!    lease and gets its token, so each client needs an owner name of its own.
//! 3. The proposer sees the outcome in its own node's table, and replies. For a queued request it
//!    keeps the client waiting. The leader's expirer starts a timer for each new lease.
//! 4. The client renews the lease with further commands, each of which restarts the timer.
//! 5. The lease ends by a release, a forced release or an expiry, or is abandoned because its
//!    client left before the grant. The same command grants the waiters that it unblocks, so a
//!    handover costs one commit and no client polls.
//!
//! A waiter whose wait times out, or whose client disconnects, is withdrawn by its proposer. If its
//! whole node is lost, the expirer evicts it.
//!
//! # Invariants
//!
//! Conflicting leases never exist together, because one deterministic table grants them all. These
//! rules ensure that a client's belief about its lease agrees with the table:
//!
//! | rule | without it |
//! | --- | --- |
//! | An expiry is ignored unless the leader that timed it also appended it. | A paused former leader revokes a lease that its successor has renewed. |
//! | An expiry names the renewal that it timed, and is ignored after another. | A renewal is acknowledged, and the lease ends anyway. |
//! | A new leader restarts every timer, and every timer has a 1% margin. | A lease ends early by its holder's clock. |
//! | The token counter is in the Raft state and its snapshots. | A restart repeats a token. |
//! | A waiter is rejected only once its withdrawal is committed. An earlier grant wins. | A client holds a lock that it was told it did not get. |
//! | A grant whose client has left is abandoned, unless another request also acquired it. | A dead waiter blocks the queue, or a retry loses its lock. |
//! | A request takes all its locks at once, and all waiters share one order. | Waiters deadlock, or readers starve a writer. |
//!
//! # Fencing
//!
//! No lease can stop a holder that pauses, loses its lease and then continues to write. So each
//! lease has a *fencing token* that is higher than that of every earlier lease. The holder passes
//! it with its reads and writes. Each document remembers the highest token that it has seen, and
//! rejects a write with a lower one (`document/fence.rs`). That protection depends on no clock.
//!
//! # Lock documents
//!
//! Applications written for Elasticsearch often lock by creating a document, and unlock by deleting
//! it. Pawl keeps such *lock documents* in the Raft state instead of in a shard, and can give them
//! a time to live, which is timed like a lease. They use the ordinary document API, and are
//! independent of the lease table.
//!
//! # Files
//!
//! | file | contents |
//! | --- | --- |
//! | `proposer.rs` | Proposes local clients' requests, withdraws waiters, and abandons unused grants. |
//! | `expirer.rs` | Expires leases, and evicts the waiters of lost nodes. |
//! | `timers.rs` | The expiry timers for leases and lock documents, with their margin. |
//! | `listing.rs` | Serves up-to-date listings of locks. |
//! | `documents.rs` | Executes operations on lock documents, and expires them. |

mod documents;
mod expirer;
mod listing;
mod proposer;
#[cfg(test)]
mod tests;
mod timers;

pub(crate) use documents::LockDocumentPartitions;
pub(crate) use expirer::LeaseExpirer;
pub(crate) use listing::LockListings;
pub(crate) use proposer::LeaseProposer;
