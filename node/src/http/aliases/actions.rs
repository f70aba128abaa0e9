//! Reads alias definitions, and turns the actions of a request into changes to the catalog.

use std::collections::{BTreeMap, BTreeSet};

use pawl_cluster::limits::ALIASES;
use pawl_cluster::{Catalog, search};
use pawl_proto::{Alias, AliasChange, Index};
use serde_json::{Map, Value, json};

use crate::http::error::{ApiError, Result};
use crate::http::params::{Params, Place};
use crate::http::selection::{self, Selection, fits, is_pattern};
use crate::http::{Api, access, document, indices};

pub(super) type Object = Map<String, Value>;

/// The changes that the actions of one request come to.
#[derive(Default)]
pub(super) struct Plan {
    changes: Vec<AliasChange>,
    /// Whether any action has found something to do, or may find nothing.
    is_satisfied: bool,
    /// The aliases that were to be removed and are not on the indices named, where the action has no
    /// `must_exist`.
    missing: Vec<String>,
}

impl Plan {
    pub fn add_action(
        &mut self,
        api: &Api,
        verb: &str,
        mut options: Object,
        catalog: &Catalog,
    ) -> Result<()> {
        let allows_none = verb == "remove";
        let selection = Selection { takes_aliases: false, allows_none, ..Selection::default() };
        let named = names(&mut options, ["index", "indices"])?.join(",");
        let indices = selection.indices(api, catalog, &named)?;
        match verb {
            "add" => {
                let names = names(&mut options, ["alias", "aliases"])?;
                let alias = read(options)?;
                for name in names {
                    check_name(&name).and(access::check_name(api, &name))?;
                    for index in &indices {
                        self.push(index, Some(&name), Some(alias.clone()), false)?;
                    }
                }
                self.is_satisfied = true;
            }
            "remove" => {
                let names = names(&mut options, ["alias", "aliases"])?;
                let mut params = Params::new(Place::Body("[remove]"), Vec::new());
                params.add_values(&options)?;
                let must_exist = params.flag("must_exist")?;
                params.finish()?;
                names.into_iter().try_for_each(|name| self.remove(&indices, name, must_exist))?;
            }
            "remove_index" => {
                selection::refuse_all(&named)?;
                if let Some(key) = options.keys().next() {
                    let reason = format!("[remove_index] unknown field [{key}]");
                    return Err(ApiError::unreadable(reason));
                }
                indices.iter().try_for_each(|index| self.push(index, None, None, false))?;
                self.is_satisfied = true;
            }
            _ => {
                return Err(ApiError::unreadable(format!("[alias_action] unknown field [{verb}]")));
            }
        }
        Ok(())
    }

    /// Two swaps may race, and the later must not leave the alias on two indices. So it fails if
    /// what it has seen is gone, and where it has seen nothing it removes what has come since.
    fn remove(&mut self, indices: &[&Index], name: String, must_exist: Option<bool>) -> Result<()> {
        let before = self.changes.len();
        for index in indices {
            for held in index.aliases.keys().filter(|held| fits(&name, held)) {
                self.push(index, Some(held), None, must_exist != Some(false))?;
            }
        }
        let is_found = self.changes.len() > before;
        self.is_satisfied |= is_found || must_exist == Some(false);
        if is_found {
            return Ok(());
        }
        if must_exist == Some(true) {
            return Err(ApiError::aliases_missing(&name));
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
        if self.changes.len() == ALIASES {
            let reason = format!("a request may make {ALIASES} changes to aliases");
            return Err(ApiError::illegal(reason));
        }
        self.changes.push(AliasChange { index: index.id, name: name.cloned(), alias, must_exist });
        Ok(())
    }

    /// Refuses a request that has nothing to do. It also refuses a swap that comes too late, when
    /// the alias has moved on to an index that the request does not name.
    pub fn finish(self, catalog: &Catalog) -> Result<Vec<AliasChange>> {
        if !self.is_satisfied {
            return Err(ApiError::aliases_missing(&self.missing.join(",")));
        }
        let added: BTreeSet<_> =
            self.changes.iter().filter_map(|it| it.alias.as_ref().and(it.name.as_ref())).collect();
        let changed: BTreeSet<_> =
            self.changes.iter().map(|it| (it.index, it.name.as_ref())).collect();
        for name in self.missing.iter().filter(|name| added.contains(name)) {
            let is_changed =
                |id| changed.contains(&(id, Some(name))) || changed.contains(&(id, None));
            if catalog.aliased(name).any(|(index, _)| !is_changed(index.id)) {
                return Err(ApiError::aliases_missing(name).caused_by(ApiError::illegal(
                    "the alias is on another index, and would stay there; to add it all the same, \
                     give the [remove] action [must_exist: false]",
                )));
            }
        }
        Ok(self.changes)
    }
}

/// The `aliases` of a new index.
pub(in crate::http) fn read_all(given: Object) -> Result<BTreeMap<String, Alias>> {
    let read_one = |(name, options): (String, Value)| {
        check_name(&name)?;
        Ok((name, read(object("an alias", &options)?.clone())?))
    };
    given.into_iter().map(read_one).collect()
}

fn read(mut options: Object) -> Result<Alias> {
    let filter = options.remove("filter").filter(|it| !it.is_null() && *it != json!({}));
    if let Some(filter) = &filter
        && !search::Request::parse(json!({ "query": filter }).to_string().as_bytes())?
            .check(false)?
            .lookups
            .is_empty()
    {
        return Err(ApiError::unsupported("a terms lookup in the filter of an alias"));
    }
    let mut params = Params::new(Place::Body("an alias"), Vec::new());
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
    };
    params.choice("is_hidden", &[("false", ())])?;
    params.finish()?;
    document::check_length("routing", alias.index_routing())?;
    if alias.index_routing().contains(',') {
        return Err(ApiError::illegal("an alias has several index routing values"));
    }
    Ok(alias)
}

/// Takes a name or several from whichever of two keys has them.
fn names(options: &mut Object, keys: [&str; 2]) -> Result<Vec<String>> {
    let given = keys.iter().filter_map(|key| options.remove(*key));
    let names = given.flat_map(|it| if let Value::Array(names) = it { names } else { vec![it] });
    let names: Option<Vec<String>> = names.map(|name| name.as_str().map(String::from)).collect();
    let missing =
        || ApiError::invalid(format!("One of [{}] or [{}] is required", keys[0], keys[1]));
    names.filter(|names| !names.is_empty()).ok_or_else(missing)
}

/// As for an index, but for the case of its letters.
fn check_name(name: &str) -> Result<()> {
    indices::check_name(&name.to_lowercase()).map_err(|cause| {
        ApiError::bad("invalid_alias_name_exception", format!("Invalid alias name [{name}]"))
            .caused_by(cause)
    })
}

pub(super) fn object<'a>(what: &str, value: &'a Value) -> Result<&'a Object> {
    value.as_object().ok_or_else(|| ApiError::unreadable(format!("{what} must be an object")))
}
