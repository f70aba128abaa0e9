//! Tests of the replication protocol. Each plays, message by message, a schedule that would break a
//! guarantee if one rule were missing.

mod expiry;
mod failover;
mod feed;
mod fences;
mod fields;
mod harness;
mod in_sync;
mod memory_limits;
mod partitions;
mod prefetches;
mod rebuild;
mod removed_nodes;
mod repair;
mod replies;
mod restarts;
mod retention;
mod split;
mod transactions;
