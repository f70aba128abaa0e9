//! Property test of the parser. A random expression tree is printed with only the parentheses that
//! Java needs and with arbitrary spacing, and the text must evaluate to the tree's value.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::{assert_eval, assert_fails};

type Operator = (&'static str, u8, fn(i64, i64) -> Option<i64>);

/// The operators, with Java's precedence. All are left-associative.
const OPERATORS: &[Operator] = &[
    ("|", 2, |a, b| Some(a | b)),
    ("^", 3, |a, b| Some(a ^ b)),
    ("&", 4, |a, b| Some(a & b)),
    (">>", 6, |a, b| Some(a.wrapping_shr(b as u32))),
    ("+", 7, i64::checked_add),
    ("-", 7, i64::checked_sub),
    ("*", 8, i64::checked_mul),
    ("/", 8, i64::checked_div),
    ("%", 8, i64::checked_rem),
];
const TERNARY: u8 = 1;
const COMPARISON: u8 = 5;
const PREFIX: u8 = 9;

/// An expression's text, the precedence of its outermost operator, and its value, or `None` if
/// evaluation fails.
#[derive(Clone, Debug)]
struct Printed(String, u8, Option<i64>);

impl Printed {
    fn parenthesized_for(&self, precedence: u8) -> String {
        if self.1 < precedence { format!("({})", self.0) } else { self.0.clone() }
    }
}

fn expression() -> impl Strategy<Value = Printed> {
    let leaf = (0..50_i64, any::<bool>()).prop_map(|(n, is_hex)| {
        Printed(if is_hex { format!("{n:#x}L") } else { format!("{n}L") }, u8::MAX, Some(n))
    });
    leaf.prop_recursive(5, 24, 3, |inner| {
        let gap = || select(&[" ", "  ", " /* ; */ ", " // )\n", "\r\n\t"][..]);
        prop_oneof![
            4 => (inner.clone(), select(OPERATORS), gap(), inner.clone()).prop_map(|(a, (sign, precedence, apply), gap, b)| {
                let text = format!("{} {sign}{gap}{}", a.parenthesized_for(precedence), b.parenthesized_for(precedence + 1));
                Printed(text, precedence, a.2.zip(b.2).and_then(|(a, b)| apply(a, b)))
            }),
            1 => inner.clone().prop_map(|a| Printed(format!("- {}", a.parenthesized_for(PREFIX)), PREFIX, a.2.map(|a| -a))),
            1 => inner.clone().prop_map(|a| Printed(format!("(long) (byte) {}", a.parenthesized_for(PREFIX)), PREFIX, a.2.map(|a| (a as i8).into()))),
            1 => (inner.clone(), inner.clone(), inner).prop_map(|(test, a, b)| {
                let text = format!("{} < 25 ? {} : {}", test.parenthesized_for(COMPARISON + 1), a.0, b.0);
                Printed(text, TERNARY, test.2.and_then(|test| if test < 25 { a.2 } else { b.2 }))
            }),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_printed_expression_evaluates_like_its_tree(Printed(text, _, value) in expression()) {
        match value {
            Some(value) => assert_eval(&text, &value.to_string()),
            None => drop(assert_fails(&text, "arithmetic_exception")),
        }
    }
}
