//! The endpoints behind `pawl backup`, `pawl restore`, `pawl export` and `pawl import`.
//!
//! The command drives the process, and each request here is one step of it. Metadata and rows are
//! transferred as protobuf.
//!
//! - A backup or an export reads the metadata, and then reads each partition page by page.
//! - A restore calls [`begin_restore`], writes the pages with [`write_page`], and calls
//!   [`end_restore`]. In between, the cluster rejects requests for indices and locks.
//! - An import writes documents through `_bulk`, and everything else through `import`.

mod import;

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use hyper::StatusCode;
use pawl_cluster::limits::{ITEM_OVERHEAD_BYTES, MAX_DEFINITION_BYTES};
use pawl_cluster::timing::REQUEST_TIMEOUT;
use pawl_proto::admin_request::Change;
use pawl_proto::outcome::Kind;
use pawl_proto::{
    BACKUP_FORMAT, BackupMetadata, Configuration, DumpPage, EndRestore, Index, PartitionId,
};
use prost::Message;
use serde_json::{Value, json};

pub(crate) use import::{import_info, merge};

use crate::http::context::Api;
use crate::http::wire::admin::{self, Deadline};
use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::request::Request;
use crate::http::wire::response::ApiResponse;

const PROTOBUF: &str = "application/x-protobuf";
const MAX_CONCURRENT_CHANGES: usize = 64;

/// Returns the metadata of a backup, or with `part=configuration` its templates and settings.
pub(crate) async fn metadata(api: &Api, mut request: Request<'_>) -> Result<ApiResponse> {
    let wants_configuration = request.params.choice("part", &[("configuration", ())])?.is_some();
    let ((), timeout) = decode_request(&mut request)?;
    if wants_configuration {
        let mut configuration =
            Configuration::clone(&api.client.status(timeout).await?.catalog.configuration);
        configuration.transient_settings.clear();
        return Ok(ApiResponse::with_content_type(PROTOBUF, configuration.encode_to_vec()));
    }
    let metadata = api.client.backup_metadata(timeout).await?;
    if api.client.catalog().is_restoring {
        return Err(ApiError::illegal_argument(
            "the cluster is being restored, and its indices are incomplete",
        ));
    }
    Ok(ApiResponse::with_content_type(PROTOBUF, metadata.encode_to_vec()))
}

/// Returns the metadata of a partition's index, for an export.
pub(crate) async fn index_metadata(
    api: &Api,
    mut request: Request<'_>,
    partition: PartitionId,
) -> Result<ApiResponse> {
    authorize(api, partition).await?;
    let ((), timeout) = decode_request(&mut request)?;
    let catalog = api.client.status(timeout).await?.catalog;
    let index = catalog
        .index(partition.index)
        .ok_or_else(|| ApiError::index_not_found(&partition.index.to_string()))?;
    Ok(ApiResponse::with_content_type(
        PROTOBUF,
        Index { shards: Vec::new(), ..index.clone() }.encode_to_vec(),
    ))
}

pub(crate) async fn read_page(
    api: &Api,
    mut request: Request<'_>,
    partition: PartitionId,
) -> Result<ApiResponse> {
    authorize(api, partition).await?;
    let (dump, timeout) = decode_request(&mut request)?;
    check_partition(api, partition, timeout).await?;
    match api.client.dump(partition, dump, timeout, request.reservation).await?.kind {
        Some(Kind::Page(page)) => {
            Ok(ApiResponse::with_content_type(PROTOBUF, page.encode_to_vec()))
        }
        Some(Kind::Rejected(rejection)) => Err(rejection.into()),
        _ => Err(ApiError::illegal_argument("the shard's primary did not return a page")),
    }
}

/// Starts a restore, and creates the backup's scripts and indices. Responds with the new id of each
/// index.
pub(crate) async fn begin_restore(api: &Api, mut request: Request<'_>) -> Result<ApiResponse> {
    let (backup, timeout) = decode_request::<BackupMetadata>(&mut request)?;
    let begin = pawl_cluster::begin_restore(&backup, &api.client.catalog(), api.client.wall_ms());
    let first_term = begin.first_term;
    admin::acknowledged(api.client.change(Change::BeginRestore(begin), timeout).await?, |_| None)?;

    // This node may be partitioned away while the operator runs the restore again through another
    // node. So check before each step that this restore is still the current one.
    let restore_catalog = || {
        let catalog = Some(api.client.catalog())
            .filter(|it| it.is_restoring && it.first_term == Some(first_term));
        catalog.ok_or_else(|| ApiError::illegal_argument("another restore has begun"))
    };
    let put = async |script| {
        restore_catalog()?;
        admin::acknowledged(api.client.change(Change::PutScript(script), timeout).await?, |_| None)
            .map(drop)
    };
    run_concurrently(backup.scripts.into_iter().map(&put).collect()).await?;

    let create = async |mut index: Index| {
        restore_catalog()?;
        let shards = std::mem::take(&mut index.shards).len() as u32;
        admin::acknowledged(api.client.create_index(index, shards, timeout).await?, |_| None)
            .map(drop)
    };
    run_concurrently(backup.indices.into_iter().map(&create).collect()).await?;

    let ids: Value =
        restore_catalog()?.indices().map(|it| (it.name.clone(), it.id.to_string())).collect();
    Ok(ApiResponse::ok(&json!({ "first_term": first_term.0, "ids": ids })))
}

