//! The limits of analysis. `docs/analysis.md` lists them for users.

/// The default length of a token, in UTF-16 code units. A longer token is split.
pub const MAX_TOKEN_CHARS: usize = 255;
/// The length of a term. A longer one is truncated.
pub const MAX_TERM_BYTES: usize = 32_766;
/// The tokens of one value after any step, unless the analyzer handles one token at a time.
pub const MAX_TOKENS: usize = 1_000_000;
/// The text of those tokens, and also the output of a character filter.
pub const MAX_OUTPUT_BYTES: usize = 32 << 20;
/// The character filters and token filters of one analyzer.
pub const MAX_FILTERS: usize = 64;
/// The definitions of all analyzers of an index. A component counts each time that it is used.
pub const MAX_DEFINITION_BYTES: usize = 16 << 20;
/// The length of a regular expression.
pub const MAX_PATTERN_BYTES: usize = 4096;
/// The size of an automaton that a regular expression compiles to.
pub const MAX_AUTOMATON_BYTES: usize = 1 << 20;
/// The longest token that a Snowball stemmer changes.
pub const MAX_SNOWBALL_BYTES: usize = 1024;
/// The length of a stem in a rule of `stemmer_override`.
pub const MAX_STEM_BYTES: usize = 255;
/// The words in one side of a synonym rule.
pub const MAX_SYNONYM_WORDS: usize = 64;
/// The pairs of phrases that the rules of one synonym filter expand to.
pub const MAX_SYNONYM_PAIRS: usize = 1_000_000;
/// The words in a shingle.
pub const MAX_SHINGLE_WORDS: usize = 64;
/// The largest n-gram, subword or `max_token_length` that may be configured.
pub const MAX_CONFIGURED_LENGTH: usize = 1 << 20;
/// The body of an `_analyze` request.
pub const MAX_INSPECT_REQUEST_BYTES: usize = 2 << 20;
/// The texts in that request.
pub const MAX_INSPECTED_BYTES: usize = 256 << 10;
/// The tokens in the response to an `_analyze` request, over all steps that it explains.
pub const MAX_INSPECTED_TOKENS: usize = 100_000;
/// The text in that response.
pub const MAX_INSPECTED_OUTPUT_BYTES: usize = 4 << 20;
