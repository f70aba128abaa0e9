//! Schedules that would each break a promise if one rule were missing, played message by message.

mod answers;
mod bounds;
mod failover;
mod fences;
mod fields;
mod in_sync;
mod rebuild;
mod removed_nodes;
mod repair;
mod restarts;
mod retention;
mod rig;
