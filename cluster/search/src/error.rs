//! The errors of searches, mappings and document checks.

use std::fmt::Display;

use pawl_proto::SearchFailure;
use pawl_proto::search_failure::Cause;

/// The result type of this crate.
pub type Result<T> = std::result::Result<T, Error>;

/// The reason that a search, a mapping or a document was rejected or failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The client's request is invalid.
    #[error("{reason}")]
    Invalid {
        /// The name of the corresponding Elasticsearch exception.
        kind: &'static str,
        /// The message for the client.
        reason: String,
    },
    /// The search names a field that is in the mapping, but not yet in the search index.
    #[error(
        "the new field [{0}] cannot be searched until the existing documents are indexed for it"
    )]
    FieldPending(String),
    /// A segment is damaged, or its file cannot be read.
    #[error("the search index cannot be read: {0}")]
    Unreadable(String),
    /// The caller is no longer waiting for the result.
    #[error("the search was cancelled")]
    Cancelled,
}

impl Error {
    pub(crate) fn invalid(kind: &'static str, reason: impl Display) -> Self {
        Self::Invalid { kind, reason: reason.to_string() }
    }

    /// A request that is not well formed.
    pub(crate) fn parsing(reason: impl Display) -> Self {
        Self::invalid("parsing_exception", reason)
    }

    /// An `illegal_argument_exception`.
    pub fn illegal(reason: impl Display) -> Self {
        Self::invalid("illegal_argument_exception", reason)
    }

    /// A query that is incompatible with the mapping. `lenient` suppresses only this kind of error.
    pub(crate) fn incompatible(reason: impl Display) -> Self {
        Self::invalid("query_shard_exception", reason)
    }

    /// Turns an error that `lenient` would suppress into one that it does not.
    pub(crate) fn into_strict(self) -> Self {
        if matches!(self, Self::Invalid { .. }) { Self::illegal(self) } else { self }
    }

    pub(crate) fn unsupported(what: impl Display) -> Self {
        Self::illegal(format!("Pawl does not support {what}"))
    }

    pub(crate) fn unreadable(cause: impl Display) -> Self {
        Self::Unreadable(cause.to_string())
    }
}

impl From<pawl_analysis::Error> for Error {
    fn from(error: pawl_analysis::Error) -> Self {
        Self::illegal(error)
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::unreadable(error)
    }
}

impl From<tantivy::TantivyError> for Error {
    fn from(error: tantivy::TantivyError) -> Self {
        Self::unreadable(error)
    }
}

impl From<Error> for SearchFailure {
    fn from(error: Error) -> Self {
        let (cause, kind) = match error {
            Error::Invalid { kind, .. } => (Cause::Invalid, kind),
            Error::FieldPending(_) => (Cause::FieldPending, "no_shard_available_action_exception"),
            Error::Unreadable(_) => (Cause::Unreadable, "corrupt_index_exception"),
            Error::Cancelled => (Cause::Overloaded, "task_cancelled_exception"),
        };
        Self { cause: cause.into(), kind: kind.into(), reason: error.to_string() }
    }
}
