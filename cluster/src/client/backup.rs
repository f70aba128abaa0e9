//! Reads and writes the rows of a lane, for backups, exports and imports.

use std::sync::Arc;
use std::time::Duration;

use pawl_proto::operation::Action;
use pawl_proto::{BackupMetadata, Dump, Lane, Level, Operation, Outcome, Row};

use super::{ActiveCopies, Claim, Client, Options};
use crate::machine::{Failure, Source};
use crate::meta::{Catalog, Object, Status};

impl Client {
    /// All that a backup keeps beside the rows, with every change before this call.
    pub async fn backup_metadata(&self, timeout: Duration) -> Result<BackupMetadata, Failure> {
        self.check(Object::Cluster, Level::Admin)?;
        let Status { catalog, leases, .. } = self.status(timeout).await?;
        Ok(BackupMetadata {
            indices: catalog.indices().cloned().collect(),
            scripts: catalog.scripts.values().cloned().collect(),
            lock_types: catalog.lock_types.clone(),
            accounts: Arc::unwrap_or_clone(catalog.accounts.clone()),
            last_term: catalog.last_term(),
            last_token: leases.last_token,
        })
    }

    /// Requires `read` on the lane's index, as an export has, or else `admin` on the cluster.
    /// Nobody may read the internal index.
    pub fn check_dump(&self, lane: Lane) -> Result<(), Failure> {
        if lane.index == Catalog::INTERNAL_INDEX {
            return Err(Failure::Forbidden);
        }
        self.check_lane(lane).or_else(|_| self.check(Object::Cluster, Level::Admin))
    }

    /// Reads a page of a lane.
    pub async fn dump(
        &self,
        lane: Lane,
        dump: Dump,
        timeout: Duration,
        claim: &Arc<Claim>,
    ) -> Result<Outcome, Failure> {
        self.check_dump(lane)?;
        let operation = Operation { action: Some(Action::Dump(dump)), ..Operation::default() };
        let mut outcomes = self.run_on(lane, vec![operation], timeout, claim).await?;
        Ok(outcomes.pop().expect("each operation has an outcome"))
    }

    /// Writes the rows of such a page. After a failure, any of them may have been written.
    pub async fn restore(
        &self,
        lane: Lane,
        rows: Vec<Row>,
        timeout: Duration,
        claim: &Arc<Claim>,
    ) -> Result<Vec<Outcome>, Failure> {
        self.check(Object::Cluster, Level::Admin)?;
        self.run_on(lane, rows.into_iter().map(restoring).collect(), timeout, claim).await
    }

    /// Adds imported rows to a lane that is in use. No row replaces a newer one.
    pub async fn merge_rows(
        &self,
        lane: Lane,
        rows: Vec<Row>,
        timeout: Duration,
        claim: &Arc<Claim>,
    ) -> Result<Vec<Outcome>, Failure> {
        let catalog = self.catalog();
        let index = catalog.index(lane.index).ok_or(Failure::NoIndex)?;
        self.check(Object::Index(&index.name), Level::Admin)?;
        let merging = |row| Operation { merge: Some(true), ..restoring(row) };
        self.run_on(lane, rows.into_iter().map(merging).collect(), timeout, claim).await
    }

    async fn run_on(
        &self,
        lane: Lane,
        operations: Vec<Operation>,
        timeout: Duration,
        claim: &Arc<Claim>,
    ) -> Result<Vec<Outcome>, Failure> {
        let operations = operations.into_iter().enumerate().collect();
        let options =
            Options { timeout, source: Source::Primary, active_copies: ActiveCopies::Count(1) };
        let ran = self.run_share(lane, operations, 1, claim, options).await;
        if !ran.homeless.is_empty() {
            return Err(Failure::NoIndex);
        }
        ran.endings.into_iter().map(|(_, ending)| Ok(ending?.0)).collect()
    }
}

fn restoring(row: Row) -> Operation {
    Operation { action: Some(Action::Restore(row.into())), ..Operation::default() }
}
