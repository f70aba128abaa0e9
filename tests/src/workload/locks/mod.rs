//! The lock workload, and the checkers for leases and fencing.
//!
//! The clients (`steps.rs`) behave as badly as real ones. They disconnect while they wait, retry
//! through other nodes, renew at the last moment, stall past the end of their leases, and disappear
//! without releasing them.
//!
//! There are two groups of checkers, because a lock gives two kinds of guarantee:
//!
//! - [`lease_history`] checks the leases themselves: increasing tokens, mutual exclusion, no early
//!   expiry, queue order, and no lock held after a rejection. One history covers one source of
//!   tokens, which is either the lock service or a lock document with a `ttl`, whose token is its
//!   `_version`.
//! - [`fenced`] checks the documents that holders access with their tokens. A stalled client still
//!   believes that it holds the lock, so only fencing can keep its write from overwriting that of
//!   the next holder.

mod fenced;
mod lease_history;
mod steps;

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};

use self::fenced::FencedDocument;
use self::lease_history::LeaseHistory;
use super::{History, list_append};
use crate::http::NodeClients;

/// What the clients have seen of locks.
#[derive(Debug, Default)]
pub(super) struct LockHistory {
    /// By scope: the common prefix of the lock names, or the path of the lock document.
    leases: BTreeMap<String, LeaseHistory>,
    /// By path.
    documents: BTreeMap<String, FencedDocument>,
}

impl LockHistory {
    /// Runs every lock checker. `min_ttl_fraction` is the fraction of its time to live that a lease
    /// is guaranteed to last.
    pub fn check(&self, min_ttl_fraction: f64) -> Result<()> {
        for (name, history) in &self.leases {
            history
                .check(min_ttl_fraction)
                .map_err(|violation| anyhow!("{violation}, in {name}"))?;
        }
        for (path, document) in &self.documents {
            document
                .check()
                .map_err(|violation| anyhow!("{violation}, in {path}: {document:?}"))?;
        }
        Ok(())
    }
}

/// Waits until every lease has expired, and then reads the fenced documents. A lease that never
/// expires makes this wait forever, so the run cannot pass.
pub(super) async fn final_read(history: &History, nodes: &mut NodeClients) {
    let (scopes, paths): (Vec<String>, Vec<String>) = {
        let record = &history.record().locks;
        (record.leases.keys().cloned().collect(), record.documents.keys().cloned().collect())
    };
    for scope in scopes {
        match scope.starts_with('/') {
            true => {
                nodes.retry_until(&format!("GET {scope}?timeout=1s"), |it| it.status == 404).await
            }
            false => {
                let request = format!("GET /_lock?timeout=1s&prefix={scope}");
                nodes.retry_until(&request, |it| it.text == r#"{"locks":[]}"#).await
            }
        };
    }
    for path in paths {
        let request = format!("GET {path}?timeout=1s");
        let found = nodes.retry_until(&request, |it| it.json["found"].is_boolean()).await.json;
        history.record().locks.documents.entry(path).or_default().final_tokens =
            list_append::entries(&found);
    }
}
