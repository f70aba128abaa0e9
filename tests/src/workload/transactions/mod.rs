//! Transactions, mixed with plain operations, searches and backups on the same documents.
//!
//! There are two workloads, as in Jepsen:
//!
//! - **List-append** (`lists.rs`). Each transaction reads and appends to a few lists, on several
//!   shards and in two indices. The lists reveal the order of all writes, from which `graph.rs`
//!   builds the dependencies between the transactions. A cycle among them is a breach of strict
//!   serializability. Searches and backups must show each transaction whole or not at all.
//! - **Bank** (`bank.rs`). Transactions move money between accounts, which they also open and
//!   close. Every read, search, scroll, point in time and backup must find the same total.

mod bank;
mod graph;
mod lists;

use rand::RngExt;
use serde_json::Value;

pub use bank::{ACCOUNTS_QUERY, check_total, open_accounts};
pub(super) use graph::AppendHistory;

use super::{History, WorkloadClient, get_all, list_append, path};
use crate::http::NodeClients;

impl WorkloadClient {
    /// Performs one random step of either workload.
    pub(super) async fn transaction_step(&mut self, step: u64) {
        if self.rng.random_bool(self.options.node_switch_probability) {
            self.switch_node();
        }
        if self.rng.random_bool(0.6) { self.list_step(step).await } else { self.bank_step().await }
    }
}

/// Whether a document belongs to these workloads.
pub(super) fn is_transactional(path: &str) -> bool {
    [lists::ID_PREFIX, bank::ID_PREFIX]
        .iter()
        .any(|prefix| path.contains(&format!("/_doc/{prefix}")))
}

/// Whether a document is one of the bank's accounts.
pub(super) fn is_account(id: &str) -> bool {
    id.starts_with(bank::ID_PREFIX)
}

/// Checks a backup of the index `docs`, which began at the logical time `start`. `documents` has
/// the id and source of each of its documents, which is null for a tombstone.
pub(super) fn record_backup(history: &History, documents: &[(String, Value)], start: i64) {
    let with_prefix = |prefix| documents.iter().filter(move |(id, _)| id.starts_with(prefix));
    if history.record().has_accounts {
        let total = check_total(with_prefix(bank::ID_PREFIX).map(|(_, source)| source));
        history.record().anomalies.extend(total.err().map(|it| format!("in a backup, {it}")));
    }

    let lists = with_prefix(lists::ID_PREFIX)
        .map(|(id, source)| (path("docs", id), lists::entries(source)));
    history.record().appends.record_snapshot(start, &path("docs", ""), lists.collect());
}

/// Reads the final state of every list and account.
pub(super) async fn final_read(history: &History, nodes: &mut NodeClients) {
    let paths = history.record().appends.paths();
    let found = get_all(nodes, &paths.iter().collect::<Vec<_>>()).await;
    history.record().appends.final_lists =
        paths.into_iter().zip(found.iter().map(list_append::entries)).collect();

    if history.record().has_accounts {
        let paths: Vec<String> = bank::ids().map(|id| path("docs", &id)).collect();
        let found = get_all(nodes, &paths.iter().collect::<Vec<_>>()).await;
        let total = check_total(found.iter().map(|it| &it["_source"]));
        history.record().anomalies.extend(total.err().map(|it| format!("at the end, {it}")));
    }
}
