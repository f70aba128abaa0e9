//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser};

use crate::http::parse_duration;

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

fn member(text: &str) -> Result<(String, String), &'static str> {
    let (member, at) = text.split_once('=').ok_or("expected NAME=HOST:PORT")?;
    Ok((name(member.trim())?, address(at)?))
}

fn idle_timeout(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(1)..=Duration::from_hours(365 * 24);
    Some(duration(text)?).filter(|it| allowed.contains(it)).ok_or("expected from 1ms to 365d")
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    parse_duration(text).ok_or("expected a number and a unit, such as 30s or 5m")
}
