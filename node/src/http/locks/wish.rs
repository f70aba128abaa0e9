//! Reads a request for a lease.

use std::collections::BTreeMap;
use std::time::Duration;

use pawl_cluster::limits::{ID_BYTES, LEASE_LOCKS};
use pawl_cluster::timing::{LEASE_TTL, LOCK_WAIT_MAX};
use pawl_cluster::{Mode, Wish};

use crate::http::error::{ApiError, Result, brief};
use crate::http::json::{self, Fields};
use crate::http::params::{Params, Place};

const MODES: &[(&str, Mode)] = &[("exclusive", Mode::Exclusive), ("shared", Mode::Shared)];

/// How to hold a name. What the request says of this stands in for what one of its locks does not.
#[derive(Clone, Copy, Debug)]
struct Manner {
    mode: Mode,
    is_tree: bool,
}

impl Manner {
    fn read(params: &mut Params<'_>, default: Self) -> Result<Self> {
        Ok(Self {
            mode: params.choice("mode", MODES)?.unwrap_or(default.mode),
            is_tree: params.flag("tree")?.unwrap_or(default.is_tree),
        })
    }
}

/// `name` is the URL's. Anything but the list of locks may be in the body or in the query string.
pub(super) fn read<'a>(
    name: Option<&str>,
    mut fields: Fields<'a>,
    params: &mut Params<'a>,
) -> Result<Wish> {
    let list = fields.extract_if(.., |(name, it)| name == "locks" && !json::is_null(it)).next();
    params.add_fields(fields)?;
    let owner = params.text("owner")?.unwrap_or_default().into_owned();
    let manner = Manner::read(params, Manner { mode: Mode::Exclusive, is_tree: false })?;
    let ttl_ms = params.ttl_ms()?.unwrap_or(LEASE_TTL.as_millis() as u64);
    let wait = params.duration_within("wait", Duration::ZERO..=LOCK_WAIT_MAX)?.unwrap_or_default();
    params.finish()?;
    check_text("owner", &owner)?;
    let mut locks = BTreeMap::new();
    match (name, list) {
        (Some(name), None) => add(&mut locks, name, manner)?,
        (None, Some((_, list))) => {
            let items = json::items(list, LEASE_LOCKS)
                .map_err(|cause| ApiError::unreadable(format!("[locks]: {cause}")))?;
            for (number, item) in items.into_iter().enumerate() {
                let mut params = Params::new(Place::Lock(number), Vec::new());
                // A name alone will do for an object that has nothing else.
                params.add_fields(match json::is_object(item) {
                    true => json::fields(item.get()).map_err(ApiError::unreadable)?,
                    false => vec![("name".into(), item)],
                })?;
                let (name, manner) = (params.text("name")?, Manner::read(&mut params, manner)?);
                params.finish()?;
                add(&mut locks, self::name(&name.unwrap_or_default())?, manner)?;
            }
        }
        (Some(_), Some(_)) => {
            return Err(ApiError::invalid("give a name in the URL or [locks], and not both"));
        }
        (None, None) => {}
    }
    if locks.is_empty() {
        return Err(ApiError::invalid("no lock is named, in the URL or in [locks]"));
    }
    Ok(Wish { owner, locks, ttl_ms, wait })
}

/// A lock's name as it is kept. A slash at its end does not count, just as in a URL.
pub(super) fn name(given: &str) -> Result<&str> {
    let name = given.strip_suffix('/').filter(|rest| !rest.is_empty()).unwrap_or(given);
    check_text("a lock's name", name)?;
    match name {
        "_renew" => Err(ApiError::invalid("a lock cannot be named [_renew]")),
        _ if name.ends_with('/') && name != given => {
            Err(ApiError::invalid(format!("the lock's name [{}] ends in [//]", brief(given))))
        }
        _ => Ok(name),
    }
}

fn check_text(what: &str, text: &str) -> Result<()> {
    if text.trim().is_empty() {
        return Err(ApiError::invalid(format!("{what} is missing")));
    }
    ApiError::check_size(what, text.len(), ID_BYTES)
}

/// A name that comes twice is held in the stronger mode.
fn add(locks: &mut BTreeMap<String, Mode>, name: &str, manner: Manner) -> Result<()> {
    let above = if manner.is_tree { ancestors(name)? } else { Vec::new() };
    for (name, mode) in above.into_iter().map(|it| (it, Mode::Shared)).chain([(name, manner.mode)])
    {
        let held = locks.entry(name.to_owned()).or_insert(mode);
        *held = mode.max(*held);
    }
    if locks.len() > LEASE_LOCKS {
        return Err(ApiError::illegal(format!(
            "the request passes the limit of {LEASE_LOCKS} locks in a lease, ancestors included"
        )));
    }
    Ok(())
}

/// The names above one in its tree. A path that could be spelt another way is refused, since the
/// two spellings would not exclude each other.
fn ancestors(name: &str) -> Result<Vec<&str>> {
    if name == "/" {
        return Ok(Vec::new());
    }
    let mut parts = name.strip_prefix('/').unwrap_or(name).split('/');
    if let Some(part) = parts.find(|part| matches!(*part, "" | "." | "..")) {
        return Err(ApiError::illegal(format!(
            "the tree lock [{}] has the part [{part}]; give its plain path",
            brief(name)
        )));
    }
    Ok(name.match_indices('/').map(|(at, _)| &name[..at.max(1)]).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ancestors_of_a_path_are_its_folders_and_any_root() {
        assert_eq!(ancestors("/home/docs/a.txt").unwrap(), ["/", "/home", "/home/docs"]);
        assert_eq!(ancestors("jobs/7").unwrap(), ["jobs"]);
        assert!(["/", "job"].iter().all(|name| ancestors(name).unwrap().is_empty()));
        assert!(["a//b", "//a", "a/./b", "a/.."].iter().all(|name| ancestors(name).is_err()));
    }
}
