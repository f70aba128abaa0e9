//! Every bound on a script.
//!
//! None is measured by a clock or an allocator, so a script that stops at a limit stops at the same
//! place whenever it runs.

/// The longest script.
pub const MAX_SOURCE_BYTES: usize = 64 << 10;

/// How deeply statements, expressions and data may nest. This is what bounds the stack.
pub const MAX_DEPTH: usize = 100;

/// How many calls of functions and lambdas may be under way at once.
pub const MAX_CALL_DEPTH: usize = 256;

/// The most steps in one run. A step is a statement, an expression, or a visit to one element.
pub const MAX_STEPS: u64 = 1_000_000;

/// How many bytes one step pays for, where work grows with size: copying, searching, parsing.
pub const BYTES_PER_STEP: usize = 128;

/// How much one run may allocate, over and above the size of its document and parameters.
/// Nothing is given back before the run ends.
pub const MAX_MEMORY_BYTES: usize = 64 << 20;

/// What the regular expressions of one script may take when compiled, and so in a cache.
pub const MAX_PATTERN_BYTES: usize = 1 << 20;

/// The most digits of a `BigDecimal`, and its largest scale. Any `double` fits exactly.
pub const MAX_DECIMAL_DIGITS: usize = 1100;

/// The longest error message. A script can put a whole document in one, so longer ones are cut.
pub const MAX_MESSAGE_BYTES: usize = 4 << 10;
