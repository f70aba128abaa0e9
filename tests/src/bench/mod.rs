//! Measurements on real processes. They print what they measure, and fail only if data is wrong.

mod failover;
mod growth;
mod load;

pub use failover::{failover, saturation};
pub use growth::growth;
pub use load::{Counting, Totals};
