//! `slice`: one of several disjoint parts of a scroll or a point in time, which clients read in
//! parallel.
//!
//! As in Elasticsearch, slices take whole shards if there are enough. Otherwise the slices that share
//! a shard divide its documents by the hash of their ids.

use pawl_cluster::search::SLICE_QUERY;
use pawl_cluster::{Catalog, SearchTarget};
use serde_json::{Map, Value, json};

use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::params::{ParamLocation, Params};

#[derive(Clone, Copy, Debug)]
pub(super) struct Slice {
    id: u32,
    max: u32,
}

impl Slice {
    pub fn parse(slice: &Value) -> Result<Self> {
        let mut params = Params::new(ParamLocation::Body("[slice]"), Vec::new());
        params.add_values(slice.as_object().unwrap_or(&Map::new()))?;
        let (id, max) = (params.number("id")?, params.number("max")?);
        // Any field gives disjoint slices that cover all the hits, and so does the id.
        params.ignore(&["field"]);
        params.finish()?;
        match id.zip(max) {
            Some((id, max)) if id < max && max > 1 => Ok(Self { id, max }),
            _ => Err(ApiError::illegal_argument(
                "[slice] needs a [max] above 1, and an [id] below [max]",
            )),
        }
    }

    /// Keeps the targets that the slice has documents of, and filters those that it shares.
    pub fn restrict(
        self,
        targets: Vec<SearchTarget>,
        catalog: &Catalog,
    ) -> Result<Vec<SearchTarget>> {
        let mut kept = Vec::new();
        for mut target in targets {
            let Some((index, mapping)) = catalog.index_with_mapping(target.partition.index) else {
                // The search reports the missing index.
                kept.push(target);
                continue;
            };
            let limit = mapping.settings().max_slices;
            if self.max as usize > limit {
                return Err(ApiError::illegal_argument(format!(
                    "The number of slices [{}] is too large. It must be less than [{limit}]. This limit \
                     can be set by changing the [index.max_slices_per_scroll] index level setting.",
                    self.max
                )));
            }
            // Slices divide the shards that the index was created with, so that slices from before
            // and after a split still fit together. The lock documents go with the first shard.
            let shard_count = index.shard_count(0);
            let shard = target.partition.shard.unwrap_or(0) % shard_count;
            let Some(Self { id, max }) = self.within_shard(shard, shard_count) else {
                continue;
            };
            if max > 1 {
                let mut filters: Vec<Value> =
                    serde_json::from_slice(&target.filters).unwrap_or_default();
                filters.push(json!({ SLICE_QUERY: { "id": id, "max": max } }));
                target.filters = Value::from(filters).to_string().into();
            }
            kept.push(target);
        }
        Ok(kept)
    }

    /// Returns the part of one shard that belongs to this slice, if any does.
    fn within_shard(self, shard: u32, shard_count: u32) -> Option<Self> {
        if self.max <= shard_count {
            return (shard % self.max == self.id).then_some(Self { id: 0, max: 1 });
        }
        let max = (self.max - shard).div_ceil(shard_count);
        (self.id % shard_count == shard).then_some(Self { id: self.id / shard_count, max })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_slices_cover_every_shard_exactly_once() {
        for (shard_count, max) in (1..8).flat_map(|count| (2..20).map(move |max| (count, max))) {
            for shard in 0..shard_count {
                let parts: Vec<Slice> = (0..max)
                    .filter_map(|id| Slice { id, max }.within_shard(shard, shard_count))
                    .collect();
                assert!(!parts.is_empty());
                assert!(
                    (0..)
                        .zip(&parts)
                        .all(|(id, part)| part.id == id && part.max as usize == parts.len())
                );
            }
        }
    }
}
