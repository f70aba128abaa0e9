//! What Pawl's tests are made of.
//!
//! One [`workload`], with a checker for each promise, runs against two kinds of cluster: a
//! simulated one ([`sim`]) and one of real [`process`]es. The tests themselves are in `tests/`, and
//! the long runs behind the `harness` command.

pub mod bench;
pub mod chaos;
pub mod disks;
pub mod http;
pub mod process;
pub mod proxy;
pub mod search;
pub mod secrets;
pub mod sim;
pub mod workload;

/// The generator behind every seeded choice.
pub type Rng = rand::rngs::Xoshiro256PlusPlus;
