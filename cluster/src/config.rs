//! The settings that a node starts with.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::limits::Sizes;

/// A node's settings.
#[derive(Clone, Debug)]
pub struct Config {
    /// The node's name. It is unique in the cluster, and fixed for the life of a data directory.
    pub name: String,
    /// The address at which peers reach this node.
    pub transport_address: String,
    /// The address at which clients reach this node.
    pub http_address: String,
    /// How a node with an empty data directory finds its cluster.
    pub seeds: Seeds,
    /// False if the node is known to have belonged to a cluster, and so must not bootstrap an empty
    /// one.
    pub may_bootstrap: bool,
    /// The document types that are stored as lock documents. Used only if this node bootstraps the
    /// cluster.
    pub lock_types: Vec<String>,
    /// How long a node may be down before its copies are rebuilt elsewhere. The Raft leader's
    /// setting applies.
    pub rebuild_delay: Duration,
    /// How many state machines share the node's shards. At least 1.
    pub data_machines: u32,
    /// Buffer sizes.
    pub sizes: Sizes,
}

/// Where a new node looks for its cluster.
#[derive(Clone, Debug)]
pub enum Seeds {
    /// Nowhere: the node bootstraps a single-node cluster.
    SingleNode,
    /// At the initial members, which include this node. Maps each name to its transport address.
    Initial(BTreeMap<String, String>),
    /// At the transport address of an existing member.
    Join(String),
}
