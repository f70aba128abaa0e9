//! Parses numbers as Java's `parseInt`, `parseDouble` and similar methods do.

use super::{Number, Primitive, not_a_number};
use crate::error::InterpResult;

pub fn parse_number(text: &str, ty: Primitive) -> InterpResult<Number> {
    if ty.is_integral() {
        return parse_integer(text, 10, ty);
    }
    let trimmed = text.trim_matches(|char| char <= ' ');
    let literal = match trimmed.strip_prefix(['+', '-']).unwrap_or(trimmed) {
        "NaN" | "Infinity" => trimmed,
        // Rust would also accept `inf` and `nan`, so substitute a text that fails to parse.
        unsigned if unsigned.starts_with(char::is_alphabetic) => "",
        _ => trimmed.strip_suffix(['f', 'F', 'd', 'D']).unwrap_or(trimmed),
    };
    match ty {
        Primitive::Float => literal.parse().map(Number::Float),
        _ => literal.parse().map(Number::Double),
    }
    .map_err(|_| not_a_number(text))
}

/// Parses an integer of type `ty`. `radix` must be from 2 to 36.
pub fn parse_integer(text: &str, radix: u32, ty: Primitive) -> InterpResult<Number> {
    let long = i64::from_str_radix(text, radix).ok();
    long.and_then(|long| Number::Long(long).convert(ty)).ok_or_else(|| not_a_number(text))
}
