//! What `pawl backup`, `pawl restore` and `pawl export` ask of a node. The bodies are protobuf.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use pawl_cluster::limits::ITEM_BYTES;
use pawl_cluster::timing::REQUEST_TIMEOUT;
use pawl_proto::admin_request::Change;
use pawl_proto::outcome::Kind;
use pawl_proto::{BACKUP_FORMAT, BackupMetadata, EndRestore, Index, Lane, Page};
use prost::Message;
use serde_json::{Value, json};

use super::error::{ApiError, Result};
use super::reply::Reply;
use super::request::Request;
use super::{Api, indices};

const PROTOBUF: &str = "application/x-protobuf";
const CHANGES_AT_ONCE: usize = 64;

pub(super) async fn metadata(api: &Api, mut request: Request<'_>) -> Result<Reply> {
    let ((), timeout) = read(&mut request)?;
    let metadata = api.client.backup_metadata(timeout).await?;
    if api.client.catalog().is_restoring {
        return Err(ApiError::illegal(
            "the cluster is being restored, and its indices are incomplete",
        ));
    }
    Ok(Reply::typed(PROTOBUF, metadata.encode_to_vec()))
}

/// The metadata of a lane's index, for an export.
pub(super) async fn describe(api: &Api, mut request: Request<'_>, lane: Lane) -> Result<Reply> {
    authorize(api, lane).await?;
    let ((), timeout) = read(&mut request)?;
    let catalog = api.client.status(timeout).await?.catalog;
    let index =
        catalog.index(lane.index).ok_or_else(|| ApiError::no_index(&lane.index.to_string()))?;
    Ok(Reply::typed(PROTOBUF, Index { shards: Vec::new(), ..index.clone() }.encode_to_vec()))
}

pub(super) async fn read_page(api: &Api, mut request: Request<'_>, lane: Lane) -> Result<Reply> {
    authorize(api, lane).await?;
    let (dump, timeout) = read(&mut request)?;
    check_lane(api, lane, timeout).await?;
    match api.client.dump(lane, dump, timeout, request.claim).await?.kind {
        Some(Kind::Page(page)) => Ok(Reply::typed(PROTOBUF, page.encode_to_vec())),
        Some(Kind::Refused(refusal)) => Err(refusal.into()),
        _ => Err(ApiError::illegal("the shard's primary did not answer with a page")),
    }
}

/// Makes the backup's scripts and indices, and answers with the new ids of those.
pub(super) async fn begin_restore(api: &Api, mut request: Request<'_>) -> Result<Reply> {
    let (backup, timeout) = read::<BackupMetadata>(&mut request)?;
    let begin = pawl_cluster::begin_restore(&backup, &api.client.catalog(), api.client.wall_ms());
    let first_term = begin.first_term;
    indices::acknowledged(api.client.change(Change::BeginRestore(begin), timeout).await?, |_| {
        None
    })?;
    // This node may have been cut off since, while the restore was run again through another.
    let own_catalog = || {
        let catalog = Some(api.client.catalog())
            .filter(|it| it.is_restoring && it.first_term == Some(first_term));
        catalog.ok_or_else(|| ApiError::illegal("another restore has begun"))
    };
    let put = async |script| {
        own_catalog()?;
        indices::acknowledged(api.client.change(Change::PutScript(script), timeout).await?, |_| {
            None
        })
        .map(drop)
    };
    all(backup.scripts.into_iter().map(&put).collect()).await?;
    let create = async |mut index: Index| {
        own_catalog()?;
        let shards = std::mem::take(&mut index.shards).len() as u32;
        indices::acknowledged(api.client.create_index(index, shards, timeout).await?, |_| None)
            .map(drop)
    };
    all(backup.indices.into_iter().map(&create).collect()).await?;
    let ids: Value =
        own_catalog()?.indices().map(|it| (it.name.clone(), it.id.to_string())).collect();
    Ok(Reply::ok(&json!({ "first_term": first_term.0, "ids": ids })))
}

pub(super) async fn write_page(api: &Api, mut request: Request<'_>, lane: Lane) -> Result<Reply> {
    let (Page { rows, .. }, timeout) = read(&mut request)?;
    request.claim.grow(rows.len() * ITEM_BYTES)?;
    check_lane(api, lane, timeout).await?;
    if !api.client.catalog().is_restoring {
        return Err(ApiError::illegal("no restore is under way"));
    }
    for outcome in api.client.restore(lane, rows, timeout, request.claim).await? {
        if let Some(Kind::Refused(refusal)) = outcome.kind {
            return Err(refusal.into());
        }
    }
    Ok(Reply::ok(&json!({ "acknowledged": true })))
}

pub(super) async fn end_restore(api: &Api, mut request: Request<'_>) -> Result<Reply> {
    let (end, timeout) = read::<EndRestore>(&mut request)?;
    let acknowledged =
        indices::acknowledged(api.client.change(Change::EndRestore(end), timeout).await?, |_| {
            None
        })?;
    Ok(Reply::ok(&json!({ "acknowledged": acknowledged })))
}

pub(super) fn read<M: Message + Default>(request: &mut Request<'_>) -> Result<(M, Duration)> {
    if request.params.number("format")? != Some(BACKUP_FORMAT) {
        return Err(ApiError::illegal(format!(
            "this node's backups have format {BACKUP_FORMAT}; use the `pawl` of its release"
        )));
    }
    let timeout = request.params.timeout()?;
    request.params.finish()?;
    Ok((M::decode(request.body.clone()).map_err(ApiError::unreadable)?, timeout))
}

async fn authorize(api: &Api, lane: Lane) -> Result<()> {
    if api.client.catalog().index(lane.index).is_none() {
        // This node may be behind, and privileges go by the name of the index.
        api.client.status(REQUEST_TIMEOUT).await?;
    }
    Ok(api.client.check_dump(lane)?)
}

/// That a lane does not exist is said only after a fresh look.
async fn check_lane(api: &Api, lane: Lane, timeout: Duration) -> Result<()> {
    let mut catalog = api.client.catalog();
    if catalog.index(lane.index).is_none() {
        catalog = api.client.status(timeout).await?.catalog;
    }
    match catalog.index(lane.index) {
        None => Err(ApiError::no_index(&lane.index.to_string())),
        Some(_) if lane.shard.is_some() && catalog.shard(lane).is_none() => {
            Err(ApiError::illegal("the index has no such shard"))
        }
        Some(_) => Ok(()),
    }
}

async fn all(changes: Vec<impl Future<Output = Result<()>>>) -> Result<()> {
    stream::iter(changes).buffer_unordered(CHANGES_AT_ONCE).try_collect().await
}
