//! Resolves instance methods by name, number of arguments and kind of receiver.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::{
    Builtin, MethodTable, accepts_arity, amount, builder, character, closure, collection, decimal,
    formatter, list, map, number, number_format, object, optional, order, random, regex, stream,
    temporal, text,
};
use crate::data::{Value, ValueKind};
use crate::error::{Fault, InterpResult, NULL_POINTER};

const ANY: &[ValueKind] = &[];

/// The method tables for each kind of receiver. If two tables define the same method for a kind,
/// the earlier table wins.
const TABLES: &[(&[ValueKind], MethodTable)] = &[
    (&[ValueKind::String], text::METHODS),
    (&[ValueKind::String], regex::STRING_METHODS),
    (&[ValueKind::BigDecimal], decimal::METHODS),
    (ValueKind::NUMBERS, number::METHODS),
    (&[ValueKind::Char], character::METHODS),
    (&[ValueKind::List], list::METHODS),
    (ValueKind::COLLECTIONS, collection::METHODS),
    (ValueKind::COLLECTIONS, order::COLLECTION_METHODS),
    (&[ValueKind::Map], map::METHODS),
    (&[ValueKind::List, ValueKind::Set, ValueKind::Map], closure::METHODS),
    (&[ValueKind::Entry], map::ENTRY_METHODS),
    (&[ValueKind::Iterator], collection::ITERATOR_METHODS),
    (&[ValueKind::Stream], stream::METHODS),
    (&[ValueKind::Optional], optional::METHODS),
    (&[ValueKind::Function], object::FUNCTION_METHODS),
    (&[ValueKind::Function], order::COMPARATOR_METHODS),
    (&[ValueKind::Exception], object::EXCEPTION_METHODS),
    (&[ValueKind::StringBuilder], builder::METHODS),
    (&[ValueKind::NumberFormat], number_format::METHODS),
    (&[ValueKind::Random], random::METHODS),
    (&[ValueKind::Pattern], regex::PATTERN_METHODS),
    (&[ValueKind::Matcher], regex::MATCHER_METHODS),
    (ValueKind::TEMPORALS, temporal::METHODS),
    (&[ValueKind::ZoneId], temporal::ZONE_METHODS),
    (&[ValueKind::DayOfWeek, ValueKind::Month], temporal::DAY_AND_MONTH_METHODS),
    (&[ValueKind::Duration], amount::DURATION_METHODS),
    (&[ValueKind::Period], amount::PERIOD_METHODS),
    (&[ValueKind::ChronoUnit], amount::UNIT_METHODS),
    (&[ValueKind::DateTimeFormatter], formatter::METHODS),
    (ANY, object::METHODS),
];

#[derive(Clone, Copy, Debug)]
struct Overload {
    kinds: &'static [ValueKind],
    arity: usize,
    builtin: Builtin,
}

type MethodIndex = LazyLock<BTreeMap<String, Vec<Overload>>>;

static METHODS: MethodIndex = LazyLock::new(|| build_index(|name| Some(name.to_owned())));

/// The getters by property name: `monthValue` for `getMonthValue`, and `empty` for `isEmpty`.
static GETTERS: MethodIndex = LazyLock::new(|| {
    build_index(|name| {
        let (first, rest) =
            name.strip_prefix("get").or(name.strip_prefix("is"))?.split_at_checked(1)?;
        Some(first.to_lowercase() + rest)
    })
});

fn build_index(key: fn(&str) -> Option<String>) -> BTreeMap<String, Vec<Overload>> {
    let mut index = BTreeMap::<_, Vec<_>>::new();
    for &(kinds, table) in TABLES {
        for &(name, arity, builtin) in table {
            if let Some(key) = key(name) {
                index.entry(key).or_default().push(Overload { kinds, arity, builtin });
            }
        }
    }
    index
}

/// A method name and arity, with its candidate implementations. The parser looks it up once, and
/// each call then selects an implementation by the kind of its receiver.
#[derive(Clone, Copy, Debug)]
pub struct Method {
    name: &'static str,
    arity: usize,
    overloads: &'static [Overload],
}

impl Method {
    /// Looks up a method. Returns `None` if no kind of value has it.
    pub fn find(name: &str, arity: usize) -> Option<Method> {
        Method::find_in(&METHODS, name, arity)
    }

    /// Looks up the getter that implements the property `name`.
    pub fn getter(name: &str) -> Option<Method> {
        Method::find_in(&GETTERS, name, 0)
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    pub fn exists(name: &str) -> bool {
        METHODS.contains_key(name)
    }

    fn find_in(index: &'static MethodIndex, name: &str, arity: usize) -> Option<Method> {
        let (name, overloads) = index.get_key_value(name)?;
        overloads.iter().any(|overload| accepts_arity(overload.arity, arity)).then_some(Method {
            name,
            arity,
            overloads,
        })
    }

    /// Selects the implementation for `receiver`.
    pub fn resolve(&self, receiver: &Value<'_>) -> InterpResult<Builtin> {
        let kind = receiver.kind();
        let message = || format!("cannot call [{}] on [{kind}]", self.name);
        if kind == ValueKind::Null {
            return Err(Fault::new(NULL_POINTER, message()));
        }
        let applies = |overload: &&Overload| {
            accepts_arity(overload.arity, self.arity)
                && (overload.kinds == ANY || overload.kinds.contains(&kind))
        };
        self.overloads
            .iter()
            .find(applies)
            .map(|overload| overload.builtin)
            .ok_or_else(|| Fault::illegal_argument(message()))
    }
}
