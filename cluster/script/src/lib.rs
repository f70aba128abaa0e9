//! The interpreter for update scripts: one language that reads Painless and the Groovy of
//! Elasticsearch 2. `docs/scripts.md` is its reference.
//!
//! A run is a pure function of the script and its [`ScriptInput`], and is bounded by [`limits`].
//!
//! - `syntax` turns text into a tree in one pass, resolving variables to slots and methods to table
//!   rows as it goes.
//! - `eval` walks the tree.
//! - `data` holds the values. Lists and maps live in an arena that is dropped with the run, and
//!   stay JSON text until the script looks inside them.
//! - `library` has the methods, as tables. `pattern` and `time` fit two libraries to them.
//! - `context` builds `ctx` before the run and reads the [`UpdateAction`] from it afterwards.
//!
//! ```
//! use pawl_script::{Input, Script, Verdict};
//!
//! let script = Script::compile("ctx._source.seats -= params.party")?;
//! let input = Input {
//!     source: br#"{"seats":40,"fare":12.50}"#,
//!     params: br#"{"party":3}"#,
//!     index: "ferries",
//!     doc_type: "_doc",
//!     id: "morning",
//!     routing: None,
//!     version: Some(1),
//!     now_ms: 0,
//!     creating: false,
//!     groovy: false,
//!     by_query: false,
//!     seed: [7; 32],
//! };
//! let verdict = script.run(&input, &mut 0)?;
//! assert_eq!(verdict, Verdict::Index(br#"{"seats":37,"fare":12.50}"#.to_vec()));
//! # Ok::<(), pawl_script::ScriptError>(())
//! ```

mod context;
mod data;
mod error;
mod eval;
mod library;
pub mod limits;
pub mod panic_guard;
mod pattern;
mod syntax;
mod time;

use context::UpdateContext;
use data::{Budget, Heap};
use error::Fault;

pub use error::{Phase, ScriptError};
use limits::{MAX_MEMORY_BYTES, MAX_PATTERN_BYTES};
use syntax::Language;
use syntax::ast::Program;

/// The densest scripts have a node of the tree for each byte.
const AST_BYTES_PER_SOURCE_BYTE: usize = 64;

/// A compiled script. It keeps nothing between runs, and threads may share it.
#[derive(Debug)]
pub struct Script {
    painless: Result<Program, ScriptError>,
    /// Present only if Groovy reads the source differently.
    groovy: Option<Result<Program, ScriptError>>,
    size_bytes: usize,
}

impl Script {
    /// Checks `source` and prepares it to run. It fails if the source is neither Painless nor
    /// Groovy. One that is only valid in the other language fails when it is run.
    pub fn compile(source: &str) -> Result<Script, ScriptError> {
        Script::compile_metered(source, &mut 0)
    }

    /// As `compile`. Adds the work, in steps of a run, to `steps`, also when it fails.
    pub fn compile_metered(source: &str, steps: &mut u64) -> Result<Script, ScriptError> {
        let mut size_bytes = 0;
        let mut parse = |language: &Language| {
            let mut budget = Budget::new(MAX_PATTERN_BYTES, 0);
            let program = syntax::parse(source, language, &mut budget);
            *steps = steps.saturating_add(budget.steps());
            size_bytes += source.len() * AST_BYTES_PER_SOURCE_BYTE + budget.memory_bytes();
            program.map_err(|fault| fault.into_script_error(Phase::Compile))
        };
        let language = Language::new(false);
        let painless = parse(&language);
        let groovy = language.was_consulted().then(|| parse(&Language::new(true)));
        match (painless, groovy) {
            (Err(error), None | Some(Err(_))) => Err(error),
            (painless, groovy) => Ok(Script { painless, groovy, size_bytes }),
        }
    }

    /// Runs the script on one document. Adds the steps that it took to `steps`, also when it fails.
    pub fn run(
        &self,
        input: &ScriptInput<'_>,
        steps: &mut u64,
    ) -> Result<UpdateAction, ScriptError> {
        let budget = Budget::new(MAX_MEMORY_BYTES, input.source.len() + input.params.len());
        let mut heap = Heap::new(budget, input.seed, input.groovy);
        let action = self.run_on_heap(&mut heap, input);
        *steps = steps.saturating_add(heap.budget.steps());
        action
    }

    /// About how much memory it holds.
    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    fn run_on_heap<'a>(
        &'a self,
        heap: &mut Heap<'a>,
        input: &ScriptInput<'a>,
    ) -> Result<UpdateAction, ScriptError> {
        let program = self.groovy.as_ref().filter(|_| input.groovy).unwrap_or(&self.painless);
        let program = program.as_ref().map_err(ScriptError::clone)?;
        let runtime_error = |fault: Fault| fault.into_script_error(Phase::Run);
        let context = UpdateContext::new(heap, input).map_err(runtime_error)?;
        eval::run(program, heap, &context, input).map_err(runtime_error)?;
        context.action(heap).map_err(|fault| fault.into_script_error(Phase::Store))
    }
}

/// Everything that a run can see.
#[derive(Clone, Copy, Debug)]
pub struct ScriptInput<'a> {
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
    /// Whether the script is Groovy. Otherwise it is Painless.
    pub groovy: bool,
    /// Whether this is for an update by query, in which `ctx` takes no other field.
    pub by_query: bool,
    /// Decides `Math.random()` and its like.
    pub seed: [u8; 32],
}

/// What a script decided to do with the document.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UpdateAction {
    /// Store this JSON object.
    Index(Vec<u8>),
    /// Delete the document.
    Delete,
    /// Leave the document as it is.
    Noop,
}
