//! Tests in the simulator.

mod clocks;
mod disks;
mod reordering;
mod scenario;
mod search_files;
mod seeds;
mod storage;
