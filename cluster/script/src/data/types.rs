//! The types that a declaration, a cast or `instanceof` can name.

use super::{Kind, Number, Order, Primitive, Text, Value};
use crate::error::{ARITHMETIC, Fault, Outcome, is_exception};

/// A type as written. Types are checked when a value arrives.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Type {
    name: &'static str,
    shape: Shape,
    /// For an array, how many pairs of brackets follow the name.
    dimensions: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Shape {
    Any,
    Bool,
    Numeric(Primitive),
    Number,
    Text,
    Of(&'static [Kind]),
}

const NAMES: &[(&[&str], Shape)] = &[
    (&["def", "var", "Object"], Shape::Any),
    (&["boolean", "Boolean"], Shape::Bool),
    (&["byte", "Byte"], Shape::Numeric(Primitive::Byte)),
    (&["short", "Short"], Shape::Numeric(Primitive::Short)),
    (&["char", "Character"], Shape::Numeric(Primitive::Char)),
    (&["int", "Integer"], Shape::Numeric(Primitive::Int)),
    (&["long", "Long"], Shape::Numeric(Primitive::Long)),
    (&["float", "Float"], Shape::Numeric(Primitive::Float)),
    (&["double", "Double"], Shape::Numeric(Primitive::Double)),
    (&["Number"], Shape::Number),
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
    (&["DecimalFormat", "NumberFormat"], Shape::Of(&[Kind::NumberFormat])),
    (&["RoundingMode"], Shape::Of(&[Kind::RoundingMode])),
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
    pub const DEF: Type = Type::new("def", Shape::Any);
    pub const OBJECT: Type = Type::new("Object", Shape::Any);
    pub const STRING: Type = Type::new("String", Shape::Text);
    pub const CHAR: Type = Type::of(Primitive::Char);
    pub const INT: Type = Type::of(Primitive::Int);
    pub const LONG: Type = Type::of(Primitive::Long);
    pub const FLOAT: Type = Type::of(Primitive::Float);
    pub const DOUBLE: Type = Type::of(Primitive::Double);
    const EXCEPTION: Type = Type::new("Exception", Shape::Of(&[Kind::Exception]));

    const fn new(name: &'static str, shape: Shape) -> Type {
        Type { name, shape, dimensions: 0 }
    }

    pub const fn of(primitive: Primitive) -> Type {
        let name = ["byte", "short", "char", "int", "long", "float", "double"][primitive as usize];
        Type::new(name, Shape::Numeric(primitive))
    }

    pub fn named(name: &str) -> Option<Type> {
        if is_exception(name) {
            return Some(Type::EXCEPTION);
        }
        NAMES.iter().find_map(|&(names, shape)| {
            names.iter().find(|known| **known == name).map(|name| Type::new(name, shape))
        })
    }

    /// The wider class that a class's instances cannot be told from at run time, if there is one.
    pub fn held_as(name: &str) -> Option<&'static str> {
        match name {
            "LinkedList" | "ArrayDeque" | "Deque" | "Queue" => Some("List"),
            "UUID" => Some("String"),
            _ => None,
        }
    }

    /// The type of an array of this type.
    pub fn array(self) -> Type {
        Type { dimensions: self.dimensions.saturating_add(1), ..self }
    }

    /// The type of the items, if this is an array.
    pub fn element(self) -> Option<Type> {
        self.dimensions.checked_sub(1).map(|dimensions| Type { dimensions, ..self })
    }

    /// An array is held as a list.
    fn shape(self) -> Shape {
        if self.dimensions > 0 { Shape::Of(&[Kind::List]) } else { self.shape }
    }

    pub fn is_any(self) -> bool {
        matches!(self.shape, Shape::Any) && self.dimensions == 0
    }

    /// The numeric type that this is, boxed or not.
    pub fn primitive(self) -> Option<Primitive> {
        if let Shape::Numeric(primitive) = self.shape() { Some(primitive) } else { None }
    }

    /// The one kind of its values, unless it is numeric or an array.
    pub fn kind(self) -> Option<Kind> {
        match self.shape {
            _ if self.dimensions > 0 => None,
            Shape::Bool => Some(Kind::Boolean),
            Shape::Text => Some(Kind::String),
            Shape::Of(&[kind]) => Some(kind),
            _ => None,
        }
    }

    /// The order of the set that Groovy makes when it converts to this type.
    pub(super) fn order(self) -> Order {
        match self.name {
            "HashSet" => Order::Hash,
            "TreeSet" | "SortedSet" | "TreeMap" | "SortedMap" => Order::Sorted,
            _ => Order::Insertion,
        }
    }

    /// Whether a map or set with this order can be an instance.
    pub(super) fn admits_order(self, order: Order) -> bool {
        match self.name {
            "HashMap" | "HashSet" => order != Order::Sorted,
            "LinkedHashMap" | "LinkedHashSet" => order == Order::Insertion,
            _ => self.order() != Order::Sorted || order == Order::Sorted,
        }
    }

    /// What a variable holds when it is declared without a value.
    pub fn initial<'a>(self) -> Value<'a> {
        match self.primitive() {
            _ if self.admits_null() => Value::Null,
            Some(primitive) => Number::Int(0).cast(primitive).into(),
            None => false.into(),
        }
    }

    /// Whether the value is of this type, as far as its kind tells.
    pub(super) fn includes(self, value: &Value<'_>) -> bool {
        match (self.shape(), value) {
            (_, Value::Null) | (Shape::Number, Value::Number(Number::Char(_), _)) => false,
            (Shape::Numeric(primitive), Value::Number(number, _)) => {
                number.primitive() == primitive
            }
            (Shape::Text, Value::Opaque(json)) => json.starts_with('"'),
            (Shape::Number, Value::Opaque(json)) => !json.starts_with('"'),
            (Shape::Of(kinds), _) => kinds.contains(&value.kind()),
            (Shape::Any, _)
            | (Shape::Bool, Value::Bool(_))
            | (Shape::Number, Value::Number(..) | Value::Decimal(_))
            | (Shape::Text, Value::Text(_)) => true,
            _ => false,
        }
    }

    /// The conversion on assignment in Painless. It also takes what Painless refuses but loses
    /// nothing by, such as a small `long` for an `int`.
    pub fn accept(self, value: Value<'_>) -> Outcome<Value<'_>> {
        match (self.shape(), &value) {
            _ if self.includes(&value) => Ok(value),
            (_, Value::Null) if self.admits_null() => Ok(value),
            (Shape::Numeric(to), Value::Number(number, _)) => match number.convert(to) {
                Some(number) => Ok(number.into()),
                None if number.double().fract() == 0.0 || !number.double().is_finite() => {
                    Err(Fault::new(
                        ARITHMETIC,
                        format!(
                            "{} overflow: [{number}] does not fit; use a wider type or a cast",
                            self.name
                        ),
                    )
                    .uncatchable())
                }
                None => Err(value.mismatch(self.name)),
            },
            (Shape::Numeric(Primitive::Char), Value::Text(_)) => {
                value.as_char().map(Value::from).ok_or_else(|| value.mismatch(self.name))
            }
            (Shape::Text, Value::Number(char @ Number::Char(_), _)) => {
                Ok(Text::Shared(char.character()?.to_string().into()).into())
            }
            _ => Err(value.mismatch(self.name)),
        }
    }

    /// Primitives, which exclude null, are the types that Java spells in lower case.
    pub fn admits_null(self) -> bool {
        self.is_any() || self.dimensions > 0 || self.name.starts_with(char::is_uppercase)
    }
}
