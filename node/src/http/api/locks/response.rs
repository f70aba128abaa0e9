//! Renders the responses of the lock service.

use hyper::StatusCode;
use pawl_cluster::limits::ITEM_OVERHEAD_BYTES;
use pawl_cluster::{Grant, LeaseOutcome, LockPage, LockParticipant, LockState};
use serde_json::json;

use crate::http::wire::error::{Result, mode_name};
use crate::http::wire::response::{ApiResponse, ArrayResponse, JsonWriter};

/// Renders the outcome of an acquire, renew or release. `name` is the lock in the URL, if any.
pub(super) fn outcome(outcome: LeaseOutcome, name: Option<&str>) -> Result<ApiResponse> {
    match outcome {
        LeaseOutcome::Granted(grant) => {
            Ok(ApiResponse::object(StatusCode::OK, |out| render_grant(&grant, name, out)))
        }
        LeaseOutcome::Released(count) => Ok(ApiResponse::ok(&json!({ "released": count }))),
        LeaseOutcome::Rejected(rejection) => Err(rejection.into()),
    }
}

pub(super) fn page(page: &LockPage) -> ApiResponse {
    let mut locks = ArrayResponse::new("locks", |out| {
        if let Some(last) = page.locks.last().filter(|_| page.has_more) {
            out.field("next", &last.name);
        }
    });
    page.locks.iter().for_each(|lock| locks.push(|out| render_lock(lock, out)));
    locks.finish()
}

/// Estimates the memory that a rendered page uses.
pub(super) fn size_bytes(page: &LockPage) -> usize {
    let lock = |lock: &LockState| {
        let holders = lock.holders.iter().map(|holder| &holder.spec.owner);
        let strings =
            holders.chain(lock.waiters.iter().map(|it| &it.spec.owner)).chain([&lock.name]);
        strings.map(|text| ITEM_OVERHEAD_BYTES / 8 + text.len()).sum::<usize>()
    };
    page.locks.iter().map(lock).sum()
}

pub(super) fn render_lock(lock: &LockState, out: &mut JsonWriter<'_>) {
    out.field("name", &lock.name);
    out.objects("holders", &lock.holders, |holder, out| {
        render_entry(holder, out).field("token", holder.id.0);
    });
    out.objects("waiters", &lock.waiters, |waiter, out| {
        render_entry(waiter, out).field("place", waiter.id.0);
    });
    out.field("holder_count", lock.holder_count).field("waiter_count", lock.waiter_count);
}

fn render_entry<'a, 'b, Id>(
    entry: &LockParticipant<Id>,
    out: &'a mut JsonWriter<'b>,
) -> &'a mut JsonWriter<'b> {
    out.field("owner", &entry.spec.owner).field("mode", mode_name(entry.shared));
    out.field("ttl_millis", entry.ttl_ms)
}

fn render_grant(
    Grant { token, spec, ttl_ms }: &Grant,
    name: Option<&str>,
    out: &mut JsonWriter<'_>,
) {
    let named = spec.locks.iter().find(|lock| Some(&*lock.name) == name);
    if let Some(lock) = named {
        out.field("name", &lock.name).field("mode", mode_name(lock.shared));
    }
    out.field("owner", &spec.owner).field("token", token.0).field("ttl_millis", ttl_ms);
    if named.is_none() || spec.locks.len() > 1 {
        out.objects("locks", &spec.locks, |lock, out| {
            out.field("name", &lock.name).field("mode", mode_name(lock.shared));
        });
    }
}
