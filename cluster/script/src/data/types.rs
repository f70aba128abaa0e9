//! The types that a declaration, a cast or `instanceof` can name.

use super::{Kind, Number, Value};
use crate::error::{Outcome, is_exception};

/// A type as written. Types are checked when a value arrives, not inferred.
#[derive(Clone, Copy, Debug)]
pub struct Type {
    name: &'static str,
    shape: Shape,
}

#[derive(Clone, Copy, Debug)]
enum Shape {
    Any,
    Bool,
    /// The width matters only to casts and `instanceof`.
    Int {
        bits: u32,
    },
    Float,
    Double,
    Number,
    Char,
    Text,
    Of(&'static [Kind]),
}

const NAMES: &[(&[&str], Shape)] = &[
    (&["def", "var", "Object"], Shape::Any),
    (&["boolean", "Boolean"], Shape::Bool),
    (&["byte", "Byte"], Shape::Int { bits: 8 }),
    (&["short", "Short"], Shape::Int { bits: 16 }),
    (&["int", "Integer"], Shape::Int { bits: 32 }),
    (&["long", "Long"], Shape::Int { bits: 64 }),
    (&["float", "Float"], Shape::Float),
    (&["double", "Double"], Shape::Double),
    (&["Number"], Shape::Number),
    (&["char", "Character"], Shape::Char),
    (&["String", "CharSequence"], Shape::Text),
    (&["List", "ArrayList", "LinkedList", "ArrayDeque"], Shape::Of(&[Kind::List])),
    (&["Deque", "Queue"], Shape::Of(&[Kind::List])),
    (&["Set", "HashSet", "LinkedHashSet", "TreeSet", "SortedSet"], Shape::Of(&[Kind::Set])),
    (&["Collection", "Iterable"], Shape::Of(Kind::COLLECTIONS)),
    (&["Map", "HashMap", "LinkedHashMap", "TreeMap", "SortedMap"], Shape::Of(&[Kind::Map])),
    (&["Map.Entry", "Entry"], Shape::Of(&[Kind::Entry])),
    (&["Iterator"], Shape::Of(&[Kind::Iterator])),
    (&["StringBuilder", "StringBuffer"], Shape::Of(&[Kind::StringBuilder])),
    (&["BigDecimal"], Shape::Of(&[Kind::BigDecimal])),
    (&["Random"], Shape::Of(&[Kind::Random])),
    (&["UUID"], Shape::Text),
    (&["Stream", "IntStream", "LongStream", "DoubleStream"], Shape::Of(&[Kind::Stream])),
    (&["Optional", "OptionalInt", "OptionalLong", "OptionalDouble"], Shape::Of(&[Kind::Optional])),
    (&["Function", "BiFunction", "Predicate", "BiPredicate"], FUNCTION),
    (&["Consumer", "BiConsumer", "Supplier", "UnaryOperator", "BinaryOperator"], FUNCTION),
    (&["Comparator", "Collector", "Closure"], FUNCTION),
    (&["Pattern"], Shape::Of(&[Kind::Pattern])),
    (&["Matcher"], Shape::Of(&[Kind::Matcher])),
    (&["Date"], Shape::Of(&[Kind::Date])),
    (&["Instant"], Shape::Of(&[Kind::Instant])),
    (&["LocalDate"], Shape::Of(&[Kind::LocalDate])),
    (&["LocalDateTime"], Shape::Of(&[Kind::LocalDateTime])),
    (&["OffsetDateTime"], Shape::Of(&[Kind::OffsetDateTime])),
    (&["ZonedDateTime"], Shape::Of(&[Kind::ZonedDateTime])),
    (&["Temporal", "TemporalAccessor"], Shape::Of(Kind::MOMENTS)),
    (&["Duration"], Shape::Of(&[Kind::Duration])),
    (&["Period"], Shape::Of(&[Kind::Period])),
    (&["ZoneId", "ZoneOffset", "TimeZone"], Shape::Of(&[Kind::ZoneId])),
    (
        &["DateTimeFormatter", "SimpleDateFormat", "DateFormat"],
        Shape::Of(&[Kind::DateTimeFormatter]),
    ),
    (&["ChronoUnit"], Shape::Of(&[Kind::ChronoUnit])),
    (&["DayOfWeek"], Shape::Of(&[Kind::DayOfWeek])),
    (&["Month"], Shape::Of(&[Kind::Month])),
];

const FUNCTION: Shape = Shape::Of(&[Kind::Function]);

impl Type {
    pub const DEF: Type = Type { name: "def", shape: Shape::Any };
    pub const INT: Type = Type { name: "int", shape: Shape::Int { bits: 32 } };
    pub const LONG: Type = Type { name: "long", shape: Shape::Int { bits: 64 } };
    pub const FLOAT: Type = Type { name: "float", shape: Shape::Float };
    pub const DOUBLE: Type = Type { name: "double", shape: Shape::Double };
    const EXCEPTION: Type = Type { name: "Exception", shape: Shape::Of(&[Kind::Exception]) };
    /// Any `T[]`. An array is a list, and the type of its elements is not checked.
    pub const ARRAY: Type = Type { name: "List", shape: Shape::Of(&[Kind::List]) };

