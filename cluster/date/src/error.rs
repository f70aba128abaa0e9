//! The error type, which distinguishes invalid input from unsupported features.

use std::borrow::Cow;

/// The result of a fallible operation in this crate.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a pattern, a zone or a date is rejected.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The input is invalid, and Java rejects it too.
    #[error("{0}")]
    Invalid(Cow<'static, str>),
    /// Java may accept the input, but this crate does not. The text names the missing feature.
    #[error("{0} is not supported")]
    Unsupported(Cow<'static, str>),
}

impl Error {
    pub(crate) const MISMATCH: Self = Self::Invalid(Cow::Borrowed("it does not match the format"));
    pub(crate) const NO_SUCH_DATE: Self = Self::Invalid(Cow::Borrowed("there is no such date"));
    pub(crate) const OUT_OF_RANGE: Self = Self::Invalid(Cow::Borrowed("the date is out of range"));

    pub(crate) fn invalid(reason: impl Into<Cow<'static, str>>) -> Self {
        Self::Invalid(reason.into())
    }

    pub(crate) fn unsupported(what: impl Into<Cow<'static, str>>) -> Self {
        Self::Unsupported(what.into())
    }
}
