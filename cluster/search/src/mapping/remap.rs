//! What a mapping must know about the one that replaces it.
//!
//! A search index keeps to its mapping until one has been built for the next. A search that names a
//! field in which the two differ must not get a wrong result meanwhile, or afterwards from an old
//! snapshot.

use std::sync::Arc;

use super::{Mapping, MappingNode, ancestors};
use crate::{Error, Result};

/// Why a search must not use a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unavailable {
    /// Writes may already use the field, and this mapping would leave its values out.
    Pending,
    /// The field has another type by now, with which the results would be rendered.
    Retyped,
}

impl Mapping {
    /// Records how many times the index's declared fields have been replaced.
    #[must_use]
    pub fn with_switches(self, switches: u32) -> Self {
        Self { switches, ..self }
    }

    /// Makes [`check`](Self::check) also reject the documents that do not fit `successor`.
    #[must_use]
    pub fn with_successor(self, successor: Arc<Self>) -> Self {
        Self { successor: Some(successor), ..self }
    }

    /// A number that increases with every change to the fields of an index.
    pub fn version(&self) -> u32 {
        self.switches + self.inferred.len() as u32
    }

    /// Makes searches fail with [`Error::FieldPending`] if they name a field that only `next` has.
    #[must_use]
    pub fn with_pending_fields(self, next: &Self) -> Self {
        let pending = next.nodes.keys().filter(|path| !self.nodes.contains_key(*path));
        let unavailable = pending.map(|path| (path.clone(), Unavailable::Pending)).collect();
        Self { unavailable, ..self }
    }

    /// Returns the mapping with which to search an old snapshot, now that its index has `current`.
    pub fn for_old_snapshot(self: &Arc<Self>, current: &Self) -> Arc<Self> {
        if self.switches >= current.switches {
            return self.clone();
        }
        let is_retyped = |(path, node): &(&String, &MappingNode)| {
            current.nodes.get(*path).is_some_and(|it| it.type_name() != node.type_name())
        };
        let retyped = self.nodes.iter().filter(is_retyped);
        let unavailable = retyped.map(|(path, _)| (path.clone(), Unavailable::Retyped));
        let mut mapping = Self::clone(self);
        mapping.unavailable.extend(unavailable);
        mapping.into()
    }

    pub(crate) fn pending_paths(&self) -> impl Iterator<Item = &str> {
        let pending = self.unavailable.iter().filter(|(_, it)| **it == Unavailable::Pending);
        pending.map(|(path, _)| path.as_str())
    }

    pub(super) fn check_available(&self, path: &str) -> Result<()> {
        // Whether an object exists depends on the fields inside it.
        let is_object = matches!(self.nodes.get(path), Some(MappingNode::Object { .. }));
        let is_inside = |inner: &&str| is_object && ancestors(inner).any(|it| it == path);
        let inner = self.pending_paths().find(is_inside);

        match ancestors(path).chain(inner).find_map(|it| self.unavailable.get_key_value(it)) {
            None => Ok(()),
            Some((path, Unavailable::Pending)) => Err(Error::FieldPending(path.clone())),
            Some((path, Unavailable::Retyped)) => Err(Error::illegal(format!(
                "The type of [{path}] has changed since this scroll or point in time was opened; \
                 open a new one"
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SearchSettings;

    fn mapping(properties: &str) -> Mapping {
        let declared = format!(r#"{{"properties":{properties}}}"#);
        Mapping::new(declared.as_bytes(), &[], SearchSettings::default())
    }

    #[test]
    fn only_the_fields_that_are_being_added_and_their_objects_are_pending() {
        let next = mapping(
            r#"{"title":{"type":"text","fields":{"raw":{"type":"keyword"}}},"tag":{"type":"keyword"},
                "seller":{"properties":{"name":{"type":"text"},"city":{"type":"text"}}}}"#,
        );
        let old = r#"{"title":{"type":"text"},"seller":{"properties":{"name":{"type":"text"}}}}"#;
        let old = mapping(old).with_pending_fields(&next);
        let is_pending = |path| matches!(old.check_searchable(path), Err(Error::FieldPending(_)));
        assert!(["tag", "title.raw", "seller.city", "seller"].into_iter().all(is_pending));
        assert!(
            ["title", "seller.name", "other"].iter().all(|it| old.check_searchable(it).is_ok())
        );
    }
}