pub(crate) async fn write_page(
    api: &Api,
    mut request: Request<'_>,
    partition: PartitionId,
) -> Result<ApiResponse> {
    let (DumpPage { rows, .. }, timeout) = decode_request(&mut request)?;
    request.reservation.grow(rows.len() * ITEM_OVERHEAD_BYTES)?;
    check_partition(api, partition, timeout).await?;
    if !api.client.catalog().is_restoring {
        return Err(ApiError::illegal_argument("no restore is under way"));
    }
    for outcome in api.client.restore(partition, rows, timeout, request.reservation).await? {
        if let Some(Kind::Rejected(rejection)) = outcome.kind {
            return Err(rejection.into());
        }
    }
    Ok(ApiResponse::ok(&json!({ "acknowledged": true })))
}

pub(crate) async fn end_restore(api: &Api, mut request: Request<'_>) -> Result<ApiResponse> {
    let (mut end, timeout) = decode_request::<EndRestore>(&mut request)?;
    let deadline = Deadline::after(timeout);
    let acknowledged = loop {
        if let Some(configuration) = end.configuration.clone() {
            let catalog = api.client.status(deadline.remaining()).await?.catalog;
            end.configuration_version = Some(catalog.configuration.version);
            let check = move || catalog.check_restored_configuration(configuration);
            api.workers.run(MAX_DEFINITION_BYTES, check).await?;
        }
        let change = Change::EndRestore(end.clone());
        let applied = api.client.change(change, deadline.remaining()).await?;
        if !deadline.should_retry(&applied)? {
            break admin::acknowledged(applied, |_| None)?;
        }
    };
    Ok(ApiResponse::ok(&json!({ "acknowledged": acknowledged })))
}

/// Checks that the command uses this node's backup format. Returns the decoded body and the
/// timeout.
pub(super) fn decode_request<M: Message + Default>(
    request: &mut Request<'_>,
) -> Result<(M, Duration)> {
    if request.params.number("format")? != Some(BACKUP_FORMAT) {
        return Err(ApiError::illegal_argument(format!(
            "this node's backups have format {BACKUP_FORMAT}; use the `pawl` of its release"
        )));
    }
    let timeout = request.params.timeout()?;
    request.params.finish()?;
    Ok((M::decode(request.body.clone()).map_err(ApiError::malformed_body)?, timeout))
}

async fn authorize(api: &Api, partition: PartitionId) -> Result<()> {
    if api.client.catalog().index(partition.index).is_none() {
        // Privileges are granted by index name, and this node may not know the index yet.
        api.client.status(REQUEST_TIMEOUT).await?;
    }
    Ok(api.client.check_dump(partition)?)
}

/// Checks that a partition exists. An index is reported as missing only after the metadata has been
/// confirmed with the Raft leader.
async fn check_partition(api: &Api, partition: PartitionId, timeout: Duration) -> Result<()> {
    let mut catalog = api.client.catalog();
    if catalog.index(partition.index).is_none_or(|it| it.generation() < partition.generation()) {
        catalog = api.client.status(timeout).await?.catalog;
    }
    match catalog.index(partition.index) {
        None => Err(ApiError::index_not_found(&partition.index.to_string())),
        Some(index) if catalog.is_split(partition) => Err(ApiError::new(
            StatusCode::CONFLICT,
            "index_split_exception",
            format!("index [{}] was split while it was being read; start again", index.name),
        )),
        Some(_) if partition.shard.is_some() && catalog.shard(partition).is_none() => {
            Err(ApiError::illegal_argument("the index has no such shard"))
        }
        Some(_) => Ok(()),
    }
}

async fn run_concurrently(changes: Vec<impl Future<Output = Result<()>>>) -> Result<()> {
    stream::iter(changes).buffer_unordered(MAX_CONCURRENT_CHANGES).try_collect().await
}
