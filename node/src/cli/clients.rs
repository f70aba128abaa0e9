//! The commands that talk to a running cluster. Their flags may hold secrets, so none is `Debug`.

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
    /// The nodes to ask, as in https://user:password@host:9200
    #[arg(long, value_name = "URL,...", value_delimiter = ',')]
    #[arg(env = "PAWL_URL", hide_env_values = true, default_value = DEFAULT_URL)]
    pub url: Vec<String>,
    /// An API key, in its encoded form
    #[arg(long, value_name = "KEY", env = "PAWL_API_KEY", hide_env_values = true)]
    pub api_key: Option<String>,
    /// A PEM file with the authority that has signed the nodes' certificates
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
    /// Print all that the node says, as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct BackupArgs {
    /// The backup's folder
    #[arg(value_name = "DIR")]
    pub folder: PathBuf,
    #[command(flatten)]
    pub cluster: ClusterArgs,
}

#[derive(Args)]
pub struct RestoreArgs {
    #[command(flatten)]
    pub backup: BackupArgs,
    /// Only check that the backup is whole. This needs no cluster
    #[arg(long)]
    pub check: bool,
}

#[derive(Args)]
pub struct LockArgs {
    #[command(flatten)]
    pub cluster: ClusterArgs,
    /// Hold the lock beside other shared holders
    #[arg(long, short)]
    pub shared: bool,
    /// Take NAME as a path, and hold a shared lock on each of its ancestors
    #[arg(long)]
    pub tree: bool,
    /// How long the lock outlives this process, if it dies or is cut off
    #[arg(long, value_name = "TIME", default_value = format_seconds(DEFAULT_LEASE_TTL), value_parser = parse_ttl)]
    pub ttl: Duration,
    /// How long to wait for the lock; 0 does not wait [default: for ever]
    #[arg(long, short, value_name = "TIME", value_parser = parse_wait)]
    pub wait: Option<Duration>,
    /// What listings show as the holder, before its process id [default: the host's name]
    #[arg(long, value_name = "LABEL")]
    pub owner: Option<String>,
    /// The lock's name
    pub name: String,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct ImportArgs {
    /// A cluster, as in https://user:password@host:9200, or a file, or - for standard input
    #[arg(env = "PAWL_SOURCE", hide_env_values = true)]
    pub source: String,
    /// Of a cluster, the indices to copy, with commas and wildcards [default: all but the system's].
    /// For a file, the index that it all goes into
    #[arg(long, short, value_name = "NAMES")]
    pub index: Option<String>,
    /// The nodes to write to
    #[arg(long, value_name = "URL,...", value_delimiter = ',')]
    #[arg(env = "PAWL_URL", hide_env_values = true, default_value = DEFAULT_URL)]
    pub url: Vec<String>,
    /// An API key for those nodes, in its encoded form
    #[arg(long, value_name = "KEY", env = "PAWL_API_KEY", hide_env_values = true)]
    pub to_api_key: Option<String>,
    /// A PEM file with the authority that has signed their certificates
    #[arg(long, value_name = "FILE", env = "PAWL_CA")]
    pub to_ca: Option<PathBuf>,
    /// Import into an index that has documents already. A later version there is kept, and named
    #[arg(long)]
    pub add: bool,
    /// Only check, and list what would change. Exits with 0 if the import would go ahead
    #[arg(long)]
    pub dry_run: bool,
    /// Import despite the listed changes. A query on a field that Pawl cannot index is then a 400
    #[arg(long)]
    pub allow_changes: bool,
    /// Do not refresh the source cluster: it has been refreshed since its last write
    #[arg(long)]
    pub refreshed: bool,
    /// Store every document as `_doc`, whatever its `_type`
    #[arg(long)]
    pub drop_types: bool,
    /// An API key for the source cluster, in its encoded form
    #[arg(long, value_name = "KEY", env = "PAWL_SOURCE_API_KEY", hide_env_values = true)]
    pub api_key: Option<String>,
    /// A PEM file with the authority that has signed the source cluster's certificate
    #[arg(long, value_name = "FILE")]
    pub ca: Option<PathBuf>,
}

#[derive(Args)]
pub struct ExportArgs {
    /// The indices, with commas and wildcards
    #[arg(default_value = "*")]
    pub indices: String,
    /// The file to write [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub cluster: ClusterArgs,
}

#[derive(Args)]
pub struct BenchArgs {
    /// The nodes to spread the load over, as in https://user:password@host:9200
    #[arg(value_name = "URL,...", value_delimiter = ',', env = "PAWL_URL", hide_env_values = true)]
    #[arg(default_value = DEFAULT_URL)]
    pub url: Vec<String>,
    /// The loads to run, one after the other
    #[arg(long, value_name = "LOAD,...", value_delimiter = ',')]
    #[arg(default_value = "index,index-alone,get,hot-counter,lock-cycle,bulk,bulk-stored")]
    pub loads: Vec<Load>,
    /// The seconds that each load runs before it is measured
    #[arg(long, value_name = "SECONDS", default_value_t = 20)]
    pub warm: u32,
    /// How often each load is measured. The median round is shown
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    pub rounds: u16,
    /// The length of a round
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    pub seconds: u32,
    /// The connections to all nodes together [default: the load's own]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub connections: Option<u32>,
    /// The documents to store before each load [default: 10000 if it needs any]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..=1 << 40))]
    pub documents: Option<u64>,
    /// Leave the indices, whose names begin with pawl-bench, and use those that were left
    #[arg(long)]
    pub keep: bool,
    /// Print a line of JSON for each load
    #[arg(long)]
    pub json: bool,
    /// An API key, in its encoded form
    #[arg(long, value_name = "KEY", env = "PAWL_API_KEY", hide_env_values = true)]
    pub api_key: Option<String>,
    /// A PEM file with the authority that has signed the cluster's certificate
    #[arg(long, value_name = "FILE", env = "PAWL_CA")]
    pub ca: Option<PathBuf>,
}

#[derive(Args)]
pub struct TetherArgs {
    pub parent: i32,
    #[arg(required = true, last = true)]
    pub command: Vec<OsString>,
}
