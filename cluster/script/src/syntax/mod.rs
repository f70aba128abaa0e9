//! From text to a tree whose names are resolved.

pub mod ast;
mod expression;
mod function;
mod language;
mod lexer;
mod literal;
mod operand;
mod parser;
mod scope;
mod statement;
mod template;
mod typing;

pub use language::Language;

use crate::data::Budget;
use crate::error::{Fault, InterpResult};
use crate::limits::MAX_SOURCE_BYTES;

/// Compiling one byte takes about as long as this many steps of a run.
const STEPS_PER_BYTE: usize = 4;

/// Compiles a script, or reports the first thing wrong with it.
pub fn parse(source: &str, language: &Language, budget: &mut Budget) -> InterpResult<ast::Program> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err(Fault::illegal_argument(format!(
            "the script has {} bytes, and the limit is {MAX_SOURCE_BYTES}",
            source.len()
        )));
    }
    budget.charge_steps(source.len() * STEPS_PER_BYTE)?;
    parser::Parser::new(lexer::tokenize(source, 0, language), language, budget).program()
}
