//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser};
use pawl_cluster::timing::LEASE_TTL_MAX;

use crate::bench::Load;
use crate::http::parse_duration;

const YEAR: Duration = Duration::from_hours(365 * 24);

/// A replicated document store that speaks the Elasticsearch API and makes concurrent writes safe.
#[derive(Debug, Parser)]
#[command(name = "pawl", version)]
pub enum Command {
    /// Run a cluster on this machine, to try Pawl or to develop against it
    Dev(DevArgs),
    /// Run one node
    Node(Box<NodeArgs>),
    /// Let a stopped node lead again, after most of its cluster was lost for good
    Salvage(SalvageArgs),
    /// Run a command while holding a lock, with its token in PAWL_FENCE
    #[command(after_help = LOCK_STATUSES)]
    Lock(LockArgs),
    /// Copy indices from Elasticsearch, OpenSearch or an NDJSON file. Run it again to resume
    Import(ImportArgs),
    /// Write indices as NDJSON, which `pawl import` reads
    Export(ExportArgs),
    /// Measure a cluster of Pawl, Elasticsearch or OpenSearch, in indices of its own
    Bench(BenchArgs),
    /// What `pawl lock` starts its command through
    #[command(hide = true)]
    Tether(TetherArgs),
}

const LOCK_STATUSES: &str = "\
The exit status is the command's, or:
   75  the lock was not free within --wait
  124  the lease could not be renewed, so the command was stopped
  125  the cluster could not be reached, or refused the request
  126  the command could not be run
  127  the command was not found";

#[derive(Debug, Args)]
pub struct LockArgs {
    /// The nodes to ask
    #[arg(long, value_name = "URL,...", value_delimiter = ',', value_parser = url)]
    #[arg(env = "PAWL_URL", default_value = "http://127.0.0.1:9200")]
    pub url: Vec<String>,
    /// Hold the lock beside other shared holders
    #[arg(long, short)]
    pub shared: bool,
    /// Take NAME as a path, and hold a shared lock on each of its ancestors
    #[arg(long)]
    pub tree: bool,
    /// How long the lock outlives this process, if it dies or is cut off
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = ttl)]
    pub ttl: Duration,
    /// How long to wait for the lock; 0 does not wait [default: for ever]
    #[arg(long, short, value_name = "TIME", value_parser = wait)]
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

#[derive(Debug, Args)]
pub struct ImportArgs {
    /// A cluster, as in https://user:password@host:9200, or a file, or - for standard input
    #[arg(env = "PAWL_SOURCE", hide_env_values = true)]
    pub source: String,
    /// Of a cluster, the indices to copy, with commas and wildcards [default: all but the system's].
    /// For a file, the index that it all goes into
    #[arg(long, short, value_name = "NAMES")]
    pub index: Option<String>,
    /// The nodes to write to
    #[arg(long, value_name = "URL,...", value_delimiter = ',', value_parser = url)]
    #[arg(env = "PAWL_URL", default_value = "http://127.0.0.1:9200")]
    pub url: Vec<String>,
    /// Import into an index that has documents already. A later version there is kept, and named
    #[arg(long)]
    pub add: bool,
    /// An API key for the source cluster, in its encoded form
    #[arg(long, value_name = "KEY", env = "PAWL_SOURCE_API_KEY", hide_env_values = true)]
    pub api_key: Option<String>,
    /// A PEM file with the authority that has signed the source cluster's certificate
    #[arg(long, value_name = "FILE")]
    pub ca: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub struct ExportArgs {
    /// The indices, with commas and wildcards
    #[arg(default_value = "*")]
    pub indices: String,
    /// The file to write [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// The nodes to read from
    #[arg(long, value_name = "URL,...", value_delimiter = ',', value_parser = url)]
    #[arg(env = "PAWL_URL", default_value = "http://127.0.0.1:9200")]
    pub url: Vec<String>,
    /// The documents to read at a time, which must fit in 100 MiB
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    pub page: u32,
}

#[derive(Debug, Args)]
pub struct BenchArgs {
    /// The nodes to spread the load over, as in https://user:password@host:9200
    #[arg(value_name = "URL,...", value_delimiter = ',', env = "PAWL_URL", hide_env_values = true)]
    #[arg(default_value = "http://127.0.0.1:9200")]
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
    #[arg(long, value_name = "FILE")]
    pub ca: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub struct TetherArgs {
    pub parent: i32,
    #[arg(required = true, last = true)]
    pub command: Vec<OsString>,
}

#[derive(Debug, Args)]
pub struct SalvageArgs {
    /// The data folder of one surviving node, which must be stopped
    #[arg(long, value_name = "DIR")]
    pub data: PathBuf,
    /// The nodes that will never come back
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', required = true)]
    pub lost: Vec<String>,
    /// Do it. Without this, only say what would be lost
    #[arg(long)]
    pub yes: bool,
}

#[derive(Debug, Args)]
pub struct DevArgs {
    /// How many nodes to run
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=50))]
    pub nodes: u16,
    /// The first node's HTTP port. The others take the next ones, and nodes talk to each other on
    /// the ports 100 above
    #[arg(long, default_value_t = 9200, value_parser = clap::value_parser!(u16).range(1..=65385))]
    pub port: u16,
    /// Where to keep the data between runs
    #[arg(long, value_name = "DIR", default_value = "pawl-data")]
    pub data: PathBuf,
    /// A folder of file scripts: NAME.groovy or NAME.painless
    #[arg(long, value_name = "DIR")]
    pub scripts: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub struct NodeArgs {
    /// This node's name, unique in its cluster
    #[arg(long, default_value = "n0", value_parser = name)]
    pub name: String,
    /// This node's data folder
    #[arg(long, value_name = "DIR")]
    pub data: PathBuf,
    /// Where to serve clients
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9200", value_parser = address)]
    pub http: String,
    /// Where to listen for other nodes
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9300", value_parser = address)]
    pub transport: String,
    /// The address that sniffing clients are given, if it is not --http
    #[arg(long, value_name = "ADDR", value_parser = address)]
    pub advertise_http: Option<String>,
    /// The address that other nodes dial, if it is not --transport
    #[arg(long, value_name = "ADDR", value_parser = address)]
    pub advertise_transport: Option<String>,
    /// The names and transport addresses of a new cluster's nodes, this one among them
    #[arg(long, value_name = "NAME=ADDR,...", value_delimiter = ',', value_parser = member)]
    pub initial_cluster: Vec<(String, String)>,
    /// The transport address of any node of the cluster to join
    #[arg(long, value_name = "ADDR", conflicts_with = "initial_cluster", value_parser = address)]
    pub join: Option<String>,
    /// A folder of file scripts: NAME.groovy or NAME.painless
    #[arg(long, value_name = "DIR")]
    pub scripts: Option<PathBuf>,
    /// Types whose documents are held in Raft, as locks. Fixed when the cluster is founded
    #[arg(long, value_name = "TYPE,...", value_delimiter = ',', default_value = "lock,locktype")]
    pub lock_types: Vec<String>,
    /// How long a node is down before its copies are rebuilt on others
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = duration)]
    pub rebuild_delay: Duration,
    /// How long a client's connection may be silent, between requests or within one
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = idle_timeout)]
    pub idle_timeout: Duration,
    /// Listen beyond loopback, where anyone who can connect can read and change everything
    #[arg(long)]
    pub insecure: bool,
    /// End when standard input does, so as not to outlive a parent process
    #[arg(long, hide = true)]
    pub supervised: bool,
}

