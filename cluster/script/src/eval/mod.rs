//! Walks the tree. Every statement and every expression costs a step.

mod expression;
mod function;
mod groovy;
mod operator;
mod place;
mod statement;

use std::cell::RefCell;
use std::rc::Rc;

pub use function::Function;
pub use operator::{add, arithmetic, equal, subtract};

use crate::Input;
use crate::context::Context;
use crate::data::{Heap, MapId, Value};
use crate::error::Outcome;
use crate::syntax::ast::{Local, Program};

/// What every call in a run knows.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    program: &'a Program,
    ctx: MapId,
    params: MapId,
    pub now_ms: i64,
    /// How many calls are under way.
    calls: usize,
}

/// The variables of one call. A closure shares those of the call that made it, so that it can
/// assign them. A lambda in Painless has a copy.
#[derive(Clone)]
pub struct Frame<'a> {
    slots: RefCell<Vec<Value<'a>>>,
    outer: Option<Rc<Frame<'a>>>,
}

impl<'a> Frame<'a> {
    fn holding(&self, local: Local) -> &RefCell<Vec<Value<'a>>> {
        let mut frames = std::iter::successors(Some(self), |frame| frame.outer.as_deref());
        &frames.nth(local.up).expect("the parser counted the frames").slots
    }
}

/// The state of one call.
struct Machine<'h, 'a> {
    heap: &'h mut Heap<'a>,
    run: Run<'a>,
    frame: Rc<Frame<'a>>,
    /// The value of the last `return`.
    result: Option<Value<'a>>,
}

impl<'h, 'a> Machine<'h, 'a> {
    fn new(
        heap: &'h mut Heap<'a>,
        run: Run<'a>,
        slots: usize,
        outer: Option<Rc<Frame<'a>>>,
    ) -> Outcome<Self> {
        heap.scan_items(slots)?;
        let frame = Rc::new(Frame { slots: vec![Value::Null; slots].into(), outer });
        Ok(Machine { heap, run, frame, result: None })
    }
}

/// Runs `program` for its effect on `ctx`.
pub fn run<'a>(
    program: &'a Program,
    heap: &mut Heap<'a>,
    context: &Context<'a>,
    input: &Input<'a>,
) -> Outcome<()> {
    let (ctx, params, now_ms) = (context.ctx, context.params, input.now_ms.cast_signed());
    let run = Run { program, ctx, params, now_ms, calls: 0 };
    Machine::new(heap, run, program.slots, None)?.block(&program.body).map(drop)
}
