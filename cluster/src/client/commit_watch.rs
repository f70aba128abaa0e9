//! Lets the readers of a change feed wait for a shard's next commit.
//!
//! Readers that have caught up all wait at the same position. They share one request to the
//! primary, so a primary has one waiting request from each node, however many readers there are.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pawl_proto::operation::Action;
use pawl_proto::{Operation, PartitionId, SeqNo};
use tokio::sync::watch;

use super::Client;
use crate::timing::COMMIT_WATCH_TIMEOUT;

type Watches = BTreeMap<(PartitionId, SeqNo), watch::Sender<()>>;

/// The open requests. Dropping a sender wakes its readers.
#[derive(Debug, Default)]
pub(super) struct CommitWatches(Mutex<Watches>);

impl CommitWatches {
    fn lock(&self) -> MutexGuard<'_, Watches> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One reader's share of a request.
#[derive(Debug)]
pub(super) struct CommitWatch(watch::Receiver<()>);

impl CommitWatch {
    pub fn has_ended(&self) -> bool {
        self.0.has_changed().is_err()
    }

    pub async fn wait(&mut self) {
        self.0.changed().await.ok();
    }
}

impl Client {
    /// Returns a watch that ends once the entry at `position` is committed. It also ends if that
    /// cannot be found out, as when the shard is split, so the caller must read the shard to learn
    /// more.
    pub(super) fn watch_commit(&self, partition: PartitionId, position: SeqNo) -> CommitWatch {
        let key = (partition, position);
        let start = || {
            let client = Self(self.0.clone(), None);
            tokio::spawn(async move {
                let action = Some(Action::AwaitCommit(position));
                let operations = vec![Operation { action, ..Operation::default() }];
                let reservation = client.new_reservation();
                let timeout = COMMIT_WATCH_TIMEOUT;
                client.execute_on_primary(partition, operations, timeout, &reservation).await.ok();
                client.0.commit_watches.lock().remove(&key);
            });
            watch::Sender::default()
        };
        CommitWatch(self.0.commit_watches.lock().entry(key).or_insert_with(start).subscribe())
    }
}
