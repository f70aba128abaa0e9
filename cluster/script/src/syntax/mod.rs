//! From text to a tree whose names are resolved.

pub mod ast;
mod expression;
mod lexer;
mod literal;
mod operand;
mod parser;
mod scope;
mod statement;
mod unsupported;

use crate::error::{Fault, Outcome};
use crate::limits::MAX_SOURCE_BYTES;

/// Compiles a script, or reports the first thing wrong with it.
pub fn parse(source: &str) -> Outcome<ast::Program> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err(Fault::illegal(format!(
            "the script has {} bytes, and the limit is {MAX_SOURCE_BYTES}",
            source.len()
        )));
    }
    let tokens = lexer::tokenize(source);
    unsupported::check_tokens(&tokens)?;
    parser::Parser::new(tokens).program()
}
