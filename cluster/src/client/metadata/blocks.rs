//! Waits until a write block has taken full effect.
//!
//! An acknowledged change of settings is not enough for that. A primary that seems to be down may
//! not have learned of the block, and writes that were executed before it may still be committing.
//! So each place that executes writes is sent one, which it must reject because of the block:
//!
//! - A partition sends that rejection once its whole log is committed and its term is confirmed.
//!   No earlier primary can commit after that, and every later one knows of the block, because its
//!   promotion comes later in the Raft log.
//! - The sequencer sends it once the shard has committed a hold for the batch, and so has also
//!   committed the decisions of all earlier batches.

use std::time::Duration;

use futures::{StreamExt, stream};
use pawl_proto::operation::{Action, Condition};
use pawl_proto::{
    Delete, Index, IndexId, Operation, PartitionId, Stamp, Transaction, TransactionItem,
};

use crate::client::{Client, Deadline};
use crate::document::blocks;
use crate::metadata::Catalog;
use crate::timing::TICK;

const MAX_CONCURRENT_PROBES: usize = 64;

impl Client {
    /// Waits until no client's write can change the documents of an index any more, including the
    /// writes that are in progress. Returns false after a timeout, and true at once if the index
    /// does not block writes.
    pub async fn drain_writes(&self, index: IndexId, timeout: Duration) -> bool {
        let deadline = Deadline::after(timeout);
        let catalog = self.catalog();
        let shards = catalog.index(index).into_iter().flat_map(Index::partitions);
        // A sequencer that is created from now on knows of the block.
        let has_sequencer = catalog.index(IndexId::SEQUENCER).is_some();

        let locks = PartitionId::lock_documents(index);
        let mut probes = vec![(locks, locks, probe())];
        for partition in shards {
            probes.push((partition, partition, probe()));
            probes.extend(
                has_sequencer.then(|| (partition, PartitionId::SEQUENCER, transaction(partition))),
            );
        }
        let sent = stream::iter(probes)
            .map(|(partition, to, probe)| self.send_until_blocked(partition, to, probe, deadline));
        sent.buffer_unordered(MAX_CONCURRENT_PROBES).all(std::future::ready).await
    }

    async fn send_until_blocked(
        &self,
        partition: PartitionId,
        to: PartitionId,
        probe: Operation,
        deadline: Deadline,
    ) -> bool {
        // The block may be lifted, or the index deleted, in the meantime. A shard that is split has
        // committed its whole log, and its successors know of the block.
        let needs_probe = |catalog: &Catalog| {
            catalog.index(partition.index).is_some_and(|it| blocks::stops_writes(&it.settings))
                && !catalog.is_split(partition)
        };
        while needs_probe(&self.catalog()) {
            let reservation = self.new_reservation();
            let sent = self.execute_on_primary(
                to,
                vec![probe.clone()],
                deadline.remaining(),
                &reservation,
            );
            if sent.await.is_ok_and(|outcomes| outcomes.iter().all(blocks::is_blocked)) {
                break;
            }
            if deadline.remaining().is_zero() {
                return false;
            }
            tokio::time::sleep(TICK).await;
        }
        true
    }
}

/// A write that changes nothing even without a block, because no document has its stamp.
fn probe() -> Operation {
    Operation {
        doc_type: "_doc".into(),
        id: "_block".into(),
        action: Some(Action::Delete(Delete {})),
        condition: Some(Condition::Stamp(Stamp::default())),
        ..Operation::default()
    }
}

fn transaction(partition: PartitionId) -> Operation {
    let items = vec![TransactionItem { partition, operation: probe(), ..Default::default() }];
    let transaction = Transaction { items, ..Transaction::default() };
    Operation { action: Some(Action::Transaction(transaction.into())), ..Operation::default() }
}
