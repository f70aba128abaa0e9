//! Tests of the lock service on top of Raft.

mod proposer;
mod raft_state;
mod replay;
