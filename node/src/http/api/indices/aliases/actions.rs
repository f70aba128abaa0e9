//! Parses alias definitions, and converts the actions of a request into catalog changes.

use std::collections::{BTreeMap, BTreeSet};

use pawl_cluster::limits::MAX_ALIASES;
use pawl_cluster::{Catalog, search};
use pawl_proto::{Alias, AliasChange, Index};
use serde_json::{Map, Value, json};

use crate::http::authorize;
use crate::http::context::Api;
use crate::http::resolve::{self, IndicesOptions, is_pattern, matches_expression};
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::names;
use crate::http::wire::params::{ParamLocation, Params};

pub(super) type JsonObject = Map<String, Value>;

/// The options of an alias, apart from `filter`.
const ALIAS_OPTIONS: [&str; 5] =
    ["routing", "index_routing", "search_routing", "is_write_index", "is_hidden"];

/// The catalog changes that result from the actions of one request.
#[derive(Default)]
pub(super) struct AliasPlan {
    changes: Vec<AliasChange>,
    /// Whether any action has produced a change, or is allowed to match nothing.
    is_satisfied: bool,
    /// The aliases that a `remove` without `must_exist` did not find on its indices.
    missing: Vec<String>,
}

impl AliasPlan {
    pub fn add_action(
        &mut self,
        api: &Api,
        action_name: &str,
        mut options: JsonObject,
        catalog: &Catalog,
    ) -> Result<()> {
        let allow_no_indices = action_name == "remove";
        let indices_options =
            IndicesOptions { allow_aliases: false, allow_no_indices, ..IndicesOptions::default() };
        let expression = take_names(&mut options, ["index", "indices"])?.join(",");
        let indices = indices_options.resolve_indices(api, catalog, &expression)?;
        match action_name {
            "add" => {
                let names = take_names(&mut options, ["alias", "aliases"])?;
                let alias = parse_alias(options)?;
                for name in names {
                    let name = resolve::date_math(api, &name)?.into_owned();
                    check_name(&name).and(authorize::check_can_manage(api, &name))?;
                    for index in &indices {
                        self.push(index, Some(&name), Some(alias.clone()), false)?;
                    }
                }
                self.is_satisfied = true;
            }
            "remove" => {
                let names = take_names(&mut options, ["alias", "aliases"])?;
                let mut params = Params::new(ParamLocation::Body("[remove]"), Vec::new());
                params.add_values(&options)?;
                let must_exist = params.flag("must_exist")?;
                params.finish()?;
                for name in names {
                    self.remove(&indices, resolve::date_math(api, &name)?.into(), must_exist)?;
                }
            }
            "remove_index" => {
                resolve::check_destructive(api, catalog, &expression)?;
                if let Some(key) = options.keys().next() {
                    let reason = format!("[remove_index] unknown field [{key}]");
                    return Err(ApiError::malformed_body(reason));
                }
                indices.iter().try_for_each(|index| self.push(index, None, None, false))?;
                self.is_satisfied = true;
            }
            _ => {
                return Err(ApiError::malformed_body(format!(
                    "[alias_action] unknown field [{action_name}]"
                )));
            }
        }
        Ok(())
    }

    /// Plans the removal of the aliases that match `name`.
    ///
    /// The plan is based on a catalog that may change before the plan is applied. If two swaps
    /// race, the later one must not leave the alias on two indices. So the change fails if an alias
    /// that was seen here is gone by then, unless `must_exist` is false. If no alias was seen, the
    /// change still removes one that has appeared since.
    fn remove(&mut self, indices: &[&Index], name: String, must_exist: Option<bool>) -> Result<()> {
        let before = self.changes.len();
        for index in indices {
            for existing in
                index.aliases.keys().filter(|existing| matches_expression(&name, existing))
            {
                self.push(index, Some(existing), None, must_exist != Some(false))?;
            }
        }
        let is_found = self.changes.len() > before;
        self.is_satisfied |= is_found || must_exist == Some(false);
        if is_found {
            return Ok(());
        }

        if must_exist == Some(true) {
            return Err(ApiError::aliases_not_found(&name));
        }
        if !is_pattern(&name) {
            indices.iter().try_for_each(|index| self.push(index, Some(&name), None, false))?;
        }
        self.missing.extend(must_exist.is_none().then_some(name));
        Ok(())
    }

