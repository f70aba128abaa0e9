//! Flags of the commands that connect to a running cluster. They may contain secrets, so none of
//! these types implements `Debug`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use pawl_cluster::timing::DEFAULT_LEASE_TTL;

use super::Load;
use super::values::{format_seconds, parse_ttl, parse_wait};
use crate::remote::Endpoint;

const DEFAULT_URL: &str = "http://127.0.0.1:9200";

#[derive(Args)]
pub struct ClusterArgs {
    /// Nodes to connect to, such as https://user:password@host:9200
    #[arg(long, value_name = "URL,...", value_delimiter = ',')]
    #[arg(env = "PAWL_URL", hide_env_values = true, default_value = DEFAULT_URL)]
    pub url: Vec<String>,
    /// API key, in its encoded form
    #[arg(long, value_name = "KEY", env = "PAWL_API_KEY", hide_env_values = true)]
    pub api_key: Option<String>,
    /// PEM file with the CA certificate that signed the nodes' certificates
    #[arg(long, value_name = "FILE", env = "PAWL_CA")]
    pub ca: Option<PathBuf>,
}

impl ClusterArgs {
    pub fn endpoints(&self) -> Result<Vec<Endpoint>> {
        Endpoint::from_pawl_urls(&self.url, self.api_key.as_deref(), self.ca.as_deref())
    }
}

#[derive(Args)]
pub struct StatusArgs {
    #[command(flatten)]
    pub cluster: ClusterArgs,
    /// Print the node's full response, as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct WatchArgs {
    /// The index. It needs the setting index.changes.retention
    pub index: String,
    /// Where to start: beginning (with the documents that exist), now, or a cursor
    #[arg(long, value_name = "WHERE", default_value = "beginning")]
    pub since: String,
    /// Save the position in this file after each page. If the file exists, continue from it
    #[arg(long, value_name = "FILE")]
    pub cursor_file: Option<PathBuf>,
    /// Only these documents
    #[arg(long, value_name = "ID,...", value_delimiter = ',')]
    pub ids: Option<Vec<String>>,
    /// Only documents whose id starts with this
    #[arg(long)]
    pub prefix: Option<String>,
    /// Only one of N disjoint parts of the documents, such as 0/4
    #[arg(long, value_name = "I/N")]
    pub slice: Option<String>,
    /// Exit on catching up, instead of waiting for more changes
    #[arg(long)]
    pub no_follow: bool,
    #[command(flatten)]
    pub cluster: ClusterArgs,
}

#[derive(Args)]
pub struct BackupArgs {
    /// The backup directory
    #[arg(value_name = "DIR")]
    pub directory: PathBuf,
    #[command(flatten)]
    pub cluster: ClusterArgs,
}

#[derive(Args)]
pub struct RestoreArgs {
    #[command(flatten)]
    pub backup: BackupArgs,
    /// Only verify that the backup is complete and undamaged. Needs no cluster
    #[arg(long)]
    pub check: bool,
}

