//! Sets up logging to standard error.

use std::io::{IsTerminal, stderr};

use clap::ValueEnum;
use tracing_subscriber::EnvFilter;

/// Logs all warnings, and Pawl's own informational events, which are rare.
pub const DEFAULT_FILTER: &str = "warn,pawl=info";

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Format {
    /// Human-readable text
    Text,
    /// One JSON object per line
    Json,
}

/// Validates the value of `--log`.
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
