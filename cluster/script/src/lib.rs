//! The interpreter for the scripts of updates and transactions.
//!
//! It accepts both Painless and the Groovy of Elasticsearch 2, and aims to compute the same values
//! as Elasticsearch, down to Java's numeric promotion and the iteration order of a `HashMap`.
//! `docs/scripts.md` is the language reference.
//!
//! ```
//! use pawl_script::{Script, ScriptInput, UpdateAction};
//!
//! let script = Script::compile("ctx._source.seats -= params.party")?;
//! let input = ScriptInput {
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
//! let action = script.run(&input, &mut 0)?;
//! assert_eq!(action, UpdateAction::Index(br#"{"seats":37,"fare":12.50}"#.to_vec()));
//! # Ok::<(), pawl_script::ScriptError>(())
//! ```
//!
//! # How a script runs
//!
//! 1. [`Script::compile`] parses the source into a syntax tree in one pass, and resolves variables
//!    and method names as it goes. The source is parsed a second time, as Groovy, only if it uses
//!    syntax on which the two languages differ. A [`Script`] is immutable, so it can be cached.
//! 2. [`Script::run`] creates an arena for the run's values, and builds `ctx` and `params` in it.
//!    Nested JSON remains text until the script accesses it.
//! 3. The evaluator walks the tree, and modifies `ctx` in the arena.
//! 4. `ctx.op` and `ctx._source` are converted to an [`UpdateAction`], and the arena is dropped.
//!    The input is never modified, so a failed script has no effect.
//!
//! # Rules
//!
//! A script is code from a client, and it runs inside the state machine of the shard's primary.
//!
//! | rule | without it |
//! | --- | --- |
//! | A run is a pure function of the script and its [`ScriptInput`], including the time and the random seed. | A write that is executed again after a mapping change can produce different fields each time. |
//! | All work and all allocations are charged to a budget, with the bounds in [`limits`]. | One script stalls every shard on the node, or exhausts its memory. |
//! | Nesting is bounded in the source, in values and in calls. | A deep or cyclic structure overflows the stack, which aborts the process. |
//! | A `catch` does not handle a failure that Java would not raise, such as an overflow. | The script continues, and stores a different result than in Elasticsearch. |
//! | Callers wrap compilation and runs in [`panic_guard::catch_panic`]. | An interpreter bug crashes each primary at which the request is retried. |
//!
//! # Modules
//!
//! | module | contents |
//! | --- | --- |
//! | `syntax` | the lexer, the parser and the syntax tree |
//! | `eval` | the tree-walking evaluator |
//! | `data` | values, the arena, the budget, and JSON input and output |
//! | `library` | the Java and Groovy methods that scripts can call |
//! | `pattern` | Java's regular expressions, on top of `regex-automata` |
//! | `time` | Java's dates and times, on top of `jiff` and `pawl-date` |
//! | `context` | `ctx` and `params` of an update |
//! | `transaction` | `ctx` of a transaction, which holds several documents |
//! | `reindex` | `ctx` of a reindex, in which the metadata may change |
//! | `error` | exceptions and [`ScriptError`] |

mod context;
mod data;
mod error;
mod eval;
mod library;
pub mod limits;
pub mod panic_guard;
mod pattern;
mod reindex;
mod syntax;
mod time;
mod transaction;

use context::UpdateContext;
use data::{Budget, Heap};
use error::Fault;

pub use error::{Phase, ScriptError};
use limits::{MAX_MEMORY_BYTES, MAX_PATTERN_BYTES};
pub use reindex::ReindexOutput;
use syntax::Language;
use syntax::ast::Program;
use transaction::TransactionContext;
pub use transaction::{NamedDocument, TransactionInput, TransactionOutput};

/// Used to estimate the size of a syntax tree. The densest scripts have one node per source byte.
const AST_BYTES_PER_SOURCE_BYTE: usize = 64;

/// A compiled script. It keeps no state between runs, and can be shared between threads.
#[derive(Debug)]
pub struct Script {
    painless: Result<Program, ScriptError>,
    /// Present only if the source may parse differently as Groovy.
    groovy: Option<Result<Program, ScriptError>>,
    size_bytes: usize,
}

impl Script {
    /// Compiles a script. Fails if `source` is valid neither as Painless nor as Groovy.
    ///
    /// The language is chosen for each run. If the source is valid in only one language, running it
    /// as the other returns the compile error.
    pub fn compile(source: &str) -> Result<Script, ScriptError> {
        Script::compile_metered(source, &mut 0)
    }

