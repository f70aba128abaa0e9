//! The command line.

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
    /// Run a cluster on this machine, to try Pawl or to develop against it
    Dev(DevArgs),
    /// Run one node
    Node(Box<NodeArgs>),
    /// Make an authority, and certificates for nodes
    Certs(CertsArgs),
    /// Show a cluster's health, nodes and indices
    #[command(
        after_help = "The exit status is 0 for green, 3 for yellow, 4 for red, and 1 if no node answers."
    )]
    Status(StatusArgs),
    /// Copy a running cluster into a new folder
    Backup(BackupArgs),
    /// Fill a new cluster from such a folder
    Restore(RestoreArgs),
    /// Let a stopped node lead again, after most of its cluster was lost for good
    Salvage(SalvageArgs),
    /// Run a command while holding a lock, with its token in PAWL_FENCE
    #[command(after_help = LOCK_EXIT_STATUS_HELP)]
    Lock(LockArgs),
    /// Copy indices from Elasticsearch, OpenSearch, Pawl or a JSON file. Run it again to resume
    Import(ImportArgs),
    /// Write indices as NDJSON, which `pawl import` reads
    Export(ExportArgs),
    /// Measure a cluster of Pawl, Elasticsearch or OpenSearch, in indices of its own
    Bench(BenchArgs),
    /// Print a script that completes this command's words in a shell
    Completions { shell: clap_complete::Shell },
    /// What `pawl lock` starts its command through
    #[command(hide = true)]
    Tether(TetherArgs),
}

const GETTING_STARTED_HELP: &str = "To begin, run `pawl dev`, and open http://127.0.0.1:9200/_ui.";
const LOCK_EXIT_STATUS_HELP: &str = "\
The exit status is the command's, or:
   75  the lock was not free within --wait
  124  the lease could not be renewed, so the command was stopped
  125  the cluster could not be reached, or refused the request
  126  the command could not be run
  127  the command was not found";
