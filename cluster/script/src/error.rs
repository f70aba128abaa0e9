//! Script errors.
//!
//! Inside the crate, every failure is a [`Fault`], which plays the role of a Java exception: it has
//! a class, and a script's `catch` may handle it. A fault that escapes becomes a [`ScriptError`].

use crate::limits::MAX_MESSAGE_BYTES;

/// The phase in which a script failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// During compilation, so the script would fail on every document.
    Compile,
    /// While running on a document.
    Run,
    /// After the run, because the contents of `ctx` do not describe a valid update.
    Store,
}

/// The error from a script that failed to compile or to run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ScriptError {
    /// The phase in which the script failed.
    pub phase: Phase,
    /// The cause as Elasticsearch names it, such as `null_pointer_exception`.
    pub class: String,
    /// What went wrong, for the script's author.
    pub message: String,
    /// The byte offset of the error in the script. Always on a character boundary.
    pub offset: usize,
}

pub(crate) const ARITHMETIC: &str = "arithmetic_exception";
pub(crate) const ASSERTION: &str = "assertion_error";
pub(crate) const CLASS_CAST: &str = "class_cast_exception";
pub(crate) const CONCURRENT_MODIFICATION: &str = "concurrent_modification_exception";
pub(crate) const DATE_TIME: &str = "date_time_exception";
pub(crate) const DATE_TIME_PARSE: &str = "date_time_parse_exception";
pub(crate) const ILLEGAL_STATE: &str = "illegal_state_exception";
pub(crate) const ILLEGAL_ARGUMENT: &str = "illegal_argument_exception";
pub(crate) const INDEX_OUT_OF_BOUNDS: &str = "index_out_of_bounds_exception";
pub(crate) const LIMIT_REACHED: &str = "painless_error";
pub(crate) const MISSING_PROPERTY: &str = "missing_property_exception";
pub(crate) const NO_SUCH_ELEMENT: &str = "no_such_element_exception";
pub(crate) const NULL_POINTER: &str = "null_pointer_exception";
pub(crate) const NUMBER_FORMAT: &str = "number_format_exception";
pub(crate) const PATTERN_SYNTAX: &str = "pattern_syntax_exception";
pub(crate) const STACK_OVERFLOW: &str = "stack_overflow_error";
pub(crate) const STRING_INDEX_OUT_OF_BOUNDS: &str = "string_index_out_of_bounds_exception";
pub(crate) const UNSUPPORTED_OPERATION: &str = "unsupported_operation_exception";

/// Pairs of an exception class and another class whose `catch` also handles it.
const SUPERCLASSES: &[(&str, &str)] = &[
    (DATE_TIME_PARSE, DATE_TIME),
    (DATE_TIME_PARSE, "parse_exception"),
    (INDEX_OUT_OF_BOUNDS, "array_index_out_of_bounds_exception"),
    (NUMBER_FORMAT, ILLEGAL_ARGUMENT),
    (PATTERN_SYNTAX, ILLEGAL_ARGUMENT),
    (STRING_INDEX_OUT_OF_BOUNDS, INDEX_OUT_OF_BOUNDS),
];

/// Whether `name` looks like an exception class. Scripts may use any such name.
pub(crate) fn is_exception(name: &str) -> bool {
    name.starts_with(char::is_uppercase)
        && (name.ends_with("Exception") || name.ends_with("Error") || name == "Throwable")
}

/// Converts a class name to the form that Elasticsearch reports: `IllegalStateException` becomes
/// `illegal_state_exception`.
pub(crate) fn snake_case(class: &str) -> String {
    let mut name = String::new();
    for char in class.chars() {
        if char.is_ascii_uppercase() && !name.is_empty() {
            name.push('_');
        }
        name.push(char.to_ascii_lowercase());
    }
    name
}

/// The result of a fallible operation in the parser or the interpreter.
pub(crate) type InterpResult<T> = Result<T, Fault>;

/// An exception that is propagating. It is boxed to keep results, and so stack frames, small.
#[derive(Debug)]
pub(crate) struct Fault(Box<FaultDetails>);

#[derive(Debug)]
struct FaultDetails {
    class: String,
    message: String,
    offset: Option<usize>,
    is_catchable: bool,
}

impl Fault {
    pub fn new(class: &str, message: impl Into<String>) -> Fault {
        let mut message = message.into();
        if message.len() > MAX_MESSAGE_BYTES {
            message = message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].to_owned();
        }
        Fault(Box::new(FaultDetails {
            class: class.to_owned(),
            message,
            offset: None,
            is_catchable: true,
        }))
    }

    /// Creates a fault of the class that Elasticsearch uses for syntax errors and most kinds of
    /// misuse.
    pub fn illegal_argument(message: impl Into<String>) -> Fault {
        Fault::new(ILLEGAL_ARGUMENT, message)
    }

    /// Marks a fault that Java would not raise, so that no `catch` handles it. Otherwise the script
    /// would continue, and store a different result than in Elasticsearch.
    pub fn uncatchable(mut self) -> Fault {
        self.0.is_catchable = false;
        self
    }

    /// Reverses `uncatchable`, for a method such as `Math.addExact` that also throws in Java.
    pub fn catchable(mut self) -> Fault {
        self.0.is_catchable = true;
        self
    }

    /// Creates an uncatchable fault for a feature that Java has and Pawl lacks.
    pub fn unsupported(message: impl Into<String>) -> Fault {
        Fault::illegal_argument(message).uncatchable()
    }

    /// Sets the fault's offset in the script, unless it already has one. As the fault propagates,
    /// it therefore keeps the offset of the innermost expression.
    pub fn at(mut self, offset: usize) -> Fault {
        self.0.offset.get_or_insert(offset);
        self
    }

    pub fn class(&self) -> &str {
        &self.0.class
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Whether a `catch` clause for `catch_class` handles this fault. An exceeded limit can never
    /// be caught.
    pub fn is_caught_by(&self, catch_class: &str) -> bool {
        match (self.class(), catch_class) {
            _ if !self.0.is_catchable => false,
            (LIMIT_REACHED | STACK_OVERFLOW, _) => false,
            (_, "throwable") => true,
            (class, "exception" | "runtime_exception") => class.ends_with("exception"),
            (class, "error") => class.ends_with("error"),
            pair => pair.0 == pair.1 || SUPERCLASSES.contains(&pair),
        }
    }

    pub fn into_script_error(self, phase: Phase) -> ScriptError {
        let FaultDetails { class, message, offset, .. } = *self.0;
        ScriptError { phase, class, message, offset: offset.unwrap_or(0) }
    }
}
