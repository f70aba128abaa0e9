//! Tests in the simulator.

mod clocks;
mod disks;
mod reordering;
mod scene;
mod search_files;
mod seeds;
mod storage;
