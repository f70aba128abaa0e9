//! Tests in the simulator.

mod disks;
mod reordering;
mod scene;
mod search_files;
mod seeds;
mod storage;
