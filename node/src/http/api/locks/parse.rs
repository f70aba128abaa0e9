//! Parses a request to acquire a lease.

use std::collections::BTreeMap;
use std::time::Duration;

use pawl_cluster::limits::{MAX_ID_BYTES, MAX_LOCKS_PER_LEASE};
use pawl_cluster::timing::{DEFAULT_LEASE_TTL, MAX_LEASE_TTL, MAX_LOCK_WAIT};
use pawl_cluster::{AcquireRequest, LockMode};

use crate::http::wire::error::{ApiError, Result, abbreviate};
use crate::http::wire::json::{self, Fields};
use crate::http::wire::params::{ParamLocation, Params};

const MODES: &[(&str, LockMode)] =
    &[("exclusive", LockMode::Exclusive), ("shared", LockMode::Shared)];

/// How to hold one lock. The request's values are the defaults for each item of `locks`.
#[derive(Clone, Copy, Debug)]
struct LockParams {
    mode: LockMode,
    is_tree: bool,
}

impl LockParams {
    fn from_params(params: &mut Params<'_>, default: Self) -> Result<Self> {
        Ok(Self {
            mode: params.choice("mode", MODES)?.unwrap_or(default.mode),
            is_tree: params.flag("tree")?.unwrap_or(default.is_tree),
        })
    }
}

/// Parses an acquire request. `name` is the lock in the URL, if any. Every option except `locks`
/// may be in either the body or the query string.
pub(super) fn acquire_request<'a>(
    name: Option<&str>,
    mut fields: Fields<'a>,
    params: &mut Params<'a>,
) -> Result<AcquireRequest> {
    let list = fields.extract_if(.., |(name, it)| name == "locks" && !json::is_null(it)).next();
    params.add_fields(fields)?;
    let owner = params.text("owner")?.unwrap_or_default().into_owned();
    let lock_params =
        LockParams::from_params(params, LockParams { mode: LockMode::Exclusive, is_tree: false })?;
    let ttl_ms = params.ttl_ms(MAX_LEASE_TTL)?.unwrap_or(DEFAULT_LEASE_TTL.as_millis() as u64);
    let wait = params.duration_within("wait", Duration::ZERO..=MAX_LOCK_WAIT)?.unwrap_or_default();
    params.finish()?;
    check_text("owner", &owner)?;

    let mut locks = BTreeMap::new();
    match (name, list) {
        (Some(name), None) => add(&mut locks, name, lock_params)?,
        (None, Some((_, list))) => {
            let items = json::items(list, MAX_LOCKS_PER_LEASE)
                .map_err(|cause| ApiError::malformed_body(format!("[locks]: {cause}")))?;
            for (number, item) in items.into_iter().enumerate() {
                let mut params = Params::new(ParamLocation::Lock(number), Vec::new());
                // A bare name is short for an object with only `name`.
                params.add_fields(match json::is_object(item) {
                    true => json::fields(item.get()).map_err(ApiError::malformed_body)?,
                    false => vec![("name".into(), item)],
                })?;
                let name = params.text("name")?;
                let lock_params = LockParams::from_params(&mut params, lock_params)?;
                params.finish()?;
                add(&mut locks, lock_name(&name.unwrap_or_default())?, lock_params)?;
            }
        }
        (Some(_), Some(_)) => {
            return Err(ApiError::validation_failed(
                "give a name in the URL or [locks], and not both",
            ));
        }
        (None, None) => {}
    }

    if locks.is_empty() {
        return Err(ApiError::validation_failed("no lock is named, in the URL or in [locks]"));
    }
    Ok(AcquireRequest { owner, locks, ttl_ms, wait })
}

/// Validates and normalises a lock name. A trailing slash is ignored, as it is in a URL.
pub(super) fn lock_name(raw_name: &str) -> Result<&str> {
    let name = raw_name.strip_suffix('/').filter(|rest| !rest.is_empty()).unwrap_or(raw_name);
    check_text("a lock's name", name)?;
    match name {
        "_renew" => Err(ApiError::validation_failed("a lock cannot be named [_renew]")),
        _ if name.ends_with('/') && name != raw_name => Err(ApiError::validation_failed(format!(
            "the lock's name [{}] ends in [//]",
            abbreviate(raw_name)
        ))),
        _ => Ok(name),
    }
}

fn check_text(what: &str, text: &str) -> Result<()> {
    if text.trim().is_empty() {
        return Err(ApiError::validation_failed(format!("{what} is missing")));
    }
    ApiError::check_size(what, text.len(), MAX_ID_BYTES)
}

/// Adds a lock and, for a tree lock, shared locks on its ancestors. A name that occurs twice is
/// held in the stronger mode.
fn add(locks: &mut BTreeMap<String, LockMode>, name: &str, lock_params: LockParams) -> Result<()> {
    let ancestor_names = if lock_params.is_tree { ancestors(name)? } else { Vec::new() };
    for (name, mode) in ancestor_names
        .into_iter()
        .map(|it| (it, LockMode::Shared))
        .chain([(name, lock_params.mode)])
    {
        let current = locks.entry(name.to_owned()).or_insert(mode);
        *current = mode.max(*current);
    }
    if locks.len() > MAX_LOCKS_PER_LEASE {
        return Err(ApiError::illegal_argument(format!(
            "the request exceeds the limit of {MAX_LOCKS_PER_LEASE} locks in a lease, ancestors included"
        )));
    }
    Ok(())
}

/// Returns the ancestors of a tree lock. Rejects a path with an empty, `.` or `..` segment, because
/// two spellings of the same path would not exclude each other.
fn ancestors(name: &str) -> Result<Vec<&str>> {
    if name == "/" {
        return Ok(Vec::new());
    }
    let mut parts = name.strip_prefix('/').unwrap_or(name).split('/');
    if let Some(part) = parts.find(|part| matches!(*part, "" | "." | "..")) {
        return Err(ApiError::illegal_argument(format!(
            "the tree lock [{}] has the segment [{part}]; give its plain path",
            abbreviate(name)
        )));
    }
    Ok(name.match_indices('/').map(|(at, _)| &name[..at.max(1)]).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ancestors_of_a_path_are_its_directories_and_any_root() {
        assert_eq!(ancestors("/home/docs/a.txt").unwrap(), ["/", "/home", "/home/docs"]);
        assert_eq!(ancestors("jobs/7").unwrap(), ["jobs"]);
        assert!(["/", "job"].iter().all(|name| ancestors(name).unwrap().is_empty()));
        assert!(["a//b", "//a", "a/./b", "a/.."].iter().all(|name| ancestors(name).is_err()));
    }
}
