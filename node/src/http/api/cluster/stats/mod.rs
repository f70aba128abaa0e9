//! Statistics of indices, nodes and the cluster.
//!
//! Every figure is measured. Where Elasticsearch reports on something that Pawl lacks, such as a
//! query cache, the section is left out. If typed clients require it, its counts are zero.
//!
//! | file | contents |
//! | --- | --- |
//! | `totals` | The figures of some shard copies, and their sections in a response |
//! | `process` | The sections about a node's process and machine |
//! | `indices` | `_stats` |
//! | `segments` | `_segments` |
//! | `nodes` | `_nodes/stats` |
//! | `cluster` | `_cluster/stats` |

pub(crate) mod cluster;
pub(crate) mod indices;
pub(crate) mod nodes;
pub(super) mod process;
pub(crate) mod segments;
mod totals;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use pawl_cluster::ClusterStatus;
use pawl_proto::{
    CopyId, CopyUsage, Index, IndexId, NodeId, NodeStats, NodeUsage, OperationStats, PartitionId,
    Placement,
};

pub(crate) use totals::Totals;

use self::totals::INDEX_METRICS;
use crate::http::context::Api;
use crate::http::wire::error::{ApiError, Result, abbreviate};
use crate::http::wire::params::split_list;
use crate::http::wire::request::{Request, requested_major_version};

/// How long to wait for a node's usage. A node that takes longer counts as failed.
pub(super) const USAGE_TIMEOUT: Duration = Duration::from_secs(5);

/// The statistics of one index.
#[derive(Clone, Debug, Default)]
pub(crate) struct IndexStatistics {
    /// For each shard, the copies whose nodes replied.
    pub shards: Vec<Vec<CopyStatistics>>,
    /// Lock documents belong to no shard.
    lock_documents: Totals,
}

#[derive(Clone, Debug)]
pub(crate) struct CopyStatistics {
    pub placement: Placement,
    pub is_primary: bool,
    pub totals: Totals,
}

impl IndexStatistics {
    /// The number of primaries that did not report. If there are any, the sums are too low.
    pub fn missing_primaries(&self) -> usize {
        self.shards.iter().filter(|copies| copies.iter().all(|copy| !copy.is_primary)).count()
    }

    pub fn copies(&self) -> impl Iterator<Item = &CopyStatistics> {
        self.shards.iter().flatten()
    }

    /// The sum over the primaries.
    pub fn primaries(&self) -> Totals {
        let primaries = self.copies().filter(|copy| copy.is_primary).map(|copy| copy.totals);
        primaries.chain([self.lock_documents]).sum()
    }

    /// The sum over all copies.
    pub fn total(&self) -> Totals {
        self.copies().map(|copy| copy.totals).chain([self.lock_documents]).sum()
    }
}

/// Asks the nodes for the documents, bytes and operation counts of `indices` and of their shards.
/// The result has an entry for each index.
pub(crate) async fn index_statistics(
    api: &Api,
    status: &ClusterStatus,
    indices: &[&Index],
) -> Result<BTreeMap<IndexId, IndexStatistics>> {
    let reports = Reports::collect(api, status).await?;
    Ok(indices.iter().map(|index| (index.id, reports.index(status, index))).collect())
}

/// The number of shard copies that `indices` are configured to have.
pub(super) fn copy_count(status: &ClusterStatus, indices: &[&Index]) -> usize {
    indices.iter().map(|index| index.shards.len() * status.catalog.configured_copies(index)).sum()
}

/// The replies of the nodes that answered in time.
struct Reports {
    nodes: BTreeMap<NodeId, (NodeStats, NodeUsage)>,
    docs: BTreeMap<CopyId, u64>,
    usage: BTreeMap<(NodeId, PartitionId), CopyUsage>,
    /// Summed over the coordinating nodes.
    operations: BTreeMap<PartitionId, Totals>,
}

impl Reports {
    async fn collect(api: &Api, status: &ClusterStatus) -> Result<Self> {
        let members: BTreeSet<NodeId> = status.catalog.members.keys().copied().collect();
        let (stats, mut usage) = tokio::join!(
            api.client.collect_stats(),
            api.client.collect_usage(members, USAGE_TIMEOUT)
        );
        let nodes: BTreeMap<_, _> = stats?
            .into_iter()
            .filter_map(|(node, stats)| Some((node, (stats, usage.remove(&node)?))))
            .collect();

        let mut reports = Self {
            nodes: BTreeMap::new(),
            docs: BTreeMap::new(),
            usage: BTreeMap::new(),
            operations: BTreeMap::new(),
        };
        for (node, (stats, usage)) in &nodes {
            reports.docs.extend(stats.copies.iter().map(|copy| (copy.copy, copy.docs)));
            reports.usage.extend(usage.copies.iter().map(|copy| ((*node, copy.partition), *copy)));
            for operations in &stats.operations {
                *reports.operations.entry(operations.partition).or_default() += operations.into();
            }
        }
        Ok(Self { nodes, ..reports })
    }

