//! The `pawl` command, and the Elasticsearch HTTP API in front of [`pawl_cluster`].

pub mod bench;
mod cli;
mod dev;
pub mod http;
mod lock;
mod node;
mod progress;
mod remote;
mod salvage;
mod signals;
mod transfer;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::Parser;
use tracing_subscriber::EnvFilter;

use crate::cli::Command;
pub use crate::remote::reusable;

/// The variable that says what to log, in the syntax of [`EnvFilter`].
const LOG_VARIABLE: &str = "PAWL_LOG";

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let command = Command::parse();
    let filter = EnvFilter::try_from_env(LOG_VARIABLE).unwrap_or_else(|_| "warn,pawl=info".into());
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    logger.with_writer(std::io::stderr).with_ansi(std::io::stderr().is_terminal()).init();
    // A broken invariant in any task ends the node. Half a node could keep the others waiting.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        if !pawl_cluster::script::shield::is_up() {
            std::process::abort();
        }
    }));
    run(command).unwrap_or_else(|error| {
        eprintln!("pawl: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Node(args) => block_on(node::run(*args))??,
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

fn block_on<T>(work: impl Future<Output = T>) -> std::io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    // A read of standard input cannot be cancelled, so it must not be waited for.
    runtime.shutdown_background();
    Ok(result)
}