    fn push(
        &mut self,
        index: &Index,
        name: Option<&String>,
        alias: Option<Alias>,
        must_exist: bool,
    ) -> Result<()> {
        if self.changes.len() == MAX_ALIASES {
            let reason = format!("a request may make at most {MAX_ALIASES} changes to aliases");
            return Err(ApiError::illegal_argument(reason));
        }
        self.changes.push(AliasChange { index: index.id, name: name.cloned(), alias, must_exist });
        Ok(())
    }

    /// Returns the changes. Rejects a request that has nothing to do, and a swap that comes too
    /// late because the alias has already moved to an index that the request does not name.
    pub fn finish(self, catalog: &Catalog) -> Result<Vec<AliasChange>> {
        if !self.is_satisfied {
            return Err(ApiError::aliases_not_found(&self.missing.join(",")));
        }

        let added: BTreeSet<_> =
            self.changes.iter().filter_map(|it| it.alias.as_ref().and(it.name.as_ref())).collect();
        let changed: BTreeSet<_> =
            self.changes.iter().map(|it| (it.index, it.name.as_ref())).collect();
        for name in self.missing.iter().filter(|name| added.contains(name)) {
            let is_changed =
                |id| changed.contains(&(id, Some(name))) || changed.contains(&(id, None));
            if catalog.indices_with_alias(name).any(|(index, _)| !is_changed(index.id)) {
                return Err(ApiError::aliases_not_found(name).caused_by(
                    ApiError::illegal_argument(
                        "the alias is on another index, and would stay there; to add it anyway, \
                     give the [remove] action [must_exist: false]",
                    ),
                ));
            }
        }
        Ok(self.changes)
    }
}

/// Parses the `aliases` of a new index.
pub(crate) fn parse_aliases(definitions: JsonObject) -> Result<BTreeMap<String, Alias>> {
    let parse_entry = |(name, options): (String, Value)| {
        check_name(&name)?;
        Ok((name, parse_alias(expect_object("an alias", &options)?.clone())?))
    };
    definitions.into_iter().map(parse_entry).collect()
}

fn parse_alias(mut options: JsonObject) -> Result<Alias> {
    let filter = options.remove("filter").filter(|it| !it.is_null() && *it != json!({}));
    if let Some(filter) = &filter
        && !search::ParsedSearch::parse(json!({ "query": filter }).to_string().as_bytes())?
            .check(false)?
            .lookups
            .is_empty()
    {
        return Err(ApiError::unsupported("a terms lookup in the filter of an alias"));
    }

    if let Some(key) = options.keys().find(|key| !ALIAS_OPTIONS.contains(&key.as_str())) {
        return Err(ApiError::malformed_body(format!("an alias has an unknown field [{key}]")));
    }
    let mut params = Params::new(ParamLocation::Body("an alias"), Vec::new());
    params.add_values(&options)?;
    let mut text =
        |name| params.text(name).map(|it| it.map(String::from).filter(|it| !it.is_empty()));
    let (routing, index_routing, search_routing) =
        (text("routing")?, text("index_routing")?, text("search_routing")?);
    let alias = Alias {
        filter: filter.map(|filter| filter.to_string().into()),
        index_routing: index_routing.or(routing.clone()),
        search_routing: search_routing.or(routing),
        is_write_index: params.flag("is_write_index")?,
        is_hidden: params.flag("is_hidden")?,
    };
    names::check_length("routing", alias.index_routing())?;
    if alias.index_routing().contains(',') {
        return Err(ApiError::illegal_argument("an alias has several index routing values"));
    }
    Ok(alias)
}

/// Removes the singular and plural forms of a key, and returns the names that they hold.
fn take_names(options: &mut JsonObject, keys: [&str; 2]) -> Result<Vec<String>> {
    let values = keys.iter().filter_map(|key| options.remove(*key));
    let names = values.flat_map(|it| if let Value::Array(names) = it { names } else { vec![it] });
    let names: Option<Vec<String>> = names.map(|name| name.as_str().map(String::from)).collect();
    let missing = || {
        ApiError::validation_failed(format!("One of [{}] or [{}] is required", keys[0], keys[1]))
    };
    names.filter(|names| !names.is_empty()).ok_or_else(missing)
}

/// An alias name follows the rules for index names, except that it may contain upper-case letters.
fn check_name(name: &str) -> Result<()> {
    names::check_index_name(&name.to_lowercase()).map_err(|cause| {
        ApiError::bad_request(
            "invalid_alias_name_exception",
            format!("Invalid alias name [{name}]"),
        )
        .caused_by(cause)
    })
}

pub(super) fn expect_object<'a>(what: &str, value: &'a Value) -> Result<&'a JsonObject> {
    value.as_object().ok_or_else(|| ApiError::malformed_body(format!("{what} must be an object")))
}
