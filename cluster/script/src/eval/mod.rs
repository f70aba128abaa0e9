//! Walks the tree. Every statement and every expression costs a step.

mod expression;
mod operator;
mod place;
mod statement;

use crate::context::Context;
use crate::data::{Heap, MapId, Value};
use crate::error::Outcome;
use crate::syntax::ast::Program;

/// The state of one run.
struct Machine<'h, 'a> {
    heap: &'h mut Heap<'a>,
    locals: Vec<Value<'a>>,
    ctx: MapId,
    params: MapId,
}

/// Runs `program` for its effect on `ctx`.
pub fn run<'a>(program: &'a Program, heap: &mut Heap<'a>, context: &Context<'a>) -> Outcome<()> {
    heap.scan_items(program.slots)?;
    let locals = vec![Value::Null; program.slots];
    let mut machine = Machine { heap, locals, ctx: context.ctx, params: context.params };
    machine.block(&program.body).map(drop)
}