fn name(text: &str) -> Result<String, &'static str> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.len() <= 64
        && text.chars().all(is_allowed)
    {
        return Ok(text.to_owned());
    }
    Err("a name is a letter or digit, then up to 63 letters, digits, '-', '_' and '.'")
}

fn address(text: &str) -> Result<String, &'static str> {
    match text.trim().rsplit_once(':') {
        Some((host, port))
            if !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok() =>
        {
            Ok(text.trim().to_owned())
        }
        _ => Err("expected HOST:PORT, such as 127.0.0.1:9300"),
    }
}

/// A node's address, from its URL or from as little as its host.
fn url(text: &str) -> Result<String, &'static str> {
    let expected = "expected a URL such as http://127.0.0.1:9200";
    let uri: hyper::Uri = text.trim().trim_end_matches('/').parse().map_err(|_| expected)?;
    let is_plain = uri.scheme().is_none_or(|scheme| *scheme == hyper::http::uri::Scheme::HTTP)
        && uri.path_and_query().is_none_or(|path| path == "/");
    match uri.authority().filter(|authority| is_plain && !authority.as_str().contains('@')) {
        Some(authority) if authority.as_str() == authority.host() => {
            Ok(format!("{authority}:9200"))
        }
        Some(authority) if authority.port().is_some() => Ok(authority.to_string()),
        _ => Err(expected),
    }
}

/// A shorter lease could not be renewed through the slightest delay.
fn ttl(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_secs(1)..=LEASE_TTL_MAX;
    Some(duration(text)?).filter(|it| allowed.contains(it)).ok_or("expected from 1s to 7d")
}

fn wait(text: &str) -> Result<Duration, &'static str> {
    Some(duration(text)?).filter(|it| *it <= YEAR).ok_or("expected at most 365d")
}

fn member(text: &str) -> Result<(String, String), &'static str> {
    let (member, at) = text.split_once('=').ok_or("expected NAME=HOST:PORT")?;
    Ok((name(member.trim())?, address(at)?))
}

fn idle_timeout(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(1)..=YEAR;
    Some(duration(text)?).filter(|it| allowed.contains(it)).ok_or("expected from 1ms to 365d")
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    parse_duration(text).ok_or("expected a number and a unit, such as 30s or 5m")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_may_leave_out_its_scheme_and_its_port() {
        for text in ["http://db:9200", " http://db:9200/ ", "HTTP://db", "db:9200", "db"] {
            assert_eq!(url(text).as_deref(), Ok("db:9200"), "{text}");
        }
        assert_eq!(url("http://[::1]:9201").as_deref(), Ok("[::1]:9201"));
        for text in
            ["", "https://db", "http://db/index", "http://me:secret@db", "db:port", "db:99999"]
        {
            assert!(url(text).is_err(), "{text}");
        }
    }
}
