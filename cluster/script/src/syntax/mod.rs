//! From text to a tree whose names are resolved.

pub mod ast;
mod dialect;
mod expression;
mod function;
mod lexer;
mod literal;
mod operand;
mod parser;
mod scope;
mod statement;
mod template;
mod typing;

pub use dialect::Dialect;

use crate::data::Budget;
use crate::error::{Fault, Outcome};
use crate::limits::MAX_SOURCE_BYTES;

/// Compiling one byte takes about as long as this many steps of a run.
const STEPS_PER_BYTE: usize = 4;

/// Compiles a script, or reports the first thing wrong with it.
pub fn parse(source: &str, dialect: &Dialect, budget: &mut Budget) -> Outcome<ast::Program> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err(Fault::illegal(format!(
            "the script has {} bytes, and the limit is {MAX_SOURCE_BYTES}",
            source.len()
        )));
    }
    budget.spend(source.len() * STEPS_PER_BYTE)?;
    parser::Parser::new(lexer::tokenize(source, 0, dialect), dialect, budget).program()
}
