//! The log, on standard error.

use std::io::{IsTerminal, stderr};

use clap::ValueEnum;
use tracing_subscriber::EnvFilter;

/// Warnings, and the few events in a node's life.
pub const DEFAULT_FILTER: &str = "warn,pawl=info";

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Format {
    /// For people
    Text,
    /// An object on each line
    Json,
}

pub fn check_filter(filter: &str) -> Result<String, String> {
    EnvFilter::try_new(filter).map(|_| filter.into()).map_err(|error| error.to_string())
}

pub fn init(filter: &str, format: Format) {
    let logger =
        tracing_subscriber::fmt().with_env_filter(EnvFilter::new(filter)).with_writer(stderr);
    match format {
        Format::Text => logger.with_target(false).with_ansi(stderr().is_terminal()).init(),
        Format::Json => logger.json().flatten_event(true).init(),
    }
}
