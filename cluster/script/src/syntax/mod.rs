//! Compiles a script's source into a syntax tree whose names are resolved.
//!
//! The parser is handwritten: recursive descent for statements, and precedence climbing for
//! operators. In the same pass it resolves variables to slots, and methods and classes to entries
//! in the library's tables, so an unknown method or class is a compile error. Parsing stops at the
//! first error.
//!
//! One grammar covers both Painless and Groovy. The few places where they conflict consult
//! [`Language`], which records that the source needs a separate tree for each.
//!
//! Both the parser's recursion and the height of the tree are limited to `MAX_DEPTH`, so no source
//! can overflow the stack.
//!
//! | files | contents |
//! | --- | --- |
//! | `lexer`, `literal` | tokens, and the values of literals |
//! | `ast` | the syntax tree |
//! | `parser`, `scope`, `language` | the parser's state and shared helpers |
//! | `statement`, `expression`, `operand` | the core grammar |
//! | `function` | functions, lambdas and closures |
//! | `template` | Groovy's interpolated strings |
//! | `typing` | static types, where they affect a value |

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

/// The cost of compiling one byte of source, in steps.
const STEPS_PER_BYTE: usize = 4;

/// Compiles a script, or returns its first error.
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
