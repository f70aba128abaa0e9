//! On whose behalf a client acts. It checks that one's rights at the moment when it knows which
//! index or lock a request reaches, so that no alias, scroll id or token leads past them.

use pawl_proto::{Level, NameList, PartitionId};

use super::{Client, DocumentRequest};
use crate::document;
use crate::env::RequestFailure;
use crate::metadata::{AccessTarget, Catalog, Privileges};

/// The sender of one request.
#[derive(Clone, Debug, Default)]
pub struct Requester {
    /// Without any, all is allowed.
    pub privileges: Option<Privileges>,
    /// Its own name for the request, which goes along to other nodes for their logs.
    pub opaque_id: Option<String>,
}

impl Client {
    /// A handle that keeps to the requester's rights on documents, searches and locks. Changes of
    /// metadata are for its user to [check](Self::allows).
    pub fn on_behalf_of(&self, requester: Requester) -> Self {
        let has_requester = requester.privileges.is_some() || requester.opaque_id.is_some();
        Self(self.0.clone(), has_requester.then(|| requester.into()))
    }

    /// Whether the requester has this level on an object.
    pub fn allows(&self, target: AccessTarget<'_>, level: Level) -> bool {
        self.privileges().is_none_or(|privileges| privileges.allows(target, level))
    }

    /// Whether it has this level on every index that a name stands for, or on the name if that is
    /// no alias.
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

    /// A read with a fence shuts other writers out, and so counts as a write.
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

    /// The patterns of the locks on which it has a level, unless that is all of them.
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
