//! What a node is told when it starts.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::limits::Sizes;

/// A node's settings.
#[derive(Clone, Debug)]
pub struct Config {
    /// Unique in the cluster, and fixed for a data folder.
    pub name: String,
    /// Where peers reach this node.
    pub transport_address: String,
    /// Where clients do.
    pub http_address: String,
    /// How a node with an empty data folder finds its cluster.
    pub seeds: Seeds,
    /// False if the node is known to have had a cluster, and so must not start an empty one.
    pub may_bootstrap: bool,
    /// The types of lock documents, if this node founds the cluster.
    pub lock_types: Vec<String>,
    /// How long a node is down before its copies are rebuilt elsewhere, while this one leads.
    pub rebuild_delay: Duration,
    /// Buffer sizes.
    pub sizes: Sizes,
}

/// Where a new node looks for its cluster.
#[derive(Clone, Debug)]
pub enum Seeds {
    /// Nowhere: it founds a cluster of one.
    SingleNode,
    /// At the initial members, by name and transport address, this node among them.
    Initial(BTreeMap<String, String>),
    /// At the transport address of a member.
    Join(String),
}
