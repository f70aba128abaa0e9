//! On whose behalf a client acts. It checks that one's rights at the moment when it knows which
//! index or lock a request reaches, so that no alias, scroll id or token leads past them.

use pawl_proto::{Lane, Level, Names};

use super::{Client, Request};
use crate::document;
use crate::machine::Failure;
use crate::meta::{Catalog, Object, Rights};

/// The sender of one request.
#[derive(Clone, Debug, Default)]
pub struct Requester {
    /// Without any, all is allowed.
    pub rights: Option<Rights>,
    /// Its own name for the request, which goes along to other nodes for their logs.
    pub opaque_id: Option<String>,
}

impl Client {
    /// A handle that keeps to the requester's rights on documents, searches and locks. Changes of
    /// metadata are for its user to [check](Self::allows).
    pub fn acting_for(&self, requester: Requester) -> Self {
        let is_known = requester.rights.is_some() || requester.opaque_id.is_some();
        Self(self.0.clone(), is_known.then(|| requester.into()))
    }

    /// Whether the requester has this level on an object.
    pub fn allows(&self, object: Object<'_>, level: Level) -> bool {
        self.rights().is_none_or(|rights| rights.allows(object, level))
    }

    /// Whether it has this level on every index that a name stands for, or on the name if that is
    /// no alias.
    pub fn reaches(&self, catalog: &Catalog, name: &str, level: Level) -> bool {
        let allows = |name: &str| self.allows(Object::Index(name), level);
        self.rights().is_none()
            || match catalog.is_alias(name) {
                true => catalog.aliased(name).all(|(index, _)| allows(&index.name)),
                false => allows(name),
            }
    }

    pub(super) fn check(&self, object: Object<'_>, level: Level) -> Result<(), Failure> {
        self.allows(object, level).then_some(()).ok_or(Failure::Forbidden)
    }

    /// A read with a fence shuts other writers out, and so counts as a write.
    pub(super) fn check_request(
        &self,
        catalog: &Catalog,
        request: &Request,
    ) -> Result<(), Failure> {
        if catalog.is_restoring {
            return Err(Failure::Restoring);
        }
        let level = if document::may_log(&request.operation) { Level::Write } else { Level::Read };
        self.reaches(catalog, &request.index, level).then_some(()).ok_or(Failure::Forbidden)
    }

    pub(super) fn check_lane(&self, lane: Lane) -> Result<(), Failure> {
        if self.rights().is_none() {
            return Ok(());
        }
        let catalog = self.catalog();
        self.check(
            Object::Index(&catalog.index(lane.index).ok_or(Failure::NoIndex)?.name),
            Level::Read,
        )
    }

    /// The patterns of the locks on which it has a level, unless that is all of them.
    pub(super) fn lock_patterns(&self, level: Level) -> Option<Names> {
        let rights = self.rights().filter(|it| !it.allows(Object::LocksUnder(""), level))?;
        Some(Names { names: rights.locks(level).cloned().collect() })
    }

    pub(super) fn opaque_id(&self) -> Option<String> {
        self.1.as_ref()?.opaque_id.clone()
    }

    fn rights(&self) -> Option<&Rights> {
        self.1.as_ref()?.rights.as_ref()
    }
}
