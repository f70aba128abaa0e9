//! The classes that scripts can name, with their static methods, constructors and constants.

use std::f64::consts::{E, PI};

use super::{Builtin, Table, list, map, number, row, text};
use crate::data::Number::{self, Float, Int};

/// The static side of a class. Its constructors are the functions named `new`.
pub struct Class {
    names: &'static [&'static str],
    functions: Table,
    constants: &'static [(&'static str, Number)],
}

const CLASSES: &[Class] = &[
    Class { names: &["ArrayList", "LinkedList"], functions: list::CONSTRUCTORS, constants: &[] },
    Class { names: &["HashMap", "LinkedHashMap"], functions: map::CONSTRUCTORS, constants: &[] },
    Class { names: &["Arrays"], functions: list::ARRAYS, constants: &[] },
    Class { names: &["Collections"], functions: list::COLLECTIONS, constants: &[] },
    Class { names: &["String"], functions: text::STRING, constants: &[] },
    Class { names: &["Boolean"], functions: text::BOOLEAN, constants: &[] },
    Class { names: &["Objects"], functions: OBJECTS, constants: &[] },
    Class {
        names: &["Math"],
        functions: number::MATH,
        constants: &[("PI", Float(PI)), ("E", Float(E))],
    },
    Class {
        names: &["Integer"],
        functions: number::INTEGER,
        constants: &[("MIN_VALUE", Int(i32::MIN as i64)), ("MAX_VALUE", Int(i32::MAX as i64))],
    },
    Class {
        names: &["Long"],
        functions: number::INTEGER,
        constants: &[("MIN_VALUE", Int(i64::MIN)), ("MAX_VALUE", Int(i64::MAX))],
    },
    Class { names: &["Float"], functions: number::DOUBLE, constants: &[] },
    Class {
        names: &["Double"],
        functions: number::DOUBLE,
        constants: &[
            ("MIN_VALUE", Float(f64::from_bits(1))),
            ("MAX_VALUE", Float(f64::MAX)),
            ("NaN", Float(f64::NAN)),
            ("POSITIVE_INFINITY", Float(f64::INFINITY)),
            ("NEGATIVE_INFINITY", Float(f64::NEG_INFINITY)),
        ],
    },
];

const OBJECTS: Table = &[
    ("equals", 2, |c| Ok(c.heap.equals(&c.args[0], &c.args[1])?.into())),
    ("isNull", 1, |c| Ok(c.args[0].is_null().into())),
    ("nonNull", 1, |c| Ok((!c.args[0].is_null()).into())),
    ("toString", 1, text::value_of),
];

impl Class {
    pub fn named(name: &str) -> Option<&'static Class> {
        CLASSES.iter().find(|class| class.names.contains(&name))
    }

    pub fn function(&self, name: &str, arity: usize) -> Option<Builtin> {
        row(self.functions, name, arity)
    }

    pub fn constant(&self, name: &str) -> Option<Number> {
        self.constants.iter().find(|(known, _)| *known == name).map(|(_, value)| *value)
    }
}
