//! Walks the tree. Every statement and every expression costs a step.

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

/// What every call in a run knows.
#[derive(Clone, Copy)]
pub struct RunContext<'a> {
    program: &'a Program,
    ctx: MapId,
    params: MapId,
    pub now_ms: i64,
    /// How many calls are under way.
    call_depth: usize,
}

/// The variables of one call. A closure shares those of the call that made it, so that it can
/// assign them. A lambda in Painless has a copy.
#[derive(Clone)]
pub struct Frame<'a> {
    slots: RefCell<Vec<Value<'a>>>,
    outer: Option<Rc<Frame<'a>>>,
}

impl<'a> Frame<'a> {
    fn slots_for(&self, local: Local) -> &RefCell<Vec<Value<'a>>> {
        let mut frames = std::iter::successors(Some(self), |frame| frame.outer.as_deref());
        &frames.nth(local.frames_up).expect("the parser counted the frames").slots
    }
}

/// The state of one call.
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
    let (ctx, params, now_ms) = (context.ctx, context.params, input.now_ms.cast_signed());
    let run = RunContext { program, ctx, params, now_ms, call_depth: 0 };
    Evaluator::new(heap, run, program.slots, None)?.block(&program.body).map(drop)
}
