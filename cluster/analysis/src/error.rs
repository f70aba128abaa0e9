//! The one error of this crate.

use std::fmt::Display;

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// An invalid definition, or a text that exceeds a limit. It is always the client's mistake.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    pub(crate) fn new(reason: impl Display) -> Self {
        Self(reason.to_string())
    }

    pub(crate) fn unsupported(what: impl Display) -> Self {
        Self(format!("{what} is not supported"))
    }

    /// Adds the component or rule in which the error occurred.
    pub(crate) fn within(self, place: impl Display) -> Self {
        Self(format!("{place}: {self}"))
    }
}

/// Shortens a client's text for use in an error.
pub(crate) fn excerpt(text: &str) -> &str {
    &text[..text.floor_char_boundary(200)]
}
