//! Schedules that would each break a promise if one rule were missing, played message by message.

mod failover;
mod fences;
mod fields;
mod harness;
mod in_sync;
mod memory_limits;
mod rebuild;
mod removed_nodes;
mod repair;
mod replies;
mod restarts;
mod retention;
