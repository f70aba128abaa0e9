//! What a shard and an index's lock documents have in common. Each is a *lane*: a log of entries
//! over a set of rows.
//!
//! A [`Log`] holds the entries that are not in the rows yet, and the newest value of each row that
//! they touch. A [`View`] reads through it to the rows. On the node that leads the lane, a
//! [`Desk`] decides operations against that view, appends the results, and holds each answer
//! until it is safe. The two kinds of lane differ only in how an entry becomes committed and how
//! a round is confirmed.

mod budget;
mod desk;
mod job;
mod log;
mod outcomes;
mod quota;
mod requests;
mod retention;
mod rota;
mod rounds;
mod sweeper;
mod view;
mod visibility;
mod waiting;
mod workplace;

pub(crate) use budget::{Allowance, Budget, Budgets, Usage};
pub(crate) use desk::{Desk, answer, ask_of_context, decline};
pub(crate) use log::{Arrival, Log, Logged};
pub(crate) use quota::Quota;
pub(crate) use requests::{Requests, Settled};
pub(crate) use rota::{Rota, Spent};
pub(crate) use rounds::Rounds;
pub(crate) use view::View;
pub(crate) use waiting::Progress;
pub(crate) use workplace::{Gate, Workplace};
