//! The interpreter for update scripts.

mod error;

pub use error::{Phase, ScriptError};

/// A compiled script.
#[derive(Debug)]
pub struct Script {}

impl Script {
    /// Checks `source` and prepares it to run.
    pub fn compile(_source: &str) -> Result<Script, ScriptError> {
        let (class, message) =
            ("illegal_argument_exception".into(), "scripts are not supported".into());
        Err(ScriptError { phase: Phase::Compile, class, message, offset: 0 })
    }

    /// Runs the script on one document. Adds the steps that it took to `steps`, also when it fails.
    pub fn run(&self, _input: &Input<'_>, _steps: &mut u64) -> Result<Verdict, ScriptError> {
        Ok(Verdict::Noop)
    }
}

/// Everything that a run can see.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    /// `ctx._source`: a JSON object.
    pub source: &'a [u8],
    /// `params`: a JSON object, or empty.
    pub params: &'a [u8],
    /// `ctx._index`.
    pub index: &'a str,
    /// `ctx._type`.
    pub doc_type: &'a str,
    /// `ctx._id`.
    pub id: &'a str,
    /// `ctx._routing`.
    pub routing: Option<&'a str>,
    /// `ctx._version`, which a document that does not exist yet lacks.
    pub version: Option<u64>,
    /// `ctx._now`, in milliseconds since the Unix epoch.
    pub now_ms: u64,
    /// Whether this is a scripted upsert, in which `ctx.op` starts as `create`.
    pub creating: bool,
}

/// What a script decided to do with the document.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Store this JSON object.
    Index(Vec<u8>),
    /// Delete the document.
    Delete,
    /// Leave the document as it is.
    Noop,
}
