//! Tests that run in the simulator.
//!
//! `seeds` runs random fault schedules. The other modules are directed tests, which script one
//! schedule each, mostly through a `Scenario`.

mod clocks;
mod disks;
mod indexing;
mod machines;
mod reordering;
mod scenario;
mod search_files;
mod seeds;
mod storage;