#[derive(Args)]
pub struct LockArgs {
    #[command(flatten)]
    pub cluster: ClusterArgs,
    /// Acquire a shared lock instead of an exclusive one
    #[arg(long, short)]
    pub shared: bool,
    /// Treat NAME as a path, and also acquire a shared lock on each of its ancestors
    #[arg(long)]
    pub tree: bool,
    /// How long the lock remains held if this process dies or cannot reach the cluster
    #[arg(long, value_name = "TIME", default_value = format_seconds(DEFAULT_LEASE_TTL), value_parser = parse_ttl)]
    pub ttl: Duration,
    /// How long to wait for the lock; 0 does not wait [default: indefinitely]
    #[arg(long, short, value_name = "TIME", value_parser = parse_wait)]
    pub wait: Option<Duration>,
    /// Label for the holder in lock listings, where the process id follows it
    /// [default: the host name]
    #[arg(long, value_name = "LABEL")]
    pub owner: Option<String>,
    /// Name of the lock
    pub name: String,
    /// The command to run, and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct ImportArgs {
    /// A cluster's URL (such as https://user:password@host:9200), a file, or - for standard input
    #[arg(env = "PAWL_SOURCE", hide_env_values = true)]
    pub source: String,
    /// For a cluster: the indices to import, as comma-separated names or wildcard patterns
    /// [default: all except system indices]. For a file: the index to import everything into
    #[arg(long, short, value_name = "NAMES")]
    pub index: Option<String>,
    /// Nodes of the target cluster
    #[arg(long, value_name = "URL,...", value_delimiter = ',')]
    #[arg(env = "PAWL_URL", hide_env_values = true, default_value = DEFAULT_URL)]
    pub url: Vec<String>,
    /// API key for the target cluster, in its encoded form
    #[arg(long, value_name = "KEY", env = "PAWL_API_KEY", hide_env_values = true)]
    pub to_api_key: Option<String>,
    /// PEM file with the CA certificate that signed the target cluster's certificates
    #[arg(long, value_name = "FILE", env = "PAWL_CA")]
    pub to_ca: Option<PathBuf>,
    /// Allow importing into an index that already has documents. An existing document with a higher
    /// version is kept, and reported
    #[arg(long)]
    pub add: bool,
    /// Only run the check and list what would change. Exits with status 0 if the import would
    /// proceed without leaving out data
    #[arg(long)]
    pub dry_run: bool,
    /// Import despite the changes that the check lists. A query on a field that Pawl cannot index
    /// then returns 400
    #[arg(long)]
    pub allow_changes: bool,
    /// Do not refresh the source cluster. Use this only if it was refreshed after its last write
    #[arg(long)]
    pub refreshed: bool,
    /// Store every document with the type `_doc`, ignoring its `_type`
    #[arg(long)]
    pub drop_types: bool,
    /// API key for the source cluster, in its encoded form
    #[arg(long, value_name = "KEY", env = "PAWL_SOURCE_API_KEY", hide_env_values = true)]
    pub api_key: Option<String>,
    /// PEM file with the CA certificate that signed the source cluster's certificate
    #[arg(long, value_name = "FILE")]
    pub ca: Option<PathBuf>,
}

#[derive(Args)]
pub struct ExportArgs {
    /// Indices to export, as comma-separated names or wildcard patterns
    #[arg(default_value = "*")]
    pub indices: String,
    /// File to write [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub cluster: ClusterArgs,
}

#[derive(Args)]
pub struct BenchArgs {
    /// Nodes to spread the load over, such as https://user:password@host:9200
    #[arg(value_name = "URL,...", value_delimiter = ',', env = "PAWL_URL", hide_env_values = true)]
    #[arg(default_value = DEFAULT_URL)]
    pub url: Vec<String>,
    /// Workloads to run, in order
    #[arg(long, value_name = "LOAD,...", value_delimiter = ',')]
    #[arg(default_value = "index,index-alone,get,hot-counter,lock-cycle,bulk,bulk-stored")]
    pub loads: Vec<Load>,
    /// Warm-up time for each workload, which is not measured
    #[arg(long, value_name = "SECONDS", default_value_t = 20)]
    pub warm: u32,
    /// Number of measured rounds for each workload. The median round is reported
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    pub rounds: u16,
    /// Duration of each round
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    pub seconds: u32,
    /// Total number of connections, across all nodes [default: depends on the workload]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub connections: Option<u32>,
    /// Number of documents to preload for each workload
    /// [default: 10000 if the workload needs existing documents]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..=1 << 40))]
    pub documents: Option<u64>,
    /// Keep the pawl-bench* indices afterwards, and reuse any that an earlier run kept
    #[arg(long)]
    pub keep: bool,
    /// Print one line of JSON for each workload
    #[arg(long)]
    pub json: bool,
    /// API key, in its encoded form
    #[arg(long, value_name = "KEY", env = "PAWL_API_KEY", hide_env_values = true)]
    pub api_key: Option<String>,
    /// PEM file with the CA certificate that signed the cluster's certificate
    #[arg(long, value_name = "FILE", env = "PAWL_CA")]
    pub ca: Option<PathBuf>,
}

#[derive(Args)]
pub struct TetherArgs {
    /// Process id of `pawl lock`
    pub parent: i32,
    #[arg(required = true, last = true)]
    pub command: Vec<OsString>,
}
