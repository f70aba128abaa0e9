//! Clients that take locks, stall while they hold them and write under their tokens, and the
//! checkers for what they are told.
//!
//! A [`book`] has the leases of one source of tokens: the lock service, or a lock document with a
//! `ttl`, whose token is its `_version`. A [`fenced`] document is one that holders write with a
//! fence.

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
    /// By the start of their locks' names, or the path of their lock document.
    leases: BTreeMap<String, LeaseHistory>,
    /// By their paths.
    documents: BTreeMap<String, FencedDocument>,
}

impl LockHistory {
    /// `min_ttl_fraction` is how much of its time to live a lease is sure to last.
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

/// Waits until every lease has ended, as each must by itself, and reads the guarded documents.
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
