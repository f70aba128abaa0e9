//! From a list of names, aliases and patterns to the indices that it stands for.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use pawl_cluster::search::matches_pattern;
use pawl_cluster::{Catalog, Object};
use pawl_proto::{Alias, Index};

use super::error::{ApiError, Result};
use super::params::Params;
use super::{Api, access, indices};

/// How to read such a list.
#[derive(Clone, Copy, Debug)]
pub(super) struct Selection {
    /// Leave out a name that stands for nothing.
    pub is_lenient: bool,
    /// Whether a pattern, or the whole list, may stand for nothing.
    pub allows_none: bool,
    /// Whether patterns stand for anything. All indices are open, and none is hidden.
    pub expands: bool,
    pub takes_aliases: bool,
}

/// An index, and the aliases that it was named by. There are none if it was also named itself.
#[derive(Clone, Debug)]
pub(super) struct Selected<'a> {
    pub index: &'a Index,
    pub aliases: Vec<&'a Alias>,
}

impl Default for Selection {
    fn default() -> Self {
        Self { is_lenient: false, allows_none: true, expands: true, takes_aliases: true }
    }
}

impl Selection {
    pub fn read(params: &mut Params<'_>) -> Result<Self> {
        let selection = Self::read_wildcards(params)?;
        // No index is frozen.
        params.flag("ignore_throttled")?;
        Ok(Self {
            is_lenient: params.flag("ignore_unavailable")?.unwrap_or(false),
            allows_none: params.flag("allow_no_indices")?.unwrap_or(true),
            ..selection
        })
    }

    /// The default, but for `expand_wildcards`.
    pub fn read_wildcards(params: &mut Params<'_>) -> Result<Self> {
        let mut expands = false;
        for state in params.list("expand_wildcards")?.unwrap_or(vec!["open".into()]) {
            match state.as_str() {
                "all" | "open" => expands = true,
                "none" => expands = false,
                "closed" | "hidden" => {}
                _ => {
                    let reason = format!("No valid expand wildcard value [{state}]");
                    return Err(ApiError::illegal(reason));
                }
            }
        }
        Ok(Self { expands, ..Self::default() })
    }

    pub fn indices<'a>(
        self,
        api: &Api,
        catalog: &'a Catalog,
        names: &str,
    ) -> Result<Vec<&'a Index>> {
        Ok(self.select(api, catalog, names)?.into_iter().map(|selected| selected.index).collect())
    }

    /// In the order of their names. After a pattern, a name with `-` before it takes indices out.
    ///
    /// A pattern stands only for what the caller has a right to. A name beyond that is refused,
    /// whether or not it exists.
    pub fn select<'a>(
        self,
        api: &Api,
        catalog: &'a Catalog,
        names: &str,
    ) -> Result<Vec<Selected<'a>>> {
        let mut found = BTreeMap::<&str, (&Index, Vec<Option<&Alias>>)>::new();
        let mut has_pattern = false;
        for name in split(names) {
            if let Some(pattern) = name.strip_prefix('-').filter(|_| has_pattern) {
                found.retain(|name, _| !matches_pattern(pattern, name));
                continue;
            }
            let is_pattern = is_pattern(name);
            has_pattern |= is_pattern;
            let named = if is_pattern {
                let mut matching = self.matching(catalog, name);
                matching.retain(|(index, _)| access::reaches(api, catalog, &index.name));
                matching
            } else if access::reaches(api, catalog, name) {
                self.named(catalog, name)?
            } else {
                return Err(access::denial(api, Object::Index(name)));
            };
            if named.is_empty() && !(if is_pattern { self.allows_none } else { self.is_lenient }) {
                return Err(ApiError::no_index(name));
            }
            for (index, alias) in named {
                found.entry(&index.name).or_insert((index, Vec::new())).1.push(alias);
            }
        }
        if found.is_empty() && !self.allows_none {
            return Err(ApiError::no_index(names));
        }
        let selected = |(index, ways): (_, Vec<Option<_>>)| Selected {
            index,
            aliases: ways.into_iter().collect::<Option<_>>().unwrap_or_default(),
        };
        Ok(found.into_values().map(selected).collect())
    }

    fn matching<'a>(
        self,
        catalog: &'a Catalog,
        pattern: &str,
    ) -> Vec<(&'a Index, Option<&'a Alias>)> {
        let fits = |name: &str| self.expands && fits(pattern, name);
        let ways = catalog.indices().flat_map(|index| {
            let aliases = index.aliases.iter().filter(|(name, _)| self.takes_aliases && fits(name));
            let own = fits(&index.name).then_some(None);
            aliases.map(|(_, alias)| Some(alias)).chain(own).map(move |alias| (index, alias))
        });
        ways.collect()
    }

    fn named<'a>(
        self,
        catalog: &'a Catalog,
        name: &str,
    ) -> Result<Vec<(&'a Index, Option<&'a Alias>)>> {
        if name.starts_with('_') {
            indices::check_name(name)?;
        }
        if name.starts_with('<') || name.contains(':') {
            return Err(ApiError::unsupported(format!(
                "date math or remote clusters in the name [{name}]"
            )));
        }
        if catalog.is_alias(name) && !self.takes_aliases && !self.is_lenient {
            return Err(ApiError::illegal(format!(
                "The provided expression [{name}] matches an alias, specify the corresponding \
                 concrete indices instead."
            )));
        }
        let aliased = catalog
            .aliased(name)
            .filter(|_| self.takes_aliases)
            .map(|(index, alias)| (index, Some(alias)));
        Ok(aliased.chain(catalog.index_named(name).map(|index| (index, None))).collect())
    }
}

/// A catalog that has every change up to now, to select `names` from.
pub(super) async fn fresh_catalog(
    api: &Api,
    names: &str,
    timeout: Duration,
) -> Result<Arc<Catalog>> {
    Ok(api.client.catalog_for(&split(names).collect::<Vec<_>>(), timeout).await?)
}

pub(super) fn split(names: &str) -> impl Iterator<Item = &str> {
    names.split(',').map(str::trim).filter(|name| !name.is_empty())
}

pub(super) fn is_pattern(name: &str) -> bool {
    name == "_all" || name.contains('*')
}

pub(super) fn fits(pattern: &str, name: &str) -> bool {
    pattern == "_all" || matches_pattern(pattern, name)
}

/// No request deletes every index, unless it names them.
pub(super) fn refuse_all(names: &str) -> Result<()> {
    let is_all = |name: &str| name == "_all" || name.trim_matches('*').is_empty();
    if split(names).next().is_none() || split(names).any(is_all) {
        return Err(ApiError::illegal("Wildcard expressions or all indices are not allowed"));
    }
    Ok(())
}
