//! Divides the rows of a shard among the shards that replace it, its *children*.
//!
//! | row | goes to |
//! | --- | --- |
//! | A document or tombstone, with its item in a purge queue | The child that its routing value leads to. |
//! | A fence or an idempotency record | Every child, since these rows have no routing value. |
//! | A record of the change feed | The first child, which keeps the shard's number. |
//!
//! The result depends only on the rows, so every copy of the shard builds the same children.

use bytes::Bytes;
use pawl_proto::{Document, RowChange};

use super::{rows, shard_of};
use crate::storage::{self, PurgeItem, PurgeQueue, decode, key};

/// Changes to the rows of one child.
#[derive(Clone, Debug, Default)]
pub(crate) struct ChildChanges {
    pub rows: Vec<RowChange>,
    /// The change in the number of live documents.
    pub docs_delta: i64,
}

/// Converts changes to a shard's rows into changes to the rows of its children.
#[derive(Debug)]
pub(crate) struct RowSplitter {
    old_shards: u32,
    pub children: Vec<ChildChanges>,
    /// The size of all the changes so far.
    pub bytes: usize,
}

impl RowSplitter {
    /// `old_shards` is the number of shards that the index has before the split.
    pub fn new(old_shards: u32, children: usize) -> Self {
        Self { old_shards, children: vec![ChildChanges::default(); children], bytes: 0 }
    }

    /// Whether every child gets the row with this key.
    pub fn is_shared(key: &Bytes) -> bool {
        match PurgeItem::from_key(key) {
            Some(item) => item.queue == PurgeQueue::IdempotencyRecords,
            None => !key::is_document(key) && key::feed_position(key).is_none(),
        }
    }

    /// Adds a change. For a document, `old` must be the value that the children have so far: a
    /// write with another routing value moves the document from one child to another.
    pub fn add(&mut self, change: &RowChange, old: Option<Bytes>) -> storage::Result<()> {
        if key::is_document(&change.key) {
            self.add_document(change, old)?;
        } else if key::feed_position(&change.key).is_some() {
            self.push(0, [change.clone()]);
        } else if Self::is_shared(&change.key) {
            (0..self.children.len()).for_each(|child| self.push(child, [change.clone()]));
        }
        Ok(())
    }

    /// Returns the child that a change of a document goes to, or `None` if it removes the row.
    pub fn destination(&self, change: &RowChange) -> storage::Result<Option<usize>> {
        let document: Option<Document> = change.value.clone().map(decode).transpose()?;
        Ok(document.map(|it| self.child_of(&change.key, &it)))
    }

    fn add_document(&mut self, change: &RowChange, old: Option<Bytes>) -> storage::Result<()> {
        let key = &change.key;
        let old: Option<Document> = old.map(decode).transpose()?;
        let new: Option<Document> = change.value.clone().map(decode).transpose()?;
        let [old_child, new_child] = [&old, &new].map(|it| Some(self.child_of(key, it.as_ref()?)));
        let mut old_item = rows::queue_item(key, old.as_ref());

        if let Some((child, old)) = old_child.zip(old) {
            self.children[child].docs_delta -= i64::from(old.source.is_some());
            if new_child != Some(child) {
                self.push(child, rows::replace_row(key.clone(), None, old_item.take(), None));
            }
        }
        if let Some((child, new)) = new_child.zip(new) {
            self.children[child].docs_delta += i64::from(new.source.is_some());
            let new_item = rows::queue_item(key, Some(&new));
            self.push(
                child,
                rows::replace_row(key.clone(), change.value.clone(), old_item, new_item),
            );
        }
        Ok(())
    }

    fn child_of(&self, key: &[u8], document: &Document) -> usize {
        let id = || key::id_and_type(key).map_or("", |(id, _)| id);
        let routing = document.routing.as_deref().unwrap_or_else(id);
        (shard_of(routing, self.old_shards * self.children.len() as u32) / self.old_shards) as usize
    }

    fn push(&mut self, child: usize, changes: impl IntoIterator<Item = RowChange>) {
        for change in changes {
            self.bytes += change.key.len() + change.value.as_ref().map_or(0, Bytes::len);
            self.children[child].rows.push(change);
        }
    }
}
