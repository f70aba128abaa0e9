//! Creates indices: on request, automatically for a write, and for the cluster's own use.

use std::sync::Arc;
use std::time::Duration;

use pawl_proto::admin_request::Change;
use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use pawl_proto::{CreateIndex, Index, IndexDefinition, IndexId, Rejection};
use tokio::sync::Mutex;

use crate::client::documents::OperationResult;
use crate::client::{Client, Deadline};
use crate::env::{CopyCounts, MetadataChangeResult, RequestFailure};
use crate::metadata::Catalog;

/// Makes automatic creations merge their templates one at a time, which bounds their memory.
static COMPOSITION: Mutex<()> = Mutex::const_new(());

impl Client {
    /// Creates an index with exactly the name, settings, mapping and aliases of `index`. No
    /// template applies.
    pub async fn create_index(
        &self,
        index: Index,
        shards: u32,
        timeout: Duration,
    ) -> Result<MetadataChangeResult, RequestFailure> {
        let deadline = Deadline::after(timeout);
        self.fresh_catalog_for(&[&index.name], timeout).await?;
        let create = CreateIndex { index, shards, ..CreateIndex::default() };
        self.create_composed_index(create, deadline.remaining()).await
    }

    /// Creates an index that [`Catalog::compose_index`] returned. After a conflict, it must be
    /// composed again from a newer catalog.
    pub async fn create_composed_index(
        &self,
        mut create: CreateIndex,
        timeout: Duration,
    ) -> Result<MetadataChangeResult, RequestFailure> {
        create.index.id = IndexId(self.random());
        self.place_index(create, timeout).await
    }

    /// Creates an internal index unless it exists, and returns the rejection if that is impossible.
    pub async fn create_internal_index(
        &self,
        index: Index,
        timeout: Duration,
    ) -> Result<Option<Rejection>, RequestFailure> {
        // Even if the outcome of this change is unknown, the caller has written nothing yet. So
        // report any failure as a definite one.
        let create = CreateIndex { index, shards: 1, ..CreateIndex::default() };
        let created = self.place_index(create, timeout).await;
        Ok(match created.map_err(|_| RequestFailure::NoLeader)?.outcome.kind {
            Some(Kind::Rejected(Rejection { reason: Some(Reason::IndexExists(_)) })) => None,
            Some(Kind::Rejected(rejection)) => Some(rejection),
            _ => None,
        })
    }

    /// Proposes a new index, with its copies on the nodes that are up.
    async fn place_index(
        &self,
        mut create: CreateIndex,
        timeout: Duration,
    ) -> Result<MetadataChangeResult, RequestFailure> {
        let status = self.local_status().await?;
        let members = status.catalog.members.keys().copied();
        create.avoid = members.filter(|node| !status.running.contains(node)).collect();
        // A restored index keeps its age.
        if create.index.created_ms == 0 {
            create.index.created_ms = self.wall_ms();
        }
        self.change(Change::CreateIndex(create), timeout).await
    }

    /// Looks an index up in a fresh catalog, since the local catalog may merely be out of date.
    /// Creates the index from the templates if it is missing and `may_create` is set.
    pub(in crate::client) async fn find_or_create_index(
        &self,
        name: &str,
        may_create: bool,
        deadline: Deadline,
    ) -> Result<(), OperationResult> {
        let reject = |reason: Reason| Ok((reason.into(), CopyCounts::default()));
        let mut incompatibility = None;
        loop {
            let catalog =
                self.fresh_catalog_for(&[name], deadline.remaining()).await.map_err(Err)?;
            if catalog.index_named(name).is_some() || catalog.is_alias(name) {
                return Ok(());
            }
            if !may_create {
                return Err(Err(RequestFailure::NoIndex));
            }
            // No alias has taken the name, so the fault lies with the aliases of a template.
            if let Some(reason) = incompatibility {
                return Err(reject(reason));
            }
            catalog.check_automatic_creation(name).map_err(reject)?;
            let Some(create) = self.compose_missing_index(catalog, name).await else { continue };

            let created = self.create_composed_index(create.map_err(reject)?, deadline.remaining());
            // Even if the creation has an unknown outcome, the document was certainly not written.
            let outcome = created.await.map_err(|_| Err(RequestFailure::NoLeader))?.outcome;

            // Look again after a success, or after losing a race with another index, a deletion, an
            // alias or a change of templates. Any other rejection is final.
            let Some(Kind::Rejected(Rejection { reason: Some(reason) })) = outcome.kind else {
                continue;
            };
            match reason {
                Reason::Conflict(_) if deadline.remaining().is_zero() => {
                    return Err(Err(RequestFailure::Overloaded));
                }
                Reason::IndexExists(_) | Reason::IndexBeingDeleted(_) | Reason::Conflict(_) => {}
                Reason::Incompatible(_) => incompatibility = Some(reason),
                _ => return Err(reject(reason)),
            }
        }
    }

    /// Composes an index from the templates alone. Returns `None` if it has been created while this
    /// waited for its turn: many writes find a new day's index missing at once, and each would
    /// otherwise merge and propose the same large mapping.
    async fn compose_missing_index(
        &self,
        catalog: Arc<Catalog>,
        name: &str,
    ) -> Option<Result<CreateIndex, Reason>> {
        if catalog.templates_for(name, false).is_empty() {
            return Some(catalog.compose_index(name, &IndexDefinition::default()));
        }
        let turn = COMPOSITION.lock().await;
        if self.catalog().index_named(name).is_some() {
            return None;
        }
        let name = name.to_owned();
        let compose = move || (catalog.compose_index(&name, &IndexDefinition::default()), turn).0;
        Some(self.workers().run(compose).await)
    }
}
