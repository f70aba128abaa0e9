//! The command line, defined with clap.
//!
//! Doc comments on subcommands, flags and value enums are the `--help` text, so they are written
//! for operators. This module only parses and validates; `commands` does the work.
//!
//! | file | contents |
//! | --- | --- |
//! | `servers.rs` | Flags of the commands that run, prepare or repair nodes. |
//! | `clients.rs` | Flags of the commands that connect to a running cluster. |
//! | `config.rs` | Merges a node's configuration file into its command line. |
//! | `values.rs` | Parsers for names, addresses and durations. |
//! | `load.rs` | The workloads of `pawl bench`. |

mod clients;
pub mod config;
mod load;
mod servers;
mod values;

use clap::Parser;

pub(crate) use load::{BULK_DOCUMENTS, Load};

pub use self::clients::*;
pub use self::servers::*;

/// A replicated document store that speaks the Elasticsearch API and makes concurrent writes safe.
#[derive(Parser)]
#[command(name = "pawl", bin_name = "pawl", version, after_help = GETTING_STARTED_HELP)]
pub enum Command {
    /// Run a local cluster, for trying Pawl or developing against it
    Dev(DevArgs),
    /// Run one node
    Node(Box<NodeArgs>),
    /// Create a certificate authority (CA) and TLS certificates for nodes
    Certs(CertsArgs),
    /// Show a cluster's health, nodes and indices
    #[command(
        after_help = "The exit status is 0 for green, 3 for yellow, 4 for red, and 1 if no node responds."
    )]
    Status(StatusArgs),
    /// Back up a running cluster into a new or empty directory
    Backup(BackupArgs),
    /// Restore a backup into a new cluster
    Restore(RestoreArgs),
    /// Recover a cluster from one stopped node, after a majority of its nodes is permanently lost
    Salvage(SalvageArgs),
    /// Run a command while holding a lock, with the fencing token in PAWL_FENCE
    #[command(after_help = LOCK_EXIT_STATUS_HELP)]
    Lock(LockArgs),
    /// Print the changes of an index as NDJSON, as they happen
    Watch(WatchArgs),
    /// Import indices from Elasticsearch, OpenSearch, Pawl or a JSON file. Rerun it to resume
    Import(ImportArgs),
    /// Export indices as NDJSON, for `pawl import`
    Export(ExportArgs),
    /// Benchmark a Pawl, Elasticsearch or OpenSearch cluster, using temporary indices
    Bench(BenchArgs),
    /// Print a shell completion script
    Completions { shell: clap_complete::Shell },
    /// Internal: the wrapper through which `pawl lock` starts its command
    #[command(hide = true)]
    Tether(TetherArgs),
}

const GETTING_STARTED_HELP: &str =
    "To get started, run `pawl dev`, and open http://127.0.0.1:9200/_ui.";
const LOCK_EXIT_STATUS_HELP: &str = "\
The exit status is the command's, or:
   75  the lock did not become free within --wait
  124  the lease could not be renewed, so the command was stopped
  125  the cluster could not be reached, or rejected the request
  126  the command could not be run
  127  the command was not found";
