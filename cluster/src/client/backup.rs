//! Reads and writes the rows of a partition, for backups, exports and imports.

use std::sync::Arc;
use std::time::Duration;

use pawl_proto::operation::Action;
use pawl_proto::{BackupMetadata, Dump, Level, Operation, Outcome, PartitionId, Row};

use super::Client;
use crate::env::{MemoryReservation, RequestFailure};
use crate::metadata::{AccessTarget, ClusterStatus};

impl Client {
    /// Returns everything that a backup stores besides the rows. It includes every change that was
    /// committed before this call.
    pub async fn backup_metadata(
        &self,
        timeout: Duration,
    ) -> Result<BackupMetadata, RequestFailure> {
        self.check_privilege(AccessTarget::Cluster, Level::Admin)?;
        let ClusterStatus { catalog, leases, .. } = self.status(timeout).await?;
        Ok(BackupMetadata {
            indices: catalog.indices().cloned().collect(),
            scripts: catalog.scripts.values().cloned().collect(),
            lock_types: catalog.lock_types.clone(),
            accounts: Arc::unwrap_or_clone(catalog.accounts.clone()),
            last_term: catalog.last_term(),
            last_token: leases.last_token,
        })
    }

    /// Checks that the requester may dump a partition. This requires `read` on its index, as for an
    /// export, or `admin` on the cluster. Nobody may dump an internal index.
    pub fn check_dump(&self, partition: PartitionId) -> Result<(), RequestFailure> {
        if partition.index.is_internal() {
            return Err(RequestFailure::Forbidden);
        }
        self.check_partition(partition)
            .or_else(|_| self.check_privilege(AccessTarget::Cluster, Level::Admin))
    }

    /// Reads one page of a partition's rows.
    pub async fn dump(
        &self,
        partition: PartitionId,
        dump: Dump,
        timeout: Duration,
        reservation: &Arc<MemoryReservation>,
    ) -> Result<Outcome, RequestFailure> {
        self.check_dump(partition)?;
        let operation = Operation { action: Some(Action::Dump(dump)), ..Operation::default() };
        let mut outcomes =
            self.execute_on_primary(partition, vec![operation], timeout, reservation).await?;
        Ok(outcomes.pop().expect("each operation has an outcome"))
    }

    /// Writes the rows of a dumped page. After a failure, any of them may have been written.
    pub async fn restore(
        &self,
        partition: PartitionId,
        rows: Vec<Row>,
        timeout: Duration,
        reservation: &Arc<MemoryReservation>,
    ) -> Result<Vec<Outcome>, RequestFailure> {
        self.check_privilege(AccessTarget::Cluster, Level::Admin)?;
        self.execute_on_primary(
            partition,
            rows.into_iter().map(restore_operation).collect(),
            timeout,
            reservation,
        )
        .await
    }

    /// Merges imported rows into a partition that is in use. No row replaces a newer one.
    pub async fn merge_rows(
        &self,
        partition: PartitionId,
        rows: Vec<Row>,
        timeout: Duration,
        reservation: &Arc<MemoryReservation>,
    ) -> Result<Vec<Outcome>, RequestFailure> {
        let catalog = self.catalog();
        let index = catalog.index(partition.index).ok_or(RequestFailure::NoIndex)?;
        self.check_privilege(AccessTarget::Index(&index.name), Level::Admin)?;
        let merge_operation = |row| Operation { merge: Some(true), ..restore_operation(row) };
        self.execute_on_primary(
            partition,
            rows.into_iter().map(merge_operation).collect(),
            timeout,
            reservation,
        )
        .await
    }
}

fn restore_operation(row: Row) -> Operation {
    Operation { action: Some(Action::Restore(row.into())), ..Operation::default() }
}
