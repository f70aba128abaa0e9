//! Tests in the simulator.

mod reordering;
mod search_files;
mod seeds;
mod storage;
