//! `_rollover`: creates a new index for an alias's writes, if the current one meets the
//! [`conditions`].
//!
//! One Raft command creates the index and moves the alias, so a write through the alias always has
//! exactly one target. The command names the index that it replaces. If another rollover replaces
//! that index first, this one does nothing, and reports that.

mod conditions;

use pawl_cluster::Catalog;
use pawl_proto::{Index, IndexId, Rollover};
use serde_json::json;

use self::conditions::Conditions;
use super::create::NewIndex;
use super::definition;
use crate::http::authorize;
use crate::http::context::Api;
use crate::http::resolve::{self, IndicesOptions};
use crate::http::wire::admin::{self, Deadline, INCLUDE_TYPE_NAME};
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::params;
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;

pub(crate) async fn rollover(
    api: &Api,
    mut request: Request<'_>,
    alias: &str,
    new_name: Option<&str>,
) -> Result<ApiResponse> {
    let deadline = Deadline::after(request.params.admin_timeout()?);
    let active = params::parse_active_copies(&mut request.params)?;
    let is_dry_run = request.params.flag("dry_run")?.unwrap_or(false);
    request.params.choice("lazy", &[("false", ())])?;
    request.params.ignore(&[INCLUDE_TYPE_NAME]);
    request.params.finish()?;
    let mut body = admin::parse_optional_definition(&request)?;
    let conditions = definition::take_object(&mut body, "conditions")?.unwrap_or_default();
    let conditions = Conditions::parse(&conditions)?;
    let definition = definition::parse(body, "rollover")?;

    let alias = &*resolve::date_math(api, alias)?;
    authorize::check_can_manage(api, alias)?;
    let status = api.client.status(deadline.remaining()).await?;
    let old = write_index(api, &status.catalog, alias)?;
    let new_name = new_name.map_or_else(|| next_name(old), |name| Ok(name.into()))?;
    let new = NewIndex::named(api, &new_name)?.with_definition(api, definition)?;
    let (is_due, results) = conditions.evaluate(api, &status, old).await?;

    let mut response = json!({
        "acknowledged": false,
        "shards_acknowledged": false,
        "old_index": old.name,
        "new_index": new.name,
        "rolled_over": false,
        "dry_run": is_dry_run,
        "conditions": results,
    });
    loop {
        let catalog = api.client.fresh_catalog_for(&[&new.name], deadline.remaining()).await?;
        if !catalog.resolve_alias(alias, true).is_ok_and(|(index, _)| index.id == old.id) {
            break;
        }
        if let Some(existing) = catalog.index_named(&new.name) {
            return Err(new.exists_error(existing.id));
        }
        check_no_template_has(alias, &new, &catalog)?;
        let mut create = new.compose(api, catalog.clone()).await?;
        create.rollover = Some(Rollover { alias: alias.into(), old_index: old.id });
        if !is_due {
            break;
        }
        if is_dry_run {
            create.index.id = IndexId(api.client.random());
            catalog.check_creation(create)?;
            break;
        }

        let applied = api.client.create_composed_index(create, deadline.remaining()).await?;
        if !deadline.should_retry(&applied)? {
            response["acknowledged"] = new.acknowledged(applied)?.into();
            response["shards_acknowledged"] =
                new.wait_until_active(api, active, deadline).await.into();
            response["rolled_over"] = true.into();
            break;
        }
    }
    Ok(ApiResponse::ok(&response))
}

/// Returns the index that gets an alias's writes, if the caller may manage all of its indices.
fn write_index<'a>(api: &Api, catalog: &'a Catalog, alias: &str) -> Result<&'a Index> {
    if !catalog.is_alias(alias) {
        return Err(ApiError::illegal_argument(match catalog.index_named(alias) {
            Some(_) => format!("rollover target [{alias}] is a concrete index, not an alias"),
            None => format!("rollover target [{alias}] does not exist"),
        }));
    }
    IndicesOptions::default().resolve_indices(api, catalog, alias)?;
    Ok(catalog.resolve_alias(alias, true).map_err(ApiError::illegal_argument)?.0)
}

/// Increments the number at the end of an index's name. Date math in the name is kept, so that the
/// new index gets the current date.
fn next_name(index: &Index) -> Result<String> {
    let name = index.provided_name.as_ref().unwrap_or(&index.name);
    let (name, end) = name.strip_suffix('>').map_or((name.as_str(), ""), |name| (name, ">"));
    let next = name.rsplit_once('-').and_then(|(prefix, number)| {
        let number = Some(number).filter(|it| it.bytes().all(|byte| byte.is_ascii_digit()))?;
        Some(format!("{prefix}-{:06}{end}", number.parse::<u64>().ok()?.checked_add(1)?))
    });
    next.ok_or_else(|| {
        ApiError::illegal_argument(format!(
            "index name [{name}{end}] does not match pattern '^.*-\\d+$'"
        ))
    })
}

/// A template that adds the alias would also add it to indices that no rollover creates.
fn check_no_template_has(alias: &str, new: &NewIndex, catalog: &Catalog) -> Result<()> {
    let mut templates = catalog.templates_for(&new.name, new.is_hidden()).into_iter();
    let found = templates
        .find(|(_, it)| it.definition.as_ref().is_some_and(|it| it.aliases.contains_key(alias)));
    found.map_or(Ok(()), |(name, _)| {
        Err(ApiError::illegal_argument(format!(
            "Rollover alias [{alias}] can point to multiple indices, found duplicated alias \
             [{alias}] in index template [{name}]"
        )))
    })
}
