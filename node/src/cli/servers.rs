//! The commands that run nodes, or prepare and repair them.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use clap::builder::BoolishValueParser;
use pawl_cluster::timing::{IDLE_TIMEOUT, REBUILD_DELAY};

use super::values::{
    format_seconds, parse_address, parse_duration_flag, parse_hosts, parse_idle_timeout,
    parse_member, parse_name,
};
use crate::logging;

#[derive(Debug, Args)]
pub struct CertsArgs {
    /// Each node, and the host names or addresses that it is reached at
    #[arg(value_name = "NAME=HOST,...", required = true, value_parser = parse_hosts)]
    pub nodes: Vec<(String, Vec<String>)>,
    /// Where the files go. An authority that is there already signs the new certificates
    #[arg(long, value_name = "DIR", default_value = "certs")]
    pub out: PathBuf,
    /// How long the nodes' certificates are valid
    #[arg(long, default_value_t = 825, value_parser = clap::value_parser!(u16).range(1..=3650))]
    pub days: u16,
    /// Replace certificates that are there already
    #[arg(long)]
    pub renew: bool,
}

#[derive(Debug, Args)]
pub struct SalvageArgs {
    /// The data folder of one surviving node, which must be stopped
    #[arg(long, value_name = "DIR")]
    pub data: PathBuf,
    /// The nodes that will never come back, if any
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    pub lost: Vec<String>,
    /// Go on from this node's incomplete copies, and rebuild the other nodes' copies from them
    #[arg(long)]
    pub use_incomplete: bool,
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
    /// A TOML file with any of these flags, as in `rebuild_delay = "5m"`. Flags and variables hold
    /// over it
    #[arg(long, env = "PAWL_CONFIG")]
    #[arg(value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// This node's name, unique in its cluster
    #[arg(long, env = "PAWL_NAME")]
    #[arg(default_value = "n0", value_parser = parse_name)]
    pub name: String,
    /// This node's data folder
    #[arg(long, env = "PAWL_DATA")]
    #[arg(value_name = "DIR")]
    pub data: PathBuf,
    /// Where to serve clients
    #[arg(long, env = "PAWL_HTTP")]
    #[arg(value_name = "ADDR", default_value = "127.0.0.1:9200", value_parser = parse_address)]
    pub http: String,
    /// Where to listen for other nodes
    #[arg(long, env = "PAWL_TRANSPORT")]
    #[arg(value_name = "ADDR", default_value = "127.0.0.1:9300", value_parser = parse_address)]
    pub transport: String,
    /// The address that sniffing clients are given, if it is not --http
    #[arg(long, env = "PAWL_ADVERTISE_HTTP")]
    #[arg(value_name = "ADDR", value_parser = parse_address)]
    pub advertise_http: Option<String>,
    /// The address that other nodes dial, if it is not --transport
    #[arg(long, env = "PAWL_ADVERTISE_TRANSPORT")]
    #[arg(value_name = "ADDR", value_parser = parse_address)]
    pub advertise_transport: Option<String>,
    /// The names and transport addresses of a new cluster's nodes, this one among them
    #[arg(long, env = "PAWL_INITIAL_CLUSTER")]
    #[arg(value_name = "NAME=ADDR,...", value_delimiter = ',', value_parser = parse_member)]
    pub initial_cluster: Vec<(String, String)>,
    /// The transport address of any node of the cluster to join
    #[arg(long, env = "PAWL_JOIN")]
    #[arg(value_name = "ADDR", conflicts_with = "initial_cluster", value_parser = parse_address)]
    pub join: Option<String>,
    /// A folder of file scripts: NAME.groovy or NAME.painless
    #[arg(long, env = "PAWL_SCRIPTS")]
    #[arg(value_name = "DIR")]
    pub scripts: Option<PathBuf>,
    /// Types whose documents are held in Raft, as locks. Fixed when the cluster is founded
    #[arg(long, env = "PAWL_LOCK_TYPES")]
    #[arg(value_name = "TYPE,...", value_delimiter = ',', default_value = "lock,locktype")]
    pub lock_types: Vec<String>,
    /// How long a node is down before its copies are rebuilt on others
    #[arg(long, env = "PAWL_REBUILD_DELAY")]
    #[arg(value_name = "TIME", default_value = format_seconds(REBUILD_DELAY), value_parser = parse_duration_flag)]
    pub rebuild_delay: Duration,
    /// How long a client's connection may be silent, between requests or within one
    #[arg(long, env = "PAWL_IDLE_TIMEOUT")]
    #[arg(value_name = "TIME", default_value = format_seconds(IDLE_TIMEOUT), value_parser = parse_idle_timeout)]
    pub idle_timeout: Duration,
    /// This node's certificate, as PEM. With it, clients and other nodes must use TLS
    #[arg(long, env = "PAWL_TLS_CERT")]
    #[arg(value_name = "FILE", requires_all = ["tls_key", "tls_ca"], help_heading = "Security")]
    pub tls_cert: Option<PathBuf>,
    /// The key of that certificate
    #[arg(long, env = "PAWL_TLS_KEY")]
    #[arg(value_name = "FILE", requires = "tls_cert", help_heading = "Security")]
    pub tls_key: Option<PathBuf>,
    /// The authority that signs the certificates of this cluster's nodes, and no others
    #[arg(long, env = "PAWL_TLS_CA")]
    #[arg(value_name = "FILE", requires = "tls_cert", help_heading = "Security")]
    pub tls_ca: Option<PathBuf>,
    /// Another certificate to show to clients, such as one from a public authority
    #[arg(long, env = "PAWL_HTTP_CERT")]
    #[arg(value_name = "FILE", requires_all = ["http_key", "tls_cert"], help_heading = "Security")]
    pub http_cert: Option<PathBuf>,
    /// The key of that certificate
    #[arg(long, env = "PAWL_HTTP_KEY")]
    #[arg(value_name = "FILE", requires = "http_cert", help_heading = "Security")]
    pub http_key: Option<PathBuf>,
    /// Require credentials. A cluster without users gets the user `admin`, with the password in this
    /// file, or in PAWL_ADMIN_PASSWORD
    #[arg(long, env = "PAWL_ADMIN_PASSWORD_FILE")]
    #[arg(value_name = "FILE", help_heading = "Security")]
    pub admin_password_file: Option<PathBuf>,
    /// Give `admin` that password and all rights, even if the cluster has users
    #[arg(long, env = "PAWL_RESET_ADMIN")]
    #[arg(value_parser = BoolishValueParser::new(), help_heading = "Security")]
    pub reset_admin: bool,
    /// Listen beyond loopback even without TLS or credentials
    #[arg(long, env = "PAWL_INSECURE")]
    #[arg(value_parser = BoolishValueParser::new(), help_heading = "Security")]
    pub insecure: bool,
    /// What to log, as in `debug` or `warn,pawldb::http=debug`
    #[arg(long, env = "PAWL_LOG")]
    #[arg(value_name = "FILTER", default_value = logging::DEFAULT_FILTER, value_parser = logging::check_filter)]
    pub log: String,
    /// How to log it, on standard error
    #[arg(long, env = "PAWL_LOG_FORMAT")]
    #[arg(value_name = "FORMAT", default_value = "text")]
    pub log_format: logging::Format,
    /// End when standard input does, so as not to outlive a parent process
    #[arg(long, hide = true)]
    pub supervised: bool,
    /// Pass the page's orders to kill and start nodes on to `pawl dev`, on standard output
    #[arg(long, hide = true)]
    pub dev: bool,
}

/// There is no flag for this, since anyone on the machine can read a command line.
pub const PASSWORD_VARIABLE: &str = "PAWL_ADMIN_PASSWORD";
