//! How a script fails.

/// When a script failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Before it saw a document. It would fail on every one.
    Compile,
    /// On one document.
    Run,
}

/// Why a script was refused, or stopped.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ScriptError {
    /// When it failed.
    pub phase: Phase,
    /// The cause as Elasticsearch names it, such as `null_pointer_exception`.
    pub class: String,
    /// What went wrong, for the script's author.
    pub message: String,
    /// Where in the script, in bytes. Always on a character boundary.
    pub offset: usize,
}
