//! Flags of the commands that run, prepare or repair nodes.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use clap::builder::BoolishValueParser;
use pawl_cluster::timing::{IDLE_TIMEOUT, REBUILD_DELAY};

use super::values::{
    format_seconds, parse_address, parse_duration_flag, parse_hosts, parse_idle_timeout,
    parse_member, parse_memory, parse_name, parse_origin, parse_threads, parse_version,
};
use crate::logging;

#[derive(Debug, Args)]
pub struct CertsArgs {
    /// Each node's name, with the host names or IP addresses at which it is reached
    #[arg(value_name = "NAME=HOST,...", required = true, value_parser = parse_hosts)]
    pub nodes: Vec<(String, Vec<String>)>,
    /// Output directory. If it already contains a CA, that CA signs the new certificates
    #[arg(long, value_name = "DIR", default_value = "certs")]
    pub out: PathBuf,
    /// How long the nodes' certificates are valid
    #[arg(long, default_value_t = 825, value_parser = clap::value_parser!(u16).range(1..=3650))]
    pub days: u16,
    /// Replace existing node certificates
    #[arg(long)]
    pub renew: bool,
}

#[derive(Debug, Args)]
pub struct SalvageArgs {
    /// Data directory of one surviving node, which must be stopped
    #[arg(long, value_name = "DIR")]
    pub data: PathBuf,
    /// Nodes that are permanently lost, if any
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    pub lost: Vec<String>,
    /// Continue from this node's incomplete shard copies, and rebuild the other nodes' copies from
    /// them
    #[arg(long)]
    pub use_incomplete: bool,
    /// Perform the salvage. Without this flag, only report what would be lost
    #[arg(long)]
    pub yes: bool,
}

#[derive(Debug, Args)]
pub struct DevArgs {
    /// Number of nodes to run
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=50))]
    pub nodes: u16,
    /// HTTP port of the first node. The other nodes use the following ports, and each node's
    /// transport port is its HTTP port plus 100
    #[arg(long, default_value_t = 9200, value_parser = clap::value_parser!(u16).range(1..=65385))]
    pub port: u16,
    /// Directory that keeps the nodes' data between runs
    #[arg(long, value_name = "DIR", default_value = "pawl-data")]
    pub data: PathBuf,
    /// Number of cores for each node to plan for. By default, the nodes divide the machine's
    #[arg(long, value_name = "COUNT", value_parser = parse_threads)]
    pub threads: Option<u16>,
    /// Memory for each node, such as 1GiB. By default, the nodes divide half of the machine's
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    pub memory: Option<usize>,
    /// Directory of file scripts, named NAME.groovy or NAME.painless
    #[arg(long, value_name = "DIR")]
    pub scripts: Option<PathBuf>,
    /// Version of Elasticsearch to report to clients, such as 7.17.0
    #[arg(long, value_name = "VERSION", value_parser = parse_version)]
    pub reported_version: Option<[u32; 3]>,
    /// Origins of the web pages that may send requests, such as http://localhost:8080
    #[arg(long, value_name = "ORIGIN,...", value_delimiter = ',', value_parser = parse_origin)]
    pub allowed_origins: Vec<String>,
}

#[derive(Debug, Args)]
pub struct NodeArgs {
    /// TOML file that can set any of these flags, such as `rebuild_delay = "5m"`. Flags and
    /// environment variables override the file
    #[arg(long, env = "PAWL_CONFIG")]
    #[arg(value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// This node's name, which must be unique in its cluster
    #[arg(long, env = "PAWL_NAME")]
    #[arg(default_value = "n0", value_parser = parse_name)]
    pub name: String,
    /// This node's data directory
    #[arg(long, env = "PAWL_DATA")]
    #[arg(value_name = "DIR")]
    pub data: PathBuf,
    /// Address to listen on for HTTP clients
    #[arg(long, env = "PAWL_HTTP")]
    #[arg(value_name = "ADDR", default_value = "127.0.0.1:9200", value_parser = parse_address)]
    pub http: String,
    /// Address to listen on for other nodes
    #[arg(long, env = "PAWL_TRANSPORT")]
    #[arg(value_name = "ADDR", default_value = "127.0.0.1:9300", value_parser = parse_address)]
    pub transport: String,
    /// Address to report to sniffing clients, if it differs from --http
    #[arg(long, env = "PAWL_ADVERTISE_HTTP")]
    #[arg(value_name = "ADDR", value_parser = parse_address)]
    pub advertise_http: Option<String>,
    /// Address that other nodes connect to, if it differs from --transport
    #[arg(long, env = "PAWL_ADVERTISE_TRANSPORT")]
    #[arg(value_name = "ADDR", value_parser = parse_address)]
    pub advertise_transport: Option<String>,
    /// Names and transport addresses of all nodes of a new cluster, including this one
    #[arg(long, env = "PAWL_INITIAL_CLUSTER")]
    #[arg(value_name = "NAME=ADDR,...", value_delimiter = ',', value_parser = parse_member)]
    pub initial_cluster: Vec<(String, String)>,
    /// Transport address of any node of an existing cluster to join
    #[arg(long, env = "PAWL_JOIN")]
    #[arg(value_name = "ADDR", conflicts_with = "initial_cluster", value_parser = parse_address)]
    pub join: Option<String>,
    /// Directory of file scripts, named NAME.groovy or NAME.painless
    #[arg(long, env = "PAWL_SCRIPTS")]
    #[arg(value_name = "DIR")]
    pub scripts: Option<PathBuf>,
    /// Document types that are stored in Raft as lock documents. Cannot be changed after the
    /// cluster is bootstrapped
    #[arg(long, env = "PAWL_LOCK_TYPES")]
    #[arg(value_name = "TYPE,...", value_delimiter = ',', default_value = "lock,locktype")]
    pub lock_types: Vec<String>,
    /// Number of cores to plan for. By default, all that the process may use
    #[arg(long, env = "PAWL_THREADS")]
    #[arg(value_name = "COUNT", value_parser = parse_threads)]
    pub threads: Option<u16>,

