//! Resolves an index expression, such as `logs-*,-logs-old,current`, to concrete indices.
//!
//! An expression is a comma-separated list of index names, aliases and wildcard patterns.
//! [`IndicesOptions`], named after its counterpart in Elasticsearch, controls what happens when an
//! item matches nothing. Resolution also checks the caller's privileges on each index. A name may
//! be computed from the date (`date_math`).

mod date_math;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use pawl_cluster::search::matches_pattern;
use pawl_cluster::{AccessTarget, Catalog};
use pawl_proto::index_blocked::Block;
use pawl_proto::{Alias, Index};

use super::authorize;
use super::context::Api;
use super::wire::admin::INCLUDE_TYPE_NAME;
use super::wire::error::{ApiError, Result};
use super::wire::names;
use super::wire::params::Params;
use super::wire::request::Request;

/// How an index expression is resolved.
#[derive(Clone, Copy, Debug)]
pub(super) struct IndicesOptions {
    /// Whether to skip a name that does not exist, instead of failing.
    pub ignore_unavailable: bool,
    /// Whether a pattern, or the whole expression, may match no index.
    pub allow_no_indices: bool,
    /// Whether patterns match any index. Pawl has no closed indices, so a flag suffices.
    pub expand_wildcards: bool,
    /// Whether patterns also match hidden indices and aliases.
    pub expand_hidden: bool,
    pub allow_aliases: bool,
    /// Whether [`resolve`](Self::resolve) rejects an index that blocks reads.
    pub reads_documents: bool,
}

/// An index, and the aliases through which the expression selected it.
#[derive(Clone, Debug)]
pub(super) struct ResolvedIndex<'a> {
    pub index: &'a Index,
    /// Empty if the expression also selected the index directly, in which case no alias filter or
    /// routing applies.
    pub aliases: Vec<&'a Alias>,
}

impl Default for IndicesOptions {
    fn default() -> Self {
        Self {
            ignore_unavailable: false,
            allow_no_indices: true,
            expand_wildcards: true,
            expand_hidden: false,
            allow_aliases: true,
            reads_documents: true,
        }
    }
}

impl IndicesOptions {
    pub fn from_params(params: &mut Params<'_>) -> Result<Self> {
        params.add_default("expand_wildcards", "open");
        let options = Self::from_wildcard_param(params)?;
        // Pawl has no frozen indices, so this has no effect.
        params.flag("ignore_throttled")?;
        Ok(Self {
            ignore_unavailable: params.flag("ignore_unavailable")?.unwrap_or(false),
            allow_no_indices: params.flag("allow_no_indices")?.unwrap_or(true),
            ..options
        })
    }

    /// Parses only `expand_wildcards`, and uses the defaults for the other options. This is for
    /// monitoring, so patterns match hidden indices too unless the request says otherwise.
    pub fn from_wildcard_param(params: &mut Params<'_>) -> Result<Self> {
        let mut expand_wildcards = false;
        let mut expand_hidden = false;
        for state in params.list("expand_wildcards")?.unwrap_or(vec!["all".into()]) {
            match state.as_str() {
                "all" => (expand_wildcards, expand_hidden) = (true, true),
                "none" => (expand_wildcards, expand_hidden) = (false, false),
                "open" => expand_wildcards = true,
                "hidden" => expand_hidden = true,
                "closed" => {}
                _ => {
                    let reason = format!("No valid expand wildcard value [{state}]");
                    return Err(ApiError::illegal_argument(reason));
                }
            }
        }
        Ok(Self { expand_wildcards, expand_hidden, ..Self::default() })
    }

