//! The log of a partition.

mod entries;
mod outcomes;
mod overlay;
mod sessions;
pub(crate) mod term_history;

pub(crate) use entries::{InsertResult, Log, LoggedEntry};
pub(crate) use overlay::Overlay;
pub(crate) use sessions::{AppliedState, ClientSessions};
pub(crate) use term_history::term_below;
