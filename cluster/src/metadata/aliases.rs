//! Applies changes to aliases, and resolves an alias to an index for document requests.

use pawl_proto::rejection::Reason;
use pawl_proto::{Alias, AliasChange, AliasChanges, Conflict, Empty, Index, Rollover};

use super::Catalog;
use super::admin::{self, invalid};
use crate::document::blocks;
use crate::limits::{MAX_ALIASES, MAX_DEFINITION_BYTES};

impl Catalog {
    /// The indices that have an alias of this name.
    pub fn indices_with_alias<'a>(
        &'a self,
        name: &str,
    ) -> impl Iterator<Item = (&'a Index, &'a Alias)> {
        let indices = self.aliases.get(name).into_iter().flatten().filter_map(|id| self.index(*id));
        indices.filter_map(move |index| Some((index, index.aliases.get(name)?)))
    }

    /// Whether any index has an alias of this name.
    pub fn is_alias(&self, name: &str) -> bool {
        self.aliases.contains_key(name)
    }

    /// Resolves an alias to the single index that a document request goes to. The error is the
    /// message for the client.
    pub fn resolve_alias(&self, name: &str, is_write: bool) -> Result<(&Index, &Alias), String> {
        let all: Vec<_> = self.indices_with_alias(name).collect();
        let chosen = all.iter().find(|(_, alias)| is_write && alias.is_write_index());
        match (chosen, &all[..]) {
            (Some(chosen), _) => Ok(*chosen),
            (None, [only]) if !is_write || only.1.is_write_index.is_none() => Ok(*only),
            _ if is_write => Err(format!(
                "no write index is defined for alias [{name}]. The write index may be explicitly \
                 disabled using is_write_index=false or the alias points to multiple indices without \
                 one being designated as a write index"
            )),
            _ => Err(format!(
                "alias [{name}] has more than one index associated with it [{}], can't execute a \
                 single index op",
                all.iter().map(|(index, _)| index.name.as_str()).collect::<Vec<_>>().join(", ")
            )),
        }
    }

    /// Adds an index to the lookup from alias names to indices.
    pub(super) fn add_aliases_of(&mut self, index: &Index) {
        for name in index.aliases.keys() {
            let ids = self.aliases.entry(name.clone()).or_default();
            ids.insert(ids.partition_point(|id| *id < index.id), index.id);
        }
    }

    pub(super) fn remove_aliases_of(&mut self, index: &Index) {
        for name in index.aliases.keys() {
            let mut ids = self.aliases.remove(name).unwrap_or_default();
            ids.retain(|id| *id != index.id);
            self.aliases.extend((!ids.is_empty()).then(|| (name.clone(), ids)));
        }
    }

    fn recompute_aliases(&mut self) {
        self.aliases.clear();
        self.indices.clone().values().for_each(|index| self.add_aliases_of(index));
    }

    /// Rejects aliases among `names` that share a name with an index, have several write indices,
    /// or are hidden on only some of their indices. Also checks the limits on all aliases.
    pub(super) fn check_aliases(&mut self, names: &[String]) -> Result<(), Reason> {
        let conflict = |kind: &str, reason| Err(invalid(kind, reason));
        for name in names.iter().filter(|name| self.is_alias(name)) {
            if self.names.contains_key(name) {
                let reason = format!("[{name}] cannot be the name of both an index and an alias");
                return conflict("invalid_alias_name_exception", reason);
            }
            if self.indices_with_alias(name).filter(|(_, alias)| alias.is_write_index()).count() > 1
            {
                return conflict(
                    "illegal_state_exception",
                    format!("alias [{name}] has more than one write index"),
                );
            }
            let hidden = || self.indices_with_alias(name).map(|(_, alias)| alias.is_hidden());
            if hidden().any(|it| it) && !hidden().all(|it| it) {
                let reason =
                    format!("alias [{name}] must have the same [is_hidden] on all indices");
                return conflict("illegal_state_exception", reason);
            }
        }

        let totals = self.totals.of(&self.indices);
        if totals.aliases > MAX_ALIASES || totals.alias_bytes > 16 * MAX_DEFINITION_BYTES {
            let limits =
                format!("{MAX_ALIASES} aliases, totalling {} bytes", 16 * MAX_DEFINITION_BYTES);
            return Err(Reason::Malformed(format!("a cluster may have at most {limits}")));
        }
        Ok(())
    }
}

/// Applies the changes atomically, by editing a clone of the catalog and keeping it only if all
/// succeed.
pub(super) fn apply_changes(
    catalog: &mut Catalog,
    changes: AliasChanges,
    raft_index: u64,
) -> Result<(), Reason> {
    let mut changed = catalog.clone();
    for AliasChange { index: id, name, alias, must_exist } in changes.changes {
        let index = changed.index_mut(id).ok_or(Reason::NotFound(Empty {}))?;
        match name {
            Some(_) => blocks::check_metadata_change(index)?,
            None => blocks::check_deletion(index)?,
        }
        match (name, alias) {
            (Some(name), Some(alias)) => drop(index.aliases.insert(name, alias)),
            (Some(name), None) if index.aliases.remove(&name).is_none() && must_exist => {
                return Err(Reason::AliasMissing(name));
            }
            (Some(_), None) => {}
            (None, _) => admin::delete_index(&mut changed, id, raft_index)?,
        }
    }
    changed.recompute_aliases();
    let names: Vec<String> = changed.aliases.keys().cloned().collect();
    changed.check_aliases(&names)?;
    *catalog = changed;
    Ok(())
}

/// Checks that a rollover is still current, and gives its new index the alias as the old index has
/// it.
pub(super) fn prepare_rollover(
    catalog: &Catalog,
    rollover: &Rollover,
    new_index: &mut Index,
) -> Result<(), Reason> {
    let current = catalog.resolve_alias(&rollover.alias, true).ok();
    let (old_index, alias) = current
        .filter(|(index, _)| index.id == rollover.old_index)
        .ok_or(Reason::Conflict(Conflict::default()))?;
    blocks::check_metadata_change(old_index)?;
    new_index.aliases.insert(rollover.alias.clone(), alias.clone());
    Ok(())
}

/// Stops an alias's writes from going to the old index of a rollover. An explicit write index keeps
/// the alias for reads.
pub(super) fn retire_write_index(catalog: &mut Catalog, rollover: &Rollover) {
    let Some(mut index) = catalog.index(rollover.old_index).cloned() else { return };
    catalog.remove_aliases_of(&index);
    match index.aliases.get_mut(&rollover.alias) {
        Some(alias) if alias.is_write_index() => alias.is_write_index = Some(false),
        _ => drop(index.aliases.remove(&rollover.alias)),
    }
    catalog.add_aliases_of(&index);
    catalog.indices.insert(index.id, index.into());
}
