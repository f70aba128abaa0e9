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

use self::statement::Flow;
use crate::data::{Heap, MapId, Value};
use crate::error::InterpResult;
use crate::syntax::ast::{Expr, ExprKind, Local, Program, Stmt, StmtKind};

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

/// Runs `program`, and returns its result: the value of a `return`, or else that of a final
/// expression that is not an assignment or a call. Any other script returns null.
pub fn run<'a>(
    program: &'a Program,
    heap: &mut Heap<'a>,
    ctx: MapId,
    params: MapId,
    now_ms: u64,
) -> InterpResult<Value<'a>> {
    let run = RunContext { program, ctx, params, now_ms: now_ms.cast_signed(), call_depth: 0 };
    let mut evaluator = Evaluator::new(heap, run, program.slots, None)?;
    let (body, last) = match &program.body[..] {
        [body @ .., Stmt { kind: StmtKind::Expr(last), offset }] if is_value(last) => {
            (body, Some((last, *offset)))
        }
        body => (body, None),
    };
    match (evaluator.block(body)?, last) {
        (Flow::Next, Some((last, offset))) => evaluator.eval(last).map_err(|it| it.at(offset)),
        (Flow::Return, _) => Ok(evaluator.result.unwrap_or_default()),
        _ => Ok(Value::Null),
    }
}

/// Whether an expression is only of use for its value, as opposed to a side effect.
fn is_value(expr: &Expr) -> bool {
    use ExprKind::*;
    !matches!(
        *expr.kind,
        Assign { .. } | Increment { .. } | MethodCall { .. } | FunctionCall(..) | ClosureCall(..)
    )
}
