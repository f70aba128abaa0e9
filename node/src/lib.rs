//! The `pawl` command, and the Elasticsearch HTTP API in front of [`pawl_cluster`].
//!
//! Replication, storage and search live in that crate, which knows nothing of HTTP. This crate
//! connects it to the outside world. One binary is both the server (`pawl node`) and the operator's
//! tools, most of which are ordinary HTTP clients of a running cluster.
//!
//! Each module imports only from the rows above it:
//!
//! | module | purpose |
//! | --- | --- |
//! | `address`, `columns`, `logging`, `resources`, `signals` | Small helpers. |
//! | `tls` | TLS between nodes, for the HTTP server and for the client commands. |
//! | `remote` | The HTTP client that the commands use to reach a cluster. |
//! | `progress` | Progress bars. |
//! | [`http`] | The HTTP server and the Elasticsearch API. |
//! | `cli` | Flags, environment variables and the configuration file. |
//! | `commands` | One module for each subcommand. |

mod address;
mod cli;
mod columns;
mod commands;
pub mod http;
mod logging;
mod progress;
mod remote;
mod resources;
mod signals;
mod tls;

use std::process::ExitCode;

use clap::CommandFactory;
use tokio::runtime::Builder;

pub use commands::bench::BenchResult;
pub use remote::{Endpoint, reusable_sender};

use crate::cli::{Command, config};
use crate::commands::{backup, bench, certs, dev, lock, node, salvage, status, transfer};

/// Parses the process's command line, runs the subcommand, and returns its exit status.
pub fn main() -> ExitCode {
    // A panic in any task means a broken invariant, so it aborts the whole process: a node that is
    // only partly alive could keep its peers waiting instead of failing over. The exception is a
    // panic in the script interpreter, which fails only that script.
    let default_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        default_hook(panic);
        if !pawl_cluster::script::panic_guard::is_active() {
            std::process::abort();
        }
    }));

    config::parse().and_then(run).unwrap_or_else(|error| {
        eprintln!("pawl: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match &command {
        Command::Node(args) => logging::init(&args.log, args.log_format),
        _ => logging::init(logging::DEFAULT_FILTER, logging::Format::Text),
    }

    match command {
        Command::Node(args) => {
            let threads = args.threads.map_or_else(resources::default_threads, usize::from);
            block_on_threads(threads, node::run(*args, threads))??;
        }
        Command::Certs(args) => certs::run(&args)?,
        Command::Watch(args) => commands::watch::run(&args)?,
        Command::Status(args) => return status::run(&args),
        Command::Backup(args) => backup::create(&args)?,
        Command::Restore(args) => backup::restore(&args)?,
        Command::Completions { shell } => {
            clap_complete::generate(shell, &mut Command::command(), "pawl", &mut std::io::stdout());
        }
        Command::Salvage(args) => block_on(salvage::run(args))??,
        Command::Dev(args) => block_on(dev::run(args))??,
        Command::Import(args) => transfer::import(args)?,
        Command::Export(args) => transfer::export(&args)?,
        Command::Bench(args) => block_on(bench::run(args))??,
        Command::Lock(args) => return Ok(block_on(lock::run(args))?),
        Command::Tether(args) => return Ok(lock::tether(args)),
    }
    Ok(ExitCode::SUCCESS)
}

fn block_on<T>(future: impl Future<Output = T>) -> std::io::Result<T> {
    block_on_threads(1, future)
}

fn block_on_threads<T>(threads: usize, future: impl Future<Output = T>) -> std::io::Result<T> {
    let mut builder = match threads {
        1 => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    let runtime = builder.worker_threads(threads).thread_name("runtime").enable_all().build()?;
    let result = runtime.block_on(future);
    // A blocking read of standard input cannot be cancelled, so waiting for it would hang.
    runtime.shutdown_background();
    Ok(result)
}
