//! Determines which partitions a search targets, and the filters that aliases and types add to its
//! query.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use pawl_cluster::search::DOC_TYPE;
use pawl_cluster::{Catalog, SearchTarget, shard_of};
use pawl_proto::{Alias, PartitionId};
use serde_json::{Value, json};

use crate::http::context::Api;
use crate::http::resolve::{self, IndicesOptions, ResolvedIndex};
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::params::{Params, split_list};
use crate::http::wire::resource::UrlParts;

#[derive(Clone, Debug)]
pub(crate) struct SearchScope<'a> {
    names: &'a str,
    indices_options: IndicesOptions,
    types: Vec<String>,
    routing: Vec<String>,
    /// The shards named in `preference=_shards:`. The lock document partition is numbered after the
    /// last shard.
    shards: Option<Vec<u32>>,
}

impl<'a> SearchScope<'a> {
    pub fn new(names: &'a str, indices_options: IndicesOptions) -> Self {
        Self { names, indices_options, types: Vec::new(), routing: Vec::new(), shards: None }
    }

    pub fn from_params(url: UrlParts<'a>, params: &mut Params<'_>) -> Result<Self> {
        let preference = params.text("preference")?;
        preference.as_deref().map_or(Ok(()), check_preference)?;
        let shards =
            preference.as_deref().and_then(|it| it.split('|').next()?.strip_prefix("_shards:"));
        let shards = shards
            .map(|list| list.split(',').map(str::parse).collect::<std::result::Result<_, _>>());
        Ok(Self {
            types: url.doc_type.filter(|it| *it != "_all").map(split_list).unwrap_or_default(),
            routing: params.list("routing")?.unwrap_or_default(),
            shards: shards.transpose().map_err(|_| {
                ApiError::illegal_argument("[_shards:] must be followed by shard numbers")
            })?,
            ..Self::new(url.index.unwrap_or("_all"), IndicesOptions::from_params(params)?)
        })
    }

    /// Whether the request restricts the search to some of the shards.
    pub fn limits_shards(&self) -> bool {
        !self.routing.is_empty() || self.shards.is_some()
    }

    /// Returns the target partitions, and the catalog that they were resolved from. It confirms the
    /// metadata with the Raft leader first, so that no new index, alias or lock document is missed.
    pub async fn resolve(
        &self,
        api: &Api,
        timeout: Duration,
    ) -> Result<(Arc<Catalog>, Vec<SearchTarget>)> {
        let mut status = api.client.status(timeout).await?;
        if resolve::split_names(self.names).any(|name| status.catalog.is_pending_deletion(name)) {
            resolve::fresh_catalog(api, self.names, timeout).await?;
            status = api.client.local_status().await?;
        }

        let mut targets = Vec::new();
        for resolved in self.indices_options.resolve(api, &status.catalog, self.names)? {
            let index = resolved.index;
            let filters = self.filters(&resolved);
            let count = index.shards.len() as u32;
            let routed = self.routed_shards(&resolved, count);
            let shards =
                (0..count).filter(|it| routed.as_ref().is_none_or(|routed| routed.contains(it)));
            let locks = status.lock_documents.contains_key(&index.id).then_some(None);
            let is_requested = |shard: &Option<u32>| {
                self.shards.as_ref().is_none_or(|it| it.contains(&shard.unwrap_or(count)))
            };
            let to_target = |shard: Option<u32>| SearchTarget {
                partition: shard
                    .map_or(PartitionId::lock_documents(index.id), |it| index.partition(it)),
                filters: filters.clone(),
                context: None,
            };
            targets.extend(shards.map(Some).chain(locks).filter(is_requested).map(to_target));
        }
        Ok((status.catalog, targets))
    }

    /// The shards that the routing values of the request and the aliases select. `None` means all
    /// shards.
    fn routed_shards(&self, resolved: &ResolvedIndex<'_>, count: u32) -> Option<BTreeSet<u32>> {
        let routing_of = |alias: &&Alias| alias.search_routing.as_deref().map(split_list);
        let per_alias: Option<Vec<_>> = resolved.aliases.iter().map(routing_of).collect();
        let mut values = match per_alias.filter(|all| !all.is_empty()) {
            Some(all) => all.concat(),
            None if self.routing.is_empty() => return None,
            None => self.routing.clone(),
        };
        values.retain(|value| self.routing.is_empty() || self.routing.contains(value));
        Some(values.iter().map(|value| shard_of(value, count)).collect())
    }

    /// The extra filters for one index, as a JSON array. A hit must match the filter of at least
    /// one selected alias, and have one of the requested types.
    fn filters(&self, resolved: &ResolvedIndex<'_>) -> bytes::Bytes {
        let filter_of = |alias: &&Alias| serde_json::from_slice(alias.filter.as_ref()?).ok();
        let per_alias: Option<Vec<Value>> = resolved.aliases.iter().map(filter_of).collect();
        let aliases =
            per_alias.filter(|all| !all.is_empty()).map(|all| json!({ "bool": { "should": all } }));
        let types = (!self.types.is_empty()).then(|| json!({ "terms": { DOC_TYPE: self.types } }));
        match aliases.into_iter().chain(types).collect::<Vec<Value>>() {
            none if none.is_empty() => bytes::Bytes::new(),
            filters => Value::from(filters).to_string().into(),
        }
    }
}

/// Only primaries serve searches, and a primary has every write that any replica has. So a
/// preference for a copy cannot change the result, and is accepted. A preference that excludes
/// nodes cannot be honoured, and is rejected.
fn check_preference(preference: &str) -> Result<()> {
    const COPIES: [&str; 5] =
        ["_local", "_primary", "_primary_first", "_replica", "_replica_first"];
    let copy = match preference.strip_prefix("_shards:") {
        Some(rest) => rest.split_once('|').map_or("", |(_, copy)| copy),
        None => preference,
    };
    if copy.starts_with('_') && !COPIES.contains(&copy) && !copy.starts_with("_prefer_node") {
        return Err(ApiError::unsupported(format!("the preference [{copy}]")));
    }
    Ok(())
}
