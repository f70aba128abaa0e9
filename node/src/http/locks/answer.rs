//! Words what the lock service says.

use hyper::StatusCode;
use pawl_cluster::limits::ITEM_BYTES;
use pawl_cluster::{Grant, Listed, LockPage, LockState, Verdict};
use serde_json::json;

use crate::http::error::{Result, mode_name};
use crate::http::reply::{Listing, Object, Reply};

/// `name` is the lock that the URL named.
pub(super) fn verdict(verdict: Verdict, name: Option<&str>) -> Result<Reply> {
    match verdict {
        Verdict::Held(grant) => {
            Ok(Reply::object(StatusCode::OK, |out| write_grant(&grant, name, out)))
        }
        Verdict::Released(count) => Ok(Reply::ok(&json!({ "released": count }))),
        Verdict::Refused(refusal) => Err(refusal.into()),
    }
}

pub(super) fn page(page: &LockPage) -> Reply {
    let mut locks = Listing::new("locks", |out| {
        if let Some(last) = page.locks.last().filter(|_| page.has_more) {
            out.field("next", &last.name);
        }
    });
    page.locks.iter().for_each(|lock| locks.push(|out| write_lock(lock, out)));
    locks.finish()
}

/// About how much memory a page takes as an answer.
pub(super) fn size_bytes(page: &LockPage) -> usize {
    let lock = |lock: &LockState| {
        let holders = lock.holders.iter().map(|holder| &holder.terms.owner);
        let texts =
            holders.chain(lock.waiters.iter().map(|it| &it.terms.owner)).chain([&lock.name]);
        texts.map(|text| ITEM_BYTES / 8 + text.len()).sum::<usize>()
    };
    page.locks.iter().map(lock).sum()
}

pub(super) fn write_lock(lock: &LockState, out: &mut Object<'_>) {
    out.field("name", &lock.name);
    out.objects("holders", &lock.holders, |holder, out| {
        write_listed(holder, out).field("token", holder.id.0);
    });
    out.objects("waiters", &lock.waiters, |waiter, out| {
        write_listed(waiter, out).field("place", waiter.id.0);
    });
    out.field("holder_count", lock.holder_count).field("waiter_count", lock.waiter_count);
}

fn write_listed<'a, 'b, Id>(listed: &Listed<Id>, out: &'a mut Object<'b>) -> &'a mut Object<'b> {
    out.field("owner", &listed.terms.owner).field("mode", mode_name(listed.shared));
    out.field("ttl_millis", listed.ttl_ms)
}

fn write_grant(Grant { token, terms, ttl_ms }: &Grant, name: Option<&str>, out: &mut Object<'_>) {
    let named = terms.holds.iter().find(|hold| Some(&*hold.name) == name);
    if let Some(hold) = named {
        out.field("name", &hold.name).field("mode", mode_name(hold.shared));
    }
    out.field("owner", &terms.owner).field("token", token.0).field("ttl_millis", ttl_ms);
    if named.is_none() || terms.holds.len() > 1 {
        out.objects("locks", &terms.holds, |hold, out| {
            out.field("name", &hold.name).field("mode", mode_name(hold.shared));
        });
    }
}