    /// Like [`resolve`](Self::resolve), for a request that reads no documents.
    pub fn resolve_indices<'a>(
        self,
        api: &Api,
        catalog: &'a Catalog,
        names: &str,
    ) -> Result<Vec<&'a Index>> {
        let resolved = Self { reads_documents: false, ..self }.resolve(api, catalog, names)?;
        Ok(resolved.into_iter().map(|resolved| resolved.index).collect())
    }

    /// Returns the indices that `names` selects, sorted by name. After the first pattern, an item
    /// that starts with `-` excludes the indices that it matches.
    ///
    /// A pattern matches only indices that the caller may access. An explicit name that the caller
    /// may not access is rejected whether or not it exists, so the error does not reveal which.
    pub fn resolve<'a>(
        self,
        api: &Api,
        catalog: &'a Catalog,
        names: &str,
    ) -> Result<Vec<ResolvedIndex<'a>>> {
        // For each index, the ways in which it was selected: an alias, or `None` for directly.
        let mut found = BTreeMap::<&str, (&Index, Vec<Option<&Alias>>)>::new();
        let mut has_pattern = false;
        for name in split_names(names) {
            if let Some(pattern) = name.strip_prefix('-').filter(|_| has_pattern) {
                let pattern = date_math(api, pattern)?;
                found.retain(|name, _| !matches_pattern(&pattern, name));
                continue;
            }

            let name = &*date_math(api, name)?;
            let is_pattern = is_pattern(name);
            has_pattern |= is_pattern;
            let candidates = if is_pattern {
                let mut matching = self.expand_pattern(catalog, name);
                matching.retain(|(index, _)| authorize::can_access(api, catalog, &index.name));
                matching
            } else if authorize::can_access(api, catalog, name) {
                self.resolve_name(catalog, name)?
            } else {
                return Err(authorize::index_access_denied(api, AccessTarget::Index(name)));
            };

            if candidates.is_empty()
                && !(if is_pattern { self.allow_no_indices } else { self.ignore_unavailable })
            {
                return Err(ApiError::index_not_found(name));
            }
            for (index, alias) in candidates {
                found.entry(&index.name).or_insert((index, Vec::new())).1.push(alias);
            }
        }

        if found.is_empty() && !self.allow_no_indices {
            return Err(ApiError::index_not_found(names));
        }
        let mut indices = found.values().map(|(index, _)| index);
        if let Some(index) = indices.find(|it| self.reads_documents && it.settings.blocks_reads()) {
            return Err(ApiError::index_blocked(&index.name, Block::Read));
        }
        let resolved = |(index, via): (_, Vec<Option<_>>)| ResolvedIndex {
            // A single `None` makes the collected list `None`, and so leaves no aliases.
            index,
            aliases: via.into_iter().collect::<Option<_>>().unwrap_or_default(),
        };
        Ok(found.into_values().map(resolved).collect())
    }

    fn expand_pattern<'a>(
        self,
        catalog: &'a Catalog,
        pattern: &str,
    ) -> Vec<(&'a Index, Option<&'a Alias>)> {
        let is_match = |name: &str, is_hidden: bool| {
            // A pattern that starts with a dot asks for such names, which are hidden by custom.
            let is_visible = !is_hidden || self.expand_hidden || pattern.starts_with('.');
            self.expand_wildcards && is_visible && matches_expression(pattern, name)
        };
        // An alias may lead to a hidden index, but "everything" must not.
        let follows_aliases = self.allow_aliases && !is_match_all(pattern);
        let via = catalog.indices().flat_map(|index| {
            let aliases = index.aliases.iter();
            let aliases =
                aliases.filter(|(name, it)| follows_aliases && is_match(name, it.is_hidden()));
            let direct = is_match(&index.name, index.settings.is_hidden()).then_some(None);
            aliases.map(|(_, alias)| Some(alias)).chain(direct).map(move |alias| (index, alias))
        });
        via.collect()
    }

    fn resolve_name<'a>(
        self,
        catalog: &'a Catalog,
        name: &str,
    ) -> Result<Vec<(&'a Index, Option<&'a Alias>)>> {
        if name.starts_with('_') {
            names::check_index_name(name)?;
        }
        if name.contains(':') {
            return Err(ApiError::unsupported(format!("remote clusters in the name [{name}]")));
        }
        if catalog.is_alias(name) && !self.allow_aliases && !self.ignore_unavailable {
            return Err(ApiError::illegal_argument(format!(
                "The provided expression [{name}] matches an alias, specify the corresponding \
                 concrete indices instead."
            )));
        }
        let aliased = catalog
            .indices_with_alias(name)
            .filter(|_| self.allow_aliases)
            .map(|(index, alias)| (index, Some(alias)));
        Ok(aliased.chain(catalog.index_named(name).map(|index| (index, None))).collect())
    }
}

/// Returns a catalog that includes every change committed so far, for resolving `names`. Waits
/// while any of the named indices is pending deletion.
pub(super) async fn fresh_catalog(
    api: &Api,
    names: &str,
    timeout: Duration,
) -> Result<Arc<Catalog>> {
    let names: Vec<_> = split_names(names).map(|it| date_math(api, it)).collect::<Result<_>>()?;
    let names: Vec<&str> = names.iter().map(AsRef::as_ref).collect();
    Ok(api.client.fresh_catalog_for(&names, timeout).await?)
}

/// Evaluates a name such as `<logs-{now/d}>`. Any other name is returned as it is.
pub(super) fn date_math<'a>(api: &Api, name: &'a str) -> Result<Cow<'a, str>> {
    match name.strip_prefix('<').and_then(|it| it.strip_suffix('>')) {
        Some(expression) => date_math::evaluate(expression, api.client.wall_ms()).map(Cow::Owned),
        None => Ok(name.into()),
    }
}

pub(super) fn split_names(names: &str) -> impl Iterator<Item = &str> {
    names.split(',').map(str::trim).filter(|name| !name.is_empty())
}

pub(super) fn is_pattern(name: &str) -> bool {
    name == "_all" || name.contains('*')
}

pub(super) fn matches_expression(pattern: &str, name: &str) -> bool {
    pattern == "_all" || matches_pattern(pattern, name)
}

fn is_match_all(name: &str) -> bool {
    name == "_all" || name.trim_matches('*').is_empty()
}

/// Rejects an expression that is too broad for a deletion. By default that is one which matches
/// every index, so that one request cannot delete them all by accident.
pub(super) fn check_destructive(api: &Api, catalog: &Catalog, names: &str) -> Result<()> {
    let is_too_broad =
        |name: &str| match catalog.cluster_setting("action.destructive_requires_name") {
            Some("true") => is_pattern(name),
            Some(_) => false,
            None => is_match_all(name),
        };
    let names: Vec<_> = split_names(names).map(|it| date_math(api, it)).collect::<Result<_>>()?;
    if names.is_empty() || names.iter().any(|name| is_too_broad(name)) {
        return Err(ApiError::illegal_argument(
            "Wildcard expressions or all indices are not allowed",
        ));
    }
    Ok(())
}

/// Parses the parameters that most index APIs share: the timeout and the [`IndicesOptions`].
pub(super) fn common_params(request: &mut Request<'_>) -> Result<(Duration, IndicesOptions)> {
    request.params.ignore(&["local", INCLUDE_TYPE_NAME]);
    let options = IndicesOptions::from_params(&mut request.params)?;
    Ok((request.params.admin_timeout()?, IndicesOptions { reads_documents: false, ..options }))
}
