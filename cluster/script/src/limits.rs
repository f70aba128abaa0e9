//! The resource limits of a script.
//!
//! No limit is measured with a clock or by the allocator, so a script that exceeds one fails at the
//! same point in every run with the same input.

/// The maximum length of a script's source.
pub const MAX_SOURCE_BYTES: usize = 64 << 10;

/// The maximum nesting depth of statements, expressions and data. This bounds recursion.
pub const MAX_DEPTH: usize = 100;

/// The maximum depth of nested function and lambda calls.
pub const MAX_CALL_DEPTH: usize = 256;

/// The maximum number of steps in a run. A step is a statement, an expression, or a visit to one
/// element.
pub const MAX_STEPS: u64 = 1_000_000;

/// The number of bytes that can be copied, searched or parsed for the cost of one step.
pub const BYTES_PER_STEP: usize = 128;

/// The memory that a run may allocate, in addition to the size of its document and parameters.
/// Every allocation counts, because nothing is credited back before the run ends.
pub const MAX_MEMORY_BYTES: usize = 64 << 20;

/// The memory that a script's compiled regular expressions may occupy. They are cached with the
/// script.
pub const MAX_PATTERN_BYTES: usize = 1 << 20;

/// The maximum number of digits in a `BigDecimal`, and its maximum scale. This is enough to
/// represent any `double` exactly.
pub const MAX_DECIMAL_DIGITS: usize = 1100;

/// The maximum length of an error message. Longer messages are truncated, because a script can put
/// an entire document in one.
pub const MAX_MESSAGE_BYTES: usize = 4 << 10;
