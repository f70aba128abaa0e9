//! Which values have which methods.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::{
    Builtin, Table, amount, builder, character, closure, collection, decimal, formatter, list, map,
    moment, number, number_format, object, optional, order, random, regex, stream, takes, text,
};
use crate::data::{Kind, Value};
use crate::error::{Fault, NULL_POINTER, Outcome};

const ANY: &[Kind] = &[];

/// Where two tables have the same method for a kind, the earlier one holds.
const TABLES: &[(&[Kind], Table)] = &[
    (&[Kind::String], text::METHODS),
    (&[Kind::String], regex::STRING),
    (&[Kind::BigDecimal], decimal::METHODS),
    (Kind::NUMBERS, number::METHODS),
    (&[Kind::Char], character::METHODS),
    (&[Kind::List], list::METHODS),
    (Kind::COLLECTIONS, collection::METHODS),
    (Kind::COLLECTIONS, order::COLLECTION),
    (&[Kind::Map], map::METHODS),
    (&[Kind::List, Kind::Set, Kind::Map], closure::METHODS),
    (&[Kind::Entry], map::ENTRY),
    (&[Kind::Iterator], collection::ITERATOR),
    (&[Kind::Stream], stream::METHODS),
    (&[Kind::Optional], optional::METHODS),
    (&[Kind::Function], object::FUNCTION),
    (&[Kind::Function], order::COMPARATOR),
    (&[Kind::Exception], object::EXCEPTION),
    (&[Kind::StringBuilder], builder::METHODS),
    (&[Kind::NumberFormat], number_format::METHODS),
    (&[Kind::Random], random::METHODS),
    (&[Kind::Pattern], regex::PATTERN),
    (&[Kind::Matcher], regex::MATCHER),
    (Kind::MOMENTS, moment::METHODS),
    (&[Kind::ZoneId], moment::ZONE),
    (&[Kind::DayOfWeek, Kind::Month], moment::CALENDAR_NAME),
    (&[Kind::Duration], amount::DURATION),
    (&[Kind::Period], amount::PERIOD),
    (&[Kind::ChronoUnit], amount::UNIT),
    (&[Kind::DateTimeFormatter], formatter::METHODS),
    (ANY, object::METHODS),
];

#[derive(Clone, Copy, Debug)]
struct Row {
    kinds: &'static [Kind],
    arity: usize,
    builtin: Builtin,
}

type Index = LazyLock<BTreeMap<String, Vec<Row>>>;

static METHODS: Index = LazyLock::new(|| index(|name| Some(name.to_owned())));

/// `getMonthValue` by the name `monthValue`, and `isEmpty` by `empty`.
static GETTERS: Index = LazyLock::new(|| {
    index(|name| {
        let (first, rest) =
            name.strip_prefix("get").or(name.strip_prefix("is"))?.split_at_checked(1)?;
        Some(first.to_lowercase() + rest)
    })
});

fn index(key: fn(&str) -> Option<String>) -> BTreeMap<String, Vec<Row>> {
    let mut index = BTreeMap::<_, Vec<_>>::new();
    for &(kinds, table) in TABLES {
        for &(name, arity, builtin) in table {
            if let Some(key) = key(name) {
                index.entry(key).or_default().push(Row { kinds, arity, builtin });
            }
        }
    }
    index
}

/// What one name and arity mean for each kind of receiver.
#[derive(Clone, Copy, Debug)]
pub struct Method {
    name: &'static str,
    arity: usize,
    rows: &'static [Row],
}

impl Method {
    /// `None` if no kind has such a method.
    pub fn find(name: &str, arity: usize) -> Option<Method> {
        Method::among(&METHODS, name, arity)
    }

    /// The method that reading the field `name` stands for.
    pub fn getter(name: &str) -> Option<Method> {
        Method::among(&GETTERS, name, 0)
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    pub fn exists(name: &str) -> bool {
        METHODS.contains_key(name)
    }

    fn among(index: &'static Index, name: &str, arity: usize) -> Option<Method> {
        let (name, rows) = index.get_key_value(name)?;
        rows.iter().any(|row| takes(row.arity, arity)).then_some(Method { name, arity, rows })
    }

    pub fn on(&self, receiver: &Value<'_>) -> Outcome<Builtin> {
        let kind = receiver.kind();
        let cannot = || format!("cannot call [{}] on [{kind}]", self.name);
        if kind == Kind::Null {
            return Err(Fault::new(NULL_POINTER, cannot()));
        }
        let fits = |row: &&Row| {
            takes(row.arity, self.arity) && (row.kinds == ANY || row.kinds.contains(&kind))
        };
        self.rows.iter().find(fits).map(|row| row.builtin).ok_or_else(|| Fault::illegal(cannot()))
    }
}
