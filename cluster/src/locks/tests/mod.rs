//! Tests of the lease proposer, of lock documents, and of replaying lease commands.

mod proposer;
mod raft_state;
mod replay;