    /// Memory to stay within, such as 4GiB, and at least 256MiB. By default, half of the machine's
    /// memory or three quarters of the cgroup's limit, whichever is less
    #[arg(long, env = "PAWL_MEMORY")]
    #[arg(value_name = "SIZE", value_parser = parse_memory)]
    pub memory: Option<usize>,

    /// How long a node may be down before its shard copies are rebuilt on other nodes
    #[arg(long, env = "PAWL_REBUILD_DELAY")]
    #[arg(value_name = "TIME", default_value = format_seconds(REBUILD_DELAY), value_parser = parse_duration_flag)]
    pub rebuild_delay: Duration,
    /// How long a client connection may be idle, between requests or during one
    #[arg(long, env = "PAWL_IDLE_TIMEOUT")]
    #[arg(value_name = "TIME", default_value = format_seconds(IDLE_TIMEOUT), value_parser = parse_idle_timeout)]
    pub idle_timeout: Duration,
    /// Version of Elasticsearch to report to clients, such as 7.17.0. By default, 9.0.0 to clients
    /// of version 9, and 8.15.0 to all others
    #[arg(long, env = "PAWL_REPORTED_VERSION")]
    #[arg(value_name = "VERSION", value_parser = parse_version)]
    pub reported_version: Option<[u32; 3]>,
    /// Origins of the web pages that may send requests, such as https://app.example.com
    #[arg(long, env = "PAWL_ALLOWED_ORIGINS", help_heading = "Security")]
    #[arg(value_name = "ORIGIN,...", value_delimiter = ',', value_parser = parse_origin)]
    pub allowed_origins: Vec<String>,
    /// This node's certificate, in PEM format. Clients and other nodes must then use TLS
    #[arg(long, env = "PAWL_TLS_CERT")]
    #[arg(value_name = "FILE", requires_all = ["tls_key", "tls_ca"], help_heading = "Security")]
    pub tls_cert: Option<PathBuf>,
    /// Private key for --tls-cert
    #[arg(long, env = "PAWL_TLS_KEY")]
    #[arg(value_name = "FILE", requires = "tls_cert", help_heading = "Security")]
    pub tls_key: Option<PathBuf>,
    /// Certificate of the CA that signs this cluster's node certificates. The CA must sign no
    /// others, because any certificate from it is trusted as a node
    #[arg(long, env = "PAWL_TLS_CA")]
    #[arg(value_name = "FILE", requires = "tls_cert", help_heading = "Security")]
    pub tls_ca: Option<PathBuf>,
    /// A different certificate to present to HTTP clients, such as one from a public CA
    #[arg(long, env = "PAWL_HTTP_CERT")]
    #[arg(value_name = "FILE", requires_all = ["http_key", "tls_cert"], help_heading = "Security")]
    pub http_cert: Option<PathBuf>,
    /// Private key for --http-cert
    #[arg(long, env = "PAWL_HTTP_KEY")]
    #[arg(value_name = "FILE", requires = "http_cert", help_heading = "Security")]
    pub http_key: Option<PathBuf>,
    /// Require authentication. If the cluster has no users, create the user `admin` with the
    /// password in this file. Alternatively, put the password in PAWL_ADMIN_PASSWORD
    #[arg(long, env = "PAWL_ADMIN_PASSWORD_FILE")]
    #[arg(value_name = "FILE", help_heading = "Security")]
    pub admin_password_file: Option<PathBuf>,
    /// Reset `admin` to that password and give it all privileges, even if the cluster already has
    /// users
    #[arg(long, env = "PAWL_RESET_ADMIN")]
    #[arg(value_parser = BoolishValueParser::new(), help_heading = "Security")]
    pub reset_admin: bool,
    /// Allow listening on non-loopback addresses without TLS or authentication
    #[arg(long, env = "PAWL_INSECURE")]
    #[arg(value_parser = BoolishValueParser::new(), help_heading = "Security")]
    pub insecure: bool,
    /// Log filter, such as `debug` or `warn,pawldb::http=debug`
    #[arg(long, env = "PAWL_LOG")]
    #[arg(value_name = "FILTER", default_value = logging::DEFAULT_FILTER, value_parser = logging::check_filter)]
    pub log: String,
    /// Format of the log, which goes to standard error
    #[arg(long, env = "PAWL_LOG_FORMAT")]
    #[arg(value_name = "FORMAT", default_value = "text")]
    pub log_format: logging::Format,
    /// Exit when standard input closes, so that the node does not outlive its parent process
    #[arg(long, hide = true)]
    pub supervised: bool,
    /// Forward the web UI's commands to kill and start nodes to `pawl dev`, on standard output
    #[arg(long, hide = true)]
    pub dev: bool,
}

/// The variable that holds the password for `admin`. There is no such flag, because any user of the
/// machine can read a command line.
pub const PASSWORD_VARIABLE: &str = "PAWL_ADMIN_PASSWORD";
