//! The user on whose behalf a [`Client`] acts, and the checks of that user's privileges.
//!
//! Privileges are checked at the point where the client knows which index or lock a request
//! affects. Checking only the names in the request would let an alias, a scroll id or a fencing
//! token bypass them.

use pawl_proto::{Level, NameList, PartitionId};

use super::{Client, DocumentRequest};
use crate::document;
use crate::env::RequestFailure;
use crate::metadata::{AccessTarget, Catalog, Privileges};

/// The sender of one request.
#[derive(Clone, Debug, Default)]
pub struct Requester {
    /// The sender's privileges. `None` allows everything.
    pub privileges: Option<Privileges>,
    /// The sender's own id for the request, which is passed to other nodes for their logs.
    pub opaque_id: Option<String>,
}

impl Client {
    /// Returns a handle that enforces the requester's privileges on documents, searches and locks.
    /// It does not check metadata changes: the caller must do so, with [`allows`](Self::allows).
    pub fn on_behalf_of(&self, requester: Requester) -> Self {
        let has_requester = requester.privileges.is_some() || requester.opaque_id.is_some();
        Self(self.0.clone(), has_requester.then(|| requester.into()))
    }

    /// Whether the requester has this privilege level on `target`.
    pub fn allows(&self, target: AccessTarget<'_>, level: Level) -> bool {
        self.privileges().is_none_or(|privileges| privileges.allows(target, level))
    }

    /// Whether the requester has this privilege level on the index `name`, or, if `name` is an
    /// alias, on every index behind it.
    pub fn allows_index_or_alias(&self, catalog: &Catalog, name: &str, level: Level) -> bool {
        let allows = |name: &str| self.allows(AccessTarget::Index(name), level);
        self.privileges().is_none()
            || match catalog.is_alias(name) {
                true => catalog.indices_with_alias(name).all(|(index, _)| allows(&index.name)),
                false => allows(name),
            }
    }

    pub(super) fn check_privilege(
        &self,
        target: AccessTarget<'_>,
        level: Level,
    ) -> Result<(), RequestFailure> {
        self.allows(target, level).then_some(()).ok_or(RequestFailure::Forbidden)
    }

    /// Checks that a document request is allowed. A read with a fencing token blocks writers with
    /// lower tokens, so it needs the write privilege.
    pub(super) fn check_request(
        &self,
        catalog: &Catalog,
        request: &DocumentRequest,
    ) -> Result<(), RequestFailure> {
        if catalog.is_restoring {
            return Err(RequestFailure::Restoring);
        }
        let level =
            if document::may_write(&request.operation) { Level::Write } else { Level::Read };
        self.allows_index_or_alias(catalog, &request.index, level)
            .then_some(())
            .ok_or(RequestFailure::Forbidden)
    }

    /// Checks that the requester may read the partition's index.
    pub(super) fn check_partition(&self, partition: PartitionId) -> Result<(), RequestFailure> {
        if self.privileges().is_none() {
            return Ok(());
        }
        let catalog = self.catalog();
        self.check_privilege(
            AccessTarget::Index(
                &catalog.index(partition.index).ok_or(RequestFailure::NoIndex)?.name,
            ),
            Level::Read,
        )
    }

    /// The name patterns of the locks on which the requester has this level. `None` means all
    /// locks.
    pub(super) fn lock_patterns(&self, level: Level) -> Option<NameList> {
        let privileges =
            self.privileges().filter(|it| !it.allows(AccessTarget::LockPrefix(""), level))?;
        Some(NameList { names: privileges.lock_patterns(level).cloned().collect() })
    }

    pub(super) fn opaque_id(&self) -> Option<String> {
        self.1.as_ref()?.opaque_id.clone()
    }

    fn privileges(&self) -> Option<&Privileges> {
        self.1.as_ref()?.privileges.as_ref()
    }
}
