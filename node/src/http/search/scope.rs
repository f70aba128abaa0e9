//! Which lanes a search looks at, and what their hits must match beside its query.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use pawl_cluster::search::DOC_TYPE;
use pawl_cluster::{Catalog, Place, shard_of};
use pawl_proto::{Alias, Lane};
use serde_json::{Value, json};

use crate::http::Api;
use crate::http::document::Url;
use crate::http::error::{ApiError, Result};
use crate::http::params::{Params, split_list};
use crate::http::selection::{self, Selected, Selection};

#[derive(Clone, Debug)]
pub(in crate::http) struct Scope<'a> {
    names: &'a str,
    selection: Selection,
    types: Vec<String>,
    routing: Vec<String>,
    /// From `preference=_shards:`. Lock documents count as the shard after the last.
    shards: Option<Vec<u32>>,
}

impl<'a> Scope<'a> {
    pub fn of(names: &'a str, selection: Selection) -> Self {
        Self { names, selection, types: Vec::new(), routing: Vec::new(), shards: None }
    }

    pub fn read(url: Url<'a>, params: &mut Params<'_>) -> Result<Self> {
        let preference = params.text("preference")?;
        preference.as_deref().map_or(Ok(()), check_preference)?;
        let shards =
            preference.as_deref().and_then(|it| it.split('|').next()?.strip_prefix("_shards:"));
        let shards = shards
            .map(|list| list.split(',').map(str::parse).collect::<std::result::Result<_, _>>());
        Ok(Self {
            types: url.doc_type.filter(|it| *it != "_all").map(split_list).unwrap_or_default(),
            routing: params.list("routing")?.unwrap_or_default(),
            shards: shards
                .transpose()
                .map_err(|_| ApiError::illegal("[_shards:] takes the numbers of shards"))?,
            ..Self::of(url.index.unwrap_or("_all"), Selection::read(params)?)
        })
    }

    /// Whether the request asks for only some of the shards.
    pub fn limits_shards(&self) -> bool {
        !self.routing.is_empty() || self.shards.is_some()
    }

    /// Goes by a fresh look at the metadata, so that no index, alias or lock document is missed.
    pub async fn resolve(
        &self,
        api: &Api,
        timeout: Duration,
    ) -> Result<(Arc<Catalog>, Vec<Place>)> {
        let mut status = api.client.status(timeout).await?;
        if selection::split(self.names).any(|name| status.catalog.is_sealing(name)) {
            selection::fresh_catalog(api, self.names, timeout).await?;
            status = api.client.local_status().await?;
        }
        let mut places = Vec::new();
        for selected in self.selection.select(api, &status.catalog, self.names)? {
            let (index, filters) = (selected.index, self.filters(&selected));
            let count = index.shards.len() as u32;
            let routed = self.routed(&selected, count);
            let shards =
                (0..count).filter(|it| routed.as_ref().is_none_or(|routed| routed.contains(it)));
            let locks = status.lock_documents.contains_key(&index.id).then_some(None);
            let is_wanted = |shard: &Option<u32>| {
                self.shards.as_ref().is_none_or(|it| it.contains(&shard.unwrap_or(count)))
            };
            let place = |shard| Place {
                lane: Lane { index: index.id, shard },
                filters: filters.clone(),
                kept: None,
            };
            places.extend(shards.map(Some).chain(locks).filter(is_wanted).map(place));
        }
        Ok((status.catalog, places))
    }

    /// The shards that routing leaves, if it leaves out any.
    fn routed(&self, selected: &Selected<'_>, count: u32) -> Option<BTreeSet<u32>> {
        let own = |alias: &&Alias| alias.search_routing.as_deref().map(split_list);
        let of_aliases: Option<Vec<_>> = selected.aliases.iter().map(own).collect();
        let mut values = match of_aliases.filter(|all| !all.is_empty()) {
            Some(all) => all.concat(),
            None if self.routing.is_empty() => return None,
            None => self.routing.clone(),
        };
        values.retain(|value| self.routing.is_empty() || self.routing.contains(value));
        Some(values.iter().map(|value| shard_of(value, count)).collect())
    }

    fn filters(&self, selected: &Selected<'_>) -> bytes::Bytes {
        let own = |alias: &&Alias| serde_json::from_slice(alias.filter.as_ref()?).ok();
        let of_aliases: Option<Vec<Value>> = selected.aliases.iter().map(own).collect();
        let aliases = of_aliases
            .filter(|all| !all.is_empty())
            .map(|all| json!({ "bool": { "should": all } }));
        let types = (!self.types.is_empty()).then(|| json!({ "terms": { DOC_TYPE: self.types } }));
        match aliases.into_iter().chain(types).collect::<Vec<Value>>() {
            none if none.is_empty() => bytes::Bytes::new(),
            filters => Value::from(filters).to_string().into(),
        }
    }
}

/// Only primaries search, and they have all that any other copy has. So a preference for a copy
/// changes no result, but one that rules out nodes cannot be met.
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
