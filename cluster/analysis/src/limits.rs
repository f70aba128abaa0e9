//! The limits of analysis.

/// The length of a token, in UTF-16 code units. A longer token is split.
pub const MAX_TOKEN_CHARS: usize = 255;
/// The length of a term. A longer one is truncated.
pub const MAX_TERM_BYTES: usize = 32_766;