    pub fn named(name: &str) -> Option<Type> {
        if is_exception(name) {
            return Some(Type::EXCEPTION);
        }
        NAMES.iter().find_map(|&(names, shape)| {
            names.iter().find(|known| **known == name).map(|name| Type { name, shape })
        })
    }

    /// The kind that Groovy's `as` converts to, if it does more than a cast.
    pub fn conversion(self) -> Option<Kind> {
        match self.shape {
            Shape::Bool => Some(Kind::Boolean),
            Shape::Int { .. } => Some(Kind::Long),
            Shape::Float | Shape::Double => Some(Kind::Double),
            Shape::Text => Some(Kind::String),
            Shape::Of(&[kind]) => Some(kind),
            _ => None,
        }
    }

    pub fn is_char(self) -> bool {
        matches!(self.shape, Shape::Char)
    }

    /// What a variable holds when it is declared without a value.
    pub fn initial<'a>(self) -> Value<'a> {
        match self.shape {
            _ if self.admits_null() => Value::Null,
            Shape::Bool => false.into(),
            Shape::Char => "\0".into(),
            Shape::Float | Shape::Double => 0.0.into(),
            _ => 0_i64.into(),
        }
    }

    /// `instanceof`.
    pub fn includes(self, value: &Value<'_>) -> bool {
        match (self.shape, value) {
            (_, Value::Null) => false,
            (Shape::Int { bits }, Value::Number(Number::Int(int), _)) => wrap(*int, bits) == *int,
            (Shape::Char, Value::Text(text)) => text.encode_utf16().take(2).count() == 1,
            (Shape::Text, Value::Opaque(json)) => json.starts_with('"'),
            (Shape::Number, Value::Opaque(json)) => !json.starts_with('"'),
            (Shape::Of(kinds), _) => kinds.contains(&value.kind()),
            (Shape::Any, _)
            | (Shape::Bool, Value::Bool(_))
            | (Shape::Float | Shape::Double, Value::Number(Number::Float(_), _))
            | (Shape::Number, Value::Number(..) | Value::Object(Kind::BigDecimal, _))
            | (Shape::Text, Value::Text(_)) => true,
            _ => false,
        }
    }

    /// The conversion on assignment, which widens but never narrows.
    pub fn accept(self, value: Value<'_>) -> Outcome<Value<'_>> {
        match (self.shape, &value) {
            (Shape::Int { .. }, Value::Number(Number::Int(_), _)) => Ok(value),
            (Shape::Float | Shape::Double, Value::Number(int @ Number::Int(_), _)) => {
                Ok(int.float().into())
            }
            (_, Value::Null) if self.admits_null() => Ok(value),
            _ if self.includes(&value) => Ok(value),
            _ => Err(value.mismatch(self.name)),
        }
    }

    /// An explicit cast, which narrows as in Java.
    pub fn cast(self, value: Value<'_>) -> Outcome<Value<'_>> {
        let Value::Number(number, _) = value else { return self.accept(value) };
        Ok(match (self.shape, number) {
            (Shape::Int { bits }, Number::Int(int)) => wrap(int, bits).into(),
            (Shape::Int { bits: 64 }, Number::Float(float)) => (float as i64).into(),
            (Shape::Int { bits }, Number::Float(float)) => wrap((float as i32).into(), bits).into(),
            (Shape::Float, _) => single_precision(number.float()).into(),
            _ => return self.accept(value),
        })
    }

    /// Primitives, which exclude null, are the types that Java spells in lower case.
    fn admits_null(self) -> bool {
        matches!(self.shape, Shape::Any) || self.name.starts_with(char::is_uppercase)
    }
}

/// Keeps the low `bits` of `int`, as a signed number.
fn wrap(int: i64, bits: u32) -> i64 {
    (int << (64 - bits)) >> (64 - bits)
}

/// Goes through decimal so that `(float) 0.1` is stored as Java prints it, without a tail of noise.
fn single_precision(float: f64) -> f64 {
    let single = float as f32;
    single.to_string().parse().unwrap_or(single.into())
}
