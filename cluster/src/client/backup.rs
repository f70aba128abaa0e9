//! Reads and writes whole lanes, for backups.

use std::sync::Arc;
use std::time::Duration;

use pawl_proto::operation::Action;
use pawl_proto::{BackupMetadata, Dump, Lane, Level, Operation, Outcome, Row};

use super::{ActiveCopies, Claim, Client, Options};
use crate::machine::{Failure, Source};
use crate::meta::{Object, Status};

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

    /// Reads a page of a lane.
    pub async fn dump(
        &self,
        lane: Lane,
        dump: Dump,
        timeout: Duration,
        claim: &Arc<Claim>,
    ) -> Result<Outcome, Failure> {
        let mut outcomes = self.run_on(lane, vec![Action::Dump(dump)], timeout, claim).await?;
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
        let actions = rows.into_iter().map(|row| Action::Restore(row.into())).collect();
        self.run_on(lane, actions, timeout, claim).await
    }

    async fn run_on(
        &self,
        lane: Lane,
        actions: Vec<Action>,
        timeout: Duration,
        claim: &Arc<Claim>,
    ) -> Result<Vec<Outcome>, Failure> {
        self.check(Object::Cluster, Level::Admin)?;
        let operation = |action| Operation { action: Some(action), ..Operation::default() };
        let operations = actions.into_iter().map(operation).enumerate().collect();
        let options =
            Options { timeout, source: Source::Primary, active_copies: ActiveCopies::Count(1) };
        let ran = self.run_share(lane, operations, 1, claim, options).await;
        if !ran.homeless.is_empty() {
            return Err(Failure::NoIndex);
        }
        ran.endings.into_iter().map(|(_, ending)| Ok(ending?.0)).collect()
    }
}
