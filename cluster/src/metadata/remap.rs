//! Applies changes to an index's declared fields.
//!
//! A change may need every document to be indexed again. So it first becomes a *remap*: the catalog
//! has both mappings, and searches keep to the old one. The Raft leader ends the remap once every
//! shard has a search index for the new one (`indexing/remap.rs`).
//!
//! | during a remap that | writes must fit | `GET _mapping` shows |
//! | --- | --- | --- |
//! | only extends the mapping | the new mapping | the new mapping |
//! | may change types, and so may fail | both | the old mapping |
//!
//! In the first case, a search that names one of the new fields waits for the end of the remap.

use std::sync::Arc;

use bytes::Bytes;
use pawl_proto::rejection::Reason;
use pawl_proto::{
    BeginRemap, Conflict, EndRemap, EndedRemap, Index, IndexId, Remap, ReplaceMapping,
};
use pawl_search::{Mapping, SearchSettings};

use super::Catalog;
use super::admin::NOT_FOUND;
use crate::document::blocks;

/// The parsed mappings of an index.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct IndexMappings {
    search: Arc<Mapping>,
    write: Arc<Mapping>,
    next: Option<Arc<Mapping>>,
}

impl IndexMappings {
    pub fn new(index: &Index) -> Self {
        let settings = SearchSettings::from_raw(&index.settings.raw);
        let parse = |declared, inferred: &[_]| Mapping::new(declared, inferred, settings.clone());
        let current =
            parse(&index.mapping, &index.inferred).with_switches(index.mapping_switches());
        let Some(remap) = &index.remap else {
            let current = Arc::new(current);
            return Self { search: current.clone(), write: current, next: None };
        };

        let next =
            Arc::new(parse(&remap.mapping, &[&index.inferred[..], &remap.inferred].concat()));
        let (search, write) = match remap.may_fail {
            true => (current.clone(), current.with_successor(next.clone()).into()),
            false => (current.with_pending_fields(&next), next.clone()),
        };
        Self { search: search.into(), write, next: Some(next) }
    }
}

impl Catalog {
    /// The mapping by which an index is searched. The same `Arc` is returned until the index's
    /// fields or settings change.
    pub fn mapping(&self, id: IndexId) -> Option<&Arc<Mapping>> {
        self.mappings.get(&id).map(|it| &it.search)
    }

    /// The mapping against which writes are checked, and which clients are shown.
    pub fn write_mapping(&self, id: IndexId) -> Option<&Arc<Mapping>> {
        self.mappings.get(&id).map(|it| &it.write)
    }

    /// The mapping of the remap with this id, if that is in progress or was the last to succeed.
    pub(crate) fn remap_mapping(&self, id: IndexId, remap: u64) -> Option<&Arc<Mapping>> {
        let index = self.index(id)?;
        if index.remap.as_ref().is_some_and(|it| it.id == remap) {
            return self.mappings.get(&id)?.next.as_ref();
        }
        let has_succeeded = |it: &EndedRemap| it.id == remap && it.failure.is_none();
        self.mapping(id).filter(|_| index.ended_remap.as_ref().is_some_and(has_succeeded))
    }

    /// The declared fields of [`Self::write_mapping`], which a change of mapping builds on.
    pub fn declared_fields(index: &Index) -> &Bytes {
        index.remap.as_ref().filter(|it| !it.may_fail).map_or(&index.mapping, |it| &it.mapping)
    }
}

/// Begins a remap, unless the fields have changed since the proposer checked the new ones.
pub(super) fn begin(
    catalog: &mut Catalog,
    replace: ReplaceMapping,
    raft_index: u64,
) -> Result<(), Reason> {
    let ReplaceMapping { index: id, old, new, inferred, remap } = replace;
    let index = catalog.index_mut(id).ok_or(NOT_FOUND)?;
    blocks::check_metadata_change(index)?;
    if *Catalog::declared_fields(index) != old
        || inferred.is_some_and(|it| it as usize != index.inferred.len())
    {
        return Err(Reason::Conflict(Conflict::default()));
    }

    match (remap, &mut index.remap) {
        (None, _) => index.mapping = new,
        (Some(BeginRemap { may_fail: false, .. }), _) if new == old => return Ok(()),
        (Some(BeginRemap { may_fail, now_ms }), None) => {
            index.remap = Some(Remap {
                id: raft_index,
                started_ms: now_ms,
                mapping: new,
                may_fail,
                inferred: Vec::new(),
            });
        }
        (Some(begin), Some(running)) if !begin.may_fail && !running.may_fail => {
            running.mapping = new
        }
        // This repeats the request that began the remap.
        (Some(begin), Some(running)) if begin.may_fail && running.mapping == new => return Ok(()),
        (Some(_), Some(running)) => {
            return Err(Reason::Malformed(format!(
                "index [{}] is still being indexed for another change of its mapping; wait for the \
                 task [{id}:{}]",
                index.name, running.id
            )));
        }
    }
    catalog.reload_mapping(id);
    Ok(())
}

/// Switches searches to the new mapping, or drops it if the remap has failed.
pub(super) fn end(catalog: &mut Catalog, end: EndRemap) -> Result<(), Reason> {
    let EndRemap { index: id, remap, failure } = end;
    let index = catalog.index_mut(id).ok_or(NOT_FOUND)?;
    let can_end = |running: &mut Remap| {
        running.id == remap.id
            && running.mapping == remap.mapping
            && (failure.is_none() || running.may_fail)
    };
    let remap = index.remap.take_if(can_end).ok_or(Reason::Conflict(Conflict::default()))?;

    if failure.is_none() {
        index.inferred.extend(remap.inferred);
        index.mapping = remap.mapping;
        index.mapping_switches = Some(index.mapping_switches() + 1);
    }
    index.ended_remap = Some(EndedRemap { id: remap.id, started_ms: remap.started_ms, failure });
    catalog.reload_mapping(id);
    Ok(())
}
