//! The lock service.

mod documents;
mod expirer;
mod listing;
mod proposer;
#[cfg(test)]
mod tests;
mod timers;

pub(crate) use documents::LockDocumentPartitions;
pub(crate) use expirer::LeaseExpirer;
pub(crate) use listing::LockListings;
pub(crate) use proposer::LeaseProposer;
