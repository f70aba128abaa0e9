//! Clients that take locks, stall while they hold them and write under their tokens, and the
//! checkers for what they are told.
//!
//! A [`book`] has the leases of one source of tokens: the lock service, or a lock document with a
//! `ttl`, whose token is its `_version`. A [`guarded`] document is one that holders write with a
//! fence.

mod book;
mod guarded;
mod steps;

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};

use self::book::Book;
use self::guarded::Guarded;
use super::{History, ledger};
use crate::http::Nodes;

/// What the clients have seen of locks.
#[derive(Debug, Default)]
pub(super) struct Record {
    /// By the start of their locks' names, or the path of their lock document.
    books: BTreeMap<String, Book>,
    /// By their paths.
    documents: BTreeMap<String, Guarded>,
}

impl Record {
    /// `lease_share` is how much of its time to live a lease is sure to last.
    pub fn check(&self, lease_share: f64) -> Result<()> {
        for (name, book) in &self.books {
            book.check(lease_share).map_err(|broken| anyhow!("{broken}, in {name}"))?;
        }
        for (path, document) in &self.documents {
            document.check().map_err(|broken| anyhow!("{broken}, in {path}: {document:?}"))?;
        }
        Ok(())
    }
}

/// Waits until every lease has ended, as each must by itself, and reads the guarded documents.
pub(super) async fn read_back(history: &History, nodes: &mut Nodes) {
    let (books, paths): (Vec<String>, Vec<String>) = {
        let record = &history.record().locks;
        (record.books.keys().cloned().collect(), record.documents.keys().cloned().collect())
    };
    for book in books {
        match book.starts_with('/') {
            true => nodes.insist(&format!("GET {book}?timeout=1s"), |it| it.status == 404).await,
            false => {
                let request = format!("GET /_lock?timeout=1s&prefix={book}");
                nodes.insist(&request, |it| it.text == r#"{"locks":[]}"#).await
            }
        };
    }
    for path in paths {
        let request = format!("GET {path}?timeout=1s");
        let found = nodes.insist(&request, |it| it.json["found"].is_boolean()).await.json;
        history.record().locks.documents.entry(path).or_default().last = ledger::entries(&found);
    }
}
