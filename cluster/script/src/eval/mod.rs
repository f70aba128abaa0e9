//! The tree-walking evaluator.
//!
//! Each call of a function or a lambda has its own `Evaluator`, with a [`Frame`] of variable slots.
//! The parser has already resolved each variable to a slot, so no variable is looked up by name.
//! All calls in a run share one [`Heap`].
//!
//! Every statement and every expression is charged one step, so every loop terminates. `break`,
//! `continue` and `return` propagate as a `Flow` value. Exceptions propagate as `Err(Fault)`, and
//! record the offset of the innermost node that they pass through.
//!
//! | file | contents |
//! | --- | --- |
//! | `statement.rs` | statements and control flow |
//! | `expression.rs` | expressions |
//! | `lvalue.rs` | reads and assignments of variables, fields and elements |
//! | `function.rs` | function values, calls, and the limit on call depth |
//! | `operator.rs` | operators, with Painless's semantics |
//! | `groovy.rs` | the operators whose semantics differ in Groovy |

mod expression;
mod function;
mod groovy;
mod lvalue;
mod operator;
mod statement;

use std::cell::RefCell;
use std::rc::Rc;

pub use function::Function;
pub use operator::{add, arithmetic, equal, subtract};

use crate::ScriptInput;
use crate::context::UpdateContext;
use crate::data::{Heap, MapId, Value};
use crate::error::InterpResult;
use crate::syntax::ast::{Local, Program};

/// The context that is passed down to every call in a run.
#[derive(Clone, Copy)]
pub struct RunContext<'a> {
    program: &'a Program,
    ctx: MapId,
    params: MapId,
    pub now_ms: i64,
    /// The number of calls in progress.
    call_depth: usize,
}

/// The variables of one call.
///
/// A closure shares the frame of the call that created it, so it can assign to those variables. A
/// Painless lambda that only reads them captures a copy.
#[derive(Clone)]
pub struct Frame<'a> {
    /// The values of the variables, indexed by `Local::slot`.
    slots: RefCell<Vec<Value<'a>>>,
    /// The frame that a lambda or a closure captured.
    outer: Option<Rc<Frame<'a>>>,
}

impl<'a> Frame<'a> {
    fn slots_for(&self, local: Local) -> &RefCell<Vec<Value<'a>>> {
        let mut frames = std::iter::successors(Some(self), |frame| frame.outer.as_deref());
        &frames.nth(local.frames_up).expect("the parser counted the frames").slots
    }
}

/// Evaluates the script's body, or one call of a function or a lambda.
struct Evaluator<'h, 'a> {
    heap: &'h mut Heap<'a>,
    run: RunContext<'a>,
    frame: Rc<Frame<'a>>,
    /// The value of the last `return`.
    result: Option<Value<'a>>,
}

impl<'h, 'a> Evaluator<'h, 'a> {
    fn new(
        heap: &'h mut Heap<'a>,
        run: RunContext<'a>,
        slots: usize,
        outer: Option<Rc<Frame<'a>>>,
    ) -> InterpResult<Self> {
        heap.charge_item_scan(slots)?;
        let frame = Rc::new(Frame { slots: vec![Value::Null; slots].into(), outer });
        Ok(Evaluator { heap, run, frame, result: None })
    }
}

/// Runs `program` for its effect on `ctx`.
pub fn run<'a>(
    program: &'a Program,
    heap: &mut Heap<'a>,
    context: &UpdateContext<'a>,
    input: &ScriptInput<'a>,
) -> InterpResult<()> {
    let ctx = context.ctx;
    let params = context.params;
    let now_ms = input.now_ms.cast_signed();
    let run = RunContext { program, ctx, params, now_ms, call_depth: 0 };
    Evaluator::new(heap, run, program.slots, None)?.block(&program.body).map(drop)
}