    /// The documents and the space of one copy. A copy that is being rebuilt has no figures yet.
    fn copy(&self, partition: PartitionId, placement: &Placement) -> Option<Totals> {
        let docs = *self.docs.get(&placement.copy)?;
        Some(Totals::of_copy(docs, self.usage.get(&(placement.node, partition))?))
    }

    fn index(&self, status: &ClusterStatus, index: &Index) -> IndexStatistics {
        let operations = |partition| self.operations.get(&partition).copied().unwrap_or_default();
        let shards = (0..).zip(&index.shards).map(|(number, shard)| {
            let partition = index.partition(number);
            let statistics = |placement: &Placement| {
                let is_primary = *placement == shard.primary;
                let mut totals = self.copy(partition, placement)?;
                if is_primary {
                    totals += operations(partition);
                }
                Some(CopyStatistics { placement: *placement, is_primary, totals })
            };
            shard.assigned.iter().filter_map(statistics).collect()
        });

        let mut lock_documents = operations(PartitionId::lock_documents(index.id));
        lock_documents.docs = status.lock_documents.get(&index.id).copied().unwrap_or(0);
        IndexStatistics { shards: shards.collect(), lock_documents }
    }

    /// The figures of one node's share of an index: its copies, and the operations that it has
    /// coordinated. Returns `None` if it has neither.
    fn index_on_node(&self, index: &Index, node: NodeId) -> Option<Totals> {
        let copies = (0..).zip(&index.shards).filter_map(|(number, shard)| {
            let placement = shard.assigned.iter().find(|copy| copy.node == node)?;
            self.copy(index.partition(number), placement)
        });
        let operations: &[OperationStats] = &self.nodes.get(&node)?.0.operations;
        let first = operations.partition_point(|it| it.partition.index < index.id);
        let operations = operations[first..].iter().take_while(|it| it.partition.index == index.id);
        copies
            .chain(operations.map(Totals::from))
            .reduce(|sum, totals| [sum, totals].into_iter().sum())
    }
}

/// The sections that a request names in its path.
#[derive(Clone, Debug, Default)]
pub(super) struct Metrics(Option<Vec<String>>);

impl Metrics {
    /// Parses a list of names, each of which must be one of the words in `known`.
    pub fn parse(list: Option<&str>, known: &str, request: &Request<'_>) -> Result<Self> {
        let Some(names) = list.map(split_list) else { return Ok(Self(None)) };
        let is_known = |name: &&String| *name == "_all" || known.split(' ').any(|it| it == *name);
        if let Some(name) = names.iter().find(|name| !is_known(name)) {
            return Err(ApiError::illegal_argument(format!(
                "request [{}] contains unrecognized metric: [{}]",
                abbreviate(request.head.uri.path()),
                abbreviate(name)
            )));
        }
        Ok(Self(Some(names).filter(|names| names.iter().all(|name| name != "_all"))))
    }

    /// Parses the metrics of indices. Typed clients require counts of documents in `merges`, which
    /// Pawl does not have. So a client that names a version gets that section only by asking for it.
    pub fn parse_for_indices(list: Option<&str>, request: &Request<'_>) -> Result<Self> {
        if list.is_none() && requested_major_version(request.head).is_some() {
            let names = INDEX_METRICS.split(' ').filter(|name| *name != "merge");
            return Ok(Self(Some(names.map(String::from).collect())));
        }
        Self::parse(list, INDEX_METRICS, request)
    }

    pub fn includes(&self, metric: &str) -> bool {
        self.0.as_ref().is_none_or(|names| names.iter().any(|name| name == metric))
    }
}

/// Consumes the parameters that add detail to sections which Pawl does not have.
fn ignore_detail_params(request: &mut Request<'_>) -> Result<()> {
    let params = &mut request.params;
    if params.list("groups")?.is_some_and(|groups| !groups.is_empty()) {
        return Err(ApiError::unsupported("statistics by search [groups]"));
    }
    params.ignore(&["fields", "completion_fields", "fielddata_fields"]);
    params.flag("include_segment_file_sizes")?;
    params.flag("include_unloaded_segments").map(drop)
}