    /// Like `compile`, but adds the cost of compilation to `steps`, even if it fails.
    pub fn compile_metered(source: &str, steps: &mut u64) -> Result<Script, ScriptError> {
        let mut size_bytes = 0;
        let mut parse = |language: &Language| {
            let mut budget = Budget::new(MAX_PATTERN_BYTES, 0);
            let program = syntax::parse(source, language, &mut budget);
            *steps = steps.saturating_add(budget.steps());
            size_bytes += source.len() * AST_BYTES_PER_SOURCE_BYTE + budget.memory_bytes();
            program.map_err(|fault| fault.into_script_error(Phase::Compile))
        };

        // If the parser never asked which language it was parsing, one tree serves both.
        let language = Language::new(false);
        let painless = parse(&language);
        let groovy = language.was_consulted().then(|| parse(&Language::new(true)));
        match (painless, groovy) {
            (Err(error), None | Some(Err(_))) => Err(error),
            (painless, groovy) => Ok(Script { painless, groovy, size_bytes }),
        }
    }

    /// Runs the script on one document. Adds the cost of the run to `steps`, even if it fails.
    pub fn run(
        &self,
        input: &ScriptInput<'_>,
        steps: &mut u64,
    ) -> Result<UpdateAction, ScriptError> {
        let budget = Budget::new(MAX_MEMORY_BYTES, input.source.len() + input.params.len());
        let mut heap = Heap::new(budget, input.seed, input.groovy);
        let action = self
            .run_on_heap(&mut heap, input)
            .and_then(|context| context.action(&mut heap).map_err(store_error));
        *steps = steps.saturating_add(heap.budget.steps());
        action
    }

    /// Runs the script on a document that a reindex copies. Adds the cost of the run to `steps`,
    /// even if it fails.
    pub fn run_reindex(
        &self,
        input: &ScriptInput<'_>,
        steps: &mut u64,
    ) -> Result<ReindexOutput, ScriptError> {
        let budget = Budget::new(MAX_MEMORY_BYTES, input.source.len() + input.params.len());
        let mut heap = Heap::new(budget, input.seed, input.groovy);
        let output = self
            .run_on_heap(&mut heap, input)
            .and_then(|context| reindex::output(&context, &mut heap).map_err(store_error));
        *steps = steps.saturating_add(heap.budget.steps());
        output
    }

    /// Runs the script on the documents of a transaction. Adds the cost of the run to `steps`, even
    /// if it fails.
    pub fn run_transaction(
        &self,
        input: &TransactionInput<'_>,
        steps: &mut u64,
    ) -> Result<TransactionOutput, ScriptError> {
        let source_bytes = input.documents.iter().map(|it| it.source.map_or(0, <[u8]>::len));
        let budget =
            Budget::new(MAX_MEMORY_BYTES, source_bytes.sum::<usize>() + input.params.len());
        let mut heap = Heap::new(budget, input.seed, input.groovy);
        let output = self.program(input.groovy).and_then(|program| {
            let context = TransactionContext::new(&mut heap, input).map_err(runtime_error)?;
            let result = eval::run(program, &mut heap, context.ctx, context.params, input.now_ms)
                .map_err(runtime_error)?;
            context.output(&mut heap, &result).map_err(store_error)
        });
        *steps = steps.saturating_add(heap.budget.steps());
        output
    }

    /// Estimates the memory that the compiled script occupies.
    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    fn run_on_heap<'a>(
        &'a self,
        heap: &mut Heap<'a>,
        input: &ScriptInput<'a>,
    ) -> Result<UpdateContext<'a>, ScriptError> {
        let program = self.program(input.groovy)?;
        let context = UpdateContext::new(heap, input).map_err(runtime_error)?;
        eval::run(program, heap, context.ctx, context.params, input.now_ms)
            .map_err(runtime_error)?;
        Ok(context)
    }

    fn program(&self, is_groovy: bool) -> Result<&Program, ScriptError> {
        let program = self.groovy.as_ref().filter(|_| is_groovy).unwrap_or(&self.painless);
        program.as_ref().map_err(ScriptError::clone)
    }
}

fn runtime_error(fault: Fault) -> ScriptError {
    fault.into_script_error(Phase::Run)
}

fn store_error(fault: Fault) -> ScriptError {
    fault.into_script_error(Phase::Store)
}

/// The complete input of an update's run.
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
    /// `ctx._version`, or `None` if the document does not exist yet.
    pub version: Option<u64>,
    /// `ctx._now`, in milliseconds since the Unix epoch.
    pub now_ms: u64,
    /// Whether this is a scripted upsert, in which `ctx.op` starts as `create`.
    pub creating: bool,
    /// Whether the script is Groovy. Otherwise it is Painless.
    pub groovy: bool,
    /// Whether this is an update by query, in which the script must not add fields to `ctx`.
    pub by_query: bool,
    /// The seed for `Math.random()`, `Random` and `UUID.randomUUID()`.
    pub seed: [u8; 32],
}

/// The action that a script has chosen for the document.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UpdateAction {
    /// Store this JSON object.
    Index(Vec<u8>),
    /// Delete the document.
    Delete,
    /// Leave the document as it is.
    Noop,
}
