//! Tests in the simulator.

mod reordering;
mod seeds;
mod storage;
